//! twemproxy 0.5's `modula`: a token goes to the slot that is its hash modulo the total weight.
//!
//! The slots are laid round the circle in order, so each node has one arc.

use super::circle::Point;
use super::ketama;

/// Each node has as many slots as its weight.
#[derive(Clone, Copy, Debug)]
pub struct Slots {
    count: u64,
    width: u128,
}

impl Slots {
    pub fn new(nodes: &[(&str, u32)]) -> Slots {
        let count = nodes.iter().map(|&(_, weight)| u64::from(weight)).sum::<u64>().max(1);
        Slots { count, width: u128::MAX / u128::from(count) }
    }

    /// A point at the end of each node's slots.
    pub fn points(self, nodes: &[(&str, u32)]) -> Vec<Point> {
        let ends = ketama::in_twemproxys_order(nodes).into_iter().scan(0, |end, (node, _, weight)| {
            *end += u128::from(weight) * self.width;
            Some(Point { position: *end, node })
        });
        ends.collect()
    }

    /// The middle of the slot.
    #[inline]
    pub fn position(self, hash: u32) -> u128 {
        u128::from(u64::from(hash) % self.count) * self.width + self.width / 2
    }
}
