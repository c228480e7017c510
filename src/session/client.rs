//! A connected client: its session, its outbox, and what its next request waits for.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::task::Waker;

use foldhash::HashMap;
use tokio::sync::Notify;

use super::outbox::{Outbox, Slot};
use super::state::Session;
use crate::command::Spec;
use crate::limits::Limits;
use crate::net::Stream;
use crate::resp::Value;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    #[default]
    No,
    /// No more requests are taken.
    AfterReplies,
    Now,
}

/// What the client's later requests wait for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Pipelining,
    /// A command of several steps.
    Stepping,
    /// A command that may wait for as long as it likes.
    Blocked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blockage {
    #[default]
    None,
    Waiting,
    /// `CLIENT UNBLOCK` has asked for it to end, as on a timeout or with an error.
    TimedOut,
    Failed,
}

/// Where a client's unanswered writes may be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Writing {
    #[default]
    Nowhere,
    /// With the node's id.
    On(u64),
    Several,
}

impl Writing {
    #[inline]
    pub fn and(self, other: Self) -> Self {
        if self == Self::Nowhere || self == other { other } else { Self::Several }
    }

    /// Whether a command that goes to `destination` is sure to come after them.
    #[inline]
    pub fn is_only(self, destination: Self) -> bool {
        self == Self::Nowhere || (self == destination && self != Self::Several)
    }
}

/// No request is taken from the client while this lives.
pub struct Pause(Rc<Client>);

impl Pause {
    pub fn new(client: &Rc<Client>) -> Self {
        client.pauses.update(|count| count + 1);
        Self(client.clone())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.pauses.update(|count| count - 1);
        self.0.notify();
    }
}

/// What a client's connection is doing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Rest {
    /// It is running or about to, so waking it would be wasted.
    #[default]
    Awake,
    Asleep,
    /// It waits only for input. If there are replies, anybody may write them and let it sleep.
    Listening,
    /// The same, and somebody is about to.
    Served,
}

/// Times are in microseconds since the proxy started.
///
/// What every command touches comes first, and stays in that order to share cache lines.
#[derive(Default)]
#[repr(C)]
pub struct Client {
    pub rest: Cell<Rest>,
    ending: Cell<Ending>,
    pub activity: Cell<Activity>,
    /// It has closed its side, so it cannot be told from one that is gone.
    pub hung_up: Cell<bool>,
    /// The proxy is stopping, and waits only for what the client has begun.
    pub draining: Cell<bool>,
    /// TLS may hold back part of what it was given.
    pub unflushed: Cell<bool>,
    pauses: Cell<u32>,
    /// How many of its commands, or runs of them, wait in the shield.
    pub shielded: Cell<u32>,
    /// How many of its commands in flight have yet to be sent.
    pub held_back: Cell<usize>,
    max_output: Cell<usize>,
    /// Since when its input has been at the limit while it reads nothing.
    pub stuck_since: Cell<Option<u64>>,
    /// From the end of the handshake until the connection ends.
    pub stream: RefCell<Option<Stream>>,
    pub outbox: RefCell<Outbox>,
    /// The bits of the nodes that it has written to.
    pub wrote_to: Cell<u64>,
    pub writing: Cell<Writing>,
    pub active_at: Cell<u64>,
    pub last_command: Cell<Option<&'static Spec>>,
    /// The bytes read from it and not yet taken.
    pub unread: Cell<usize>,
    pub session: RefCell<Session>,

    pub id: u64,
    pub peer: String,
    pub local: String,
    pub blockage: Cell<Blockage>,
    /// It has a request that waits for a hold to end.
    pub held: Cell<bool>,
    /// The nodes have just been asked for the scripts that its next command calls.
    pub has_looked_up: Cell<bool>,
    /// How many of its commands in flight are reads from replicas, and how many are transactions across nodes.
    pub replica_reads: Cell<u32>,
    pub transactions: Cell<usize>,
    pub connected_at: u64,
    /// Since when it has had no user.
    pub anonymous_since: Cell<Option<u64>>,
    /// The limit that it was closed for, and the bytes that were held for it.
    pub shed_for: Cell<Option<(&'static str, usize)>>,
    pub waker: RefCell<Option<Waker>>,
    max_backlog: Cell<usize>,
    /// Wakes the command that is stepping or blocked.
    changed: Notify,
}

impl Client {
    pub fn new(id: u64, peer: String, local: String, session: Session, now: u64) -> Self {
        let (session, active_at) = (session.into(), now.into());
        Self { id, peer, local, session, connected_at: now, active_at, ..Self::default() }
    }

    pub fn set_limits(&self, limits: &Limits) {
        self.max_output.set(limits.output_buffer);
        self.max_backlog.set(limits.subscriber_backlog);
    }

