//! The guard: a script rewritten so that its node stops it before any call outside one token.
//!
//! The script's `redis` is shadowed by a local, on the script's own first line. A function runs behind the guard as a
//! script that loads its library first, so that no node holds a library that a client did not load.

mod scope;

use std::fmt::Write;

use memchr::memmem;
pub use scope::{Scope, Scopes};

use super::analysis::Analysis;
use super::digest::Digest;
use super::params::Params;
use super::reach::{self, Rule};
use super::shebang::{self, ScriptFlags};
use super::syntax;
use crate::command::{Spec, Table};
use crate::resp::{Frame, write};

/// A guarded script.
#[derive(Debug)]
pub struct Guard {
    pub body: Box<[u8]>,
    pub digest: Digest,
    /// What the node's errors should call it: the digest that the client knows, or the function's name.
    name: Vec<u8>,
    is_function: bool,
    alarm: String,
}

/// When the guard stopped a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trip {
    /// Before any write, so that it can start again.
    Early,
    Late,
}

/// What an observer saw.
pub struct Observation<'a> {
    pub keys: Vec<&'a [u8]>,
    /// Whether the script could have touched any others.
    pub is_loose: bool,
    /// The script's own, unless that is nil.
    pub reply: Option<Frame<'a>>,
}

impl Guard {
    /// `function` is the name and the flags of a function, if `body` is its library.
    pub fn new(body: &[u8], function: Option<(&[u8], ScriptFlags)>, analysis: &Analysis, table: &Table) -> Self {
        Self::build(body, function, analysis, table, false)
    }

    /// A script that is never stopped, and whose reply tells which keys it touched. See [`Guard::observed`].
    pub fn observer(body: &[u8], analysis: &Analysis, table: &Table) -> Self {
        Self::build(body, None, analysis, table, true)
    }

    fn build(
        body: &[u8],
        function: Option<(&[u8], ScriptFlags)>,
        analysis: &Analysis,
        table: &Table,
        observes: bool,
    ) -> Self {
        // No script can hold its own digest, so none raises this by accident.
        let original = Digest::of(body);
        let alarm = format!("ringway stopped {original}");
        let (simple, catalogue) = commands(analysis, function.map(|function| function.0), table);
        let (shebang, code) = shebang::split(body);

        let (declaration, seen) = if observes { ("local __seen = {1} ", "__seen") } else { ("", "nil") };
        let calls = closure(include_str!("calls.lua"));
        let mut prelude =
            format!("{declaration}local redis, server = {calls}({{{simple}}}, '{catalogue}', '{alarm}', {seen}) ");
        if analysis.catches {
            prelude += &format!("local pcall, xpcall, coroutine = {}(server) ", closure(include_str!("catches.lua")));
        }
        prelude += "server = redis; ";
        let (opening, ending) = match function {
            Some((name, _)) => {
                let name = String::from_iter(name.iter().map(|byte| format!("\\{:03}", byte.to_ascii_lowercase())));
                (format!("return {}(redis, '{name}', function(...) ", closure(include_str!("function.lua"))), "\nend)")
            }
            None if observes => ("return {__seen, ((function(...) ".into(), "\nend)())}"),
            None => (String::new(), ""),
        };

        let code = without_tail_calls(code, analysis);
        let (line_end, code) = code.split_at(usize::from(!shebang.is_empty()).min(code.len()));
        let code = [line_end, prelude.as_bytes(), opening.as_bytes(), code, ending.as_bytes()].concat();
        // A node takes the digest of a body each time that it gets one, so the shorter the better.
        let mut guarded = function.map_or_else(|| shebang.to_vec(), |(_, flags)| flags.shebang().into_bytes());
        guarded.extend(syntax::squeeze(&code).unwrap_or(code));

        let name = function.map_or(original.as_bytes(), |function| function.0).to_vec();
        Self { digest: Digest::of(&guarded), body: guarded.into(), name, is_function: function.is_some(), alarm }
    }

