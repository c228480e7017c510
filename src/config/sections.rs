//! The sections of the configuration that no other module defines.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use crate::net::{ClientTlsSettings, Secret};

/// What happens to a command whose keys share no token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrossNode {
    /// It is served in parts, each atomic on its node.
    Split,
    /// It is refused, unless it is one of the commands that split without changing their meaning.
    Strict,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// With none, any password logs in, as with Redis's `nopass`.
    pub password: Option<Secret>,
    pub admin: bool,
    pub read_only: bool,
    /// The globs of the keys that the user may touch. Empty means every key.
    pub keys: Vec<String>,
}

/// How to use etcd, when `state` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Etcd {
    pub lease: Duration,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// Setting it turns TLS on, as the scheme `etcds://` does.
    pub tls: Option<ClientTlsSettings>,
}

impl Default for Etcd {
    fn default() -> Etcd {
        Etcd { lease: Duration::from_secs(10), user: None, password: None, tls: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log {
    pub level: LevelFilter,
    pub format: LogFormat,
}

impl Default for Log {
    fn default() -> Log {
        Log { level: LevelFilter::INFO, format: LogFormat::Text }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slowlog {
    pub slower_than: Duration,
    pub entries: usize,
}

impl Default for Slowlog {
    fn default() -> Slowlog {
        Slowlog { slower_than: Duration::from_millis(10), entries: 128 }
    }
}

/// Bounds on what clients can make the proxy hold. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub clients: usize,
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
