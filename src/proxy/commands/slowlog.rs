//! SLOWLOG: the commands that were slow as the client saw them, from the proxy's reading to the node's reply.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::command::{Connection, Serve, Spec};
use crate::proxy::action::Outcome;
use crate::proxy::call::Call;
use crate::proxy::session::Session;
use crate::resp::{Frame, Request, Value, parse_int};

/// As in Redis.
const MAX_ARGUMENTS: usize = 32;
const LONGEST_ARGUMENT: usize = 128;

#[derive(Default)]
pub struct Log(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    newest_first: VecDeque<Value>,
    next_id: u64,
}

/// As much of a request as is worth keeping for the log.
pub fn loggable(request: Request) -> Vec<u8> {
    request.bytes()[..request.bytes().len().min(2048)].to_vec()
}

/// The arguments, with any that could hold a password left out.
pub fn shown_arguments<'a>(spec: &Spec, args: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = &'a [u8]> {
    let public = match spec.serve {
        Serve::Connection(Connection::Auth) | Serve::Refused(_) => 1,
        Serve::Connection(Connection::Hello) | Serve::Proxy => 2,
        _ => usize::MAX,
    };
    args.enumerate().map(move |(index, arg)| if index < public { arg } else { b"(redacted)" })
}

/// `request` is in wire form, and may be cut short.
#[cold]
pub fn log(session: &Session, spec: &Spec, request: &[u8], micros: u64) {
    let total = request.split(|&byte| byte == b'\r').next().and_then(|header| parse_int(header.get(1..)?));
    let total = total.unwrap_or_default() as usize;
    let args = shown_arguments(spec, Frame::new(request).items().filter_map(|arg| arg.bytes()));
    let shorten = |arg: &[u8]| match arg.split_at_checked(LONGEST_ARGUMENT) {
        Some((head, rest @ [_, ..])) => [head, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
        _ => arg.to_vec(),
    };
    let mut args: Vec<_> = args.take(MAX_ARGUMENTS - usize::from(total > MAX_ARGUMENTS)).map(shorten).collect();
    if args.len() < total {
        args.push(format!("... ({} more arguments)", total - args.len()).into());
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let name = Value::from(&*session.state.labels.borrow().name);
    let mut log = session.worker.proxy.registries.slowlog.0.lock();
    let entry = [log.next_id.into(), now.into(), micros.into(), Value::array(args), session.peer.as_str().into(), name];
    log.next_id += 1;
    log.newest_first.push_front(Value::Array(entry.into()));
    log.newest_first.truncate(session.worker.settings().config.slowlog.entries);
}

pub fn get(call: Call) -> Outcome {
    let count = match (call.request.len(), call.request.int(2)) {
        (2, _) => 10,
        (3, Some(count @ -1..)) => count as usize,
        (3, _) => return Err(Value::error("ERR count should be greater than or equal to -1")),
        _ => return Err(super::server::surplus_arguments(call)),
    };
    Ok(Value::array(call.worker().proxy.registries.slowlog.0.lock().newest_first.iter().take(count).cloned()))
}

pub fn len(call: Call) -> Outcome {
    Ok(call.worker().proxy.registries.slowlog.0.lock().newest_first.len().into())
}

pub fn reset(call: Call) -> Outcome {
    call.worker().proxy.registries.slowlog.0.lock().newest_first.clear();
    Ok(Value::OK)
}
