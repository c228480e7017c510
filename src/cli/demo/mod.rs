//! `ringway demo`: a proxy over Redis nodes of its own, and hints on what to try.

mod nodes;
mod traffic;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use clap::Args;

use super::flags::Addresses;
use super::serve::{self, Signals};
use super::{Result, print};
use crate::config::{Config, StateLocation};
use crate::hotkeys::{ClampRule, Scope};
use crate::net::{Endpoint, Host, ListenAddress, NodeAddress};
use crate::server::Server;
use crate::topology::Node;
use nodes::Nodes;

const CLAMPED: &str = "product:*";
const CLAMP_PER_SECOND: u32 = 1000;
const CACHED: &str = "config:*";

const AFTER_HELP: &str = "\
Examples:
  ringway demo --traffic
  ringway demo --nodes 5 --listen 127.0.0.1:7380 --http off

It needs redis-server or valkey-server on PATH, and keeps nothing after it stops.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// Nodes to start with; one more is started as a spare
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=25))]
    nodes: u8,

    #[command(flatten)]
    addresses: Addresses,

    /// Send skewed traffic, with a hot key that comes and goes
    #[arg(long)]
    traffic: bool,
}

pub async fn run(arguments: Arguments) -> Result {
    let mut signals = Signals::listen()?;
    let (nodes, server, spare) = tokio::select! {
        started = start(&arguments) => started?,
        () = signals.stop.requested() => return Ok(()),
    };
    let proxy = server.listen_addresses().first().map(local_endpoint).ok_or("the proxy has no address")?;
    print(&hints(&arguments, nodes.client_program(), &proxy, server.http_address(), &spare))?;

    tokio::select! {
        () = signals.stop.requested() => {}
        _ = signals.hangup.recv() => {}
        () = traffic::send(&proxy), if arguments.traffic => {}
    }
    serve::drain(server, &mut signals).await
}

async fn start(arguments: &Arguments) -> Result<(Nodes, Server, Node)> {
    let nodes = Nodes::start(usize::from(arguments.nodes) + 1).await?;
    let mut config =
        Config { state: StateLocation::File(nodes.directory().join("ringway.state")), ..Config::default() };
    let node = |(name, endpoint): (char, Endpoint)| Node {
        name: name.into(),
        address: NodeAddress::Direct(endpoint),
        weight: 1,
    };
    config.nodes = ('a'..).zip(nodes.endpoints()).map(node).collect();
    let spare = config.nodes.pop().ok_or("no node was started")?;
    config.hotkeys.clamp =
        vec![ClampRule { glob: CLAMPED.to_owned(), per_second: CLAMP_PER_SECOND, scope: Scope::All }];
    config.hotkeys.cache = vec![CACHED.to_owned()];
    arguments.addresses.apply(&mut config);

    let server = serve::start(config.validated()?, None).await?;
    Ok((nodes, server, spare))
}

/// How a client on this machine reaches `address`.
fn local_endpoint(address: &ListenAddress) -> Endpoint {
    match address {
        ListenAddress::Unix(path) => Host::Unix(path.clone()).into(),
        ListenAddress::Tcp(address) | ListenAddress::Tls(address) => reachable(*address).into(),
    }
}

fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

fn hints(arguments: &Arguments, client: &str, proxy: &Endpoint, http: Option<SocketAddr>, spare: &Node) -> String {
    let (cli, url) = match &proxy.host {
        Host::Tcp(host, 6380) if host == "127.0.0.1" => (format!("{client} -p 6380"), String::new()),
        Host::Tcp(host, port) => (format!("{client} -h {host} -p {port}"), format!(" --url redis://{proxy}")),
        Host::Unix(path) => (format!("{client} -s {}", path.display()), format!(" --url {proxy}")),
    };
    // Under `cargo run`, the program is not on PATH.
    let ringway = std::env::args_os().next().map_or("ringway".into(), |path| path.display().to_string());
    let dashboard =
        http.map(|address| format!("The dashboard is at http://{}\n", reachable(address))).unwrap_or_default();
    let traffic =
        if arguments.traffic { traffic::DESCRIPTION } else { "Start with --traffic to have something to watch." };
    let (count, Node { name, address, .. }) = (arguments.nodes, spare);
    let nodes = if count == 1 { "node" } else { "nodes" };
    format!(
        "
ringway is ready on {proxy}, in front of {count} {nodes}.
{dashboard}{traffic}

Try these in another terminal.

  Use it as one Redis, and see where a key went:
    {cli} MSET apple 1 pear 2 plum 3
    {cli} PROXY LOCATE apple

  Make a key hot. Each {CLAMPED} key is clamped at {CLAMP_PER_SECOND} commands a second:
    {cli} -r 5000 EXISTS product:1 | grep -c THROTTLED
    {cli} PROXY HOTKEYS 3
    {ringway} top{url}

  Limit a rate to 5 a minute, and take a lock for 30 seconds:
    {cli} LIMIT.HIT login:ada 5 60000
    {cli} LOCK.ACQUIRE report 30000

  Add the spare node while it serves:
    {ringway} node add {address} --name {name}{url}
    {cli} PROXY NODES

Ctrl-C stops everything.

"
    )
}
