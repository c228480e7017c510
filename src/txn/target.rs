//! What a mark covers.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Work with more keys than this marks their databases instead, which bounds the time spent on the table and the size
/// of what is stored and published.
pub const MAX_TARGETS: usize = 4096;

/// Stands for a node in every proxy and under every topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

impl NodeId {
    pub fn named(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }
}

/// Stands for a proxy under one link name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProxyId(pub u64);

impl ProxyId {
    pub fn named(link_name: &str) -> Self {
        Self(xxh3_64(link_name.as_bytes()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Key,
    /// All keys that share a hash tag or a group.
    Token,
    Database,
    Node,
    /// One transaction's record: the right to finish or drop it. It overlaps nothing else.
    Record,
}

/// Keys go by their hashes. A collision makes one command wait for another, and nothing worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub node: NodeId,
    pub db: u32,
    pub scope: Scope,
    pub writes: bool,
    pub token: u64,
    pub key: u64,
}

impl Target {
    const SIZE: usize = 30;

    pub fn key(node: NodeId, db: u32, token: &[u8], key: &[u8], writes: bool) -> Self {
        let hash = Self::hash(db, key);
        let token = if token.len() == key.len() && token == key { hash } else { Self::hash(db, token) };
        Self { node, db, scope: Scope::Key, writes, token, key: hash }
    }

    pub fn token(node: NodeId, db: u32, token: &[u8], writes: bool) -> Self {
        Self { node, db, scope: Scope::Token, writes, token: Self::hash(db, token), key: 0 }
    }

    pub fn database(node: NodeId, db: u32, writes: bool) -> Self {
        Self { node, db, scope: Scope::Database, writes, token: 0, key: 0 }
    }

    pub fn node(node: NodeId) -> Self {
        Self { node, db: 0, scope: Scope::Node, writes: true, token: 0, key: 0 }
    }

    pub(super) fn record(node: NodeId, transaction: u64) -> Self {
        Self { node, db: 0, scope: Scope::Record, writes: true, token: 0, key: transaction ^ node.0 }
    }

    #[inline]
    pub fn hash(db: u32, key: &[u8]) -> u64 {
        xxh3_64_with_seed(key, db.into())
    }

    /// Whether only a target with the same `key` or a wider one can overlap it.
    pub fn is_narrow(&self) -> bool {
        matches!(self.scope, Scope::Key | Scope::Record)
    }

    /// Whether they cover the same key, and one of them may change it.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlaps = match self.scope.max(other.scope) {
            Scope::Key | Scope::Record => self.scope == other.scope && self.key == other.key,
            Scope::Token => self.token == other.token,
            Scope::Database => self.db == other.db,
            Scope::Node => true,
        };
        overlaps && self.node == other.node && (self.writes || other.writes)
    }

    /// Replaces keys and tokens by their databases.
    pub fn widen_all(targets: &mut Vec<Self>) {
        targets.iter_mut().for_each(|target| *target = target.widened());
        Self::dedup(targets);
    }

    /// The table compares each target with all those of its key, so none may come many times.
    pub(super) fn dedup(targets: &mut Vec<Self>) {
        targets.sort_unstable();
        targets.dedup();
    }

    fn widened(self) -> Self {
        if self.scope < Scope::Database { Self::database(self.node, self.db, self.writes) } else { self }
    }

    pub(super) fn pack<'a>(targets: impl Iterator<Item = &'a Self>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(4 * Self::SIZE);
        for target in targets {
            [target.node.0, target.token, target.key].iter().for_each(|word| bytes.extend(word.to_le_bytes()));
            bytes.extend(target.db.to_le_bytes());
            bytes.extend([target.scope as u8, target.writes.into()]);
        }
        bytes
    }

    pub(super) fn unpack(bytes: &[u8]) -> Option<Vec<Self>> {
        const SCOPES: [Scope; 5] = [Scope::Key, Scope::Token, Scope::Database, Scope::Node, Scope::Record];
        let one = |bytes: &[u8]| {
            let word = |at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
            let (db, scope) =
                (u32::from_le_bytes(*bytes.get(24..)?.first_chunk()?), *SCOPES.get(usize::from(*bytes.get(28)?))?);
            Some(Self {
                node: NodeId(word(0)?),
                token: word(8)?,
                key: word(16)?,
                db,
                scope,
                writes: *bytes.get(29)? != 0,
            })
        };
        bytes.chunks(Self::SIZE).map(one).collect()
    }
}
