//! How many clients are sending, which tells a worker whether it gains by letting requests gather.

use std::cell::Cell;

/// In microseconds.
const PERIOD: u64 = 16_384;

#[derive(Default)]
pub struct Bustle {
    period: Cell<u64>,
    /// Those of this period and of the one before.
    clients: Cell<[usize; 2]>,
    /// The shield leaves a node so little to do that it would idle while the worker rests.
    pub is_shielding: Cell<bool>,
}

impl Bustle {
    /// Notes requests from a client whose last ones came at `before`.
    #[inline]
    pub fn note(&self, before: u64, now: u64) {
        self.move_to(now);
        self.clients.update(|[present, last]| [present + usize::from(before / PERIOD != now / PERIOD), last]);
    }

    #[inline]
    pub fn move_to(&self, now: u64) {
        match (now / PERIOD).abs_diff(self.period.replace(now / PERIOD)) {
            0 => {}
            1 => self.clients.update(|[present, _]| [0, present]),
            _ => self.clients.set([0; 2]),
        }
    }

    #[inline]
    pub fn clients(&self) -> usize {
        let [present, last] = self.clients.get();
        if self.is_shielding.get() { 0 } else { present.max(last) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_counts_once_and_for_two_periods() {
        let (bustle, mut active_at) = (Bustle::default(), [0; 8]);
        let mut count_after = |period: u64, clients: usize| {
            for burst in 0..100 {
                let now = period * PERIOD + burst as u64;
                bustle.note(std::mem::replace(&mut active_at[burst % clients], now), now);
            }
            bustle.clients()
        };
        let counts = [(1, 7), (2, 8), (3, 1), (4, 1), (5, 8), (7, 1)].map(|(at, clients)| count_after(at, clients));
        assert_eq!(counts, [7, 8, 8, 1, 8, 1]);
    }
}
