//! Which nodes the proxy is on, as the other proxies see it, and what it must wait for there.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::backend::{Placement, Upstream};
use crate::exec::Attendance;
use crate::txn::{Marks, NodeId};

const POLL: Duration = Duration::from_millis(1);

pub struct Attending {
    marks: Marks,
    wanted: watch::Sender<Attendance>,
    /// That of a change which has not cut over.
    prepared: Mutex<Option<Arc<Placement>>>,
}

impl Attending {
    pub fn new(marks: Marks) -> Self {
        Self { marks, wanted: watch::Sender::default(), prepared: Mutex::default() }
    }

    pub fn subscribe(&self) -> watch::Receiver<Attendance> {
        self.wanted.subscribe()
    }

    pub fn set_prepared(&self, prepared: Option<Arc<Placement>>) {
        *self.prepared.lock() = prepared;
    }

    /// Joins the nodes that serve and those that are about to, and leaves all others.
    pub fn follow(&self, link_name: String, serving: &Placement) {
        let (mut nodes, prepared) = (serving.upstreams.clone(), self.prepared.lock());
        let is_new = |node: &&Arc<Upstream>| serving.topology.index_of(node.name()).is_none();
        nodes.extend(prepared.iter().flat_map(|next| &next.upstreams).filter(is_new).cloned());
        nodes.iter().for_each(|node| self.marks.expect(NodeId::named(node.name())));
        self.wanted.send_replace((link_name, nodes));
    }

    /// Waits, for at most `limit`, until each of the nodes has been joined or has failed to be.
    pub async fn join(&self, nodes: impl Iterator<Item = &Arc<Upstream>>, limit: Duration) {
        let joins = nodes.filter(|node| node.is_up()).map(|node| self.marks.joined(NodeId::named(node.name())));
        // A command for a node that takes longer waits for it.
        let _ = timeout(limit, join_all(joins)).await;
    }

    /// Resolves when no transaction is unfinished, but for those that wait for a node which the change gives up on.
    pub async fn settle(&self, serving: &Placement) {
        let next = self.prepared.lock().clone();
        let stays = |node: &Arc<Upstream>| {
            next.as_ref().is_none_or(|next| next.upstreams.iter().any(|kept| Arc::ptr_eq(kept, node)))
        };
        let is_excused = |name: &str| !serving.upstreams.iter().any(|node| **node.name() == *name && stays(node));
        while !self.marks.is_settled(is_excused) {
            sleep(POLL).await;
        }
    }
}
