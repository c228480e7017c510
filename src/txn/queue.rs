//! Who waits for whom. Each entry has a ticket, and waits for the older entries that it conflicts with.
//!
//! Tickets are Lamport times, which all proxies compare alike, so waiting can form no circle.

use std::sync::Arc;
use std::task::Waker;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::filter::Filter;
use super::target::{NodeId, ProxyId, Target};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub time: u64,
    /// Breaks ties between processes.
    pub process: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A command on one node, or a split read. These never wait for each other.
    Plain,
    /// A transaction of this proxy's, or one that it is recovering.
    Own,
    /// Another proxy's transaction. These never wait for each other here: their owners settle that between them.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(usize);

pub struct Entry {
    pub kind: Kind,
    /// A client's entries keep their order whatever their tickets. 0 for none.
    pub client: u64,
    /// `None` while it has no place, and holds up only its own client.
    pub ticket: Option<Ticket>,
    /// It may be at work on the nodes, so it holds up older entries too.
    pub is_running: bool,
    /// The node that must answer before it can end. Whoever would wait for it fails instead.
    pub doubt: Option<Arc<str>>,
    /// Woken when something begins to wait for it, or its transaction has news.
    pub owner: Option<Waker>,
    /// Something has waited for it.
    pub is_wanted: bool,
    pub announcement: Announcement,
    targets: Vec<Target>,
    arrival: u64,
    dependents: Vec<Waker>,
}

/// What an own entry has told the other proxies, and heard from them.
#[derive(Default)]
pub struct Announcement {
    /// The id of its present attempt.
    pub transaction: u64,
    /// Its turn has come here, so the other proxies are told of it.
    pub is_public: bool,
    pub acks: Vec<(NodeId, ProxyId)>,
    /// The proxy has been off one of its nodes, where another may since have settled it. It must send nothing more.
    pub is_stale: bool,
}

impl Entry {
    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    pub fn wake_owner(&mut self) {
        self.owner.take().into_iter().for_each(Waker::wake);
    }

    pub fn wake_dependents(&mut self) {
        self.dependents.drain(..).for_each(Waker::wake);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Clear,
    Behind,
    /// Behind an entry that waits for this node.
    InDoubt(Arc<str>),
}

pub struct Queue {
    pub filter: Arc<Filter>,
    clock: Ticket,
    arrivals: u64,
    entries: Vec<Option<Entry>>,
    vacant: Vec<usize>,
    /// The narrow targets, by their keys' hashes.
    by_key: HashMap<u64, SmallVec<[(EntryId, Target); 1]>>,
    wide: Vec<(EntryId, Target)>,
}

impl Queue {
    pub fn new(process: u64) -> Self {
        let (filter, entries, vacant, by_key, wide) = Default::default();
        Self { filter, clock: Ticket { time: 0, process }, arrivals: 0, entries, vacant, by_key, wide }
    }

    /// Later tickets are younger than this one.
    pub fn witness(&mut self, ticket: Ticket) {
        self.clock.time = self.clock.time.max(ticket.time);
    }

    /// Adds an entry. Without a ticket it gets one when its client's earlier entries are out of its way.
    pub fn add(&mut self, kind: Kind, client: u64, ticket: Option<Ticket>, targets: &[Target]) -> EntryId {
        self.arrivals += 1;
        let (doubt, owner, dependents, arrival) = (None, None, Vec::new(), self.arrivals);
        let (is_running, is_wanted) = (false, false);
        let entry = Entry {
            kind,
            client,
            ticket,
            is_running,
            doubt,
            owner,
            is_wanted,
            announcement: Announcement::default(),
            targets: Vec::with_capacity(targets.len() + 4),
            arrival,
            dependents,
        };
        let index = self.vacant.pop().unwrap_or(self.entries.len());
        self.entries.resize_with(self.entries.len().max(index + 1), || None);
        self.entries[index] = Some(entry);
        self.add_targets(EntryId(index), targets);
        EntryId(index)
    }

    pub fn remove(&mut self, id: EntryId) {
        self.retain_targets(id, |_| false);
        self.entries[id.0] = None;
        self.vacant.push(id.0);
    }

