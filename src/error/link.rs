//! Why a request got no reply.

use std::sync::Arc;

/// All but `MaybeRan` may be tried again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("node {node} cannot be reached ({cause}); the command did not run")]
    NotSent { node: Arc<str>, cause: Arc<str> },
    #[error("node {node} {state}; the command did not run")]
    NotReady { node: Arc<str>, state: NotReady },
    #[error("node {node} did not reply ({cause}); the command may have run")]
    MaybeRan { node: Arc<str>, cause: Arc<str> },
}

/// A node that takes no link yet, for a reason that Redis has an error code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    #[error("is loading the dataset in memory")]
    Loading,
    #[error("is busy running a script. You can only call SCRIPT KILL or FUNCTION KILL")]
    Busy,
}

/// Too few of a quorum lock's nodes have voted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no majority of the lock's nodes has voted ({}); the command {}",
    cause.as_deref().unwrap_or("they are slow, or too many have lost their data"),
    if *may_have_run { "may have run" } else { "did not run" }
)]
pub struct NoMajority {
    pub may_have_run: bool,
    /// How one of them failed.
    pub cause: Option<Arc<str>>,
}
