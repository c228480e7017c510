//! One sandboxed Lua, which runs one script at a time on the thread that made it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use mlua::chunk::ChunkMode;
use mlua::{Error, Function, HookTriggers, Lua, LuaOptions, Result, StdLib, Table, Value, VmState};

use super::control::{Control, Stop};
use super::convert::ReplyWriter;
use super::dialect::Dialect;
use super::libraries::random::{self, Random};
use super::libraries::{bit, cjson, cmsgpack, packing, strings};
use super::native::{Args, Budget, Library, caught, type_name, until_nul};
use super::redis::{self, Caller, Connection};
use crate::resp::{OwnedRequest, Protocol, Reply, write};
use crate::script::digest::Digest;
use crate::script::params::{List, Params};
use crate::script::shebang;

const SANDBOX: &str = "=sandbox";
const INSTRUCTIONS_BETWEEN_CHECKS: u32 = 500;
/// Lua's compiler cannot be interrupted, and some sources take it quadratic time.
const MAX_CODE: usize = 4 << 20;
/// A Lua that holds more than this after a script is not kept for the next.
const MAX_IDLE_MEMORY: usize = 4 << 20;

/// One run of a script or a function.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// The script, or the function's library.
    pub body: Arc<[u8]>,
    pub digest: Digest,
    /// The client's EVAL, EVALSHA or FCALL, or one of their `_RO` forms.
    pub request: OwnedRequest,
    pub is_function: bool,
    pub protocol: Protocol,
    pub dialect: Dialect,
    /// For `math.random`.
    pub seed: u64,
}

pub struct Machine {
    lua: Lua,
    run: Function,
    /// Compiled scripts, by digest.
    chunks: Table,
    budget: Rc<RefCell<Budget>>,
    connection: Rc<Connection>,
    random: Rc<Random>,
    json: Rc<Cell<cjson::Options>>,
    is_reusable: bool,
}

impl Machine {
    pub fn new(dialect: Dialect, memory: usize) -> Result<Self> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::default())?;
        let budget = Rc::new(RefCell::new(Budget { control: Arc::default(), memory }));
        let connection = Rc::new(Connection { caller: RefCell::default(), protocol: Cell::default(), dialect });
        let (random, json) = (Rc::default(), Rc::default());

        let libraries = lua.create_table()?;
        let add = |name: &str, fill: &dyn Fn(&Library) -> Result<()>| {
            let library = Library::new(&lua, &budget)?;
            fill(&library)?;
            libraries.raw_set(name, library.table)
        };
        add("bit", &bit::fill)?;
        add("cjson", &|library| cjson::fill(library, &json))?;
        add("cmsgpack", &cmsgpack::fill)?;
        add("math", &|library| random::fill(library, &random))?;
        add("redis", &|library| redis::fill(library, &connection))?;
        add("string", &strings::fill)?;
        add("struct", &packing::fill)?;

        let native = Library::new(&lua, &budget)?;
        native.add("caught", |args| caught(args.lua, &args.budget(), args.get(1).clone()))?;
        native.add("describe", describe)?;
        native.add("compile", |args| {
            let name = String::from_utf8_lossy(until_nul(&args.string(2)?.as_bytes())).into_owned();
            match compile(args.lua, &args.string(1)?.as_bytes(), &name)? {
                Ok(function) => args.lua.pack_multi(function),
                Err(problem) => args.lua.pack_multi((Value::Nil, problem)),
            }
        })?;
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name(SANDBOX);
        let (run, look_up): (Function, Function) = sandbox.call((native.table, libraries))?;
        lua.set_named_registry_value(strings::LOOK_UP, look_up)?;

        let watched = budget.clone();
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_BETWEEN_CHECKS);
        lua.set_global_hook(triggers, move |_, _| watched.borrow().check(0).map(|()| VmState::Continue))?;
        lua.set_memory_limit(memory)?;
        Ok(Self { chunks: lua.create_table()?, lua, run, budget, connection, random, json, is_reusable: true })
    }

    /// Whether it can run another script, in this dialect.
    pub fn suits(&self, dialect: Dialect) -> bool {
        self.is_reusable && self.connection.dialect == dialect
    }

    pub fn run(
        &mut self,
        invocation: &Invocation,
        control: &Arc<Control>,
        caller: Caller,
    ) -> std::result::Result<Reply, Stop> {
        self.budget.borrow_mut().control = control.clone();
        self.connection.caller.replace(Some(caller));
        self.connection.protocol.take();
        self.random.seed(invocation.seed);
        self.json.take();
        let reply = self.reply(invocation);
        self.connection.caller.take();
        self.is_reusable &= reply.is_ok() && self.lua.used_memory() <= MAX_IDLE_MEMORY;
        let reply = reply.map_err(|error| match error {
            Error::MemoryError(_) => control.stop(Stop::Memory(self.budget.borrow().memory)),
            _ => control.stop(Stop::Abandoned),
        })?;
        control.check().map(|()| Reply::new(reply))
    }

    fn reply(&mut self, invocation: &Invocation) -> Result<Vec<u8>> {
        let (request, mut out) = (invocation.request.view(), Vec::new());
        let chunk = match self.chunk(invocation)? {
            Ok(chunk) => chunk,
            Err(problem) => {
                write::line(&mut out, b'-', format!("ERR Error compiling script (new function): {problem}").as_bytes());
                return Ok(out);
            }
        };
        let list = |list| {
            let table = self.lua.create_table()?;
            let mut elements = Params::of(request).into_iter().flat_map(|params| params.list(list)).zip(1..);
            elements.try_for_each(|(element, index)| table.raw_seti(index, self.lua.create_string(element)?))?;
            Ok::<_, Error>(table)
        };
        let function = invocation.is_function.then(|| self.lua.create_string(request.arg(1))).transpose()?;
        let (is_reusable, ok, result) = self.run.call((chunk, function, list(List::Keys)?, list(List::Argv)?))?;
        self.is_reusable = is_reusable;

        let budget = self.budget.borrow().clone();
        if ok {
            let Connection { protocol, dialect, .. } = &*self.connection;
            let writer = ReplyWriter { client: invocation.protocol, script: protocol.get(), dialect: *dialect, budget };
            writer.write(&result, 0, &mut out)?;
        } else {
            let name = if invocation.is_function { request.arg(1) } else { invocation.digest.as_bytes() };
            let name = if invocation.dialect.is_valkey { Vec::new() } else { [name, b", "].concat() };
            write::line(&mut out, b'-', &error_text(caught(&self.lua, &budget, result)?, &name)?);
        }
        Ok(out)
    }

    fn chunk(&self, invocation: &Invocation) -> Result<std::result::Result<Function, String>> {
        let name = if invocation.is_function { "@user_function" } else { "@user_script" };
        let key = self.lua.create_string([invocation.digest.as_bytes(), name.as_bytes()].concat())?;
        if let Some(chunk) = self.chunks.raw_get(&key)? {
            return Ok(Ok(chunk));
        }
        let chunk = compile(&self.lua, shebang::split(&invocation.body).1, name)?;
        self.chunks.raw_set(key, chunk.as_ref().ok())?;
        Ok(chunk)
    }
}

