//! The glob matcher agrees with one that parses the pattern first and then tries every way to match it.
//!
//! The input is a pattern, a line break and a text.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ringway_fuzz::glob::{self, Glob};

enum Token {
    Star,
    /// One byte, which is in one of the ranges or, if negated, in none.
    Byte {
        ranges: Vec<(u8, u8)>,
        negated: bool,
    },
}

fuzz_target!(|data: &[u8]| {
    let Some(newline) = data.iter().position(|&byte| byte == b'\n') else { return };
    let (pattern, text) = (&data[..newline], &data[newline + 1..]);
    let expected = reference(pattern, text);
    assert_eq!(glob::matches(pattern, text), expected);

    let prepared = Glob::new(pattern);
    assert_eq!(prepared.matches(text), expected);
    assert!(!expected || text.starts_with(prepared.literal_prefix()));
});

fn reference(mut pattern: &[u8], text: &[u8]) -> bool {
    // Which lengths of the text the tokens so far can match.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    while let Some(token) = next_token(&mut pattern) {
        match token {
            Token::Star => (1..reached.len()).for_each(|len| reached[len] |= reached[len - 1]),
            Token::Byte { ranges, negated } => {
                for (index, byte) in text.iter().enumerate().rev() {
                    reached[index + 1] =
                        reached[index] && ranges.iter().any(|(low, high)| (low..=high).contains(&byte)) != negated;
                }
                reached[0] = false;
            }
        }
    }
    reached[text.len()]
}

fn next_token(pattern: &mut &[u8]) -> Option<Token> {
    let literal = |byte: u8| Token::Byte { ranges: vec![(byte, byte)], negated: false };
    Some(match *pattern.split_off_first()? {
        b'*' => Token::Star,
        b'?' => Token::Byte { ranges: Vec::new(), negated: true },
        b'\\' => literal(pattern.split_off_first().copied().unwrap_or(b'\\')),
        b'[' => class(pattern),
        byte => literal(byte),
    })
}

fn class(pattern: &mut &[u8]) -> Token {
    let negated = pattern.first() == Some(&b'^');
    *pattern = &pattern[usize::from(negated)..];
    let mut ranges = Vec::new();
    while let Some(&byte) = pattern.split_off_first().filter(|&&byte| byte != b']') {
        let (range, used) = if byte == b'\\' && !pattern.is_empty() {
            ((pattern[0], pattern[0]), 1)
        } else if pattern.len() >= 2 && pattern[0] == b'-' {
            ((byte.min(pattern[1]), byte.max(pattern[1])), 2)
        } else {
            ((byte, byte), 0)
        };
        ranges.push(range);
        *pattern = &pattern[used..];
    }
    Token::Byte { ranges, negated }
}
