//! The keys and counts that one generation has in one bucket.

use super::clock::Position;
use super::count::{difference, sum};
use super::{Count, Names, Reading, WAYS, Ways};

/// What stands for a key in the table.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub hash: u64,
    /// Chooses the bucket.
    pub place: u32,
    /// The whole key's length, up to `u32::MAX`.
    pub len: u32,
}

#[derive(Clone, Copy, Default)]
struct Entry<C> {
    identity: Identity,
    long_term: C,
    /// The whole window. The current slot is not stored: it is this, less the history.
    recent: C,
}

/// An entry on its way to another bucket or generation.
pub struct Moved<C> {
    entry: Entry<C>,
    name: Vec<u8>,
    history: Vec<C>,
}

impl<C: Count> Moved<C> {
    pub fn place(&self) -> u32 {
        self.entry.identity.place
    }

    pub fn weights(&self) -> (u64, u64) {
        (self.entry.recent.weight(), self.entry.long_term.weight())
    }
}

/// In C's order, so that a touch of a known key reads two cache lines: the bucket's first, and its entry's.
#[repr(C)]
pub struct Generation<C> {
    ways: Ways,
    pub touches: u64,
    /// A bit for each place whose row of `history` is its own. The other rows stand for zeros, whatever they hold.
    aged: u16,
    /// Zero when there is no window.
    slots: u16,
    name_bytes: u16,
    /// The places in use, which a cap can lower.
    width: u8,
    names: Names<WAYS>,
    pub inserts: u64,
    pub evictions: u64,
    pub clamps: u64,
    pub sample_drops: u64,
    /// The closed slots of each place, newest first, allocated on first use.
    history: Box<[C]>,
    entries: [Entry<C>; WAYS],
    pub removes: u64,
}

impl<C: Count> Generation<C> {
    pub fn new(name_bytes: u16, slots: u16) -> Self {
        Generation {
            ways: Ways::default(),
            touches: 0,
            aged: 0,
            slots,
            name_bytes,
            width: WAYS as u8,
            names: Names::default(),
            inserts: 0,
            evictions: 0,
            clamps: 0,
            sample_drops: 0,
            history: Box::default(),
            entries: [Entry::default(); WAYS],
            removes: 0,
        }
    }

    /// The most that one generation of one bucket allocates.
    pub fn heap_bytes(name_bytes: u16, slots: u16) -> usize {
        WAYS * (usize::from(name_bytes) + usize::from(slots.saturating_sub(1)) * size_of::<C>())
    }

    #[inline]
    pub fn has_window(&self) -> bool {
        self.slots > 0
    }

    #[inline]
    pub fn find(&self, hash: u64) -> Option<usize> {
        self.ways.candidates(hash).find(|&way| self.entries[way].identity.hash == hash)
    }

    pub fn taken(&self) -> impl Iterator<Item = usize> + use<C> {
        self.ways.taken()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.ways.free(self.width.into()).is_some()
    }

    pub fn identity(&self, way: usize) -> Identity {
        self.entries[way].identity
    }

    pub fn name(&self, way: usize) -> &[u8] {
        self.names.get(way, self.entries[way].identity.len as usize)
    }

    #[inline]
    pub fn count(&self, way: usize) -> C {
        let entry = &self.entries[way];
        if self.has_window() { entry.recent } else { entry.long_term }
    }

    #[inline]
    pub fn count_of(&self, hash: u64) -> C {
        self.find(hash).map_or_else(C::default, |way| self.count(way))
    }

    pub fn reading(&self, way: usize, position: Position) -> Reading<C> {
        let age = self.row(way).iter().rposition(|slot| slot.weight() > 0).map_or(0, |index| index + 1);
        Reading { count: self.count(way), long_term: self.entries[way].long_term, span: position.since(age) }
    }

    #[inline]
    pub fn add(&mut self, way: usize, amount: C) -> C {
        let entry = &mut self.entries[way];
        entry.long_term = sum(entry.long_term, amount);
        entry.recent = sum(entry.recent, amount);
        self.ways.reward(way, amount.weight());
        self.count(way)
    }

    /// A refused access is not counted, but it shows that the key is still hot and must not be evicted.
    pub fn refuse(&mut self, hash: u64) {
        self.clamps += 1;
        if let Some(way) = self.find(hash) {
            self.ways.reward(way, 1);
        }
    }

