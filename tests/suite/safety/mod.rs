//! Limits, users, TLS, reloads and shutdown.
