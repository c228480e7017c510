//! From a decided change to an idle record.
//!
//! Both ways end even if a node stays away: keys left where the ring does not place them are never served, and the
//! record says how they came there. A node of the ring is tidied when it comes back. One outside it is not, since by then
//! it may have been put to another use.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Coordinator;
use crate::backend::NodeInfo;
use crate::migrate::cleanup::{self, CleanError, Proof, persist};
use crate::migrate::error::Error;
use crate::migrate::marker::{Marker, Share};
use crate::migrate::transitions::Ending;
use crate::migrate::{failpoint, history, leftovers, pacer, repair, repoint, transitions};
use crate::topology::{Job, Layout, Node, Phase};

const TIDY_RETRY: Duration = Duration::from_secs(1);

/// Why things were not left as they should be.
#[derive(Debug, thiserror::Error)]
enum Untidy {
    #[error("copies may be left behind ({0})")]
    Copies(Error),
    #[error(
        "the change took effect, but then {error}; so the old owners were not cleaned{}, and still hold the moved keys \
         as they were at the cut-over",
        if *deleted == 0 { String::new() } else { format!(" of more than {deleted} keys") }
    )]
    CopiesInDoubt { error: Error, deleted: u64 },
    #[error("the change took effect, but an old owner still has the keys that it gave up: {0}")]
    Originals(Error),
    #[error("the replica may have been left a primary ({0})")]
    Replica(Error),
    #[error("a stray may be left beside its copy until the next repair ({0})")]
    Repair(Error),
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
            tokio::join!(self.mark(Reach::All, false), self.acknowledged());
            let longest = self.state.view().peers.iter().map(|(_, peer)| peer.hold_us).max();
            let mut progress = self.progress.lock();
            if progress.holds > 0 {
                progress.hold_us = progress.hold_us.max(longest.unwrap_or_default());
            }
        }
        let tidied = self.tidy(phase, Reach::All).await;
        let ending = self.ending(phase, &tidied).await;
        match &ending.error {
            Some(error) if tidied.is_err() => tracing::warn!(change = self.description, "{error}"),
            Some(cause) => tracing::info!(change = self.description, "the change is undone: {cause}"),
            None => {
                let progress = self.progress.lock();
                tracing::info!(change = self.description, progress.keys_copied, progress.hold_us, "the change is done");
            }
        }
        self.store(|record| transitions::finish(record, &ending, transitions::now())).await;
    }

    /// Tidies up after a change that has ended, once the node that stood in the way is back.
    pub(super) async fn make_good(&self, phase: &Phase) {
        loop {
            sleep(TIDY_RETRY).await;
            let ending = self.ending(phase, &self.tidy(phase, Reach::Members).await).await;
            if !ending.is_owed {
                tracing::info!(change = self.description, ending.error, "went back to tidy up after the change");
                let settle = |record: &_| transitions::settle(record, self.id, &ending);
                if self.state.update(Some(self.lease), settle).await.is_ok() {
                    return;
                }
            }
        }
    }

    async fn tidy(&self, phase: &Phase, reach: Reach) -> Result<(), Untidy> {
        let Phase::Cleaning { receipt } = phase else {
            failpoint::reach("undo").await;
            return self.undo(reach).await;
        };
        failpoint::reach("released").await;
        if self.plan.is_backup() {
            return Ok(());
        }
        let cleaned = self.delete_originals(receipt, reach).await;
        failpoint::reach("cleaned").await;
        // A source that was at its maxmemory has room for the marker only now.
        self.mark(reach, cleaned.is_ok()).await;
        cleaned
    }

    async fn ending(&self, phase: &Phase, tidied: &Result<(), Untidy>) -> Ending {
        let (plan, report) = (&self.plan, tidied.as_ref().err().map(Untidy::to_string));
        let (error, abandoned) = match phase {
            Phase::Undoing { cause } => (Some(report.map_or(cause.clone(), |it| format!("{cause}; {it}"))), &plan.to),
            _ => (report, &plan.from),
        };
        let mut untidy = Vec::from_iter(plan.untidy.iter().filter(|layout| *layout != abandoned.layout()).cloned());
        let left_keys = match tidied {
            Ok(()) if matches!(phase, Phase::Cleaning { .. }) => {
                untidy = self.review(untidy).await;
                None
            }
            Ok(()) | Err(Untidy::Replica(_) | Untidy::Repair(_)) => None,
            Err(Untidy::Copies(error) | Untidy::CopiesInDoubt { error, .. } | Untidy::Originals(error)) => Some(error),
        };
        untidy.extend(left_keys.map(|_| abandoned.layout().clone()));
        Ending { error, is_owed: left_keys.is_some_and(|error| self.may_pass(error)), untidy: Some(untidy) }
    }

    /// Those of `untidy` that a node may still have leftovers of.
    async fn review(&self, mut untidy: Vec<Layout>) -> Vec<Layout> {
        let (current, layouts) = (&self.plan.to, &untidy);
        let look =
            |node| async move { leftovers::review(&mut self.connections.open(node).await?, current, layouts).await };
        let found = join_all(current.nodes().iter().map(look)).await;
        untidy.retain(|layout| found.iter().any(|it| it.as_ref().map_or(true, |layouts| layouts.contains(layout))));
        untidy
    }

    /// Marks those of the nodes that can be reached with the new topology, and each source with whether it is cleaned.
    async fn mark(&self, reach: Reach, is_cleaned: bool) {
        let plan = &self.plan;
        let mark = |node: &'_ Node| {
            let (node, cleaned) = (node.clone(), is_cleaned && self.is_to_be_cleaned(node));
            async move {
                let mut connection = self.connections.open(&node).await?;
                let mut marker = Marker::updated(&mut connection, plan.to.layout()).await?;
                let share = Share::of(&node.name, plan.from.layout());
                let is_source = !plan.is_repoint() && plan.sources.iter().any(|source| source.name == node.name);
                marker.uncleaned.retain(|it| *it != share);
                marker.uncleaned.extend((is_source && !cleaned).then_some(share));
                marker.write(&mut connection).await
            }
        };
        let nodes = self.within(reach, plan.everyone().filter(|_| plan.from.epoch() != plan.to.epoch()));
        for error in join_all(Vec::from_iter(nodes.into_iter().map(mark))).await.into_iter().filter_map(Result::err) {
            tracing::debug!("a node was not marked with the new topology: {error}");
        }
    }

    async fn undo(&self, reach: Reach) -> Result<(), Untidy> {
        let (plan, patience) = (&self.plan, self.patience(reach));
        match &plan.job {
            Job::Resize => {
                let undo =
                    |it| async move { cleanup::undo(&self.readers, &mut self.sole_connection(it).await?, plan).await };
                let targets = self.within(reach, plan.targets.iter().filter(|_| plan.copy));
                persist(targets, patience, undo).await.map_err(Untidy::Copies)
            }
            Job::Promote { primary } => {
                let undo = |it| async move { repoint::reattach(&mut self.sole_connection(it).await?, primary).await };
                persist(Vec::from_iter(&plan.targets), patience, undo).await.map_err(Untidy::Replica)
            }
            Job::Backup { .. } => Ok(()),
            Job::Repair => {
                let nodes = Vec::from_iter(plan.from.nodes());
                let close = |it| async move { self.sole_connection(it).await.map(drop) };
                persist(nodes.clone(), patience, close).await.map_err(Untidy::Repair)?;
                persist(nodes, patience, |it| repair::tidy(&self.connections, plan, it)).await.map_err(Untidy::Repair)
            }
        }
    }

    /// Without a copy, a node that leaves has the only instance of its keys, and is left as it is.
    fn is_to_be_cleaned(&self, source: &Node) -> bool {
        self.plan.copy || !(self.plan.leaves(source) || self.plan.is_repoint())
    }

    async fn delete_originals(&self, receipt: &str, reach: Reach) -> Result<(), Untidy> {
        let (plan, patience) = (&self.plan, self.patience(reach));
        let sources = self.within(reach, plan.sources.iter().filter(|source| self.is_to_be_cleaned(source)));
        let before = self.infos(&sources).await;
        let proof = plan.copy.then(|| Proof { receipt, sources: history::common_eviction(before.iter().flatten()) });

        let (at_once, deleted) = (sources.len() as u64, AtomicU64::new(0));
        let count = |keys| {
            deleted.fetch_add(keys, Relaxed);
            self.progress.lock().keys_cleaned += keys;
            pacer::cleaning_rest(keys, at_once, self.settings().copy_rate)
        };
        let verify = |target| async move {
            let (mut target, Some(proof)) = (self.sole_connection(target).await?, proof) else { return Ok(()) };
            let replicas = cleanup::verify(&mut target, proof).await?.replicas;
            // They had the bulk of the copies before the hold, so what they may still lack is as recent as in any failover.
            cleanup::await_replicas(&mut target, replicas).await.map(drop)
        };
        let clean = |source| async move {
            let mut source = self.sole_connection(source).await.map_err(CleanError::Source)?;
            cleanup::clean(&self.readers, &mut source, plan, proof, count).await
        };
        let outcome = match persist(Vec::from_iter(plan.targets.iter().filter(|_| plan.copy)), patience, verify).await {
            Ok(()) => persist(sources.clone(), patience, clean).await,
            Err(error) => Err(CleanError::Target(error)),
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(CleanError::Source(error)) => Err(Untidy::Originals(error)),
            Err(CleanError::Target(error)) => {
                let deleted = deleted.load(Relaxed);
                let is_harmless = !self.may_pass(&error) && self.were_flushed(&sources, &before, deleted).await;
                if is_harmless { Ok(()) } else { Err(Untidy::CopiesInDoubt { error, deleted }) }
            }
        }
    }

    /// A flush that reached both sides is no cause for alarm. One that left any original in place cannot be told from a
    /// loss.
    async fn were_flushed(&self, sources: &[&Node], before: &[Option<NodeInfo>], deleted: u64) -> bool {
        let look = |node| async move { cleanup::has_originals(&mut self.readers.open(node).await?, &self.plan).await };
        let are_gone = join_all(sources.iter().copied().map(look)).await.into_iter().all(|found| found == Ok(false));
        let wipes = |info: &Option<NodeInfo>| info.as_ref().map(|info| info.history.wipes);
        are_gone && (deleted == 0 || self.infos(sources).await.iter().zip(before).all(|(a, b)| wipes(a) > wipes(b)))
    }

    async fn infos(&self, nodes: &[&Node]) -> Vec<Option<NodeInfo>> {
        join_all(nodes.iter().map(|node| self.readers.info(node))).await.into_iter().map(Result::ok).collect()
    }

    fn may_pass(&self, error: &Error) -> bool {
        error.unreachable_node().is_some_and(|node| self.is_member(node))
    }

    fn is_member(&self, name: &str) -> bool {
        self.state.view().record.topology.nodes.iter().any(|node| node.name == name)
    }

    fn within<'n>(&self, reach: Reach, nodes: impl Iterator<Item = &'n Node>) -> Vec<&'n Node> {
        nodes.filter(|node| matches!(reach, Reach::All) || self.is_member(&node.name)).collect()
    }

    fn patience(&self, reach: Reach) -> Duration {
        match reach {
            Reach::All => self.settings().patience,
            Reach::Members => Duration::ZERO,
        }
    }
}
