//! SLOWLOG: the commands that were slow as the client saw them, from the proxy's reading to the node's reply.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::settings::SlowlogSettings;
use crate::command::{Connection, Serve, Server, Spec};
use crate::net::unix_time;
use crate::resp::{Frame, Value, parse_int};
use crate::session::Client;

/// As in Redis.
const MAX_ARGUMENTS: usize = 32;
const MAX_ARGUMENT_LEN: usize = 128;

/// The whole process's.
#[derive(Default)]
pub struct Slowlog {
    /// As in Redis's settings, where a negative time turns the log off.
    pub slower_than: AtomicI64,
    pub max_entries: AtomicI64,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    newest_first: VecDeque<Value>,
    next_id: u64,
    configured: Option<SlowlogSettings>,
}

impl Slowlog {
    /// What `CONFIG SET` has changed stays until the file says something new.
    pub fn configure(&self, settings: SlowlogSettings) {
        if self.entries.lock().configured.replace(settings) != Some(settings) {
            self.slower_than.store(settings.slower_than.as_micros().try_into().unwrap_or(i64::MAX), Relaxed);
            self.max_entries.store(settings.entries.try_into().unwrap_or(i64::MAX), Relaxed);
        }
    }

    fn capacity(&self) -> usize {
        self.max_entries.load(Relaxed).try_into().unwrap_or_default()
    }

    pub fn get(&self, count: usize) -> Value {
        Value::array(self.entries.lock().newest_first.iter().take(count).cloned())
    }

    pub fn len(&self) -> usize {
        self.entries.lock().newest_first.len()
    }

    pub fn reset(&self) {
        self.entries.lock().newest_first.clear();
    }
}

/// One worker's way to add to the log.
#[derive(Default)]
pub struct SlowlogWriter {
    pub log: Arc<Slowlog>,
    /// The entries that it may still add before its next tick. Under overload every command is slow, and logging each
    /// would add to the load only to push out the one before.
    allowance: Cell<usize>,
}

impl SlowlogWriter {
    pub fn new(log: Arc<Slowlog>) -> Self {
        Self { log, ..Self::default() }
    }

    /// Called on every tick.
    pub fn renew(&self) {
        self.allowance.set(self.log.capacity());
    }

    /// `request` is in wire form, and may be cut short.
    #[inline]
    pub fn consider(&self, client: &Client, spec: &Spec, request: &[u8], micros: u64) {
        if micros >= self.log.slower_than.load(Relaxed) as u64 && self.allowance.get() > 0 {
            self.add(client, spec, request, micros);
        }
    }

    #[cold]
    fn add(&self, client: &Client, spec: &Spec, request: &[u8], micros: u64) {
        self.allowance.update(|left| left - 1);
        let total = request.split(|&byte| byte == b'\r').next().and_then(|header| parse_int(header.get(1..)?));
        let total = total.unwrap_or_default() as usize;
        let args = shown_arguments(spec, Frame::new(request).items().filter_map(|arg| arg.bytes()));
        let shorten = |arg: &[u8]| match arg.split_at_checked(MAX_ARGUMENT_LEN) {
            Some((head, rest @ [_, ..])) => [head, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
            _ => arg.to_vec(),
        };
        let mut args: Vec<_> = args.take(MAX_ARGUMENTS - usize::from(total > MAX_ARGUMENTS)).map(shorten).collect();
        if args.len() < total {
            args.push(format!("... ({} more arguments)", total - args.len()).into());
        }
        let now = unix_time().as_secs();
        let (peer, name) = (client.peer.as_str().into(), Value::from(&*client.session.borrow().labels.name));
        let mut log = self.log.entries.lock();
        let entry = [log.next_id.into(), now.into(), micros.into(), Value::array(args), peer, name];
        log.next_id += 1;
        log.newest_first.push_front(Value::Array(entry.into()));
        log.newest_first.truncate(self.log.capacity());
    }
}

/// As much of a request as is worth keeping for the log.
pub fn loggable(request: &[u8]) -> Vec<u8> {
    request[..request.len().min(2048)].to_vec()
}

/// The arguments, with any that could hold a password left out.
pub fn shown_arguments<'a>(spec: &Spec, args: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = &'a [u8]> {
    let public = match spec.serve {
        Serve::Connection(Connection::Auth) | Serve::Refused(_) => 1,
        Serve::Connection(Connection::Hello) | Serve::Proxy | Serve::Server(Server::ConfigSet | Server::Acl(_)) => 2,
        _ => usize::MAX,
    };
    args.enumerate().map(move |(index, arg)| if index < public { arg } else { b"(redacted)" })
}
