//! One worker's counts, gathered without a lock and handed to the tracker in batches.

use std::hint::{black_box, select_unpredictable};
use std::sync::Arc;
use std::time::Instant;

use super::report::{MAX_NAME_BYTES, Tally, key_in, per_second, write_name};
use super::sampler::Sampler;
use super::{Access, HotKeys, PolicyCopy, Settings};
use crate::hotring::{Count, Names, WAYS, Ways};
use crate::topology::Topology;

const BUCKETS: usize = 256;
/// A command that moves so many bytes gets its key admitted at the next touch.
const BIG: usize = 16 << 10;

/// Leads back to a touched key when its command has been answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// Past the table's end if the key was not admitted.
    index: u32,
    /// Stands for the key and its database.
    pub check: u32,
}

impl Ticket {
    pub const NONE: Ticket = Ticket { index: u32::MAX, check: 0 };
}

pub struct LocalCounter {
    shared: PolicyCopy,
    /// 8 KiB, and all that a key which is not admitted has to read.
    buckets: Box<[Ways]>,
    entries: Box<[Entry]>,
    names: Names<{ BUCKETS * WAYS }>,
    name_lens: Box<[u16]>,
    /// The mean weight of the keys that had one command in the last period.
    usual_weight: u64,
    /// Where a name is put together.
    draft: Vec<u8>,
    /// The checks of keys that are admitted at their next touch.
    favoured: [u32; 256],
    sampler: Sampler,
    topology: Option<Arc<Topology>>,
    idle: bool,
    flushed_at: Instant,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry {
    identity: u64,
    counts: Counts,
}

/// Of one period, in half a cache line.
#[derive(Clone, Copy, Default)]
struct Counts {
    bytes: u64,
    reads: u32,
    writes: u32,
    clamped: u32,
    cached: u32,
}

impl From<Counts> for Tally {
    fn from(Counts { bytes, reads, writes, clamped, cached }: Counts) -> Self {
        let [reads, writes, clamped, cached] = [reads, writes, clamped, cached].map(u64::from);
        Self { reads, writes, bytes, clamped, cached, ..Self::default() }
    }
}

impl LocalCounter {
    pub fn new(hot: &Arc<HotKeys>, now: Instant) -> LocalCounter {
        LocalCounter {
            shared: PolicyCopy::new(hot),
            buckets: vec![Ways::default(); BUCKETS].into(),
            entries: vec![Entry::default(); BUCKETS * WAYS].into(),
            names: Names::default(),
            name_lens: vec![0; BUCKETS * WAYS].into(),
            usual_weight: 1,
            draft: Vec::with_capacity(MAX_NAME_BYTES),
            favoured: [0; 256],
            sampler: Sampler::default(),
            topology: None,
            idle: true,
            flushed_at: now,
        }
    }

    #[inline(always)]
    pub fn touch(&mut self, db: u32, key: &[u8], access: Access) -> Ticket {
        self.touch_identified(self.shared.hot.identify(db, key), db, key, access)
    }

    /// Identifies keys that are about to be touched, and reads what those touches will. The table is seldom in the cache,
    /// and misses overlap only in a loop as short as these.
    #[inline(always)]
    pub fn look_ahead(&self, db: u32, keys: &[&[u8]], identities: &mut [u64]) {
        identities.iter_mut().zip(keys).for_each(|(identity, key)| *identity = self.shared.hot.identify(db, key));
        if keys.len() > 2 {
            let first = |&identity: &u64| {
                let way = self.buckets[bucket(identity)].candidates(identity).first_or_past();
                self.entries[select_unpredictable(way < WAYS, bucket(identity) * WAYS + way, 0)].identity
            };
            black_box(identities[..keys.len()].iter().map(first).fold(0, |all, one| all ^ one));
        }
    }

    #[inline(always)]
    pub fn touch_identified(&mut self, identity: u64, db: u32, key: &[u8], access: Access) -> Ticket {
        let Settings { track, shield, .. } = self.shared.policy.settings;
        if !track && !shield {
            return Ticket::NONE;
        }
        let (bucket, check) = (bucket(identity), check(identity));
        let known = self.buckets[bucket]
            .candidates(identity)
            .find(|way| self.entries[bucket * WAYS + way].identity == identity);
        let way = match known {
            Some(way) => way,
            None if self.favoured[check as u8 as usize] != check && (!track || self.sampler.turns_away()) => {
                return Ticket { check, ..Ticket::NONE };
            }
            None => self.admit(bucket, identity, db, key),
        };
        let index = bucket * WAYS + way;
        let counts = &mut self.entries[index].counts;
        let count = if access == Access::Read { &mut counts.reads } else { &mut counts.writes };
        *count = count.saturating_add(1);
        self.buckets[bucket].reward(way, 1);
        self.idle = false;
        Ticket { index: index as u32, check }
    }

    /// Counts bytes of the request or the reply.
    #[inline]
    pub fn moved(&mut self, ticket: Ticket, bytes: usize) {
        match self.tally(ticket) {
            Some(tally) => {
                tally.bytes += bytes as u64;
                if bytes >= 1024 {
                    let index = ticket.index as usize;
                    self.buckets[index / WAYS].reward(index % WAYS, bytes as u64 / 1024);
                }
            }
            None if bytes >= BIG => self.favour(ticket.check),
            None => {}
        }
    }

