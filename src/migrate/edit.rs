//! What an operator can ask for, and the topology that results.

use std::fmt;

use super::error::Error;
use crate::net::NodeAddress;
use crate::ring;
use crate::topology::{Layout, Node, StoreError, Topology};

const MAX_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Add(Node),
    Remove {
        name: String,
    },
    Weight {
        name: String,
        weight: u32,
    },
    /// No globs drops the group.
    Group {
        name: String,
        globs: Vec<String>,
    },
    WholeDatabase {
        db: u32,
        whole: bool,
    },
    Repoint {
        name: String,
        address: NodeAddress,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub no_copy: bool,
    pub force: bool,
}

/// Why a request was turned down. Nothing has changed.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// An address may have been typed in the name's place, password and all.
    #[error("there is no node named {}; PROXY NODES lists them", if .0.contains('@') { "by that URL" } else { .0 })]
    UnknownNode(String),
    #[error("there is no group named {0}")]
    UnknownGroup(String),
    #[error("a name is 1 to {MAX_NAME} bytes long and has no control characters")]
    BadName,
    #[error("there is already a node named {0}")]
    DuplicateName(String),
    #[error("that server is already in the ring as node {0}: a duplicate")]
    DuplicateServer(String),
    #[error("{0} is the last node and cannot be removed; add another first")]
    LastNode(String),
    #[error("nothing to change: the topology is already so")]
    NoChange,
    #[error("a change is already running ({0}); wait for it, or end it with PROXY ABORT")]
    Running(String),
    #[error("another change finished while this one was being checked; try again")]
    Overtaken,
    #[error("this proxy is not running a backup with that id")]
    NoBackup,
    /// With the cause as the record has it.
    #[error("the backup failed: {0}")]
    BackupFailed(String),
    #[error("the last change left out-of-date keys behind, which would pass for strays; delete those first")]
    UnknownLeftovers,
    #[error("no change is running")]
    NothingToAbort,
    #[error("the change has already cut over and cannot be aborted; make the opposite change once it has finished")]
    TooLate,
    #[error("node {} at {} is in cluster mode; a node is a standalone server", .0.name, .0.address)]
    ClusterMode(Box<Node>),
    #[error("node {} at {} is a replica; a node must be a primary", .0.name, .0.address)]
    TargetIsReplica(Box<Node>),
    #[error("node {0} is a replica; PROXY REPOINT it to its primary first")]
    SourceIsReplica(String),
    #[error("{0}; if it is gone for good, remove it with NOCOPY")]
    SourceIsDown(Error),
    #[error("{}; add FORCE to go ahead anyway", Vec::from_iter(.0.iter().map(Warning::to_string)).join("; "))]
    NeedsForce(Vec<Warning>),
    #[error(transparent)]
    Ring(#[from] ring::Error),
    #[error(transparent)]
    Node(#[from] Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What only `FORCE` lets pass.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Warning {
    #[error("node {node} has no room: about {incoming} bytes would move, and maxmemory leaves {free}")]
    NoRoom { node: String, incoming: u64, free: u64 },
    #[error("the clock of node {node} is {seconds:.1} s away from that of node {other}")]
    Clock { node: String, other: String, seconds: f64 },
    #[error("node {node} has weaker persistence ({weak}) than node {other} ({strong})")]
    Persistence { node: String, other: String, weak: &'static str, strong: &'static str },
    #[error("node {node} has a function library of its own, {library}, to delete")]
    OwnLibrary { node: String, library: String },
    #[error("node {node} lacks the search index {index} of node {other}, and no copy makes one; create it there first")]
    SearchIndex { node: String, other: String, index: String },
    #[error(transparent)]
    Node(Error),
}

impl Edit {
    /// The topology of the next epoch.
    pub fn apply(&self, current: &Layout) -> Result<Topology, Refusal> {
        let (mut nodes, mut ring) = (current.nodes.clone(), current.ring.clone());
        let find = |name: &String| {
            current.nodes.iter().position(|node| node.name == *name).ok_or_else(|| Refusal::UnknownNode(name.clone()))
        };
        let vacant = |address: &NodeAddress, name: &str| {
            let twin = current.nodes.iter().find(|node| node.address == *address && node.name != name);
            twin.map_or(Ok(()), |twin| Err(Refusal::DuplicateServer(twin.name.clone())))
        };
        match self {
            Self::Add(node) if find(&node.name).is_ok() => return Err(Refusal::DuplicateName(node.name.clone())),
            Self::Add(node) => {
                check_name(&node.name)?;
                vacant(&node.address, &node.name)?;
                nodes.push(node.clone());
            }
            Self::Remove { name } => {
                nodes.remove(find(name)?);
                if nodes.is_empty() {
                    return Err(Refusal::LastNode(name.clone()));
                }
            }
            Self::Weight { name, weight } => nodes[find(name)?].weight = *weight,
            Self::Group { name, globs } if globs.is_empty() => {
                ring.groups.remove(name).ok_or_else(|| Refusal::UnknownGroup(name.clone()))?;
            }
            Self::Group { name, globs } => {
                check_name(name)?;
                ring.groups.insert(name.clone(), globs.clone());
            }
            Self::WholeDatabase { db, whole: true } => _ = ring.whole_databases.insert(*db),
            Self::WholeDatabase { db, whole: false } => _ = ring.whole_databases.remove(db),
            Self::Repoint { name, address } => {
                nodes[find(name)?].address = address.clone();
                vacant(address, name)?;
            }
        }
        if nodes == current.nodes && ring == current.ring {
            return Err(Refusal::NoChange);
        }
        Ok(Topology::new(current.epoch + 1, nodes, ring)?)
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    let fits = (1..=MAX_NAME).contains(&name.len()) && !name.contains(char::is_control);
    if fits { Ok(()) } else { Err(Refusal::BadName) }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(node) => write!(f, "add {}", node.name),
            Self::Remove { name } => write!(f, "remove {name}"),
            Self::Weight { name, weight } => write!(f, "weight {name} {weight}"),
            Self::Group { name, globs } if globs.is_empty() => write!(f, "drop group {name}"),
            Self::Group { name, globs } => write!(f, "group {name} {}", globs.join(" ")),
            Self::WholeDatabase { db, whole } => write!(f, "wholedb {db} {}", if *whole { "on" } else { "off" }),
            Self::Repoint { name, address } => write!(f, "repoint {name} {address}"),
        }
    }
}
