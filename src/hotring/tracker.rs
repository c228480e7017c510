//! The table, and the calls that concern one key.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::time::{Instant, SystemTime};

use arc_swap::ArcSwapOption;
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::bucket::Bucket;
use super::clock::{Clock, Position, nanos};
use super::count::sum;
use super::generation::Identity;
use super::{Cap, Count, KeyHasher, Observer, Reading};

pub(super) type HashFn = Box<dyn Fn(&[u8]) -> u64 + Send + Sync>;

/// A tracker with one generation. Its methods are those of [`Tracker`].
pub type HotRing<C = u64> = Tracker<C, 1>;

/// A tracker with two generations: the active one takes the touches, and the warm one is the one before.
///
/// ```
/// use std::time::{Duration, Instant};
/// use ringway::hotring::RotatingHotRing;
///
/// let (start, minute) = (Instant::now(), Duration::from_secs(60));
/// let ring = RotatingHotRing::builder().rotation(minute).build(start);
/// ring.add("key", 5, start);
/// ring.add("key", 2, start + minute);
///
/// assert_eq!(ring.frequency("key", start + minute), 5);
/// assert_eq!(ring.top_n(1, start + minute)[0].count, 7);
/// assert_eq!(ring.frequency("key", start + 2 * minute), 2);
/// assert_eq!(ring.frequency("key", start + 3 * minute), 0);
/// ```
pub type RotatingHotRing<C = u64> = Tracker<C, 2>;

/// Counts accesses by key. Name it as [`HotRing`] or [`RotatingHotRing`], and share it by reference or in an `Arc`.
pub struct Tracker<C, const GENERATIONS: usize> {
    pub(super) buckets: Box<[Aligned<Mutex<Bucket<C, GENERATIONS>>>]>,
    /// The buckets that a cap leaves in use. It changes only while every bucket is locked.
    pub(super) in_use: AtomicUsize,
    pub(super) key_bytes: u16,
    hasher: KeyHasher,
    placement: Option<HashFn>,

    origin: Instant,
    pub(super) wall_origin: SystemTime,
    /// Locked after a bucket, never before one.
    pub(super) clock: Aligned<RwLock<Clock>>,
    /// The clock's deadline, and a number that rises whenever it changes: all that a touch reads of it.
    deadline: AtomicU64,
    epoch: AtomicU64,

    pub(super) cap: Mutex<Option<Cap>>,
    pub(super) sample_from: AtomicUsize,
    pub(super) sample_bits: AtomicU8,
    /// The keys of the even and of the odd generation.
    pub(super) nodes: Aligned<[AtomicUsize; 2]>,

    pub(super) observer: ArcSwapOption<Arc<dyn Observer>>,
    pub(super) observed: AtomicBool,
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Aligned<T>(pub T);

/// The outcome of [`Tracker::touch_and_clamp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The key's count, with this access if it passed.
    pub count: u64,
    /// Whether the access was refused.
    pub limited: bool,
}

impl<const G: usize> Tracker<u64, G> {
    /// Counts one access and returns the key's new count, as [`frequency`](Self::frequency) would.
    #[inline]
    pub fn touch(&self, key: impl AsRef<[u8]>, now: Instant) -> u64 {
        self.add(key, 1, now)
    }

    /// Counts one access unless the key's count has reached `limit`. Exactly `limit` calls pass, from any number of
    /// threads, and a refused call uses up nothing.
    ///
    /// With a window, the count is that of the whole window, whatever rotations fell in it. Without one it is the
    /// larger of the generations' counts. A key that a sampling [`Cap`] keeps out is not counted, and passes.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use ringway::hotring::{HotRing, Window};
    ///
    /// let start = Instant::now();
    /// let ring = HotRing::builder().window(Window::new(10, Duration::from_millis(100))).build(start);
    ///
    /// let passed = (0..10).filter(|_| !ring.touch_and_clamp("login:ada", 3, start).limited).count();
    /// assert_eq!(passed, 3);
    /// assert!(!ring.touch_and_clamp("login:ada", 3, start + Duration::from_secs(1)).limited);
    /// ```
    pub fn touch_and_clamp(&self, key: impl AsRef<[u8]>, limit: u64, now: Instant) -> Verdict {
        let key = key.as_ref();
        let (identity, mut bucket) = self.open(key, now);
        let count = bucket.spent(bucket.generations[0].count_of(identity.hash), identity.hash);
        if count >= limit {
            bucket.generations[0].refuse(identity.hash);
            drop(bucket);
            self.notify(|observer| observer.on_clamp(key, limit, count));
            return Verdict { count, limited: true };
        }
        let active = self.record(&mut bucket, identity, key, 1);
        let count = bucket.spent(active, identity.hash);
        drop(bucket);
        self.notify(|observer| observer.on_touch(key, count));
        Verdict { count, limited: false }
    }
}

