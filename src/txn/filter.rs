//! Telling without a lock that a key is not marked.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::target::{Scope, Target};

const SLOTS: usize = 1 << 14;

/// Counts of marks. Only the holder of the table's lock changes them. A worker that reads an old count lets a command
/// in, and the transaction then waits for that command before its marks are in force.
pub struct Filter {
    all: AtomicU32,
    /// Those that cover more than one key.
    wide: AtomicU32,
    by_key: Box<[AtomicU32; SLOTS]>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { all: 0.into(), wide: 0.into(), by_key: Box::new([const { AtomicU32::new(0) }; SLOTS]) }
    }
}

impl Filter {
    #[inline]
    pub fn any(&self) -> bool {
        self.all.load(Relaxed) != 0
    }

    #[inline]
    pub fn may_cover(&self, key_hash: u64) -> bool {
        self.wide.load(Relaxed) != 0 || self.by_key[key_hash as usize % SLOTS].load(Relaxed) != 0
    }

    pub fn count(&self, target: &Target, change: i32) {
        let counter = match target.scope {
            Scope::Record => return,
            Scope::Key => &self.by_key[target.key as usize % SLOTS],
            _ => &self.wide,
        };
        for counter in [counter, &self.all] {
            counter.store(counter.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }
}
