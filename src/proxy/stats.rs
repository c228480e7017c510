//! Counters. Each worker keeps its own in plain cells, and they are added up only when somebody asks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::Proxy;
use super::session::Activity;
use super::worker::Worker;
use crate::command::Spec;
use crate::recipes;
use crate::resp::Frame;

/// The error codes that are counted by name. Scripts can make up others without end.
const ERROR_CODES: [&str; 16] = [
    "ERR",
    "WRONGTYPE",
    "NODEDOWN",
    "UNCERTAIN",
    "CROSSSLOT",
    "THROTTLED",
    "EXECABORT",
    "NOAUTH",
    "NOPERM",
    "WRONGPASS",
    "NOSCRIPT",
    "OOM",
    "BUSY",
    "LOADING",
    "READONLY",
    "OTHER",
];

/// Requests, their errors and their latencies.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub errors: u64,
    pub micros: u64,
    /// Bucket `i` counts the latencies under [`Tally::bound`]`(i)` that no earlier one counts; the last has the rest.
    pub buckets: [u64; Self::BUCKETS],
}

impl Tally {
    pub const BUCKETS: usize = 19;

    /// In microseconds: from 32, doubling.
    pub const fn bound(bucket: usize) -> u64 {
        32 << bucket
    }

    pub fn requests(&self) -> u64 {
        self.buckets.iter().sum()
    }

    #[inline]
    pub(super) fn add(&mut self, micros: u64, reply: Frame) {
        let bucket = (u64::BITS - (micros / Self::bound(0)).leading_zeros()) as usize;
        self.buckets[bucket.min(Self::BUCKETS - 1)] += 1;
        self.micros += micros;
        self.errors += u64::from(reply.kind() == b'-');
    }

    fn merge(&mut self, other: &Self) {
        self.errors += other.errors;
        self.micros += other.micros;
        self.buckets.iter_mut().zip(other.buckets).for_each(|(sum, count)| *sum += count);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    BytesIn,
    BytesOut,
    /// Over `limits.clients`, or not local in protected mode.
    ClientRefused,
    /// Closed for passing a limit on buffers.
    ClientShed,
    ProtocolError,
    AuthFailure,
    /// An unknown command, or a wrong number of arguments.
    Rejected,
    /// A command or a transaction that ran on several nodes.
    Split,
    /// A move that was finished from the journal.
    Replayed,
}

const EVENTS: usize = Event::Replayed as usize + 1;

#[derive(Default)]
pub struct Counters {
    events: [Cell<u64>; EVENTS],
    errors: [Cell<u64>; ERROR_CODES.len()],
    outcomes: [Cell<u64>; recipes::Outcome::ALL.len()],
    /// By the command's id.
    commands: RefCell<Vec<Option<Box<Named>>>>,
}

type Named = (&'static str, Tally);

impl Counters {
    pub fn count(&self, event: Event) {
        self.add(event, 1);
    }

    #[inline]
    pub fn add(&self, event: Event, amount: usize) {
        self.events[event as usize].update(|count| count + amount as u64);
    }

    pub fn outcome(&self, outcome: recipes::Outcome) {
        self.outcomes[outcome as usize].update(|count| count + 1);
    }

    #[inline]
    pub fn command(&self, spec: &'static Spec, micros: u64, reply: Frame) {
        let (mut commands, id) = (self.commands.borrow_mut(), usize::from(spec.id));
        if id >= commands.len() {
            commands.resize(id + 1, None);
        }
        commands[id].get_or_insert_with(|| Box::new((spec.name, Tally::default()))).1.add(micros, reply);
        if reply.kind() == b'-' {
            self.error(reply);
        }
    }

    #[cold]
    fn error(&self, reply: Frame) {
        let code = reply.error().and_then(|text| text.split(|&byte| byte == b' ').next());
        let index = ERROR_CODES.iter().position(|known| Some(known.as_bytes()) == code);
        self.errors[index.unwrap_or(ERROR_CODES.len() - 1)].update(|count| count + 1);
    }
}

/// The whole process's figures at one time.
#[derive(Debug, Default)]
pub struct Stats {
    /// As clients saw them, by name. The time for which a command blocks does not count.
    pub commands: BTreeMap<&'static str, Tally>,
    /// As links saw them, by the node's name.
    pub nodes: BTreeMap<String, Tally>,
    /// Error replies, by their code.
    pub errors: BTreeMap<&'static str, u64>,
    /// Of limiter and lock commands.
    pub outcomes: BTreeMap<&'static str, u64>,
    pub accepted: u64,
    pub clients_by_worker: Vec<usize>,
    pub blocked_clients: usize,
    pub subscribed_clients: usize,
    pub tracking_clients: usize,
    /// Shared links and idle dedicated ones.
    pub links: usize,
    /// Dedicated links that are lent out.
    pub dedicated_links: usize,
    pub buffered_bytes: usize,
    events: [u64; EVENTS],
}

impl Stats {
    pub fn count(&self, event: Event) -> u64 {
        self.events[event as usize]
    }

    pub fn clients(&self) -> usize {
        self.clients_by_worker.iter().sum()
    }

    /// Adds one worker's figures.
    fn include(&mut self, worker: &Worker) {
        let counters = &worker.counters;
        for (name, tally) in counters.commands.borrow().iter().flatten().map(|entry| &**entry) {
            self.commands.entry(name).or_default().merge(tally);
        }
        for node in &worker.routes().nodes {
            self.nodes.entry(node.upstream.name().to_string()).or_default().merge(&node.tally.borrow());
            self.links += node.links().len();
        }
        for (code, count) in ERROR_CODES.iter().zip(&counters.errors) {
            *self.errors.entry(code).or_default() += count.get();
        }
        for (outcome, count) in recipes::Outcome::ALL.iter().zip(&counters.outcomes) {
            *self.outcomes.entry(outcome.name()).or_default() += count.get();
        }
        self.events.iter_mut().zip(&counters.events).for_each(|(sum, count)| *sum += count.get());
        for session in worker.sessions.borrow().values() {
            self.blocked_clients +=
                usize::from(session.state.is_blocked() && session.activity.get() == Activity::Blocked);
            self.subscribed_clients += usize::from(session.state.is_subscribed());
            self.tracking_clients += usize::from(session.state.is_tracking());
        }
    }
}

impl Proxy {
    pub async fn stats(&self) -> Stats {
        let sum = std::sync::Arc::new(parking_lot::Mutex::new(Stats {
            accepted: self.accepted(),
            clients_by_worker: self.workers.iter().map(|worker| worker.clients.load(Relaxed)).collect(),
            dedicated_links: self.dedicated_links.load(Relaxed),
            buffered_bytes: self.workers.iter().map(|worker| worker.buffered.load(Relaxed)).sum(),
            ..Stats::default()
        }));
        let shared = sum.clone();
        self.on_workers(move |worker| shared.lock().include(worker)).await;
        std::mem::take(&mut *sum.lock())
    }
}
