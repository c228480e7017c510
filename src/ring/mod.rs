//! Placement: which node holds a key.
//!
//! A key maps to a *token* (its database, its group, its hash tag or itself), and a token maps to a node by consistent
//! hashing. Keys with one token always live together. Placement is a storage format and never changes between releases.
//!
//! ```
//! use ringway::ring::{Ring, Settings};
//!
//! let ring = Ring::new(&Settings::default(), [("a", 1), ("b", 1), ("c", 2)])?;
//! assert_eq!(ring.token(0, b"cart:{42}:items"), b"42");
//! assert_eq!(ring.locate(0, b"cart:{42}:items"), ring.locate(0, b"user:{42}"));
//! # Ok::<(), ringway::ring::Error>(())
//! ```

mod circle;
mod hash;
mod ketama;
mod key_hashes;
mod lanes;
mod modula;
mod settings;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::BTreeSet;

use circle::{Circle, Point};
pub(crate) use lanes::LANES;
use modula::Slots;
pub use settings::{Hash, KeyHash, Settings};
use tokens::Tokens;

/// The most points that one ring may have, over all its nodes.
pub const MAX_POINTS: u64 = 2_000_000;

/// An immutable placement of keys on nodes. Lookups do not allocate.
#[derive(Clone, Debug)]
pub struct Ring {
    hash: Hash,
    key_hash: KeyHash,
    tokens: Tokens,
    circle: Circle,
    slots: Slots,
    nodes: usize,
}

/// Why a ring could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The list of nodes is empty.
    #[error("a ring needs at least one node")]
    NoNodes,
    /// Two nodes have this name.
    #[error("two nodes are named {0:?}; give each a name of its own")]
    DuplicateName(String),
    /// This node has a weight of zero.
    #[error("node {0:?} has weight 0; a weight is 1 or more")]
    ZeroWeight(String),
    /// `vnodes` is zero.
    #[error("vnodes is 0; it must be 1 or more")]
    ZeroVnodes,
    /// The ring would have this many points, which is over [`MAX_POINTS`].
    #[error("the ring would have {0} points, and the most is {MAX_POINTS}; lower vnodes or the weights")]
    TooManyPoints(u64),
    /// The hash tag is neither empty nor two bytes.
    #[error("a hash tag is two ASCII characters, such as \"{{}}\", or \"\" for none")]
    BadHashTag,
}

