//! Whether a worker gains by letting requests gather, which is when many clients are sending.

use std::cell::Cell;

/// In microseconds.
const PERIOD: u64 = 16_384;
/// So many clients must have sent something in this period or in the last.
const MANY: u32 = 8;

#[derive(Default)]
pub struct Bustle {
    period: Cell<u64>,
    /// Those of this period and of the one before.
    clients: Cell<[u32; 2]>,
    /// The shield leaves a node so little to do that it would idle while the worker waits.
    pub is_shielding: Cell<bool>,
}

impl Bustle {
    /// Notes requests from a client whose last ones came at `before`.
    #[inline]
    pub fn note(&self, before: u64, now: u64) {
        self.move_to(now);
        self.clients.update(|[present, last]| [present + u32::from(before / PERIOD != now / PERIOD), last]);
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
    pub fn is_busy(&self) -> bool {
        self.clients.get().iter().any(|&clients| clients >= MANY) && !self.is_shielding.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_many_clients_and_ends_with_them() {
        let (bustle, mut active_at) = (Bustle::default(), [0; MANY as usize]);
        let mut is_busy_after = |period: u64, clients: usize| {
            for burst in 0..100 {
                let now = period * PERIOD + burst as u64;
                bustle.note(std::mem::replace(&mut active_at[burst % clients], now), now);
            }
            bustle.is_busy()
        };
        let verdicts = [(1, 7), (2, 8), (3, 1), (4, 1), (5, 8), (7, 1)].map(|(at, clients)| is_busy_after(at, clients));
        assert_eq!(verdicts, [false, true, true, false, true, false]);
    }
}
