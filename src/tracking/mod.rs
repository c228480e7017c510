//! `CLIENT TRACKING`. A worker hears of every changed key from every node, and tells those of its clients that care.
//!
//! A key is noted when its read is sent, and an invalidation queues behind the replies still owed. So one that
//! overtakes the read's reply on its way from the node still reaches the client after it.

mod delivery;
pub mod options;
mod readers;
mod tracker;

pub use tracker::Tracker;
