//! The nodes that the process knows: their monitors, and what they can all be relied on for.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::monitor::{Observer, monitor};
use super::{Connector, Facts, Replicas, Upstream, tuning};
use crate::command::Table;
use crate::topology::{Node, Topology};

/// A topology, with the live state of each of its nodes in the same order.
pub struct Placement {
    pub topology: Arc<Topology>,
    pub upstreams: Vec<Arc<Upstream>>,
    pub replicas: Vec<Arc<Replicas>>,
}

/// What the nodes have taught the proxy.
#[derive(Default)]
pub struct Knowledge {
    pub table: Table,
    /// The oldest version and the tightest limits among them.
    pub facts: Facts,
}

pub struct Fleet {
    pub connector: Arc<Connector>,
    pub knowledge: ArcSwap<Knowledge>,
    placement: ArcSwap<Placement>,
    monitors: Monitors,
    seen: tokio::sync::Mutex<watch::Receiver<()>>,
}

type Running = Vec<(Arc<Upstream>, Arc<Replicas>, AbortHandle)>;

#[derive(Clone, Default)]
struct Monitors {
    running: Arc<Mutex<Running>>,
    news: watch::Sender<()>,
}

impl Fleet {
    pub fn new(connector: Connector, topology: Arc<Topology>) -> Self {
        let (connector, monitors) = (Arc::new(connector), Monitors::default());
        Self {
            seen: monitors.news.subscribe().into(),
            placement: ArcSwap::new(monitors.place(topology, &connector)),
            knowledge: ArcSwap::default(),
            connector,
            monitors,
        }
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.placement.load_full()
    }

    /// Starts to monitor the nodes of `topology` that are new.
    pub fn place(&self, topology: Arc<Topology>) -> Arc<Placement> {
        self.monitors.place(topology, &self.connector)
    }

    pub fn adopt(&self, placement: Arc<Placement>) {
        placement.upstreams.iter().filter(|node| !node.is_up()).for_each(|node| node.retry());
        placement.replicas.iter().for_each(|replicas| replicas.require_catch_up());
        self.placement.store(placement);
        self.monitors.news.send_replace(());
    }

    /// Stops monitoring the nodes that the present placement does not have.
    pub fn forget_others(&self) {
        let placement = self.placement();
        self.monitors.keep(|upstream| placement.upstreams.iter().any(|kept| Arc::ptr_eq(kept, upstream)));
    }

    pub fn halt(&self) {
        self.monitors.keep(|_| false);
    }

    /// Waits, for at most `limit`, until each node has either described itself or been found down.
    pub async fn meet(&self, placement: &Placement, limit: Duration) {
        let mut news = self.monitors.news.subscribe();
        let met = |_: &()| placement.upstreams.iter().all(|node| node.facts().is_some() || !node.is_up());
        // A node that takes longer is met when it answers.
        let _ = tokio::time::timeout(limit, news.wait_for(met)).await;
    }

    /// Waits, for at most `limit`, until these nodes are up.
    pub async fn until_up<'a>(&self, nodes: impl Iterator<Item = &'a Arc<Upstream>> + Clone, limit: Duration) {
        let mut news = self.monitors.news.subscribe();
        // Commands for one that takes longer fail until it is.
        let _ = tokio::time::timeout(limit, news.wait_for(|()| nodes.clone().all(|node| node.is_up()))).await;
    }

    /// Resolves when a node's status or facts have changed since the last call.
    pub async fn changed(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.seen.lock().await.changed().await;
    }

    /// The same for another listener, and for a new placement too.
    pub fn news(&self) -> watch::Receiver<()> {
        self.monitors.news.subscribe()
    }

    /// Says when the nodes start or cease to differ in a setting that they should share. Never returns.
    pub async fn log_differences(&self) {
        /// A change reaches the nodes one after another.
        const SETTLING: Duration = Duration::from_millis(500);
        let (mut news, mut known) = (self.news(), Vec::new());
        loop {
            let placement = self.placement();
            let all = Vec::from_iter(placement.upstreams.iter().filter_map(|node| Some((node.name(), node.facts()?))));
            let found = tuning::differences(all.iter().map(|(node, facts)| (&***node, &facts.settings)));
            found.iter().filter(|it| !known.contains(*it)).for_each(|difference| tracing::warn!("{difference}"));
            if found.is_empty() && !known.is_empty() {
                tracing::info!("the nodes' settings agree again");
            }
            known = found;
            // The sender lives in `self`, so the wait cannot fail.
            let _ = news.changed().await;
            tokio::time::sleep(SETTLING).await;
        }
    }

    pub fn learn(&self) {
        let all: Vec<_> = self.placement().upstreams.iter().filter_map(|node| node.facts()).collect();
        let Some(oldest) = all.iter().min_by_key(|facts| facts.version_numbers()) else { return };
        let mut known = Knowledge { table: self.knowledge.load().table.clone(), facts: Facts::clone(oldest) };
        for (index, facts) in all.iter().enumerate() {
            known.facts.databases = known.facts.databases.min(facts.databases);
            known.facts.bulk_limit = known.facts.bulk_limit.min(facts.bulk_limit);
            known.facts.request_limit = known.facts.request_limit.min(facts.request_limit);
            known.facts.limits_replies |= facts.limits_replies;
            // Like servers list the same commands, though each in an order of its own.
            let size = |facts: &Facts| facts.commands.frame().raw().len();
            if !all[..index].iter().any(|earlier| size(earlier) == size(facts)) {
                known.table.learn(facts.commands.frame());
            }
        }
        self.knowledge.store(Arc::new(known));
    }
}

impl Monitors {
    fn place(&self, topology: Arc<Topology>, connector: &Arc<Connector>) -> Arc<Placement> {
        let (upstreams, replicas) = topology.nodes().iter().map(|node| self.of(node, connector)).unzip();
        Arc::new(Placement { topology, upstreams, replicas })
    }

    fn of(&self, node: &Node, connector: &Arc<Connector>) -> (Arc<Upstream>, Arc<Replicas>) {
        let mut running = self.running.lock();
        let is_it = |known: &Upstream| **known.name() == *node.name && *known.address() == node.address;
        if let Some((known, replicas, _)) = running.iter().find(|(known, ..)| is_it(known)) {
            return (known.clone(), replicas.clone());
        }
        let upstream = Arc::new(Upstream::new(&node.name, node.address.clone(), connector.clone()));
        let replicas = Arc::<Replicas>::default();
        let monitor = tokio::spawn(monitor(upstream.clone(), replicas.clone(), self.clone()));
        running.push((upstream.clone(), replicas.clone(), monitor.abort_handle()));
        (upstream, replicas)
    }

    fn keep(&self, wanted: impl Fn(&Arc<Upstream>) -> bool) {
        self.running
            .lock()
            .extract_if(.., |(upstream, ..)| !wanted(upstream))
            .for_each(|(.., monitor)| monitor.abort());
    }
}

impl Observer for Monitors {
    fn changed(&self) {
        self.news.send_replace(());
    }

    fn twin(&self, node: &str, incarnation: u64) -> Option<String> {
        let running = self.running.lock();
        let mut others = running.iter().map(|(other, ..)| other).filter(|other| **other.name() != *node);
        others.find(|other| other.is_up() && other.admitted() == Some(incarnation)).map(|twin| twin.name().to_string())
    }
}
