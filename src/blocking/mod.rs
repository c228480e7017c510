//! Clients that wait: their deadlines, their order, and the two places where they wait.
//!
//! One whose keys are on one node blocks there, on a dedicated link, until it is served or recalled. Any other stands in
//! a `line` in the proxy, and is woken by the nodes' invalidations.

mod alarms;
mod line;
mod on_node;
mod wait;

pub use alarms::Alarms;
pub use line::{Lines, Place};
pub use on_node::block_on_node;
pub use wait::Wait;
