//! Whether the server at a node's new address has the node's data, and promoting it if it is the node's replica.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::error::{Error, Mismatch};
use super::marker::Marker;
use super::plan::Plan;
use super::scan::{self, PAGE, Scan};
use crate::backend::NodeInfo;
use crate::net::NodeAddress;
use crate::own_keys;
use crate::topology::Primary;

const CATCH_UP_POLL: Duration = Duration::from_millis(1);

/// Fails unless `new` can take the place of `old`, which is `None` if it cannot be reached. If `new` has to be promoted
/// first, returns what it replicates now.
pub async fn examine(
    old: Option<&mut Connection>,
    new: &mut Connection,
    plan: &Plan,
) -> Result<Option<Primary>, Error> {
    let (heir, node) = (new.info().await?, new.name().to_owned());
    let refuse = |mismatch| Err(Error::NotTheNode(node.clone(), mismatch));
    let old = match old {
        Some(connection) => Some((connection.info().await?, connection)),
        None => None,
    };
    if let Some(primary) = &heir.replication.primary {
        return match old.filter(|(old, _)| old.is_primary && follows(&heir, old)) {
            Some((_, old)) if matches!(old.node().address, NodeAddress::Sentinel(_)) => refuse(Mismatch::UnderSentinel),
            Some(_) => Ok(Some(primary.clone())),
            None => refuse(Mismatch::OtherReplica),
        };
    }
    let mismatch = match old {
        _ if plan.force => None,
        Some((old, _)) if old.history.run_id == heir.history.run_id || follows(&old, &heir) => None,
        Some((old, _)) if !old.replication.id.is_empty() && old.replication.id == heir.replication.previous_id => {
            (old.replication.offset >= heir.replication.promoted_at).then_some(Mismatch::PromotedEarly)
        }
        Some((old, connection)) if old.is_primary => {
            let has_data = scan::find(connection, |_, key| !own_keys::contains(key)).await?.is_some();
            has_data.then_some(Mismatch::LacksData)
        }
        // With a new password the old address no longer lets the proxy in.
        _ if plan.sources.iter().all(|source| is_same_place(&source.address, &new.node().address)) => None,
        _ => judge_alone(new, &heir, plan).await?,
    };
    mismatch.map_or(Ok(None), refuse)
}

/// Fails if the server forbids REPLICAOF.
pub async fn rehearse(new: &mut Connection) -> Result<(), Error> {
    match new.call("REPLICAOF", &[b"nowhere", b"no port"]).await {
        Err(error @ (Error::Forbidden { .. } | Error::Unreachable { .. })) => Err(error),
        _ => Ok(()),
    }
}

/// Makes `new` a replica again, after a hold in which it was promoted came to nothing.
pub async fn reattach(new: &mut Connection, primary: &Primary) -> Result<(), Error> {
    if new.info().await?.is_primary {
        new.call("REPLICAOF", &[primary.host.as_bytes(), primary.port.to_string().as_bytes()]).await?;
    }
    Ok(())
}

/// Whether `new` has all that `old` has now, or gets it within `limit`.
pub async fn catch_up(old: &mut Connection, new: &mut Connection, limit: Duration) -> Result<bool, Error> {
    let (started, goal) = (Instant::now(), old.info().await?);
    loop {
        let heir = new.info().await?;
        let is_level = follows(&heir, &goal) && heir.replication.offset >= goal.replication.offset;
        if is_level || started.elapsed() >= limit {
            return Ok(is_level);
        }
        tokio::time::sleep(CATCH_UP_POLL).await;
    }
}

pub async fn promote(new: &mut Connection) -> Result<(), Error> {
    new.call("REPLICAOF NO ONE", &[]).await.map(drop)
}

fn follows(replica: &NodeInfo, primary: &NodeInfo) -> bool {
    replica.replication.is_linked && replica.replication.id == primary.replication.id
}

fn is_same_place(a: &NodeAddress, b: &NodeAddress) -> bool {
    match (a, b) {
        (NodeAddress::Direct(a), NodeAddress::Direct(b)) => a.host == b.host,
        (NodeAddress::Sentinel(a), NodeAddress::Sentinel(b)) => a.master == b.master,
        _ => false,
    }
}

/// With nothing to compare it to, a server passes if most of a sample of its keys are the node's.
async fn judge_alone(new: &mut Connection, info: &NodeInfo, plan: &Plan) -> Result<Option<Mismatch>, Error> {
    let (mut own, mut all) = (0, 0);
    for &db in info.databases.keys() {
        let keys = Scan::over([db].into_iter()).next(new, PAGE).await?.into_iter().flat_map(|page| page.keys);
        for key in keys.filter(|key| !own_keys::contains(key)) {
            all += 1;
            own += usize::from(plan.to.owner(db, &key).name == new.name());
        }
    }
    if all == 0 {
        return Ok(Marker::read(new).await?.is_none().then_some(Mismatch::Empty));
    }
    Ok((own * 2 < all).then_some(Mismatch::OtherData))
}
