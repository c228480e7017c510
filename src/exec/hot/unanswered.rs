//! The reads of cached keys that are on their way to a node.

use std::hash::BuildHasher;

/// How many reads each client has in flight for each key that the cache covers, overstated where hashes collide.
///
/// A read on its way to the node may yet return a newer value than the cache has now. A later read of that key by the
/// same client must wait for it, or the client would see time go backwards.
#[derive(Default)]
pub struct Unanswered {
    hasher: foldhash::fast::RandomState,
    /// Allocated on first use.
    counts: Vec<u32>,
}

impl Unanswered {
    pub fn enter(&mut self, client: u64, key: &[u8]) -> u16 {
        self.counts.resize(1 << u16::BITS, 0);
        let place = self.hasher.hash_one((client, key)) as u16;
        self.counts[usize::from(place)] += 1;
        place
    }

    pub fn leave(&mut self, place: u16) {
        self.counts[usize::from(place)] -= 1;
    }

    pub fn is_alone(&self, place: u16) -> bool {
        self.counts[usize::from(place)] == 1
    }
}
