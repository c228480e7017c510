//! The way back: from a reply on a link to whoever waits for it.

use std::rc::Rc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::action::Gathering;
use super::call::Call;
use super::feed::Listener;
use super::outbox::Slot;
use super::routes::Links;
use super::session::Session;
use super::worker::Worker;
use super::{commands, hot};
use crate::backend::{self, LinkError};
use crate::command::Spec;
use crate::resp::{Frame, Reply, Value};

pub type Link = backend::Link<Courier>;

/// A link's failure reaches a waiter as the error reply that describes it.
///
/// The tag has a word of its own. Hidden in a `Pending`, it makes each move a patchwork that stalls the processor.
#[repr(u64)]
pub enum Waiter {
    Nobody,
    /// The reply goes to the client as it is.
    Client(Pending),
    /// The reply is that to this part of a scatter.
    Part(Rc<Gathering>, usize),
    /// Called with the reply. The time is when the request was sent.
    Then(Box<dyn FnOnce(Frame)>, u64),
}

impl Waiter {
    pub fn then(worker: &Worker, then: impl FnOnce(Frame) + 'static) -> Self {
        Self::Then(Box::new(then), worker.now())
    }
}

/// Sends at once, and resolves to the last reply.
pub fn exchange(worker: &Worker, link: &Link, requests: &[u8], skip: usize) -> impl Future<Output = Reply> + use<> {
    let (sender, reply) = oneshot::channel();
    link.send(requests, skip, Waiter::then(worker, move |reply| drop(sender.send(reply.to_reply()))));
    async { reply.await.unwrap_or_else(|_| Reply::new(b"-UNCERTAIN the proxy is stopping\r\n".into())) }
}

/// A client's command that has no reply yet. It is kept small, and the functions that pass it on are
/// inlined, because copying it is a large part of what a plain command costs.
pub struct Pending {
    pub session: Rc<Session>,
    spec: &'static Spec,
    slot: Slot,
    /// The low bits of the worker's time.
    started: u32,
    size: u32,
    /// A blocking command has no slot: it neither keeps pushes waiting nor counts as in flight.
    blocks: bool,
    /// `CLIENT REPLY` has turned its reply off.
    muted: bool,
    pub admitted: hot::Admitted,
}

impl Pending {
    /// `size` is the bytes that it puts on the links, or `None` if it blocks.
    #[inline(always)]
    pub fn new(call: Call, admitted: hot::Admitted, muted: bool, size: Option<usize>) -> Self {
        let (session, blocks) = (call.session, size.is_none());
        let size = u32::try_from(size.unwrap_or(0)).unwrap_or(u32::MAX);
        let mut slot = Slot::default();
        if !blocks {
            session.worker.gate.begin();
            slot = session.outbox.borrow_mut().reserve(size);
        }
        let started = session.worker.now() as u32;
        Self { session: session.clone(), spec: call.spec, slot, started, size, blocks, muted, admitted }
    }

    /// Microseconds since it was taken.
    #[inline]
    pub fn age(&self) -> u64 {
        (self.session.worker.now() as u32).wrapping_sub(self.started).into()
    }

    /// Sends the request on the client's shared link to `node`, and the reply back as it is.
    #[inline(always)]
    pub fn forward(self, node: &Rc<Links>, request: &[u8]) {
        match self.session.link(node, self.spec, self.session.db.get()) {
            Ok(link) => link.send(request, 0, Waiter::Client(self)),
            Err(error) => self.finish(request, error.reply().frame()),
        }
    }

    /// `request` is only for the slow log, and may be cut short.
    #[inline]
    pub fn finish(self, request: &[u8], reply: Frame) {
        let (session, worker) = (&self.session, &self.session.worker);
        let micros = if self.blocks { 0 } else { self.age() };
        hot::finished(worker, self.admitted, reply);
        let bytes = if self.muted { &[] } else { reply.raw() };
        if self.blocks {
            session.push(bytes);
        } else {
            session.answer(self.slot, self.size, bytes);
            worker.gate.end();
        }
        worker.counters.command(self.spec, micros, reply);
        if micros >= worker.settings.borrow().slow_micros && worker.slow_allowance.get() > 0 {
            worker.slow_allowance.update(|left| left - 1);
            commands::log_slow(session, self.spec, request, micros);
        }
    }

    pub fn finish_with(self, request: &[u8], value: Value) {
        let reply = match value {
            Value::Raw(raw) => Reply::new(raw),
            value => Reply::of(&value, self.session.protocol.get()),
        };
        self.finish(request, reply.frame());
    }
}

/// The owner of each link that a worker has.
pub struct Courier {
    worker: Rc<Worker>,
    node: Rc<Links>,
    listener: Option<&'static Listener>,
}

impl Courier {
    pub fn new(worker: &Rc<Worker>, node: &Rc<Links>) -> Self {
        Self { worker: worker.clone(), node: node.clone(), listener: None }
    }

    pub fn for_feed(worker: &Rc<Worker>, node: &Rc<Links>, listener: &'static Listener) -> Self {
        Self { listener: Some(listener), ..Self::new(worker, node) }
    }

    #[inline]
    fn hand_over(&self, waiter: Waiter, request: &[u8], reply: Frame) {
        let count = |micros| self.node.tally.borrow_mut().add(micros, reply);
        match waiter {
            Waiter::Client(pending) => {
                count(pending.age());
                pending.finish(request, reply);
            }
            Waiter::Part(gathering, index) => {
                count(gathering.age());
                gathering.take(index, reply);
            }
            Waiter::Then(then, sent) => {
                count(self.worker.now().saturating_sub(sent));
                then(reply);
            }
            Waiter::Nobody => {}
        }
    }
}

impl backend::Owner for Courier {
    type Waiter = Waiter;

    fn set_time(&self, now: Instant) {
        self.worker.set_time(now);
    }

    #[inline]
    fn deliver(&self, waiter: Waiter, request: &[u8], outcome: Result<Frame, &LinkError>) {
        let failure;
        let reply = match outcome {
            Ok(reply) => reply,
            Err(error) => {
                failure = error.reply();
                failure.frame()
            }
        };
        self.hand_over(waiter, request, reply);
    }

    fn push(&self, push: Frame) {
        if let Some(listener) = self.listener {
            (listener.push)(&self.worker, &self.node, push);
        }
    }

    fn closed(&self) {
        if let Some(listener) = self.listener {
            (listener.feed)(&self.worker).mend(&self.worker);
        }
    }
}
