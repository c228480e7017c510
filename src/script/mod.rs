//! Lua scripts and functions: which keys they touch, keeping them to those on a node, and running them in the proxy.
//!
//! `syntax` reads a script, and `analysis` finds its keys. From those, `extent` tells what one call needs. `guard`
//! rewrites a script whose keys are unknown so that its node keeps it inside one token, and `engine` runs one whose
//! keys are on several nodes. Nothing here talks to a node.

mod analysis;
mod catalogue;
mod digest;
mod engine;
mod entry;
mod extent;
mod guard;
mod params;
mod reach;
mod shebang;
mod syntax;
#[cfg(test)]
mod tests;

pub use catalogue::Catalogue;
pub use digest::Digest;
pub use engine::{Dialect, Engine, Invocation, Kill, Limits, read_number};
pub use entry::Script;
pub use extent::{Extent, signs};
pub use guard::{Guard, Scope, Trip};
pub use params::Params;
pub use reach::takes_no_memory;
pub use shebang::ScriptFlags;
