//! Decides when the copy has caught up, how hard to brake writers until it has, and how long to rest after a hold that
//! was cancelled.

use std::time::Duration;

/// So few keys cost about one round trip, and another round cannot do better.
const FEW: usize = 32;

/// Rounds that have stopped shrinking are good enough if they take no more than this part of the hold's budget.
const BUDGET_SHARE: u32 = 25;

const MAX_BRAKE_MS: u64 = 64;

/// With so long between two pages a node hardly feels the cleaning, and no node closes the link as idle.
const MAX_REST: Duration = Duration::from_millis(100);

/// One pass over the keys that had changed.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub keys: usize,
    pub elapsed: Duration,
    /// The keys that changed meanwhile.
    pub left: usize,
}

#[derive(Debug, Default)]
pub struct Pacer {
    brake_ms: u64,
    cancelled_holds: u32,
}

impl Pacer {
    /// The delay for each write to a moving key.
    pub fn brake_ms(&self) -> u64 {
        self.brake_ms
    }

    /// In the first pass the brake only keeps the backlog of changed keys, and so the proxy's memory, from growing.
    pub fn scanned(&mut self, falling_behind: bool) {
        if falling_behind { self.tighten() } else { self.brake_ms = 0 }
    }

    /// Big keys turned up to be copied faster than that was done.
    pub fn outrun(&mut self) {
        self.tighten();
    }

    /// Whether writers keep ahead of the copy though they are slowed a good deal.
    pub fn is_outrun(&self) -> bool {
        self.brake_ms >= MAX_BRAKE_MS / 4
    }

    /// Whether it is time to hold.
    pub fn caught_up(&mut self, round: Round, budget: Duration) -> bool {
        if round.left <= FEW {
            return true;
        }
        if round.left * 4 < round.keys * 3 {
            return false;
        }
        let as_good_as_it_gets = round.elapsed <= budget / BUDGET_SHARE || self.brake_ms == MAX_BRAKE_MS;
        if !as_good_as_it_gets {
            self.tighten();
        }
        as_good_as_it_gets
    }

    /// How long clients are left in peace before the next try: in the long run, twenty times as long as they are held.
    pub fn cancelled(&mut self, held_for: Duration) -> Duration {
        self.brake_ms = 0;
        self.cancelled_holds = self.cancelled_holds.saturating_add(1);
        held_for.saturating_mul(2u32.saturating_pow(self.cancelled_holds - 1).min(20))
    }

    fn tighten(&mut self) {
        self.brake_ms = (self.brake_ms * 4).clamp(1, MAX_BRAKE_MS);
    }
}

/// How long to wait after copying `keys` in `elapsed`, to keep to `rate` keys a second. Zero is no limit.
pub fn throttle(keys: u64, elapsed: Duration, rate: u64) -> Duration {
    Duration::from_micros((keys * 1_000_000).checked_div(rate).unwrap_or(0)).saturating_sub(elapsed)
}

/// How long one of `sources` rests after deleting `keys`, for all of them to keep to `rate`.
pub fn cleaning_rest(keys: u64, sources: u64, rate: u64) -> Duration {
    throttle(keys * sources, Duration::ZERO, rate).min(MAX_REST)
}

/// The time that the rest of `total` takes at the pace so far.
pub fn eta_ms(done: u64, total: u64, elapsed: Duration) -> Option<u64> {
    let left = elapsed.as_millis() * u128::from(total.saturating_sub(done));
    left.checked_div(done.into()).and_then(|eta| eta.try_into().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Duration = Duration::from_millis(250);

    /// Runs rounds against writers that change `per_ms(brake)` keys a millisecond, with a copy that does 100.
    fn converge(pacer: &mut Pacer, per_ms: impl Fn(u64) -> usize) -> Round {
        let mut keys = 100_000;
        for _ in 0..100 {
            let elapsed = Duration::from_micros(200 + keys as u64 * 10);
            let round = Round { keys, elapsed, left: per_ms(pacer.brake_ms()) * elapsed.as_micros() as usize / 1000 };
            if pacer.caught_up(round, BUDGET) {
                return round;
            }
            keys = round.left;
        }
        panic!("the rounds never ended");
    }

    #[test]
    fn shrinking_rounds_end_with_few_keys_and_no_brake() {
        let mut pacer = Pacer::default();
        assert!(converge(&mut pacer, |_| 40).left <= FEW);
        assert_eq!(pacer.brake_ms(), 0);
    }

    #[test]
    fn writers_that_outrun_the_copy_are_braked_no_harder_than_needed() {
        let mut pacer = Pacer::default();
        assert!(converge(&mut pacer, |brake| 200 / (1 + brake as usize)).left <= FEW);
        assert_eq!(pacer.brake_ms(), 4);
    }

    #[test]
    fn writers_that_no_brake_slows_get_a_hold_in_the_end() {
        let mut pacer = Pacer::default();
        converge(&mut pacer, |_| 100);
        assert_eq!(pacer.brake_ms(), MAX_BRAKE_MS);
    }

    #[test]
    fn cancelled_holds_lift_the_brake_and_come_ever_more_rarely() {
        let mut pacer = Pacer::default();
        pacer.scanned(true);
        let rests: Vec<_> = (0..100).map(|_| pacer.cancelled(BUDGET).as_millis()).collect();
        assert_eq!((&rests[..7], rests[99]), (&[250, 500, 1000, 2000, 4000, 5000, 5000][..], 5000));
        assert_eq!(pacer.brake_ms(), 0);
    }

    #[test]
    fn sources_share_the_rate_when_they_clean() {
        let rests = [0, 30_000, 1].map(|rate| cleaning_rest(250, 3, rate));
        assert_eq!(rests, [Duration::ZERO, Duration::from_millis(25), MAX_REST]);
    }

    #[test]
    fn the_copy_rate_is_kept_by_waiting_out_the_difference() {
        assert_eq!(throttle(100, Duration::from_millis(30), 1000), Duration::from_millis(70));
        assert_eq!(throttle(100, Duration::from_millis(30), 0), Duration::ZERO);
        assert_eq!((eta_ms(25, 100, Duration::from_secs(1)), eta_ms(0, 100, BUDGET)), (Some(3000), None));
    }
}
