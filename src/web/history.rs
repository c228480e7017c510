//! The last two minutes, second by second, so that a page opened during an incident shows how it began.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval};

use super::Site;
use super::keys::{self, Key};
use crate::admin::hot::Reach;
use crate::error::FAILURES;
use crate::frontend::{Event, Stats, Tally};
use crate::hotkeys::Order;

const PERIOD: Duration = Duration::from_secs(1);
const SAMPLES: usize = 120;
/// Room for the report in each order, of this proxy and of all.
const KEYS_PER_SAMPLE: usize = 4 * keys::SHOWN;
/// For this many samples a failure counts as going on.
const RECENT_SAMPLES: usize = 5;

/// The requests of one period. Rates are by the second; latencies are absent if there was no request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub requests: u64,
    pub errors: u64,
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
}

#[derive(Default)]
pub struct Sample {
    /// As clients saw it. Refusals by a clamp are `throttled`, and not among its errors.
    pub traffic: Traffic,
    /// The rate of [`FAILURES`], and the count of each.
    pub failed: u64,
    failures: [u64; FAILURES.len()],
    pub throttled: u64,
    pub cached: u64,
    /// Those across nodes.
    pub transactions: u64,
    pub clients: usize,
    pub nodes: BTreeMap<String, Traffic>,
    /// The rates of the keys that were reported, by their ids.
    keys: HashMap<(Discriminant<Reach>, String), u64>,
}

/// The counters at one time.
struct Reading {
    at: Instant,
    all: Tally,
    nodes: BTreeMap<String, Tally>,
    failures: [u64; FAILURES.len()],
    throttled: u64,
    cached: u64,
    transactions: u64,
}

#[derive(Default)]
pub struct History {
    /// Oldest first.
    samples: VecDeque<Sample>,
    last: Option<Reading>,
}

pub async fn record(site: &Site) {
    let admin = &site.admin;
    let mut clock = interval(PERIOD);
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        clock.tick().await;
        let (stats, now) = (admin.proxy.stats().await, Instant::now());
        let cached = admin.proxy.hot_keys().cache().map_or(0, |cache| cache.stats().hits);
        let mut reports = vec![(Reach::ThisProxy, keys::report(admin, Order::Rate, Reach::ThisProxy).await)];
        if admin.membership.state().view().peers.len() > 1 {
            reports.push((Reach::AllProxies, keys::report(admin, Order::Rate, Reach::AllProxies).await));
        }
        let mut history = site.history.lock();
        history.add(stats, cached, now);
        reports.iter().for_each(|(reach, keys)| history.note(*reach, keys));
    }
}

impl History {
    /// One figure from each sample, oldest first.
    pub fn series<T>(&self, figure: impl Fn(&Sample) -> T) -> Vec<T> {
        self.samples.iter().map(figure).collect()
    }

    /// How often each kind of failure has occurred in the last few seconds, if at all.
    pub fn failing(&self) -> BTreeMap<&'static str, u64> {
        let total = |kind: usize| self.samples.iter().rev().take(RECENT_SAMPLES).map(|it| it.failures[kind]).sum();
        FAILURES.into_iter().zip((0..).map(total)).filter(|&(_, total)| total > 0).collect()
    }

    /// A key's rate, where it was high enough to be noted.
    pub fn rates(&self, reach: Reach, key: &Key) -> Vec<Option<u64>> {
        let entry = (discriminant(&reach), key.id.clone());
        self.series(|sample| sample.keys.get(&entry).copied())
    }

    /// Adds the keys' rates to the latest sample.
    pub fn note(&mut self, reach: Reach, keys: &[Key]) {
        let Some(sample) = self.samples.back_mut() else { return };
        for key in keys.iter().take(KEYS_PER_SAMPLE - sample.keys.len()) {
            sample.keys.entry((discriminant(&reach), key.id.clone())).or_insert(key.per_second);
        }
    }

    fn add(&mut self, stats: Stats, cached: u64, at: Instant) {
        let (clients, transactions) = (stats.clients(), stats.count(Event::Transaction));
        let all =
            stats.commands.values().fold(Tally::default(), |sum, tally| combine(&sum, tally, u64::saturating_add));
        let throttled = stats.errors.get("THROTTLED").copied().unwrap_or_default();
        let all = Tally { errors: all.errors.saturating_sub(throttled), ..all };
        let failures = FAILURES.map(|code| stats.errors.get(code).copied().unwrap_or_default());
        let new = Reading { at, all, nodes: stats.nodes, failures, throttled, cached, transactions };
        if let Some(old) = &self.last {
            let (span, none) = (at - old.at, Tally::default());
            let node = |(name, tally): (&String, _)| {
                (name.clone(), Traffic::between(old.nodes.get(name).unwrap_or(&none), tally, span))
            };
            if self.samples.len() == SAMPLES {
                self.samples.pop_front();
            }
            let failures = std::array::from_fn(|kind| new.failures[kind].saturating_sub(old.failures[kind]));
            self.samples.push_back(Sample {
                failures,
                failed: rate(failures.iter().sum(), span),
                traffic: Traffic::between(&old.all, &new.all, span),
                throttled: rate(new.throttled.saturating_sub(old.throttled), span),
                cached: rate(new.cached.saturating_sub(old.cached), span),
                transactions: rate(new.transactions.saturating_sub(old.transactions), span),
                clients,
                nodes: new.nodes.iter().map(node).collect(),
                keys: HashMap::new(),
            });
        }
        self.last = Some(new);
    }
}

