//! The transactions that their owners could not finish, from when they are found until they are settled.

use std::sync::Arc;

use super::queue::EntryId;
use super::target::NodeId;

/// What an operator has decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    Abort,
}

pub struct Case {
    /// Keeps its keys from being served.
    pub entry: EntryId,
    pub nodes: Vec<NodeId>,
    /// The nodes whose marks the entry has been given.
    pub seen_on: Vec<NodeId>,
    pub keys: Vec<Vec<u8>>,
    pub started: u64,
    pub verdict: Option<Verdict>,
    /// The verdict has been carried out on the nodes that can be reached.
    pub is_resolved: bool,
    /// Recovery is at work on it.
    pub is_taken: bool,
    /// Why the last attempt could not end it.
    pub cause: Option<Arc<str>>,
}

/// A transaction that cannot be settled while a node is away.
#[derive(Clone, Debug)]
pub struct InDoubt {
    pub id: u64,
    /// In milliseconds since 1970.
    pub started: u64,
    /// The first few.
    pub keys: Vec<Vec<u8>>,
    pub nodes: Vec<NodeId>,
    pub waiting_for: Arc<str>,
    pub cause: Arc<str>,
}
