//! The hot-key report.

use std::time::{Duration, Instant};

use serde::{Deserialize, Deserializer, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Access, CacheStats, Evidence, HotKeys, Policy, Suspect};
use crate::hotring::{self, Count, RotationStats};
use crate::ring::Ring;
use crate::text::key_name;

/// The bytes of a key that the report can show.
const MAX_KEY_BYTES: usize = 256;
/// Of a longer key it also keeps this many from the end, where keys usually differ.
const ENDING_BYTES: usize = 24;
/// The longest name under which the tracker knows a key.
pub const MAX_NAME_BYTES: usize = MAX_KEY_BYTES + ENDING_BYTES + 36;

/// The traffic of one key. Clamped, cached and shielded commands are among its reads and writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub reads: u64,
    pub writes: u64,
    pub bytes: u64,
    pub clamped: u64,
    pub cached: u64,
    pub shielded: u64,
    pub shared: u64,
}

impl Count for Tally {
    fn hits(&self) -> u64 {
        self.reads.saturating_add(self.writes)
    }

    fn combine(self, other: Self, f: impl Fn(u64, u64) -> u64) -> Self {
        Tally {
            reads: f(self.reads, other.reads),
            writes: f(self.writes, other.writes),
            bytes: f(self.bytes, other.bytes),
            clamped: f(self.clamped, other.clamped),
            cached: f(self.cached, other.cached),
            shielded: f(self.shielded, other.shielded),
            shared: f(self.shared, other.shared),
        }
    }

    /// A kibibyte weighs as much as a command, so that a big key read at a modest rate keeps its place.
    fn weight(&self) -> u64 {
        let has_any = self.bytes | self.clamped | self.cached | self.shared != 0;
        self.hits().saturating_add(self.bytes / 1024).saturating_add(self.shielded).max(has_any.into())
    }
}

/// Writes the tracker's name for a key: the key, then its database. A long key is cut, and followed by its ending, its
/// length and its hash, which keep it apart from others that start the same, and by its place on the ring.
pub fn write_name(name: &mut Vec<u8>, db: u32, key: &[u8], place: impl FnOnce() -> u128) {
    name.clear();
    name.extend_from_slice(&key[..key.len().min(MAX_KEY_BYTES)]);
    if key.len() > MAX_KEY_BYTES {
        name.extend_from_slice(&key[key.len() - ENDING_BYTES..]);
        name.extend_from_slice(&(key.len() as u64).to_le_bytes());
        name.extend_from_slice(&xxh3_64(key).to_le_bytes());
        name.extend_from_slice(&place().to_le_bytes());
    }
    name.extend_from_slice(&db.to_le_bytes());
}

/// The key in a name, or its start.
pub fn key_in(name: &[u8]) -> &[u8] {
    &name[..name.len().saturating_sub(size_of::<u32>()).min(MAX_KEY_BYTES)]
}

/// What the report is sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Rate,
    Bytes,
    /// The decayed count, which remembers keys that have left the window.
    LongTerm,
}

/// One key of the report. Counts cover the window, and rates the part of it since the key first shows there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The key, or its first 256 bytes. It is serialised as a string if it is UTF-8, and else as an array of bytes.
    #[serde(serialize_with = "hotring::text_or_bytes", deserialize_with = "read_key")]
    pub key: Vec<u8>,
    pub key_length: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<Cut>,
    pub db: u32,
    pub per_second: u64,
    pub reads: u64,
    pub writes: u64,
    pub bytes_per_second: u64,
    pub clamped: u64,
    pub cached: u64,
    /// The commands that waited in the shield, and the reads that joined another there.
    #[serde(default)]
    pub shielded: u64,
    #[serde(default)]
    pub shared: u64,
    /// The shield is acting on it now.
    #[serde(default)]
    pub is_under_shield: bool,
    pub long_term: u64,
    #[serde(default)]
    pub lately: Lately,
}

/// What tells a key that was cut from others that start the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    ending: Vec<u8>,
    hash: u64,
    #[serde(default)]
    place: [u8; 16],
}

/// The commands of the last few seconds, for a key under a clamp. The window would still show a clamp that was lifted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lately {
    commands: u64,
    clamped: u64,
}

/// The commands a second that clamps allow a key, by scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub all: Option<u32>,
    pub reads: Option<u32>,
    pub writes: Option<u32>,
}

impl Limits {
    pub fn strictest(self) -> Option<u32> {
        [self.all, self.reads, self.writes].into_iter().flatten().min()
    }
}

impl Row {
    /// The hash of its token.
    pub fn place(&self, ring: &Ring) -> u128 {
        self.cut
            .as_ref()
            .map_or_else(|| ring.hash(ring.token(self.db, &self.key)), |cut| u128::from_le_bytes(cut.place))
    }

