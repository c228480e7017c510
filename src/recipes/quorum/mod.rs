//! Locks that a majority of several nodes must agree on.
//!
//! A lock is a register, kept by its *voters*: the first five distinct nodes from its token onward. Each command is one
//! instance of Paxos on it ([`propose()`]), and the ballot of a grant is its fence.
//!
//! Paxos needs a fixed set of voters that never forget. So votes count only within one *term*, and a node votes only
//! as the process, and for the ring, that its term began with. After a restart, a failover, a flush or a resize,
//! [`recover`] seals the nodes, gives each the locks that the others know of, and begins a new term.
//!
//! Neither touches a socket or a clock: both are handed [`Voters`]. The [`Keeper`] runs the recovery for a process.

mod keeper;
mod propose;
mod recover;
#[cfg(test)]
mod tests;
mod voters;

pub use keeper::Keeper;
pub use propose::{Decision, Operation, Proposal, QuorumError, propose};
pub use voters::Voters;