impl Ring {
    /// Builds the ring of these nodes, each a name and a weight. Their order has no effect on placement; lookups
    /// return indexes into it.
    pub fn new<'a>(settings: &Settings, nodes: impl IntoIterator<Item = (&'a str, u32)>) -> Result<Ring, Error> {
        let nodes: Vec<_> = nodes.into_iter().collect();
        validate(settings, &nodes)?;
        let tokens = Tokens::new(settings)?;
        let slots = Slots::new(&nodes);
        let points = match settings.hash {
            Hash::Md5 => virtual_nodes(&nodes, settings.vnodes, hash::md5),
            Hash::Xxh3 => virtual_nodes(&nodes, settings.vnodes, hash::xxh3),
            Hash::Ketama => ketama::points(&nodes),
            Hash::Modula => slots.points(&nodes),
        };
        let circle = Circle::new(points).ok_or(Error::NoNodes)?;
        Ok(Ring { hash: settings.hash, key_hash: settings.key_hash, tokens, circle, slots, nodes: nodes.len() })
    }

    /// The bytes that decide where `key` lives: `db:N` in a whole database, else `group:NAME` for the first group by
    /// name that matches, else the key's hash tag, else the key.
    #[inline]
    pub fn token<'a>(&'a self, db: u32, key: &'a [u8]) -> &'a [u8] {
        self.tokens.of(db, key)
    }

    /// The index of the node that owns `token`.
    #[inline]
    pub fn owner(&self, token: &[u8]) -> usize {
        if self.nodes == 1 { 0 } else { self.circle.owner(self.hash(token)) }
    }

    /// The distinct nodes from `token` onward, its owner first.
    pub(crate) fn successors(&self, token: &[u8]) -> impl Iterator<Item = usize> {
        let mut seen = BTreeSet::new();
        self.circle.onward(self.hash(token)).filter(move |&node| seen.insert(node)).take(self.nodes)
    }

    /// Where `token` falls on the ring, from 0 to 1, on the scale of [`arcs`](Ring::arcs).
    pub fn position(&self, token: &[u8]) -> f64 {
        self.hash(token) as f64 / u128::MAX as f64
    }

    /// The index of the node that owns the tokens with this [`hash`](Self::hash).
    pub(crate) fn owner_at(&self, hash: u128) -> usize {
        self.circle.owner(hash)
    }

    #[inline]
    pub(crate) fn hash(&self, token: &[u8]) -> u128 {
        match self.hash {
            Hash::Md5 => hash::md5(token),
            Hash::Xxh3 => hash::xxh3(token),
            Hash::Ketama => ketama::position(key_hashes::hash(self.key_hash, token)),
            Hash::Modula => self.slots.position(key_hashes::hash(self.key_hash, token)),
        }
    }

    /// The index of the node that holds `key` in database `db`.
    #[inline]
    pub fn locate(&self, db: u32, key: &[u8]) -> usize {
        self.owner(self.token(db, key))
    }

    /// [`Self::locate`] for up to [`LANES`] keys.
    pub(crate) fn locate_several(&self, db: u32, keys: &[&[u8]]) -> [usize; LANES] {
        let (mut tokens, mut nodes) = ([&[][..]; LANES], [0; LANES]);
        if self.nodes == 1 {
            return nodes;
        }
        // So few are quicker one by one.
        if self.hash != Hash::Md5 || keys.len() <= 2 {
            nodes.iter_mut().zip(keys).for_each(|(node, key)| *node = self.locate(db, key));
            return nodes;
        }
        tokens.iter_mut().zip(keys).for_each(|(token, key)| *token = self.tokens.of(db, key));
        let tokens = &tokens[..keys.len().min(LANES)];
        let digests = lanes::md5(tokens);
        for (lane, token) in tokens.iter().enumerate() {
            let fits = token.len() <= hash::ONE_BLOCK;
            nodes[lane] = if fits { self.circle.owner(digests.of(lane)) } else { self.owner(token) };
        }
        nodes
    }

    /// The index of the node that holds all of `db`, if it is a whole database.
    pub fn whole_database(&self, db: u32) -> Option<usize> {
        self.tokens.of_database(db).map(|token| self.owner(token))
    }

    /// The fraction of the hash space that each node owns. The fractions add up to 1.
    pub fn shares(&self) -> Vec<f64> {
        let mut shares = vec![0.0; self.nodes];
        for (node, length) in self.arcs() {
            shares[node] += length;
        }
        shares
    }

    /// The arcs of the ring in order from zero, each as its owner's index and its fraction of the hash space.
    pub fn arcs(&self) -> impl Iterator<Item = (usize, f64)> {
        self.circle.arcs()
    }
}

fn validate(settings: &Settings, nodes: &[(&str, u32)]) -> Result<(), Error> {
    let mut names = BTreeSet::new();
    for &(name, weight) in nodes {
        if !names.insert(name) {
            return Err(Error::DuplicateName(name.to_owned()));
        }
        if weight == 0 {
            return Err(Error::ZeroWeight(name.to_owned()));
        }
    }
    let points = match settings.hash {
        Hash::Ketama => nodes.len() as u64 * u64::from(ketama::POINTS_PER_NODE),
        Hash::Modula => nodes.len() as u64,
        _ if settings.vnodes == 0 => return Err(Error::ZeroVnodes),
        _ => nodes.iter().map(|&(_, weight)| u64::from(weight)).sum::<u64>().saturating_mul(settings.vnodes.into()),
    };
    if points > MAX_POINTS { Err(Error::TooManyPoints(points)) } else { Ok(()) }
}

fn virtual_nodes(nodes: &[(&str, u32)], vnodes: u32, hash: fn(&[u8]) -> u128) -> Vec<Point> {
    let mut points = Vec::new();
    for (node, &(name, weight)) in (0..).zip(nodes) {
        points.extend((0..vnodes * weight).map(|i| Point { position: hash(format!("{name}:{i}").as_bytes()), node }));
    }
    points
}
