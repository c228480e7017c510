//! How much a copier has done.

use std::iter::Sum;
use std::ops::AddAssign;

use crate::migrate::key::Key;

#[derive(Clone, Debug, Default)]
pub struct Work {
    /// Keys that were copied for the first time.
    pub copied: u64,
    pub recopied: u64,
    pub bytes: u64,
    pub streams_compared: usize,
    /// The size of the biggest key that was copied whole, and the key.
    pub biggest: (u64, Key),
}

impl Work {
    pub fn keys(&self) -> u64 {
        self.copied + self.recopied
    }

    pub(super) fn count(&mut self, key: &Key, bytes: u64, again: bool) {
        *(if again { &mut self.recopied } else { &mut self.copied }) += 1;
        self.bytes += bytes;
        if bytes > self.biggest.0 {
            self.biggest = (bytes, key.clone());
        }
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.copied += other.copied;
        self.recopied += other.recopied;
        self.bytes += other.bytes;
        self.streams_compared += other.streams_compared;
        if other.biggest.0 > self.biggest.0 {
            self.biggest = other.biggest;
        }
    }
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|work| sum += work);
        sum
    }
}
