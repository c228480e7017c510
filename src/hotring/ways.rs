//! Which places of a bucket are taken, and which key gives way to the next.

/// The places in a bucket.
pub const WAYS: usize = 16;

const LOW_BITS: u128 = u128::from_le_bytes([0x7f; WAYS]);

/// A byte of each key's hash, and the credit that defends its place.
///
/// Replacement is Space-Saving (Metwally, Agrawal and El Abbadi) on the credits alone, so that counts stay exact. A
/// credit stops at 255, which bounds how long a key that has cooled can hold out.
#[derive(Clone, Copy, Default)]
pub struct Ways {
    /// Zero marks a free place.
    tags: [u8; WAYS],
    credits: [u8; WAYS],
}

impl Ways {
    /// The places that may hold the key with this hash.
    #[inline]
    pub fn candidates(&self, hash: u64) -> Places {
        Places::holding(self.tags, tag(hash))
    }

    pub fn taken(&self) -> Places {
        Places(Places::holding(self.tags, 0).0 ^ !LOW_BITS)
    }

    /// A free place among the first `width`.
    #[inline]
    pub fn free(&self, width: usize) -> Option<usize> {
        Places::holding(self.tags, 0).next().filter(|&way| way < width)
    }

    /// Picks the weakest of the first `width` places, and charges its credit to all the others.
    #[inline]
    pub fn evict(&mut self, width: usize) -> usize {
        let beyond = u128::MAX.checked_shl(8 * width as u32).unwrap_or(0);
        let credits = (u128::from_le_bytes(self.credits) | beyond).to_le_bytes();
        if let Some(way) = Places::holding(credits, 0).next() {
            return way;
        }
        let least = credits.into_iter().fold(u8::MAX, u8::min);
        self.credits = self.credits.map(|credit| credit.saturating_sub(least));
        Places::holding(credits, least).next().unwrap_or(0)
    }

    #[inline]
    pub fn take(&mut self, way: usize, hash: u64) {
        self.tags[way] = tag(hash);
        self.credits[way] = 0;
    }

    pub fn release(&mut self, way: usize) {
        self.tags[way] = 0;
        self.credits[way] = 0;
    }

    #[inline]
    pub fn reward(&mut self, way: usize, weight: u64) {
        self.credits[way] = self.credits[way].saturating_add(saturate(weight));
    }

    pub fn limit_credit(&mut self, way: usize, weight: u64) {
        self.credits[way] = self.credits[way].min(saturate(weight));
    }

    pub fn halve_credits(&mut self) {
        self.credits = self.credits.map(|credit| credit / 2);
    }
}

#[inline]
fn tag(hash: u64) -> u8 {
    (hash as u8).max(1)
}

#[inline]
fn saturate(weight: u64) -> u8 {
    u8::try_from(weight).unwrap_or(u8::MAX)
}

/// A set of places, as the top bit of one byte each.
pub struct Places(u128);

impl Places {
    #[inline]
    fn holding(bytes: [u8; WAYS], wanted: u8) -> Places {
        let difference = u128::from_le_bytes(bytes) ^ u128::from_le_bytes([wanted; WAYS]);
        Places(!(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS))
    }

    /// [`WAYS`] if there is none.
    #[inline]
    pub fn first_or_past(&self) -> usize {
        self.0.trailing_zeros() as usize / 8
    }
}

impl Iterator for Places {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let way = self.first_or_past();
        self.0 &= self.0 - 1;
        Some(way)
    }
}
