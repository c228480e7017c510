//! twemproxy 0.5's `ketama`, quirks included.
//!
//! Its 32-bit hashes become the top bits of 128-bit positions. A point has its low bits set and a token has them clear,
//! so the circle's "first point greater than" is twemproxy's "greater than or equal to".

use super::circle::Point;
use super::hash;

/// The points of a node of average weight.
pub const POINTS_PER_NODE: u32 = 160;
const POINTS_PER_DIGEST: u32 = 4;
const LOW_BITS: u32 = 96;

pub fn points(nodes: &[(&str, u32)]) -> Vec<Point> {
    let total_weight: u64 = nodes.iter().map(|&(_, weight)| u64::from(weight)).sum();
    let mut points = Vec::new();
    // Two 32-bit points can collide, and the earlier node then wins.
    for (node, name, weight) in in_twemproxys_order(nodes) {
        for i in 0..digests(weight, total_weight, nodes.len()) {
            let digest = hash::md5(format!("{name}-{i}").as_bytes()).to_be_bytes();
            points.extend(digest.as_chunks().0.iter().map(|&word| Point {
                position: u128::from(u32::from_le_bytes(word)) << LOW_BITS | ((1 << LOW_BITS) - 1),
                node,
            }));
        }
    }
    points
}

/// Each node's index, name and weight. twemproxy sorts its servers: the shorter name first, and then the lower one.
pub fn in_twemproxys_order<'a>(nodes: &[(&'a str, u32)]) -> Vec<(u32, &'a str, u32)> {
    let mut nodes: Vec<_> = (0..).zip(nodes).map(|(node, &(name, weight))| (node, name, weight)).collect();
    nodes.sort_by_key(|&(_, name, _)| (name.len(), name));
    nodes
}

#[inline]
pub fn position(hash: u32) -> u128 {
    u128::from(hash) << LOW_BITS
}

/// The rounding of each 32-bit step is part of the format: equal weights give 39 digests, not 40, in some fleet sizes.
fn digests(weight: u32, total_weight: u64, nodes: usize) -> u32 {
    let share = weight as f32 / total_weight as f32;
    (share * POINTS_PER_NODE as f32 / POINTS_PER_DIGEST as f32 * nodes as f32).floor() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_rounding_costs_a_digest_in_some_fleet_sizes() {
        for (nodes, expected) in [(3, 40), (24, 40), (25, 39), (47, 39), (50, 39), (100, 39)] {
            assert_eq!(digests(1, nodes as u64, nodes), expected, "{nodes} nodes");
        }
    }
}
