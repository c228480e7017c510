//! What is counted for each key.

use std::time::Duration;

use serde::Serialize;

/// A quantity that a tracker can keep for each key. It is `u64` unless several things are counted together.
///
/// ```
/// use std::time::Instant;
/// use ringway::hotring::{Count, HotRing};
///
/// #[derive(Clone, Copy, Default)]
/// struct Downloads {
///     files: u64,
///     bytes: u64,
/// }
///
/// impl Count for Downloads {
///     fn hits(&self) -> u64 {
///         self.files
///     }
///     fn combine(self, other: Self, f: impl Fn(u64, u64) -> u64) -> Self {
///         Downloads { files: f(self.files, other.files), bytes: f(self.bytes, other.bytes) }
///     }
/// }
///
/// let now = Instant::now();
/// let ring: HotRing<Downloads> = HotRing::builder().build_counting(now);
/// ring.add("logo.png", Downloads { files: 90, bytes: 9_000 }, now);
/// ring.add("film.mp4", Downloads { files: 1, bytes: 5_000_000 }, now);
///
/// assert_eq!(ring.top_n(1, now)[0].key, b"logo.png");
/// assert_eq!(ring.top_by(1, now, |reading| reading.count.bytes)[0].key, b"film.mp4");
/// ```
pub trait Count: Copy + Default {
    /// The accesses that this stands for, by which keys are ranked.
    fn hits(&self) -> u64;

    /// Applies `f` to each field of `self` and the same field of `other`.
    #[must_use]
    fn combine(self, other: Self, f: impl Fn(u64, u64) -> u64) -> Self;

    /// How strongly this defends a key's place in a full table, in accesses. It is zero only for an empty count.
    fn weight(&self) -> u64 {
        self.hits()
    }
}

impl Count for u64 {
    #[inline]
    fn hits(&self) -> u64 {
        *self
    }

    #[inline]
    fn combine(self, other: Self, f: impl Fn(u64, u64) -> u64) -> Self {
        f(self, other)
    }
}

#[inline]
pub(super) fn sum<C: Count>(a: C, b: C) -> C {
    a.combine(b, u64::saturating_add)
}

#[inline]
pub(super) fn larger<C: Count>(a: C, b: C) -> C {
    a.combine(b, u64::max)
}

pub(super) fn difference<C: Count>(a: C, b: C) -> C {
    a.combine(b, u64::saturating_sub)
}

/// All that is known of one key's traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reading<C = u64> {
    /// The count in the window, or the long-term count if there is no window.
    pub count: C,
    /// The count since the key entered the table, less what decay has taken.
    pub long_term: C,
    /// The time since the start of the oldest slot that adds to `count`, which turns it into a rate. Zero if there
    /// is no window.
    pub span: Duration,
}

impl<C: Count> Reading<C> {
    pub(super) fn merge(self, other: Self, merge: fn(C, C) -> C) -> Self {
        Reading {
            count: merge(self.count, other.count),
            long_term: merge(self.long_term, other.long_term),
            span: self.span.max(other.span),
        }
    }
}
