//! A thread-safe frequency tracker that finds the hottest keys of any stream, in fixed memory.
//!
//! ```
//! use std::time::{Duration, Instant};
//! use ringway::hotring::{HotRing, Window};
//!
//! let start = Instant::now();
//! let ring = HotRing::builder().window(Window::new(10, Duration::from_secs(1))).build(start);
//!
//! for key in ["home", "cart", "home"] {
//!     ring.touch(key, start);
//! }
//! let top = ring.top_n(1, start);
//! assert_eq!((top[0].key.as_slice(), top[0].count), (&b"home"[..], 2));
//!
//! // The window moves on, and the long-term count stays.
//! let later = start + Duration::from_secs(10);
//! assert_eq!(ring.frequency("home", later), 0);
//! assert_eq!(ring.reading("home", later).long_term, 2);
//! ```
//!
//! [`HotRing`] keeps one table of counts. [`RotatingHotRing`] keeps two generations, so that old keys are forgotten
//! in bulk. Both are a [`Tracker`], whose page lists the methods.
//!
//! # What a count means
//!
//! A key hashes to one bucket of 16 places. When its bucket is full, a new key replaces the one there that has been
//! touched least of late, and keeps the place only if it is touched often enough: about once for every 16 new keys
//! that arrive in that bucket. A key that turns hot is therefore found however many came before it.
//!
//! A count starts from zero when its key enters the table and is exact from then on, so it never overstates. Keys
//! are told apart by a 64-bit hash under a random secret, which clients cannot aim at.
//!
//! # Time
//!
//! The tracker starts no thread and takes the time from its caller, so one clock reading can serve a batch of touches
//! and a test can move time by hand. Slots, decays and rotations that have come due take effect in the next call. A
//! time earlier than one already seen counts as that one.
//!
//! # Threads
//!
//! Each bucket has its own lock and its own statistics. Threads that touch different buckets write to no common
//! memory; those that touch the same key take turns, which is what makes its count exact.

mod bucket;
mod builder;
mod clock;
mod count;
mod generation;
mod hash;
mod names;
mod options;
mod rank;
mod stats;
mod tracker;
mod tuning;
mod ways;

#[cfg(test)]
mod tests;

pub use builder::Builder;
pub use count::{Count, Reading};
pub use options::{Cap, Decay, Observer, Window};
pub use rank::{Item, Snapshot};
pub use stats::{RotationStats, Stats};
pub use tracker::{HotRing, RotatingHotRing, Tracker, Verdict};

pub(crate) use hash::KeyHasher;
pub(crate) use names::Names;
pub(crate) use rank::text_or_bytes;
pub(crate) use ways::{WAYS, Ways};
