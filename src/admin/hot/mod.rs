//! The `PROXY` subcommands about hot keys.

mod clamps;
mod report;

use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

pub use report::{HotKey, Reach, report};

use super::Admin;
use crate::hotkeys::Order;
use crate::resp::{Request, Value};

const MAX_ROWS: usize = 10_000;

pub const HELP: &[&str] = &[
    "HOTKEYS [<count>] [BY RATE|BYTES|LONG_TERM] [ALL]",
    "    List the hottest keys. ALL sums over the proxies that share this one's state.",
    "HOTKEYS STATS",
    "    Describe the tracker, the clamps and the cache.",
    "CLAMP <glob> <per-second> [READS|WRITES]",
    "    Limit each matching key to so many commands a second.",
    "UNCLAMP <glob> [ALL|READS|WRITES]",
    "    Lift the clamps that have this glob.",
    "CLAMPS",
    "    List the clamps.",
];

/// Called once, before clients are accepted.
pub async fn start(admin: &Arc<Admin>, services: &mut JoinSet<()>) {
    clamps::apply_stored(admin);
    services.spawn(clamps::follow(admin.clone()));
    services.spawn(report::keep_publishing(admin.clone()));
}

/// Runs `PROXY subcommand ...`. `None` if the subcommand is not one of these, or has the wrong number of arguments.
pub async fn run(admin: &Admin, request: Request<'_>) -> Option<Value> {
    let outcome = match request.len() {
        3 if request.is(1, "HOTKEYS") && request.is(2, "STATS") => Ok(stats(admin).await),
        _ if request.is(1, "HOTKEYS") => hot_keys(admin, request).await,
        4 | 5 if request.is(1, "CLAMP") => clamps::clamp(admin, request).await,
        3 | 4 if request.is(1, "UNCLAMP") => clamps::unclamp(admin, request).await,
        2 if request.is(1, "CLAMPS") => Ok(clamps::list(admin)),
        _ => return None,
    };
    Some(outcome.unwrap_or_else(|error| Value::error(format!("ERR {error}"))))
}

async fn hot_keys(admin: &Admin, request: Request<'_>) -> Result<Value, String> {
    let syntax = || format!("syntax error; the form is PROXY {}", HELP[0]);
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

impl From<HotKey> for Value {
    fn from(key: HotKey) -> Self {
        let HotKey { row, node, node_share, limit, hot, cacheable } = key;
        Value::map([
            ("key", row.key.into()),
            ("db", row.db.into()),
            ("node", node.into()),
            ("per_second", row.per_second.into()),
            ("reads", row.reads.into()),
            ("writes", row.writes.into()),
            ("clamped", row.clamped.into()),
            ("cached", row.cached.into()),
            ("bytes_per_second", row.bytes_per_second.into()),
            ("node_share", node_share.into()),
            ("limit", limit.into()),
            ("hot", hot.into()),
            ("cacheable", cacheable.into()),
            ("long_term", row.long_term.into()),
            ("key_length", row.key_length.into()),
        ])
    }
}

async fn stats(admin: &Admin) -> Value {
    admin.proxy.flush_taps().await;
    let stats = admin.proxy.hot.keys.stats(Instant::now());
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
    ])
}
