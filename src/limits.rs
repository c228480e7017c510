//! Bounds on what clients can make the proxy hold.

use std::time::Duration;

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub clients: usize,
    /// How long a client that must log in may take over it.
    pub login_timeout: Duration,
    pub request_size: usize,
    pub arguments: usize,
    pub inline_length: usize,
    pub transaction_size: usize,
    pub input_buffer: usize,
    pub output_buffer: usize,
    pub subscriber_backlog: usize,
    pub dedicated_links: usize,
    pub script_memory: usize,
    pub tracked_keys: usize,
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        const MB: usize = 1 << 20;
        Limits {
            clients: 20_000,
            login_timeout: Duration::from_secs(10),
            request_size: 512 * MB,
            arguments: 1 << 24,
            inline_length: 64 << 10,
            transaction_size: 512 * MB,
            input_buffer: 256 * MB,
            output_buffer: 256 * MB,
            subscriber_backlog: 32 * MB,
            dedicated_links: 4096,
            script_memory: 64 * MB,
            tracked_keys: 1_000_000,
            memory: 2048 * MB,
        }
    }
}