    /// The index of its node.
    pub fn node(&self, ring: &Ring) -> usize {
        ring.owner_at(self.place(ring))
    }

    pub fn is_same_key(&self, other: &Row) -> bool {
        (self.db, &self.key, &self.cut) == (other.db, &other.key, &other.cut)
    }

    /// The key as people are shown it. No two keys have one name.
    pub fn name(&self) -> String {
        let Some(Cut { ending, hash, .. }) = &self.cut else { return key_name(&self.key) };
        // The start and the ending overlap in a key that is only just too long.
        let ending = &ending[(self.key.len() + ending.len()).saturating_sub(self.key_length).min(ending.len())..];
        format!("{}…{} ({} bytes, #{:08x})", key_name(&self.key), key_name(ending), self.key_length, hash >> 32)
    }

    /// The part of the key's commands, from 0 to 1, that its clamps have refused in the last few seconds.
    pub fn throttled(&self) -> f64 {
        let Lately { commands, clamped } = self.lately;
        (1000.0 * clamped as f64 / commands.max(clamped).max(1) as f64).ceil() / 1000.0
    }

    /// Cuts a list down to `count`, at the expense of the last keys that are not under the shield.
    pub fn keep_first(rows: &mut Vec<Row>, count: usize) {
        let mut room = count.saturating_sub(rows.iter().filter(|row| row.is_under_shield).count());
        rows.retain(|row| row.is_under_shield || room.checked_sub(1).map(|left| room = left).is_some());
        rows.truncate(count);
    }

    pub fn score(&self, order: Order) -> u64 {
        match order {
            Order::Rate => self.per_second,
            Order::Bytes => self.bytes_per_second,
            Order::LongTerm => self.long_term,
        }
    }

    /// The key's part, from 0 to 1 in steps of a thousandth, of the requests that reached its node in the window.
    pub fn share_of(&self, requests: u64) -> f64 {
        let forwarded = [self.clamped, self.cached, self.shared]
            .into_iter()
            .fold(self.reads.saturating_add(self.writes), u64::saturating_sub);
        (1000.0 * forwarded as f64 / requests.max(forwarded).max(1) as f64).round() / 1000.0
    }

    /// Adds another proxy's figures for the same key.
    pub fn add(&mut self, other: &Row) {
        for (sum, more) in [
            (&mut self.per_second, other.per_second),
            (&mut self.reads, other.reads),
            (&mut self.writes, other.writes),
            (&mut self.bytes_per_second, other.bytes_per_second),
            (&mut self.clamped, other.clamped),
            (&mut self.cached, other.cached),
            (&mut self.shielded, other.shielded),
            (&mut self.shared, other.shared),
            (&mut self.long_term, other.long_term),
            (&mut self.lately.commands, other.lately.commands),
            (&mut self.lately.clamped, other.lately.clamped),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.is_under_shield |= other.is_under_shield;
    }

    pub(super) fn new(name: &[u8], count: Tally, long_term: Tally, span: Duration) -> Row {
        let (named, db) = name.split_last_chunk().map_or((name, 0), |(named, db)| (named, u32::from_le_bytes(*db)));
        let (key, rest) = named.split_at(named.len().min(MAX_KEY_BYTES));
        let (ending, numbers) = rest.split_at(rest.len().min(ENDING_BYTES));
        let number = |index: usize| numbers.as_chunks().0.get(index).copied().map(u64::from_le_bytes);
        Row {
            key: key.to_vec(),
            key_length: number(0).map_or(key.len(), |length| length as usize),
            cut: number(1).map(|hash| Cut {
                ending: ending.to_vec(),
                hash,
                place: numbers.last_chunk().copied().unwrap_or_default(),
            }),
            db,
            lately: Lately::default(),
            per_second: per_second(count.hits(), span),
            reads: count.reads,
            writes: count.writes,
            bytes_per_second: per_second(count.bytes, span),
            clamped: count.clamped,
            cached: count.cached,
            shielded: count.shielded,
            shared: count.shared,
            is_under_shield: false,
            long_term: long_term.hits(),
        }
    }
}

fn read_key<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Key {
        Text(String),
        Bytes(Vec<u8>),
    }
    Ok(match Key::deserialize(deserializer)? {
        Key::Text(text) => text.into(),
        Key::Bytes(bytes) => bytes,
    })
}

/// A burst is spread over a second at least, or three commands in a row would read as thousands a second.
const MIN_SPAN: Duration = Duration::from_secs(1);

