//! The sorted points of a ring, indexed by their top bits.

/// With this many slots for each point, most slots contain no point and so name their owner outright.
const SLOTS_PER_POINT: usize = 16;
const MAX_SLOTS: usize = 1 << 20;
/// Marks a slot whose other bits are the index of its first point, not of a node.
const SEARCH: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub position: u128,
    pub node: u32,
}

/// A position belongs to the first point greater than it, wrapping round.
#[derive(Clone, Debug)]
pub struct Circle {
    /// Sorted, and never empty.
    points: Box<[Point]>,
    slots: Box<[u32]>,
    /// Turns the top 64 bits of a position into its slot.
    shift: u32,
}

impl Circle {
    /// `None` if there are no points. Of several points at one position, the first given wins.
    pub fn new(mut points: Vec<Point>) -> Option<Circle> {
        points.sort_by_key(|point| point.position);
        let first = points.first()?;
        let slot_count = (points.len() * SLOTS_PER_POINT).next_power_of_two().min(MAX_SLOTS);
        let shift = u64::BITS - slot_count.ilog2();
        let mut next = 0;
        let slots = (0..slot_count).map(|slot| {
            let start = next;
            while points.get(next).is_some_and(|point| slot_of(point.position, shift) == slot) {
                next += 1;
            }
            if next > start { SEARCH | start as u32 } else { points.get(next).unwrap_or(first).node }
        });
        Some(Circle { slots: slots.collect(), points: points.into(), shift })
    }

    #[inline]
    pub fn owner(&self, position: u128) -> usize {
        let slot = self.slots[slot_of(position, self.shift)];
        if slot & SEARCH == 0 {
            return slot as usize;
        }
        let candidates = &self.points[(slot & !SEARCH) as usize..];
        candidates.iter().find(|point| point.position > position).unwrap_or(&self.points[0]).node as usize
    }

    /// The node of each point, once round the circle from `position`.
    pub fn onward(&self, position: u128) -> impl Iterator<Item = usize> {
        let (before, after) = self.points.split_at(self.points.partition_point(|point| point.position <= position));
        after.iter().chain(before).map(|point| point.node as usize)
    }

    /// Each arc's owner and its fraction of the circle, from zero. The arc that wraps round comes in two parts.
    pub fn arcs(&self) -> impl Iterator<Item = (usize, f64)> {
        let top = Point { position: u128::MAX, ..self.points[0] };
        self.points.iter().copied().chain([top]).scan(0, |previous, point| {
            let length = point.position - std::mem::replace(previous, point.position);
            Some((point.node as usize, length as f64 / u128::MAX as f64))
        })
    }
}

#[inline]
fn slot_of(position: u128, shift: u32) -> usize {
    ((position >> 64) as u64 >> shift) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_agrees_with_a_plain_search_down_to_the_last_bit() {
        let mut rng = fastrand::Rng::with_seed(2);
        for count in [1, 2, 7, 450] {
            let mut positions: Vec<u128> = (0..count).map(|_| rng.u128(..)).collect();
            if count > 2 {
                positions.extend([0, 1 << 127, u128::MAX, positions[0] ^ 1]);
            }
            positions.sort();
            let points = (0..).zip(&positions).map(|(node, &position)| Point { position, node });
            let circle = Circle::new(points.collect()).unwrap();

            let edges = positions.iter().flat_map(|&at| [at.wrapping_sub(1), at, at.wrapping_add(1)]);
            for probe in edges.chain([0, u128::MAX]).chain((0..2_000).map(|_| rng.u128(..))) {
                assert_eq!(circle.owner(probe), positions.partition_point(|&at| at <= probe) % positions.len());
                assert_eq!(circle.onward(probe).next(), Some(circle.owner(probe)));
            }
        }
    }
}
