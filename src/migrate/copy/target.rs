//! Where copies are written.

use super::node_target::NodeTarget;
use super::pipeline::request;
use crate::migrate::backup::Recorder;
use crate::migrate::error::{Error, Unsupported};
use crate::migrate::key::Key;
use crate::migrate::plan::Plan;
use crate::resp::OwnedRequest;

pub enum Target {
    Node(Box<NodeTarget>),
    /// It gets every key by its type's commands, so that any server can take it later.
    Backup(Recorder),
}

impl From<NodeTarget> for Target {
    fn from(node: NodeTarget) -> Self {
        Self::Node(Box::new(node))
    }
}

impl Target {
    pub fn name(&self) -> &str {
        self.node().map_or(Plan::BACKUP, NodeTarget::name)
    }

    pub fn node(&self) -> Option<&NodeTarget> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }

    pub fn node_mut(&mut self) -> Option<&mut NodeTarget> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }

    pub fn reads_dumps(&self) -> bool {
        self.node().is_some_and(NodeTarget::reads_dumps)
    }

    /// Runs commands that build the copy of `key`.
    pub async fn write(&self, key: &Key, requests: Vec<OwnedRequest>) -> Result<(), Error> {
        match self {
            Self::Node(node) => node.write(key, requests).await,
            Self::Backup(recorder) => recorder.record(key.db, &requests).await,
        }
    }

    /// Makes `name` a copy of `key`, with no TTL. Says whether the target can read the payload.
    pub async fn restore(&self, key: &Key, name: &[u8], payload: &[u8]) -> Result<bool, Error> {
        let restore = request("RESTORE", name, &[b"0", payload, b"REPLACE"]);
        match self {
            Self::Node(node) => node.restore(key, restore).await,
            Self::Backup(recorder) => recorder.record(key.db, &[restore]).await.map(|()| true),
        }
    }

    pub fn unsupported(&self, key: &Key, what: Unsupported) -> Error {
        Error::Unsupported { key: key.clone(), what, node: self.name().into() }
    }
}