/// Fine enough to rank keys that are touched less than once a second.
fn per_hour(count: u64, span: Duration) -> u64 {
    count.saturating_mul(3_600_000).div_ceil(span.max(MIN_SPAN).as_millis() as u64)
}

pub fn per_second(count: u64, span: Duration) -> u64 {
    per_hour(count, span).div_ceil(3600)
}

/// The state of the tracker, the clamps and the cache.
#[derive(Clone, Debug, Serialize)]
pub struct Stats {
    pub active: hotring::Stats,
    pub warm: hotring::Stats,
    pub rotation: RotationStats,
    /// The keys that have been logged as hot and have not cooled.
    pub hot_keys: usize,
    /// The keys that clamps are counting now.
    pub clamp_keys: usize,
    /// The commands and transactions that clamps refused.
    pub throttled: u64,
    /// The times that a key passed uncounted, because `clamp_keys` others were being counted.
    pub clamp_overflows: u64,
    pub cache: CacheStats,
    /// The keys under the shield now, the commands that have waited there, and the reads that have joined another.
    pub shielded_keys: usize,
    pub shielded: u64,
    pub shared: u64,
}

impl Policy {
    pub(super) fn row(&self, name: &[u8], now: Instant) -> Row {
        let reading = self.tracker.reading(name, now);
        Row::new(name, reading.count, reading.long_term, reading.span)
    }
}

impl HotKeys {
    /// The first `n` keys in `order`, among those that the workers have handed over. Those under the shield are
    /// always among them.
    pub fn report(&self, n: usize, order: Order, now: Instant) -> Vec<Row> {
        let policy = self.policy.load();
        let items = policy.tracker.top_by(n, now, |reading| match order {
            Order::Rate => per_hour(reading.count.hits(), reading.span),
            Order::Bytes => per_hour(reading.count.bytes, reading.span),
            Order::LongTerm => reading.long_term.hits(),
        });
        let row = |item: hotring::Item<Tally>| {
            let lately = policy.lately.reading(&item.key, now).count;
            let lately = Lately { commands: lately.hits(), clamped: lately.clamped };
            Row { lately, ..Row::new(&item.key, item.count, item.long_term, item.span) }
        };
        let mut rows = Vec::from_iter(items.into_iter().map(row));
        for suspect in self.shield.suspects().iter().filter(|suspect| suspect.is_shielded()) {
            let Some(shielded) = suspect.name.get().map(|name| policy.row(name, now)) else { continue };
            match rows.iter_mut().find(|row| row.is_same_key(&shielded)) {
                Some(row) => row.is_under_shield = true,
                None => rows.push(Row { is_under_shield: true, ..shielded }),
            }
        }
        Row::keep_first(&mut rows, n);
        rows
    }

    /// Takes in what a worker has seen of a suspect.
    pub fn hear(&self, suspect: &Suspect, evidence: Evidence, now: Instant) {
        self.shield.hear(suspect, evidence);
        let (policy, tally) =
            (self.policy.load(), Tally { shielded: evidence.waited, shared: evidence.shared, ..Tally::default() });
        if let Some(name) = suspect.name.get().filter(|_| policy.settings.track && tally.weight() > 0) {
            policy.tracker.add(name, tally, now);
        }
    }

    /// Counts requests that reached a node.
    pub fn count_requests(&self, node: &str, requests: u64, now: Instant) {
        self.policy.load().nodes.add(node, requests, now);
    }

    /// The requests that reached a node in the window.
    pub fn requests(&self, node: &str, now: Instant) -> u64 {
        self.policy.load().nodes.frequency(node, now)
    }

    /// The strictest clamp of each scope on a key.
    pub fn limits(&self, key: &[u8]) -> Limits {
        let rules = &self.policy.load().rules;
        let [[all, reads], [_, writes]] =
            [Access::Read, Access::Write].map(|access| rules.limits(key, access).map(|rule| Some(rule?.per_second)));
        Limits { all, reads, writes }
    }

    pub fn stats(&self, now: Instant) -> Stats {
        let policy = self.policy.load();
        let clamp_counters = self.clamp_counters.totals();
        let [shielded, shared] = self.shield.totals();
        Stats {
            shielded_keys: self.shield.suspects().iter().filter(|suspect| suspect.is_shielded()).count(),
            shielded,
            shared,
            active: policy.tracker.active_stats(now),
            warm: policy.tracker.warm_stats(now),
            rotation: policy.tracker.rotation_stats(now),
            hot_keys: self.episodes.lock().len(),
            clamp_keys: clamp_counters.keys,
            throttled: clamp_counters.refusals,
            clamp_overflows: clamp_counters.overflows,
            cache: policy.cache.as_ref().map(|cache| cache.stats()).unwrap_or_default(),
        }
    }
}