    /// `None` on a Unix socket.
    pub fn address(&self) -> Option<IpAddr> {
        self.peer.parse().ok().map(|peer: SocketAddr| peer.ip())
    }

    pub fn is_local(&self) -> bool {
        self.address().is_none_or(|address| address.to_canonical().is_loopback())
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pauses.get() > 0
    }

    pub fn is_blocked(&self) -> bool {
        self.blockage.get() != Blockage::None
    }

    #[inline]
    pub fn ending(&self) -> Ending {
        self.ending.get()
    }

    pub fn end(&self, ending: Ending) {
        self.ending.set(self.ending.get().max(ending));
        if ending == Ending::Now {
            self.hung_up.set(true);
            self.outbox.borrow_mut().discard();
        }
        self.notify();
    }

    /// Drops a client that has passed a limit.
    #[cold]
    pub fn shed(&self, limit: &'static str) {
        if self.ending() != Ending::Now {
            self.shed_for.set(Some((limit, self.unread.get() + self.outbox.borrow().size())));
            self.end(Ending::Now);
        }
    }

    /// The bytes that the proxy holds for it, those on their way to a node included.
    pub fn buffered(&self) -> usize {
        let outbox = self.outbox.borrow();
        self.unread.get() + outbox.requested() + outbox.size() + self.session.borrow().size()
    }

    pub fn in_flight(&self) -> usize {
        self.outbox.borrow().in_flight()
    }

    /// Returns whether there are now replies to write, which the caller must see to.
    #[inline(always)]
    #[must_use]
    pub fn answer(&self, slot: Slot, request_size: u32, reply: &[u8]) -> bool {
        // The limit is on what is already waiting, so one reply of any size gets through.
        if self.outbox.borrow().size() > self.max_output.get() {
            self.shed("limits.output_buffer");
        }
        let mut outbox = self.outbox.borrow_mut();
        outbox.fill(slot, request_size, if self.ending() == Ending::Now { &[] } else { reply });
        let held_back = self.held_back.get();
        let is_awaited = self.activity.get() != Activity::Pipelining || held_back > 0 || self.is_paused();
        if is_awaited && outbox.in_flight() <= held_back + 1 {
            outbox.hurry();
            self.notify();
        }
        outbox.is_due()
    }

    /// Sends something behind the replies to all earlier requests.
    pub fn push(&self, bytes: &[u8]) {
        if self.ending() != Ending::Now {
            self.outbox.borrow_mut().push(bytes);
            self.wake();
        }
    }

    pub fn encode(&self, value: &Value) -> Vec<u8> {
        let mut bytes = Vec::new();
        value.encode(self.session.borrow().protocol, &mut bytes);
        bytes
    }

    /// Sends something that the client did not ask for just now, and that would otherwise pile up without end.
    pub fn broadcast(&self, bytes: &[u8]) {
        if self.outbox.borrow().size() > self.max_backlog.get() {
            self.shed("limits.subscriber_backlog");
        }
        self.push(bytes);
    }

    /// The same for news that may be due ahead of the reply to the command that caused it.
    pub fn announce(&self, bytes: &[u8]) {
        if let Some(gap) = self.outbox.borrow_mut().gap().filter(|gap| gap.len() <= self.max_backlog.get()) {
            return gap.extend_from_slice(bytes);
        }
        self.broadcast(bytes);
    }

    /// Resolves when all its commands have been answered. It must be paused.
    pub async fn answered(&self) {
        self.until(|| self.in_flight() == 0 && self.activity.get() == Activity::Pipelining).await;
    }

    #[inline]
    pub fn wake(&self) {
        if self.rest.replace(Rest::Awake) != Rest::Awake {
            self.waker.borrow().iter().for_each(Waker::wake_by_ref);
        }
    }

    /// Has both the connection and the running command look at the client again.
    pub fn notify(&self) {
        self.changed.notify_waiters();
        self.wake();
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.changed.notified().await;
        }
    }
}

/// One worker's clients, by their ids. The worker of an id is its remainder by the number of workers.
#[derive(Default)]
pub struct Clients(RefCell<HashMap<u64, Rc<Client>>>);

impl Clients {
    pub fn add(&self, client: Rc<Client>) {
        self.0.borrow_mut().insert(client.id, client);
    }

    pub fn remove(&self, id: u64) {
        self.0.borrow_mut().remove(&id);
    }

    pub fn get(&self, id: u64) -> Option<Rc<Client>> {
        self.0.borrow().get(&id).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// `visit` may end clients: one leaves the list only when its connection next runs.
    pub fn for_each(&self, visit: impl FnMut(&Rc<Client>)) {
        self.0.borrow().values().for_each(visit);
    }
}
