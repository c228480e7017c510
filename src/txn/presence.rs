//! What a proxy knows of the other proxies that use one node, and what it has to tell them.
//!
//! A transaction runs when every other proxy on its nodes has acknowledged its marks, or has been cut off from them.
//! A proxy acknowledges when no older entry of its own conflicts, and all that it let in earlier has been answered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use super::message::{Mark, Message};
use super::queue::{EntryId, Kind, Queue, Standing};
use super::target::{NodeId, ProxyId, Target};

/// After so many of this proxy's beats with nothing from a peer, it is looked for on the node, and if somebody is
/// waiting for it, cut off. The node's own slowness delays the beats too, so it never counts against a peer.
const SUSPECT_AFTER: u32 = 2;
const CUT_OFF_AFTER: u32 = 5;
const LOOK_EVERY: u32 = 20;

#[derive(Default)]
pub struct Presence {
    pub me: ProxyId,
    /// Counts this proxy's peer links, and the times that it has joined.
    pub links: u64,
    pub term: u64,
    /// The others know of it, it knows their marks, and it has read the node's records.
    pub is_joined: bool,
    /// The node has left the ring, so nobody will join it.
    pub has_left: bool,
    /// How often joining has failed, and the last cause.
    pub failures: (u64, Option<Arc<str>>),
    /// Round trips on the peer link: the number of the latest that was asked for, sent and answered.
    pub pings: [u64; 3],
    pub outbox: VecDeque<(Option<ProxyId>, Message)>,
    pub attendant: Option<Waker>,
    /// Woken when it has joined, failed to, or had a ping answered.
    pub watchers: Vec<Waker>,
    peers: BTreeMap<ProxyId, Peer>,
    foreign: BTreeMap<(ProxyId, u64), Foreign>,
}

#[derive(Default)]
struct Peer {
    /// The number of the latest of its peer links that has been heard.
    link: u64,
    /// Its marks are known.
    is_synced: bool,
    silence: u32,
    is_being_examined: bool,
}

struct Foreign {
    entry: EntryId,
    stage: Stage,
    written: Option<Vec<Vec<u8>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Draining,
    Acknowledged,
}

/// A foreign mark whose turn has come. It is acknowledged once the workers have drained.
pub struct Granted {
    pub mark: (ProxyId, u64),
    pub written: Option<Vec<Vec<u8>>>,
}

impl Presence {
    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn peers(&self) -> usize {
        self.peers.len()
    }

    pub fn synced_peers(&self) -> usize {
        self.peers.values().filter(|peer| peer.is_synced).count()
    }

    pub fn is_synced(&self) -> bool {
        self.synced_peers() == self.peers.len()
    }

    pub fn foreign_entries(&self) -> impl Iterator<Item = EntryId> {
        self.foreign.values().map(|foreign| foreign.entry)
    }

    pub fn knows(&self, transaction: u64) -> bool {
        self.foreign.keys().any(|(_, known)| *known == transaction)
    }

    pub fn has_all_acks(&self, node: NodeId, acks: &[(NodeId, ProxyId)]) -> bool {
        self.peers.keys().all(|peer| acks.contains(&(node, *peer)))
    }

    pub fn tell(&mut self, to: Option<ProxyId>, message: Message) {
        self.outbox.push_back((to, message));
        self.wake_attendant();
    }

    pub fn wake_attendant(&mut self) {
        self.attendant.take().into_iter().for_each(Waker::wake);
    }

    pub fn wake_watchers(&mut self) {
        self.watchers.drain(..).for_each(Waker::wake);
    }

    /// Starts a new term, with the proxies that the node lists. Whoever was known before must show again that it is
    /// there, and until then its marks stay.
    pub fn greet(&mut self, node: NodeId, listed: impl Iterator<Item = ProxyId>, queue: &Queue) {
        listed.filter(|peer| *peer != self.me).for_each(|peer| _ = self.peers.entry(peer).or_default());
        self.tell(None, Message::Sync { marks: own_marks(node, queue), wants_reply: true });
    }

