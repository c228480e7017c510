//! One worker's commands for one suspect key.
//!
//! A command is timed by the node's own clock, with a `TIME` before it and one behind it on its link.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::queue::{Entry, Followers, Outbound, Queue};
use crate::command::{Flags, Spec};
use crate::error::Error;
use crate::exec::pending::Pending;
use crate::exec::shared_links::SharedLinks;
use crate::exec::waiter::{Answer, ReplyRouter, SharedLink, Waiter};
use crate::hotkeys::{Evidence, Suspect};
use crate::resp::{Frame, Protocol};
use crate::session::Client;
use crate::txn::{Marks, NodeId};

const TIME: &[u8] = b"*1\r\n$4\r\nTIME\r\n";
/// The commands of a key that is not shielded that are timed between two ticks.
const PROBES: u32 = 8;
/// What a node's clock does not show: moving a byte, and reading and answering a command.
const BYTE_COST: Duration = Duration::from_nanos(1);
const COMMAND_COST: Duration = Duration::from_nanos(200);
/// What is assumed of a command for another key.
const OTHER_COST: Duration = Duration::from_micros(1);
/// A client's run of commands waits as one entry, up to this part of a turn.
const RUNS_PER_TURN: u32 = 3;

pub struct Lane {
    pub suspect: Arc<Suspect>,
    links: Rc<SharedLinks>,
    marks: Marks,
    queue: RefCell<Queue>,
    is_running: Cell<bool>,
    moved: Notify,
    /// Its turns that are out, and the end of one.
    turns: Cell<usize>,
    turned: Notify,
    /// The proxy's standing on the node when the commands that wait were let in.
    term: Cell<Option<u64>>,
    /// The key and its database, and up to which entry the queue may hold commands that touch any other.
    key: RefCell<Option<(u32, Vec<u8>)>>,
    others_until: Cell<u64>,
    probes: Cell<u32>,
    evidence: RefCell<Evidence>,
    /// Of the last reply that was looked at.
    reply_size: Cell<u32>,
    /// A moving average of the time from a turn's release to its last reply.
    lap: Cell<Duration>,
}

/// Commands that were sent together. It is dropped when the last has been answered.
struct Turn {
    lane: Rc<Lane>,
    _permit: Option<OwnedSemaphorePermit>,
    released: Instant,
    /// In microseconds: the times after the commands, less those before them.
    spent: Cell<i64>,
    has_failed: Cell<bool>,
    own: Cell<u32>,
    others: Cell<u32>,
    request_bytes: Cell<usize>,
    /// That of its first command for the key.
    latency: Cell<Duration>,
}