    /// Takes apart an observer's reply, unless it is an error.
    pub fn observed(reply: Frame<'_>) -> Option<Observation<'_>> {
        let seen = reply.item(0)?;
        let keys = seen.items().skip(1).filter_map(|key| key.bytes()).collect();
        Some(Observation { keys, is_loose: seen.item(0)?.int() == Some(0), reply: reply.item(1) })
    }

    /// Writes the request that runs it. `script` is its body for EVAL, and its digest for EVALSHA.
    pub fn request(command: &str, script: &[u8], params: Params, scope: &Scope) -> Vec<u8> {
        let request = params.request();
        let given = request.wire(2, request.len() - 2);
        let mut bytes = Vec::with_capacity(64 + script.len() + given.len() + scope.wire.len());
        write::array(&mut bytes, request.len() + Scope::ARGUMENTS);
        write::bulk(&mut bytes, command.as_bytes());
        write::bulk(&mut bytes, script);
        bytes.extend_from_slice(given);
        bytes.extend_from_slice(&scope.wire);
        bytes
    }

    /// Whether the reply says that the script was stopped. The guard's variables can take a script over one of Lua's
    /// limits, which stops it before it starts.
    pub fn trip(&self, reply: Frame) -> Option<Trip> {
        let error = reply.error()?;
        match memmem::find(error, self.alarm.as_bytes()).map(|at| &error[at + self.alarm.len()..]) {
            Some(after) if after.starts_with(b" early") => Some(Trip::Early),
            Some(_) => Some(Trip::Late),
            None => reply.is_error("ERR Error compiling script (new function)").then_some(Trip::Early),
        }
    }

    /// A node's error as it would be without the guard.
    pub fn reword(&self, error: &[u8]) -> Vec<u8> {
        let error = replace(error, self.digest.as_bytes(), &self.name);
        if self.is_function { replace(&error, b"user_script:", b"user_function:") } else { error }
    }
}

/// Brackets each `redis.call` that is a tail call, which would hide from the guard the line that made it.
fn without_tail_calls(code: &[u8], analysis: &Analysis) -> Vec<u8> {
    let mut brackets =
        Vec::from_iter(analysis.tail_calls.iter().flat_map(|call| [(call.start, b'('), (call.end, b')')]));
    brackets.sort_unstable();
    let (mut bracketed, mut copied) = (Vec::new(), 0);
    for (at, bracket) in brackets {
        bracketed.extend(code[copied..at].iter().chain([&bracket]));
        copied = at;
    }
    bracketed.extend(&code[copied..]);
    bracketed
}

/// A Lua file as a function on one line.
fn closure(source: &str) -> String {
    let lines = source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    format!("(function(...) {} end)", Vec::from_iter(lines).join(" "))
}

/// What `calls.lua` needs to know of the commands that the script can call.
fn commands(analysis: &Analysis, function: Option<&[u8]>, table: &Table) -> (String, String) {
    let spellings = analysis.footprint(function).commands.as_ref();
    let is_called = |spec: &&Spec| {
        let command = spec.name.split('|').next().unwrap_or_default().as_bytes();
        spellings.is_none_or(|spellings| spellings.iter().any(|name| name.eq_ignore_ascii_case(command)))
    };
    // A module may give a command any name. One that is left out trips the guard.
    let is_plain = |spec: &&Spec| spec.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-|".contains(&byte));
    let (mut simple, mut catalogue) = (String::new(), String::new());
    for spec in table.specs().filter(is_called).filter(is_plain) {
        if reach::is_container(spec) {
            _ = write!(catalogue, " {}=|", spec.name);
        }
        let Some(rules) = reach::rules(spec) else { continue };
        let writes = reach::has_effect(spec);
        _ = write!(catalogue, " {}={}", spec.name, if writes { "w" } else { "" });
        for rule in &rules {
            _ = match *rule {
                Rule::Range { first, last, step } => write!(catalogue, "R{first},{last},{step}"),
                Rule::Counted { count, first, step } => write!(catalogue, "C{first},{count},{step}"),
                Rule::Pattern => write!(catalogue, "P1,1,1"),
                Rule::Streams => write!(catalogue, "X1,-1,1"),
                Rule::Store { from } => write!(catalogue, "S{from},-1,1"),
                Rule::Database { from } => write!(catalogue, "D{from},-1,1"),
            };
        }
        let kind = match rules[..] {
            [Rule::Range { first: 1, last: 1, .. }] => 1,
            [Rule::Range { first: 1, last: 2, step: 1 }] => 3,
            [Rule::Range { first: 1, last: -1, step: 1 }] => 5,
            _ => continue,
        };
        for name in spellings.into_iter().flatten().filter(|name| name.eq_ignore_ascii_case(spec.name.as_bytes())) {
            _ = write!(simple, "['{}']={},", name.escape_ascii(), kind + u8::from(writes));
        }
    }
    (simple, catalogue)
}

fn replace(text: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let (mut replaced, mut copied) = (Vec::with_capacity(text.len()), 0);
    for at in memmem::find_iter(text, from) {
        replaced.extend([&text[copied..at], to].concat());
        copied = at + from.len();
    }
    replaced.extend(&text[copied..]);
    replaced
}
