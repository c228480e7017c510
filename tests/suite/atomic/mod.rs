//! Work across nodes is one step: nobody sees half of it, and no fault leaves half of it.

mod histories;
mod history;
mod isolation;
mod journal;
mod proxies;
mod reads;
mod recovery;
mod refusals;
mod waking;

use crate::support::{Client, Proxy, Redis, Relay, eventually};

/// What the requests that store a node's part, and that apply it, have in them.
const PREPARE: &str = "HSET\r\n$13\r\n__ringway:txn";
pub const APPLY: &str = "HDEL\r\n$13\r\n__ringway:txn\r\n$21";

/// A proxy with a relay in front of each of three nodes.
struct Relayed {
    proxy: Proxy,
    relays: Vec<Relay>,
}

impl Relayed {
    fn over(nodes: &[Redis], yaml: &str) -> Self {
        let relays = Vec::from_iter(nodes.iter().map(|node| Relay::to(&node.address())));
        Self { proxy: Proxy::over(relays.iter().map(Relay::address)).yaml(yaml).start(), relays }
    }
}

fn three_nodes() -> Vec<Redis> {
    (0..3).map(|_| Redis::start()).collect()
}

/// Asks again for as long as a node is away or a transaction in doubt.
#[track_caller]
fn when_served(client: &mut Client, command: &str) -> crate::support::Reply {
    crate::support::wait::eventually_some(command, || {
        Some(client.call(command)).filter(|reply| reply.error().is_none())
    })
}

#[track_caller]
fn wait_until_no_records(nodes: &[Redis]) {
    eventually("the records are gone", || nodes.iter().all(|node| node.client().call("EXISTS __ringway:txn") == 0));
}
