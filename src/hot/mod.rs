//! Hot keys.
