//! Looking inside a node's reply without copying or parsing more of it than is asked for.

use std::fmt;

use super::{Length, ReplyScanner, length_at, parse_int};

/// One whole reply, or one value inside it. An accessor for another type gives `None` or nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a>(&'a [u8]);

impl<'a> Frame<'a> {
    pub fn new(raw: &'a [u8]) -> Self {
        Self(raw)
    }

    /// The bytes as the node sent them.
    pub fn raw(&self) -> &'a [u8] {
        self.0
    }

    /// The byte that gives the type, such as `$`.
    pub fn kind(&self) -> u8 {
        self.0.first().copied().unwrap_or_default()
    }

    pub fn is_null(&self) -> bool {
        matches!(self.0, b"_\r\n" | b"$-1\r\n" | b"*-1\r\n")
    }

    pub fn is_push(&self) -> bool {
        self.kind() == b'>'
    }

    /// The text of an error, without its `-`.
    pub fn error(&self) -> Option<&'a [u8]> {
        match self.kind() {
            b'-' => self.line(),
            b'!' => self.blob(),
            _ => None,
        }
    }

    /// Whether this is an error that starts with `code`, such as `NOSCRIPT`.
    pub fn is_error(&self, code: &str) -> bool {
        self.error().is_some_and(|text| text.starts_with(code.as_bytes()))
    }

    /// An integer, or a string that holds one.
    pub fn int(&self) -> Option<i64> {
        parse_int(if self.kind() == b':' { self.line()? } else { self.bytes()? })
    }

    /// The content of a string of any kind, or the digits of a double.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        match self.kind() {
            b'$' => self.blob(),
            b'+' | b',' | b'(' => self.line(),
            b'=' => self.blob()?.get("txt:".len()..),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// The members of an array, set or push, or a map's keys and values in turn.
    pub fn items(&self) -> Items<'a> {
        match (self.kind(), length_at(self.0, 1)) {
            (b'*' | b'~' | b'>' | b'%', Length::Known(_, start)) => Items(&self.0[start..]),
            _ => Items(&[]),
        }
    }

    pub fn item(&self, index: usize) -> Option<Frame<'a>> {
        self.items().nth(index)
    }

    /// The entries of a map, or of the flat array that stands for one in RESP2.
    pub fn pairs(&self) -> impl Iterator<Item = (Frame<'a>, Frame<'a>)> + use<'a> {
        let mut items = self.items();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    pub fn field(&self, name: &str) -> Option<Frame<'a>> {
        self.pairs().find(|(key, _)| key.bytes() == Some(name.as_bytes())).map(|(_, value)| value)
    }

    pub fn to_reply(self) -> Reply {
        Reply(self.0.to_vec())
    }

    fn line(&self) -> Option<&'a [u8]> {
        self.0.get(1..)?.strip_suffix(b"\r\n")
    }

    fn blob(&self) -> Option<&'a [u8]> {
        match length_at(self.0, 1) {
            Length::Known(0.., start) => self.0[start..].strip_suffix(b"\r\n"),
            _ => None,
        }
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}

/// Values that lie one after another.
#[derive(Clone)]
pub struct Items<'a>(&'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = Frame<'a>;

    #[inline]
    fn next(&mut self) -> Option<Frame<'a>> {
        let len = ReplyScanner::default().scan(self.0).ok()??;
        let (item, rest) = self.0.split_at(len);
        self.0 = rest;
        Some(Frame(item))
    }
}

/// A reply that outlives the buffer it came in.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Reply(Vec<u8>);

impl Reply {
    /// `raw` must be one whole reply.
    pub fn new(raw: Vec<u8>) -> Self {
        Self(raw)
    }

    pub fn frame(&self) -> Frame<'_> {
        Frame(&self.0)
    }

    pub fn into_raw(self) -> Vec<u8> {
        self.0
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.frame().fmt(f)
    }
}
