//! Moving keys.
