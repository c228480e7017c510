//! Why a request got no reply.

use std::sync::Arc;

/// Its text is the error that the client gets.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    /// The only kind that may be tried again.
    #[error("NODEDOWN node {node} cannot be reached ({cause}); the command did not run")]
    NotSent { node: Arc<str>, cause: Arc<str> },
    #[error("UNCERTAIN node {node} did not reply ({cause}); the command may have run")]
    MaybeRan { node: Arc<str>, cause: Arc<str> },
}

impl LinkError {
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::MaybeRan { .. })
    }
}