    /// The peer link is gone, so nothing more will be heard. Whoever would wait for a peer's marks fails instead.
    pub fn leave(&mut self, node: NodeId, name: &Arc<str>, queue: &mut Queue) {
        self.is_joined = false;
        self.outbox.clear();
        self.peers.retain(|peer, _| self.foreign.keys().any(|(owner, _)| owner == peer));
        self.peers.values_mut().for_each(|peer| *peer = Peer { link: peer.link, ..Peer::default() });
        for foreign in self.foreign.values_mut() {
            foreign.stage = Stage::Waiting;
            queue[foreign.entry].doubt = Some(name.clone());
        }
        for id in queue.own_on(node) {
            queue[id].announcement.is_stale = true;
            queue[id].wake_owner();
        }
        queue.wake_all();
        self.wake_watchers();
    }

    pub fn forget_peers(&mut self, queue: &mut Queue) {
        self.peers.clear();
        self.drop_marks(queue, |_| true);
    }

    /// Returns whether the message brought a mark.
    pub fn hear(&mut self, node: NodeId, (from, link): (ProxyId, u64), message: Message, queue: &mut Queue) -> bool {
        let peer = self.peers.entry(from).or_default();
        // A node may still run what was sent on a link that has been given up.
        if link < peer.link {
            return false;
        }
        peer.link = link;
        (peer.silence, peer.is_being_examined) = (0, false);
        let mut brings_marks = false;
        match message {
            Message::Sync { marks, wants_reply } => {
                peer.is_synced = true;
                self.drop_marks(queue, |(owner, id)| owner == from && marks.iter().all(|mark| mark.transaction != id));
                brings_marks = !marks.is_empty();
                marks.into_iter().for_each(|mark| self.set_mark(from, mark, queue));
                if wants_reply {
                    self.tell(Some(from), Message::Sync { marks: own_marks(node, queue), wants_reply: false });
                }
            }
            Message::Mark(mark) => {
                brings_marks = true;
                self.set_mark(from, mark, queue);
            }
            Message::Release(transaction) => {
                self.foreign.remove(&(from, transaction)).into_iter().for_each(|foreign| queue.remove(foreign.entry));
            }
            Message::Ack(transaction) => {
                if let Some(id) = queue.own_of(node, transaction) {
                    queue[id].announcement.acks.push((node, from));
                    queue[id].wake_owner();
                }
            }
            // It was taken for gone, and may have marks that this proxy never heard of.
            Message::Beat if !peer.is_synced && self.is_joined => {
                self.tell(Some(from), Message::Sync { marks: own_marks(node, queue), wants_reply: true });
            }
            Message::Beat => {}
        }
        self.wake_attendant();
        brings_marks
    }

    /// The foreign marks that nothing is in the way of any more. `waker` is woken when there may be others.
    pub fn grant(&mut self, queue: &mut Queue, waker: &Waker) -> Vec<Granted> {
        let waiting = self.foreign.iter_mut().filter(|(_, foreign)| foreign.stage == Stage::Waiting);
        let mut is_clear = |entry: EntryId| queue[entry].is_running || queue.check(entry, waker) == Standing::Clear;
        let grant = |(mark, foreign): (&(ProxyId, u64), &mut Foreign)| {
            foreign.stage = Stage::Draining;
            Granted { mark: *mark, written: foreign.written.take() }
        };
        waiting.filter(|(_, foreign)| is_clear(foreign.entry)).map(grant).collect()
    }

    pub fn acknowledge(&mut self, mark: (ProxyId, u64)) {
        if let Some(foreign) = self.foreign.get_mut(&mark) {
            foreign.stage = Stage::Acknowledged;
            self.tell(Some(mark.0), Message::Ack(mark.1));
        }
    }

