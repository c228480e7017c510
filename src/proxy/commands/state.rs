//! What commands keep between calls: for the process, for each worker and for each session.

use std::cell::{Cell, RefCell};

use super::{blocking, client, journal, monitor, scripts, slowlog, subscriptions, tracking, transaction, watch};
use crate::command::Spec;
use crate::resp::Request;

#[derive(Default)]
pub struct Registries {
    pub monitors: monitor::Monitors,
    pub(super) scripts: scripts::Memory,
    pub(super) subscriptions: subscriptions::Census,
    pub(super) slowlog: slowlog::Log,
    pub(super) journal: journal::Ledger,
}

#[derive(Default)]
pub struct Local {
    pub pubsub: subscriptions::Hub,
    pub tracking: tracking::Table,
}

/// The modes that few clients use are boxed, so that the others stay small.
#[derive(Default)]
pub struct SessionState {
    pub(super) transaction: RefCell<Option<Box<transaction::Queue>>>,
    pub(super) watch: RefCell<Option<Box<watch::Watch>>>,
    pub(super) subscriptions: RefCell<Option<Box<subscriptions::Subscriptions>>>,
    pub(super) tracking: RefCell<Option<Box<tracking::Options>>>,
    pub(super) monitor: RefCell<Option<monitor::Viewer>>,
    pub(super) replies: Cell<client::Replies>,
    pub(super) labels: RefCell<client::Labels>,
    pub(super) blockage: Cell<blocking::Blockage>,
    /// How many of its commands in flight are `PUBLISH`.
    pub(super) publishing: Cell<usize>,
}

impl SessionState {
    pub fn is_plain(&self) -> bool {
        !(self.in_transaction() || self.watches_others() || self.replies.get() != client::Replies::On)
    }

    /// Whether it is sent news of what other clients do.
    pub fn watches_others(&self) -> bool {
        self.is_subscribed() || self.is_tracking() || self.is_monitoring()
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.borrow().is_some()
    }

    pub fn is_watching(&self) -> bool {
        self.watch.borrow().is_some()
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.borrow().is_some()
    }

    pub fn is_tracking(&self) -> bool {
        self.tracking.borrow().is_some()
    }

    pub fn is_monitoring(&self) -> bool {
        self.monitor.borrow().is_some()
    }

    pub fn is_blocked(&self) -> bool {
        self.blockage.get() != blocking::Blockage::None
    }

    /// Whether `CLIENT REPLY` drops the reply to the command that is starting.
    pub fn take_muted(&self) -> bool {
        let replies = self.replies.get();
        if replies == client::Replies::Skip {
            self.replies.take();
        }
        replies != client::Replies::On
    }

    pub fn any_queued(&self, mut test: impl FnMut(&'static Spec, Request) -> bool) -> bool {
        let queue = self.transaction.borrow();
        queue.iter().flat_map(|queue| &queue.commands).any(|(spec, request)| test(spec, request.view()))
    }

    /// The memory that its queued commands, watched keys and subscriptions take.
    pub fn queued_bytes(&self) -> usize {
        self.transaction.borrow().as_ref().map_or(0, |queue| queue.size)
            + self.watch.borrow().as_ref().map_or(0, |watch| watch.size)
            + self.subscriptions.borrow().as_ref().map_or(0, |subscriptions| subscriptions.size)
    }
}
