//! Who listens to which channel.
//!
//! A worker's [`Hub`] puts each subscriber in a `lane`, which subscribes on every node and hands each message to its
//! clients. Every node, because a script or a transaction publishes where it runs, and so does a keyspace
//! notification. The `census` counts the subscribers of all proxies.

mod census;
mod expiries;
mod hub;
mod lane;
pub mod notification;

pub use census::{Audience, Census, Count};
pub use hub::Hub;