/// A function, or why the code is none. Lua does not check bytecode, so only text is taken.
fn compile(lua: &Lua, code: &[u8], name: &str) -> Result<std::result::Result<Function, String>> {
    if code.len() > MAX_CODE {
        return Ok(Err(format!("ringway runs no code that is longer than {MAX_CODE} bytes")));
    }
    match lua.load(code).set_name(name).set_mode(ChunkMode::Text).into_function() {
        Ok(function) => Ok(Ok(function)),
        Err(Error::SyntaxError { message, .. } | Error::RuntimeError(message)) => Ok(Err(message)),
        Err(error) => Err(error),
    }
}

/// The handler of the errors that a script does not catch. It returns the error's text and its place.
fn describe(args: Args) -> Result<Table> {
    let lua = args.lua;
    let text = match caught(lua, &args.budget(), args.get(1).clone())? {
        Value::Table(error) => match lua.coerce_string(error.raw_get("err")?)? {
            Some(text) => text.as_bytes().to_vec(),
            None => b"ERR unknown error".to_vec(),
        },
        Value::Boolean(truth) => format!("ERR {truth}").into_bytes(),
        other => match lua.coerce_string(other.clone())? {
            Some(text) => [b"ERR ", &*text.as_bytes()].concat(),
            None => format!("ERR {}", type_name(&other)).into_bytes(),
        },
    };
    let place = |level| {
        lua.inspect_stack(level, |frame| {
            let source = frame.source().source.filter(|source| source != SANDBOX)?;
            Some(format!("{source}:{}", frame.current_line().filter(|&line| line > 0)?))
        })
    };
    let description = lua.create_table()?;
    description.raw_set("text", lua.create_string(until_nul(&text))?)?;
    description.raw_set("place", (1..8).map_while(place).flatten().next())?;
    Ok(description)
}

fn error_text(raised: Value, name: &[u8]) -> Result<Vec<u8>> {
    let Value::Table(description) = raised else {
        return Ok([b"ERR Error running script ", name, raised.to_string()?.as_bytes()].concat());
    };
    let mut text = description.raw_get::<mlua::LuaString>("text")?.as_bytes().to_vec();
    if let Some(place) = description.raw_get::<Option<String>>("place")? {
        text.extend([b" script: ", name, b"on ", place.as_bytes(), b"."].concat());
    }
    Ok(text)
}
