//! Why a request got no reply.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// The only kind that may be tried again.
    #[error("node {node} cannot be reached ({cause}); the command did not run")]
    NotSent { node: Arc<str>, cause: Arc<str> },
    #[error("node {node} did not reply ({cause}); the command may have run")]
    MaybeRan { node: Arc<str>, cause: Arc<str> },
}
