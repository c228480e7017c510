//! Limiter and lock commands.
