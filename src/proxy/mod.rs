//! Serving clients.
//!
//! [`Proxy`] is what the whole process shares. Each `worker` is a thread with its own clients and its own links, so
//! a request never crosses threads. On a worker:
//!
//! - `connection` reads a client's bytes and writes its replies, which `outbox` keeps in order;
//! - `dispatch` takes a request past `access`, the `gate` and `hot`, and asks `commands` for its `action`;
//! - `routes` has the links to each node, and `waiter` takes what they read back to the `session`;
//! - `feed` listens to every node for pushes.

mod access;
mod action;
mod audit;
mod call;
mod commands;
mod connection;
mod cutover;
mod dispatch;
mod feed;
mod gate;
mod handle;
mod hot;
mod lineup;
mod outbox;
mod routes;
mod session;
mod stats;
#[cfg(test)]
mod tests;
mod upkeep;
mod waiter;
mod worker;

use crate::backend as fleet;
pub use handle::{Admin, AdminCall, Proxy};
pub use stats::{Event, Stats, Tally};
