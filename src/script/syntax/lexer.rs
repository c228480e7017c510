//! Lua 5.1's tokens.

use std::borrow::Cow;

use super::Unreadable;

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a [u8]),
    /// A keyword or punctuation.
    Symbol(&'a str),
    Number(&'a [u8]),
    Text(Cow<'a, [u8]>),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    source: &'a [u8],
    /// Where the last token ended.
    pub at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { source, at: 0 }
    }

    pub fn token(&mut self) -> Result<Token<'a>, Unreadable> {
        self.skip_blanks()?;
        let start = self.at;
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        match *self.rest() {
            [] => return Ok(Token::End),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                self.skip_while(|byte| byte.is_ascii_digit() || byte == b'.');
                if let [b'e' | b'E', b'+' | b'-', ..] = self.rest() {
                    self.at += 2;
                }
                self.skip_while(is_word);
                return Ok(Token::Number(&self.source[start..self.at]));
            }
            [first, ..] if is_word(first) => {
                self.skip_while(is_word);
                if !is_keyword(&self.source[start..self.at]) {
                    return Ok(Token::Name(&self.source[start..self.at]));
                }
            }
            [quote @ (b'"' | b'\''), ..] => return self.quoted(quote).map(Token::Text),
            [b'[', ..] => match self.long_bracket()? {
                Some(text) => return Ok(Token::Text(long_text(text).into())),
                None => self.at += 1,
            },
            [b'.', b'.', b'.', ..] => self.at += 3,
            [b'.', b'.', ..] | [b'=' | b'<' | b'>' | b'~', b'=', ..] => self.at += 2,
            _ => self.at += 1,
        }
        str::from_utf8(&self.source[start..self.at]).map(Token::Symbol).map_err(|_| Unreadable)
    }

    /// Whether the next token is `=`.
    pub fn sees_assignment(&self) -> bool {
        let mut ahead = self.clone();
        ahead.skip_blanks().is_ok() && ahead.rest().starts_with(b"=") && !ahead.rest().starts_with(b"==")
    }

    fn rest(&self) -> &'a [u8] {
        &self.source[self.at..]
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.rest().iter().take_while(|&&byte| wanted(byte)).count();
    }

    fn skip_blanks(&mut self) -> Result<(), Unreadable> {
        loop {
            self.skip_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r'));
            if !self.rest().starts_with(b"--") {
                return Ok(());
            }
            self.at += 2;
            if self.long_bracket()?.is_none() {
                self.skip_while(|byte| !matches!(byte, b'\r' | b'\n'));
            }
        }
    }

    /// What stands between `[==[` and `]==]`, if that comes next.
    fn long_bracket(&mut self) -> Result<Option<&'a [u8]>, Unreadable> {
        let Some(rest) = self.rest().strip_prefix(b"[") else { return Ok(None) };
        let (level, rest) = rest.split_at(rest.iter().take_while(|&&byte| byte == b'=').count());
        let Some(text) = rest.strip_prefix(b"[") else { return Ok(None) };
        let length = memchr::memmem::find(text, &[b"]", level, b"]"].concat()).ok_or(Unreadable)?;
        self.at += length + 2 * (level.len() + 2);
        Ok(Some(&text[..length]))
    }

    fn quoted(&mut self, quote: u8) -> Result<Cow<'a, [u8]>, Unreadable> {
        self.at += 1;
        let start = self.at;
        self.skip_while(|byte| byte != quote && !matches!(byte, b'\\' | b'\r' | b'\n'));
        let mut text = Cow::Borrowed(&self.source[start..self.at]);
        loop {
            let (byte, length) = match self.rest() {
                [] | [b'\r' | b'\n', ..] | [b'\\'] => return Err(Unreadable),
                [byte, ..] if *byte == quote => {
                    self.at += 1;
                    return Ok(text);
                }
                [b'\\', escape @ ..] => unescape(escape).map(|(byte, length)| (byte, length + 1))?,
                [byte, ..] => (*byte, 1),
            };
            text.to_mut().push(byte);
            self.at += length;
        }
    }
}

/// The same code on the same lines, without its comments and with at most one space between tokens.
pub fn squeeze(source: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let (mut lexer, mut squeezed) = (Lexer::new(source), Vec::with_capacity(source.len()));
    loop {
        let end = lexer.at;
        lexer.skip_blanks()?;
        let start = lexer.at;
        match long_text(&[b" ", &source[end..start]].concat()).iter().filter(|&&byte| byte == b'\n').count() {
            0 => squeezed.extend((start > end).then_some(b' ')),
            lines => squeezed.resize(squeezed.len() + lines, b'\n'),
        }
        if lexer.token()? == Token::End {
            return Ok(squeezed);
        }
        squeezed.extend_from_slice(&source[start..lexer.at]);
    }
}

/// The byte that the escape after a backslash stands for, and the escape's length.
fn unescape(escape: &[u8]) -> Result<(u8, usize), Unreadable> {
    let digits = escape.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    if digits > 0 {
        let code = escape[..digits].iter().fold(0u32, |code, digit| code * 10 + u32::from(digit - b'0'));
        return Ok((u8::try_from(code).map_err(|_| Unreadable)?, digits));
    }
    Ok(match (line_break(escape), b"abtnvfr".iter().position(|&letter| letter == escape[0])) {
        (0, Some(control)) => (7 + control as u8, 1),
        (0, None) => (escape[0], 1),
        (length, _) => (b'\n', length),
    })
}

/// Lua drops a long string's first line break, and turns each of the others into `\n`.
fn long_text(raw: &[u8]) -> Vec<u8> {
    let (mut text, mut rest) = (Vec::new(), &raw[line_break(raw)..]);
    while let Some(&byte) = rest.first() {
        let length = line_break(rest);
        text.push(if length > 0 { b'\n' } else { byte });
        rest = &rest[length.max(1)..];
    }
    text
}

/// The length of the line break that starts `text`.
fn line_break(text: &[u8]) -> usize {
    match text {
        [b'\r', b'\n', ..] | [b'\n', b'\r', ..] => 2,
        [b'\r' | b'\n', ..] => 1,
        _ => 0,
    }
}

#[rustfmt::skip]
fn is_keyword(word: &[u8]) -> bool {
    matches!(
        word,
        b"and" | b"break" | b"do" | b"else" | b"elseif" | b"end" | b"false" | b"for" | b"function" | b"if" | b"in"
            | b"local" | b"nil" | b"not" | b"or" | b"repeat" | b"return" | b"then" | b"true" | b"until" | b"while"
    )
}
