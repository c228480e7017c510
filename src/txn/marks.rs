//! The process's marks, as everything but a transaction uses them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};

use super::cases::{InDoubt, Verdict};
use super::filter::Filter;
use super::message::Message;
use super::queue::{EntryId, Kind, Standing};
use super::table::Table;
use super::target::{NodeId, Target};
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Marks {
    table: Arc<Mutex<Table>>,
    filter: Arc<Filter>,
}

/// What a link's requests were let in under.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// `None` if the proxy had not joined the node.
    term: Option<u64>,
    outside_marks: u64,
}

impl Marks {
    /// `process` must differ between proxies.
    pub fn new(process: u64) -> Self {
        let table = Table::new(process);
        Self { filter: table.queue.filter.clone(), table: Arc::new(Mutex::new(table)) }
    }

    /// Whether anything is marked. While nothing is, this is all that a plain command pays.
    #[inline]
    pub fn any(&self) -> bool {
        self.filter.any()
    }

    #[inline]
    pub fn may_cover(&self, db: u32, key: &[u8]) -> bool {
        self.filter.may_cover(Target::hash(db, key))
    }

    /// Puts a plain command in line. It takes its place at the first look.
    pub fn enter(&self, client: u64, targets: &[Target]) -> Pass {
        let targets = &mut targets.to_vec();
        Target::dedup(targets);
        Pass { entry: self.lock().queue.add(Kind::Plain, client, None, targets), marks: self.clone() }
    }

    /// Takes in what came on the node's peer link.
    pub fn hear(&self, node: NodeId, payload: &[u8]) {
        let Some((from, link, message)) = Message::decode(payload) else { return };
        let table = &mut *self.lock();
        if let Some(presence) = table.nodes.get_mut(&node).filter(|presence| presence.me != from) {
            if matches!(message, Message::Sync { .. }) {
                table.greeter.take().into_iter().for_each(Waker::wake);
            }
            table.outside_marks += u64::from(presence.hear(node, (from, link), message, &mut table.queue));
        }
    }

    /// How many other proxies use the nodes.
    pub fn peers(&self) -> usize {
        self.lock().peers()
    }

