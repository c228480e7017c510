//! Why work on the nodes could not go on. A `cause` is in the words of the node or the operating system.

use super::key::Key;

const STRAYS: &str = "holds stray keys, which the ring does not place there, such as";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It may come back.
    #[error("node {node} cannot be reached: {cause}")]
    Unreachable { node: String, cause: String },
    /// What has been copied can no longer be trusted, but a fresh copy may do.
    #[error("node {0} {1}")]
    Disturbed(String, Disturbance),
    #[error("the proxy that ran the change stopped")]
    CoordinatorStopped,
    #[error("{0}, after {1} fresh starts of the copy")]
    TooManyRestarts(Box<Error>, u64),

    #[error("node {node} forbids {command}, which a change needs: {cause}")]
    Forbidden { node: String, command: String, cause: String },
    #[error("node {node} refused {command}: {cause}")]
    Refused { node: String, command: String, cause: String },
    #[error("node {node} gave {command} a reply of an unknown shape")]
    BadReply { node: String, command: &'static str },
    #[error("node {node} is out of memory ({cause}); raise its maxmemory")]
    OutOfMemory { node: String, cause: String },
    #[error("node {0} evicted keys for lack of memory; raise its maxmemory")]
    Evicted(String),
    #[error(
        "node {node} is also used by another ringway, from {address}, that does not share this state; stop it for the \
         change, or keep the state of both in etcd"
    )]
    OtherProxy { node: String, address: String },
    #[error("the addresses of nodes {0} and {1} lead to the same server")]
    SameServer(String, String),
    #[error("the server at the address of node {0} holds the keys of other nodes")]
    OtherData(String),
    #[error("a key moves to node {0}, which was not checked as a target")]
    UncheckedTarget(String),

    #[error(
        "node {node} {STRAYS} {key}; PROXY REPAIR moves them to their owners. One that its owner has too is yours to \
         rename or delete on the node"
    )]
    Stray { node: String, key: Key },
    #[error("node {node} {STRAYS} {key}; empty it before it joins")]
    NotEmpty { node: String, key: Key },
    #[error(
        "node {node} still has keys that an earlier change left behind, such as {key}. They are not served, and are in \
         the way; FORCE deletes them"
    )]
    Leftover { node: String, key: Key },

    #[error("copying key {0}: {1}")]
    Copying(Key, Box<Error>),
    #[error("key {key} is too big for node {node}; raise proto-max-bulk-len and client-query-buffer-limit there")]
    TooBigForTarget { key: Key, node: String },
    #[error("key {key} is too big to copy: it can only be dumped whole, and takes {bytes} bytes")]
    TooBigToDump { key: Key, bytes: u64 },
    #[error("key {key} has {what}, which node {node} cannot take; use a server that can")]
    Unsupported { key: Key, what: Unsupported, node: String },
    #[error(
        "key {0} is a time series with a compaction rule, which no copy keeps; remove its rules with TS.DELETERULE, and \
         create them again afterwards"
    )]
    CompactionRule(Key),
    #[error(
        "key {0} keeps changing though the proxy makes its writers wait; stop what writes to its node directly, and \
         allow MONITOR there"
    )]
    NeverSettles(Key),
    #[error(
        "node {0} forbids MONITOR, without which a BITFIELD whose every write overflows can create or lengthen a key \
         unseen; allow it, or add FORCE to risk those zero bytes"
    )]
    UnseenBitfield(String),
    #[error("node {0} has too many moving streams; move less of the ring at once")]
    TooManyStreams(String),

    #[error("the client that asked for the backup has stopped reading it")]
    BackupNotRead,
    #[error("the fleet is not empty: node {node} has key {key}. Restore into new nodes, or FLUSHALL first")]
    FleetHasKeys { node: String, key: Key },
    #[error("the fleet is not empty: node {0} has function libraries. Restore into new nodes, or FUNCTION FLUSH first")]
    FleetHasLibraries(String),

    #[error("the server at the new address of node {0} {1}")]
    NotTheNode(String, Mismatch),
}

/// What happened to a node behind a copy's back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Disturbance {
    #[error("was restarted or replaced")]
    Restarted,
    #[error("is no longer a primary")]
    Demoted,
    #[error("has failed over")]
    FailedOver,
    #[error("had its statistics reset, which could hide a flush")]
    StatisticsReset,
    #[error("was flushed, or had databases swapped")]
    Flushed,
    #[error("has keys that change faster than they can be copied")]
    TooBusy,
    #[error("lost data, by a restart, a failover or a flush")]
    LostData,
}

/// What a key has that some servers cannot hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("field TTLs")]
    FieldTtls,
    #[error("entries that XNACK released")]
    ReleasedEntries,
    #[error("the ids or settings of idempotent producers")]
    IdempotentProducers,
    #[error("a value of type {0} in its source's DUMP format")]
    DumpOf(String),
}

/// Why a server cannot take a node's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("is a replica, but not one that is connected to the node; a node must be a primary")]
    OtherReplica,
    #[error("is a replica that Sentinel would demote again; use SENTINEL FAILOVER")]
    UnderSentinel,
    #[error("lacks the node's data. Make it a replica of the node and try again, or add FORCE to lose that data")]
    LacksData,
    #[error(
        "lacks what was written to the node since it was promoted. Make it a replica again, and REPOINT promotes it; \
         or add FORCE to lose those writes"
    )]
    PromotedEarly,
    #[error("is empty, so it lacks the node's data; add FORCE if that is gone for good")]
    Empty,
    #[error("lacks the node's data, and holds that of others; add FORCE to go ahead anyway")]
    OtherData,
}

impl Error {
    /// The node that may come back, if that is all that is wrong.
    pub fn unreachable_node(&self) -> Option<&str> {
        if let Self::Unreachable { node, .. } = self { Some(node) } else { None }
    }

    /// Whether another attempt would end the same way.
    pub fn is_fatal(&self) -> bool {
        !matches!(self, Self::Unreachable { .. } | Self::Disturbed(..))
    }

    /// Whether other keys may well be copied without it.
    pub fn is_about_one_key(&self) -> bool {
        matches!(
            self,
            Self::TooBigForTarget { .. }
                | Self::TooBigToDump { .. }
                | Self::Unsupported { .. }
                | Self::CompactionRule(_)
        )
    }

    /// Names the key, unless the trouble is the node's and may pass.
    pub fn copying(self, key: &Key) -> Self {
        if self.is_fatal() { Self::Copying(key.clone(), Box::new(self)) } else { self }
    }

    /// The error that a node's error reply to `command` stands for.
    pub fn of_reply(node: &str, command: &str, reply: &[u8]) -> Self {
        let (node, command, cause) = (node.to_owned(), command.to_owned(), String::from_utf8_lossy(reply).into_owned());
        match cause.split(' ').next() {
            Some("LOADING" | "BUSY" | "MASTERDOWN" | "READONLY" | "NOREPLICAS") => Self::Unreachable { node, cause },
            Some("OOM") => Self::OutOfMemory { node, cause },
            Some("NOPERM") => Self::Forbidden { node, command, cause },
            // The node's text would quote the arguments, which may be a client's data.
            _ if cause.starts_with("ERR unknown command") => {
                Self::Forbidden { node, command, cause: "it is unknown there".into() }
            }
            _ => Self::Refused { node, command, cause },
        }
    }
}