    /// Counts a beat of this proxy's that has come back. Returns the silent peers, each with whether to cut it off.
    pub fn count_beat(&mut self, node: NodeId, queue: &Queue) -> Vec<(ProxyId, bool)> {
        let (own, mut silent) = (queue.own_on(node), Vec::new());
        for (&id, peer) in self.peers.iter_mut().filter(|(_, peer)| !peer.is_being_examined) {
            peer.silence = peer.silence.saturating_add(1);
            let awaits = |entry: &EntryId| {
                let (is_running, announcement) = (queue[*entry].is_running, &queue[*entry].announcement);
                announcement.is_public && !is_running && !announcement.acks.contains(&(node, id))
            };
            let is_needed =
                !self.is_joined || own.iter().any(awaits) || self.foreign.keys().any(|(owner, _)| *owner == id);
            let cut_off = is_needed && peer.silence >= CUT_OFF_AFTER;
            if cut_off || peer.silence % LOOK_EVERY == SUSPECT_AFTER {
                peer.is_being_examined = true;
                silent.push((id, cut_off));
            }
        }
        silent
    }

    /// Ends the examination of a silent peer. Returns whether it is forgotten, which it is if it has no link left on
    /// the node and has not been heard since.
    pub fn examined(&mut self, node: NodeId, id: ProxyId, is_gone: bool, queue: &mut Queue) -> bool {
        let was_silent = self.peers.get_mut(&id).is_some_and(|peer| std::mem::take(&mut peer.is_being_examined));
        if was_silent && is_gone {
            self.peers.remove(&id);
            self.drop_marks(queue, |(owner, _)| owner == id);
            for own in queue.own_on(node) {
                queue[own].announcement.acks.retain(|ack| *ack != (node, id));
                queue[own].wake_owner();
            }
        }
        was_silent && is_gone
    }

    fn set_mark(&mut self, from: ProxyId, mark: Mark, queue: &mut Queue) {
        queue.witness(mark.ticket);
        let foreign = self.foreign.entry((from, mark.transaction)).or_insert_with(|| Foreign {
            entry: queue.add(Kind::Foreign, 0, Some(mark.ticket), &mark.targets),
            stage: Stage::Waiting,
            written: mark.written,
        });
        if queue[foreign.entry].targets() != mark.targets {
            let kept = BTreeSet::from_iter(&mark.targets);
            queue.retain_targets(foreign.entry, |target| kept.contains(target));
        }
        let entry = &mut queue[foreign.entry];
        (entry.is_running, entry.doubt) = (mark.is_running, mark.doubt);
        if entry.doubt.is_some() {
            queue.wake_all();
        }
        // The acknowledgement may have been lost with the owner's link.
        if foreign.stage == Stage::Acknowledged && !mark.is_running {
            self.tell(Some(from), Message::Ack(mark.transaction));
        }
    }

    fn drop_marks(&mut self, queue: &mut Queue, is_dropped: impl Fn((ProxyId, u64)) -> bool) {
        self.foreign.extract_if(.., |mark, _| is_dropped(*mark)).for_each(|(_, foreign)| queue.remove(foreign.entry));
    }
}

/// An own entry as the proxies on `node` are told of it.
pub fn mark_of(node: NodeId, id: EntryId, queue: &Queue, written: Option<Vec<Vec<u8>>>) -> Mark {
    let entry = &queue[id];
    Mark {
        transaction: entry.announcement.transaction,
        ticket: entry.ticket.unwrap_or_default(),
        targets: entry.targets().iter().copied().filter(|target: &Target| target.node == node).collect(),
        is_running: entry.is_running,
        doubt: entry.doubt.clone(),
        written,
    }
}

fn own_marks(node: NodeId, queue: &Queue) -> Vec<Mark> {
    let public = queue.own_on(node).into_iter().filter(|&id| queue[id].announcement.is_public);
    public.map(|id| mark_of(node, id, queue, None)).collect()
}
