//! What ties a link, and a cached reply, to this proxy being known to the others on its node.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;

use crate::backend::Sponsor;
use crate::txn::{DATA_LINK, Marks, NodeId, PEER_LINK};

/// What a proxy knows of its standing among the others.
#[derive(Clone)]
pub struct Fellowship {
    pub marks: Marks,
    pub leases: Arc<CacheLeases>,
}

/// For a link that carries clients' commands.
pub struct DataSponsor {
    pub marks: Marks,
    pub node: NodeId,
}

impl Sponsor for DataSponsor {
    fn name_ending(&self) -> &'static str {
        DATA_LINK
    }

    fn vouch(&self) -> LocalBoxFuture<'static, Result<(), Arc<str>>> {
        let (marks, node, stamp) = (self.marks.clone(), self.node, self.marks.stamp(self.node));
        Box::pin(async move { marks.vouch(node, stamp).await })
    }
}

pub struct PeerSponsor;

impl Sponsor for PeerSponsor {
    fn name_ending(&self) -> &'static str {
        PEER_LINK
    }

    fn vouch(&self) -> LocalBoxFuture<'static, Result<(), Arc<str>>> {
        Box::pin(async { Ok(()) })
    }
}

/// For each node, until when its cached replies may be served, in microseconds since the proxy started. After that
/// another proxy may have cut this one off, and run a transaction that it has not heard of.
#[derive(Default)]
pub struct CacheLeases(Mutex<HashMap<NodeId, Arc<AtomicU64>>>);

impl CacheLeases {
    pub fn of(&self, node: NodeId) -> Arc<AtomicU64> {
        let mut leases = self.0.lock();
        leases.retain(|_, lease| Arc::strong_count(lease) > 1);
        leases.entry(node).or_default().clone()
    }
}
