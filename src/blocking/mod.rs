//! What all waiting commands share: a deadline, the ways to be interrupted, and waiting on a dedicated link.

mod on_node;
mod wait;

pub use on_node::block_on_node;
pub use wait::Wait;
