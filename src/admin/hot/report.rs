//! The hot-key report with each key's node, for this proxy or for all that share its state.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::admin::Admin;
use crate::hotkeys::{Order, Row};
use crate::resp::Value;

/// Each publication is a write that every proxy receives and that stays in etcd's history, so they are few and small.
const PUBLISH_EVERY: Duration = Duration::from_secs(2);
const PUBLISHED: [(usize, Order); 2] = [(20, Order::Rate), (10, Order::Bytes)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    ThisProxy,
    /// With what the other proxies last published.
    AllProxies,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotKey {
    #[serde(flatten)]
    pub row: Row,
    /// `None` for a key that was cut, since its place depends on the whole of it.
    pub node: Option<String>,
    /// From 0 to 1.
    pub node_share: Option<f64>,
    /// The strictest clamp on the key.
    pub limit: Option<u32>,
    /// Its rate has reached `hotkeys.threshold`.
    pub hot: bool,
    /// It matches `hotkeys.cache`.
    pub cacheable: bool,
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

/// A proxy's counts, as it tells the others of them.
#[derive(Default, Serialize, Deserialize)]
struct Digest {
    rows: Vec<Row>,
    /// The requests that reached each node in the window.
    nodes: BTreeMap<String, u64>,
}

/// The first `count` keys in `order`.
pub async fn report(admin: &Admin, count: usize, order: Order, reach: Reach) -> Vec<HotKey> {
    admin.proxy.flush_hot_keys().await;
    let mut digest = match reach {
        Reach::ThisProxy => Digest::take(admin, &[(count, order)]),
        Reach::AllProxies => {
            // A key that leads only in the sum may be some way down this proxy's own list.
            let mut digest = Digest::take(admin, &[(count + 1000, order)]);
            let others = admin.membership.peers().into_iter().filter(|status| !status.is_self);
            others
                .filter_map(|status| serde_json::from_value(status.peer.report).ok())
                .for_each(|other| digest.add(other));
            digest.rows.sort_by_key(|row| Reverse(row.score(order)));
            digest
        }
    };
    digest.rows.truncate(count);

    let (placement, tracker) = (admin.proxy.placement(), admin.proxy.hot_keys());
    let (threshold, cache) = (tracker.settings().threshold, tracker.cache());
    let describe = |row: Row| {
        let topology = &placement.topology;
        let node = row.whole_key().map(|key| topology.owner(row.db, key).name.clone());
        let node_share = node.as_ref().map(|node| row.share_of(digest.nodes.get(node).copied().unwrap_or(0)));
        let cacheable = cache.as_ref().is_some_and(|cache| cache.covers(&row.key));
        HotKey { limit: tracker.limit(&row.key), hot: row.per_second >= threshold, cacheable, row, node, node_share }
    };
    digest.rows.into_iter().map(describe).collect()
}

pub async fn keep_publishing(admin: Arc<Admin>) {
    loop {
        tokio::time::sleep(PUBLISH_EVERY).await;
        let has_peers = admin.membership.state().view().peers.len() > 1;
        let digest = has_peers.then(|| Digest::take(&admin, &PUBLISHED)).filter(|digest| !digest.rows.is_empty());
        admin.membership.edit_note(|note| note.report = serde_json::to_value(digest).unwrap_or_default());
    }
}

impl Digest {
    fn take(admin: &Admin, rankings: &[(usize, Order)]) -> Digest {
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

    fn add(&mut self, other: Digest) {
        for row in other.rows {
            match self.rows.iter_mut().find(|listed| listed.is_same_key(&row)) {
                Some(listed) => listed.add(&row),
                None => self.rows.push(row),
            }
        }
        for (node, requests) in other.nodes {
            let sum = self.nodes.entry(node).or_default();
            *sum = sum.saturating_add(requests);
        }
    }
}
