//! Finds every value that each variable can hold, by following the flows until nothing changes.
//!
//! A reference that goes where it cannot be followed *escapes*, and from then on anything may be done to it. So an
//! unknown value is never a reference that has not escaped, and calling one reaches Redis only through escaped code.

use std::collections::{BTreeSet, VecDeque};

use smallvec::{SmallVec, smallvec};

use super::template::{Piece, Template};
use super::value::{Builtin, Value};
use crate::script::params::List;
use crate::script::syntax::{Chunk, Constant, Flow, FunctionId, Slot, Values};

/// A variable that can hold more strings than this holds an unknown one.
const MAX_TEXTS: usize = 16;
/// The values that may be looked at in all, which bounds the time that a worker spends on one script.
const MAX_WORK: usize = 200_000;

pub type Set = SmallVec<[Value; 2]>;

/// What was found.
#[derive(Default)]
pub struct Solution {
    pub values: Vec<Set>,
    /// The flows that call Redis, each with the number of arguments that come before the command's name.
    pub commands: BTreeSet<(usize, usize)>,
    /// Callers and the functions that they call.
    pub calls: BTreeSet<(FunctionId, FunctionId)>,
    pub escaped_functions: BTreeSet<FunctionId>,
    /// Lists that may have been changed.
    pub escaped_lists: BTreeSet<List>,
    /// Elements that `tostring` is given. It makes a string of a missing one too.
    pub required: BTreeSet<(List, usize)>,
    /// A library's functions, by their names in lower case.
    pub registered: BTreeSet<(Vec<u8>, FunctionId)>,
    /// Redis may be called in ways that `commands` does not list.
    pub lost: bool,
}

/// A library's variables outlive a call, which a script's do not.
pub fn solve(chunk: &Chunk, is_library: bool) -> Solution {
    let mut solver = Solver {
        chunk,
        is_library,
        found: Solution { values: vec![Set::new(); chunk.slots], ..Solution::default() },
        readers: vec![SmallVec::new(); chunk.slots],
        pending: (0..chunk.flows.len()).collect(),
        is_pending: vec![true; chunk.flows.len()],
        escaped_slots: vec![false; chunk.slots],
        escaping: Vec::new(),
        current: 0,
        work: 0,
    };
    while !solver.exhausted() {
        if let Some(value) = solver.escaping.pop() {
            solver.release(&value);
        } else if let Some(flow) = solver.pending.pop_front() {
            (solver.current, solver.is_pending[flow]) = (flow, false);
            solver.follow(&chunk.flows[flow].1);
        } else {
            return solver.found;
        }
    }
    Solution { lost: true, ..solver.found }
}

struct Solver<'a> {
    chunk: &'a Chunk<'a>,
    is_library: bool,
    found: Solution,
    /// For each slot, the flows that have read it since it last changed.
    readers: Vec<SmallVec<[usize; 2]>>,
    pending: VecDeque<usize>,
    is_pending: Vec<bool>,
    /// Whatever these slots come to hold escapes.
    escaped_slots: Vec<bool>,
    escaping: Vec<Value>,
    current: usize,
    work: usize,
}