    pub fn add_targets(&mut self, id: EntryId, targets: &[Target]) {
        let is_mark = self[id].kind != Kind::Plain;
        for target in targets {
            match target.is_narrow() {
                true => self.by_key.entry(target.key).or_default().push((id, *target)),
                false => self.wide.push((id, *target)),
            }
            if is_mark {
                self.filter.count(target, 1);
            }
        }
        self[id].targets.extend(targets);
    }

    pub fn retain_targets(&mut self, id: EntryId, keep: impl Fn(&Target) -> bool) {
        let (mut targets, is_mark) = (std::mem::take(&mut self[id].targets), self[id].kind != Kind::Plain);
        for target in targets.extract_if(.., |target| !keep(target)) {
            if !target.is_narrow() {
                self.wide.retain(|listed| *listed != (id, target));
            } else if let std::collections::hash_map::Entry::Occupied(mut listed) = self.by_key.entry(target.key) {
                listed.get_mut().retain(|listed| *listed != (id, target));
                if listed.get().is_empty() {
                    listed.remove();
                }
            }
            if is_mark {
                self.filter.count(&target, -1);
            }
        }
        self[id].targets = targets;
        self[id].wake_dependents();
    }

    /// Gives up an entry's place. It takes a new one, at the back, at its next [`Self::check`].
    pub fn step_aside(&mut self, id: EntryId) {
        (self[id].ticket, self[id].is_running, self[id].is_wanted) = (None, false, false);
        self[id].wake_dependents();
    }

    /// Whether anything is in the entry's way. If so, `waker` is woken when that may have changed.
    pub fn check(&mut self, id: EntryId, waker: &Waker) -> Standing {
        let entry = &self[id];
        let mut rivals: SmallVec<[EntryId; 4]> = SmallVec::new();
        self.for_each_rival(id, |rival| rivals.push(rival));
        let is_earlier_own =
            |other: &Entry| other.client == entry.client && entry.client != 0 && other.arrival < entry.arrival;
        let mut blocker = rivals.iter().copied().find(|&rival| is_earlier_own(&self[rival]));
        if blocker.is_none() {
            let ticket = entry.ticket.unwrap_or(Ticket { time: self.clock.time + 1, ..self.clock });
            self.witness(ticket);
            self[id].ticket = Some(ticket);
            rivals.retain(|rival| self[*rival].ticket.is_some_and(|theirs| theirs < ticket || self[*rival].is_running));
            if let Some(node) = rivals.iter().find_map(|&rival| self[rival].doubt.clone()) {
                return Standing::InDoubt(node);
            }
            // A blocked command must be recalled even if it is not the last to leave.
            rivals.iter().for_each(|&rival| self.want(rival));
            // The youngest leaves last, so each entry in a line is woken about once.
            blocker = rivals.into_iter().max_by_key(|&rival| self[rival].ticket);
        }
        let Some(blocker) = blocker else { return Standing::Clear };
        self.want(blocker);
        let dependents = &mut self[blocker].dependents;
        if !dependents.last().is_some_and(|last| last.will_wake(waker)) {
            dependents.push(waker.clone());
        }
        Standing::Behind
    }

    /// The own entries with a target on `node`.
    pub fn own_on(&self, node: NodeId) -> Vec<EntryId> {
        let is_on = |entry: &Entry| entry.kind == Kind::Own && entry.targets.iter().any(|target| target.node == node);
        (0..self.entries.len()).filter(|&index| self.entries[index].as_ref().is_some_and(is_on)).map(EntryId).collect()
    }

    /// The own entry of a transaction that still holds its record on `node`.
    pub fn own_of(&self, node: NodeId, transaction: u64) -> Option<EntryId> {
        let holders = self.by_key.get(&Target::record(node, transaction).key)?.iter().map(|(id, _)| *id);
        holders.into_iter().find(|&id| self[id].kind == Kind::Own && self[id].announcement.transaction == transaction)
    }

    /// Has everything that waits look again, as it must when an entry has come into doubt.
    pub fn wake_all(&mut self) {
        self.entries.iter_mut().flatten().for_each(Entry::wake_dependents);
    }

    fn want(&mut self, id: EntryId) {
        if !std::mem::replace(&mut self[id].is_wanted, true) && self[id].kind == Kind::Plain {
            self[id].wake_owner();
        }
    }

