//! Connections to nodes: links for clients' commands, control connections, and health.
//!
//! A [`Link`] belongs to one worker and pipelines whatever is sent on it. Whether it is shared by all of the
//! worker's clients, lent to one, or listening for pushes is up to its [`Owner`].

mod control;
mod driver;
mod error;
mod handshake;
mod link;
mod monitor;
mod pipeline;
pub mod reply_wait;
pub mod sentinel;
mod upstream;

pub use control::{Control, ControlError};
pub use error::LinkError;
pub use handshake::Handshake;
pub use link::{Link, Owner, Purpose};
pub use monitor::{Facts, monitor};
pub use pipeline::ABORTED_BECAUSE;
pub use upstream::{Connector, Upstream};
