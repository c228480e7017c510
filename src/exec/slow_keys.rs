//! A sample of the keys whose replies from one node were slow.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;

const MAX_SAMPLES: usize = 512;
/// Chance alone hardly puts a key in a sample so often.
const MIN_RECURRENCES: usize = 4;

pub struct SlowKeys {
    /// In microseconds. Out of reach while the sample is full or not wanted.
    slow_after: Cell<u64>,
    checks: RefCell<Vec<u32>>,
}

impl Default for SlowKeys {
    fn default() -> Self {
        Self { slow_after: u64::MAX.into(), checks: RefCell::default() }
    }
}

impl SlowKeys {
    /// `check` stands for the command's first key, and is zero if it has none.
    #[inline]
    pub fn consider(&self, check: u32, micros: u64) {
        if micros > self.slow_after.get() {
            self.add(check);
        }
    }

    /// Returns the keys that recur, the most frequent first, and starts the next sample.
    pub fn take(&self, slow_after: Option<u64>) -> Vec<u32> {
        self.slow_after.set(slow_after.unwrap_or(u64::MAX));
        let mut checks = self.checks.borrow_mut();
        checks.sort_unstable();
        let runs = checks.chunk_by(|one, other| one == other);
        let mut recurring = Vec::from_iter(runs.filter(|run| run.len() >= MIN_RECURRENCES && run[0] != 0));
        recurring.sort_by_key(|run| Reverse(run.len()));
        let recurring = recurring.into_iter().map(|run| run[0]).collect();
        checks.clear();
        recurring
    }

    #[cold]
    fn add(&self, check: u32) {
        let mut checks = self.checks.borrow_mut();
        checks.push(check);
        if checks.len() >= MAX_SAMPLES {
            self.slow_after.set(u64::MAX);
        }
    }
}
