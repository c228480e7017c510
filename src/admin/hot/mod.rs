//! The `PROXY` subcommands about hot keys.

pub(super) mod clamps;
mod report;

use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

pub use report::{HotKey, Reach, report};

use super::Admin;
use super::error::AdminError;
use crate::command::subcommands::Subcommand;
use crate::hotkeys::Order;
use crate::resp::{Request, Value};

const MAX_ROWS: usize = 10_000;

/// Called once, before clients are accepted.
pub async fn start(admin: &Arc<Admin>, services: &mut JoinSet<()>) {
    clamps::apply_stored(admin);
    services.spawn(clamps::follow(admin.clone()));
    services.spawn(report::keep_publishing(admin.clone()));
}

/// `PROXY HOTKEYS [count] [BY order] [ALL]`
pub(super) async fn hot_keys(
    admin: &Admin,
    subcommand: &'static Subcommand,
    request: Request<'_>,
) -> Result<Value, AdminError> {
    let syntax = || AdminError::Syntax(subcommand);
    let (count, mut next) = match request.int(2) {
        Some(count) => (usize::try_from(count).map_err(|_| syntax())?.min(MAX_ROWS), 3),
        None => (10, 2),
    };
    let (mut order, mut reach) = (Order::default(), Reach::ThisProxy);
    while next < request.len() {
        if request.is(next, "ALL") {
            (reach, next) = (Reach::AllProxies, next + 1);
            continue;
        }
        let orders = [("RATE", Order::Rate), ("BYTES", Order::Bytes), ("LONG_TERM", Order::LongTerm)];
        let named = orders.into_iter().find(|(name, _)| request.is(next, "BY") && request.is(next + 1, name));
        (order, next) = (named.ok_or_else(syntax)?.1, next + 2);
    }
    Ok(Value::array(report(admin, count, order, reach).await))
}

pub(super) async fn stats(admin: &Admin) -> Value {
    admin.proxy.flush_hot_keys().await;
    let stats = admin.proxy.hot_keys().stats(Instant::now());
    let (active, warm) = (&stats.active, &stats.warm);
    Value::map([
        ("keys", active.nodes.into()),
        ("warm_keys", warm.nodes.into()),
        ("capacity", active.capacity.into()),
        ("buckets", active.buckets.into()),
        ("load_factor", active.load_factor.into()),
        ("memory", active.memory.into()),
        ("touches", (active.touches + warm.touches).into()),
        ("inserts", (active.inserts + warm.inserts).into()),
        ("evictions", (active.evictions + warm.evictions).into()),
        ("decay_runs", active.decay_runs.into()),
        ("rotations", stats.rotation.rotations.into()),
        ("hot_keys", stats.hot_keys.into()),
        ("clamp_keys", stats.clamp_keys.into()),
        ("clamp_overflows", stats.clamp_overflows.into()),
        ("throttled", stats.throttled.into()),
        ("cache_entries", stats.cache.entries.into()),
        ("cache_bytes", stats.cache.bytes.into()),
        ("cache_hits", stats.cache.hits.into()),
        ("cache_fills", stats.cache.fills.into()),
        ("shielded_keys", stats.shielded_keys.into()),
        ("shielded", stats.shielded.into()),
        ("shared", stats.shared.into()),
    ])
}
