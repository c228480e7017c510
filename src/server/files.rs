//! Sharing the process's file descriptors between clients and links.

use rustix::process::{Resource, getrlimit};

use crate::config::Config;

/// For listeners, state, certificates, the dashboard, a resize and the clients that are being turned away.
const RESERVED: usize = 64;
/// A worker's runtime takes about this many, and so do its shared links and feeds to each node.
const PER_WORKER_AND_NODE: usize = 4;

/// Lowers `limits.clients` to what the limit on open files allows, as Redis does. Otherwise a crowd of clients would
/// take the descriptors that links need, and nobody would be served.
pub fn fit_clients(mut config: Config) -> Config {
    let Some(open_files) = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok()) else {
        return config;
    };
    let reserved = RESERVED + PER_WORKER_AND_NODE * config.workers * (config.nodes.len() + 1);
    let clients = open_files - reserved.min(open_files / 2);
    if clients < config.limits.clients {
        tracing::info!(clients, open_files, "limits.clients is lowered to fit the limit on open files (ulimit -n)");
        config.limits.clients = clients;
    }
    config
}
