//! The unit of locking: every generation's share of the keys that hash together.

use super::clock::{Marks, Position};
use super::count::{larger, sum};
use super::generation::{Generation, Identity};
use super::{Count, Reading};

#[repr(C)]
pub struct Bucket<C, const G: usize> {
    /// The tracker's epoch when `marks` was copied.
    pub epoch: u64,
    /// The active generation comes first.
    pub generations: [Generation<C>; G],
    pub marks: Marks,
    /// What the dropped generations still have in the window, for clamps alone. It exists only when rotations come
    /// faster than the window moves.
    pub retired: Option<Box<Generation<C>>>,
}

impl<C: Count, const G: usize> Bucket<C, G> {
    pub fn new(name_bytes: u16) -> Self {
        let generations = std::array::from_fn(|_| Generation::new(name_bytes, 0));
        Bucket { epoch: 0, generations, marks: Marks::default(), retired: None }
    }

    /// Applies all that has happened since the bucket was last used.
    pub fn catch_up(&mut self, marks: Marks) {
        let before = std::mem::replace(&mut self.marks, marks);
        if marks.layout != before.layout {
            self.retired = None;
            self.layers().for_each(|generation| generation.restart_window(marks.slots));
        } else if marks.slot != before.slot {
            self.layers().for_each(|generation| generation.slide(marks.slot - before.slot));
        }
        if marks.decayed_bits != before.decayed_bits {
            self.layers().for_each(|generation| generation.decay(marks.decayed_bits - before.decayed_bits));
        }
        for _ in 0..(marks.generation - before.generation).min(G as u64) {
            self.rotate();
        }
        self.retired.take_if(|retired| retired.taken().all(|way| retired.count(way).weight() == 0));
    }

    fn rotate(&mut self) {
        self.generations.rotate_right(1);
        let dropped = &mut self.generations[0];
        for way in dropped.taken() {
            if dropped.has_window() && dropped.count(way).weight() > 0 {
                let retired = self.retired.get_or_insert_with(|| Box::new(Generation::new(0, self.marks.slots)));
                retired.move_in(&dropped.move_out(way));
            }
        }
        dropped.clear();
    }

    pub fn layers(&mut self) -> impl Iterator<Item = &mut Generation<C>> {
        self.generations.iter_mut().chain(self.retired.as_deref_mut())
    }

    /// The larger of `active` and the key's count in the older generations.
    #[inline]
    pub fn at_least(&self, active: C, hash: u64) -> C {
        self.generations[1..].iter().fold(active, |count, older| larger(count, older.count_of(hash)))
    }

    /// The count that a clamp compares with its limit, given the active generation's.
    #[inline]
    pub fn spent(&self, active: C, hash: u64) -> C {
        if G == 1 || !self.generations[0].has_window() {
            return self.at_least(active, hash);
        }
        let older = self.generations[1..].iter().chain(self.retired.as_deref());
        older.fold(active, |count, older| sum(count, older.count_of(hash)))
    }

    pub fn reading(&self, hash: u64, position: Position, merge: fn(C, C) -> C) -> Reading<C> {
        self.generations
            .iter()
            .filter_map(|generation| Some(generation.reading(generation.find(hash)?, position)))
            .fold(Reading::default(), |all, one| all.merge(one, merge))
    }

    /// Each key once, whichever generations hold it.
    pub fn keys(&self) -> impl Iterator<Item = (Identity, &[u8])> {
        self.generations.iter().enumerate().flat_map(move |(age, generation)| {
            let newer = &self.generations[..age];
            generation
                .taken()
                .map(|way| (generation.identity(way), generation.name(way)))
                .filter(move |(identity, _)| newer.iter().all(|newer| newer.find(identity.hash).is_none()))
        })
    }
}
