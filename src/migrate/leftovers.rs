//! Telling the keys that an unfinished cleaning or undo left on a node from strays.
//!
//! Both lie where the ring does not place them. A stray is the only instance of its key, and belongs with its owner. A
//! leftover is out of date, and would bring back a key that has been deleted since. The record lists the rings that
//! leftovers were placed by, which serves for a node that was away or full; so does the node's marker, which serves for
//! a snapshot that is loaded later.

use super::connection::Connection;
use super::error::Error;
use super::marker::{Marker, Share};
use super::scan;
use crate::own_keys;
use crate::ring::Ring;
use crate::topology::{Layout, Node, Topology};

/// Of one node.
#[derive(Default)]
pub struct Leftovers(Vec<Range>);

/// A share, with its ring built.
struct Range {
    ring: Ring,
    node: usize,
}

impl Leftovers {
    /// `untidy` is the record's list, and `current` the topology that is served.
    pub async fn of(connection: &mut Connection, current: &Topology, untidy: &[Layout]) -> Result<Self, Error> {
        let mut shares = Marker::read(connection).await?.map(|marker| marker.uncleaned).unwrap_or_default();
        shares.extend(untidy.iter().filter_map(|layout| share(connection.node(), current, layout)));
        Ok(Self(shares.iter().filter_map(Range::new).collect()))
    }

    /// Whether a key that the node holds and does not own is a leftover.
    pub fn contains(&self, db: u32, key: &[u8]) -> bool {
        self.0.iter().any(|range| range.contains(db, key))
    }
}

/// Drops from the node's marker the shares that it has no leftover of, so that later strays are not taken for such.
/// Returns those of `untidy` that it still has leftovers of.
pub async fn review(connection: &mut Connection, current: &Topology, untidy: &[Layout]) -> Result<Vec<Layout>, Error> {
    if let Some(mut marker) = Marker::read(connection).await?.filter(|marker| !marker.uncleaned.is_empty()) {
        for share in std::mem::take(&mut marker.uncleaned) {
            if remains(connection, current, &share).await? {
                marker.uncleaned.push(share);
            }
        }
        marker.write(connection).await?;
    }
    let mut remaining = Vec::new();
    for layout in untidy {
        if let Some(share) = share(connection.node(), current, layout)
            && remains(connection, current, &share).await?
        {
            remaining.push(layout.clone());
        }
    }
    Ok(remaining)
}

async fn remains(connection: &mut Connection, current: &Topology, share: &Share) -> Result<bool, Error> {
    let (Some(range), node) = (Range::new(share), connection.name().to_owned()) else { return Ok(false) };
    let is_leftover =
        |db, key: &[u8]| !own_keys::contains(key) && current.owner(db, key).name != node && range.contains(db, key);
    Ok(scan::find(connection, is_leftover).await?.is_some())
}

/// A name stands for the same data only while it is in the ring. Outside it, the address has to match too.
fn share(node: &Node, current: &Topology, layout: &Layout) -> Option<Share> {
    let is_member = current.node(&node.name).is_some();
    let is_same = |it: &Node| it.name == node.name && (is_member || it.address == node.address);
    layout.nodes.iter().any(is_same).then(|| Share::of(&node.name, layout))
}

impl Range {
    fn new(share: &Share) -> Option<Self> {
        let ring = Ring::new(&share.ring, share.weights.iter().map(|(name, weight)| (name.as_str(), *weight))).ok()?;
        Some(Self { ring, node: share.weights.keys().position(|name| *name == share.node)? })
    }

    fn contains(&self, db: u32, key: &[u8]) -> bool {
        self.ring.locate(db, key) == self.node
    }
}
