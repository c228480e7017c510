//! twemproxy 0.5's placement, quirks included.
//!
//! Its 32-bit hashes become the top bits of 128-bit positions. A point has its low bits set and a token has them clear,
//! so the circle's "first point greater than" is twemproxy's "greater than or equal to".

use super::circle::Point;
use super::{KeyHash, hash};

/// The points of a node of average weight.
pub const POINTS_PER_NODE: u32 = 160;
const POINTS_PER_DIGEST: u32 = 4;
const LOW_BITS: u32 = 96;

pub fn points(nodes: &[(&str, u32)]) -> Vec<Point> {
    let total_weight: u64 = nodes.iter().map(|&(_, weight)| u64::from(weight)).sum();
    // Two 32-bit points can collide. twemproxy then prefers the shorter name, and next the lower one.
    let mut by_precedence: Vec<_> = (0..).zip(nodes).collect();
    by_precedence.sort_by_key(|&(_, &(name, _))| (name.len(), name));

    let mut points = Vec::new();
    for (node, &(name, weight)) in by_precedence {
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

#[inline]
pub fn position(key_hash: KeyHash, token: &[u8]) -> u128 {
    let hash = match key_hash {
        _ if token.is_empty() => 0,
        KeyHash::Fnv1a64 => fnv1a_64(token),
        KeyHash::Md5 => ((hash::md5(token) >> LOW_BITS) as u32).swap_bytes(),
    };
    u128::from(hash) << LOW_BITS
}

/// The rounding of each 32-bit step is part of the format: equal weights give 39 digests, not 40, in some fleet sizes.
fn digests(weight: u32, total_weight: u64, nodes: usize) -> u32 {
    let share = weight as f32 / total_weight as f32;
    (share * POINTS_PER_NODE as f32 / POINTS_PER_DIGEST as f32 * nodes as f32).floor() as u32
}

/// twemproxy truncates FNV's 64-bit constants to 32 bits, and on x86 reads bytes as signed.
fn fnv1a_64(token: &[u8]) -> u32 {
    token.iter().fold(0x8422_2325, |hash, &byte| (hash ^ byte as i8 as u32).wrapping_mul(0x1b3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_hashes_are_those_of_twemproxy() {
        assert_eq!(position(KeyHash::Fnv1a64, b"apple") >> LOW_BITS, 1_488_911_807);
        assert_eq!(position(KeyHash::Md5, b"apple") >> LOW_BITS, 3_195_025_439);
        assert_eq!(position(KeyHash::Md5, b""), 0);
    }

    #[test]
    fn float_rounding_costs_a_digest_in_some_fleet_sizes() {
        for (nodes, expected) in [(3, 40), (24, 40), (25, 39), (47, 39), (50, 39), (100, 39)] {
            assert_eq!(digests(1, nodes as u64, nodes), expected, "{nodes} nodes");
        }
    }
}
