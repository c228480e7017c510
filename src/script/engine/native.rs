//! Functions written in Rust that take arguments and raise errors as Lua's own do.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use mlua::{Error, IntoLuaMulti, Lua, LuaString, MultiValue, Result, Table, Value};

use super::control::{Control, Stop};
use super::number;

/// How deeply the values that Rust reads or builds may nest.
pub const MAX_NESTING: usize = 1000;
/// Where a Lua value waits while it is being thrown through Rust.
const THROWN: &str = "thrown";

/// What native code must heed while it runs, since no hook interrupts it.
#[derive(Clone)]
pub struct Budget {
    pub control: Arc<Control>,
    pub memory: usize,
}

/// The arguments of a native function. Positions count from 1, as in Lua's errors.
pub struct Args<'a> {
    pub lua: &'a Lua,
    pub values: MultiValue,
    budget: &'a Rc<RefCell<Budget>>,
}

/// A table of native functions that is being filled.
pub struct Library<'a> {
    pub lua: &'a Lua,
    pub table: Table,
    budget: Rc<RefCell<Budget>>,
}

/// mlua raises errors as objects of its own. This one stands for the value under [`THROWN`].
#[derive(Debug, thiserror::Error)]
#[error("a Lua value")]
struct Thrown;

impl Budget {
    /// Fails if the script has been stopped, or if a buffer of this size is more than it may have.
    pub fn check(&self, size: usize) -> Result<()> {
        if size > self.memory {
            self.control.stop(Stop::Memory(self.memory));
        }
        self.control.check().map_err(Error::external)
    }
}

impl<'a> Library<'a> {
    pub fn new(lua: &'a Lua, budget: &Rc<RefCell<Budget>>) -> Result<Self> {
        Ok(Self { lua, table: lua.create_table()?, budget: budget.clone() })
    }

    pub fn add<R: IntoLuaMulti>(&self, name: &str, body: impl Fn(Args) -> Result<R> + 'static) -> Result<()> {
        let budget = self.budget.clone();
        let function = self.lua.create_function(move |lua, values| body(Args { lua, values, budget: &budget }))?;
        self.table.raw_set(name, function)
    }
}

impl Args<'_> {
    pub fn budget(&self) -> Budget {
        self.budget.borrow().clone()
    }

    /// An empty library under the same budget.
    pub fn library(&self) -> Result<Library<'_>> {
        Library::new(self.lua, self.budget)
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, position: usize) -> &Value {
        self.values.get(position - 1).unwrap_or(&Value::Nil)
    }

    pub fn string(&self, position: usize) -> Result<LuaString> {
        self.lua.coerce_string(self.get(position).clone())?.ok_or_else(|| self.expected(position, "string"))
    }

    pub fn number(&self, position: usize) -> Result<f64> {
        self.lua.coerce_number(self.get(position).clone())?.ok_or_else(|| self.expected(position, "number"))
    }

    pub fn integer(&self, position: usize) -> Result<i64> {
        self.number(position).map(number::truncate)
    }

    pub fn integer_or(&self, position: usize, default: i64) -> Result<i64> {
        if self.get(position).is_nil() { Ok(default) } else { self.integer(position) }
    }

    /// An error about one argument.
    pub fn bad(&self, position: usize, problem: &str) -> Error {
        let names = self.lua.inspect_stack(0, |frame| {
            let names = frame.names();
            (names.name.map(String::from), names.name_what == Some("method"))
        });
        let (name, is_method) = names.unwrap_or_default();
        let name = name.as_deref().unwrap_or("?");
        match position.checked_sub(usize::from(is_method)) {
            Some(0) if is_method => self.fail(format!("calling '{name}' on bad self ({problem})")),
            position => self.fail(format!("bad argument #{} to '{name}' ({problem})", position.unwrap_or(0))),
        }
    }

    /// An error that says which line made the call.
    pub fn fail(&self, message: impl AsRef<[u8]>) -> Error {
        let place = self.lua.inspect_stack(1, |frame| {
            Some(format!("{}:{}: ", frame.source().short_src?, frame.current_line().filter(|&line| line > 0)?))
        });
        let message = [place.flatten().unwrap_or_default().as_bytes(), message.as_ref()].concat();
        self.lua.create_string(message).map_or_else(|error| error, |text| throw(self.lua, Value::String(text)))
    }

    fn expected(&self, position: usize, kind: &str) -> Error {
        let got = self.values.get(position - 1).map_or("no value", type_name);
        self.bad(position, &format!("{kind} expected, got {got}"))
    }
}

/// The error that raises `value`.
pub fn throw(lua: &Lua, value: Value) -> Error {
    lua.set_named_registry_value(THROWN, value).err().unwrap_or_else(|| Error::external(Thrown))
}

/// What a script sees of an error that it caught. If the script has been stopped, it sees nothing.
pub fn caught(lua: &Lua, budget: &Budget, raised: Value) -> Result<Value> {
    let out_of_memory = match &raised {
        Value::String(text) => *text == "not enough memory",
        Value::Error(error) => matches!(cause(error), Error::MemoryError(_)),
        _ => false,
    };
    budget.check(if out_of_memory { usize::MAX } else { 0 })?;
    match raised {
        Value::Error(error) if cause(&error).downcast_ref::<Thrown>().is_some() => lua.named_registry_value(THROWN),
        Value::Error(error) => lua.create_string(cause(&error).to_string()).map(Value::String),
        value => Ok(value),
    }
}

fn cause(mut error: &Error) -> &Error {
    while let Error::CallbackError { cause, .. } = error {
        error = cause;
    }
    error
}

/// Visits a table's keys and values. Unlike mlua's `for_each`, it adds no frame to Lua's stack, which would limit how
/// deeply tables can nest and hide the caller's line from an error.
pub fn for_each(table: &Table, mut visit: impl FnMut(Value, Value) -> Result<()>) -> Result<()> {
    table.pairs().try_for_each(|pair| pair.and_then(|(key, value)| visit(key, value)))
}

/// Lua 5.1 has one kind of number, which mlua hands over as two.
pub fn as_number(value: &Value) -> Option<f64> {
    value.as_number().or_else(|| value.as_integer().map(|integer| integer as f64))
}

pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) => "userdata",
        value => value.type_name(),
    }
}

/// What C sees of a string.
pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}
