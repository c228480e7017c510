//! The versioned list of nodes, and where it is kept.
//!
//! A [`Topology`] is what requests are routed by. Its stored form is part of the one [`Record`] that all the proxies
//! of a fleet follow. [`State`] reads and updates that record in a [`Store`]: a file for one proxy, etcd for several.
//! [`Membership`] keeps this proxy among them.

mod etcd;
mod file;
mod membership;
mod paused;
mod record;
mod state;
mod store;
#[cfg(test)]
mod tests;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::net::NodeAddress;
use crate::ring::{self, Ring};

pub use etcd::{EtcdSettings, EtcdStore};
pub use file::{Access, FileStore};
pub use membership::{HeldLease, Membership, PeerStatus};
pub use paused::PausedKeys;
pub use record::{Change, Job, Outcome, Peer, Phase, Primary, Progress, Record};
pub use state::{State, View};
pub use store::{Document, Lease, LeaseId, Member, Pending, Revision, Snapshot, Store, StoreError, Stored};

/// One Redis primary. Keys are placed by its name and weight, never by its address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub address: NodeAddress,
    pub weight: u32,
}

/// A topology without its ring: the form that is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub epoch: u64,
    pub nodes: Vec<Node>,
    pub ring: ring::Settings,
    /// Stands for all that decides where keys live. Addresses and the epoch are not part of it.
    pub digest: String,
}

impl Layout {
    pub fn build(&self) -> Result<Topology, ring::Error> {
        Topology::new(self.epoch, self.nodes.clone(), self.ring.clone())
    }

    fn is_intact(&self) -> bool {
        self.digest == digest(&self.nodes, &self.ring)
    }
}

/// The nodes of one epoch and the ring over them.
pub struct Topology {
    layout: Layout,
    ring: Ring,
}

impl Topology {
    pub fn new(epoch: u64, mut nodes: Vec<Node>, settings: ring::Settings) -> Result<Self, ring::Error> {
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let ring = Ring::new(&settings, nodes.iter().map(|node| (node.name.as_str(), node.weight)))?;
        let digest = digest(&nodes, &settings);
        Ok(Self { layout: Layout { epoch, nodes, ring: settings, digest }, ring })
    }

    /// Rises by one with every change.
    pub fn epoch(&self) -> u64 {
        self.layout.epoch
    }

    /// Sorted by name.
    pub fn nodes(&self) -> &[Node] {
        &self.layout.nodes
    }

    pub fn settings(&self) -> &ring::Settings {
        &self.layout.ring
    }

    /// Its indexes are those of [`Self::nodes`].
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.nodes().binary_search_by(|node| node.name.as_str().cmp(name)).ok()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.index_of(name).map(|index| &self.nodes()[index])
    }

    pub fn moves(&self, next: &Self, db: u32, key: &[u8]) -> bool {
        let (now, then) = (self.owner(db, key), next.owner(db, key));
        now.name != then.name || now.address != then.address
    }

    pub fn owner(&self, db: u32, key: &[u8]) -> &Node {
        &self.nodes()[self.ring.locate(db, key)]
    }
}

impl std::fmt::Debug for Topology {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.layout.fmt(f)
    }
}

/// Digests are stored in state files and on nodes, so what goes into one never changes.
fn digest(nodes: &[Node], settings: &ring::Settings) -> String {
    let weights: Vec<_> = nodes.iter().map(|node| (&node.name, node.weight)).collect();
    let ring::Settings { hash, key_hash, vnodes, hash_tag, groups, whole_databases } = settings;
    let placement = serde_json::json!([weights, hash, key_hash, vnodes, hash_tag, groups, whole_databases]);
    format!("{:032x}", u128::from_be_bytes(Md5::digest(placement.to_string()).into()))
}
