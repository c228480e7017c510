//! Scripts and functions: finding their bodies, and running them on a node or in the proxy.

mod calls;
mod in_proxy;
mod journal;
pub mod lookup;
pub mod on_node;
pub mod store;
mod turns;
pub mod upkeep;

pub use in_proxy::{InProxy, Probation, Witnesses};
pub use journal::{ITEM_BITS, Past};
pub use on_node::run;
pub use turns::{ScriptTurn, Turns};
