//! A pipelined connection to a node, as its worker holds it.

mod driver;
pub mod pace;
mod pipeline;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use self::pipeline::Batch;
use super::upstream::Upstream;
use crate::error::Error;
use crate::resp::{Frame, Protocol};

/// Who gets what a link reads. Its methods may send on any link, this one included.
pub trait Owner: 'static {
    type Waiter;

    /// Comes before each run of deliveries, with the time.
    fn deliveries_begin(&self, _now: Instant) {}
    /// Follows that, before the thread sleeps.
    fn deliveries_end(&self) {}
    fn deliver(&self, waiter: Self::Waiter, request: &[u8], answer: Result<Frame, &Error>);
    /// The same, for an owner that can serve some waiters where they lie.
    fn deliver_in_place(&self, waiter: &mut Option<Self::Waiter>, request: &[u8], answer: Result<Frame, &Error>) {
        waiter.take().into_iter().for_each(|waiter| self.deliver(waiter, request, answer));
    }
    fn push(&self, push: Frame);
    fn sponsor(&self) -> Option<&dyn Sponsor>;
    /// The link is closed for good, and has failed all of its waiters.
    fn closed(&self);
}

/// Has a say in each new connection of a link.
pub trait Sponsor {
    /// Goes behind the proxy's name in the node's `CLIENT LIST`.
    fn name_ending(&self) -> &'static str;
    /// Called before the link connects. Once the node knows its name, nothing is written until the future agrees.
    fn vouch(&self) -> LocalBoxFuture<'static, Result<(), Arc<str>>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Carries no state, so what was never written survives the loss of the connection.
    Shared,
    Dedicated,
    /// Speaks RESP3 and listens for pushes. Each subscription command names one channel, and its confirmation
    /// counts as its reply.
    Feed,
}

/// A pipelined connection to a node. It connects in the background, and requests wait for its handshake.
pub struct Link<O: Owner> {
    owner: O,
    upstream: Arc<Upstream>,
    purpose: Purpose,
    protocol: Protocol,
    db: u32,
    queued: RefCell<Batch<O::Waiter>>,
    driver: RefCell<Waker>,
    /// The driver must be woken for a new request. Otherwise it is running, or about to.
    asleep: Cell<bool>,
    closed: RefCell<Option<Arc<str>>>,
    is_disowned: Cell<bool>,
    /// Added to the timeout; `None` waits for ever.
    patience: Cell<Option<Duration>>,
    id: Cell<Option<i64>>,
    in_flight_size: Cell<usize>,
    /// How many sends have left the queue, and how many of those have been answered or failed.
    admitted: Cell<u64>,
    settled: Cell<u64>,
    /// Each is dropped when so many are settled.
    barriers: RefCell<VecDeque<(u64, oneshot::Sender<()>)>>,
}

impl<O: Owner> Link<O> {
    pub fn open(upstream: Arc<Upstream>, purpose: Purpose, protocol: Protocol, db: u32, owner: O) -> Rc<Self> {
        let link = Rc::new(Self {
            owner,
            upstream,
            purpose,
            protocol,
            db,
            queued: RefCell::default(),
            driver: RefCell::new(Waker::noop().clone()),
            asleep: Cell::new(false),
            closed: RefCell::default(),
            is_disowned: Cell::new(false),
            patience: Cell::new(Some(Duration::ZERO)),
            id: Cell::new(None),
            in_flight_size: Cell::new(0),
            admitted: Cell::new(0),
            settled: Cell::new(0),
            barriers: RefCell::default(),
        });
        tokio::task::spawn_local(driver::run(link.clone()));
        link
    }

    /// Queues `requests`, which must get exactly `skip + 1` replies. The waiter gets the last one.
    pub fn send(&self, requests: &[u8], skip: usize, waiter: O::Waiter) {
        self.send_making(requests, skip, || waiter);
    }

    #[inline(always)]
    pub fn send_making(&self, requests: &[u8], skip: usize, waiter: impl FnOnce() -> O::Waiter) {
        if self.is_closed() {
            return self.refuse(requests, waiter());
        }
        self.queued.borrow_mut().push(requests, skip, self.purpose == Purpose::Dedicated, waiter);
        if self.asleep.replace(false) {
            self.driver.borrow().wake_by_ref();
        }
    }

    #[cold]
    fn refuse(&self, requests: &[u8], waiter: O::Waiter) {
        let cause = self.closed.borrow().clone().unwrap_or_default();
        self.owner.deliver(waiter, requests, Err(&self.upstream.not_sent(cause).into()));
    }

    /// Drops the connection. Whatever is in flight fails with `cause`.
    pub fn close(&self, cause: &str) {
        self.closed.borrow_mut().get_or_insert_with(|| cause.into());
        self.driver.borrow().wake_by_ref();
    }

    /// The same for a link whose client wants no reply, so that no later command has to wait for the node to notice.
    pub(super) fn disown(&self) {
        self.is_disowned.set(!self.is_closed());
        self.close("its client is done with it");
    }

    pub fn owner(&self) -> &O {
        &self.owner
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.borrow().is_some()
    }

    #[inline]
    pub fn serves(&self, protocol: Protocol, db: u32) -> bool {
        self.db == db && self.protocol == protocol
    }

    /// The connection's `CLIENT ID` on the node, once it is connected.
    pub fn id(&self) -> Option<i64> {
        self.id.get()
    }

    /// Lets replies take this much longer than the timeout, or with `None` any time at all.
    pub fn set_patience(&self, patience: Option<Duration>) {
        self.patience.set(patience);
        self.driver.borrow().wake_by_ref();
    }

    /// Resolves, with an error, when all that has been sent so far has been answered or has failed. `None` if it has.
    pub fn barrier(&self) -> Option<oneshot::Receiver<()>> {
        let sent = self.admitted.get() + self.queued.borrow().len() as u64;
        (sent > self.settled.get()).then(|| {
            let (sender, receiver) = oneshot::channel();
            self.barriers.borrow_mut().push_back((sent, sender));
            receiver
        })
    }

    /// Whether it is for clients' commands, and not for news or for the proxies' own talk.
    fn carries_commands(&self) -> bool {
        self.purpose != Purpose::Feed && self.owner.sponsor().is_some()
    }

    fn settle(&self, unanswered: usize) {
        self.settled.set(self.admitted.get() - unanswered as u64);
        let mut barriers = self.barriers.borrow_mut();
        while barriers.front().is_some_and(|(sent, _)| *sent <= self.settled.get()) {
            barriers.pop_front();
        }
    }

    /// The bytes of the requests that have no reply yet.
    pub fn backlog(&self) -> usize {
        self.queued.borrow().size() + self.in_flight_size.get()
    }
}
