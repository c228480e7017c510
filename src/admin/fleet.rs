//! The `PROXY` subcommands that say where keys live.

use crate::backend::ReplicaStatus;
use crate::frontend::Proxy;
use crate::resp::Value;

pub async fn nodes(proxy: &Proxy) -> Value {
    let (placement, stats) = (proxy.placement(), proxy.stats().await);
    let nodes = placement.topology.nodes().iter().zip(&placement.upstreams).zip(placement.topology.ring().shares());
    Value::array(nodes.zip(&placement.replicas).map(|(((node, upstream), share), replicas)| {
        let tally = stats.nodes.get(&node.name).cloned().unwrap_or_default();
        Value::map([
            ("name", node.name.as_str().into()),
            ("address", node.address.to_string().into()),
            ("weight", node.weight.into()),
            ("share", ((share * 1e4).round() / 1e4).into()),
            ("status", if upstream.is_up() { "up" } else { "down" }.into()),
            ("error", upstream.down().as_deref().into()),
            ("primary", upstream.primary().map(|primary| primary.to_string()).into()),
            ("server", upstream.facts().map(|facts| format!("{} {}", facts.server, facts.version)).into()),
            ("used_memory", upstream.usage().map(|usage| usage.used_memory).into()),
            ("max_memory", upstream.usage().map(|usage| usage.max_memory).into()),
            ("requests", tally.requests().into()),
            ("errors", tally.errors.into()),
            ("total_latency_us", tally.micros.into()),
            ("replicas", Value::array(replicas.statuses().into_iter().map(replica))),
        ])
    }))
}

fn replica(status: ReplicaStatus) -> Value {
    Value::map([
        ("address", status.address.into()),
        ("state", if status.is_online { "online" } else { "syncing" }.into()),
        ("lag_ms", (status.lag.as_millis() as u64).into()),
        ("lag_bytes", status.lag_bytes.into()),
        ("reads", status.serves_reads.into()),
    ])
}

pub fn locate(proxy: &Proxy, db: u32, key: &[u8]) -> Value {
    let topology = &proxy.placement().topology;
    let node = topology.owner(db, key);
    Value::map([
        ("node", node.name.as_str().into()),
        ("address", node.address.to_string().into()),
        ("token", topology.ring().token(db, key).into()),
    ])
}
