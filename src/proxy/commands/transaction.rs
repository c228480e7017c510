//! MULTI, and the queue that it opens. Nothing reaches a node before EXEC.

use super::placing::{self, Spread};
use super::{database, exec, not_served, recipes, watch};
use crate::backend::ABORTED_BECAUSE;
use crate::command::{Connection, Flags, Serve, Spec, Transaction};
use crate::proxy::action::{Action, Outcome};
use crate::proxy::audit;
use crate::proxy::call::Call;
use crate::proxy::session::Session;
use crate::resp::{OwnedRequest, Value};

/// What a queued command costs besides its bytes, here and on the node: for itself and for each argument.
const COMMAND_OVERHEAD: usize = 64;
const ARGUMENT_OVERHEAD: usize = 16;

#[derive(Default)]
pub struct Queue {
    pub commands: Vec<(&'static Spec, OwnedRequest)>,
    pub size: usize,
    /// A command was refused, so none may run.
    pub spoilt: bool,
    /// The first key, which under `cross_node: strict` all others must share a token with.
    first_key: Option<Vec<u8>>,
}

pub fn serve(call: Call, command: Transaction) -> Outcome<Action> {
    let session = call.session;
    match (command, session.state.in_transaction()) {
        (Transaction::Multi, true) => return Err(Value::error("ERR MULTI calls can not be nested")),
        (Transaction::Multi, false) => drop(session.state.transaction.replace(Some(Box::default()))),
        (Transaction::Exec, true) => return exec::serve(call),
        (Transaction::Exec, false) => return Err(Value::error("ERR EXEC without MULTI")),
        (Transaction::Discard, true) => discard(session),
        (Transaction::Discard, false) => return Err(Value::error("ERR DISCARD without MULTI")),
        (Transaction::Watch, _) => return watch::serve(call),
        (Transaction::Unwatch, _) => watch::unwatch(session),
    }
    session.reconsider();
    Ok(Value::OK.into())
}

pub fn discard(session: &Session) {
    session.state.transaction.take();
    watch::unwatch(session);
    session.reconsider();
}

/// Notes that the proxy has refused a command, and returns the error as the client should get it.
pub fn refused(session: &Session, spec: Option<&Spec>, error: Value) -> Value {
    if spec.is_some_and(|spec| spec.serve == Serve::Transaction(Transaction::Exec)) {
        discard(session);
        return match error.error_text() {
            Some(text) if !error.is_error("THROTTLED") && !error.is_error("NODEDOWN") => {
                Value::error([ABORTED_BECAUSE, text.strip_prefix(b"ERR ").unwrap_or(text)].concat())
            }
            _ => error,
        };
    }
    if let Some(queue) = &mut *session.state.transaction.borrow_mut() {
        **queue = Queue { spoilt: true, ..Queue::default() };
    }
    error
}

/// Queues the command if a transaction is open and the command is not one that acts on it.
pub fn try_queue(call: Call) -> Outcome<bool> {
    let acts_at_once = match call.spec.serve {
        Serve::Transaction(command) => command != Transaction::Unwatch,
        Serve::Connection(command) => matches!(command, Connection::Quit | Connection::Reset),
        _ => false,
    };
    if acts_at_once || !call.session.state.in_transaction() {
        return Ok(false);
    }
    let call = Call { queued: true, alone: false, ..call };
    check(call).inspect_err(|error| {
        if error.is_error("CROSSSLOT") {
            placing::note(Call { queued: false, ..call }, false);
        }
    })?;
    let mut queue = call.session.state.transaction.borrow_mut();
    let Some(queue) = queue.as_mut().filter(|queue| !queue.spoilt) else { return Ok(true) };
    queue.size += call.request.bytes().len() + COMMAND_OVERHEAD + call.request.len() * ARGUMENT_OVERHEAD;
    if queue.size > call.worker().settings().config.limits.transaction_size {
        return Err(Value::error("ERR the transaction is larger than limits.transaction_size"));
    }
    if placing::is_strict(call) {
        let watch = call.session.state.watch.borrow();
        let watched = watch.as_ref().and_then(|watch| watch.keys.first()).map(|(_, key)| key.as_slice());
        queue.first_key = queue.first_key.take().or_else(|| watched.or(call.keys().next()).map(<[u8]>::to_vec));
        let first = queue.first_key.as_deref().unwrap_or_default();
        if call.keys().any(|key| call.token(key) != call.routes.ring().token(call.db(), first)) {
            audit::record(call.worker(), "multi", call.db(), [first].into_iter().chain(call.keys()), false);
            return Err(placing::strictly_refused("multi"));
        }
    }
    queue.commands.push((call.spec, call.request.to_owned()));
    Ok(true)
}

/// Refuses a command that cannot be part of a transaction.
fn check(call: Call) -> Outcome<()> {
    let changes_the_ring = ["ADD", "REMOVE", "WEIGHT", "GROUP", "WHOLEDB", "REPOINT", "ABORT"];
    match call.spec.serve {
        _ if call.spec.flags.has(Flags::NO_MULTI) => Err(Value::error("ERR Command not allowed inside a transaction")),
        Serve::Refused(reason) => Err(not_served(call, reason)),
        Serve::Connection(Connection::Select) if database(call, 1).is_ok_and(|db| db != call.db()) => {
            Err(Value::error("ERR SELECT inside MULTI is not served by ringway; select the database before MULTI"))
        }
        Serve::Proxy if changes_the_ring.iter().any(|word| call.request.is(1, word)) => {
            Err(Value::error("ERR a change of the ring is not allowed inside a transaction"))
        }
        Serve::Recipe(recipe) if recipes::waits(call, recipe) => {
            Err(Value::error("ERR LOCK.ACQUIRE cannot WAIT inside a transaction"))
        }
        Serve::Split(_) => Ok(()),
        // Only their handlers know where their keys are.
        Serve::Copy | Serve::MoveDb | Serve::Sort => {
            super::serve(call).err().filter(|error| error.is_error("CROSSSLOT")).map_or(Ok(()), Err)
        }
        _ if call.keys().len() > 1 && Spread::of_keys(call) == Spread::Nodes => {
            Err(placing::cross_slot(call, "inside MULTI it cannot be split"))
        }
        _ => Ok(()),
    }
}
