//! What `ringway top` knows: the latest reading, and the trends that the earlier ones make.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::{Instant, SystemTime};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cli::hotkeys::{HotKey, Ranking};
use crate::error::FAILURES;

/// Enough for a tall terminal.
pub const KEYS: u16 = 100;
const TREND: usize = 60;

pub struct Reading {
    pub at: Instant,
    pub time: SystemTime,
    pub keys: Vec<HotKey>,
    pub nodes: Vec<Node>,
    pub resize: Resize,
    pub in_doubt: Vec<InDoubt>,
    pub totals: Totals,
    pub peers: Vec<Peer>,
    pub audit: Vec<Finding>,
}

/// The reply to `PROXY STATS`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Totals {
    transactions: u64,
    errors: HashMap<String, u64>,
}

/// A row of `PROXY PEERS`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub address: String,
    pub silent: u8,
}

/// A row of `PROXY AUDIT`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub script: Option<String>,
    pub advice: Option<String>,
    /// For a script, the calls that ran in the proxy.
    pub split: u64,
}

/// A row of `PROXY TRANSACTIONS`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InDoubt {
    pub age_ms: u64,
    pub waiting_for: String,
}

/// A row of `PROXY NODES`. Its counts are totals since the proxy started.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub address: String,
    pub share: f64,
    pub status: String,
    pub error: Option<String>,
    pub used_memory: Option<u64>,
    pub max_memory: Option<u64>,
    pub replicas: Vec<IgnoredAny>,
    requests: u64,
    errors: u64,
    total_latency_us: u64,
}

/// The reply to `PROXY STATUS`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resize {
    pub state: String,
    pub epoch: u64,
    pub change: Option<String>,
    pub outcome: Option<String>,
    pub error: Option<String>,
    pub store_error: Option<String>,
    pub keys_copied: u64,
    pub keys_cleaned: u64,
    pub conflicts: u64,
    pub keys_total: u64,
    pub eta_ms: Option<u64>,
}

/// A node's work between the last two readings. Rates are by the second.
#[derive(Default)]
pub struct Load {
    pub requests: u64,
    pub errors: u64,
    pub mean_latency_us: Option<u64>,
    pub trend: Trend,
}

/// Rates, oldest first.
pub type Trend = VecDeque<u64>;

pub struct Model {
    pub address: String,
    pub ranking: Ranking,
    pub is_paused: bool,
    pub shows_whole_names: bool,
    /// When the figures were read.
    pub time: SystemTime,
    /// Why the latest attempt gave no reading.
    pub failure: Option<String>,
    pub keys: Vec<(HotKey, Trend)>,
    pub nodes: Vec<(Node, Option<Load>)>,
    pub resize: Resize,
    /// The oldest first.
    pub in_doubt: Vec<InDoubt>,
    pub peers: Vec<Peer>,
    /// The scripts that have run in the proxy, those with the most calls first.
    pub slow_scripts: Vec<Finding>,
    /// Transactions across nodes, by the second.
    pub transactions: Option<u64>,
    /// The errors since the reading before that are a node's fault, by their codes.
    pub failing: Vec<(&'static str, u64)>,
    totals: Option<Totals>,
    read_at: Option<Instant>,
}

impl Model {
    pub fn new(address: String, ranking: Ranking) -> Self {
        let (keys, nodes, resize, in_doubt, peers, slow_scripts, transactions, failing, totals) = Default::default();
        Self {
            address,
            ranking,
            is_paused: false,
            shows_whole_names: false,
            time: SystemTime::now(),
            failure: None,
            keys,
            nodes,
            resize,
            in_doubt,
            peers,
            slow_scripts,
            transactions,
            failing,
            totals,
            read_at: None,
        }
    }

    pub fn rank(&mut self, ranking: Ranking) -> Ranking {
        if ranking.all != self.ranking.all {
            self.keys.iter_mut().for_each(|(_, trend)| trend.clear());
        }
        (self.ranking, self.is_paused) = (ranking, false);
        ranking
    }

    pub fn update(&mut self, reading: Result<Reading, String>) {
        self.failure = reading.as_ref().err().cloned();
        let Ok(Reading { at, time, keys, nodes, resize, in_doubt, totals, peers, mut audit }) = reading else { return };
        let seconds = self.read_at.replace(at).map_or(0.0, |before| (at - before).as_secs_f64());
        audit.retain(|finding| finding.script.is_some() && finding.split > 0);
        audit.sort_by_key(|finding| Reverse(finding.split));
        (self.resize, self.in_doubt, self.time, self.peers, self.slow_scripts) = (resize, in_doubt, time, peers, audit);
        if let Some(old) = &self.totals {
            let count = totals.transactions.checked_sub(old.transactions);
            self.transactions = count.map(|count| (count as f64 / seconds).ceil() as u64);
            let new = |code| Some((code, totals.errors.get(code)?.checked_sub(*old.errors.get(code)?)?));
            self.failing = FAILURES.into_iter().filter_map(new).filter(|&(_, count)| count > 0).collect();
        }
        self.totals = Some(totals);

        let mut trends: HashMap<_, _> = self.keys.drain(..).map(|(key, trend)| ((key.db, key.name()), trend)).collect();
        self.keys.extend(keys.into_iter().map(|key| {
            let trend = extended(trends.remove(&(key.db, key.name())).unwrap_or_default(), key.per_second);
            (key, trend)
        }));

        let mut before: HashMap<_, _> = self.nodes.drain(..).map(|entry| (entry.0.name.clone(), entry)).collect();
        self.nodes.extend(nodes.into_iter().map(|node| {
            let load = before.remove(&node.name).and_then(|(old, load)| node.load_since(&old, load, seconds));
            (node, load)
        }));
    }
}

impl Node {
    /// `None` if the counts have started again, with the proxy.
    fn load_since(&self, old: &Node, load: Option<Load>, seconds: f64) -> Option<Load> {
        let requests = self.requests.checked_sub(old.requests)?;
        let rate = |count: u64| (count as f64 / seconds).round() as u64;
        Some(Load {
            requests: rate(requests),
            errors: rate(self.errors.saturating_sub(old.errors)),
            mean_latency_us: self.total_latency_us.saturating_sub(old.total_latency_us).checked_div(requests),
            trend: extended(load.unwrap_or_default().trend, rate(requests)),
        })
    }
}

fn extended(mut trend: Trend, rate: u64) -> Trend {
    if trend.len() == TREND {
        trend.pop_front();
    }
    trend.push_back(rate);
    trend
}
