//! `ringway serve`: a proxy, from start to exit.

use std::io;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueHint};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info};

use super::flags::{Addresses, Confidential};
use super::{Result, logging};
use crate::config::{self, Config, ConfigError, MAX_WORKERS, StateLocation};
use crate::server::{Reloader, Server};
use crate::topology::Node;

const AFTER_HELP: &str = "\
Examples:
  ringway serve --node 127.0.0.1:7001 --node 127.0.0.1:7002
  ringway serve --node a=redis://:secret@10.0.0.1:6379 --listen unix:/run/ringway.sock --http off
  ringway serve --config ringway.yaml --workers 2

Flags win over the file, and stored state wins over both for the nodes and the ring.
SIGHUP rereads the file. SIGTERM and Ctrl-C finish the work in flight, then exit.";

#[derive(Args, Clone)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// The configuration file, in YAML
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,

    /// A Redis node: host:port, redis://user:password@host:port, rediss://... or unix:/path; may be repeated
    #[arg(long, value_name = "[NAME=]ADDR", required_unless_present = "config")]
    #[arg(value_parser = Confidential(config::parse_node))]
    node: Vec<Node>,

    #[command(flatten)]
    addresses: Addresses,

    /// Threads that serve clients [default: the cores available]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    workers: Option<usize>,

    /// Where the topology is kept: a file, or etcd://host:2379/prefix [default: ringway.state]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(value_parser = Confidential(str::parse::<StateLocation>))]
    state: Option<StateLocation>,

    /// Serve nodes even though they hold keys that the ring would not find there
    #[arg(long)]
    allow_misplaced: bool,
}

impl Arguments {
    fn load(&self) -> Result<Config, ConfigError> {
        let mut config = self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::read)?;
        self.addresses.apply(&mut config);
        if !self.node.is_empty() {
            config.nodes.clone_from(&self.node);
        }
        config.workers = self.workers.unwrap_or(config.workers);
        config.state = self.state.clone().unwrap_or(config.state);
        config.allow_misplaced |= self.allow_misplaced;
        config.validated()
    }
}

pub async fn run(arguments: Arguments) -> Result {
    let mut signals = Signals::listen()?;
    let config = arguments.load()?;
    let has_file = arguments.config.is_some();
    let reloader: Reloader = Box::new(move || arguments.load().map_err(|error| error.to_string()));
    let server = tokio::select! {
        server = start(config, has_file.then_some(reloader)) => server?,
        () = signals.stop.requested() => return Ok(()),
    };

    let mut applied = server.config();
    loop {
        tokio::select! {
            biased;
            Ok(()) = applied.changed() => logging::set_level(applied.borrow().log.level),
            () = signals.stop.requested() => break,
            Some(()) = signals.hangup.recv() => {
                if let Err(cause) = server.reload().await {
                    error!(%cause, "the reload was refused, and nothing changed");
                }
            }
        }
    }
    drain(server, &mut signals).await
}

/// Sets up the process for a proxy, and starts it.
pub async fn start(config: Config, reloader: Option<Reloader>) -> Result<Server> {
    logging::start(config.log)?;
    let open_files = raise_open_file_limit();
    info!(version = %env!("CARGO_PKG_VERSION"), workers = config.workers, state = %config.state, open_files, "starting");

    let server = Server::start(config, reloader).await?;
    if let Some(address) = server.http_address() {
        info!(address = %format_args!("http://{address}"), "dashboard");
    }
    for address in server.listen_addresses() {
        info!(%address, "listening");
    }
    Ok(server)
}

/// Lets the work in flight finish, unless another signal says not to wait.
pub async fn drain(server: Server, signals: &mut Signals) -> Result {
    info!("stopping");
    tokio::select! {
        () = server.shutdown() => Ok(()),
        () = signals.stop.requested() => Err("stopped by a second signal, with work still in flight".into()),
    }
}

/// Raises the soft limit, often 1,024, as far as it goes, and returns it.
fn raise_open_file_limit() -> Option<u64> {
    // macOS reports no hard limit, yet refuses a soft one over this.
    const OPEN_MAX: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    [maximum, Some(OPEN_MAX)]
        .into_iter()
        .filter(|wanted| wanted.unwrap_or(u64::MAX) > current.unwrap_or(u64::MAX))
        .find(|&wanted| setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum }).is_ok())
        .unwrap_or(current)
}

/// The signals that steer a proxy. Once this exists, none of them kills the process.
pub struct Signals {
    pub stop: Stop,
    pub hangup: Signal,
}

pub struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Signals> {
        let stop = Stop { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? };
        Ok(Signals { stop, hangup: signal(SignalKind::hangup())? })
    }
}

impl Stop {
    /// Waits for SIGTERM or SIGINT. Cancel-safe.
    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
