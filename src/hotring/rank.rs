//! Listing the hottest keys.

use std::time::{Duration, Instant, SystemTime};

use serde::{Serialize, Serializer};

use super::count::{larger, sum};
use super::{Count, Reading, Tracker};

/// A key in a ranking. The counts are those of a [`Reading`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Item<C = u64> {
    /// The key, or as much of its start as the tracker keeps. It is serialised as a string if it is UTF-8.
    #[serde(serialize_with = "text_or_bytes")]
    pub key: Vec<u8>,
    /// The length of the whole key.
    pub key_len: usize,
    /// The count in the window, or the long-term count if there is no window.
    pub count: C,
    /// The count since the key entered the table, less what decay has taken.
    pub long_term: C,
    /// The time that `count` covers, or zero if there is no window.
    pub span: Duration,
}

/// A ranking, and when it was taken.
///
/// ```
/// use std::time::Instant;
/// use ringway::hotring::HotRing;
///
/// let now = Instant::now();
/// let ring = HotRing::new(now);
/// ring.touch("home", now);
///
/// let json = serde_json::to_value(ring.snapshot_top_n(10, now)).unwrap();
/// assert_eq!(json["items"][0]["key"], "home");
/// assert_eq!(json["items"][0]["count"], 1);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Snapshot<C = u64> {
    /// The wall-clock time when the tracker was built, plus the time that it has been given since.
    pub taken_at: SystemTime,
    /// The keys, hottest first.
    pub items: Vec<Item<C>>,
}

impl<C: Count, const G: usize> Tracker<C, G> {
    /// The `n` hottest keys: by count, descending, then by key. Two generations' counts are summed, and keys whose
    /// count is zero are left out.
    pub fn top_n(&self, n: usize, now: Instant) -> Vec<Item<C>> {
        self.rank(n, 1, now, sum, hits)
    }

    /// The keys whose count is `threshold` or more, as [`top_n`](Self::top_n) lists them.
    pub fn keys_above(&self, threshold: u64, now: Instant) -> Vec<Item<C>> {
        self.rank(usize::MAX, threshold, now, sum, hits)
    }

    /// The `n` keys with the highest `score` above zero, such as the long-term count or a rate. `score` runs under a
    /// bucket's lock, so it must not call the tracker.
    pub fn top_by(&self, n: usize, now: Instant, score: impl Fn(&Reading<C>) -> u64) -> Vec<Item<C>> {
        self.rank(n, 1, now, sum, score)
    }

    /// [`top_n`](Self::top_n), with a timestamp.
    pub fn snapshot_top_n(&self, n: usize, now: Instant) -> Snapshot<C> {
        self.stamp(self.top_n(n, now), now)
    }

    /// [`keys_above`](Self::keys_above), with a timestamp.
    pub fn snapshot_keys_above(&self, threshold: u64, now: Instant) -> Snapshot<C> {
        self.stamp(self.keys_above(threshold, now), now)
    }

    fn stamp(&self, items: Vec<Item<C>>, now: Instant) -> Snapshot<C> {
        Snapshot { taken_at: self.wall_time(self.elapsed(now)), items }
    }

    pub(super) fn wall_time(&self, elapsed: u64) -> SystemTime {
        self.wall_origin + Duration::from_nanos(elapsed)
    }

    fn rank(
        &self,
        n: usize,
        least: u64,
        now: Instant,
        merge: fn(C, C) -> C,
        score: impl Fn(&Reading<C>) -> u64,
    ) -> Vec<Item<C>> {
        self.advance(now);
        let position = self.position(now);
        // A change of cap moves keys between buckets, where a scan could meet them twice.
        let _layout = self.cap.lock();

        let mut least = least.max(1);
        let mut best = Vec::new();
        for index in 0..self.buckets.len() {
            let bucket = self.lock(index);
            for (identity, name) in bucket.keys() {
                let reading = bucket.reading(identity.hash, position, merge);
                let score = score(&reading);
                if score >= least {
                    let Reading { count, long_term, span } = reading;
                    let key_len = identity.len as usize;
                    best.push((score, Item { key: name.to_vec(), key_len, count, long_term, span }));
                }
            }
            drop(bucket);
            if best.len() / 2 > n {
                keep_best(&mut best, n);
                least = best.last().map_or(u64::MAX, |(score, _)| *score);
            }
        }
        keep_best(&mut best, n);
        best.into_iter().map(|(_, item)| item).collect()
    }
}

impl<C: Count> Tracker<C, 2> {
    /// [`top_n`](Self::top_n) by the larger of the two generations' counts.
    pub fn top_n_max(&self, n: usize, now: Instant) -> Vec<Item<C>> {
        self.rank(n, 1, now, larger, hits)
    }

    /// [`keys_above`](Self::keys_above) by the larger of the two generations' counts.
    pub fn keys_above_max(&self, threshold: u64, now: Instant) -> Vec<Item<C>> {
        self.rank(usize::MAX, threshold, now, larger, hits)
    }

    /// [`top_n_max`](Self::top_n_max), with a timestamp.
    pub fn snapshot_top_n_max(&self, n: usize, now: Instant) -> Snapshot<C> {
        self.stamp(self.top_n_max(n, now), now)
    }

    /// [`keys_above_max`](Self::keys_above_max), with a timestamp.
    pub fn snapshot_keys_above_max(&self, threshold: u64, now: Instant) -> Snapshot<C> {
        self.stamp(self.keys_above_max(threshold, now), now)
    }
}

fn hits<C: Count>(reading: &Reading<C>) -> u64 {
    reading.count.hits()
}

fn keep_best<C>(items: &mut Vec<(u64, Item<C>)>, n: usize) {
    items.sort_by(|(a_score, a), (b_score, b)| b_score.cmp(a_score).then_with(|| a.key.cmp(&b.key)));
    items.truncate(n);
}

pub(crate) fn text_or_bytes<S: Serializer>(key: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match str::from_utf8(key) {
        Ok(text) => serializer.serialize_str(text),
        Err(_) => serializer.serialize_bytes(key),
    }
}
