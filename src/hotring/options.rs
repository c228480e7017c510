//! The settings that can change while a tracker is in use.

use std::time::Duration;

use serde::Serialize;

/// A sliding window: counts cover the current slot and the `slots - 1` before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Window {
    pub(super) slots: u16,
    pub(super) slot: Duration,
}

impl Window {
    /// A window of `slots` slots, each `slot` long.
    ///
    /// # Panics
    ///
    /// If either is zero.
    pub const fn new(slots: u16, slot: Duration) -> Self {
        assert!(slots > 0 && !slot.is_zero(), "a window needs at least one slot, of some length");
        Window { slots, slot }
    }

    /// The number of slots.
    pub const fn slots(self) -> u16 {
        self.slots
    }

    /// The length of one slot.
    pub const fn slot(self) -> Duration {
        self.slot
    }
}

/// Shrinks every long-term count at an interval.
///
/// ```
/// use std::time::{Duration, Instant};
/// use ringway::hotring::{Decay, HotRing};
///
/// let (start, minute) = (Instant::now(), Duration::from_secs(60));
/// let ring = HotRing::builder().decay(Decay::new(minute, 1)).build(start);
/// ring.add("key", 100, start);
/// assert_eq!(ring.frequency("key", start + 2 * minute), 25);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Decay {
    pub(super) interval: Duration,
    pub(super) shift: u32,
}

impl Decay {
    /// Shifts the counts right by `shift` bits each `interval`.
    ///
    /// # Panics
    ///
    /// If `interval` is zero.
    pub const fn new(interval: Duration, shift: u32) -> Self {
        assert!(!interval.is_zero(), "decay needs an interval");
        Decay { interval, shift }
    }

    /// The time between two decays.
    pub const fn interval(self) -> Duration {
        self.interval
    }

    /// The bits that a count loses each time.
    pub const fn shift(self) -> u32 {
        self.shift
    }
}

/// A limit on the keys of one generation, and what happens to new keys past it. The table's own size always applies.
///
/// ```
/// use std::time::Instant;
/// use ringway::hotring::{Cap, HotRing};
///
/// let now = Instant::now();
/// let ring = HotRing::builder().cap(Cap::strict(1)).build(now);
/// assert_eq!((ring.touch("first", now), ring.touch("second", now)), (1, 0));
///
/// ring.set_cap(Some(Cap::Evicting { nodes: 1 }));
/// assert_eq!((ring.touch("second", now), ring.frequency("first", now)), (1, 0));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cap {
    /// New keys replace cold ones, as they do with no cap. The table acts as one with this many places.
    Evicting {
        /// The most keys held; 0 is taken as 1.
        nodes: usize,
    },
    /// Past the cap, a stable sample of new keys is admitted and the others are not counted, however hot they are.
    Sampling {
        /// The keys held before sampling starts.
        nodes: usize,
        /// One new key in `2^bits` is admitted. With 0 bits none is.
        bits: u8,
    },
}

impl Cap {
    /// Admits no new key once `nodes` are held.
    pub const fn strict(nodes: usize) -> Self {
        Cap::Sampling { nodes, bits: 0 }
    }
}

/// Hears what a tracker does. It is called outside every lock, so it may call the tracker.
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use std::time::Instant;
/// use ringway::hotring::{HotRing, Observer};
///
/// #[derive(Default)]
/// struct Refused(Mutex<Vec<Vec<u8>>>);
///
/// impl Observer for Refused {
///     fn on_clamp(&self, key: &[u8], _limit: u64, _count: u64) {
///         self.0.lock().unwrap().push(key.to_vec());
///     }
/// }
///
/// let (now, refused) = (Instant::now(), Arc::new(Refused::default()));
/// let ring = HotRing::builder().observer(refused.clone()).build(now);
/// ring.touch_and_clamp("key", 1, now);
/// ring.touch_and_clamp("key", 1, now);
/// assert_eq!(*refused.0.lock().unwrap(), [b"key"]);
/// ```
pub trait Observer: Send + Sync {
    /// An access was counted, and the key's count is now `count`.
    fn on_touch(&self, _key: &[u8], _count: u64) {}

    /// An access was refused, because the key's count had reached `limit`.
    fn on_clamp(&self, _key: &[u8], _limit: u64, _count: u64) {}

    /// The long-term counts lost `shift` bits. Decays that came due with no call between them are reported as one.
    fn on_decay(&self, _shift: u32) {}
}
