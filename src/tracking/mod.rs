//! `CLIENT TRACKING`. A worker hears of every changed key from every node, and tells those of its clients that care.
//!
//! A key is noted when its read is sent, and an invalidation queues behind the replies still owed. So one that
//! overtakes the read's reply on its way from the node still reaches the client after it.
//!
//! What the worker hears does not say who changed a key, or whether that came before a read in the same command. Where
//! that matters, the command runs in a `window`, and the node is the judge.

mod accesses;
mod delivery;
pub mod options;
mod prefixes;
mod readers;
mod tracker;
mod window;

pub use accesses::Accesses;
pub use tracker::Tracker;
pub use window::Window;