impl<C: Count, const G: usize> Tracker<C, G> {
    /// Counts many accesses at once and returns the key's new count, as [`frequency`](Self::frequency) would.
    #[inline]
    pub fn add(&self, key: impl AsRef<[u8]>, amount: C, now: Instant) -> C {
        let key = key.as_ref();
        let (identity, mut bucket) = self.open(key, now);
        let active = self.record(&mut bucket, identity, key, amount);
        let count = bucket.at_least(active, identity.hash);
        drop(bucket);
        self.notify(|observer| observer.on_touch(key, count.hits()));
        count
    }

    /// The key's count: in the window if there is one, and the larger of two generations'. It counts no access.
    pub fn frequency(&self, key: impl AsRef<[u8]>, now: Instant) -> C {
        let (identity, bucket) = self.open(key.as_ref(), now);
        bucket.at_least(bucket.generations[0].count_of(identity.hash), identity.hash)
    }

    /// The key's recent and long-term counts, each summed over the generations.
    pub fn reading(&self, key: impl AsRef<[u8]>, now: Instant) -> Reading<C> {
        let (identity, bucket) = self.open(key.as_ref(), now);
        bucket.reading(identity.hash, self.position(now), sum)
    }

    /// Forgets a key in every generation, and returns whether it was known.
    pub fn remove(&self, key: impl AsRef<[u8]>, now: Instant) -> bool {
        let (identity, mut bucket) = self.open(key.as_ref(), now);
        if bucket.generations[0].find(identity.hash).is_some() {
            let _ = self.active_nodes(&bucket).fetch_update(Relaxed, Relaxed, |nodes| nodes.checked_sub(1));
        }
        bucket.layers().fold(false, |known, generation| generation.remove(identity.hash) | known)
    }

    pub(super) fn empty(bits: u8, key_bytes: u16, placement: Option<HashFn>, now: Instant) -> Self {
        Tracker {
            buckets: (0..1 << bits).map(|_| Aligned(Mutex::new(Bucket::new(key_bytes)))).collect(),
            in_use: AtomicUsize::new(1 << bits),
            key_bytes,
            hasher: KeyHasher::random(),
            placement,
            origin: now,
            wall_origin: SystemTime::now(),
            clock: Aligned::default(),
            deadline: AtomicU64::new(u64::MAX),
            epoch: AtomicU64::new(0),
            cap: Mutex::new(None),
            sample_from: AtomicUsize::new(usize::MAX),
            sample_bits: AtomicU8::new(0),
            nodes: Aligned::default(),
            observer: ArcSwapOption::empty(),
            observed: AtomicBool::new(false),
        }
    }

    /// Locks the key's bucket, as it stands at `now`.
    #[inline(always)]
    fn open(&self, key: &[u8], now: Instant) -> (Identity, MutexGuard<'_, Bucket<C, G>>) {
        let hash = self.hasher.hash(key);
        let spread = match &self.placement {
            // The caller's hash may vary in its low bits only.
            Some(placement) => placement(key).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            None => hash,
        };
        let identity = Identity { hash, place: (spread >> 32) as u32, len: key.len().try_into().unwrap_or(u32::MAX) };
        self.advance(now);
        loop {
            let in_use = self.in_use.load(Relaxed);
            let bucket = self.lock(bucket_index(identity.place, in_use));
            if self.in_use.load(Relaxed) == in_use {
                return (identity, bucket);
            }
        }
    }

