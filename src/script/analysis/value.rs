//! What the analysis knows of a value.

use super::template::{Piece, Template};
use crate::script::params::List;
use crate::script::syntax::FunctionId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// Anything but one of the references below that has not escaped.
    Unknown,
    /// `nil` or a boolean.
    Nothing,
    Integer(u32),
    /// A string, or nil if the call lacks the element that it stands for.
    Text(Template),
    List(List),
    Function(FunctionId),
    /// A table, by the index of the flow that makes it. It is followed only as far as `redis.register_function`.
    Table(usize),
    Library(Library),
    Builtin(Builtin),
    /// The results of `unpack`: a list's elements from this one on.
    Unpacked(List, usize),
    /// The results of `unpack`, from an element that is not known.
    Slice(List),
    /// The results of `ipairs` or `pairs`.
    Iterator(List),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Redis,
    Table,
    Cjson,
    Cmsgpack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// `redis.call` or `redis.pcall`.
    Command,
    RegisterFunction,
    Pcall,
    Unpack,
    Pairs,
    ToString,
    /// Neither changes its arguments, nor keeps, calls or returns them.
    Reader,
}

impl Value {
    pub fn of_global(name: &[u8]) -> Self {
        match name {
            b"KEYS" => Self::List(List::Keys),
            b"ARGV" => Self::List(List::Argv),
            b"redis" | b"server" => Self::Library(Library::Redis),
            b"table" => Self::Library(Library::Table),
            b"cjson" => Self::Library(Library::Cjson),
            b"cmsgpack" => Self::Library(Library::Cmsgpack),
            b"pcall" => Self::Builtin(Builtin::Pcall),
            b"unpack" => Self::Builtin(Builtin::Unpack),
            b"ipairs" | b"pairs" => Self::Builtin(Builtin::Pairs),
            b"tostring" => Self::Builtin(Builtin::ToString),
            b"type" | b"next" => Self::Builtin(Builtin::Reader),
            _ => Self::Unknown,
        }
    }

    /// `None` if the name is not a constant, so that the member could be any.
    pub fn member(library: Library, name: &Self) -> Option<Self> {
        Some(match (library, name.as_literal()?) {
            (Library::Redis, b"call" | b"pcall") => Self::Builtin(Builtin::Command),
            (Library::Redis, b"register_function") => Self::Builtin(Builtin::RegisterFunction),
            (Library::Table, b"concat" | b"getn" | b"maxn")
            | (Library::Cjson, b"encode")
            | (Library::Cmsgpack, b"pack") => Self::Builtin(Builtin::Reader),
            _ => Self::Unknown,
        })
    }

    pub fn element(list: List, index: &Self) -> Self {
        match *index {
            Self::Integer(0) | Self::Nothing | Self::Text(_) => Self::Nothing,
            Self::Integer(index) => Self::piece(Piece::Element(list, index as usize - 1)),
            _ => Self::piece(Piece::AnyFrom(list, 0)),
        }
    }

    pub fn piece(piece: Piece) -> Self {
        Self::Text(Template::new(piece))
    }

    pub fn as_literal(&self) -> Option<&[u8]> {
        if let Self::Text(template) = self { template.as_literal() } else { None }
    }

    /// The string that it gives in a concatenation, or as an argument of a command.
    pub fn as_template(&self) -> Option<Template> {
        match self {
            Self::Integer(number) => Template::literal(number.to_string().as_bytes()),
            Self::Text(template) => Some(template.clone()),
            _ => None,
        }
    }
}
