//! From a decided change to an idle record. Both ways end even if a node stays away: keys left where the ring does not
//! place them are never served, and a later change that they are in the way of refuses to start.

use std::time::Duration;

use futures_util::future::join_all;

use super::Coordinator;
use crate::resize::aftermath::{self, persist};
use crate::resize::{failpoint, transitions};

impl Coordinator<'_> {
    pub(super) async fn clean(&self, witness: &str) {
        failpoint::reach("committed").await;
        let marking = aftermath::mark_all(&self.dial, &self.plan);
        tokio::join!(marking, self.acknowledged());
        let longest = self.context.state.view().peers.iter().map(|(_, peer)| peer.hold_us).max();
        {
            let mut progress = self.progress.lock();
            progress.hold_us = progress.hold_us.max(longest.unwrap_or_default());
        }
        failpoint::reach("released").await;
        let error = self.delete_originals(witness).await.err();
        failpoint::reach("cleaned").await;
        if self.plan.copy {
            // A source that was at its maxmemory has room for the marker only now.
            aftermath::mark_all(&self.dial, &self.plan).await;
        }
        match &error {
            Some(error) => tracing::warn!(change = self.description, "{error}"),
            None => {
                let (keys, hold_us) = {
                    let progress = self.progress.lock();
                    (progress.keys_copied, progress.hold_us)
                };
                tracing::info!(change = self.description, keys, hold_us, "the change is done");
            }
        }
        self.finish(error.as_deref()).await;
    }

    pub(super) async fn undo(&self, mut cause: String) {
        failpoint::reach("undo").await;
        let plan = &self.plan;
        let undo = |target| async move { aftermath::undo(&mut self.sole_wire(target).await?, plan).await };
        if plan.copy
            && let Err(fault) = persist(&plan.targets, self.patience(), undo).await
        {
            cause += &format!("; copies may be left behind, which a later change needs FORCE to delete ({fault})");
        }
        tracing::info!(change = self.description, "the change is undone: {cause}");
        self.finish(Some(&cause)).await;
    }

    async fn delete_originals(&self, witness: &str) -> Result<(), String> {
        let plan = &self.plan;
        let verify = |target| async move { aftermath::verify(&mut self.sole_wire(target).await?, witness).await };
        if plan.copy
            && let Err(fault) = persist(&plan.targets, self.patience(), verify).await
            && self.originals_remain().await
        {
            return Err(format!(
                "the change took effect, but then {fault}; so the old owners were not cleaned, and still hold the \
                 moved keys as they were at the cut-over"
            ));
        }
        // Without a copy, a node that leaves has the only instance of its keys, and is left as it is.
        let mut sources = plan.sources.clone();
        sources.retain(|source| plan.copy || !(plan.leaves(source) || plan.is_repoint()));
        let deleted = |keys| self.progress.lock().keys_cleaned += keys;
        let clean = |source| async move { aftermath::clean(&mut self.sole_wire(source).await?, plan, deleted).await };
        persist(&sources, self.patience(), clean).await.map_err(|fault| {
            format!("the change took effect, but an old owner keeps stray copies of the keys it gave up: {fault}")
        })
    }

    /// They do not after a flush through the proxy, which empties the targets too and is no cause for alarm.
    async fn originals_remain(&self) -> bool {
        let look =
            |source| async move { aftermath::has_originals(&mut self.dial.open(source).await?, &self.plan).await };
        join_all(self.plan.sources.iter().map(look)).await.into_iter().any(|found| found != Ok(false))
    }

    fn patience(&self) -> Duration {
        self.context.settings().patience
    }

    async fn finish(&self, error: Option<&str>) {
        self.store(|record| transitions::finish(record, error, transitions::now())).await;
    }
}
