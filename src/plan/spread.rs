//! How a command's keys lie on the ring.

use super::rules::{CrossNode, Rules};
use crate::command::Command;
use crate::error::{Error, Result};
use crate::ring::Ring;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    Keyless,
    /// One token, on this node.
    Token(usize),
    /// Several tokens that happen to share a node.
    Node(usize),
    Nodes,
}

impl Spread {
    /// Each key comes with its database.
    pub fn of<'a>(ring: &'a Ring, keys: impl IntoIterator<Item = (u32, &'a [u8])>) -> Self {
        let mut tokens = keys.into_iter().map(|(db, key)| ring.token(db, key));
        let Some(first) = tokens.next() else { return Self::Keyless };
        let node = ring.owner(first);
        let mut spread = Self::Token(node);
        for token in tokens.filter(|token| *token != first) {
            if ring.owner(token) != node {
                return Self::Nodes;
            }
            spread = Self::Node(node);
        }
        spread
    }

    pub fn of_command(ring: &Ring, command: Command) -> Self {
        Self::of(ring, command.keys().map(|key| (command.db, key)))
    }

    pub fn node(self) -> Option<usize> {
        match self {
            Self::Token(node) | Self::Node(node) => Some(node),
            Self::Keyless | Self::Nodes => None,
        }
    }

    pub fn has_several_tokens(self) -> bool {
        matches!(self, Self::Node(_) | Self::Nodes)
    }

    /// Under `cross_node: strict` nothing works by luck, so several tokens are refused even on one node.
    pub(super) fn check_strict(self, command: &'static str, rules: &Rules) -> Result<()> {
        let is_refused = rules.cross_node == CrossNode::Strict && self.has_several_tokens();
        if is_refused { Err(Error::Strict { command }) } else { Ok(()) }
    }
}
