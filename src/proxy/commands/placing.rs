//! Whether a command's keys are on one node, and what `cross_node` says if they are not.

use crate::config::CrossNode;
use crate::proxy::action::Outcome;
use crate::proxy::audit;
use crate::proxy::call::Call;
use crate::proxy::stats::Event;
use crate::resp::Value;

pub const REMEDY: &str = "give the keys one hash tag, as in {user:7}:cart, or put them in a group with PROXY GROUP";

/// How a set of tokens lies on the ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    /// At most one token, on this node.
    Token(usize),
    /// Several tokens that happen to share a node.
    Node(usize),
    Nodes,
}

impl Spread {
    pub fn of<'a>(call: Call, mut tokens: impl Iterator<Item = &'a [u8]>) -> Self {
        let Some(first) = tokens.next() else { return Self::Token(call.routes.any_node()) };
        let node = call.routes.ring().owner(first);
        let mut spread = Self::Token(node);
        for token in tokens.filter(|token| *token != first) {
            if call.routes.ring().owner(token) != node {
                return Self::Nodes;
            }
            spread = Self::Node(node);
        }
        spread
    }

    pub fn of_keys(call: Call) -> Self {
        Self::of(call, call.keys().map(|key| call.token(key)))
    }

    pub fn node(self) -> Option<usize> {
        match self {
            Self::Token(node) | Self::Node(node) => Some(node),
            Self::Nodes => None,
        }
    }
}

/// The node of a command that only one node can run.
pub fn one_node(call: Call) -> Outcome<usize> {
    judge(call, Spread::of_keys(call), false)?.ok_or_else(|| cross_slot(call, "it cannot be split"))
}

/// The node of a command's keys, or `None` if it is to be run across nodes.
pub fn place(call: Call) -> Outcome<Option<usize>> {
    judge(call, Spread::of_keys(call), true)
}

/// The same for a command whose spread the caller has worked out.
pub fn judge(call: Call, spread: Spread, can_split: bool) -> Outcome<Option<usize>> {
    if let Spread::Token(node) = spread {
        return Ok(Some(node));
    }
    let splits = spread == Spread::Nodes && can_split && !is_strict(call);
    note(call, splits);
    if is_strict(call) {
        return Err(strictly_refused(call.spec.name));
    }
    if splits && call.queued {
        return Err(cross_slot(call, "inside MULTI it cannot be split"));
    }
    Ok(spread.node())
}

/// Counts a command whose keys share no token. One in a transaction is counted with that.
pub fn note(call: Call, split: bool) {
    if !call.queued {
        audit::record(call.worker(), call.spec.name, call.db(), call.keys(), split);
        call.worker().counters.add(Event::Split, usize::from(split));
    }
}

pub fn is_strict(call: Call) -> bool {
    call.worker().settings().config.cross_node == CrossNode::Strict
}

pub fn strictly_refused(command: &str) -> Value {
    Value::error(format!("CROSSSLOT the keys of '{command}' share no token, and cross_node is strict; {REMEDY}"))
}

pub fn cross_slot(call: Call, why: &str) -> Value {
    Value::error(format!("CROSSSLOT the keys of '{}' are on several nodes, and {why}; {REMEDY}", call.spec.name))
}
