//! What each clamped key has used in the last second, for the whole process.
//!
//! The tracker cannot do this job: it may evict a key, and it cannot charge several keys or none.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

const SHARDS: usize = 32;
const TICK_MS: u64 = 10;
/// A use is forgotten a full second after the end of its tick, so that no second, wherever it starts, passes more
/// than the limit.
const LIFE_TICKS: u64 = 1000 / TICK_MS + 1;

/// A claim on one counter.
#[derive(Clone, Copy)]
pub struct Demand {
    /// A well-mixed hash of the key and the rule's scope.
    pub counter: u64,
    pub limit: u32,
    /// The part of the limit that is this proxy's.
    pub share: u32,
    pub cost: u32,
    /// Which of the caller's keys this is for.
    pub position: usize,
}

impl Demand {
    fn shard(&self) -> usize {
        (self.counter >> (64 - SHARDS.ilog2())) as usize
    }
}

pub struct ClampCounters {
    origin: Instant,
    shards: Box<[Mutex<Shard>]>,
}

#[derive(Default)]
pub struct Totals {
    pub keys: usize,
    pub refusals: u64,
    pub overflows: u64,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    tick: u64,
    counters: HashMap<u64, Counter, foldhash::fast::FixedState>,
    /// Oldest first, and at most one for each counter and tick.
    uses: VecDeque<Use>,
    /// The uses forgotten so far, which is the number of the first in `uses`.
    forgotten: u64,
    refusals: u64,
    overflows: u64,
}

struct Counter {
    used: u32,
    oldest: u64,
    newest: u64,
}

struct Use {
    counter: u64,
    tick: u64,
    cost: u32,
    /// How far on the same counter's next use is, or 0.
    gap: u32,
}

impl ClampCounters {
    pub fn new(origin: Instant) -> ClampCounters {
        ClampCounters { origin, shards: (0..SHARDS).map(|_| Mutex::default()).collect() }
    }

    /// Meets every demand or none. A refusal gives the demand that must wait longest, and how long.
    ///
    /// With more than `capacity` counters in use, a new one may pass uncounted. It gets the next place that comes
    /// free, and the hotter it is the sooner.
    pub fn charge(&self, demands: &mut Vec<Demand>, capacity: usize, now: Instant) -> Result<(), (Demand, Duration)> {
        // In the order of their counters, which is also the order in which shards are locked.
        demands.sort_unstable_by_key(|demand| demand.counter);
        demands.dedup_by(|next, kept| {
            let same = next.counter == kept.counter;
            kept.cost = kept.cost.saturating_add(if same { next.cost } else { 0 });
            same
        });

        let ms = self.millis(now);
        let mut shards: [Option<MutexGuard<'_, Shard>>; SHARDS] = [const { None }; SHARDS];
        let mut refusal: Option<(Demand, u64)> = None;
        for demand in demands.iter() {
            let shard = shards[demand.shard()].get_or_insert_with(|| self.open(demand.shard(), ms));
            let ready = shard.ready_at(demand);
            if ready > refusal.map_or(shard.tick, |(_, latest)| latest) {
                refusal = Some((*demand, ready));
            }
        }
        if let Some((demand, ready)) = refusal {
            shards[demand.shard()].iter_mut().for_each(|shard| shard.refusals += 1);
            return Err((demand, Duration::from_millis(ready * TICK_MS - ms)));
        }

        // Eight standard deviations over a shard's fair share, so that none fills before the whole does.
        let share = capacity.div_ceil(SHARDS);
        let room = share + 8 * share.isqrt() + 16;
        for demand in demands.iter() {
            shards[demand.shard()].iter_mut().for_each(|shard| shard.record(demand, room));
        }
        Ok(())
    }

    pub fn sweep(&self, now: Instant) {
        for index in 0..SHARDS {
            drop(self.open(index, self.millis(now)));
        }
    }

    pub fn totals(&self) -> Totals {
        self.shards.iter().map(Mutex::lock).fold(Totals::default(), |totals, shard| Totals {
            keys: totals.keys + shard.counters.len(),
            refusals: totals.refusals + shard.refusals,
            overflows: totals.overflows + shard.overflows,
        })
    }

    fn millis(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.origin).as_millis() as u64
    }

    fn open(&self, index: usize, ms: u64) -> MutexGuard<'_, Shard> {
        let mut shard = self.shards[index].lock();
        if ms / TICK_MS > shard.tick {
            shard.advance(ms / TICK_MS);
        }
        shard
    }
}

impl Shard {
    fn advance(&mut self, tick: u64) {
        self.tick = tick;
        while let Some(old) = self.uses.pop_front_if(|old| old.tick + LIFE_TICKS <= tick) {
            self.forgotten += 1;
            if old.gap == 0 {
                self.counters.remove(&old.counter);
            } else if let Some(counter) = self.counters.get_mut(&old.counter) {
                counter.used -= old.cost;
                counter.oldest += u64::from(old.gap);
            }
        }
    }

    /// The tick from which the demand fits, or 0 if it does now. One that can never fit is told a second.
    fn ready_at(&self, demand: &Demand) -> u64 {
        let Some(allowed) = demand.share.checked_sub(demand.cost) else { return self.tick + LIFE_TICKS };
        let Some(counter) = self.counters.get(&demand.counter) else { return 0 };
        let (mut used, mut index, mut ready) = (counter.used, (counter.oldest - self.forgotten) as usize, 0);
        while used > allowed {
            let old = &self.uses[index];
            (used, index, ready) = (used - old.cost, index + old.gap as usize, old.tick + LIFE_TICKS);
        }
        ready
    }

    fn record(&mut self, demand: &Demand, room: usize) {
        let number = self.forgotten + self.uses.len() as u64;
        let full = self.counters.len() >= room;
        match self.counters.get_mut(&demand.counter) {
            Some(counter) => {
                counter.used += demand.cost;
                let newest = &mut self.uses[(counter.newest - self.forgotten) as usize];
                if newest.tick == self.tick {
                    newest.cost += demand.cost;
                    return;
                }
                newest.gap = (number - counter.newest) as u32;
                counter.newest = number;
            }
            None if full => {
                self.overflows += 1;
                return;
            }
            None => {
                _ = self.counters.insert(demand.counter, Counter { used: demand.cost, oldest: number, newest: number })
            }
        }
        self.uses.push_back(Use { counter: demand.counter, tick: self.tick, cost: demand.cost, gap: 0 });
    }
}
