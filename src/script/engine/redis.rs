//! The `redis` table, which Valkey also calls `server`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use mlua::{Error, Result, Value};

use super::control::Stop;
use super::convert::{error_table, single, to_lua};
use super::dialect::Dialect;
use super::native::{Args, Library, as_number, throw};
use crate::resp::{OwnedRequest, Protocol, Reply};
use crate::script::digest::Digest;

const CONSTANTS: [(&str, i32); 9] = [
    ("LOG_DEBUG", 0),
    ("LOG_VERBOSE", 1),
    ("LOG_NOTICE", 2),
    ("LOG_WARNING", 3),
    ("REPL_NONE", 0),
    ("REPL_AOF", 1),
    ("REPL_SLAVE", 2),
    ("REPL_REPLICA", 2),
    ("REPL_ALL", 3),
];
const MAX_LOGGED: usize = 1024;

/// What a script asks of whoever runs it.
pub enum Ask {
    Call(OwnedRequest, Protocol),
    /// Whether there is such a command: 1 or 0.
    Knows(OwnedRequest),
}

/// Answers a script, or gives `None` if nobody waits for it any more.
pub type Caller = Box<dyn Fn(Ask) -> Option<Reply>>;

/// The connection that a script has to Redis.
pub struct Connection {
    pub caller: RefCell<Option<Caller>>,
    pub protocol: Cell<Protocol>,
    pub dialect: Dialect,
}

pub fn fill(library: &Library, connection: &Rc<Connection>) -> Result<()> {
    let with_connection = |name, body: fn(&Connection, &Args) -> Result<Value>| {
        let connection = connection.clone();
        library.add(name, move |args| body(&connection, &args))
    };
    with_connection("call", |connection, args| connection.call(args, true))?;
    with_connection("pcall", |connection, args| connection.call(args, false))?;
    with_connection("acl_check_cmd", Connection::check_command)?;
    let chosen = connection.clone();
    library.add("setresp", move |args| protocol(&args).map(|protocol| chosen.protocol.set(protocol)))?;
    library.add("sha1hex", |args| {
        if args.len() != 1 {
            return Err(raise(&args, "wrong number of arguments"));
        }
        let text = args.lua.coerce_string(args.get(1).clone())?;
        Ok(text.map_or_else(|| Digest::of(b""), |text| Digest::of(&text.as_bytes())).to_string())
    })?;
    library.add("error_reply", |args| {
        reply_of(&args, |text| error_table(args.lua, text.strip_prefix(b"-").unwrap_or(text)).map(Value::Table))
    })?;
    library
        .add("status_reply", |args| reply_of(&args, |text| single(args.lua, "ok", args.lua.create_string(text)?)))?;
    library.add("log", log)?;
    // The nodes replicate every write, whatever the script chooses.
    library.add("set_repl", |args| match (args.len(), lenient_integer(&args)?) {
        (1, 0..=3) => Ok(()),
        (1, _) => Err(raise(&args, "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")),
        _ => Err(raise(&args, "redis.set_repl() requires one argument.")),
    })?;
    library.add("replicate_commands", |_| Ok(true))?;
    library.add("breakpoint", |_| Ok(false))?;
    library.add("debug", |_| Ok(()))?;

    let [major, minor, patch] = connection.dialect.version;
    library.table.raw_set("REDIS_VERSION", format!("{major}.{minor}.{patch}"))?;
    library.table.raw_set("REDIS_VERSION_NUM", u32::from_be_bytes([0, major, minor, patch]))?;
    CONSTANTS.into_iter().try_for_each(|(name, value)| library.table.raw_set(name, value))
}

impl Connection {
    fn call(&self, args: &Args, raises: bool) -> Result<Value> {
        let (value, is_error) = match self.request(args)? {
            Ok(request) => {
                let reply = self.ask(args, Ask::Call(request, self.protocol.get()))?;
                (to_lua(args.lua, reply.frame())?, reply.frame().error().is_some())
            }
            Err(problem) => (failure(args, &problem)?, true),
        };
        if is_error && raises { Err(throw(args.lua, value)) } else { Ok(value) }
    }

    /// A user who may run scripts may run any command in them.
    fn check_command(&self, args: &Args) -> Result<Value> {
        let request = self.request(args)?.map_err(|problem| raise(args, &problem))?;
        match self.ask(args, Ask::Knows(request))?.frame().int() {
            Some(1) => Ok(Value::Boolean(true)),
            _ => Err(raise(args, "Invalid command passed to redis.acl_check_cmd()")),
        }
    }

    fn request(&self, args: &Args) -> Result<std::result::Result<OwnedRequest, String>> {
        if args.len() == 0 {
            return Ok(Err(self.dialect.words("Please specify at least one argument for this redis lib call")));
        }
        let (mut words, mut size, budget) = (Vec::with_capacity(args.len()), 0, args.budget());
        for value in &args.values {
            let word = match (value, as_number(value)) {
                (Value::String(text), _) => text.as_bytes(),
                (_, Some(number)) => args.lua.create_string(self.dialect.number(number))?.as_bytes(),
                _ => return Ok(Err(self.dialect.words("Lua redis lib command arguments must be strings or integers"))),
            };
            size += word.len();
            words.push(word);
        }
        budget.check(size)?;
        Ok(Ok(OwnedRequest::new(words)))
    }

    fn ask(&self, args: &Args, ask: Ask) -> Result<Reply> {
        let reply = self.caller.borrow().as_ref().and_then(|caller| caller(ask));
        reply.ok_or_else(|| Error::external(args.budget().control.stop(Stop::Abandoned)))
    }
}

fn protocol(args: &Args) -> Result<Protocol> {
    match (args.len(), lenient_integer(args)?) {
        (1, 2) => Ok(Protocol::Resp2),
        (1, 3) => Ok(Protocol::Resp3),
        (1, _) => Err(raise(args, "RESP version must be 2 or 3.")),
        _ => Err(raise(args, "redis.setresp() requires one argument.")),
    }
}

fn log(args: Args) -> Result<()> {
    if args.len() < 2 {
        return Err(raise(&args, "redis.log() requires two arguments or more."));
    }
    let level = args.lua.coerce_number(args.get(1).clone())?;
    let level = level.ok_or_else(|| raise(&args, "First argument must be a number (log level)."))?;
    let mut text = Vec::new();
    for value in args.values.iter().skip(1) {
        if let Some(word) = args.lua.coerce_string(value.clone())? {
            text.extend(word.as_bytes().iter().chain(b" ").take(MAX_LOGGED - text.len()));
        }
    }
    let text = text.trim_ascii_end().escape_ascii();
    match level as i32 {
        0 | 1 => tracing::debug!(%text, "a script logged"),
        2 | 3 => tracing::info!(%text, "a script logged"),
        _ => return Err(raise(&args, "Invalid log level.")),
    }
    Ok(())
}

/// The first argument, or 0 if it is no number.
fn lenient_integer(args: &Args) -> Result<i32> {
    Ok(args.lua.coerce_number(args.get(1).clone())?.unwrap_or(0.0) as i32)
}

fn reply_of(args: &Args, make: impl Fn(&[u8]) -> Result<Value>) -> Result<Value> {
    match (args.len(), args.get(1)) {
        (1, Value::String(text)) => make(&text.as_bytes()),
        _ => failure(args, "wrong number or type of arguments"),
    }
}

fn failure(args: &Args, problem: &str) -> Result<Value> {
    single(args.lua, "err", format!("ERR {problem}"))
}

fn raise(args: &Args, problem: &str) -> Error {
    failure(args, problem).map_or_else(|error| error, |value| throw(args.lua, value))
}
