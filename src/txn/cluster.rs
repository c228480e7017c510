//! All that a transaction needs from the world.

use std::sync::Arc;
use std::time::Duration;

use super::part::Wire;
use super::target::NodeId;
use crate::error::Result;
use crate::resp::Reply;

pub trait Cluster {
    /// Resolves to the last reply. Requests for one node and database keep their order.
    async fn send(&self, node: NodeId, db: u32, wire: &Wire) -> Result<Reply>;

    /// Sends a request in database 0, whose reply nobody needs.
    fn post(&self, node: NodeId, request: &[u8]);

    /// Resolves when nothing that any worker let in before the call can still run on the node.
    async fn drain(&self, node: NodeId) -> Result<()>;

    /// `None` if the ring no longer has it.
    fn name(&self, node: NodeId) -> Option<Arc<str>>;

    /// Fails if the node is known to be down.
    fn check_up(&self, node: NodeId) -> Result<()>;

    fn speaks_resp3(&self) -> bool;

    async fn sleep(&self, time: Duration);

    /// Milliseconds since 1970. Only operators go by it.
    fn unix_millis(&self) -> u64;

    fn random(&self) -> u64;
}
