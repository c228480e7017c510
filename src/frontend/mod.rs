//! Serving clients.
//!
//! [`Proxy`] is what the rest of the program holds. Each `worker` is a thread with its own clients and its own links,
//! so a request never crosses threads. On a worker, `connection` reads a client's bytes and writes its replies, and
//! `dispatch` takes each request through its phases.

mod attendance;
mod bustle;
mod connection;
mod cutover;
mod dispatch;
mod memory;
mod proxy;
#[cfg(test)]
mod tests;
mod upkeep;
mod worker;

pub use proxy::Proxy;

pub use crate::backend::Tally;
pub use crate::exec::{Admin, AdminCall, Event, Stats};
