//! A thread-safe frequency tracker.
