//! Putting a proxy together, and taking it apart.

mod accept;
mod files;
mod heap;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::admin::{Admin, Reload};
use crate::backend::Connector;
use crate::config::{Config, StateLocation};
use crate::frontend::Proxy;
use crate::migrate::{self, Resizer, Startup};
use crate::net::{Dialer, ListenAddress, Listener, ServerTls};
use crate::topology::{Access, EtcdSettings, EtcdStore, FileStore, Node, Store, StoreError};
use crate::web;

/// Reads the configuration again, for `PROXY RELOAD` and [`Server::reload`].
pub type Reloader = Box<dyn Fn() -> Result<Config, String> + Send + Sync>;

/// Why a proxy did not start. Its text names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

fn failed(cause: impl ToString) -> StartError {
    StartError(cause.to_string())
}

/// A running proxy. Clients are served on threads of its own; everything else runs on the runtime that started it.
///
/// Dropping it stops it at once, and [`Server::shutdown`] lets it finish first.
pub struct Server {
    admin: Arc<Admin>,
    addresses: Vec<ListenAddress>,
    http_address: Option<SocketAddr>,
    acceptors: JoinSet<()>,
    /// Aborted when it is dropped.
    _services: JoinSet<()>,
    closing: CancellationToken,
}

impl Server {
    /// Loads the stored topology, checks the nodes, and starts to serve.
    pub async fn start(config: Config, reloader: Option<Reloader>) -> Result<Self, StartError> {
        let config = Arc::new(files::fit_clients(config));
        let reloader = reloader.map(|load| Box::new(move || load().map(files::fit_clients)) as Reloader);
        let tls = config.tls.as_ref().map(ServerTls::load).transpose().map_err(failed)?;
        let cannot_listen = |address: &dyn std::fmt::Display, key: &str, error: io::Error| {
            failed(format!("cannot listen on {address}: {error}; choose another address with --{key} or `{key}`"))
        };
        let bind = |address| {
            Listener::bind(address, config.reuse_port).map_err(|error| cannot_listen(address, "listen", error))
        };
        let bind_http = |address| {
            Listener::bind_tcp(address, config.reuse_port).map_err(|error| cannot_listen(&address, "http", error))
        };

        let startup = startup(&config, if config.reuse_port { Access::Succeed } else { Access::Own }).await?;
        let dialer = startup.dialer.clone();
        // Beside a running proxy, a socket gets its share of the clients as soon as it is bound, so that waits for
        // the checks. Otherwise a taken port is found before any state is stored.
        let bind_all = || {
            Ok((
                config.listen.iter().map(bind).collect::<Result<Vec<_>, _>>()?,
                config.http.map(bind_http).transpose()?,
            ))
        };
        let bound: Option<Result<_, StartError>> = (!config.reuse_port).then(bind_all);
        let bound = bound.transpose()?;
        let opened = migrate::open(startup).await.map_err(failed)?;
        let (listeners, http) = bound.map_or_else(bind_all, Ok)?;
        let addresses: Vec<_> = listeners.iter().map(|listener| listener.address().clone()).collect();
        let http_address = http.as_ref().map(|listener| listener.local_addr()).transpose().map_err(failed)?;

        let connector = Connector::new(dialer.clone(), config.timeout).checking(opened.views());
        let (name, valid_until) = opened.link_name();
        connector.set_identity(name, valid_until);
        let proxy = Proxy::start(config.proxy_settings(), opened.topology(), connector).await;
        let proxy = proxy.map_err(|error| failed(format!("cannot start the workers: {error}")))?;
        let address = addresses.first().map(ToString::to_string).unwrap_or_default();
        let membership = opened.membership();
        let mut views = opened.views();
        proxy.set_unrepaired(views.borrow().record.needs_repair());
        let resizer = Resizer::start(opened, proxy.clone(), config.resize.clone(), address).await;
        let mut services = JoinSet::new();
        let repaired = proxy.clone();
        services.spawn(async move {
            if views.wait_for(|view| !view.record.needs_repair()).await.is_ok() {
                repaired.set_unrepaired(false);
            }
        });
        let reload = Reload::new(config, reloader, dialer, tls.clone());
        let admin = Admin::start(proxy.clone(), membership, resizer, reload, &mut services).await;
        services.spawn(heap::trim_after_crowds(proxy.clone()));
        if let Some(listener) = http {
            services.spawn(web::serve(listener, admin.clone()));
        }
        let (mut acceptors, closing) = (JoinSet::new(), CancellationToken::new());
        for listener in listeners {
            acceptors.spawn(accept::run(listener, proxy.clone(), tls.clone(), closing.clone()));
        }
        Ok(Self { admin, addresses, http_address, acceptors, _services: services, closing })
    }