    /// Has the key counted from its next command on.
    pub fn favour(&mut self, check: u32) {
        self.favoured[check as u8 as usize] = check;
    }

    /// The tracker's name for a key that is being counted.
    pub fn name_of(&self, wanted: u32) -> Option<&[u8]> {
        let index = self.entries.iter().position(|entry| check(entry.identity) == wanted)?;
        Some(self.names.get(index, self.name_lens[index].into()))
    }

    /// Takes the ring by which long keys are placed, and forgets where the last one put them.
    pub fn place_by(&mut self, topology: &Arc<Topology>) {
        if self.topology.as_ref().is_some_and(|known| Arc::ptr_eq(known, topology)) {
            return;
        }
        self.topology = Some(topology.clone());
        for index in 0..self.entries.len() {
            if self.entries[index].identity != 0 && usize::from(self.name_lens[index]) == MAX_NAME_BYTES {
                self.hand_over(index);
                self.buckets[index / WAYS].release(index % WAYS);
                self.entries[index] = Entry::default();
            }
        }
    }

    /// Notes that a clamp refused the command.
    pub fn clamped(&mut self, ticket: Ticket) {
        if let Some(tally) = self.tally(ticket) {
            tally.clamped = tally.clamped.saturating_add(1);
        }
    }

    /// Notes that the cache answered the command.
    pub fn cached(&mut self, ticket: Ticket) {
        if let Some(tally) = self.tally(ticket) {
            tally.cached = tally.cached.saturating_add(1);
        }
    }

    /// Hands every count to the tracker, and takes up new settings. Keys that recur stay, with their tickets.
    pub fn flush(&mut self, now: Instant) {
        self.shared.refresh();
        self.flushed_at = now;
        self.sampler.next_period();
        if std::mem::replace(&mut self.idle, true) {
            return;
        }
        let (mut singles, mut their_weight) = (0, 0);
        for bucket in 0..BUCKETS {
            for way in self.buckets[bucket].taken() {
                let tally = Tally::from(self.entries[bucket * WAYS + way].counts);
                if tally.hits() == 1 {
                    (singles, their_weight) = (singles + 1, their_weight + tally.weight());
                }
                // A table that is full of them would send many more lookups on to its entries, which are cold.
                if self.is_one_off(bucket * WAYS + way) {
                    self.buckets[bucket].release(way);
                    self.entries[bucket * WAYS + way] = Entry::default();
                }
                self.hand_over(bucket * WAYS + way);
            }
            self.buckets[bucket].halve_credits();
        }
        self.usual_weight = their_weight.checked_div(singles).unwrap_or(1);
    }

    #[inline]
    fn tally(&mut self, ticket: Ticket) -> Option<&mut Counts> {
        let entry =
            self.entries.get_mut(ticket.index as usize).filter(|entry| check(entry.identity) == ticket.check)?;
        self.idle = false;
        Some(&mut entry.counts)
    }

    #[inline(never)]
    fn admit(&mut self, bucket: usize, identity: u64, db: u32, key: &[u8]) -> usize {
        self.sampler.admitted();
        let ways = &mut self.buckets[bucket];
        let free = ways.free(WAYS);
        let way = free.unwrap_or_else(|| ways.evict(WAYS));
        ways.take(way, identity);

        let index = bucket * WAYS + way;
        if free.is_none() && !self.is_one_off(index) {
            self.hand_over(index);
        }
        let ring = self.topology.as_deref().map(Topology::ring);
        write_name(&mut self.draft, db, key, || ring.map_or(0, |ring| ring.hash(ring.token(db, key))));
        self.names.set(index, &self.draft, MAX_NAME_BYTES);
        self.entries[index] = Entry { identity, counts: Counts::default() };
        self.name_lens[index] = self.draft.len() as u16;
        way
    }

    /// Nearly all of a flood's keys never come again, so one reaches the tracker only once it has, or if it is large
    /// among them.
    fn is_one_off(&self, index: usize) -> bool {
        let tally = Tally::from(self.entries[index].counts);
        self.sampler.is_flooded() && tally.hits() < 2 && tally.weight() < 2 * self.usual_weight
    }

    fn hand_over(&mut self, index: usize) {
        let tally = Tally::from(std::mem::take(&mut self.entries[index].counts));
        let PolicyCopy { hot, policy, .. } = &self.shared;
        if tally.weight() == 0 || !policy.settings.track {
            return;
        }
        let name = self.names.get(index, self.name_lens[index].into());
        let (now, threshold) = (self.flushed_at, policy.settings.threshold);
        if tally.clamped > 0 || policy.rules.covers(key_in(name)) {
            policy.lately.add(name, tally, now);
        }
        // This is one generation's count, which can be half of the window's.
        if policy.tracker.add(name, tally, now).hits() >= threshold / 2 {
            let reading = policy.tracker.reading(name, now);
            let rate = per_second(reading.count.hits(), reading.span);
            if rate >= threshold {
                hot.episodes.lock().notice(name, rate, now);
            }
        }
    }
}

#[inline]
fn bucket(identity: u64) -> usize {
    (identity >> 8) as usize % BUCKETS
}

#[inline]
fn check(identity: u64) -> u32 {
    (identity >> 32) as u32
}
