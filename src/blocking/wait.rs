//! One client's wait.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::resp::Value;
use crate::session::{Blockage, Client, Ending};

/// Shows a client as blocked while it lives.
pub struct Wait<'a> {
    client: &'a Client,
    deadline: Option<Instant>,
    /// No attempt has come back empty yet.
    pub is_first: Cell<bool>,
    pub has_waited: Cell<bool>,
}

impl<'a> Wait<'a> {
    /// A timeout of zero is for ever.
    pub fn begin(client: &'a Client, timeout: Duration) -> Self {
        client.blockage.set(Blockage::Waiting);
        let deadline = Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero());
        Self { client, deadline, is_first: Cell::new(true), has_waited: Cell::new(false) }
    }

    /// `None` is for ever.
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub fn is_interrupted(&self) -> bool {
        self.client.hung_up.get() || self.client.draining.get() || self.client.blockage.get() != Blockage::Waiting
    }

    pub fn is_over(&self) -> bool {
        self.is_interrupted() || self.remaining() == Some(Duration::ZERO)
    }

    pub async fn interruption(&self) {
        self.client.until(|| self.is_interrupted()).await;
    }

    /// The reply to a wait that has ended without a result. A client that has left gets none, as on Redis.
    pub fn give_up(&self, nothing: Value) -> Result {
        match self.client.blockage.get() {
            Blockage::Failed => Err(Error::Unblocked),
            Blockage::Waiting if self.is_interrupted() => {
                self.client.end(Ending::AfterReplies);
                Ok(Value::Raw(Vec::new()))
            }
            _ => Ok(nothing),
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.client.blockage.take();
    }
}
