//! Where the data path meets the hot-key tracker.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::Proxy;
use super::action::Outcome;
use super::call::Call;
use super::feed::Listener;
use super::waiter::Pending;
use super::worker::Worker;
use crate::config::Config;
use crate::hot::{Access, Hot, Tap, Ticket};
use crate::resp::Frame;

pub struct Shared {
    pub tracker: Arc<Hot>,
}

impl Shared {
    pub fn new(config: &Config) -> Self {
        Self { tracker: Hot::new(&config.hotkeys, Instant::now()) }
    }

    pub fn reconfigure(&self, config: &Config) {
        self.tracker.reconfigure(&config.hotkeys, Instant::now());
    }
}

pub struct Local {
    tap: RefCell<Tap>,
}

impl Local {
    pub fn new(shared: &Shared) -> Self {
        Self { tap: RefCell::new(Tap::new(&shared.tracker, Instant::now())) }
    }
}

/// What a command carries from its admission to its reply.
pub struct Admitted(Ticket);

impl Default for Admitted {
    fn default() -> Self {
        Self(Ticket::NONE)
    }
}

/// Called once for every command that is about to be served; for a transaction, at its `EXEC`.
#[inline]
pub fn admit(call: Call) -> Outcome<Admitted> {
    let (mut tap, mut ticket) = (call.worker().hot.tap.borrow_mut(), Ticket::NONE);
    let access =
        |call: Call, index| if call.spec.writes_key(call.request, index) { Access::Write } else { Access::Read };
    if call.spec.sole_key {
        return Ok(Admitted(tap.touch(call.db(), call.arg(1), access(call, 1))));
    }
    call.any_command(|call| {
        call.spec
            .keys(call.request)
            .for_each(|index| ticket = tap.touch(call.db(), call.arg(index), access(call, index)));
        false
    });
    Ok(Admitted(ticket))
}

/// Called before a request is forwarded as it is. Whoever keeps `pending` must finish it.
#[inline]
pub fn intercept(_call: Call, _node: usize, pending: Pending) -> Option<Pending> {
    Some(pending)
}

/// Called with every command's reply, before the client can see it.
#[inline]
pub fn finished(worker: &Worker, admitted: Admitted, reply: Frame) {
    worker.hot.tap.borrow_mut().replied(admitted.0, reply.raw().len());
}

/// Called every 100 ms.
pub fn tick(worker: &Rc<Worker>) {
    worker.hot.tap.borrow_mut().flush(Instant::now());
}

/// Called after a reload, or news of a node.
pub fn refresh(worker: &Rc<Worker>) {
    tick(worker);
}

/// Called when the worker has switched to a new topology, before it serves by it.
pub fn cut_over(_worker: &Rc<Worker>) {}

/// For `worker.hot_feed`.
pub static LISTENER: Listener = Listener {
    feed: |worker| &worker.hot_feed,
    wanted: |_| false,
    opening: |_| Vec::new(),
    push: |_, _, _| {},
    gap: |_| {},
};

impl Proxy {
    /// Has every worker hand its counts to the tracker.
    pub async fn flush_taps(&self) {
        self.on_workers(tick).await;
    }
}