    /// Where it listens for clients, in the configuration's order and form, with any port 0 filled in.
    pub fn addresses(&self) -> Vec<String> {
        self.addresses.iter().map(ToString::to_string).collect()
    }

    /// Where it serves the dashboard and the metrics, unless that is off.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Reads the configuration again and applies it. After an error nothing has changed.
    pub async fn reload(&self) -> Result<(), String> {
        self.admin.reload().await.map_err(|error| error.to_string())
    }

    /// Stops accepting clients, and gives those that are connected `shutdown_timeout` to finish what they have begun.
    pub async fn shutdown(mut self) {
        self.closing.cancel();
        std::mem::take(&mut self.acceptors).join_all().await;
        self.admin.proxy.drain(self.admin.config().shutdown_timeout).await;
        self.admin.resizer.shutdown().await;
    }

    pub(crate) fn listen_addresses(&self) -> &[ListenAddress] {
        &self.addresses
    }

    /// Changes with each reload that is accepted.
    pub(crate) fn config(&self) -> watch::Receiver<Arc<Config>> {
        self.admin.follow_config()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.admin.proxy.halt();
    }
}

/// Makes a start's checks and changes nothing. Returns a line for each node, and for each warning.
pub async fn check(config: &Config) -> Result<Vec<String>, StartError> {
    config.tls.as_ref().map(ServerTls::load).transpose().map_err(failed)?;
    let checkup = migrate::check(startup(config, Access::Inspect).await?).await.map_err(failed)?;
    let describe = |(node, verdict): (&Node, &Result<_, _>)| match verdict {
        Ok(finding) => format!("node {} at {}: {finding}", node.name, node.address),
        Err(error) => format!("node {0} at {1}: node {0} {error}", node.name, node.address),
    };
    let mut lines: Vec<_> = checkup.topology.nodes().iter().zip(&checkup.nodes).map(describe).collect();
    lines.extend(checkup.difference.iter().chain(&checkup.warnings).map(|warning| format!("warning: {warning}")));
    if checkup.is_first_start {
        lines.push(format!(
            "there is no state in {}, so this was checked as a first start. If a proxy keeps its state elsewhere, as \
             one with another working directory does, pass --state",
            config.state
        ));
    }
    match checkup.nodes.iter().filter(|node| node.is_err()).count() {
        0 => Ok(lines),
        unfit => Err(failed(format!("{unfit} of {} nodes cannot be used\n{}", checkup.nodes.len(), lines.join("\n")))),
    }
}

async fn startup(config: &Config, access: Access) -> Result<Startup, StartError> {
    Ok(Startup {
        dialer: Dialer::new(&config.dial_settings()).map_err(failed)?,
        store: open_store(config, access).await.map_err(failed)?,
        nodes: config.nodes.clone(),
        ring: config.ring.clone(),
        allow_misplaced: config.allow_misplaced,
        timeout: config.timeout,
    })
}

pub async fn open_store(config: &Config, access: Access) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match &config.state {
        StateLocation::File(path) => Arc::new(FileStore::open(path, access)?),
        StateLocation::Etcd(address) => {
            let settings = EtcdSettings {
                members: address.endpoints(&config.etcd),
                prefix: address.prefix.clone(),
                lease: config.etcd.lease,
                tls: config.etcd.tls.clone().unwrap_or_default(),
            };
            Arc::new(EtcdStore::open(settings, access).await?)
        }
    })
}
