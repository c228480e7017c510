//! What the first worker does about work that others left unfinished.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::cluster::{Transactions, Txn};
use super::counters::Event;
use super::nodes::Nodes;
use super::routes::Router;
use super::settings::Policy;
use super::{journal, program};
use crate::hotkeys::HotKeys;
use crate::script::Engine;
use crate::txn::{Resumption, Settled, recover};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(200);
const JOURNAL_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Recovery {
    pub transactions: Transactions,
    pub router: Rc<Router>,
    pub hot_keys: Arc<HotKeys>,
    pub engine: Arc<Engine>,
    pub policy: Rc<dyn Fn() -> Rc<Policy>>,
}

impl Recovery {
    /// Never returns.
    pub async fn run(self) {
        loop {
            let id = self.transactions.marks.next_case().await;
            tokio::task::spawn_local(self.clone().settle(id));
        }
    }

    /// Finishes the moves in the nodes' journals. Those on nodes that cannot be reached now are finished later.
    pub async fn finish_journals(self) {
        let mut left = self
            .try_journals(self.router.routes().nodes.iter().map(|node| node.upstream.name().clone()).collect())
            .await;
        tokio::task::spawn_local(async move {
            while !left.is_empty() {
                sleep(JOURNAL_PAUSE).await;
                left = self.try_journals(left).await;
            }
        });
    }

    /// Returns the nodes that may still have entries.
    async fn try_journals(&self, names: Vec<Arc<str>>) -> Vec<Arc<str>> {
        let (nodes, policy) = (Nodes::of_proxy(self.router.routes()), (self.policy)());
        let finish = async |name: Arc<str>| {
            let node = nodes.routes.topology.index_of(&name)?;
            let error = journal::finish_moves(&self.transactions, &nodes, node, &policy).await.err()?;
            tracing::debug!(node = %name, %error, "its journal cannot be finished yet");
            Some(name)
        };
        join_all(names.into_iter().map(finish)).await.into_iter().flatten().collect()
    }

    async fn settle(self, id: u64) {
        let (transaction, mut pause) = (format!("{id:016x}"), FIRST_PAUSE);
        loop {
            let (cluster, policy) =
                (self.transactions.cluster(&Nodes::of_proxy(self.router.routes())), (self.policy)());
            // Nothing can be cached while its keys are marked, but something may have been before.
            self.hot_keys.cache().inspect(|cache| cache.invalidate_everything());
            let resume = async |txn: &Txn<'_>, resumption: Resumption<'_>| {
                program::resume(txn, resumption, &policy, &self.engine).await
            };
            match recover(&cluster, &self.transactions.marks, id, resume).await {
                Settled::Gone => return,
                Settled::NotYet(None) => {}
                Settled::NotYet(Some((node, cause))) => {
                    tracing::warn!(transaction, %node, %cause, "a transaction waits for a node")
                }
                settled => {
                    tracing::info!(transaction, applied = settled == Settled::Finished, "recovered a transaction");
                    return self.transactions.counters.count(Event::Recovered);
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }
}