    #[inline(always)]
    pub(super) fn lock(&self, index: usize) -> MutexGuard<'_, Bucket<C, G>> {
        let mut bucket = self.buckets[index].0.lock();
        if bucket.epoch != self.epoch.load(Relaxed) {
            self.catch_up(&mut bucket);
        }
        bucket
    }

    #[cold]
    fn catch_up(&self, bucket: &mut Bucket<C, G>) {
        let clock = self.clock.0.read();
        let marks = clock.marks;
        bucket.epoch = self.epoch.load(Relaxed);
        drop(clock);
        bucket.catch_up(marks);
    }

    /// Adds to the active generation and returns the key's count there.
    #[inline(always)]
    fn record(&self, bucket: &mut Bucket<C, G>, identity: Identity, key: &[u8], amount: C) -> C {
        let active = &mut bucket.generations[0];
        active.touches = active.touches.wrapping_add(amount.hits());
        match active.find(identity.hash).or_else(|| self.admit(bucket, identity, key)) {
            Some(way) => bucket.generations[0].add(way, amount),
            None => C::default(),
        }
    }

    #[inline(never)]
    fn admit(&self, bucket: &mut Bucket<C, G>, identity: Identity, key: &[u8]) -> Option<usize> {
        let cap = self.sample_from.load(Relaxed);
        let allows = |nodes| nodes < cap || self.is_sampled(identity.hash);
        let admitted = if bucket.generations[0].has_room() {
            self.active_nodes(bucket).fetch_update(Relaxed, Relaxed, |nodes| allows(nodes).then_some(nodes + 1)).is_ok()
        } else {
            cap == usize::MAX || allows(self.active_nodes(bucket).load(Relaxed))
        };
        let active = &mut bucket.generations[0];
        if !admitted {
            active.sample_drops += 1;
            return None;
        }
        Some(active.insert(identity, key))
    }

    fn is_sampled(&self, hash: u64) -> bool {
        let bits = self.sample_bits.load(Relaxed);
        // The low byte is the key's tag, which must stay varied among the keys that are admitted.
        bits > 0 && (hash >> 8).trailing_zeros() >= bits.into()
    }

    pub(super) fn active_nodes(&self, bucket: &Bucket<C, G>) -> &AtomicUsize {
        &self.nodes.0[bucket.marks.generation as usize % 2]
    }

    #[inline]
    pub(super) fn elapsed(&self, now: Instant) -> u64 {
        nanos(now.saturating_duration_since(self.origin))
    }

    pub(super) fn position(&self, now: Instant) -> Position {
        self.clock.0.read().position(self.elapsed(now))
    }

    #[inline]
    pub(super) fn advance(&self, now: Instant) {
        // Acquire: whoever sees the new deadline must see the new epoch, or it would count in a slot that has closed.
        let deadline = self.deadline.load(Acquire);
        if deadline != u64::MAX && self.elapsed(now) >= deadline {
            self.retime(now, |_| {});
        }
    }

    /// Moves the clock to `now`, changes it, and tells the buckets.
    #[cold]
    pub(super) fn retime(&self, now: Instant, change: impl FnOnce(&mut Clock)) {
        let mut clock = self.clock.0.write();
        let generation = clock.marks.generation;
        let decayed = clock.advance(self.elapsed(now));
        change(&mut clock);
        if clock.marks.generation != generation {
            self.nodes.0[clock.marks.generation as usize % 2].store(0, Relaxed);
        }
        self.epoch.fetch_add(1, Relaxed);
        self.deadline.store(clock.deadline(), Release);
        drop(clock);
        if decayed > 0 {
            self.notify(|observer| observer.on_decay(decayed));
        }
    }

    #[inline]
    fn notify(&self, call: impl FnOnce(&dyn Observer)) {
        if self.observed.load(Relaxed)
            && let Some(observer) = &*self.observer.load()
        {
            call(&***observer);
        }
    }
}

impl<C, const G: usize> fmt::Debug for Tracker<C, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").field("generations", &G).field("buckets", &self.buckets.len()).finish_non_exhaustive()
    }
}

#[inline]
pub(super) fn bucket_index(place: u32, buckets: usize) -> usize {
    ((u64::from(place) * buckets as u64) >> 32) as usize
}