impl Lane {
    pub fn new(suspect: Arc<Suspect>, links: Rc<SharedLinks>, marks: Marks) -> Rc<Self> {
        let (turns, turned) = Default::default();
        let (queue, is_running, moved, term, key, others_until, evidence, reply_size, lap) = Default::default();
        let probes = PROBES.into();
        Rc::new(Self {
            suspect,
            links,
            marks,
            queue,
            is_running,
            moved,
            turns,
            turned,
            term,
            key,
            others_until,
            probes,
            evidence,
            reply_size,
            lap,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.queue.borrow().is_empty()
    }

    pub fn holds(&self, client: u64) -> bool {
        self.queue.borrow().holds(client)
    }

    /// What it has seen since the last call.
    pub fn testify(&self) -> Evidence {
        self.probes.set(PROBES);
        self.evidence.take()
    }

    /// Takes a command for its key, or one that must stay behind its client's earlier ones here.
    pub fn take(self: &Rc<Self>, outbound: Outbound, is_own: bool, is_behind: bool) {
        self.note(|evidence| evidence.commands += u64::from(is_own));
        let must_wait = is_behind || self.suspect.is_shielded();
        let is_probe = !must_wait && self.probes.get() > 0 && self.is_empty();
        if !must_wait && !is_probe {
            return outbound.send(&self.links);
        }
        let (is_only_own, was_empty) = (is_own && self.names_only_the_key(&outbound), self.is_empty());
        if was_empty {
            self.term.set(self.marks.term(NodeId(self.suspect.node)));
        }
        let leader = outbound.waiter.pending().filter(|pending| is_only_own && may_run(pending.spec));
        let run = leader.map(|pending| (pending.client.id, (outbound.protocol, outbound.db)));
        let has_joined = self.queue.borrow_mut().push(outbound, is_own, || self.max_joined());
        if let Some((client, mode)) = run {
            let room = (self.turn() / RUNS_PER_TURN).div_duration_f32(self.suspect.cost().max(COMMAND_COST));
            self.queue.borrow_mut().open_run(client, mode, room as usize);
        }
        if !is_only_own {
            self.others_until.set(self.queue.borrow().span().1);
        }
        if is_probe {
            self.probes.update(|left| left - 1);
            return self.release(None);
        }
        let has_to_wait = is_own && (!was_empty || self.suspect.turns.available_permits() == 0);
        self.note(|evidence| evidence.waited += u64::from(has_to_wait));
        self.note(|evidence| evidence.shared += u64::from(has_joined));
        if !self.is_running.replace(true) {
            tokio::task::spawn_local(self.clone().work_off());
        }
    }

    #[inline(always)]
    pub fn has_run_for(&self, client: &Client, spec: &Spec, mode: (Protocol, u32), key: &[u8]) -> bool {
        self.queue.borrow().has_run_for(client.id, mode)
            && may_run(spec)
            && self.key.borrow().as_ref().is_some_and(|(_, own)| own == key)
    }

    #[inline(always)]
    pub fn extend_run(&self, request: &[u8], pending: impl FnOnce() -> Pending) {
        self.note(|evidence| (evidence.commands, evidence.waited) = (evidence.commands + 1, evidence.waited + 1));
        self.queue.borrow_mut().extend_run(request, pending);
    }

    /// Resolves when the commands that wait now have been sent. `None` if no transaction has marked a key of theirs.
    pub fn barrier(self: &Rc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let (lane, (first, end)) = (self.clone(), self.queue.borrow().span());
        let is_marked = self.key.borrow().as_ref().is_some_and(|(db, key)| self.marks.may_cover(*db, key));
        let until = if is_marked { end } else { self.others_until.get() };
        (first < until).then_some(async move {
            while lane.queue.borrow().span().0 < until {
                lane.moved.notified().await;
            }
        })
    }

    #[inline(always)]
    fn note(&self, change: impl FnOnce(&mut Evidence)) {
        change(&mut self.evidence.borrow_mut());
    }

    fn names_only_the_key(&self, outbound: &Outbound) -> bool {
        let is_plain = matches!(&outbound.waiter, Waiter::Client(pending) if pending.spec.sole_key);
        let key = is_plain.then(|| Frame::new(outbound.requests).item(1)?.bytes()).flatten();
        key.is_some_and(|key| {
            let mut known = self.key.borrow_mut();
            let (db, known) = known.get_or_insert_with(|| (outbound.db, key.to_vec()));
            (*db, &known[..]) == (outbound.db, key)
        })
    }

    fn turn(&self) -> Duration {
        self.suspect.turn(self.links.upstream.round_trip(), self.lap.get())
    }

    /// A read that has joined costs the node nothing, but its reply takes the worker's time.
    fn joining_cost(&self) -> Duration {
        2 * COMMAND_COST + BYTE_COST * self.reply_size.get()
    }

    fn max_joined(&self) -> usize {
        self.turn().max(self.suspect.cost()).div_duration_f32(self.joining_cost()) as usize
    }

    /// It lines up for a turn only when it has none out. So two workers keep one each, and need not wake each other.
    async fn work_off(self: Rc<Self>) {
        while !self.is_empty() {
            if self.turns.get() == 0 {
                self.release(self.suspect.turns.clone().acquire_owned().await.ok());
            } else if !self.try_turn() {
                self.turned.notified().await;
            }
        }
        self.is_running.set(false);
    }

    /// Returns whether it had a use for a turn, and one was free.
    fn try_turn(self: &Rc<Self>) -> bool {
        let permit = (!self.is_empty()).then(|| self.suspect.turns.clone().try_acquire_owned().ok()).flatten();
        permit.map(|permit| self.release(Some(permit))).is_some()
    }

    /// Sends one turn's worth, or all once the shield is off.
    fn release(self: &Rc<Self>, permit: Option<OwnedSemaphorePermit>) {
        let node = NodeId(self.suspect.node);
        // The proxy was cut off meanwhile, so a transaction may not have waited for these.
        if self.marks.any() && self.marks.term(node) != self.term.get() {
            let error = self.links.upstream.not_sent("this proxy was cut off while the command waited".into()).into();
            let fail = |entry, requests: &[u8], followers: Followers| self.fail(entry, requests, followers, &error);
            while self.queue.borrow_mut().pop(fail).is_some() {}
        }
        self.turns.update(|turns| turns + 1);
        let (spent, has_failed, own, others, request_bytes, latency) = Default::default();
        let turn = Rc::new(Turn {
            lane: self.clone(),
            _permit: permit,
            released: Instant::now(),
            spent,
            has_failed,
            own,
            others,
            request_bytes,
            latency,
        });
        let (mut left, mut used) = (if self.suspect.is_shielded() { self.turn() } else { Duration::MAX }, Vec::new());
        let (own_cost, joining_cost) = (self.suspect.cost(), self.joining_cost());
        let mut send = |entry: Entry, requests: &[u8], followers: Followers| {
            let cost = if entry.is_own { own_cost } else { OTHER_COST + BYTE_COST * requests.len() as u32 };
            let cost = cost + own_cost * followers.len() as u32 + joining_cost * entry.joined.len() as u32;
            turn.send(entry, requests, followers, &mut used);
            cost
        };
        while let Some(cost) = self.queue.borrow_mut().pop(&mut send) {
            left = left.saturating_sub(cost);
            if left < own_cost.max(COMMAND_COST) / 2 {
                break;
            }
        }
        used.iter().for_each(|link| turn.read_clock(link, 1));
        self.moved.notify_waiters();
    }

    #[cold]
    fn fail(&self, entry: Entry, requests: &[u8], followers: Followers, error: &Error) {
        self.links.fail(shared(entry), requests, error);
        followers.for_each(|pending, request| self.links.fail(Waiter::Client(pending), request, error));
    }
}

impl Turn {
    fn send(self: &Rc<Self>, entry: Entry, requests: &[u8], followers: Followers, used: &mut Vec<Rc<SharedLink>>) {
        let (skip, is_own) = (entry.skip, entry.is_own);
        let client = entry.waiter.pending().map_or(0, |pending| pending.client.id);
        let link = match self.lane.links.link(client, entry.mode.0, entry.mode.1) {
            Ok(link) => link,
            Err(error) => return self.lane.fail(entry, requests, followers, &error.into()),
        };
        if !used.iter().any(|known| Rc::ptr_eq(known, &link)) {
            self.read_clock(&link, -1);
            used.push(link.clone());
        }
        let waiter = if is_own && self.own.get() == 0 { self.timed(entry) } else { shared(entry) };
        let count = if is_own { &self.own } else { &self.others };
        count.update(|count| count + 1 + followers.len() as u32);
        self.request_bytes.update(|bytes| bytes + if is_own { requests.len() + followers.size() } else { 0 });
        link.send(requests, skip, waiter);
        followers.for_each(|pending, request| link.send_making(request, 0, || Waiter::Client(pending)));
    }

    /// The waiter of its first command for the key.
    fn timed(self: &Rc<Self>, entry: Entry) -> Waiter {
        let (turn, age) = (self.clone(), entry.waiter.pending().map(|pending| pending.started));
        let waiter = shared(entry);
        Waiter::Tap(Box::new(move |router, request, answer| {
            turn.latency.set(Duration::from_micros(age.map_or(0, |started| router.books.since(started))));
            turn.lane.reply_size.set(answer.map_or(0, |reply| reply.raw().len().try_into().unwrap_or(u32::MAX)));
            router.pass_on(waiter, request, answer);
        }))
    }

    fn read_clock(self: &Rc<Self>, link: &SharedLink, sign: i64) {
        let turn = self.clone();
        let tap = move |_: &ReplyRouter, _: &[u8], answer: Answer| {
            let micros = |time: Frame| time.item(0)?.int()?.checked_mul(1_000_000)?.checked_add(time.item(1)?.int()?);
            match answer.ok().and_then(micros) {
                Some(micros) => turn.spent.update(|spent| spent.wrapping_add(micros.wrapping_mul(sign))),
                None => turn.has_failed.set(true),
            }
            // The next turn goes out ahead of this one's replies, or the node would idle while those are written.
            if let Some(lane) = Rc::into_inner(turn).filter(|_| answer.is_ok()).map(|ended| ended.lane.clone()) {
                lane.try_turn();
            }
        };
        link.send(TIME, 0, Waiter::Tap(Box::new(tap)));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.lane.turns.update(|turns| turns - 1);
        self.lane.turned.notify_waiters();
        let (lane, own @ 1.., latency) = (&self.lane, self.own.get(), self.latency.get()) else { return };
        lane.lap.update(|lap| (lap * 7 + self.released.elapsed()) / 8);
        // The node's clock may have been set meanwhile.
        let spent = u64::try_from(self.spent.get()).ok().filter(|_| !self.has_failed.get()).unwrap_or_default();
        let spent = Duration::from_micros(spent).saturating_sub(OTHER_COST * self.others.get()) / own;
        let bytes = lane.reply_size.get().saturating_add((self.request_bytes.get() / own as usize) as u32);
        let cost = spent.min(latency) + COMMAND_COST + BYTE_COST * bytes;
        lane.note(|evidence| evidence.add_timing(cost, latency.saturating_sub(lane.links.upstream.round_trip())));
    }
}

/// A read does better to join another.
#[inline(always)]
fn may_run(spec: &Spec) -> bool {
    !spec.flags.has(Flags::CACHEABLE)
}

/// The entry's waiter, which also answers the reads that have joined it.
fn shared(Entry { waiter, joined, .. }: Entry) -> Waiter {
    if joined.is_empty() {
        return waiter;
    }
    Waiter::Tap(Box::new(move |router, request, answer| {
        router.pass_on(waiter, request, answer);
        joined.into_iter().for_each(|pending| router.books.answer(pending, request, answer));
    }))
}
