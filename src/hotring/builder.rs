//! Making a tracker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::tracker::HashFn;
use super::{Cap, Count, Decay, Observer, Tracker, Window};

/// Makes a [`HotRing`](super::HotRing) or a [`RotatingHotRing`](super::RotatingHotRing). By default there are 2^10
/// buckets, 128 bytes of each key are kept, and the window, decay, cap and rotation are off.
#[must_use]
pub struct Builder<const GENERATIONS: usize> {
    bits: u8,
    key_bytes: u16,
    hash: Option<HashFn>,
    window: Option<Window>,
    decay: Option<Decay>,
    rotation: Option<Duration>,
    cap: Option<Cap>,
    observer: Option<Arc<dyn Observer>>,
}

impl<const G: usize> Tracker<u64, G> {
    /// A tracker with the [`Builder`]'s defaults, whose time starts at `now`.
    pub fn new(now: Instant) -> Self {
        Self::builder().build(now)
    }

    /// Starts to describe a tracker.
    pub fn builder() -> Builder<G> {
        Builder::new()
    }
}

impl<const G: usize> Builder<G> {
    fn new() -> Self {
        const { assert!(G == 1 || G == 2, "a tracker has one generation or two") };
        Builder {
            bits: 10,
            key_bytes: 128,
            hash: None,
            window: None,
            decay: None,
            rotation: None,
            cap: None,
            observer: None,
        }
    }

    /// Makes `2^bits` buckets of 16 keys each. Evictions are rare until a quarter of the places are taken.
    ///
    /// # Panics
    ///
    /// If `bits` is over 24.
    pub fn bits(self, bits: u8) -> Self {
        assert!(bits <= 24, "a tracker has at most 2^24 buckets");
        Builder { bits, ..self }
    }

    /// Keeps this many bytes of each key for reports. Longer keys are still counted apart.
    pub fn key_bytes(self, key_bytes: u16) -> Self {
        Builder { key_bytes, ..self }
    }

    /// Chooses each key's bucket with this function, in place of XXH3. Keys that it maps to one value compete for one
    /// bucket, but their counts are never mixed.
    pub fn hash(self, hash: impl Fn(&[u8]) -> u64 + Send + Sync + 'static) -> Self {
        Builder { hash: Some(Box::new(hash)), ..self }
    }

    /// Reports counts over a sliding window.
    pub fn window(self, window: Window) -> Self {
        Builder { window: Some(window), ..self }
    }

    /// Shrinks the long-term counts as time passes.
    pub fn decay(self, decay: Decay) -> Self {
        Builder { decay: Some(decay), ..self }
    }

    /// Limits the keys of each generation.
    pub fn cap(self, cap: Cap) -> Self {
        Builder { cap: Some(cap), ..self }
    }

    /// Reports touches, clamps and decays.
    pub fn observer(self, observer: Arc<dyn Observer>) -> Self {
        Builder { observer: Some(observer), ..self }
    }

    /// Makes a tracker of plain counts, whose time starts at `now`.
    pub fn build(self, now: Instant) -> Tracker<u64, G> {
        self.build_counting(now)
    }

    /// Makes a tracker of any [`Count`], whose time starts at `now`.
    pub fn build_counting<C: Count>(self, now: Instant) -> Tracker<C, G> {
        let tracker = Tracker::empty(self.bits, self.key_bytes, self.hash, now);
        tracker.retime(now, |clock| {
            clock.set_window(self.window);
            clock.set_decay(self.decay);
            clock.set_rotation(self.rotation);
        });
        tracker.set_cap(self.cap);
        tracker.set_observer(self.observer);
        tracker
    }
}

impl Builder<2> {
    /// Rotates at this interval.
    pub fn rotation(self, interval: Duration) -> Self {
        Builder { rotation: Some(interval), ..self }
    }
}
