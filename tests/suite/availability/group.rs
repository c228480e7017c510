//! Several proxies that share one etcd.

use super::etcd::{self, Etcd};
use crate::resize::history::{self, History};
use crate::resize::rig::{Failpoints, assert_placed, settle};
use crate::support::proxy::Setup;
use crate::support::{Proxy, Redis, Relay, Reply, eventually};

/// For tests that wait for a lease to lapse. It is long enough not to lapse merely because the machine is busy.
pub const SHORT_LEASE: &str = "etcd: {lease: 5s}\nresize: {hold_budget: 60s}";

/// For tests in which none may.
pub const LONG_LEASE: &str = "etcd: {lease: 60s}\nresize: {hold_budget: 60s}";

/// How many each node has.
pub const DATABASES: u32 = 1024;

/// Proxies over the nodes `n0` and `n1`, and a spare `n2`. The first proxy is the coordinator.
pub struct Group {
    pub proxies: Vec<Proxy>,
    /// Each proxy's own way to etcd.
    pub relays: Vec<Relay>,
    pub nodes: Vec<Redis>,
    pub etcd: Etcd,
    /// Those of the first proxy alone, so that its successor runs unhindered.
    pub points: Failpoints,
}

impl Group {
    #[track_caller]
    pub fn start(proxies: usize, yaml: &str) -> Self {
        Self::of(&vec![yaml; proxies])
    }

    /// A proxy for each piece of YAML.
    #[track_caller]
    pub fn of(proxies: &[&str]) -> Self {
        let node = |_| Redis::with(&["--databases", &DATABASES.to_string()]);
        let (etcd, nodes) = (Etcd::start(), (0..3).map(node).collect());
        let mut group = Self { proxies: Vec::new(), relays: Vec::new(), nodes, etcd, points: Failpoints::new() };
        for yaml in proxies {
            group.join(yaml);
        }
        group.wait_for_peers(0, proxies.len());
        group
    }

    /// Starts one more proxy.
    #[track_caller]
    pub fn join(&mut self, yaml: &str) -> &Proxy {
        let relay = Relay::to(&self.etcd.address());
        let setup = over(&self.nodes[..2], &etcd::url([relay.address()])).yaml(yaml);
        self.relays.push(relay);
        self.proxies.push(if self.proxies.is_empty() { self.points.install(setup) } else { setup }.start());
        self.proxies.last().unwrap()
    }

    pub fn addresses(&self, proxies: &[usize]) -> Vec<String> {
        proxies.iter().map(|&index| self.proxies[index].address()).collect()
    }

    /// The command that adds the spare.
    pub fn add(&self) -> String {
        format!("PROXY ADD {} NAME n2", self.nodes[2].address())
    }

    /// Starts to add the spare, and stops the coordinator at `step`.
    #[track_caller]
    pub fn grow_until(&self, step: &str) {
        self.points.arm(step);
        self.proxies[0].client().ok(self.add());
        self.points.wait(step);
    }

    /// Waits until `proxy` reports that the spare was added, and returns its status.
    #[track_caller]
    pub fn grown(&self, proxy: usize) -> Reply {
        wait_for_epoch(&self.proxies[proxy], 2);
        let status = settle(&mut self.proxies[proxy].client());
        assert!(status.field("error").is_null() && *status.field("outcome") == "committed", "{status:?}");
        status
    }

    #[track_caller]
    pub fn wait_for_peers(&self, proxy: usize, count: usize) {
        let mut client = self.proxies[proxy].client();
        eventually(&format!("there are {count} proxies"), || client.call("PROXY PEERS").items().len() == count);
    }

    /// Stops the clients, and asserts that all they were promised is on its owner and nowhere else.
    #[track_caller]
    pub fn assert_intact(&self, proxy: usize, histories: impl IntoIterator<Item = History>) {
        for history in histories {
            history.advance();
            history.finish(&self.proxies[proxy].address());
        }
        assert_placed(&self.proxies[proxy], &self.nodes, &history::DATABASES);
    }
}

/// Sets up a proxy whose state is at `url`.
pub fn over(nodes: &[Redis], url: &str) -> Setup {
    Proxy::over(nodes.iter().map(Redis::address)).yaml(&format!("state: \"{url}\""))
}

/// Waits until the proxy routes by this epoch.
#[track_caller]
pub fn wait_for_epoch(proxy: &Proxy, epoch: i64) {
    let mut client = proxy.client();
    eventually(&format!("{} serves epoch {epoch}", proxy.address()), || {
        let is_it =
            |peer: &Reply| peer.field("address").text() == proxy.address() && peer.field("epoch").int() == epoch;
        client.call("PROXY PEERS").items().iter().any(is_it)
    });
}

/// Waits until the proxy has a clamp rule for `glob`.
#[track_caller]
pub fn wait_for_clamp(proxy: &Proxy, glob: &str) {
    eventually(&format!("{} clamps {glob}", proxy.address()), || has_clamp(proxy, glob));
}

#[track_caller]
pub fn has_clamp(proxy: &Proxy, glob: &str) -> bool {
    let mut client = proxy.client();
    client.send("PROXY CLAMPS");
    String::from_utf8_lossy(&client.read_wire()).contains(&format!("\r\n{glob}\r\n"))
}
