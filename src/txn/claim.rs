//! A transaction's marks, from its place in line to their release.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::marks::Marks;
use super::queue::{Announcement, EntryId, Kind, Queue, Standing};
use super::record::Header;
use super::table::{Nodes, nodes_of};
use super::target::{NodeId, ProxyId, Scope, Target};
use crate::error::{Error, Result};

/// Dropping it releases its marks.
pub struct Claim {
    pub(super) marks: Marks,
    pub(super) targets: Vec<Target>,
    pub(super) nodes: Nodes,
    entry: EntryId,
    is_abandoned: Cell<bool>,
}

impl Claim {
    /// From now on the client's later commands on these keys wait for it.
    pub fn new(marks: &Marks, client: u64, mut targets: Vec<Target>) -> Self {
        Target::dedup(&mut targets);
        let entry = marks.lock().queue.add(Kind::Own, client, None, &targets);
        Self { marks: marks.clone(), nodes: nodes_of(&targets), targets, entry, is_abandoned: Cell::new(false) }
    }

    /// Starts an attempt under a new id. Returns this proxy's own, or else a node that it has yet to join.
    pub(super) fn begin(&self, transaction: u64) -> Result<ProxyId, NodeId> {
        let table = &mut *self.marks.lock();
        let mut me = ProxyId::default();
        for node in &self.nodes {
            me = table.nodes.get(node).filter(|presence| presence.is_joined).ok_or(*node)?.me;
        }
        table.queue[self.entry].announcement = Announcement { transaction, ..Announcement::default() };
        self.nodes.iter().for_each(|&node| table.queue.add_targets(self.entry, &[Target::record(node, transaction)]));
        Ok(me)
    }

    /// Waits for its turn in this proxy, and tells the others. Returns whether there are any.
    pub(super) async fn acquire(&self, written: impl Fn(NodeId) -> Option<Vec<Vec<u8>>>) -> Result<bool> {
        poll_fn(|cx| {
            let table = &mut *self.marks.lock();
            std::task::ready!(self.poll_clear(&mut table.queue, cx.waker()))?;
            table.queue[self.entry].announcement.is_public = true;
            Poll::Ready(Ok(table.announce(self.entry, &written)))
        })
        .await
    }

    /// Waits until every other proxy has the marks in force. From then on nothing can come before the transaction.
    pub(super) async fn seal(&self) -> Result<()> {
        poll_fn(|cx| {
            let table = &mut *self.marks.lock();
            std::task::ready!(self.poll_clear(&mut table.queue, cx.waker()))?;
            let entry = &mut table.queue[self.entry];
            let is_acknowledged =
                |node| table.nodes.get(node).is_none_or(|it| it.has_all_acks(*node, &entry.announcement.acks));
            if !self.nodes.iter().all(is_acknowledged) {
                entry.owner = Some(cx.waker().clone());
                return Poll::Pending;
            }
            entry.is_running = true;
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Fails if the transaction may send nothing more.
    pub(super) fn check_fresh(&self) -> Result<()> {
        if self.marks.lock().queue[self.entry].announcement.is_stale { Err(Error::MustLetGo) } else { Ok(()) }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.marks.lock().queue[self.entry].is_wanted
    }

    /// Ends an attempt that has applied nothing. Other clients go first until the next.
    pub(super) fn step_aside(&self) {
        let table = &mut *self.marks.lock();
        table.withdraw(self.entry, |_| true);
        let transaction = std::mem::take(&mut table.queue[self.entry].announcement).transaction;
        table
            .queue
            .retain_targets(self.entry, |it| it.scope != Scope::Record || *it != Target::record(it.node, transaction));
        table.queue.step_aside(self.entry);
    }

    pub(super) fn release(&self, is_released: impl Fn(NodeId) -> bool) {
        self.marks.lock().release(self.entry, is_released);
    }

    pub(super) fn abandon(&self, header: &Header) {
        self.is_abandoned.set(true);
        self.marks.lock().abandon(self.entry, header);
    }

    fn poll_clear(&self, queue: &mut Queue, waker: &Waker) -> Poll<Result<()>> {
        if queue[self.entry].announcement.is_stale {
            return Poll::Ready(Err(Error::MustLetGo));
        }
        match queue.check(self.entry, waker) {
            Standing::Clear => Poll::Ready(Ok(())),
            Standing::InDoubt(node) => Poll::Ready(Err(Error::InDoubt { node })),
            Standing::Behind => {
                queue[self.entry].owner = Some(waker.clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_abandoned.get() {
            self.marks.lock().remove(self.entry);
        }
    }
}