    /// The entries that conflict with this one, some of them more than once.
    fn for_each_rival(&self, id: EntryId, mut visit: impl FnMut(EntryId)) {
        let entry = &self[id];
        for target in &entry.targets {
            let consider = |(other, theirs): &(EntryId, Target)| {
                let can_wait = entry.kind == Kind::Own || self[*other].kind != entry.kind;
                if *other != id && target.conflicts_with(theirs) && can_wait {
                    visit(*other);
                }
            };
            match target.is_narrow() {
                true => self.by_key.get(&target.key).into_iter().flatten().chain(&self.wide).for_each(consider),
                false => self.by_key.values().flatten().chain(&self.wide).for_each(consider),
            }
        }
    }
}

impl std::ops::Index<EntryId> for Queue {
    type Output = Entry;

    fn index(&self, id: EntryId) -> &Entry {
        self.entries[id.0].as_ref().expect("an id is dropped when its entry is removed")
    }
}

impl std::ops::IndexMut<EntryId> for Queue {
    fn index_mut(&mut self, id: EntryId) -> &mut Entry {
        self.entries[id.0].as_mut().expect("an id is dropped when its entry is removed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(names: &str, writes: bool) -> Vec<Target> {
        names.split(' ').map(|name| Target::key(NodeId(1), 0, b"token", name.as_bytes(), writes)).collect()
    }

    fn enter(queue: &mut Queue, kind: Kind, client: u64, targets: Vec<Target>) -> (EntryId, bool) {
        let id = queue.add(kind, client, None, &targets);
        (id, is_clear(queue, id))
    }

    fn is_clear(queue: &mut Queue, id: EntryId) -> bool {
        queue.check(id, Waker::noop()) == Standing::Clear
    }

    #[test]
    fn a_waiting_command_holds_its_place_on_all_its_keys_and_goes_before_the_next_transaction() {
        let queue = &mut Queue::new(1);
        let (first, _) = enter(queue, Kind::Own, 1, keys("a b", true));
        let (read, is_served) = enter(queue, Kind::Plain, 2, keys("b c", false));
        assert!(!is_served && enter(queue, Kind::Plain, 3, keys("d", true)).1);
        let (second, is_granted) = enter(queue, Kind::Own, 4, keys("c", true));
        queue.remove(first);
        assert!(!is_granted && is_clear(queue, read) && !is_clear(queue, second));
        queue.remove(read);
        assert!(is_clear(queue, second));
    }

    #[test]
    fn readers_share_and_wide_marks_cover_their_keys() {
        let queue = &mut Queue::new(1);
        enter(queue, Kind::Own, 1, keys("a", false));
        assert!(enter(queue, Kind::Own, 2, keys("a", false)).1);
        assert!(!enter(queue, Kind::Plain, 3, vec![Target::token(NodeId(1), 0, b"token", true)]).1);
        assert!(enter(queue, Kind::Own, 4, vec![Target::database(NodeId(1), 1, true)]).1);
        assert!(!enter(queue, Kind::Own, 5, vec![Target::database(NodeId(1), 0, true)]).1);
    }

    #[test]
    fn a_transaction_that_has_stepped_aside_holds_up_only_its_own_client() {
        let queue = &mut Queue::new(1);
        let (stalled, _) = enter(queue, Kind::Own, 1, keys("a", true));
        queue.step_aside(stalled);
        let (behind, is_served) = enter(queue, Kind::Plain, 1, keys("a b", true));
        assert!(!is_served && enter(queue, Kind::Own, 2, keys("b", true)).1);
        assert!(is_clear(queue, stalled) && !is_clear(queue, behind));
    }

    #[test]
    fn the_filter_is_empty_when_the_marks_are_gone() {
        let queue = &mut Queue::new(1);
        let (id, _) = enter(queue, Kind::Own, 1, keys("a a b", true));
        assert!(queue.filter.may_cover(Target::hash(0, b"a")) && !queue.filter.may_cover(Target::hash(1, b"a")));
        queue.remove(id);
        assert!(!queue.filter.any() && queue.by_key.is_empty());
    }
}
