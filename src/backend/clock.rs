//! A worker's time, which is read once for each batch and not for each request.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub struct Clock {
    started: Instant,
    micros: Cell<u64>,
}

impl Clock {
    pub fn new(started: Instant) -> Self {
        Self { started, micros: Cell::new(0) }
    }

    /// Microseconds since the proxy started, as of this batch.
    #[inline]
    pub fn now(&self) -> u64 {
        self.micros.get()
    }

    /// The time of this batch, which is after its requests arrived.
    pub fn instant(&self) -> Instant {
        self.started + Duration::from_micros(self.now())
    }

    pub fn set(&self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.started);
        self.micros.update(|last| last.max(elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())));
    }
}
