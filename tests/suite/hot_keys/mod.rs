//! The hot-key report, clamps and the cache.
