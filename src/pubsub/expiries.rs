//! One `expired` event for each key that moves to another node.
//!
//! During a change both the original and its copy expire, each when its node gets round to it. If only the owner's
//! event counted, none would come where the copy went before the cut-over and the original after it, and two in the
//! opposite case.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// How long after a cut-over a copy may still be waiting for its node to notice that it has expired.
const MAX_LAG: Duration = Duration::from_secs(60);
/// Room for some 40,000 events in one hold. A further one may reach its subscribers twice.
const MAX_TOLD_BYTES: usize = 4 << 20;

/// A database and a key.
pub type Key = (u32, Vec<u8>);

#[derive(Default)]
pub struct Expiries {
    /// Keys whose copy has expired, while the original's node is being made to look at them. With how often.
    awaited: HashMap<Key, usize>,
    /// The messages that told of originals during a hold, when it was too late for their copies to be dropped.
    told: HashSet<Vec<u8>>,
    /// Of all that were added since it was last emptied.
    told_bytes: usize,
    told_until: Option<Instant>,
}

impl Expiries {
    /// A copy has expired. The caller reads the original, which makes that expire, and then calls [`Self::checked`].
    pub fn copy_expired(&mut self, key: Key, message: &[u8]) {
        self.told.remove(message);
        *self.awaited.entry(key).or_default() += 1;
    }

    pub fn checked(&mut self, key: &Key) {
        if self.awaited.get_mut(key).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            self.awaited.remove(key);
        }
    }

    /// Whether a former owner's event is still owed to the subscribers.
    pub fn is_awaited(&self, key: &Key) -> bool {
        self.awaited.contains_key(key)
    }

    pub fn original_expired_in_hold(&mut self, key: &Key, message: &[u8], now: Instant) {
        self.forget_old(now);
        if !self.is_awaited(key) && self.told_bytes + message.len() <= MAX_TOLD_BYTES {
            self.told_bytes += message.len();
            self.told.insert(message.to_vec());
            self.told_until = Some(now + MAX_LAG);
        }
    }

    /// Whether the new owner's event repeats one that the subscribers have had.
    pub fn is_repeat(&mut self, message: &[u8], now: Instant) -> bool {
        self.forget_old(now);
        self.told.remove(message)
    }

    fn forget_old(&mut self, now: Instant) {
        if self.told_until.take_if(|until| *until < now).is_some() {
            (self.told, self.told_bytes) = (HashSet::new(), 0);
        }
    }
}
