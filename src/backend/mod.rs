//! Connections to nodes: links for clients' commands, control connections, and health.
//!
//! A [`Link`] belongs to one worker and pipelines whatever is sent on it. Whether it is shared by all of the
//! worker's clients, lent to one, or listening for pushes is up to its [`Owner`].

mod abandoned;
mod checks;
mod connector;
mod control;
mod driver;
mod error;
mod facts;
mod fleet;
mod handshake;
mod incarnation;
mod info;
mod link;
mod monitor;
mod node_info;
mod pipeline;
pub mod reply_wait;
pub mod sentinel;
mod upstream;

pub use checks::{Evidence, Expectation, SampledKey, Unfit};
pub use connector::Connector;
pub use control::{Control, ControlError};
pub use error::LinkError;
pub use facts::Facts;
pub use fleet::{Fleet, Knowledge, Placement};
pub use handshake::Handshake;
pub use incarnation::Incarnation;
pub use info::Info;
pub use link::{Link, Owner, Purpose};
pub use node_info::{History, NodeInfo};
pub use pipeline::ABORTED_BECAUSE;
pub use upstream::Upstream;
