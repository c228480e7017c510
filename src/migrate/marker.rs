//! The note that a change leaves on each node, so that a proxy with a lost or old state cannot revert the ring.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::vitals::History;
use super::wire::{Fault, Wire};
use crate::own_keys;
use crate::ring;
use crate::topology::Layout;

/// It has all that an operator needs to write the topology down again, except addresses, which may hold passwords.
#[derive(Debug, Serialize, Deserialize)]
pub struct Marker {
    pub epoch: u64,
    pub digest: String,
    pub weights: BTreeMap<String, u32>,
    ring: ring::Settings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
}

/// Written to a target after the last copy. Logs, snapshots and replicas all keep writes in order, so a server that
/// has the receipt has had every copy, even if it is not the process that they were sent to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub witness: String,
    pub history: History,
}

impl Marker {
    pub fn new(layout: &Layout, receipt: Option<Receipt>) -> Self {
        let weights = layout.nodes.iter().map(|node| (node.name.clone(), node.weight)).collect();
        Self { epoch: layout.epoch, digest: layout.digest.clone(), weights, ring: layout.ring.clone(), receipt }
    }

    pub async fn read(wire: &mut Wire) -> Result<Option<Self>, Fault> {
        wire.select(0).await?;
        let reply = wire.call("GET", &[own_keys::TOPOLOGY.as_bytes()]).await?;
        Ok(reply.frame().bytes().and_then(|text| serde_json::from_slice(text).ok()))
    }

    pub async fn write(&self, wire: &mut Wire) -> Result<(), Fault> {
        let text = serde_json::to_vec(self).expect("a marker's maps are keyed by strings");
        wire.select(0).await?;
        wire.call("SET", &[own_keys::TOPOLOGY.as_bytes(), &text]).await.map(drop)
    }

    pub async fn erase(wire: &mut Wire) -> Result<(), Fault> {
        wire.select(0).await?;
        wire.call("UNLINK", &[own_keys::TOPOLOGY.as_bytes()]).await.map(drop)
    }
}
