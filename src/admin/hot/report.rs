//! The hot-key report with each key's node, for this proxy or for all that share its state.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use crate::admin::Admin;
use crate::hotkeys::{Digest, Limits, Order, PUBLISH_EVERY, Row};
use crate::resp::Value;

const PUBLISHED: [(usize, Order); 2] = [(20, Order::Rate), (10, Order::Bytes)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    ThisProxy,
    /// With what the other proxies last published.
    AllProxies,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HotKey {
    pub row: Row,
    pub node: String,
    /// From 0 to 1.
    pub node_share: f64,
    pub limits: Limits,
    /// The part of its commands that clamps are refusing now, from 0 to 1.
    pub throttled: f64,
    /// Its rate has reached `hotkeys.threshold`.
    pub hot: bool,
    /// It matches `hotkeys.cache`.
    pub cacheable: bool,
}

impl From<HotKey> for Value {
    fn from(key: HotKey) -> Self {
        let HotKey { row, node, node_share, limits, throttled, hot, cacheable } = key;
        let name = row.name();
        let by_scope = [("all", limits.all), ("reads", limits.reads), ("writes", limits.writes)];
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
            ("limit", limits.strictest().into()),
            ("hot", hot.into()),
            ("cacheable", cacheable.into()),
            ("long_term", row.long_term.into()),
            ("key_length", row.key_length.into()),
            ("name", name.into()),
            ("limits", Value::map(by_scope.map(|(scope, limit)| (scope, limit.into())))),
            ("throttled", throttled.into()),
            ("shielded", row.shielded.into()),
            ("shared", row.shared.into()),
            ("under_shield", row.is_under_shield.into()),
        ])
    }
}

/// The first `count` keys in `order`.
pub async fn report(admin: &Admin, count: usize, order: Order, reach: Reach) -> Vec<HotKey> {
    admin.proxy.flush_hot_keys().await;
    let mut digest = match reach {
        Reach::ThisProxy => take_digest(admin, &[(count, order)]),
        Reach::AllProxies => {
            // A key that leads only in the sum may be some way down this proxy's own list.
            let mut digest = take_digest(admin, &[(count + 1000, order)]);
            admin.proxy.hot_keys().peers.add_to(&mut digest, Instant::now());
            digest.rows.sort_by_key(|row| Reverse(row.score(order)));
            digest
        }
    };
    Row::keep_first(&mut digest.rows, count);

    let (placement, tracker) = (admin.proxy.placement(), admin.proxy.hot_keys());
    let (threshold, cache) = (tracker.settings().threshold, tracker.cache());
    let describe = |row: Row| {
        let topology = &placement.topology;
        let node = topology.nodes()[row.node(topology.ring())].name.clone();
        let node_share = row.share_of(digest.nodes.get(&node).copied().unwrap_or(0));
        let cacheable = cache.as_ref().is_some_and(|cache| cache.covers(&row.key));
        let limits = tracker.limits(&row.key);
        // A clamp may match the part of a long key that was cut.
        let throttled = if limits.strictest().is_some() || row.cut.is_some() { row.throttled() } else { 0.0 };
        HotKey { limits, throttled, hot: row.per_second >= threshold, cacheable, row, node, node_share }
    };
    digest.rows.into_iter().map(describe).collect()
}

/// Tells the other proxies this one's counts, and notes when theirs arrive.
pub async fn keep_publishing(admin: Arc<Admin>) {
    let publish = async {
        for serial in 0.. {
            tokio::time::sleep(PUBLISH_EVERY).await;
            let has_peers = admin.membership.state().view().peers.len() > 1;
            let digest = has_peers.then(|| Digest { serial, ..take_digest(&admin, &PUBLISHED) });
            let digest = digest.filter(|digest| !digest.rows.is_empty());
            admin.membership.edit_note(|note| note.report = serde_json::to_value(digest).unwrap_or_default());
        }
    };
    let listen = async {
        let mut views = admin.membership.state().subscribe();
        while views.changed().await.is_ok() {
            let others = admin.membership.peers().into_iter().filter(|status| !status.is_self);
            let digests = others.filter_map(|it| Some((it.link_name, serde_json::from_value(it.peer.report).ok()?)));
            admin.proxy.hot_keys().peers.update(digests, Instant::now());
        }
    };
    tokio::join!(publish, listen);
}

fn take_digest(admin: &Admin, rankings: &[(usize, Order)]) -> Digest {
    let (tracker, now) = (admin.proxy.hot_keys(), Instant::now());
    let mut digest = Digest::default();
    for &(count, order) in rankings {
        let mut rows = tracker.report(count, order, now);
        rows.retain(|row| !digest.rows.iter().any(|listed| listed.is_same_key(row)));
        digest.rows.extend(rows);
    }
    for node in admin.proxy.placement().topology.nodes() {
        digest.nodes.insert(node.name.clone(), tracker.requests(&node.name, now));
    }
    digest
}