impl Traffic {
    fn between(old: &Tally, new: &Tally, span: Duration) -> Self {
        // A node's counters start again when it is given a new address.
        let tally = if new.requests() < old.requests() { new.clone() } else { combine(new, old, u64::saturating_sub) };
        Self {
            requests: rate(tally.requests(), span),
            errors: rate(tally.errors, span),
            p50_us: quantile(&tally, 0.5),
            p99_us: quantile(&tally, 0.99),
        }
    }
}

fn combine(one: &Tally, other: &Tally, join: fn(u64, u64) -> u64) -> Tally {
    Tally {
        errors: join(one.errors, other.errors),
        micros: join(one.micros, other.micros),
        buckets: std::array::from_fn(|bucket| join(one.buckets[bucket], other.buckets[bucket])),
    }
}

/// Never zero for something that happened.
fn rate(count: u64, span: Duration) -> u64 {
    ((count as f64 / span.as_secs_f64()).round() as u64).max(count.min(1))
}

/// Takes a bucket's latencies to be spread evenly over it, as Prometheus does.
fn quantile(tally: &Tally, fraction: f64) -> Option<u64> {
    let mut rank = tally.requests() as f64 * fraction;
    for (bucket, &count) in tally.buckets.iter().enumerate() {
        if count > 0 && rank <= count as f64 {
            let low = bucket.checked_sub(1).map_or(0, Tally::bound);
            return Some(low + ((Tally::bound(bucket) - low) as f64 * rank / count as f64) as u64);
        }
        rank -= count as f64;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(counts: &[u64]) -> Tally {
        let mut tally = Tally::default();
        tally.buckets[..counts.len()].copy_from_slice(counts);
        tally
    }

    #[test]
    fn a_periods_figures_leave_out_what_came_before() {
        let traffic = Traffic::between(&tally(&[1000]), &tally(&[1000, 100, 0, 100]), 2 * PERIOD);
        assert_eq!(traffic, Traffic { requests: 100, errors: 0, p50_us: Some(64), p99_us: Some(253) });
    }

    #[test]
    fn an_idle_period_has_no_latency() {
        assert_eq!(Traffic::between(&tally(&[5]), &tally(&[5]), PERIOD), Traffic::default());
    }

    #[test]
    fn counters_that_start_again_count_from_zero() {
        assert_eq!(Traffic::between(&tally(&[500]), &tally(&[7]), PERIOD).requests, 7);
    }

    #[test]
    fn only_the_latest_samples_are_kept() {
        let (mut history, start) = (History::default(), Instant::now());
        for second in 0..=200 {
            history.add(Stats::default(), u64::from(second * second), start + PERIOD * second);
        }
        let cached = history.series(|sample| sample.cached);
        assert_eq!((cached.len(), cached.last()), (SAMPLES, Some(&(200 * 200 - 199 * 199))));
    }
}
