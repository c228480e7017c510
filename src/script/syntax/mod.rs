//! Reads Lua 5.1 into a flat list of the ways in which values flow.
//!
//! Order and control flow are dropped, since the analysis asks only what a variable can ever hold. The reader takes
//! bytes, as Lua does, works in linear time, and builds no tree, so only its own bounded recursion uses the stack. It
//! accepts a little more than Lua does, which is harmless: a node refuses the rest.

mod lexer;
mod parser;

use std::borrow::Cow;
use std::ops::Range;

pub use lexer::squeeze;
pub use parser::parse;

/// A variable, or the value of an expression.
pub type Slot = usize;
/// An index into [`Chunk::functions`]. The chunk itself is 0.
pub type FunctionId = usize;

/// The source is not Lua, or is too long or too deeply nested to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable;

#[derive(Debug, Default)]
pub struct Chunk<'a> {
    /// Each with the function that it is in.
    pub flows: Vec<(FunctionId, Flow<'a>)>,
    pub functions: Vec<Function>,
    pub slots: usize,
}

#[derive(Debug)]
pub struct Function {
    pub parameters: Vec<Slot>,
    /// Its first result.
    pub result: Slot,
}

#[derive(Debug)]
pub enum Flow<'a> {
    Constant(Slot, Constant<'a>),
    Global(Slot, &'a [u8]),
    SetGlobal,
    Copy {
        to: Slot,
        from: Slot,
    },
    /// An assignment to a variable of an enclosing function.
    SetUpvalue {
        to: Slot,
        from: Slot,
    },
    Index {
        to: Slot,
        table: Slot,
        key: Slot,
    },
    Concat {
        to: Slot,
        left: Slot,
        right: Slot,
    },
    /// `to` stands for all the results, and only [`Flow::Pick`] and [`Values::rest`] read it.
    Call {
        to: Slot,
        callee: Slot,
        arguments: Values,
        /// Where the call is in the source, if it is a tail call.
        tail: Option<Range<usize>>,
        /// Whether it stands alone, so that nothing sees its results.
        is_statement: bool,
    },
    /// One of a call's results, counting from 0.
    Pick {
        to: Slot,
        results: Slot,
        index: usize,
    },
    /// The second variable of a generic `for` over the results of a call.
    Iterate {
        to: Slot,
        results: Slot,
    },
    /// A table constructor, with the values of its named fields.
    Table {
        to: Slot,
        fields: Vec<(&'a [u8], Slot)>,
    },
    /// The value goes where it is not followed: into a table, say, or to a metamethod.
    Escape(Slot),
}

#[derive(Debug)]
pub enum Constant<'a> {
    /// `nil` or a boolean.
    Nothing,
    Integer(u32),
    Text(Cow<'a, [u8]>),
    Function(FunctionId),
    /// The result of arithmetic, or anything else that is not followed.
    Unknown,
}

/// A list of expressions.
#[derive(Debug, Default)]
pub struct Values {
    pub fixed: Vec<Slot>,
    /// The results of a call, or `...`, in last place.
    pub rest: Option<Slot>,
}
