//! Keeping one key from crowding the others off its node.
//!
//! A key that recurs among slow replies gets a `lane` on every worker, which times its commands on the node
//! and, once the key is shielded, makes them wait in a `queue` for their turn.

mod lane;
mod lanes;
mod queue;

pub use lanes::Lanes;
pub use queue::Outbound;
