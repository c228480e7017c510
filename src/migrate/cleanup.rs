//! Deleting the originals after a commit, or the copies otherwise. Nothing else in a resize deletes keys in bulk.
//!
//! All of it can be done twice, so whoever takes a change over simply starts it again.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::connection::{Connection, ConnectionFactory};
use super::error::{Disturbance, Error};
use super::leftovers::Leftovers;
use super::marker::Marker;
use super::plan::{Fate, Plan};
use super::scan::{self, PAGE, Scan};
use super::{failpoint, history};
use crate::backend::{Eviction, NodeInfo};
use crate::own_keys;
use crate::topology::Node;

pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Longer than the round trip to a distant replica, and short enough for the other links not to time out meanwhile.
const REPLICA_WAIT: Duration = Duration::from_millis(500);

/// A page with this many strays, if they are also a tenth of it, is not from a node that passed the checks.
const MIN_FOREIGN_KEYS: usize = 8;

/// Why a source was not cleaned.
#[derive(Debug)]
pub enum CleanError {
    /// A target may no longer have its copies.
    Target(Error),
    Source(Error),
}

/// What shows that the targets still have their copies.
#[derive(Clone, Copy)]
pub struct Proof<'a> {
    pub receipt: &'a str,
    /// What the sources may evict.
    pub sources: Eviction,
}

/// Fails if a target has a key in the ranges that it takes over, other than a leftover that FORCE gives up. From then
/// on, whatever lies there is a copy, and [`purge`] may delete it.
pub async fn ensure_vacant(target: &mut Connection, plan: &Plan) -> Result<(), Error> {
    let (node, leftovers) = (target.node().clone(), Leftovers::of(target, &plan.from, &plan.untidy).await?);
    let in_the_way = |db, key: &[u8]| {
        plan.fate(&node.name, db, key) == Fate::Arrives && !(plan.force && leftovers.contains(db, key))
    };
    match scan::find(target, in_the_way).await? {
        Some(key) if leftovers.contains(key.db, &key.name) => Err(Error::Leftover { node: node.name, key }),
        Some(key) => Err(plan.stray(&node, key)),
        None => Ok(()),
    }
}

/// Deletes what a target has in the ranges that it takes over. Otherwise a key that was copied and then deleted, with
/// nobody tracking it, would come back.
///
/// The address may have come to lead to a source, or to a server with its data, where those keys are the originals.
pub async fn purge(connections: &ConnectionFactory, target: &mut Connection, plan: &Plan) -> Result<(), Error> {
    let (node, info) = (target.name().to_owned(), target.info().await?);
    let others = Vec::from_iter(plan.sources.iter().filter(|source| source.name != node));
    for (source, other) in others.iter().zip(join_all(others.iter().map(|it| connections.info(it))).await) {
        other.map_or(Ok(()), |other| ensure_distinct((&node, &info), (&source.name, &other)))?;
    }
    let leftovers = Leftovers::of(target, &plan.from, &plan.untidy).await?;
    let mut scan = Scan::over(info.databases.into_keys());
    while let Some(page) = scan.next(target, PAGE).await? {
        let strays =
            page.pick(|key| plan.fate(&node, page.db, key) == Fate::Stray && !leftovers.contains(page.db, key));
        if !plan.force && strays.len() >= MIN_FOREIGN_KEYS.max(page.keys.len() / 10) {
            return Err(Error::OtherData(node));
        }
        unlink(target, &page.pick(|key| plan.fate(&node, page.db, key) == Fate::Arrives)).await?;
    }
    target.select(0).await
}

/// Leaves a target as it was before the change.
pub async fn undo(connections: &ConnectionFactory, target: &mut Connection, plan: &Plan) -> Result<(), Error> {
    purge(connections, target, plan).await?;
    if plan.joins(target.node()) { Marker::erase(target).await } else { Ok(()) }
}

/// Deletes from a source the keys that it has given up. With a `proof`, the targets are asked for it before every page,
/// and after the last. `deleted` is told how many keys went, and says how long to rest.
pub async fn clean(
    connections: &ConnectionFactory,
    source: &mut Connection,
    plan: &Plan,
    proof: Option<Proof<'_>>,
    deleted: impl Fn(u64) -> Duration,
) -> Result<(), CleanError> {
    let (node, info) = (source.name().to_owned(), source.info().await.map_err(CleanError::Source)?);
    let targets = plan.targets.iter().filter(|target| proof.is_some() && target.name != node);
    let targets = Vec::from_iter(targets.map(|target| connections.open(target)));
    let mut targets = try_join_all(targets).await.map_err(CleanError::Target)?;
    let mut scan = Scan::over(info.databases.keys().copied());
    loop {
        let page = scan.next(source, PAGE).await.map_err(CleanError::Source)?;
        let leaving = page.as_ref().map(|it| it.pick(|key| matches!(plan.fate(&node, it.db, key), Fate::Leaves(_))));
        if leaving.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        if let Some(proof) = proof {
            let found =
                try_join_all(targets.iter_mut().map(|it| verify(it, proof))).await.map_err(CleanError::Target)?;
            for (target, theirs) in targets.iter().zip(&found) {
                ensure_distinct((&node, &info), (target.name(), theirs)).map_err(CleanError::Source)?;
            }
        }
        let Some(leaving) = leaving else { return Ok(()) };
        let rest = deleted(unlink(source, &leaving).await.map_err(CleanError::Source)?);
        failpoint::reach("clean").await;
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
    }
}

