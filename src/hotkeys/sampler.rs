//! Which of the keys that a worker's counter does not know get into it.
//!
//! Each key that enters is a write to the shared tracker later, which costs several cache misses. So all enter while
//! they are few, and in a flood a fixed number is drawn at random. A key's chance then grows with its share of the
//! traffic, and once in it is counted exactly.

/// A period with more unknown keys than this makes the next one a flood.
const FLOOD: u32 = 2048;
/// The keys that enter unasked at the start of a calm period, and of a flood, which may just have ended.
const FREE_WHEN_CALM: u32 = 4096;
const FREE_IN_A_FLOOD: u32 = 32;
/// The keys drawn in each period of a flood. One with 0.1% of the traffic gets 15 chances a second.
const DRAWN: u32 = 1536;
/// One key in this many enters once a period has had more than was planned for.
const SURGE_ODDS: u32 = 64;

pub struct Sampler {
    flooded: bool,
    free: u32,
    odds: u32,
    /// The unknown keys to turn away before the next one enters.
    skip: u32,
    admitted: u32,
    turned_away: u32,
    random: fastrand::Rng,
}

impl Default for Sampler {
    fn default() -> Self {
        let random = fastrand::Rng::new();
        Sampler { flooded: false, free: FREE_WHEN_CALM, odds: SURGE_ODDS, skip: 0, admitted: 0, turned_away: 0, random }
    }
}

impl Sampler {
    /// Whether the last period had too many unknown keys to count them all.
    pub fn is_flooded(&self) -> bool {
        self.flooded
    }

    #[inline]
    pub fn turns_away(&mut self) -> bool {
        let turned = self.skip > 0;
        self.skip -= u32::from(turned);
        turned
    }

    pub fn admitted(&mut self) {
        self.admitted = self.admitted.saturating_add(1);
        self.free = self.free.saturating_sub(1);
        if self.free == 0 && self.skip == 0 {
            let odds = if self.admitted > FREE_WHEN_CALM { self.odds.max(SURGE_ODDS) } else { self.odds };
            // A fixed stride could fall in step with the traffic and never land on the hot key.
            self.skip = self.random.u32(..2 * odds - 1);
            self.turned_away = self.turned_away.saturating_add(self.skip);
        }
    }

    pub fn next_period(&mut self) {
        let unknown = self.admitted.saturating_add(self.turned_away.saturating_sub(self.skip));
        self.flooded = unknown > FLOOD;
        (self.free, self.odds) = if self.flooded {
            (FREE_IN_A_FLOOD, unknown.saturating_add(DRAWN / 2) / DRAWN)
        } else {
            (FREE_WHEN_CALM, SURGE_ODDS)
        };
        (self.skip, self.admitted, self.turned_away) = (0, 0, 0);
    }
}
