//! Lua 5.1's patterns. Lua's own matcher can overflow the stack, and nothing can interrupt it.

use crate::script::engine::control::Control;

const MAX_CAPTURES: usize = 32;
/// Each repetition and each capture in a pattern takes one level.
const MAX_DEPTH: usize = 1000;

/// What is wrong with a pattern, in Lua's words.
pub type Result<T> = std::result::Result<T, &'static str>;

#[derive(Clone, Copy)]
pub enum Capture {
    Open(usize),
    Text(usize, usize),
    Position(usize),
}

pub struct Matcher<'a> {
    pub subject: &'a [u8],
    pub captures: Vec<Capture>,
    control: &'a Control,
}

impl<'a> Matcher<'a> {
    pub fn new(subject: &'a [u8], control: &'a Control) -> Self {
        Self { subject, captures: Vec::new(), control }
    }

    /// Where a match that starts at `at` ends.
    pub fn match_at(&mut self, at: usize, pattern: &[u8]) -> Result<Option<usize>> {
        self.captures.clear();
        self.rest(at, pattern, 0)
    }

    fn rest(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth == MAX_DEPTH {
            return Err("pattern too complex");
        }
        loop {
            self.heed()?;
            let step = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.subject.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), at, rest, depth),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', opener, closer, rest @ ..] => self.balanced(at, *opener, *closer).map(|end| (end, rest)),
                [b'%', b'b', ..] => return Err("unbalanced pattern"),
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?.map(|rest| (at, rest)),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => self.repeated(at, *digit)?.map(|end| (end, rest)),
                _ => match split_class(pattern)? {
                    (class, [repetition @ (b'?' | b'*' | b'+' | b'-'), rest @ ..]) => {
                        return self.repetition(at, class, *repetition, rest, depth + 1);
                    }
                    (class, rest) => self.takes(at, class).then_some((at + 1, rest)),
                },
            };
            let Some(next) = step else { return Ok(None) };
            (at, pattern) = next;
        }
    }

    fn repetition(&mut self, at: usize, class: &[u8], kind: u8, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let mut end = at;
        if kind == b'-' {
            loop {
                match self.rest(end, rest, depth)? {
                    None if self.takes(end, class) => end += 1,
                    result => return Ok(result),
                }
            }
        }
        while self.takes(end, class) && (kind != b'?' || end == at) {
            self.heed()?;
            end += 1;
        }
        for end in (at + usize::from(kind == b'+')..=end).rev() {
            if let Some(matched) = self.rest(end, rest, depth)? {
                return Ok(Some(matched));
            }
        }
        Ok(None)
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err("too many captures");
        }
        self.captures.push(capture);
        let matched = self.rest(at, rest, depth + 1)?;
        self.captures.pop_if(|_| matched.is_none());
        Ok(matched)
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let open =
            |(index, capture): (_, &_)| if let Capture::Open(start) = *capture { Some((index, start)) } else { None };
        let (index, start) = self.captures.iter().enumerate().rev().find_map(open).ok_or("invalid pattern capture")?;
        self.captures[index] = Capture::Text(start, at);
        let matched = self.rest(at, rest, depth + 1)?;
        if matched.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(matched)
    }

    fn balanced(&self, at: usize, opener: u8, closer: u8) -> Option<usize> {
        let mut open = 1usize;
        let length = self.subject[at..].strip_prefix(&[opener])?.iter().position(|&byte| {
            open = if byte == closer { open - 1 } else { open + usize::from(byte == opener) };
            open == 0
        })?;
        Some(at + length + 2)
    }

    fn frontier<'p>(&self, at: usize, pattern: &'p [u8]) -> Result<Option<&'p [u8]>> {
        if !pattern.starts_with(b"[") {
            return Err("missing '[' after '%f' in pattern");
        }
        let (set, rest) = split_class(pattern)?;
        let byte = |at: usize| self.subject.get(at).copied().unwrap_or(0);
        Ok((!is_in(byte(at.wrapping_sub(1)), set) && is_in(byte(at), set)).then_some(rest))
    }

    /// Matches `%1`.
    fn repeated(&self, at: usize, digit: u8) -> Result<Option<usize>> {
        match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Text(start, end)) => {
                Ok(self.subject[at..].starts_with(&self.subject[start..end]).then_some(at + end - start))
            }
            Some(Capture::Position(_)) => Ok(None),
            _ => Err("invalid capture index"),
        }
    }

    fn takes(&self, at: usize, class: &[u8]) -> bool {
        self.subject.get(at).is_some_and(|&byte| is_in(byte, class))
    }

    fn heed(&self) -> Result<()> {
        self.control.check().map_err(|_| "interrupted")
    }
}

/// The class that starts the pattern, and the rest.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let length = match pattern {
        [b'%'] => return Err("malformed pattern (ends with '%')"),
        [b'%', ..] => 2,
        [b'[', ..] => {
            // The first member may be a `]`.
            let mut length = if pattern.starts_with(b"[^") { 2 } else { 1 };
            loop {
                length += 1 + usize::from(*pattern.get(length).ok_or("malformed pattern (missing ']')")? == b'%');
                if pattern.get(length) == Some(&b']') {
                    break length + 1;
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(length))
}

fn is_in(byte: u8, class: &[u8]) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => is_of_kind(byte, *letter),
        [b'[', b'^', members @ ..] => !is_member(byte, members),
        [b'[', members @ ..] => is_member(byte, members),
        _ => class == [byte],
    }
}

/// `members` ends with the set's `]`.
fn is_member(byte: u8, mut members: &[u8]) -> bool {
    loop {
        let (found, length) = match *members {
            [] | [_] => return false,
            [b'%', letter, ..] => (is_of_kind(byte, letter), 2),
            [low, b'-', high, _, ..] => ((low..=high).contains(&byte), 3),
            [member, ..] => (member == byte, 1),
        };
        if found {
            return true;
        }
        members = &members[length..];
    }
}

fn is_of_kind(byte: u8, letter: u8) -> bool {
    let found = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == letter,
    };
    found == letter.is_ascii_lowercase()
}
