//! Changing a tracker while it is in use.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::generation::Generation;
use super::tracker::bucket_index;
use super::{Cap, Count, Decay, Observer, Tracker, WAYS, Window};

impl<C: Count, const G: usize> Tracker<C, G> {
    /// Replaces the window, or turns it off. A different window starts empty; long-term counts are kept.
    pub fn set_window(&self, window: Option<Window>, now: Instant) {
        self.retime(now, |clock| clock.set_window(window));
    }

    /// Replaces the decay, or turns it off. A different decay first runs one interval from `now`.
    pub fn set_decay(&self, decay: Option<Decay>, now: Instant) {
        self.retime(now, |clock| clock.set_decay(decay));
    }

    /// Replaces the observer, or removes it.
    pub fn set_observer(&self, observer: Option<Arc<dyn Observer>>) {
        // Two calls at once must not leave the flag of one with the observer of the other.
        let _turn = self.cap.lock();
        self.observed.store(observer.is_some(), Relaxed);
        self.observer.store(observer.map(Arc::new));
    }

    /// Replaces the cap, or lifts it. A change of [`Cap::Evicting`] pauses other calls while it rearranges the table,
    /// and keeps the hottest keys that fit. [`Cap::Sampling`] drops no key that is already held.
    pub fn set_cap(&self, cap: Option<Cap>) {
        let mut current = self.cap.lock();
        let (sample_from, sample_bits) = match cap {
            Some(Cap::Sampling { nodes, bits }) => (nodes, bits),
            _ => (usize::MAX, 0),
        };
        self.sample_bits.store(sample_bits, Relaxed);
        self.sample_from.store(sample_from, Relaxed);
        if self.places(cap) != self.places(*current) {
            self.rearrange(self.places(cap));
        }
        *current = cap;
    }

    pub(super) fn places(&self, cap: Option<Cap>) -> usize {
        let all = self.buckets.len() * WAYS;
        match cap {
            Some(Cap::Evicting { nodes }) => nodes.clamp(1, all),
            _ => all,
        }
    }

    /// Packs the keys into as few buckets as make up `places`. Spreading a small cap over every bucket would leave
    /// two hot keys fighting for a bucket's only place.
    fn rearrange(&self, places: usize) {
        let mut buckets: Vec<_> = (0..self.buckets.len()).map(|index| self.lock(index)).collect();
        let marks = self.clock.0.read().marks;
        let in_use = places.div_ceil(WAYS);

        let mut moving = Vec::new();
        for (index, bucket) in buckets.iter_mut().enumerate() {
            bucket.catch_up(marks);
            for (age, generation) in bucket.layers().enumerate() {
                moving.extend(generation.taken().map(|way| (age, generation.move_out(way))));
            }
            for generation in &mut bucket.generations {
                generation.set_width(places / in_use + usize::from(index < places % in_use));
            }
        }

        moving.sort_by_key(|(_, moved)| Reverse(moved.weights()));
        let mut active = 0;
        for (age, moved) in moving {
            let bucket = &mut *buckets[bucket_index(moved.place(), in_use)];
            let generation = match bucket.generations.get_mut(age) {
                Some(generation) => generation,
                None => bucket.retired.get_or_insert_with(|| Box::new(Generation::new(0, marks.slots))),
            };
            if generation.has_room() {
                generation.move_in(&moved);
                active += usize::from(age == 0);
            } else {
                generation.evictions += 1;
            }
        }
        self.active_nodes(&buckets[0]).store(active, Relaxed);
        self.in_use.store(in_use, Relaxed);
    }
}

impl<C: Count> Tracker<C, 2> {
    /// Makes the active generation warm and drops the old warm one. The rotation interval starts again.
    pub fn rotate(&self, now: Instant) {
        self.retime(now, Clock::rotate);
    }

    /// Replaces the rotation interval. With `None` or zero, only [`rotate`](Self::rotate) rotates.
    pub fn set_rotation(&self, interval: Option<Duration>, now: Instant) {
        self.retime(now, |clock| clock.set_rotation(interval));
    }
}
