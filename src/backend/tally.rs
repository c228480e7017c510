//! Requests, their errors and their latencies.

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub errors: u64,
    pub micros: u64,
    /// Bucket `i` counts the latencies under [`Tally::bound`]`(i)` that no earlier one counts; the last has the rest.
    pub buckets: [u64; Self::BUCKETS],
}

impl Tally {
    pub const BUCKETS: usize = 19;

    /// In microseconds: from 32, doubling.
    pub const fn bound(bucket: usize) -> u64 {
        32 << bucket
    }

    pub fn requests(&self) -> u64 {
        self.buckets.iter().sum()
    }

    #[inline]
    pub fn add(&mut self, micros: u64, failed: bool) {
        let bucket = (u64::BITS - (micros / Self::bound(0)).leading_zeros()) as usize;
        self.buckets[bucket.min(Self::BUCKETS - 1)] += 1;
        self.micros += micros;
        self.errors += u64::from(failed);
    }

    pub fn subtract(&mut self, earlier: &Self) {
        self.errors = self.errors.saturating_sub(earlier.errors);
        self.micros = self.micros.saturating_sub(earlier.micros);
        self.buckets
            .iter_mut()
            .zip(earlier.buckets)
            .for_each(|(count, earlier)| *count = count.saturating_sub(earlier));
    }

    /// The bound of each bucket that is not empty, with the requests up to it.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        let filled = self.buckets.iter().enumerate().filter(|(_, count)| **count > 0);
        filled.scan(0, |sum, (bucket, count)| {
            *sum += count;
            Some((Self::bound(bucket), *sum))
        })
    }

    pub fn merge(&mut self, other: &Self) {
        self.errors += other.errors;
        self.micros += other.micros;
        self.buckets.iter_mut().zip(other.buckets).for_each(|(sum, count)| *sum += count);
    }
}