    /// Gives a new key a place with a count of zero, evicting another if none is free.
    #[inline]
    pub fn insert(&mut self, identity: Identity, key: &[u8]) -> usize {
        let width = self.width.into();
        let way = self.ways.free(width).unwrap_or_else(|| {
            self.evictions += 1;
            self.ways.evict(width)
        });
        self.inserts += 1;
        self.occupy(way, identity, key);
        way
    }

    #[inline]
    fn occupy(&mut self, way: usize, identity: Identity, key: &[u8]) {
        self.ways.take(way, identity.hash);
        self.aged &= !(1 << way);
        self.entries[way] = Entry { identity, ..Entry::default() };
        self.names.set(way, key, self.name_bytes.into());
    }

    pub fn remove(&mut self, hash: u64) -> bool {
        let Some(way) = self.find(hash) else { return false };
        self.ways.release(way);
        self.removes += 1;
        true
    }

    /// Forgets the keys and the statistics, and keeps the allocations.
    pub fn clear(&mut self) {
        let (names, history) = (std::mem::take(&mut self.names), std::mem::take(&mut self.history));
        *self = Generation { names, history, width: self.width, ..Generation::new(self.name_bytes, self.slots) };
    }

    pub fn restart_window(&mut self, slots: u16) {
        self.slots = slots;
        self.aged = 0;
        self.history = Box::default();
        for entry in &mut self.entries {
            entry.recent = C::default();
        }
    }

    /// Moves the window on by `steps` slots, at least one.
    pub fn slide(&mut self, steps: u64) {
        for way in self.ways.taken() {
            let recent = self.entries[way].recent;
            let recent = if steps >= self.slots.into() || recent.weight() == 0 {
                self.aged &= !(1 << way);
                C::default()
            } else {
                let steps = steps as usize;
                let row = self.row_mut(way);
                let kept = row.len() - steps;
                let current = row.iter().copied().fold(recent, difference);
                let left = row[kept..].iter().copied().fold(recent, difference);
                row.copy_within(..kept, steps);
                row[..steps].fill(C::default());
                row[steps - 1] = current;
                left
            };
            self.entries[way].recent = recent;
            self.ways.limit_credit(way, recent.weight());
        }
    }

    pub fn decay(&mut self, bits: u64) {
        for way in self.ways.taken() {
            let count = &mut self.entries[way].long_term;
            *count = count.combine(*count, |value, _| if bits < 64 { value >> bits } else { 0 });
            self.ways.limit_credit(way, self.count(way).weight());
        }
    }

    pub fn set_width(&mut self, width: usize) {
        self.width = width as u8;
    }

    pub fn move_out(&mut self, way: usize) -> Moved<C> {
        let moved = Moved { entry: self.entries[way], name: self.name(way).to_vec(), history: self.row(way).to_vec() };
        self.ways.release(way);
        moved
    }

    /// Adds an entry from a generation with the same window, to the key's own if it has one here.
    pub fn move_in(&mut self, moved: &Moved<C>) {
        let identity = moved.entry.identity;
        let way = self.find(identity.hash).unwrap_or_else(|| {
            let width = self.width.into();
            let way = self.ways.free(width).unwrap_or_else(|| self.ways.evict(width));
            self.occupy(way, identity, &moved.name);
            way
        });
        let entry = &mut self.entries[way];
        entry.long_term = sum(entry.long_term, moved.entry.long_term);
        entry.recent = sum(entry.recent, moved.entry.recent);
        if !moved.history.is_empty() {
            for (slot, &more) in self.row_mut(way).iter_mut().zip(&moved.history) {
                *slot = sum(*slot, more);
            }
        }
        self.ways.reward(way, self.count(way).weight());
    }

    fn row(&self, way: usize) -> &[C] {
        if self.aged & (1 << way) == 0 {
            return &[];
        }
        let len = usize::from(self.slots) - 1;
        &self.history[way * len..][..len]
    }

    fn row_mut(&mut self, way: usize) -> &mut [C] {
        let len = usize::from(self.slots) - 1;
        if self.history.is_empty() {
            self.history = vec![C::default(); WAYS * len].into();
        }
        let row = &mut self.history[way * len..][..len];
        if self.aged & (1 << way) == 0 {
            self.aged |= 1 << way;
            row.fill(C::default());
        }
        row
    }
}
