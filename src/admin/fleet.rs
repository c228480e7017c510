//! The `PROXY` subcommands that describe the fleet, and say where keys live.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::backend::{ReplicaStatus, Survey, Upstream};
use crate::frontend::{Event, Proxy, Tally};
use crate::resp::Value;

/// A node that hangs must not keep an operator from seeing the others.
const SURVEY_WAIT: Duration = Duration::from_secs(1);

pub async fn nodes(proxy: &Proxy, with_survey: bool) -> Value {
    let (placement, stats) = (proxy.placement(), proxy.stats().await);
    let mut surveys = join_all(placement.upstreams.iter().filter(|_| with_survey).map(survey)).await.into_iter();
    let nodes = placement.topology.nodes().iter().zip(&placement.upstreams).zip(placement.topology.ring().shares());
    Value::array(nodes.zip(&placement.replicas).map(|(((node, upstream), share), replicas)| {
        let tally = stats.nodes.get(&node.name).cloned().unwrap_or_default();
        let survey = surveys.next();
        let usage = survey.as_ref().and_then(|survey| survey.usage).or(upstream.usage());
        let surveyed = survey.into_iter().flat_map(|Survey { keys, settings, .. }| {
            [("keys", keys.into()), ("settings", Value::map(settings.into_iter().map(|(name, it)| (name, it.into()))))]
        });
        let fields = [
            ("name", node.name.as_str().into()),
            ("address", node.address.to_string().into()),
            ("weight", node.weight.into()),
            ("share", ((share * 1e4).round() / 1e4).into()),
            ("status", if upstream.is_up() { "up" } else { "down" }.into()),
            ("error", upstream.down().as_deref().into()),
            ("primary", upstream.primary().map(|primary| primary.to_string()).into()),
            ("server", upstream.facts().map(|facts| format!("{} {}", facts.server, facts.version)).into()),
            ("used_memory", usage.map(|usage| usage.used_memory).into()),
            ("max_memory", usage.map(|usage| usage.max_memory).into()),
            ("requests", tally.requests().into()),
            ("errors", tally.errors.into()),
            ("total_latency_us", tally.micros.into()),
            ("replicas", Value::array(replicas.statuses().into_iter().map(replica))),
        ];
        Value::map(fields.into_iter().chain(surveyed))
    }))
}

async fn survey(node: &Arc<Upstream>) -> Survey {
    let taken = async { Survey::take(&mut node.connect_admitted().await.ok()?.0).await.ok() };
    tokio::time::timeout(SURVEY_WAIT, taken).await.ok().flatten().unwrap_or_default()
}

pub async fn stats(proxy: &Proxy) -> Value {
    let stats = proxy.stats().await;
    Value::map([
        ("commands", stats.commands.values().map(Tally::requests).sum::<u64>().into()),
        ("transactions", stats.count(Event::Transaction).into()),
        ("errors", Value::map(stats.errors.iter().map(|(&code, &count)| (code, count.into())))),
    ])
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
