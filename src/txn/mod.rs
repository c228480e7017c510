//! Work across nodes as one atomic, isolated step. Nothing here opens a socket or reads a clock: it is all fed through
//! [`Cluster`] and [`PeerLink`], by the workers or by the simulation.
//!
//! | Part | Its job |
//! |---|---|
//! | `marks` | the table that all workers share: `queue` orders who may touch a key, and `filter` spares the others a lock |
//! | `transaction` | marks its keys, stores a `record` of each `part` on its node, and then applies them |
//! | `recovery` | finishes or drops a transaction whose owner could not |
//! | `presence`, `attendant` | the other proxies on a node: exchanging marks with them, and cutting off one that is silent |

mod attendant;
mod cases;
mod claim;
mod cluster;
mod codec;
mod filter;
mod marks;
mod message;
mod part;
mod presence;
mod queue;
mod record;
mod recovery;
#[cfg(test)]
mod simulation;
mod table;
mod target;
mod transaction;

pub use attendant::{DATA_LINK, PEER_LINK, PeerLink, attend};
pub use cases::{InDoubt, Verdict};
pub use claim::Claim;
pub use cluster::Cluster;
pub use codec::{Reader, Writer};
pub use marks::Marks;
pub use part::{Keep, Part, Wire};
pub use recovery::{Resumption, Settled, recover};
pub use target::{MAX_TARGETS, NodeId, Scope, Target};
pub use transaction::{Step, Subject, Transaction, run};
