//! From a decided change to an idle record.
//!
//! Both ways end even if a node stays away: keys left where the ring does not place them are never served, and a later
//! change that they are in the way of refuses to start. A node of the ring is tidied when it comes back. One outside it
//! is not, since by then it may have been put to another use.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Coordinator;
use crate::migrate::aftermath::{self, persist};
use crate::migrate::wire::Fault;
use crate::migrate::{failpoint, pacer, transitions};
use crate::topology::{Node, Phase};

const TIDY_RETRY: Duration = Duration::from_secs(1);

/// Why keys were left where they do not belong.
struct Untidy {
    fault: Fault,
    report: String,
}

/// Which nodes to tidy, and how long to wait for one.
#[derive(Clone, Copy)]
enum Reach {
    All,
    /// Those of the present ring that answer now.
    Members,
}

impl Coordinator<'_> {
    pub(super) async fn conclude(&self, phase: &Phase) {
        if let Phase::Cleaning { .. } = phase {
            failpoint::reach("committed").await;
            let marking = aftermath::mark_all(&self.dial, &self.plan, self.plan.everyone().collect());
            tokio::join!(marking, self.acknowledged());
            let longest = self.context.state.view().peers.iter().map(|(_, peer)| peer.hold_us).max();
            let mut progress = self.progress.lock();
            progress.hold_us = progress.hold_us.max(longest.unwrap_or_default());
        }
        let tidied = self.tidy(phase, Reach::All).await;
        let error = error(phase, &tidied);
        match &error {
            Some(error) if tidied.is_err() => tracing::warn!(change = self.description, "{error}"),
            Some(cause) => tracing::info!(change = self.description, "the change is undone: {cause}"),
            None => {
                let progress = self.progress.lock();
                tracing::info!(change = self.description, progress.keys_copied, progress.hold_us, "the change is done");
            }
        }
        let owed = tidied.is_err_and(|untidy| self.may_pass(&untidy.fault));
        self.store(|record| transitions::finish(record, error.as_deref(), owed, transitions::now())).await;
    }

    /// Tidies up after a change that has ended, once the node that stood in the way is back.
    pub(super) async fn make_good(&self, phase: &Phase) {
        loop {
            sleep(TIDY_RETRY).await;
            let tidied = self.tidy(phase, Reach::Members).await;
            if !tidied.as_ref().is_err_and(|untidy| self.may_pass(&untidy.fault)) {
                let error = error(phase, &tidied);
                tracing::info!(change = self.description, error, "went back to tidy up after the change");
                let settle = |record: &_| transitions::settle(record, self.id, error.as_deref());
                if self.context.state.update(Some(self.lease), settle).await.is_ok() {
                    return;
                }
            }
        }
    }

    async fn tidy(&self, phase: &Phase, reach: Reach) -> Result<(), Untidy> {
        let Phase::Cleaning { witness } = phase else {
            failpoint::reach("undo").await;
            return self.delete_copies(reach).await;
        };
        failpoint::reach("released").await;
        let cleaned = self.delete_originals(witness, reach).await;
        failpoint::reach("cleaned").await;
        if self.plan.copy {
            // A source that was at its maxmemory has room for the marker only now.
            aftermath::mark_all(&self.dial, &self.plan, self.within(reach, self.plan.everyone())).await;
        }
        cleaned
    }

    async fn delete_copies(&self, reach: Reach) -> Result<(), Untidy> {
        let plan = &self.plan;
        let undo = |target| async move { aftermath::undo(&mut self.sole_wire(target).await?, plan).await };
        let targets = self.within(reach, plan.targets.iter().filter(|_| plan.copy));
        let undone = persist(targets, self.patience(reach), undo).await;
        undone.map_err(|fault| Untidy { report: format!("copies may be left behind ({fault})"), fault })
    }

    async fn delete_originals(&self, witness: &str, reach: Reach) -> Result<(), Untidy> {
        let (plan, patience) = (&self.plan, self.patience(reach));
        // Without a copy, a node that leaves has the only instance of its keys, and is left as it is.
        let sources = plan.sources.iter().filter(|it| plan.copy || !(plan.leaves(it) || plan.is_repoint()));
        let sources = self.within(reach, sources);

        let verify = |target| async move { aftermath::verify(&mut self.sole_wire(target).await?, witness).await };
        if plan.copy
            && let Err(fault) = persist(Vec::from_iter(&plan.targets), patience, verify).await
            && (self.may_pass(&fault) || self.originals_remain(&sources).await)
        {
            let report = format!(
                "the change took effect, but then {fault}; so the old owners were not cleaned, and still hold the \
                 moved keys as they were at the cut-over"
            );
            return Err(Untidy { fault, report });
        }
        let at_once = sources.len() as u64;
        let deleted = |keys| {
            self.progress.lock().keys_cleaned += keys;
            pacer::cleaning_rest(keys, at_once, self.context.settings().copy_rate)
        };
        let clean = |source| async move { aftermath::clean(&mut self.sole_wire(source).await?, plan, deleted).await };
        persist(sources, patience, clean).await.map_err(|fault| Untidy {
            report: format!("the change took effect, but an old owner still has the keys that it gave up: {fault}"),
            fault,
        })
    }

    /// They do not after a flush that reached both sides, which is no cause for alarm. One that left any in place cannot
    /// be told from a loss.
    async fn originals_remain(&self, sources: &[&Node]) -> bool {
        let look = |node| async move { aftermath::has_originals(&mut self.dial.open(node).await?, &self.plan).await };
        join_all(sources.iter().copied().map(look)).await.into_iter().any(|found| found != Ok(false))
    }

    fn may_pass(&self, fault: &Fault) -> bool {
        matches!(fault, Fault::Unreachable { node, .. } if self.is_member(node))
    }

    fn is_member(&self, name: &str) -> bool {
        self.context.state.view().record.topology.nodes.iter().any(|node| node.name == name)
    }

    fn within<'n>(&self, reach: Reach, nodes: impl Iterator<Item = &'n Node>) -> Vec<&'n Node> {
        nodes.filter(|node| matches!(reach, Reach::All) || self.is_member(&node.name)).collect()
    }

    fn patience(&self, reach: Reach) -> Duration {
        match reach {
            Reach::All => self.context.settings().patience,
            Reach::Members => Duration::ZERO,
        }
    }
}

fn error(phase: &Phase, tidied: &Result<(), Untidy>) -> Option<String> {
    let untidy = tidied.as_ref().err().map(|untidy| untidy.report.clone());
    match phase {
        Phase::Undoing { cause } => Some(untidy.map_or(cause.clone(), |untidy| format!("{cause}; {untidy}"))),
        _ => untidy,
    }
}
