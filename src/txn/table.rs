//! All that is under the marks' lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::cases::Case;
use super::message::Message;
use super::presence::{Presence, mark_of};
use super::queue::{EntryId, Kind, Queue, Ticket};
use super::record::Header;
use super::target::{NodeId, Scope, Target};

pub type Nodes = SmallVec<[NodeId; 8]>;

pub struct Table {
    pub queue: Queue,
    pub nodes: BTreeMap<NodeId, Presence>,
    /// By the transaction's id.
    pub cases: BTreeMap<u64, Case>,
    /// Woken when there is a new case.
    pub recoverer: Option<Waker>,
    /// Woken when another proxy appears.
    pub greeter: Option<Waker>,
    /// Counts the marks that did not come from this proxy's clients.
    pub outside_marks: u64,
}

impl Table {
    pub fn new(process: u64) -> Self {
        Self {
            queue: Queue::new(process),
            nodes: BTreeMap::new(),
            cases: BTreeMap::new(),
            recoverer: None,
            greeter: None,
            outside_marks: 0,
        }
    }

    /// The most other proxies that any node has.
    pub fn peers(&self) -> usize {
        self.nodes.values().map(Presence::peers).max().unwrap_or_default()
    }

    /// Tells the other proxies the present state of an own entry. Returns whether there are any on its nodes.
    pub fn announce(&mut self, id: EntryId, written: impl Fn(NodeId) -> Option<Vec<Vec<u8>>>) -> bool {
        let mut is_shared = false;
        for node in nodes_of(self.queue[id].targets()).into_iter().filter(|_| self.queue[id].announcement.is_public) {
            if let Some(presence) = self.nodes.get_mut(&node).filter(|presence| presence.has_peers()) {
                presence.tell(None, Message::Mark(mark_of(node, id, &self.queue, written(node))));
                is_shared = true;
            }
        }
        is_shared
    }

    /// Tells the other proxies on some nodes that an own entry has let go there.
    pub fn withdraw(&mut self, id: EntryId, is_released: impl Fn(NodeId) -> bool) {
        let entry = &self.queue[id];
        for (node, presence) in
            self.nodes.iter_mut().filter(|(node, presence)| presence.has_peers() && is_released(**node))
        {
            if entry.announcement.is_public && entry.targets().iter().any(|target| target.node == *node) {
                presence.tell(None, Message::Release(entry.announcement.transaction));
            }
        }
    }

    pub fn release(&mut self, id: EntryId, is_released: impl Fn(NodeId) -> bool) {
        self.withdraw(id, &is_released);
        self.queue.retain_targets(id, |target| !is_released(target.node));
    }

    pub fn remove(&mut self, id: EntryId) {
        self.withdraw(id, |_| true);
        self.queue.remove(id);
    }

    /// Takes in the records that a node has. Those that no running transaction accounts for keep their keys marked
    /// until they are settled.
    pub fn found(&mut self, node: NodeId, records: Vec<(u64, Header)>) {
        for (transaction, header) in records {
            let is_foreign = self.nodes.get(&node).is_some_and(|presence| presence.knows(transaction));
            if is_foreign || self.queue.own_of(node, transaction).is_some() {
                continue;
            }
            if !self.cases.contains_key(&transaction) {
                let entry = self.queue.add(Kind::Own, 0, Some(Ticket::default()), &[]);
                self.open_case(transaction, entry, &header);
            }
            let Some(entry) = self.cases.get(&transaction).map(|case| case.entry) else { continue };
            // A sweep finds the records of a case again, those that are already applied among them.
            let is_new = self.cases.get_mut(&transaction).is_some_and(|case| !case.seen_on.contains(&node));
            if is_new {
                self.cases.entry(transaction).and_modify(|case| case.seen_on.push(node));
                self.queue.add_targets(entry, &header.targets);
                self.outside_marks += 1;
            }
        }
    }

    /// Leaves an own transaction to recovery, with its keys still marked.
    pub fn abandon(&mut self, entry: EntryId, header: &Header) {
        self.queue.retain_targets(entry, |target| target.scope != Scope::Record);
        let (transaction, seen_on) = (self.queue[entry].announcement.transaction, header.nodes.clone());
        self.queue[entry].client = 0;
        if let Some(earlier) = self.cases.remove(&transaction) {
            self.remove(earlier.entry);
        }
        self.open_case(transaction, entry, header);
        self.cases.entry(transaction).and_modify(|case| case.seen_on = seen_on);
        self.announce(entry, |_| None);
    }

    /// Has the keys of a case fail fast, naming the node that it waits for.
    pub fn set_doubt(&mut self, transaction: u64, node: Arc<str>, cause: Arc<str>) -> bool {
        let Some(case) = self.cases.get_mut(&transaction) else { return false };
        let (entry, is_news) = (case.entry, self.queue[case.entry].doubt.as_ref() != Some(&node));
        case.cause = Some(cause);
        if is_news {
            self.queue[entry].doubt = Some(node);
            self.queue.wake_all();
            self.announce(entry, |_| None);
        }
        is_news
    }

    fn open_case(&mut self, transaction: u64, entry: EntryId, header: &Header) {
        self.queue[entry].is_running = true;
        let (nodes, keys, started) = (header.nodes.clone(), header.keys.clone(), header.started);
        let (verdict, cause, seen_on) = (None, None, Vec::new());
        self.cases.insert(
            transaction,
            Case { entry, nodes, seen_on, keys, started, verdict, is_resolved: false, is_taken: false, cause },
        );
        self.recoverer.take().into_iter().for_each(Waker::wake);
    }
}

pub fn nodes_of(targets: &[Target]) -> Nodes {
    let mut nodes = Nodes::new();
    for target in targets {
        if !nodes.contains(&target.node) {
            nodes.push(target.node);
        }
    }
    nodes
}
