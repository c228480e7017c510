//! Connections to nodes: links for clients' commands, control connections, and health.
//!
//! A [`Link`] belongs to one worker and pipelines whatever is sent on it. Whether it is shared by all of the
//! worker's clients, lent to one, or listening for pushes is up to its [`Owner`].

mod abandoned;
mod callback;
mod checks;
mod clock;
mod connector;
mod control;
mod facts;
mod feed;
mod fleet;
mod handshake;
mod incarnation;
mod info;
mod link;
mod monitor;
mod node_info;
mod pool;
mod replica_probe;
mod replicas;
mod roster;
pub mod sentinel;
mod survey;
mod tally;
pub mod tuning;
mod upstream;

pub use callback::{Callback, Callbacks, SideLink, reply_channel, success};
pub use checks::{Evidence, Expectation, SampledKey, Unfit};
pub use clock::Clock;
pub use connector::Connector;
pub use control::{Control, ControlError};
pub use facts::Facts;
pub use feed::{Feed, Listener, Refusal};
pub use fleet::{Fleet, Knowledge, Placement};
pub use handshake::Handshake;
pub use incarnation::Incarnation;
pub use info::{Info, InfoSection};
pub use link::{Link, Owner, Purpose, Sponsor, pace};
pub use node_info::{Eviction, History, NodeInfo};
pub use pool::{Allowance, Loan, Pool};
pub use replicas::{ReplicaStatus, Replicas};
pub use roster::Roster;
pub use survey::Survey;
pub use tally::Tally;
pub use upstream::{Upstream, Usage};
