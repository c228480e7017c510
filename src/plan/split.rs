//! Commands that treat each of their keys alone, and so can be cut up by node: MGET, MSET, DEL and their like.

use smallvec::{SmallVec, smallvec};

use super::merge::{KeyOrder, Merge};
use super::rules::Rules;
use super::spread::Spread;
use super::{Part, PerNode, Plan, Planned};
use crate::command::{Command, Split};
use crate::error::Usage;
use crate::resp::write;
use crate::ring::LANES;
use crate::topology::Topology;

/// A command's keys, sorted by node.
pub struct Shares {
    /// Each node with the number of its keys.
    nodes: PerNode<(usize, usize)>,
    order: KeyOrder,
}

impl Shares {
    pub fn of(command: Command, topology: &Topology) -> Self {
        let mut keys = command.keys();
        let mut shares = Self { nodes: PerNode::new(), order: SmallVec::with_capacity(keys.len()) };
        let mut places: PerNode<_> = smallvec![None; topology.nodes().len()];
        while let count @ 1.. = keys.len().min(LANES) {
            let several: [_; LANES] = std::array::from_fn(|_| keys.next().unwrap_or_default());
            for &node in &topology.ring().locate_several(command.db, &several[..count])[..count] {
                let place = *places[node].get_or_insert_with(|| {
                    shares.nodes.push((node, 0));
                    shares.nodes.len() as u32 - 1
                });
                shares.nodes[place as usize].1 += 1;
                shares.order.push(place);
            }
        }
        shares
    }

    /// For each node, `name` with that node's keys, each of which brings `width` arguments.
    pub fn parts(&self, command: Command, name: &[u8], width: usize) -> Vec<Part> {
        self.framed(command, width, |bytes, keys| {
            write::array(bytes, 1 + keys * width);
            write::bulk(bytes, name);
        })
    }

    /// The same where `head`, given a node's number of keys, writes what comes before them.
    pub fn framed(&self, command: Command, width: usize, head: impl Fn(&mut Vec<u8>, usize)) -> Vec<Part> {
        let start = |&(node, keys): &(usize, usize)| {
            let mut bytes = Vec::with_capacity(32 + command.request.bytes().len() * keys / self.order.len());
            head(&mut bytes, keys);
            Part::new(node, bytes)
        };
        let mut parts: Vec<_> = self.nodes.iter().map(start).collect();
        for (index, &place) in command.spec.keys(command.request).zip(&self.order) {
            parts[place as usize].requests.extend_from_slice(command.request.wire(index, width));
        }
        parts
    }
}

pub fn plan(command: Command, split: Split, rules: &Rules) -> Planned {
    let ring = rules.ring();
    if split == Split::Mset && command.request.len().is_multiple_of(2) {
        return Planned { plan: Err(Usage::Arity(command.spec.name).into()), spread: Spread::Keyless };
    }
    if command.request.len() == 2 {
        let node = ring.locate(command.db, command.arg(1));
        return Planned { plan: Ok(Plan::Forward(node)), spread: Spread::Token(node) };
    }
    let shares = Shares::of(command, rules.topology);
    if let [(node, _)] = shares.nodes[..] {
        let token = ring.token(command.db, command.arg(1));
        let is_one_token = command.keys().all(|key| ring.token(command.db, key) == token);
        let spread = if is_one_token { Spread::Token(node) } else { Spread::Node(node) };
        return Planned { plan: Ok(Plan::Forward(node)), spread };
    }
    let parts = shares.parts(command, command.arg(0), if split == Split::Mset { 2 } else { 1 });
    let merge = match split {
        Split::Mget => Merge::Interleave(shares.order),
        Split::Mset => Merge::Ok,
        Split::Sum => Merge::Sum,
    };
    Planned { plan: Ok(Plan::Scatter { parts, merge }), spread: Spread::Nodes }
}
