//! Replies that the proxy makes itself, written in the protocol that the client speaks.

use std::borrow::Cow;

use super::{Frame, Protocol, Reply, write};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// Nil where RESP2 has a null array, as when a blocking command times out.
    NullArray,
    Status(Cow<'static, str>),
    /// The text, with its code and without the `-`.
    Error(Vec<u8>),
    Int(i64),
    /// A string in RESP2.
    Double(f64),
    Bulk(Vec<u8>),
    /// Text for people: a verbatim string in RESP3.
    Text(Vec<u8>),
    Array(Vec<Value>),
    Set(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Push(Vec<Value>),
    /// Already encoded, such as a node's reply.
    Raw(Vec<u8>),
}

impl Value {
    pub const OK: Self = Self::status("OK");

    pub const fn status(text: &'static str) -> Self {
        Self::Status(Cow::Borrowed(text))
    }

    pub fn error(text: impl Into<Vec<u8>>) -> Self {
        Self::Error(text.into())
    }

    pub fn array<V: Into<Value>>(items: impl IntoIterator<Item = V>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub fn map<K: Into<Value>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn into_reply(self, protocol: Protocol) -> Reply {
        if let Self::Raw(raw) = self {
            return Reply::new(raw);
        }
        let mut raw = Vec::new();
        self.encode(protocol, &mut raw);
        Reply::new(raw)
    }

    pub fn encode(&self, protocol: Protocol, out: &mut Vec<u8>) {
        let resp3 = protocol == Protocol::Resp3;
        let mut aggregate = |kind: u8, items: &[Value]| {
            write::header(out, if resp3 { kind } else { b'*' }, items.len() as i64);
            items.iter().for_each(|item| item.encode(protocol, out));
        };
        match self {
            Self::Array(items) => aggregate(b'*', items),
            Self::Set(items) => aggregate(b'~', items),
            Self::Push(items) => aggregate(b'>', items),
            Self::Null | Self::NullArray if resp3 => out.extend_from_slice(b"_\r\n"),
            Self::Null => out.extend_from_slice(b"$-1\r\n"),
            Self::NullArray => out.extend_from_slice(b"*-1\r\n"),
            Self::Status(text) => write::line(out, b'+', text.as_bytes()),
            Self::Error(text) => write::line(out, b'-', text),
            Self::Int(number) => write::int(out, *number),
            Self::Double(number) if resp3 => write::line(out, b',', number.to_string().to_lowercase().as_bytes()),
            Self::Double(number) => write::bulk(out, number.to_string().as_bytes()),
            Self::Text(text) if resp3 => {
                write::header(out, b'=', text.len() as i64 + 4);
                [b"txt:", text.as_slice(), b"\r\n"].iter().for_each(|piece| out.extend_from_slice(piece));
            }
            Self::Bulk(content) | Self::Text(content) => write::bulk(out, content),
            Self::Map(entries) => {
                let len = entries.len() as i64;
                let (kind, len) = if resp3 { (b'%', len) } else { (b'*', len * 2) };
                write::header(out, kind, len);
                for (key, value) in entries {
                    key.encode(protocol, out);
                    value.encode(protocol, out);
                }
            }
            Self::Raw(raw) => out.extend_from_slice(raw),
        }
    }
}

macro_rules! convert {
    ($($source:ty => $make:expr),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                ($make)(source)
            }
        }
    )*};
}

convert! {
    &str => |text: &str| Value::Bulk(text.into()),
    String => |text: String| Value::Bulk(text.into()),
    &[u8] => |bytes: &[u8]| Value::Bulk(bytes.into()),
    Vec<u8> => Value::Bulk,
    i64 => Value::Int,
    i32 => |number| Value::Int(i64::from(number)),
    u32 => |number| Value::Int(i64::from(number)),
    u64 => |number| Value::Int(i64::try_from(number).unwrap_or(i64::MAX)),
    usize => |number| Value::Int(i64::try_from(number).unwrap_or(i64::MAX)),
    bool => |truth| Value::Int(i64::from(truth)),
    f64 => Value::Double,
    Reply => |reply: Reply| Value::Raw(reply.into_raw()),
    Frame<'_> => |frame: Frame| Value::Raw(frame.raw().into()),
}

impl<V: Into<Value>> From<Option<V>> for Value {
    fn from(source: Option<V>) -> Self {
        source.map_or(Self::Null, Into::into)
    }
}
