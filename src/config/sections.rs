//! The sections of the configuration that no other module defines.

use std::time::Duration;

use tracing::level_filters::LevelFilter;

use crate::net::{ClientTlsSettings, Secret};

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
