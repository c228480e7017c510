//! Replies, parsed by code that shares nothing with the proxy's.

use std::fmt;
use std::io::{self, BufRead, ErrorKind, Read};

/// A RESP2 or RESP3 value. It compares with text and integers: `assert_eq!(client.call("GET k"), "v")`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Null,
    Status(String),
    Error(String),
    Int(i64),
    Bool(bool),
    /// A double or a big number, as written.
    Number(String),
    /// A bulk string, or a verbatim one without its format.
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    /// Names and values in turn, as RESP2 would send them.
    Map(Vec<Reply>),
    Push(Vec<Reply>),
}

impl Reply {
    /// Reads one reply, and appends its bytes to `wire`.
    pub fn read(input: &mut impl BufRead, wire: &mut Vec<u8>) -> io::Result<Self> {
        let start = wire.len();
        input.read_until(b'\n', wire)?;
        if !wire[start..].ends_with(b"\n") {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let header = wire[start..].to_vec();
        let malformed = || io::Error::new(ErrorKind::InvalidData, format!("bad reply: {}", header.escape_ascii()));
        let line = String::from_utf8_lossy(header[1..].strip_suffix(b"\r\n").ok_or_else(malformed)?).into_owned();
        let length = || line.parse::<usize>().map_err(|_| malformed());
        let mut items = |count| (0..count).map(|_| Self::read(input, wire)).collect::<io::Result<Vec<_>>>();
        Ok(match header[0] {
            b'+' => Self::Status(line),
            b'-' => Self::Error(line),
            b':' => Self::Int(line.parse().map_err(|_| malformed())?),
            b'#' => Self::Bool(line == "t"),
            b',' | b'(' => Self::Number(line),
            b'_' => Self::Null,
            b'$' | b'*' if line == "-1" => Self::Null,
            b'*' => Self::Array(items(length()?)?),
            b'~' => Self::Set(items(length()?)?),
            b'>' => Self::Push(items(length()?)?),
            b'%' => Self::Map(items(length()? * 2)?),
            b'|' => items(length()? * 2 + 1)?.pop().ok_or_else(malformed)?,
            kind @ (b'$' | b'=' | b'!') => {
                let (start, length) = (wire.len(), length()? + 2);
                if input.take(length as u64).read_to_end(wire)? < length {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                let body = wire[start..].strip_suffix(b"\r\n").ok_or_else(malformed)?;
                match kind {
                    b'!' => Self::Error(String::from_utf8_lossy(body).into_owned()),
                    b'=' => Self::Bulk(body.get("txt:".len()..).ok_or_else(malformed)?.to_vec()),
                    _ => Self::Bulk(body.to_vec()),
                }
            }
            _ => return Err(malformed()),
        })
    }

    pub fn is_null(&self) -> bool {
        *self == Self::Null
    }

    /// The text of an error, with its prefix.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Error(text) => Some(text),
            _ => None,
        }
    }

    /// Whether this is an error that starts with `prefix`.
    pub fn is_error(&self, prefix: &str) -> bool {
        self.error().is_some_and(|text| text.starts_with(prefix))
    }

    /// The bytes of any kind of string.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let Some(bytes) = self.string() else { panic!("expected a string, got {self:?}") };
        bytes
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    /// An integer, or a string that holds one.
    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            _ => self.parse(),
        }
    }

    /// A double, an integer, or a string that holds either.
    #[track_caller]
    pub fn float(&self) -> f64 {
        match self {
            Self::Int(number) => *number as f64,
            _ => self.parse(),
        }
    }

    /// The elements of any aggregate.
    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Map(items) | Self::Push(items) => items,
            _ => panic!("expected an aggregate, got {self:?}"),
        }
    }

    /// The elements as text, with integers in decimal: `["subscribe", "news", "1"]`.
    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        let text = |item: &Reply| if let Self::Int(number) = item { number.to_string() } else { item.text() };
        self.items().iter().map(text).collect()
    }

    /// A value in a map or in a flat array of names and values.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Reply {
        match self.items().chunks_exact(2).find(|pair| pair[0] == name) {
            Some(pair) => &pair[1],
            None => panic!("no field {name:?} in {self:?}"),
        }
    }

    fn string(&self) -> Option<&[u8]> {
        match self {
            Self::Bulk(bytes) => Some(bytes),
            Self::Status(text) | Self::Number(text) => Some(text.as_bytes()),
            _ => None,
        }
    }

    #[track_caller]
    fn parse<T: std::str::FromStr>(&self) -> T {
        let Ok(number) = self.text().parse() else { panic!("expected a number, got {self:?}") };
        number
    }
}

impl std::ops::Index<usize> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, index: usize) -> &Reply {
        let Some(item) = self.items().get(index) else { panic!("no element {index} in {self:?}") };
        item
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, text: &&str) -> bool {
        self.string() == Some(text.as_bytes())
    }
}

impl PartialEq<String> for Reply {
    fn eq(&self, text: &String) -> bool {
        *self == text.as_str()
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, number: &i64) -> bool {
        *self == Self::Int(*number)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 2000;
        match self {
            Self::Null => write!(f, "nil"),
            Self::Status(text) => write!(f, "+{text}"),
            Self::Error(text) => write!(f, "-{text}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Number(text) => write!(f, ",{text}"),
            Self::Bulk(bytes) if bytes.len() > SHOWN => {
                write!(f, "\"{}\"... ({} bytes)", bytes[..SHOWN].escape_ascii(), bytes.len())
            }
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(f, "{items:?}"),
            Self::Set(items) => write!(f, "~{items:?}"),
            Self::Map(items) => write!(f, "%{items:?}"),
            Self::Push(items) => write!(f, ">{items:?}"),
        }
    }
}
