//! A thread-safe frequency tracker.

/// The most slots that a sliding window can have.
pub const MAX_SLOTS: usize = 60;
