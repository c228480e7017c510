//! The limiter and the locks.
