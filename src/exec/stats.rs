//! The whole process's figures at one time.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::counters::{Counters, EVENTS, Event};
use super::routes::Router;
use crate::backend::{Allowance, Tally};
use crate::error::CODES;
use crate::mailbox::Mailboxes;
use crate::plan::scripts::Way;
use crate::recipes;
use crate::session::{Activity, Clients};
use crate::tracking::Tracker;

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
    /// Calls of scripts and functions, by the way that they ran.
    pub scripts: BTreeMap<&'static str, u64>,
    pub accepted: u64,
    pub clients_by_worker: Vec<usize>,
    pub blocked_clients: usize,
    pub subscribed_clients: usize,
    pub tracking_clients: usize,
    pub tracked_keys: usize,
    pub commands_per_second: u64,
    /// Shared links and idle dedicated ones.
    pub links: usize,
    /// Dedicated links that are lent out.
    pub dedicated_links: usize,
    pub buffered_bytes: usize,
    events: [u64; EVENTS],
}

/// What the other threads can read of a worker without asking it.
#[derive(Default)]
pub struct Load {
    pub clients: AtomicUsize,
    /// The bytes that it held when it last counted, and those of its largest holder.
    pub buffered: AtomicUsize,
    pub largest: AtomicUsize,
}

/// Where a worker's figures are.
pub struct Sources {
    pub counters: Rc<Counters>,
    pub router: Rc<Router>,
    pub clients: Rc<Clients>,
    pub tracker: Rc<Tracker>,
}

/// Gathers [`Stats`] from the workers.
pub struct Meter {
    pub loads: Vec<Load>,
    pub accepted: AtomicU64,
    pub(super) sources: Mailboxes<Sources>,
    allowance: Arc<Allowance>,
}

impl Meter {
    pub fn new(workers: usize, allowance: Arc<Allowance>) -> Self {
        let loads = (0..workers).map(|_| Load::default()).collect();
        Self { loads, accepted: 0.into(), sources: Mailboxes::new(workers), allowance }
    }

    pub fn lent_links(&self) -> usize {
        self.allowance.lent.load(Relaxed)
    }

    pub fn buffered(&self) -> usize {
        self.loads.iter().map(|load| load.buffered.load(Relaxed)).sum()
    }

    pub async fn read(&self) -> Stats {
        let sum = Arc::new(Mutex::new(Stats {
            accepted: self.accepted.load(Relaxed),
            clients_by_worker: self.loads.iter().map(|load| load.clients.load(Relaxed)).collect(),
            dedicated_links: self.lent_links(),
            buffered_bytes: self.buffered(),
            ..Stats::default()
        }));
        let shared = sum.clone();
        self.sources.on_each(move |sources| shared.lock().include(sources)).await;
        std::mem::take(&mut *sum.lock())
    }
}

impl Stats {
    pub fn count(&self, event: Event) -> u64 {
        self.events[event as usize]
    }

    pub fn clients(&self) -> usize {
        self.clients_by_worker.iter().sum()
    }

    /// Takes off what Redis's `CONFIG RESETSTAT` sets to zero, as it was at an earlier time.
    pub fn subtract(&mut self, earlier: &Self) {
        self.commands.retain(|name, tally| {
            earlier.commands.get(name).inspect(|earlier| tally.subtract(earlier));
            tally.requests() > 0
        });
        self.errors
            .iter_mut()
            .for_each(|(code, count)| *count -= earlier.errors.get(code).map_or(0, |it| *it.min(count)));
        self.events.iter_mut().zip(earlier.events).for_each(|(count, earlier)| *count = count.saturating_sub(earlier));
        self.accepted = self.accepted.saturating_sub(earlier.accepted);
    }

    fn include(&mut self, Sources { counters, router, clients, tracker }: &Sources) {
        self.tracked_keys += tracker.key_count();
        self.commands_per_second += counters.commands_per_second.get();
        for (name, tally) in counters.commands.borrow().iter().flatten().map(|entry| &**entry) {
            self.commands.entry(name).or_default().merge(tally);
        }
        for node in &router.routes().nodes {
            self.nodes.entry(node.upstream.name().to_string()).or_default().merge(&node.tally.borrow());
            self.links += node.shared.all().len() + node.pool.idle_links().len();
        }
        for (code, count) in CODES.iter().zip(&counters.errors) {
            *self.errors.entry(code).or_default() += count.get();
        }
        for (result, count) in recipes::RecipeResult::ALL.iter().zip(&counters.recipes) {
            *self.outcomes.entry(result.name()).or_default() += count.get();
        }
        for (way, count) in Way::ALL.iter().zip(&counters.scripts) {
            *self.scripts.entry(way.name()).or_default() += count.get();
        }
        self.events.iter_mut().zip(&counters.events).for_each(|(sum, count)| *sum += count.get());
        clients.for_each(|client| {
            let session = client.session.borrow();
            self.blocked_clients += usize::from(client.is_blocked() && client.activity.get() == Activity::Blocked);
            self.subscribed_clients += usize::from(session.is_subscribed());
            self.tracking_clients += usize::from(session.tracking.is_some());
        });
    }
}
