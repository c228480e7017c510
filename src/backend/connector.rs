//! What every connection to a node is made with.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::Expectation;
use crate::net::{Dialer, Moment, NodeAddress};
use crate::topology::View;

pub struct Connector {
    pub dialer: Dialer,
    pub timeout: Duration,
    identity: ArcSwap<Identity>,
    allow_misplaced: AtomicBool,
    replica_reads: AtomicBool,
    /// What the nodes' data is checked against. Without it, any primary is served.
    stored: Option<watch::Receiver<Arc<View>>>,
}

#[derive(Default)]
struct Identity {
    name: String,
    valid_until: Option<Moment>,
}

impl Connector {
    pub fn new(dialer: Dialer, timeout: Duration) -> Self {
        Self {
            dialer,
            timeout,
            identity: ArcSwap::default(),
            allow_misplaced: false.into(),
            replica_reads: false.into(),
            stored: None,
        }
    }

    /// Has each server's data checked against the stored record before it is served.
    pub fn checking(self, views: watch::Receiver<Arc<View>>) -> Self {
        Self { stored: Some(views), ..self }
    }

    pub fn allow_misplaced(&self, allow: bool) {
        self.allow_misplaced.store(allow, Ordering::Relaxed);
    }

    /// Unless some client may read them, nothing connects to replicas.
    pub fn allow_replica_reads(&self, allow: bool) {
        self.replica_reads.store(allow, Ordering::Relaxed);
    }

    pub(super) fn reads_replicas(&self) -> bool {
        self.replica_reads.load(Ordering::Relaxed)
    }

    /// Names new connections. After `valid_until`, no new link is used.
    pub fn set_identity(&self, name: String, valid_until: Option<Moment>) {
        self.identity.store(Arc::new(Identity { name, valid_until }));
    }

    pub fn name(&self) -> String {
        self.identity.load().name.clone()
    }

    pub(super) fn has_lease(&self) -> bool {
        self.identity.load().valid_until.is_none_or(Moment::is_ahead)
    }

    pub(super) fn vouches_for(&self, name: &str) -> bool {
        let identity = self.identity.load();
        identity.name == name && identity.valid_until.is_none_or(Moment::is_ahead)
    }

    /// `None` for a server that is not in the ring yet: the change that brings it in has checks of its own.
    pub(super) fn expectation(&self, node: &str, address: &NodeAddress) -> Option<Expectation> {
        let record = self.stored.as_ref()?.borrow().record.clone();
        record.topology.nodes.iter().find(|member| member.name == node && member.address == *address)?;
        // The follower reports a ring that cannot be built.
        Expectation::new(&record, self.allow_misplaced.load(Ordering::Relaxed)).ok()
    }
}
