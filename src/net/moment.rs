//! Time for leases, and the time of day.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime};

/// A time by both clocks: the steady one stops while the machine is suspended, and the wall clock can be set back.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub steady: Instant,
    wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self { steady: Instant::now(), wall: SystemTime::now() }
    }

    /// Whether neither clock has reached it.
    pub fn is_ahead(self) -> bool {
        Instant::now() < self.steady && SystemTime::now() < self.wall
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self { steady: self.steady + time, wall: self.wall + time }
    }
}

/// Since 1970.
pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_clock_ends_a_lease() {
        let (now, later) = (Moment::now(), Moment::now() + Duration::from_secs(3600));
        assert!(later.is_ahead());
        assert!(!Moment { wall: now.wall - Duration::from_secs(1), ..later }.is_ahead());
        assert!(!Moment { steady: now.steady, ..later }.is_ahead());
    }
}
