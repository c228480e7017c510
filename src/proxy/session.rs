//! All that the proxy knows about one client.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

use tokio::sync::Notify;

use super::access::Account;
use super::commands::SessionState;
use super::outbox::{Outbox, Slot};
use super::routes::Links;
use super::stats::Event;
use super::waiter::Link;
use super::worker::Worker;
use crate::backend::LinkError;
use crate::command::{Flags, Spec};
use crate::resp::{Protocol, Reply, Value};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    No,
    /// No more requests are taken.
    AfterReplies,
    Now,
}

/// What the session's later requests wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Pipelining,
    /// A command of several steps.
    Stepping,
    /// A command that may wait for as long as it likes.
    Blocked,
}

pub struct Session {
    pub id: u64,
    pub worker: Rc<Worker>,
    pub peer: String,
    pub local: String,
    pub outbox: RefCell<Outbox>,
    pub db: Cell<u32>,
    pub protocol: Cell<Protocol>,
    /// `None` until the client has authenticated.
    pub account: RefCell<Option<Rc<Account>>>,
    pub state: SessionState,
    pub activity: Cell<Activity>,
    /// The resize's brake is on it.
    pub paused: Cell<bool>,
    /// It has a request that waits for a hold to end.
    pub held: Cell<bool>,
    /// The client has closed its side, so it cannot be told from one that is gone.
    pub hung_up: Cell<bool>,
    /// The bits of the nodes that it has written to.
    pub wrote_to: Cell<u64>,
    pub connected_at: u64,
    pub active_at: Cell<u64>,
    pub last_command: Cell<Option<&'static Spec>>,
    /// The bytes read from it and not yet taken.
    pub unread: Cell<usize>,
    /// Since when its input has been at the limit while it reads nothing.
    pub stuck_since: Cell<Option<u64>>,
    /// Its requests need no screening.
    plain: Cell<bool>,
    ending: Cell<Ending>,
    connection: RefCell<Waker>,
    /// The connection is running or about to, so waking it would be wasted.
    awake: Cell<bool>,
    /// Wakes the command that is stepping or blocked.
    changed: Notify,
}

impl Session {
    pub fn new(worker: &Rc<Worker>, id: u64, peer: String, local: String) -> Rc<Self> {
        let settings = worker.settings();
        let session = Self {
            id,
            worker: worker.clone(),
            peer,
            local,
            outbox: RefCell::default(),
            db: Cell::new(settings.config.database),
            protocol: Cell::default(),
            account: RefCell::new(settings.accounts.anonymous()),
            state: SessionState::default(),
            activity: Cell::new(Activity::Pipelining),
            paused: Cell::new(false),
            held: Cell::new(false),
            hung_up: Cell::new(false),
            wrote_to: Cell::new(0),
            connected_at: worker.now(),
            active_at: Cell::new(worker.now()),
            last_command: Cell::new(None),
            unread: Cell::new(0),
            stuck_since: Cell::new(None),
            plain: Cell::new(false),
            ending: Cell::new(Ending::No),
            connection: RefCell::new(Waker::noop().clone()),
            awake: Cell::new(true),
            changed: Notify::new(),
        };
        session.reconsider();
        Rc::new(session)
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        self.plain.get()
    }

    /// Must follow any change to the account or to a mode in `state`.
    pub fn reconsider(&self) {
        let unrestricted = self.account.borrow().as_ref().is_some_and(|account| account.is_unrestricted());
        self.plain.set(unrestricted && self.state.is_plain());
    }

    pub fn account(&self) -> Option<Rc<Account>> {
        self.account.borrow().clone()
    }

    /// Whether its user may know of the key.
    pub fn may_see(&self, key: &[u8]) -> bool {
        self.account.borrow().as_ref().is_some_and(|account| account.reaches(key))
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
    pub fn shed(&self, limit: &str) {
        if self.ending() != Ending::Now {
            tracing::warn!(client = %self.peer, bytes = self.buffered(), "closing a client that has passed {limit}");
            self.worker.counters.count(Event::ClientShed);
            self.end(Ending::Now);
        }
    }

    /// The bytes that the proxy holds for it.
    pub fn buffered(&self) -> usize {
        let outbox = self.outbox.borrow();
        self.unread.get() + outbox.requested() + outbox.size() + self.state.queued_bytes()
    }

    /// Its shared link to a node, for a command.
    #[inline]
    pub fn link(&self, node: &Rc<Links>, spec: &Spec, db: u32) -> Result<Rc<Link>, LinkError> {
        if spec.flags.has(Flags::WRITE) {
            self.wrote_to.set(self.wrote_to.get() | node.bit);
        }
        node.shared(&self.worker, self.protocol.get(), db)
    }

    pub fn in_flight(&self) -> usize {
        self.outbox.borrow().in_flight()
    }

    #[inline]
    pub fn answer(&self, slot: Slot, request_size: u32, reply: &[u8]) {
        // The limit is on what is already waiting, so one reply of any size gets through.
        let waiting = self.outbox.borrow().size();
        if waiting > self.worker.settings.borrow().output_limit {
            self.shed("limits.output_buffer");
        }
        let mut outbox = self.outbox.borrow_mut();
        outbox.fill(slot, request_size, if self.ending() == Ending::Now { &[] } else { reply });
        if outbox.is_due() {
            self.wake();
        }
        if self.activity.get() != Activity::Pipelining && outbox.in_flight() <= 1 {
            outbox.hurry();
            self.notify();
        }
    }

    /// Sends something behind the replies to all earlier requests.
    pub fn push(&self, bytes: &[u8]) {
        if self.ending() != Ending::Now {
            self.outbox.borrow_mut().push(bytes);
            self.wake();
        }
    }

    pub fn push_value(&self, value: &Value) {
        self.push(Reply::of(value, self.protocol.get()).frame().raw());
    }

    /// Sends something that the client did not ask for just now, and that would otherwise pile up without end.
    pub fn broadcast(&self, bytes: &[u8]) {
        if self.outbox.borrow().size() > self.worker.settings().config.limits.subscriber_backlog {
            self.shed("limits.subscriber_backlog");
        }
        self.push(bytes);
    }

    #[inline]
    pub fn wake(&self) {
        if !self.awake.replace(true) {
            self.connection.borrow().wake_by_ref();
        }
    }

    /// Has both the connection and the running command look at the session again.
    pub fn notify(&self) {
        self.changed.notify_waiters();
        self.wake();
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.changed.notified().await;
        }
    }

    pub(super) fn set_awake(&self, awake: bool) {
        self.awake.set(awake);
    }

    pub(super) fn set_waker(&self, waker: Waker) {
        self.connection.replace(waker);
    }
}
