//! The configuration: its types, their defaults, and loading them from YAML.
//!
//! A file goes from bytes to text (`text`), to a tree that knows its lines (`document`), through typed readers
//! (`value`, `units`) and the tables of keys (`schema`, `nodes`) to a [`Config`].

mod document;
mod error;
mod nodes;
mod schema;
mod sections;
mod state;
#[cfg(test)]
mod tests;
mod text;
pub mod twemproxy;
mod units;
mod value;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use error::ConfigError;
pub use nodes::parse_node;
pub use sections::{Etcd, Log, LogFormat};
pub use state::{EtcdAddress, StateLocation};
pub use units::parse_http;

use crate::exec::{self, SlowlogSettings};
use crate::limits::Limits;
use crate::net::{ClientTlsSettings, DialSettings, ListenAddress, ServerTlsSettings};
use crate::plan::CrossNode;
use crate::session::User;
use crate::topology::{Node, Topology};
use crate::{hotkeys, migrate, ring};

/// The most worker threads that a proxy can be given.
pub const MAX_WORKERS: usize = 256;

/// Everything that a proxy is started with. `docs/configuration.md` describes each key.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub(crate) listen: Vec<ListenAddress>,
    pub(crate) reuse_port: bool,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) workers: usize,
    pub(crate) state: StateLocation,
    pub(crate) etcd: Etcd,
    /// The first topology, with `ring`. Stored state wins over both.
    pub(crate) nodes: Vec<Node>,
    pub(crate) ring: ring::Settings,
    pub(crate) database: u32,
    pub(crate) cross_node: CrossNode,
    pub(crate) timeout: Duration,
    pub(crate) connect_timeout: Duration,
    /// Zero for no TCP keep-alive.
    pub(crate) keepalive: Duration,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) protected_mode: bool,
    pub(crate) allow_misplaced: bool,
    pub(crate) replica_reads: bool,
    pub(crate) users: Vec<User>,
    pub(crate) tls: Option<ServerTlsSettings>,
    pub(crate) node_tls: ClientTlsSettings,
    pub(crate) log: Log,
    pub(crate) slowlog: SlowlogSettings,
    pub(crate) hotkeys: hotkeys::Settings,
    pub(crate) resize: migrate::Settings,
    pub(crate) limits: Limits,
    pub(crate) origin: Origin,
}

/// Where a configuration came from, for messages about it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    file: Option<PathBuf>,
    /// The line of each top-level key.
    lines: BTreeMap<String, usize>,
}

impl Default for Config {
    /// The defaults, which lack only `nodes`.
    fn default() -> Config {
        let DialSettings { connect_timeout, keepalive, tls: node_tls } = DialSettings::default();
        Config {
            listen: vec![ListenAddress::Tcp((Ipv4Addr::LOCALHOST, 6380).into())],
            reuse_port: false,
            http: Some((Ipv4Addr::LOCALHOST, 6390).into()),
            workers: std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS),
            state: StateLocation::File("ringway.state".into()),
            etcd: Etcd::default(),
            nodes: Vec::new(),
            ring: ring::Settings::default(),
            database: 0,
            cross_node: CrossNode::Atomic,
            timeout: Duration::from_secs(5),
            connect_timeout,
            keepalive,
            shutdown_timeout: Duration::from_secs(10),
            protected_mode: true,
            allow_misplaced: false,
            replica_reads: false,
            users: Vec::new(),
            tls: None,
            node_tls,
            log: Log::default(),
            slowlog: SlowlogSettings::default(),
            hotkeys: hotkeys::Settings::default(),
            resize: migrate::Settings::default(),
            limits: Limits::default(),
            origin: Origin::default(),
        }
    }
}

impl Config {
    /// Reads a YAML file, taking `${VAR}` from the environment.
    pub fn load(path: impl AsRef<Path>) -> Result<Config, ConfigError> {
        Config::read(path.as_ref())?.validated()
    }

    /// Like [`load`](Config::load), from the text of a file.
    pub fn parse(yaml: &str) -> Result<Config, ConfigError> {
        schema::read(yaml, &environment)?.validated()
    }

    /// Reads a file but leaves the checks between keys to [`validated`](Config::validated), so that flags can first
    /// supply what the file lacks.
    pub(crate) fn read(path: &Path) -> Result<Config, ConfigError> {
        let config = text::read(path).and_then(|yaml| schema::read(&yaml, &environment));
        let mut config = config.map_err(|error| error.in_file(Some(path)))?;
        config.origin.file = Some(path.to_owned());
        Ok(config)
    }

    /// Checks what no single key can: that the whole makes a proxy.
    pub(crate) fn validated(self) -> Result<Config, ConfigError> {
        if self.nodes.is_empty() {
            return Err(
                self.error_at("nodes", "there are none; list them, as in `nodes: [127.0.0.1:7001]`, or pass --node")
            );
        }
        if let Err(error) = Topology::new(1, self.nodes.clone(), self.ring.clone()) {
            return Err(self.error_at("nodes", error));
        }
        if self.tls.is_none() && self.listen.iter().any(|address| matches!(address, ListenAddress::Tls(_))) {
            return Err(self.error_at("listen", "a tls:// address needs a certificate; set tls.cert and tls.key"));
        }
        if self.tls.is_some() && !self.listen.iter().any(|address| matches!(address, ListenAddress::Tls(_))) {
            return Err(self.error_at("tls", "no address uses it; write one in `listen` as tls://host:port"));
        }
        Ok(self)
    }

    /// The line on which the file set a top-level key.
    pub(crate) fn line_of(&self, key: &str) -> Option<usize> {
        self.origin.lines.get(key).copied()
    }

    /// An error about a top-level key, which reads `FILE, line N: key: problem`.
    pub(crate) fn error_at(&self, key: &str, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(self.line_of(key), format!("{key}: {problem}")).in_file(self.origin.file.as_deref())
    }

    /// What the workers need of it.
    pub(crate) fn proxy_settings(&self) -> exec::Settings {
        exec::Settings {
            workers: self.workers,
            database: self.database,
            cross_node: self.cross_node,
            timeout: self.timeout,
            connect_timeout: self.connect_timeout,
            keepalive: self.keepalive,
            protected_mode: self.protected_mode,
            allow_misplaced: self.allow_misplaced,
            replica_reads: self.replica_reads,
            users: self.users.clone(),
            slowlog: self.slowlog,
            hotkeys: self.hotkeys.clone(),
            limits: self.limits,
            has_lease: matches!(self.state, StateLocation::Etcd(_)),
        }
    }

    /// How to connect to the nodes.
    pub(crate) fn dial_settings(&self) -> DialSettings {
        DialSettings { connect_timeout: self.connect_timeout, keepalive: self.keepalive, tls: self.node_tls.clone() }
    }
}

fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
