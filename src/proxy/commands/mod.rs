//! How each kind of command is served. A handler looks at a call and returns its [`Action`].

mod blocking;
mod client;
mod connection;
mod exec;
mod gather;
mod info;
mod journal;
mod keyspace;
mod monitor;
mod moves;
mod notification;
mod placing;
mod pops;
mod pubsub;
mod recipes;
mod replication;
mod scripts;
mod server;
mod slowlog;
mod sort;
mod split;
mod state;
mod streams;
mod subscriptions;
mod tracking;
mod transaction;
mod watch;

use std::rc::Rc;

use super::action::{Action, Outcome};
use super::call::Call;
use super::session::Session;
use super::worker::Worker;
use crate::command::{Client, Connection, Flags, Serve};
use crate::resp::{Protocol, Value};

pub use journal::hasten as hasten_journal;
pub use scripts::load_on as load_scripts;
pub use slowlog::{log as log_slow, loggable};
pub use state::{Local, Registries, SessionState};
pub use transaction::refused;
pub use watch::sever as break_watch;

const SYNTAX: &str = "ERR syntax error";
const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";

/// Starts a worker's background tasks.
pub fn start(worker: &Rc<Worker>) {
    if worker.index == 0 {
        tokio::task::spawn_local(journal::keep_sweeping(worker.clone()));
    }
}

pub fn serve(call: Call) -> Outcome<Action> {
    match call.spec.serve {
        Serve::Keyed => placing::one_node(call).map(Action::Forward),
        Serve::AnyNode => Ok(Action::Forward(call.routes.any_node())),
        Serve::NodeWide => match call.routes.holders(call.db()) {
            holders if holders.len() == 1 => Ok(Action::Forward(holders.start)),
            _ => Err(not_served(
                call,
                "it reaches keys that it does not name, and this database is spread over several nodes; \
                 keep the database on one with PROXY WHOLEDB",
            )),
        },
        Serve::Split(split) => split::serve(call, split),
        Serve::Msetnx => split::msetnx(call),
        Serve::Msetex => split::msetex(call),
        Serve::Gather => gather::serve(call),
        Serve::Copy => gather::copy(call),
        Serve::Sort => sort::serve(call),
        Serve::Move(kind) => moves::serve(call, kind),
        Serve::MoveDb => moves::to_database(call),
        Serve::Pop => pops::first_non_empty(call),
        Serve::Block(kind) => pops::blocking(call, kind),
        Serve::Xread => streams::serve(call),
        Serve::Eval => scripts::eval(call),
        Serve::Evalsha => scripts::evalsha(call),
        Serve::Fcall => scripts::node(call).map(Action::Forward),
        Serve::Script(command) => scripts::manage(call, command),
        Serve::Recipe(recipe) => recipes::serve(call, recipe),
        Serve::Connection(command) => connection::serve(call, command),
        Serve::Client(command) => client::serve(call, command),
        Serve::Transaction(command) => transaction::serve(call, command),
        Serve::PubSub(command) => pubsub::serve(call, command),
        Serve::Keyspace(command) => keyspace::serve(call, command),
        Serve::Server(command) => server::serve(call, command),
        Serve::Proxy => Ok(server::proxy(call)),
        Serve::Refused(reason) => Err(not_served(call, reason)),
    }
}

pub enum Screened {
    Run,
    Queued,
}

/// Applies the session's modes to a command that its user may run.
pub fn screen(call: Call) -> Outcome<Screened> {
    let (state, flags) = (&call.session.state, call.spec.flags);
    if state.is_subscribed() && call.protocol() == Protocol::Resp2 && !flags.has(Flags::PUBSUB_OK) {
        return Err(Value::error(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
            call.spec.name
        )));
    }
    if state.is_monitoring() && (flags.has(Flags::READ) || flags.has(Flags::WRITE)) {
        return Err(Value::error("ERR Replica can't interact with the keyspace"));
    }
    let queued = transaction::try_queue(call)?;
    monitor::show(call);
    if queued {
        return Ok(Screened::Queued);
    }
    tracking::note(call);
    Ok(Screened::Run)
}

/// Whether the reply to a command that has just been served is dropped, given whether it was going to be.
pub fn is_muted(call: Call, muted: bool) -> bool {
    match call.spec.serve {
        Serve::Client(Client::Reply) => call.session.state.replies.get() != client::Replies::On,
        Serve::Connection(Connection::Reset) => false,
        _ => muted,
    }
}

/// Ends everything that the client has entered into, as `RESET` and a disconnection do.
pub fn leave_modes(session: &Rc<Session>) {
    transaction::discard(session);
    subscriptions::leave_all(session);
    tracking::stop(session);
    monitor::stop(session);
    session.state.replies.take();
    session.reconsider();
}

fn not_served(call: Call, reason: &str) -> Value {
    Value::error(format!("ERR ringway does not serve '{}': {reason}", call.spec.name))
}

fn wrong_arity(call: Call) -> Value {
    Value::error(format!("ERR wrong number of arguments for '{}' command", call.spec.name))
}

/// The database that an argument names.
fn database(call: Call, index: usize) -> Outcome<u32> {
    let db =
        call.request.int(index).filter(|&db| i32::try_from(db).is_ok()).ok_or_else(|| Value::error(NOT_AN_INTEGER))?;
    let count = call.worker().settings().knowledge.facts.databases;
    u32::try_from(db).ok().filter(|&db| db < count).ok_or_else(|| Value::error("ERR DB index is out of range"))
}