    pub async fn until_more_peers(&self, known: usize) {
        poll_fn(|cx| {
            let mut table = self.lock();
            table.greeter = Some(cx.waker().clone());
            if table.peers() > known { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Resolves when the proxy has joined the node, or fails with the cause of the next attempt that does not.
    pub async fn joined(&self, node: NodeId) -> Result<(), Arc<str>> {
        let mut failures = None;
        poll_fn(|cx| {
            let mut table = self.lock();
            let presence = table.nodes.entry(node).or_default();
            if presence.is_joined {
                return Poll::Ready(Ok(()));
            }
            if presence.has_left {
                return Poll::Ready(Err("it has left the ring".into()));
            }
            if *failures.get_or_insert(presence.failures.0) != presence.failures.0 {
                return Poll::Ready(Err(presence.failures.1.clone().unwrap_or_default()));
            }
            presence.watchers.push(cx.waker().clone());
            presence.wake_attendant();
            Poll::Pending
        })
        .await
    }

    /// Resolves when something waits for the proxy to join the node.
    pub async fn until_wanted(&self, node: NodeId) {
        poll_fn(|cx| {
            let mut table = self.lock();
            let presence = table.nodes.entry(node).or_default();
            presence.attendant = Some(cx.waker().clone());
            if presence.watchers.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// The proxy is about to join the node, which may have left the ring before.
    pub fn expect(&self, node: NodeId) {
        self.lock().nodes.entry(node).or_default().has_left = false;
    }

    /// The node has left the ring, and the other proxies' marks there go with it.
    pub fn forget(&self, node: NodeId) {
        let table = &mut *self.lock();
        let Some(presence) = table.nodes.get_mut(&node) else { return };
        presence.forget_peers(&mut table.queue);
        presence.has_left = true;
        presence.wake_watchers();
    }

    /// Taken when a link begins to connect, for [`Self::vouch`].
    pub fn stamp(&self, node: NodeId) -> Stamp {
        let table = self.lock();
        let term = table.nodes.get(&node).filter(|presence| presence.is_joined).map(|presence| presence.term);
        Stamp { term, outside_marks: table.outside_marks }
    }

    /// Changes whenever this proxy has been cut off from the others on the node.
    pub fn term(&self, node: NodeId) -> Option<u64> {
        self.stamp(node).term
    }

    /// Whether a link that the node has just given its name may carry what was queued on it.
    ///
    /// Whoever cuts a proxy off kills its peer link first and lists its other links after that. So if the peer link
    /// still answers, this link is either on that list or not cut off at all.
    pub async fn vouch(&self, node: NodeId, stamp: Stamp) -> Result<(), Arc<str>> {
        let term = loop {
            self.joined(node).await?;
            if let Some(term) = self.ping(node).await {
                break term;
            }
        };
        let table = self.lock();
        let own = table.queue.own_on(node);
        let has_case = |id: &EntryId| table.cases.values().any(|case| case.entry == *id);
        let is_stale =
            own.iter().any(|id| table.queue[*id].announcement.is_stale && table.queue[*id].is_running && !has_case(id));
        let has_foreign = table.nodes.get(&node).is_some_and(|presence| presence.foreign_entries().next().is_some());
        let was_quiet = table.outside_marks == stamp.outside_marks && !has_foreign && !own.iter().any(has_case);
        if !is_stale && (stamp.term == Some(term) || was_quiet) {
            return Ok(());
        }
        Err("transactions were under way there while this proxy was not connected".into())
    }

    /// Whether no other proxy has a mark and no transaction is unfinished, but for those that wait for an `excused` node.
    pub fn is_settled(&self, is_excused: impl Fn(&str) -> bool) -> bool {
        let table = self.lock();
        let foreign = table.nodes.values().flat_map(|presence| presence.foreign_entries());
        let mut entries = foreign.chain(table.cases.values().map(|case| case.entry));
        entries.all(|id| table.queue[id].doubt.as_deref().is_some_and(&is_excused))
    }

    /// The oldest first.
    pub fn in_doubt(&self) -> Vec<InDoubt> {
        let table = self.lock();
        let unresolved = table.cases.iter().filter(|(_, case)| !case.is_resolved);
        let mut cases = Vec::from_iter(unresolved.filter_map(|(&id, case)| {
            let (waiting_for, cause) = (table.queue[case.entry].doubt.clone()?, case.cause.clone()?);
            Some(InDoubt {
                id,
                started: case.started,
                keys: case.keys.clone(),
                nodes: case.nodes.clone(),
                waiting_for,
                cause,
            })
        }));
        cases.sort_by_key(|case| case.started);
        cases
    }

    /// Returns false if no such transaction is unfinished. Recovery carries the verdict out at its next attempt.
    pub fn resolve(&self, transaction: u64, verdict: Verdict) -> bool {
        self.lock().cases.get_mut(&transaction).map(|case| case.verdict = Some(verdict)).is_some()
    }

    /// The id of a transaction that recovery has not yet been given.
    pub async fn next_case(&self) -> u64 {
        poll_fn(|cx| {
            let mut table = self.lock();
            table.recoverer = Some(cx.waker().clone());
            let new = table
                .cases
                .iter_mut()
                .find_map(|(id, case)| (!std::mem::replace(&mut case.is_taken, true)).then_some(*id));
            new.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    /// The term in which a round trip that began after the call came back, unless that term has ended.
    async fn ping(&self, node: NodeId) -> Option<u64> {
        let mut asked = None;
        poll_fn(|cx| {
            let mut table = self.lock();
            let presence = table.nodes.entry(node).or_default();
            let [wanted, sent, answered] = &mut presence.pings;
            let (term, number) = *asked.get_or_insert((presence.term, *sent + 1));
            if !presence.is_joined || presence.term != term {
                return Poll::Ready(None);
            }
            if *answered >= number {
                return Poll::Ready(Some(term));
            }
            *wanted = number.max(*wanted);
            presence.watchers.push(cx.waker().clone());
            presence.wake_attendant();
            Poll::Pending
        })
        .await
    }
}

/// A plain command's place in line. Transactions on its keys wait while it lives, so it is dropped as soon as the
/// command is on a shared link, or has been answered on any other.
pub struct Pass {
    marks: Marks,
    entry: EntryId,
}

impl Pass {
    /// Whether its turn has come. It fails if one of its keys is in doubt.
    pub fn poll(&self, waker: &Waker) -> Poll<Result<()>> {
        let queue = &mut self.marks.lock().queue;
        match if queue[self.entry].is_running { Standing::Clear } else { queue.check(self.entry, waker) } {
            Standing::Clear => {
                queue[self.entry].is_running = true;
                Poll::Ready(Ok(()))
            }
            Standing::Behind => Poll::Pending,
            Standing::InDoubt(node) => Poll::Ready(Err(Error::InDoubt { node })),
        }
    }

    pub async fn turn(&self) -> Result<()> {
        poll_fn(|cx| self.poll(cx.waker())).await
    }

    /// Resolves when a transaction waits for it.
    pub async fn wanted(&self) {
        poll_fn(|cx| {
            let entry = &mut self.marks.lock().queue[self.entry];
            entry.owner = Some(cx.waker().clone());
            if entry.is_wanted { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.marks.lock().queue.remove(self.entry);
    }
}
