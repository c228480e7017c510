//! The note that a change leaves on each node, so that a proxy with a lost or old state cannot revert the ring.
//!
//! It is a storage format, and the checks of a node read its `epoch`, `digest` and `weights`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::error::Error;
use crate::backend::History;
use crate::own_keys;
use crate::ring;
use crate::topology::Layout;

/// It has all that an operator needs to write the topology down again, except addresses, which may hold passwords.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marker {
    epoch: u64,
    digest: String,
    weights: BTreeMap<String, u32>,
    ring: ring::Settings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    /// The shares that the node has given up, and may not have been cleaned of. It is kept beside the keys, so it is
    /// true of any snapshot of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncleaned: Vec<Share>,
}

/// Written to a target after the last copy. Logs, snapshots and replicas all keep writes in order, so a server that
/// has the receipt has had every copy, even if it is not the process that they were sent to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    #[serde(rename = "witness")]
    pub id: String,
    pub history: History,
}

/// The keys that one ring gives to one of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub node: String,
    pub weights: BTreeMap<String, u32>,
    pub ring: ring::Settings,
}

impl Share {
    pub fn of(node: &str, layout: &Layout) -> Self {
        Self { node: node.into(), weights: weights(layout), ring: layout.ring.clone() }
    }
}

impl Marker {
    /// The node's marker, changed to speak of `layout`.
    pub async fn updated(connection: &mut Connection, layout: &Layout) -> Result<Self, Error> {
        let (receipt, uncleaned) =
            Self::read(connection).await?.map(|it| (it.receipt, it.uncleaned)).unwrap_or_default();
        let (epoch, digest) = (layout.epoch, layout.digest.clone());
        Ok(Self { epoch, digest, weights: weights(layout), ring: layout.ring.clone(), receipt, uncleaned })
    }

    pub async fn read(connection: &mut Connection) -> Result<Option<Self>, Error> {
        connection.select(0).await?;
        let reply = connection.call("GET", &[own_keys::TOPOLOGY.as_bytes()]).await?;
        Ok(reply.frame().bytes().and_then(|text| serde_json::from_slice(text).ok()))
    }

    pub async fn write(&self, connection: &mut Connection) -> Result<(), Error> {
        let text = serde_json::to_vec(self).expect("a marker's maps are keyed by strings");
        connection.select(0).await?;
        connection.call("SET", &[own_keys::TOPOLOGY.as_bytes(), &text]).await.map(drop)
    }

    pub async fn erase(connection: &mut Connection) -> Result<(), Error> {
        connection.select(0).await?;
        connection.call("UNLINK", &[own_keys::TOPOLOGY.as_bytes()]).await.map(drop)
    }
}

fn weights(layout: &Layout) -> BTreeMap<String, u32> {
    layout.nodes.iter().map(|node| (node.name.clone(), node.weight)).collect()
}
