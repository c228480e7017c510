//! The peer links, on which proxies tell each other of their marks. They have a thread to themselves, so that a busy
//! worker is never taken for a proxy that has stopped.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::drain::drain_all;
use super::routes::Router;
use super::sponsor::{CacheLeases, PeerSponsor};
use crate::backend::{Callbacks, Link, Purpose, SideLink, Upstream};
use crate::error::Result;
use crate::hotkeys::HotKeys;
use crate::mailbox::Mailboxes;
use crate::resp::{Frame, Protocol, Reply};
use crate::txn::{Marks, NodeId, PeerLink, attend};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Between two attempts that somebody is waiting for.
const MIN_PAUSE: Duration = Duration::from_millis(1);
/// Another proxy takes longer than this to cut this one off.
const CACHE_LEASE: Duration = Duration::from_millis(400);

/// The name of the proxy's links, and the nodes to be on.
pub type Attendance = (String, Vec<Arc<Upstream>>);

#[derive(Clone)]
pub struct Peers {
    pub marks: Marks,
    pub workers: Arc<Mailboxes<Router>>,
    pub hot_keys: Arc<HotKeys>,
    pub leases: Arc<CacheLeases>,
    pub started: Instant,
}

impl Peers {
    /// Keeps a peer link to each of the nodes that `attendance` names.
    pub async fn run(self, mut attendance: watch::Receiver<Attendance>) {
        let mut running: HashMap<NodeId, (Arc<Upstream>, String, JoinHandle<()>)> = HashMap::new();
        loop {
            let (link_name, nodes) = attendance.borrow_and_update().clone();
            let is_wanted = |node: &Arc<Upstream>| nodes.iter().any(|wanted| Arc::ptr_eq(wanted, node));
            let ended = Vec::from_iter(running.extract_if(|_, (node, name, _)| !is_wanted(node) || *name != link_name));
            for (id, (node, _, task)) in ended {
                task.abort();
                // Its successor must not join before it has left.
                drop(task.await);
                if nodes.iter().all(|wanted| wanted.name() != node.name()) {
                    self.marks.forget(id);
                }
            }
            for node in nodes {
                let start = || tokio::task::spawn_local(self.clone().stay_on(node.clone(), link_name.clone()));
                running.entry(NodeId::named(node.name())).or_insert_with(|| (node.clone(), link_name.clone(), start()));
            }
            if attendance.changed().await.is_err() {
                return;
            }
        }
    }

    async fn stay_on(self, node: Arc<Upstream>, link_name: String) {
        let id = NodeId::named(node.name());
        self.marks.expect(id);
        loop {
            let (marks, closed) = (self.marks.clone(), Rc::new(Notify::new()));
            let (hear, on_close) = (
                move |push: Frame| marks.hear(id, push.item(2).and_then(|it| it.bytes()).unwrap_or_default()),
                closed.clone(),
            );
            let callbacks = Callbacks {
                on_push: Some(Box::new(hear)),
                on_close: Some(Box::new(move || on_close.notify_one())),
                sponsor: Some(Rc::new(PeerSponsor)),
            };
            let link = Link::open(node.clone(), Purpose::Feed, Protocol::Resp3, 0, callbacks);
            let line = Line { peers: &self, node: &node, link, lease: self.leases.of(id) };
            tokio::select! {
                biased;
                error = attend(&line, &self.marks, node.name(), &link_name) => tracing::debug!(node = %node.name(), %error, "a peer link ended"),
                () = closed.notified() => {}
            }
            drop(line);
            sleep(MIN_PAUSE).await;
            // Either is a reason to try again.
            let _ = timeout(RETRY_PAUSE, self.marks.until_wanted(id)).await;
        }
    }
}

struct Line<'a> {
    peers: &'a Peers,
    node: &'a Arc<Upstream>,
    link: Rc<SideLink>,
    lease: Arc<AtomicU64>,
}

impl PeerLink for Line<'_> {
    fn send(&self, request: &[u8]) -> LocalBoxFuture<'static, Result<Reply>> {
        Box::pin(self.link.exchange(request, 0))
    }

    async fn drain(&self, written: Option<Vec<Vec<u8>>>) -> Result<()> {
        drain_all(&self.peers.workers, NodeId::named(self.node.name()), self.node).await?;
        if let Some(cache) = self.peers.hot_keys.cache() {
            written.map_or_else(
                || cache.invalidate_everything(),
                |keys| keys.iter().for_each(|key| cache.invalidate(key)),
            );
        }
        Ok(())
    }

    async fn sleep(&self, time: Duration) {
        sleep(time).await;
    }

    fn needs_beats(&self) -> bool {
        self.peers.hot_keys.cache().is_some()
    }

    async fn beat(&self, request: &[u8]) -> Result<Reply> {
        let until = self.peers.started.elapsed() + CACHE_LEASE;
        let reply = self.send(request).await?;
        self.lease.store(until.as_micros() as u64, Relaxed);
        Ok(reply)
    }

    fn warn(&self, problem: &str) {
        tracing::warn!(node = %self.node.name(), "{problem}");
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        self.lease.store(0, Relaxed);
        self.link.close("it is being replaced");
    }
}