impl Solver<'_> {
    fn follow(&mut self, flow: &Flow) {
        self.work += 1;
        match *flow {
            Flow::Constant(to, ref constant) => self.add(to, constant_value(constant)),
            Flow::Global(to, name) => {
                // With a string's metatable, a script can change what concatenation does.
                self.found.lost |= name == b"getmetatable";
                self.add(to, Value::of_global(name));
            }
            Flow::SetGlobal => self.found.lost = true,
            Flow::SetUpvalue { to, from } if self.is_library => {
                self.escape(from);
                self.add(to, Value::Unknown);
            }
            Flow::Copy { to, from } | Flow::SetUpvalue { to, from } => {
                let values = self.read(from);
                self.add_all(to, values);
            }
            Flow::Index { to, table, key } => self.combine(to, table, key, Self::index),
            Flow::Concat { to, left, right } => self.combine(to, left, right, Self::concat),
            Flow::Call { to, callee, ref arguments, .. } => {
                for callee in self.read(callee) {
                    let results = self.call(&callee, arguments);
                    self.add_all(to, results);
                }
            }
            Flow::Pick { to, results, index } => {
                let values = self.pick(results, index);
                self.add_all(to, values);
            }
            Flow::Iterate { to, results } => {
                for result in self.read(results) {
                    let element = match result {
                        Value::Iterator(list) => Value::piece(Piece::AnyFrom(list, 0)),
                        other => self.lose([other]),
                    };
                    self.add(to, element);
                }
            }
            Flow::Table { to, .. } => self.add(to, Value::Table(self.current)),
            Flow::Escape(slot) => self.escape(slot),
        }
    }

    fn combine(&mut self, to: Slot, left: Slot, right: Slot, operation: fn(&mut Self, &Value, &Value) -> Value) {
        let (lefts, rights) = (self.read(left), self.read(right));
        for (left, right) in lefts.iter().flat_map(|left| rights.iter().map(move |right| (left, right))) {
            if self.exhausted() {
                return;
            }
            let result = operation(self, left, right);
            self.add(to, result);
        }
    }

    fn index(&mut self, table: &Value, key: &Value) -> Value {
        let known = match *table {
            Value::List(list) => Some(Value::element(list, key)),
            Value::Library(library) => Value::member(library, key),
            _ => None,
        };
        known.unwrap_or_else(|| self.lose([table.clone(), key.clone()]))
    }

    fn concat(&mut self, left: &Value, right: &Value) -> Value {
        match (left, right, left.as_template().zip(right.as_template())) {
            (.., Some((left, right))) => left.concat(&right).map_or(Value::Unknown, Value::Text),
            // This raises an error, so it gives no string.
            (Value::Nothing, Value::Nothing | Value::Integer(_) | Value::Text(_), _)
            | (Value::Integer(_) | Value::Text(_), Value::Nothing, _) => Value::Nothing,
            _ => self.lose([left.clone(), right.clone()]),
        }
    }

    fn call(&mut self, callee: &Value, arguments: &Values) -> Set {
        match *callee {
            Value::Function(function) => {
                self.enter(function, arguments, 0);
                return self.read(self.chunk.functions[function].result);
            }
            Value::Builtin(Builtin::Command) => _ = self.found.commands.insert((self.current, 0)),
            Value::Builtin(Builtin::Pcall) => self.protected_call(arguments),
            Value::Builtin(Builtin::RegisterFunction) => self.register(arguments),
            // `next` returns what a table holds, so only the lists, which hold strings, are safe with a reader.
            Value::Builtin(builtin) => {
                let subjects = self.argument(arguments, 0);
                self.escape_from(arguments, 1);
                return subjects.into_iter().flat_map(|subject| self.apply(builtin, subject, arguments)).collect();
            }
            _ => {
                self.escaping.push(callee.clone());
                self.escape_from(arguments, 0);
            }
        }
        smallvec![Value::Unknown]
    }

    fn apply(&mut self, builtin: Builtin, subject: Value, arguments: &Values) -> Set {
        smallvec![match (builtin, subject) {
            (Builtin::Unpack, Value::List(list)) => {
                let from = |first| match first {
                    Value::Nothing => Value::Unpacked(list, 0),
                    Value::Integer(first @ 1..) => Value::Unpacked(list, first as usize - 1),
                    _ => Value::Slice(list),
                };
                // An upper bound may cut the results short.
                let cut = (arguments.fixed.len() > 2 || arguments.rest.is_some()).then_some(Value::Nothing);
                return self.argument(arguments, 1).into_iter().map(from).chain(cut).collect();
            }
            (Builtin::Pairs, Value::List(list)) => Value::Iterator(list),
            (Builtin::Reader, Value::List(_)) => Value::Unknown,
            (Builtin::ToString, Value::Text(text)) => match *text.pieces() {
                [Piece::AnyFrom(..)] => Value::Unknown,
                [Piece::Element(list, index)] => {
                    self.found.required.insert((list, index));
                    Value::Text(text)
                }
                _ => Value::Text(text),
            },
            (_, subject) => self.lose([subject]),
        }]
    }

    fn enter(&mut self, function: FunctionId, arguments: &Values, skipped: usize) {
        self.found.calls.insert((self.chunk.flows[self.current].0, function));
        let parameters = &self.chunk.functions[function].parameters;
        for (index, &parameter) in parameters.iter().enumerate() {
            if self.exhausted() {
                return;
            }
            let values = self.argument(arguments, skipped + index);
            self.add_all(parameter, values);
        }
        self.escape_from(arguments, skipped + parameters.len());
    }

    fn protected_call(&mut self, arguments: &Values) {
        for callee in self.argument(arguments, 0) {
            match callee {
                Value::Builtin(Builtin::Command) => _ = self.found.commands.insert((self.current, 1)),
                Value::Function(function) => {
                    self.enter(function, arguments, 1);
                    self.escape(self.chunk.functions[function].result);
                }
                _ => self.escape_from(arguments, 0),
            }
        }
    }

    fn register(&mut self, arguments: &Values) {
        for first in self.argument(arguments, 0) {
            let (names, callbacks) = match first {
                Value::Table(flow) => (self.field(flow, b"function_name"), self.field(flow, b"callback")),
                name => (smallvec![name], self.argument(arguments, 1)),
            };
            self.work += names.len() * callbacks.len();
            for (name, callback) in names.iter().flat_map(|name| callbacks.iter().map(move |value| (name, value))) {
                let (Some(name), &Value::Function(function)) = (name.as_literal(), callback) else {
                    self.found.lost = true;
                    return;
                };
                self.found.registered.insert((name.to_ascii_lowercase(), function));
                let mut given = [List::Keys, List::Argv].into_iter();
                for &parameter in &self.chunk.functions[function].parameters {
                    self.add(parameter, given.next().map_or(Value::Nothing, Value::List));
                }
            }
        }
    }

    /// Redis takes the names of these fields in any letter case.
    fn field(&mut self, table: usize, name: &[u8]) -> Set {
        let Flow::Table { fields, .. } = &self.chunk.flows[table].1 else { return Set::new() };
        self.work += fields.len();
        let slots = fields.iter().filter(|field| field.0.eq_ignore_ascii_case(name));
        slots.flat_map(|field| self.read(field.1)).collect()
    }

    fn argument(&mut self, arguments: &Values, index: usize) -> Set {
        match (arguments.fixed.get(index), arguments.rest) {
            (Some(&slot), _) => self.read(slot),
            (None, Some(results)) => self.pick(results, index - arguments.fixed.len()),
            (None, None) => smallvec![Value::Nothing],
        }
    }

    fn pick(&mut self, results: Slot, index: usize) -> Set {
        let results = self.read(results);
        let pick = |result| match result {
            Value::Unpacked(list, from) => Value::piece(Piece::Element(list, from + index)),
            Value::Slice(list) => Value::piece(Piece::AnyFrom(list, 0)),
            Value::Iterator(_) => self.lose([result]),
            first if index == 0 => first,
            _ => Value::Unknown,
        };
        results.into_iter().map(pick).collect()
    }

    fn read(&mut self, slot: Slot) -> Set {
        if self.exhausted() {
            return Set::new();
        }
        self.readers[slot].push(self.current);
        self.work += 1 + self.found.values[slot].len();
        self.found.values[slot].clone()
    }

    fn add_all(&mut self, slot: Slot, values: Set) {
        values.into_iter().for_each(|value| self.add(slot, value));
    }

    fn add(&mut self, slot: Slot, mut value: Value) {
        let values = &mut self.found.values[slot];
        self.work += 1 + values.len();
        if self.work > MAX_WORK || values.contains(&value) {
            return;
        }
        if values.len() >= MAX_TEXTS && matches!(value, Value::Text(_) | Value::Integer(_)) {
            value = Value::Unknown;
            if values.contains(&value) {
                return;
            }
        }
        if self.escaped_slots[slot] {
            self.escaping.push(value.clone());
        }
        values.push(value);
        for reader in self.readers[slot].drain(..) {
            if !std::mem::replace(&mut self.is_pending[reader], true) {
                self.pending.push_back(reader);
            }
        }
    }

    fn lose<const N: usize>(&mut self, values: [Value; N]) -> Value {
        self.escaping.extend(values);
        Value::Unknown
    }

    fn escape_from(&mut self, arguments: &Values, first: usize) {
        if !self.exhausted() {
            self.work += arguments.fixed.len();
            arguments.fixed.iter().skip(first).chain(&arguments.rest).for_each(|&slot| self.escape(slot));
        }
    }

    fn escape(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.escaped_slots[slot], true) {
            self.escaping.extend(self.found.values[slot].iter().cloned());
        }
    }

    /// Assumes the worst of a value that has escaped.
    fn release(&mut self, value: &Value) {
        match *value {
            Value::List(list) | Value::Iterator(list) => _ = self.found.escaped_lists.insert(list),
            Value::Function(function) if self.found.escaped_functions.insert(function) => {
                let function = &self.chunk.functions[function];
                function.parameters.iter().for_each(|&parameter| self.add(parameter, Value::Unknown));
                self.escape(function.result);
            }
            Value::Table(flow) => {
                if let Flow::Table { fields, .. } = &self.chunk.flows[flow].1 {
                    self.work += fields.len();
                    fields.iter().for_each(|field| self.escape(field.1));
                }
            }
            Value::Library(_) | Value::Builtin(Builtin::Command | Builtin::RegisterFunction) => self.found.lost = true,
            _ => {}
        }
    }

    fn exhausted(&self) -> bool {
        self.work > MAX_WORK
    }
}

fn constant_value(constant: &Constant) -> Value {
    match *constant {
        Constant::Nothing => Value::Nothing,
        Constant::Integer(number) => Value::Integer(number),
        Constant::Text(ref text) => Template::literal(text).map_or(Value::Unknown, Value::Text),
        Constant::Function(function) => Value::Function(function),
        Constant::Unknown => Value::Unknown,
    }
}
