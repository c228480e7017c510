//! A proxy and its nodes.

use super::proxy::Setup;
use super::wait::eventually;
use super::{Client, Proxy, Redis};

/// A proxy over `nodes`, where `nodes[i]` is named `n{i}`.
pub struct Fleet {
    pub proxy: Proxy,
    pub nodes: Vec<Redis>,
}

impl Fleet {
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        Self::with(nodes, "")
    }

    /// A fleet whose proxy has these extra lines of YAML.
    #[track_caller]
    pub fn with(nodes: usize, yaml: &str) -> Self {
        Self::over((0..nodes).map(|_| Redis::start()).collect(), |setup| setup.yaml(yaml))
    }

    /// A fleet over servers that the test started.
    #[track_caller]
    pub fn over(nodes: Vec<Redis>, adjust: impl FnOnce(Setup) -> Setup) -> Self {
        Self { proxy: adjust(Proxy::over(nodes.iter().map(Redis::address))).start(), nodes }
    }

    /// A new RESP2 connection to the proxy.
    #[track_caller]
    pub fn client(&self) -> Client {
        self.proxy.client()
    }

    /// Starts one more server, which the proxy does not know yet, and returns its index.
    #[track_caller]
    pub fn spare(&mut self) -> usize {
        self.nodes.push(Redis::start());
        self.nodes.len() - 1
    }

    /// A key that lives on node `node` now.
    #[track_caller]
    pub fn key_on(&self, node: usize) -> String {
        self.proxy.key_on(node, "key")
    }

    /// Kills a node, and waits until the proxy knows that it is down.
    #[track_caller]
    pub fn take_down(&mut self, node: usize) {
        self.nodes[node].kill();
        let mut client = self.client();
        eventually("the node is known to be down", || *client.call("PROXY NODES")[node].field("status") == "down");
    }

    /// Waits until the nodes have `count` blocked connections among them.
    #[track_caller]
    pub fn wait_until_blocked(&self, count: u64) {
        let mut nodes: Vec<Client> = self.nodes.iter().map(Redis::client).collect();
        eventually(&format!("{count} connections are blocked"), || {
            nodes.iter_mut().map(|node| node.counter("blocked_clients")).sum::<u64>() == count
        });
    }
}

impl Proxy {
    /// The index of the node that owns `key`.
    #[track_caller]
    pub fn node_of(&self, key: &str) -> usize {
        locate(&mut self.client(), key)
    }

    /// The first key of the form `{prefix}:{number}` that lives on node `node`.
    #[track_caller]
    pub fn key_on(&self, node: usize, prefix: &str) -> String {
        let mut client = self.client();
        let mut keys = (0..10_000).map(|number| format!("{prefix}:{number}"));
        keys.find(|key| locate(&mut client, key) == node).expect("the node owns part of the ring")
    }
}

#[track_caller]
fn locate(client: &mut Client, key: &str) -> usize {
    let name = client.call(["PROXY", "LOCATE", key]).field("node").text();
    name.strip_prefix('n').and_then(|index| index.parse().ok()).expect("nodes are named n0, n1, ...")
}
