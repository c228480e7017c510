//! The work on the nodes once a change is decided: deleting the originals after a commit, or the copies otherwise.
//!
//! All of it can be done twice, so whoever takes a change over simply starts it again.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::marker::Marker;
use super::plan::{Fate, Plan};
use super::sweep;
use super::vitals::Vitals;
use super::wire::{Dial, Fault, Wire};
use crate::topology::Node;

pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Longer than the round trip to a distant replica, and short enough for the other links not to time out meanwhile.
const REPLICA_WAIT: Duration = Duration::from_millis(500);

/// Deletes what a target has in the ranges that it takes over. Otherwise a key that was copied and then deleted, with
/// nobody tracking it, would come back.
pub async fn purge(wire: &mut Wire, plan: &Plan) -> Result<(), Fault> {
    let node = wire.name().to_owned();
    if !plan.is_repoint() {
        sweep::unlink(wire, |db, key| plan.fate(&node, db, key) == Fate::Arrives, |_| Duration::ZERO).await?;
    }
    wire.select(0).await
}

/// Leaves a target as it was before the change.
pub async fn undo(wire: &mut Wire, plan: &Plan) -> Result<(), Fault> {
    purge(wire, plan).await?;
    if plan.joins(wire.node()) { Marker::erase(wire).await } else { Ok(()) }
}

/// Deletes from a source the keys that it has given up.
pub async fn clean(wire: &mut Wire, plan: &Plan, deleted: impl Fn(u64) -> Duration) -> Result<(), Fault> {
    let node = wire.name().to_owned();
    sweep::unlink(wire, |db, key| matches!(plan.fate(&node, db, key), Fate::Leaves(_)), deleted).await
}

/// Whether a source still has any of the keys that it has given up.
pub async fn has_originals(wire: &mut Wire, plan: &Plan) -> Result<bool, Fault> {
    let node = wire.name().to_owned();
    Ok(sweep::find(wire, |db, key| matches!(plan.fate(&node, db, key), Fate::Leaves(_))).await?.is_some())
}

/// Marks those of the nodes that can be reached with the new topology.
pub async fn mark_all(dial: &Dial, plan: &Plan, nodes: Vec<&Node>) {
    let mark = async |node| {
        let mut wire = dial.open(node).await?;
        let receipt = Marker::read(&mut wire).await?.and_then(|marker| marker.receipt);
        Marker::new(plan.to.layout(), receipt).write(&mut wire).await
    };
    for fault in join_all(nodes.into_iter().map(mark)).await.into_iter().filter_map(Result::err) {
        tracing::debug!("a node was not marked with the new topology: {fault}");
    }
}

/// Fails unless the target still has all that was copied to it, so that the originals can go.
pub async fn verify(wire: &mut Wire, witness: &str) -> Result<(), Fault> {
    let marker = Marker::read(wire).await?;
    let vitals = Vitals::read(wire).await?;
    let Some((marker, history)) = marker.and_then(|marker| {
        let history = marker.receipt.as_ref().filter(|receipt| receipt.witness == witness)?.history.clone();
        Some((marker, history))
    }) else {
        return Err(Fault::Disturbed(format!("node {} lost data, by a restart, a failover or a flush", wire.name())));
    };
    if vitals.history.run_id == history.run_id {
        vitals.kept_all_since(&history, wire.name())?;
    }
    // They had the bulk of the copies before the hold, so what they may still lack is as recent as in any failover.
    await_replicas(wire, &marker, vitals.replicas).await.map(drop)
}

/// Whether the node's replicas got all that it has, in a short wait. Where WAIT is forbidden they are taken to have.
pub async fn await_replicas(wire: &mut Wire, marker: &Marker, replicas: u64) -> Result<bool, Fault> {
    if replicas == 0 {
        return Ok(true);
    }
    // WAIT is about this link's writes, so it gets one that comes after all the copies.
    marker.write(wire).await?;
    let (replicas_wanted, millis) = (replicas.to_string(), REPLICA_WAIT.as_millis().to_string());
    wire.allow(REPLICA_WAIT);
    let level = wire.ask("WAIT", &[replicas_wanted.as_bytes(), millis.as_bytes()]).await?;
    wire.allow(Duration::ZERO);
    Ok(level.frame().int().is_none_or(|level| level.unsigned_abs() >= replicas))
}

/// Runs `work` for all the nodes at once, and again for one that cannot be reached, until it has failed for as long as
/// `patience`. Returns the first fault that remained.
pub async fn persist<'a, F: Future<Output = Result<(), Fault>>>(
    nodes: Vec<&'a Node>,
    patience: Duration,
    work: impl Fn(&'a Node) -> F,
) -> Result<(), Fault> {
    let work = &work;
    let each = nodes.into_iter().map(|node| async move {
        let mut failing_since = None;
        loop {
            match work(node).await {
                Err(Fault::Unreachable { .. })
                    if failing_since.get_or_insert_with(Instant::now).elapsed() < patience =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    });
    join_all(each).await.into_iter().collect()
}
