//! What a resize asks of the workers.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::timeout;

use super::fleet::Placement;
use super::gate::Holder;
use super::routes::Routes;
use super::worker::Worker;
use super::{Proxy, commands, hot};
use crate::migrate::DataPath;
use crate::net::Moment;
use crate::topology::Topology;

/// How long a cut-over waits for the events that the nodes sent before it.
const EVENT_WAIT: Duration = Duration::from_millis(50);
/// How long commands in flight get to finish before their links are dropped for having an old name.
const RENAME_WAIT: Duration = Duration::from_secs(1);

impl DataPath for Proxy {
    fn prepare(&self, next: Arc<Topology>) -> BoxFuture<'_, ()> {
        async move {
            let next = self.fleet.place(next);
            self.fleet.meet(&next, self.config().connect_timeout).await;
            self.await_workers(move |worker| prepare(worker.clone(), next.clone())).await;
        }
        .boxed()
    }

    fn forget_prepared(&self) -> BoxFuture<'_, ()> {
        async move {
            self.on_workers(|worker| reroute(worker, worker.routes(), None)).await;
            self.fleet.forget_others();
        }
        .boxed()
    }

    fn brake(&self, brake: Option<(Arc<Topology>, Duration)>) -> BoxFuture<'_, ()> {
        self.on_workers(move |worker| worker.gate.set_brake(brake.clone())).map(drop).boxed()
    }

    fn hold(&self) -> BoxFuture<'_, ()> {
        self.await_workers(|worker| hold(worker, Holder::Cutover)).map(drop).boxed()
    }

    fn fence(&self, next: Arc<Topology>) -> BoxFuture<'_, ()> {
        let fence = move |worker: &Rc<Worker>| {
            worker.gate.set_fence(Some(next.clone()));
            let_go(worker, Holder::Cutover);
        };
        self.on_workers(fence).map(drop).boxed()
    }

    fn release(&self, topology: Arc<Topology>) -> BoxFuture<'_, ()> {
        async move {
            let changed = topology.layout() != self.placement().topology.layout();
            let next = changed.then(|| self.fleet.place(topology));
            next.iter().for_each(|next| self.fleet.adopt(next.clone()));
            self.await_workers(move |worker| release(worker.clone(), next.clone())).await;
            if changed {
                self.fleet.forget_others();
            }
        }
        .boxed()
    }

    fn set_link_name(&self, name: String, valid_until: Option<Moment>) -> BoxFuture<'_, ()> {
        async move {
            let renamed = self.fleet.connector.name() != name;
            self.fleet.connector.set_identity(name, valid_until);
            if renamed {
                self.await_workers(|worker| drop_links(worker.clone())).await;
                self.placement().upstreams.iter().for_each(|upstream| upstream.suspect());
            }
        }
        .boxed()
    }
}

async fn prepare(worker: Rc<Worker>, next: Arc<Placement>) {
    let (present, next) = (worker.routes(), Routes::new(&next, &worker.nodes()));
    reroute(&worker, present.clone(), Some(next.clone()));
    for node in next.nodes.iter().filter(|node| present.index_of(node).is_none()) {
        node.warm(&worker, worker.settings().config.database, false);
        if worker.index == 0 {
            commands::load_scripts(&worker, node).await;
        }
    }
    // A node cannot leave while its journal has an entry.
    commands::hasten_journal(&worker);
    join_all(worker.feeds().map(|feed| feed.settle(&worker))).await;
}

/// Closes the gate at once. The future resolves when nothing is in flight, or when the gate has opened again.
fn hold(worker: &Rc<Worker>, holder: Holder) -> impl Future<Output = ()> + use<> {
    let worker = worker.clone();
    worker.gate.set_held(holder, true);
    async move { worker.gate.until(|| worker.gate.is_idle() || !worker.gate.is_held()).await }
}

fn let_go(worker: &Worker, holder: Holder) {
    worker.gate.set_held(holder, false);
    worker.sessions.borrow().values().filter(|session| session.held.take()).for_each(|session| session.wake());
}

async fn release(worker: Rc<Worker>, next: Option<Arc<Placement>>) {
    if let Some(next) = next {
        // A keyspace event is passed on only from the key's owner, so each must be judged by the ring it was sent
        // under. A node that does not answer in time has at worst an event dropped.
        let _ = timeout(EVENT_WAIT, worker.local.pubsub.feed.settle(&worker)).await;
        reroute(&worker, Routes::new(&next, &worker.nodes()), None);
        worker.gate.set_brake(None);
        hot::cut_over(&worker);
    }
    worker.gate.set_fence(None);
    let_go(&worker, Holder::Cutover);
}

fn reroute(worker: &Rc<Worker>, routes: Rc<Routes>, prepared: Option<Rc<Routes>>) {
    let before = worker.nodes();
    worker.routes.replace(routes);
    worker.prepared.replace(prepared);
    let after = worker.nodes();
    before.iter().filter(|node| !after.iter().any(|kept| Rc::ptr_eq(kept, node))).for_each(|node| node.retire());
    worker.feeds().iter().for_each(|feed| feed.sync(worker));
}

async fn drop_links(worker: Rc<Worker>) {
    const CAUSE: &str = "the proxy has a new lease";
    // What has not finished by then fails as it would on any lost link.
    let _ = timeout(RENAME_WAIT, hold(&worker, Holder::Renaming)).await;
    worker.nodes().iter().for_each(|node| node.close(CAUSE));
    worker.feeds().iter().for_each(|feed| feed.reconnect());
    worker.sessions().iter().for_each(|session| commands::break_watch(session, CAUSE));
    let_go(&worker, Holder::Renaming);
}
