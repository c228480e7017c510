//! The hot-key report, made fit to show.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::admin::Admin;
use crate::admin::hot::{self, HotKey, Reach};
use crate::hotkeys::{Limits, Order};
use crate::text::printable;

pub const SHOWN: usize = 15;

#[derive(Serialize)]
pub struct Key {
    /// Stands for the name and the database.
    pub id: String,
    pub name: String,
    pub db: u32,
    pub node: String,
    /// Where it falls on the ring, from 0 to 1.
    position: f64,
    pub per_second: u64,
    bytes_per_second: u64,
    reads: u64,
    writes: u64,
    cached: u64,
    shared: u64,
    pub under_shield: bool,
    throttled: f64,
    limits: Limits,
    pub hot: bool,
    cacheable: bool,
    pub history: Vec<Option<u64>>,
}

pub async fn report(admin: &Admin, order: Order, reach: Reach) -> Vec<Key> {
    let (keys, placement) = (hot::report(admin, SHOWN, order, reach).await, admin.proxy.placement());
    let ring = placement.topology.ring();
    let describe = |HotKey { row, node, limits, throttled, hot, cacheable, .. }| Key {
        id: format!("{}:{:x}", row.db, xxh3_64(row.name().as_bytes())),
        name: row.name(),
        db: row.db,
        node: printable(node.as_bytes()),
        position: row.place(ring) as f64 / u128::MAX as f64,
        per_second: row.per_second,
        bytes_per_second: row.bytes_per_second,
        reads: row.reads,
        writes: row.writes,
        cached: row.cached,
        shared: row.shared,
        under_shield: row.is_under_shield,
        throttled,
        limits,
        hot,
        cacheable,
        history: Vec::new(),
    };
    keys.into_iter().map(describe).collect()
}
