//! Noticing when a key turns hot, and when it cools.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Policy, Row, Verdict};

/// The keys followed at once, which bounds the log. A key past them is noticed only if it outruns all of them.
const ORDINARY_KEYS: usize = 64;
const MAX_KEYS: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Hot(Row),
    Cooled { row: Row, peak_per_second: u64, lasted: Duration },
    Shield(Row, Verdict),
}

#[derive(Default)]
pub struct Episodes {
    keys: BTreeMap<Vec<u8>, Episode>,
}

struct Episode {
    since: Instant,
    peak_per_second: u64,
    announced: bool,
}

impl Episodes {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Hears of a key whose rate has reached the threshold.
    pub fn notice(&mut self, name: &[u8], per_second: u64, now: Instant) {
        let outruns_all = || self.keys.values().all(|episode| per_second / 2 > episode.peak_per_second);
        if !self.keys.contains_key(name) && (self.len() < ORDINARY_KEYS || self.len() < MAX_KEYS && outruns_all()) {
            self.keys.insert(name.to_vec(), Episode { since: now, peak_per_second: per_second, announced: false });
        }
    }

    pub(super) fn events(&mut self, policy: &Policy, now: Instant) -> Vec<Event> {
        let mut events = Vec::new();
        self.keys.retain(|name, episode| {
            let row = policy.row(name, now);
            episode.peak_per_second = episode.peak_per_second.max(row.per_second);
            if !std::mem::replace(&mut episode.announced, true) {
                events.push(Event::Hot(row));
            // At half the threshold, so that a key which hovers around it is logged once.
            } else if row.per_second < policy.settings.threshold.div_ceil(2) {
                let lasted = now.saturating_duration_since(episode.since);
                events.push(Event::Cooled { row, peak_per_second: episode.peak_per_second, lasted });
                return false;
            }
            true
        });
        events
    }
}
