//! The hot-key report, made fit to show.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::text::{key_name, printable};
use crate::admin::Admin;
use crate::admin::hot::{self, HotKey, Reach};
use crate::hotkeys::Order;

pub const SHOWN: usize = 15;

#[derive(Serialize)]
pub struct Key {
    /// Tells apart keys whose names print alike.
    pub id: String,
    pub name: String,
    pub db: u32,
    pub node: Option<String>,
    /// Where it falls on the ring, from 0 to 1.
    position: Option<f64>,
    pub per_second: u64,
    bytes_per_second: u64,
    reads: u64,
    writes: u64,
    clamped: u64,
    cached: u64,
    limit: Option<u32>,
    pub hot: bool,
    cacheable: bool,
    pub history: Vec<Option<u64>>,
}

pub async fn report(admin: &Admin, order: Order, reach: Reach) -> Vec<Key> {
    let (keys, placement) = (hot::report(admin, SHOWN, order, reach).await, admin.proxy.placement());
    let ring = placement.topology.ring();
    let describe = |HotKey { row, node, limit, hot, cacheable, .. }| Key {
        id: format!("{}:{:x}", row.db, xxh3_64_with_seed(&row.key, row.key_length as u64)),
        name: key_name(&row.key, row.whole_key().is_none().then_some(row.key_length)),
        db: row.db,
        node: node.map(|name| printable(name.as_bytes())),
        position: row.whole_key().map(|key| ring.position(ring.token(row.db, key))),
        per_second: row.per_second,
        bytes_per_second: row.bytes_per_second,
        reads: row.reads,
        writes: row.writes,
        clamped: row.clamped,
        cached: row.cached,
        limit,
        hot,
        cacheable,
        history: Vec::new(),
    };
    keys.into_iter().map(describe).collect()
}
