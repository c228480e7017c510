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
    /// What the nodes' data is checked against. Without it, any primary is served.
    stored: Option<(watch::Receiver<Arc<View>>, Arc<AtomicBool>)>,
}

#[derive(Default)]
struct Identity {
    name: String,
    valid_until: Option<Moment>,
}

impl Connector {
    pub fn new(dialer: Dialer, timeout: Duration) -> Self {
        Self { dialer, timeout, identity: ArcSwap::default(), stored: None }
    }

    /// Has each server's data checked against the stored record before it is served.
    pub fn checking(self, views: watch::Receiver<Arc<View>>, allow_misplaced: Arc<AtomicBool>) -> Self {
        Self { stored: Some((views, allow_misplaced)), ..self }
    }

    /// Names new connections. After `valid_until`, no new link is used.
    pub fn set_identity(&self, name: String, valid_until: Option<Moment>) {
        self.identity.store(Arc::new(Identity { name, valid_until }));
    }

    pub fn name(&self) -> String {
        self.identity.load().name.clone()
    }

    pub(super) fn vouches_for(&self, name: &str) -> bool {
        let identity = self.identity.load();
        identity.name == name && identity.valid_until.is_none_or(Moment::is_ahead)
    }

    /// `None` for a server that is not in the ring yet: the change that brings it in has checks of its own.
    pub(super) fn expectation(&self, node: &str, address: &NodeAddress) -> Option<Expectation> {
        let (views, allow_misplaced) = self.stored.as_ref()?;
        let record = views.borrow().record.clone();
        record.topology.nodes.iter().find(|member| member.name == node && member.address == *address)?;
        // The follower reports a ring that cannot be built.
        Expectation::new(&record, allow_misplaced.load(Ordering::Relaxed)).ok()
    }
}
