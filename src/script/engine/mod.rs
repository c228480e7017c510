//! Runs scripts in the proxy, in a Lua that is Redis's as far as a script can tell.
//!
//! A script runs on a thread of its own and hands each command to the worker that awaits it. Given the same seed and
//! the same replies, it makes the same calls.

mod control;
mod convert;
mod dialect;
mod libraries;
mod machine;
mod native;
mod number;
mod redis;
mod threads;

use std::sync::{Arc, Weak};
use std::time::Duration;

pub use control::Limits;
use control::{Control, Stop};
pub use dialect::Dialect;
pub use machine::Invocation;
pub use number::read as read_number;
use parking_lot::Mutex;
use redis::Ask;
use threads::{Event, Threads};
use tokio::time::{Instant, sleep, timeout};

use super::reach;
use super::shebang::ScriptFlags;
use crate::command::{Connection, PubSub, Rejection, Serve, Server, Spec, Table};
use crate::resp::{OwnedRequest, Protocol, Reply, Request, Value};

/// A script that ends within this time of a `SCRIPT KILL` was not the one that it meant.
const KILL_GRACE: Duration = Duration::from_millis(100);

pub struct Engine {
    threads: Threads,
    limits: Limits,
    /// Each with whether it is a function.
    running: Mutex<Vec<(Weak<Control>, bool)>>,
}

/// What came of a `SCRIPT KILL` or a `FUNCTION KILL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kill {
    NotBusy,
    Unkillable,
    Killed,
}

impl Engine {
    pub fn new(limits: Limits) -> Self {
        Self { threads: Threads::new(limits.memory), limits, running: Mutex::default() }
    }

    /// Runs a script to its end, and returns the reply for its client. `flags` are those of a function, or of a script
    /// that has a shebang.
    ///
    /// `call` is given each command that Redis would run, with the protocol that its reply must be in. If it fails,
    /// or if the future is dropped, the script is stopped.
    pub async fn run<E>(
        &self,
        invocation: Invocation,
        flags: Option<ScriptFlags>,
        table: &Table,
        mut call: impl AsyncFnMut(&'static Spec, OwnedRequest, Protocol) -> Result<Reply, E>,
    ) -> Result<Reply, E> {
        let (digest, dialect) = (invocation.digest, invocation.dialect);
        let stopped = |stop: Stop| Ok(error(format!("{stop} script: {digest}")));
        let asks_read_only = invocation.request.view().arg(0).to_ascii_lowercase().ends_with(b"_ro");
        if asks_read_only && flags.is_some_and(|flags| !flags.no_writes()) {
            return Ok(error("Can not execute a script with write flag using *_ro command.".into()));
        }
        let read_only = asks_read_only || flags.is_some_and(ScriptFlags::no_writes);

        let control = self.enlist(invocation.is_function);
        let Some(mut script) = self.threads.start(invocation, &control).await else { return stopped(Stop::Abandoned) };
        let mut time_left = self.limits.time;
        for calls in 0.. {
            let started = Instant::now();
            let event = timeout(time_left, script.events.recv()).await;
            time_left = time_left.saturating_sub(started.elapsed());
            let reply = match event {
                Ok(Some(Event::Ended(ending))) => return ending.or_else(stopped),
                Err(_) => return stopped(control.stop(Stop::Time(self.limits.time))),
                Ok(None) => break,
                Ok(_) if calls == self.limits.calls => return stopped(control.stop(Stop::Calls(calls))),
                Ok(Some(Event::Asks(Ask::Knows(request)))) => {
                    let is_known = matches!(table.find(request.view()), Ok(_) | Err(Rejection::Arity(_)));
                    Value::from(is_known).into_reply(Protocol::Resp2)
                }
                Ok(Some(Event::Asks(Ask::Call(request, protocol)))) => match admit(request.view(), table, read_only) {
                    Err(refusal) => error(dialect.words(refusal)),
                    Ok(spec) => match if reach::has_effect(spec) { control.begin_write() } else { control.check() } {
                        Ok(()) => call(spec, request, protocol).await?,
                        Err(stop) => return stopped(stop),
                    },
                },
            };
            if script.replies.try_send(reply).is_err() {
                break;
            }
        }
        stopped(control.stop(Stop::Abandoned))
    }

    /// Stops the scripts, or else the functions, that are busy and have not written.
    pub async fn kill(&self, functions: bool) -> Kill {
        let mut suspects = self.running.lock().clone();
        suspects.retain(|(control, is_function)| *is_function == functions && control.strong_count() > 0);
        if !suspects.is_empty() {
            sleep(KILL_GRACE).await;
        }
        let busy = suspects.iter().filter_map(|suspect| suspect.0.upgrade()).filter(|control| control.check().is_ok());
        busy.map(|control| if control.kill() { Kill::Killed } else { Kill::Unkillable }).max().unwrap_or(Kill::NotBusy)
    }

    fn enlist(&self, is_function: bool) -> Arc<Control> {
        let (control, mut running) = (Arc::default(), self.running.lock());
        if running.len() == running.capacity() {
            running.retain(|(control, _)| control.strong_count() > 0);
        }
        running.push((Arc::downgrade(&control), is_function));
        control
    }
}

/// The command, or Redis's reason not to let a script call it.
fn admit(request: Request, table: &Table, read_only: bool) -> Result<&'static Spec, &'static str> {
    const UNKNOWN: &str = "Unknown Redis command called from script";
    let spec = table.find(request).map_err(|rejection| match rejection {
        Rejection::Arity(_) => "Wrong number of args calling Redis command from script",
        Rejection::AnsweredTwice => "must be exactly 16 hexadecimal characters",
        _ => UNKNOWN,
    })?;
    match spec.serve {
        Serve::Recipe(_) | Serve::Proxy => Err(UNKNOWN),
        serve if is_for_clients_only(serve) => Err("This Redis command is not allowed from script"),
        _ if read_only && reach::has_effect(spec) => Err("Write commands are not allowed from read-only scripts."),
        _ => Ok(spec),
    }
}

fn is_for_clients_only(serve: Serve) -> bool {
    use PubSub::{Psubscribe, Punsubscribe, Ssubscribe, Subscribe, Sunsubscribe, Unsubscribe};
    match serve {
        Serve::Eval | Serve::Evalsha | Serve::Fcall | Serve::Script(_) => true,
        Serve::Client(_) | Serve::Transaction(_) | Serve::Refused(_) => true,
        Serve::Connection(command) => !matches!(command, Connection::Ping | Connection::Echo | Connection::Select),
        Serve::PubSub(Subscribe | Psubscribe | Ssubscribe | Unsubscribe | Punsubscribe | Sunsubscribe) => true,
        Serve::Server(command) => !matches!(command, Server::Info | Server::Command | Server::Lastsave),
        _ => false,
    }
}

fn error(text: String) -> Reply {
    Value::error(format!("ERR {text}")).into_reply(Protocol::Resp2)
}
