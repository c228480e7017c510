//! The keys that the proxy keeps for itself on a node.
//!
//! Each belongs to its node whatever the ring says, so none is copied or cleaned. Clients do not see them, and a flush
//! may remove them. Their names are a storage format.

/// How each of them starts.
pub const PREFIX: &[u8] = b"__ringway:";

/// The epoch and placement of the last change. In database 0.
pub const TOPOLOGY: &str = "__ringway:topology";
/// The last fence that the node gave out, in decimal. In database 0, whichever database a lock is in.
pub const FENCE: &str = "__ringway:fence";
/// A hash of the quorum locks that the node votes on, and of its term. In database 0, whichever database a lock is in.
pub const QUORUM: &str = "__ringway:quorum";
/// A hash of the records of the transactions that are under way. In database 0.
pub const TRANSACTIONS: &[u8] = b"__ringway:txn";
/// A hash of the values that release 0.1 left on their way to another node. In their own database.
pub const JOURNAL: &[u8] = b"__ringway:journal";

/// A hash of the bodies of scripts, by their digests, and of which have left their token. In database 0.
pub const SCRIPTS: &[u8] = b"__ringway:scripts";

/// Written and removed by the checks before a change.
pub const PROBE: &[u8] = b"__ringway:probe";
/// Written and removed so that `WAIT` has a write to wait for.
pub const WAIT: &[u8] = b"__ringway:wait";

/// Those that can outlast a command.
pub const LASTING: [&[u8]; 6] =
    [TRANSACTIONS, JOURNAL, SCRIPTS, FENCE.as_bytes(), QUORUM.as_bytes(), TOPOLOGY.as_bytes()];

pub fn contains(key: &[u8]) -> bool {
    key.starts_with(PREFIX)
}
