//! What a tracker holds and has done.

use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

use super::generation::Generation;
use super::{Cap, Count, Decay, Tracker, Window};

/// The state of one generation. The figures on memory and decay are the whole tracker's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The buckets of the table.
    pub buckets: usize,
    /// The most keys that can be held.
    pub capacity: usize,
    /// The keys held.
    pub nodes: usize,
    /// The keys held for each bucket, from 0 to 16.
    pub load_factor: f64,
    /// The bytes that the tracker takes when full. Rotating faster than the window moves adds up to one generation
    /// without its keys.
    pub memory: usize,
    /// The window, if it is on.
    pub window: Option<Window>,
    /// The decay, if it is on.
    pub decay: Option<Decay>,
    /// The cap, if there is one.
    pub cap: Option<Cap>,
    /// The accesses offered, except those that a clamp refused.
    pub touches: u64,
    /// The keys that were given a place.
    pub inserts: u64,
    /// The keys that lost their place to another.
    pub evictions: u64,
    /// The keys that the caller removed.
    pub removes: u64,
    /// The accesses that a clamp refused.
    pub clamps: u64,
    /// The accesses that a sampling cap kept out.
    pub sample_drops: u64,
    /// The decays so far.
    pub decay_runs: u64,
    /// When the last one came due.
    pub last_decay: Option<SystemTime>,
}

/// The rotations of a [`RotatingHotRing`](super::RotatingHotRing).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RotationStats {
    /// The interval, unless it rotates only by hand.
    pub interval: Option<Duration>,
    /// The rotations so far.
    pub rotations: u64,
    /// When the last one was.
    pub last_rotation: Option<SystemTime>,
}

impl<C: Count, const G: usize> Tracker<C, G> {
    /// The state of the generation that takes the touches.
    pub fn stats(&self, now: Instant) -> Stats {
        self.stats_of(0, now)
    }

    fn stats_of(&self, age: usize, now: Instant) -> Stats {
        self.advance(now);
        let clock = self.clock.0.read().clone();
        let cap = self.cap.lock();
        let heap = G * Generation::<C>::heap_bytes(self.key_bytes, clock.marks.slots);
        let mut stats = Stats {
            buckets: self.buckets.len(),
            capacity: self.places(*cap),
            memory: size_of_val(&*self.buckets) + self.buckets.len() * heap,
            window: clock.window,
            decay: clock.decay,
            cap: *cap,
            decay_runs: clock.decay_runs,
            last_decay: clock.last_decay.map(|at| self.wall_time(at)),
            ..Stats::default()
        };
        for index in 0..self.buckets.len() {
            let generation = &self.lock(index).generations[age];
            stats.nodes += generation.taken().count();
            stats.touches = stats.touches.wrapping_add(generation.touches);
            stats.inserts += generation.inserts;
            stats.evictions += generation.evictions;
            stats.removes += generation.removes;
            stats.clamps += generation.clamps;
            stats.sample_drops += generation.sample_drops;
        }
        stats.load_factor = stats.nodes as f64 / stats.buckets as f64;
        stats
    }
}

impl<C: Count> Tracker<C, 2> {
    /// The state of the active generation.
    pub fn active_stats(&self, now: Instant) -> Stats {
        self.stats_of(0, now)
    }

    /// The state of the warm generation.
    pub fn warm_stats(&self, now: Instant) -> Stats {
        self.stats_of(1, now)
    }

    /// The interval, and the rotations so far.
    pub fn rotation_stats(&self, now: Instant) -> RotationStats {
        self.advance(now);
        let clock = self.clock.0.read();
        RotationStats {
            interval: clock.rotation,
            rotations: clock.marks.generation,
            last_rotation: clock.last_rotation.map(|at| self.wall_time(at)),
        }
    }
}
