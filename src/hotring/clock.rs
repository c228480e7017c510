//! Turns the time into slots, decays and rotations.

use std::time::Duration;

use super::{Decay, Window};

/// How far the table has moved on. A bucket keeps a copy, and applies the difference when it is next used, so that no
/// call pays for more than its own bucket.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    /// Rises when the window is replaced.
    pub layout: u64,
    /// Zero when there is no window.
    pub slots: u16,
    pub slot: u64,
    pub decayed_bits: u64,
    pub generation: u64,
}

/// All times are nanoseconds since the tracker was built.
#[derive(Clone, Default)]
pub struct Clock {
    pub marks: Marks,
    pub window: Option<Window>,
    pub decay: Option<Decay>,
    pub rotation: Option<Duration>,
    pub decay_runs: u64,
    pub last_decay: Option<u64>,
    pub last_rotation: Option<u64>,
    now: u64,
    slots: Schedule,
    decays: Schedule,
    rotations: Schedule,
}

impl Clock {
    /// Moves to `now`, and returns the bits of decay that came due on the way.
    pub fn advance(&mut self, now: u64) -> u32 {
        self.now = self.now.max(now);
        self.marks.slot += self.slots.due(self.now);

        let rotations = self.rotations.due(self.now);
        if rotations > 0 {
            self.marks.generation += rotations;
            self.last_rotation = Some(self.rotations.last);
        }

        let runs = self.decays.due(self.now);
        let Some(decay) = self.decay.filter(|_| runs > 0) else { return 0 };
        let bits = runs.saturating_mul(decay.shift.into()).min(64);
        self.marks.decayed_bits += bits;
        self.decay_runs += runs;
        self.last_decay = Some(self.decays.last);
        bits as u32
    }

    /// The time before which `advance` has nothing to do.
    pub fn deadline(&self) -> u64 {
        self.slots.next().min(self.decays.next()).min(self.rotations.next())
    }

    pub fn set_window(&mut self, window: Option<Window>) {
        if window != self.window {
            self.window = window;
            self.slots = Schedule::new(window.map(Window::slot), self.now);
            self.marks.layout += 1;
            self.marks.slots = window.map_or(0, Window::slots);
        }
    }

    pub fn set_decay(&mut self, decay: Option<Decay>) {
        if decay != self.decay {
            self.decay = decay;
            self.decays = Schedule::new(decay.map(Decay::interval), self.now);
        }
    }

    pub fn set_rotation(&mut self, interval: Option<Duration>) {
        let interval = interval.filter(|interval| !interval.is_zero());
        if interval != self.rotation {
            self.rotation = interval;
            self.rotations = Schedule::new(interval, self.now);
        }
    }

    pub fn rotate(&mut self) {
        self.marks.generation += 1;
        self.last_rotation = Some(self.now);
        self.rotations.last = self.now;
    }

    pub fn position(&self, now: u64) -> Position {
        match self.window {
            Some(window) => {
                let elapsed = Duration::from_nanos(now.max(self.now) - self.slots.last);
                Position { slot: window.slot, elapsed }
            }
            None => Position::default(),
        }
    }
}

/// Where the time stands in the current slot.
#[derive(Clone, Copy, Default)]
pub struct Position {
    slot: Duration,
    elapsed: Duration,
}

impl Position {
    /// The time since the start of the slot that is `age` before the current one.
    pub fn since(self, age: usize) -> Duration {
        self.slot.saturating_mul(age as u32).saturating_add(self.elapsed)
    }
}

#[derive(Clone, Copy, Default)]
struct Schedule {
    /// Zero for never.
    every: u64,
    last: u64,
}

impl Schedule {
    fn new(every: Option<Duration>, now: u64) -> Self {
        Schedule { every: every.map_or(0, nanos), last: now }
    }

    fn next(self) -> u64 {
        if self.every == 0 { u64::MAX } else { self.last.saturating_add(self.every) }
    }

    fn due(&mut self, now: u64) -> u64 {
        let runs = (now - self.last).checked_div(self.every).unwrap_or(0);
        self.last += runs * self.every;
        runs
    }
}

#[inline]
pub fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}
