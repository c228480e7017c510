//! Why a request got no reply.

use std::sync::Arc;

use crate::resp::{Protocol, Reply, Value};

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
    pub fn reply(&self) -> Reply {
        Reply::of(&self.clone().into(), Protocol::Resp2)
    }
}

impl From<LinkError> for Value {
    fn from(error: LinkError) -> Self {
        Self::error(error.to_string())
    }
}
