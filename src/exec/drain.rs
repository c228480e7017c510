//! Waiting until nothing that any worker has let in so far can still run on a node.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Shared;
use tokio::sync::oneshot;

use super::routes::Router;
use crate::backend::Upstream;
use crate::error::Result;
use crate::mailbox::Mailboxes;
use crate::txn::NodeId;

type Round = Shared<oneshot::Receiver<()>>;

/// One worker's way to do that.
pub struct Drains {
    worker: usize,
    workers: Arc<Mailboxes<Router>>,
    router: Rc<Router>,
    /// For each node, the request to the other workers that has yet to go out. All who ask until then share it.
    next: Rc<RefCell<Vec<(NodeId, Round)>>>,
}

impl Drains {
    pub fn new(worker: usize, workers: Arc<Mailboxes<Router>>, router: Rc<Router>) -> Self {
        workers.serve(worker, router.clone());
        Self { worker, workers, router, next: Rc::default() }
    }

    pub async fn drain(&self, node: NodeId, upstream: &Upstream) -> Result<()> {
        let others = (self.workers.workers() > 1).then(|| self.next_round(node));
        drain_worker(&self.router, node).await;
        if let Some(others) = others {
            // It fails only when the proxy stops.
            let _ = others.await;
        }
        kill_abandoned(upstream).await
    }

    fn next_round(&self, node: NodeId) -> Round {
        if let Some((_, round)) = self.next.borrow().iter().find(|(known, _)| *known == node) {
            return round.clone();
        }
        let (done, round) = oneshot::channel();
        let (round, next, workers, me) = (round.shared(), self.next.clone(), self.workers.clone(), self.worker);
        self.next.borrow_mut().push((node, round.clone()));
        tokio::task::spawn_local(async move {
            next.borrow_mut().retain(|(known, _)| *known != node);
            workers.await_some(|worker| worker != me, move |router| drain_worker(router, node)).await;
            done.send(()).is_ok()
        });
        round
    }
}

/// The same from a thread that is no worker.
pub async fn drain_all(workers: &Mailboxes<Router>, node: NodeId, upstream: &Upstream) -> Result<()> {
    workers.await_each(move |router| drain_worker(router, node)).await;
    kill_abandoned(upstream).await
}

fn drain_worker(router: &Rc<Router>, node: NodeId) -> impl Future<Output = ()> + use<> {
    let earlier = router.with_links(node, |links| links.earlier_work());
    async {
        if let Some(earlier) = earlier {
            earlier.await;
        }
    }
}

/// A command that timed out may run until its link has been killed.
async fn kill_abandoned(upstream: &Upstream) -> Result<()> {
    if upstream.has_abandoned() {
        Box::pin(upstream.kill_abandoned()).await.map_err(|cause| upstream.not_sent(cause))?;
    }
    Ok(())
}