/// Whether a source still has any of the keys that it has given up.
pub async fn has_originals(source: &mut Connection, plan: &Plan) -> Result<bool, Error> {
    let node = source.name().to_owned();
    Ok(scan::find(source, |db, key| matches!(plan.fate(&node, db, key), Fate::Leaves(_))).await?.is_some())
}

/// Fails unless the target still has all that was copied to it.
pub async fn verify(target: &mut Connection, proof: Proof<'_>) -> Result<NodeInfo, Error> {
    let receipt = Marker::read(target).await?.and_then(|marker| marker.receipt).filter(|it| it.id == proof.receipt);
    let info = target.info().await?;
    match receipt {
        Some(receipt) if receipt.history.run_id == info.history.run_id => {
            history::kept_copies(target.name(), &receipt.history, &info, proof.sources)?;
        }
        Some(_) => {}
        // A cache may evict the receipt as it may any key.
        None if history::is_cache(&info, proof.sources)
            && info.eviction == Eviction::AnyKey
            && info.history.evicted > 0 => {}
        None => return Err(Error::Disturbed(target.name().into(), Disturbance::LostData)),
    }
    Ok(info)
}

/// Whether the node's replicas got all that it has, in a short wait. Where WAIT is forbidden they are taken to have.
pub async fn await_replicas(connection: &mut Connection, replicas: u64) -> Result<bool, Error> {
    if replicas == 0 {
        return Ok(true);
    }
    // WAIT is about this link's writes, so it gets some that come after all the copies.
    connection.call("SET", &[own_keys::PROBE, b"", b"PX", b"1000"]).await?;
    connection.call("UNLINK", &[own_keys::PROBE]).await?;
    let (replicas_wanted, millis) = (replicas.to_string(), REPLICA_WAIT.as_millis().to_string());
    connection.allow(REPLICA_WAIT);
    let level = connection.ask("WAIT", &[replicas_wanted.as_bytes(), millis.as_bytes()]).await?;
    connection.allow(Duration::ZERO);
    if level.frame().error().is_some() {
        tracing::warn!(
            node = connection.name(),
            "its replicas may lack the copies: to wait for them, grant its user +wait"
        );
    }
    Ok(level.frame().int().is_none_or(|level| level.unsigned_abs() >= replicas))
}

/// A server under two names would have its keys copied onto themselves, and then deleted.
pub fn ensure_distinct((a, of_a): (&str, &NodeInfo), (b, of_b): (&str, &NodeInfo)) -> Result<(), Error> {
    let same = a != b && !of_a.history.run_id.is_empty() && of_a.history.run_id == of_b.history.run_id;
    if same { Err(Error::SameServer(a.into(), b.into())) } else { Ok(()) }
}

/// Runs `work` for all the nodes at once, and again after an error that says a node cannot be reached, until that has
/// gone on for as long as `patience`. Returns the first error that remained.
pub async fn persist<'a, E: AsRef<Error>, F: Future<Output = Result<(), E>>>(
    nodes: Vec<&'a Node>,
    patience: Duration,
    work: impl Fn(&'a Node) -> F,
) -> Result<(), E> {
    let work = &work;
    let each = nodes.into_iter().map(|node| async move {
        let mut failing_since = None;
        loop {
            match work(node).await {
                Err(error)
                    if error.as_ref().unreachable_node().is_some()
                        && failing_since.get_or_insert_with(Instant::now).elapsed() < patience => {}
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    });
    join_all(each).await.into_iter().collect()
}

async fn unlink(connection: &mut Connection, keys: &[&[u8]]) -> Result<u64, Error> {
    if keys.is_empty() {
        return Ok(0);
    }
    Ok(connection.call("UNLINK", keys).await?.frame().int().unwrap_or_default().unsigned_abs())
}

impl AsRef<Error> for CleanError {
    fn as_ref(&self) -> &Error {
        let (Self::Target(error) | Self::Source(error)) = self;
        error
    }
}

impl AsRef<Error> for Error {
    fn as_ref(&self) -> &Error {
        self
    }
}
