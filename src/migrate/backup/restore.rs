//! The parts of a restore that need the nodes themselves.
//!
//! While one runs, each node has the file's checksum under one of the proxy's own keys. That tells the keys of an
//! interrupted restore, which may be overwritten, from anybody else's.

use futures_util::future::try_join_all;

use crate::migrate::connection::{Connection, ConnectionFactory};
use crate::migrate::error::Error;
use crate::migrate::features::Features;
use crate::migrate::{fence, scan};
use crate::own_keys;
use crate::topology::Node;

const RESTORING: &[u8] = b"__ringway:restoring";

/// Fails unless the fleet is empty or has an unfinished restore of this file. Returns what all its nodes can hold.
pub async fn check(connections: &ConnectionFactory, nodes: &[Node], checksum: &[u8]) -> Result<Features, Error> {
    let mut nodes = try_join_all(nodes.iter().map(|node| connections.open(node))).await?;
    let marks = try_join_all(nodes.iter_mut().map(read_mark)).await?;
    if !marks.iter().any(|mark| mark.as_deref() == Some(checksum)) {
        try_join_all(nodes.iter_mut().map(ensure_empty)).await?;
    }
    let all = try_join_all(nodes.iter_mut().map(Features::of)).await?.into_iter();
    Ok(all.reduce(|a, b| Features(&a.0 & &b.0)).unwrap_or_default())
}

/// After [`check`]. The fence comes first, so that no lock is ever given out below one that is restored.
pub async fn begin(
    connections: &ConnectionFactory,
    nodes: &[Node],
    checksum: &[u8],
    highest_fence: u64,
) -> Result<(), Error> {
    let begin = |node| async move {
        let mut node = connections.open(node).await?;
        if highest_fence > 0 {
            fence::raise(&mut node, highest_fence).await?;
        }
        node.call("SET", &[RESTORING, checksum]).await
    };
    try_join_all(nodes.iter().map(begin)).await.map(drop)
}

pub async fn end(connections: &ConnectionFactory, nodes: &[Node]) -> Result<(), Error> {
    let end = |node| async move { connections.open(node).await?.call("UNLINK", &[RESTORING]).await };
    try_join_all(nodes.iter().map(end)).await.map(drop)
}

async fn read_mark(node: &mut Connection) -> Result<Option<Vec<u8>>, Error> {
    Ok(node.call("GET", &[RESTORING]).await?.frame().bytes().map(Vec::from))
}

async fn ensure_empty(node: &mut Connection) -> Result<(), Error> {
    if let Some(key) = scan::find(node, |_, key| !own_keys::contains(key)).await? {
        return Err(Error::FleetHasKeys { node: node.name().into(), key });
    }
    if node.info().await?.libraries > 0 { Err(Error::FleetHasLibraries(node.name().into())) } else { Ok(()) }
}
