//! The counts that proxies tell each other, and how long ago each was heard.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Row;

/// Each publication is a write that every proxy receives and that stays in etcd's history, so they are few and small.
pub const PUBLISH_EVERY: Duration = Duration::from_secs(2);
/// A proxy that was killed keeps its last digest in the store until its lease lapses, which is much later than this.
const MAX_AGE: Duration = Duration::from_millis(3500);

/// A proxy's counts, as it tells the others of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digest {
    /// Makes each publication differ from the last, even under steady traffic.
    pub serial: u64,
    pub rows: Vec<Row>,
    /// The requests that reached each node in the window.
    pub nodes: BTreeMap<String, u64>,
}

/// The other proxies' digests, by the names of their links. Ages are by this machine's clock, so the others' need not agree with it.
#[derive(Default)]
pub struct PeerDigests(Mutex<BTreeMap<String, (Digest, Instant)>>);

impl Digest {
    pub fn add(&mut self, other: &Digest) {
        for row in &other.rows {
            match self.rows.iter_mut().find(|listed| listed.is_same_key(row)) {
                Some(listed) => listed.add(row),
                None => self.rows.push(row.clone()),
            }
        }
        for (node, &requests) in &other.nodes {
            let sum = self.nodes.entry(node.clone()).or_default();
            *sum = sum.saturating_add(requests);
        }
    }
}

impl PeerDigests {
    /// Takes in all that the store holds now. Call it whenever that changes.
    pub fn update(&self, stored: impl IntoIterator<Item = (String, Digest)>, now: Instant) {
        let mut known = self.0.lock();
        let mut before = std::mem::take(&mut *known);
        for (peer, digest) in stored {
            let unchanged = before.remove(&peer).filter(|(old, _)| *old == digest);
            known.insert(peer, unchanged.unwrap_or((digest, now)));
        }
    }

    /// Adds the digests that are still current to `sum`.
    pub fn add_to(&self, sum: &mut Digest, now: Instant) {
        self.0.lock().values().filter(|(_, heard)| now < *heard + MAX_AGE).for_each(|(digest, _)| sum.add(digest));
    }

    /// Whether this proxy had traffic to report, and has stopped reporting.
    pub fn is_silent(&self, peer: &str, now: Instant) -> bool {
        self.0.lock().get(peer).is_some_and(|(_, heard)| now >= *heard + MAX_AGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_counts_only_while_its_proxy_keeps_publishing() {
        let (peers, start) = (PeerDigests::default(), Instant::now());
        let digest = |serial, requests| Digest { serial, nodes: [("a".into(), requests)].into(), rows: Vec::new() };
        for serial in 0..3 {
            peers.update(
                [("live".into(), digest(serial, 5)), ("dead".into(), digest(0, 70))],
                start + PUBLISH_EVERY * serial as u32,
            );
        }
        let (mut sum, now) = (Digest::default(), start + 2 * PUBLISH_EVERY);
        peers.add_to(&mut sum, now);
        assert_eq!((sum.nodes["a"], peers.is_silent("live", now), peers.is_silent("dead", now)), (5, false, true));
    }
}
