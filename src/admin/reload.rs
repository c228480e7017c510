//! Reloading the configuration. All that can fail comes before anything changes.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

use super::Admin;
use super::error::ReloadError;
use crate::config::{Config, ConfigError};
use crate::net::{Dialer, ServerTls};

type Source = Box<dyn Fn() -> Result<Config, String> + Send + Sync>;

/// What a reload reads from, and the parts that it replaces in place.
pub struct Reload {
    /// Locked, so that reloads take turns.
    source: Mutex<Option<Source>>,
    config: watch::Sender<Arc<Config>>,
    dialer: Dialer,
    tls: Option<ServerTls>,
}

impl Reload {
    pub fn new(config: Arc<Config>, source: Option<Source>, dialer: Dialer, tls: Option<ServerTls>) -> Self {
        Self { source: source.into(), config: watch::Sender::new(config), dialer, tls }
    }
}

impl Admin {
    pub async fn reload(&self) -> Result<(), ReloadError> {
        let source = self.reload.source.lock().await;
        let new = source.as_ref().ok_or(ReloadError::NoFile)?().map_err(ReloadError::Unreadable)?;
        self.check_unchangeable(&new)?;
        let dialer = Dialer::new(&new.dial_settings()).map_err(|error| new.error_at("node_tls", error))?;
        let tls = new.tls.as_ref().map(ServerTls::load).transpose().map_err(|error| new.error_at("tls", error))?;

        let new = Arc::new(new);
        self.reload.dialer.replace(&dialer);
        if let (Some(present), Some(tls)) = (&self.reload.tls, &tls) {
            present.replace(tls);
        }
        self.resizer.reconfigure(new.resize.clone());
        self.proxy.reconfigure(new.proxy_settings()).await;
        self.reload.config.send_replace(new);
        tracing::info!("the configuration has been reloaded");
        Ok(())
    }

    /// As of the last reload that was accepted.
    pub fn config(&self) -> Arc<Config> {
        self.reload.config.borrow().clone()
    }

    pub fn follow_config(&self) -> watch::Receiver<Arc<Config>> {
        self.reload.config.subscribe()
    }

    fn check_unchangeable(&self, new: &Config) -> Result<(), ConfigError> {
        let (old, topology) = (self.config(), self.proxy.placement().topology.clone());
        // Bringing the file into line with a change that has been made is no edit.
        let are_served =
            new.nodes.len() == topology.nodes().len() && new.nodes.iter().all(|node| topology.nodes().contains(node));
        let restart = "it cannot change while the proxy runs; restart it";
        let fixed = [
            (
                "nodes",
                new.nodes == old.nodes || are_served,
                "a reload moves no keys; use PROXY ADD, PROXY REMOVE, PROXY WEIGHT or PROXY REPOINT",
            ),
            (
                "ring",
                new.ring == old.ring || new.ring == *topology.settings(),
                "a reload moves no keys; use PROXY GROUP or PROXY WHOLEDB. The hash, vnodes and hash_tag of a stored ring never change",
            ),
            ("listen", new.listen == old.listen, restart),
            ("reuse_port", new.reuse_port == old.reuse_port, restart),
            ("http", new.http == old.http, restart),
            ("workers", new.workers == old.workers, restart),
            ("state", new.state == old.state, restart),
            ("etcd", new.etcd == old.etcd, restart),
            ("timeout", new.timeout == old.timeout, restart),
            ("log", new.log.format == old.log.format, "its format cannot change while the proxy runs; restart it"),
        ];
        fixed.into_iter().find(|(_, kept, _)| !kept).map_or(Ok(()), |(key, _, why)| Err(new.error_at(key, why)))
    }
}
