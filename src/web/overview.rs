//! `/api/overview`: everything that the dashboard shows, except the ring's arcs. `assets/api.js` has its types.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;
use super::history::{History, Traffic};
use super::{keys, scripts};
use crate::admin::hot::Reach;
use crate::frontend::Proxy;
use crate::hotkeys::Order;
use crate::net::unix_time;
use crate::text::{key_name, printable};

/// `PROXY TRANSACTIONS` has the rest.
const MAX_LISTED: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct View {
    proxies: Proxies,
    by: By,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Proxies {
    #[default]
    This,
    All,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum By {
    #[default]
    Rate,
    Bytes,
}

pub async fn serve(State(site): State<Arc<Site>>, Query(view): Query<View>) -> Json<Value> {
    let (proxy, resizer) = (&site.admin.proxy, &site.admin.resizer);
    let order = match view.by {
        By::Rate => Order::Rate,
        By::Bytes => Order::Bytes,
    };
    let reach = match view.proxies {
        Proxies::This => Reach::ThisProxy,
        Proxies::All => Reach::AllProxies,
    };
    let mut keys = keys::report(&site.admin, order, reach).await;
    let scripts = scripts::slowest(proxy).await;
    let settings = &site.admin.config().hotkeys;
    let peers = site.admin.membership.peers().into_iter().map(|it| {
        json!({"address": it.peer.address, "epoch": it.peer.epoch, "coordinator": it.is_elected, "self": it.is_self, "silent": proxy.hot_keys().peers.is_silent(&it.link_name, Instant::now())})
    });

    let mut history = site.history.lock();
    history.note(reach, &keys);
    keys.iter_mut().for_each(|key| key.history = history.rates(reach, key));
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "time_ms": unix_time().as_millis() as u64,
        "uptime_s": proxy.uptime().as_secs(),
        "draining": proxy.draining.is_cancelled(),
        "epoch": proxy.placement().topology.epoch(),
        "peers": peers.collect::<Value>(),
        "traffic": columns(&history.series(|sample| Some(sample.traffic))),
        "failed": history.series(|sample| sample.failed),
        "failing": history.failing(),
        "throttled": history.series(|sample| sample.throttled),
        "cached": history.series(|sample| sample.cached),
        "transactions": history.series(|sample| sample.transactions),
        "in_doubt": in_doubt(proxy),
        "clients": history.series(|sample| sample.clients),
        "nodes": nodes(proxy, &history),
        "tracking": {"on": settings.track, "window_s": settings.window.as_secs(), "threshold": settings.threshold},
        "keys": keys,
        "scripts": scripts,
        "resize": resizer.status(),
    }))
}

fn nodes(proxy: &Proxy, history: &History) -> Value {
    let placement = proxy.placement();
    let nodes = placement.topology.nodes().iter().zip(&placement.upstreams).zip(placement.topology.ring().shares());
    let nodes = nodes.zip(&placement.replicas).map(|(((node, upstream), share), replicas)| {
        let replicas = replicas.statuses().into_iter().map(|replica| {
            json!({"address": replica.address, "online": replica.is_online, "lag_ms": replica.lag.as_millis() as u64})
        });
        json!({
            "name": printable(node.name.as_bytes()),
            "address": upstream.primary().map_or_else(|| node.address.to_string(), |primary| primary.to_string()),
            "weight": node.weight,
            "share": share,
            "up": upstream.is_up(),
            "error": upstream.down().as_deref(),
            "server": upstream.facts().map(|facts| format!("{} {}", facts.server, facts.version)),
            "usage": upstream.usage().map(|usage| {
                json!({"used_memory": usage.used_memory, "max_memory": usage.max_memory})
            }),
            "replicas": replicas.collect::<Value>(),
            "traffic": columns(&history.series(|sample| sample.nodes.get(&node.name).copied())),
        })
    });
    nodes.collect()
}

/// How many transactions are in doubt, and the oldest few.
fn in_doubt(proxy: &Proxy) -> Value {
    let all = proxy.in_doubt();
    let oldest = all.iter().take(MAX_LISTED).map(|transaction| {
        json!({
            "id": format!("{:016x}", transaction.id),
            "started_at": transaction.started,
            "keys": transaction.keys.iter().map(|key| key_name(key)).collect::<Value>(),
            "waiting_for": printable(transaction.waiting_for.as_bytes()),
        })
    });
    json!({"count": all.len(), "oldest": oldest.collect::<Value>()})
}

/// A series for each figure.
fn columns(periods: &[Option<Traffic>]) -> Value {
    let column = |figure: fn(Traffic) -> Option<u64>| periods.iter().map(|it| it.and_then(figure)).collect::<Value>();
    json!({
        "requests": column(|traffic| Some(traffic.requests)),
        "errors": column(|traffic| Some(traffic.errors)),
        "p50_us": column(|traffic| traffic.p50_us),
        "p99_us": column(|traffic| traffic.p99_us),
    })
}
