//! This proxy's share of a clamp that holds for the whole fleet.
//!
//! Each proxy tells the others how often it was asked for a key in the last second. One that needs less than an equal
//! part gets what it needs, and the rest is divided equally among those that need more.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use smallvec::SmallVec;

pub const REPORT_EVERY: Duration = Duration::from_millis(1000 / PERIODS as u64);
const PERIODS: usize = 5;
const SHARDS: usize = 32;
const MAX_KEYS_IN_SHARD: usize = 4096;
const MAX_REPORTED: usize = 4096;
/// Demand goes unreported while that of all the proxies together could be only one part in so many of the limit.
const NEGLIGIBLE: u64 = 16;

/// Requests in the last second, by a hash of the key and the rule's scope that is the same in every proxy.
pub type Demands = HashMap<u64, u32>;

pub struct ClampShares {
    /// Tells this proxy from the others, and orders them.
    pub process: u64,
    is_shared: AtomicBool,
    own: [Mutex<HashMap<u64, Asked>>; SHARDS],
    others: ArcSwap<BTreeMap<u64, Arc<Demands>>>,
}

struct Asked {
    limit: u32,
    /// The newest first.
    periods: [u32; PERIODS],
}

impl ClampShares {
    pub fn new(process: u64) -> Self {
        let (is_shared, own, others) = Default::default();
        Self { process, is_shared, own, others }
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    pub fn set_shared(&self, is_shared: bool) {
        self.is_shared.store(is_shared, Relaxed);
    }

    /// Counts a request, and returns how many a second this proxy may pass.
    pub fn ask(&self, name: u64, limit: u32) -> u32 {
        let mut own = self.own[name as usize % SHARDS].lock();
        if own.len() < MAX_KEYS_IN_SHARD || own.contains_key(&name) {
            let asked = own.entry(name).or_insert(Asked { limit, periods: [0; PERIODS] });
            (asked.limit, asked.periods[0]) = (limit, asked.periods[0].saturating_add(1));
        }
        drop(own);
        let others = self.others.load();
        let mut rivals: SmallVec<[_; 8]> =
            others.iter().filter_map(|(process, it)| Some((*it.get(&name)?, *process))).collect();
        rivals.sort_unstable();
        let (mut rest, mut greedy) = (limit, &rivals[..]);
        while let Some(((need, _), others)) =
            greedy.split_first().filter(|((need, _), _)| *need <= rest / (greedy.len() as u32 + 1))
        {
            (rest, greedy) = (rest - need, others);
        }
        let (parts, rank) =
            (greedy.len() as u32 + 1, greedy.iter().filter(|(_, process)| *process < self.process).count());
        rest / parts + u32::from((rank as u32) < rest % parts)
    }

    /// What to tell the others. It ends a period, so it is called once in [`REPORT_EVERY`].
    pub fn report(&self) -> Vec<(u64, u32)> {
        let (proxies, mut report) = (self.others.load().len().max(1) as u64, Vec::new());
        for shard in &self.own {
            shard.lock().retain(|name, Asked { limit, periods }| {
                let need = periods.iter().fold(0_u32, |sum, count| sum.saturating_add(*count));
                let weight = u64::from(need) * NEGLIGIBLE * proxies / u64::from(*limit).max(1);
                report.extend((weight > 0).then_some((weight, *name, need)));
                periods.rotate_right(1);
                periods[0] = 0;
                need > 0
            });
        }
        report.sort_unstable();
        report.into_iter().rev().take(MAX_REPORTED).map(|(_, name, need)| (name, need)).collect()
    }

    /// Takes in another proxy's report. With `None` that proxy is gone.
    pub fn hear(&self, process: u64, demands: Option<Demands>) {
        let mut others = BTreeMap::clone(&self.others.load());
        match demands {
            Some(demands) => others.insert(process, demands.into()),
            None => others.remove(&process),
        };
        self.others.store(others.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each proxy's share, once all have reported these needs.
    fn shares<const N: usize>(limit: u32, needs: [u32; N]) -> [u32; N] {
        let proxies: [_; N] = std::array::from_fn(|process| ClampShares::new(process as u64));
        for (proxy, need) in proxies.iter().zip(needs) {
            (0..need).for_each(|_| _ = proxy.ask(7, limit));
            let report = Demands::from_iter(proxy.report());
            let others = proxies.iter().filter(|other| other.process != proxy.process);
            others.for_each(|other| other.hear(proxy.process, Some(report.clone())));
        }
        proxies.each_ref().map(|proxy| proxy.ask(7, limit))
    }

    #[test]
    fn those_that_need_more_divide_what_the_others_leave() {
        assert_eq!(shares(1000, [5000, 0, 0])[0], 1000);
        assert_eq!(shares(1000, [5000, 9000, 400]), [334, 333, 333]);
        assert_eq!(shares(1000, [5000, 9000, 100])[..2], [450, 450]);
        assert_eq!(shares(1, [9, 9, 9]), [1, 0, 0]);
        assert_eq!(shares(0, [9, 0]), [0, 0]);
    }

    #[test]
    fn a_need_is_forgotten_after_a_second() {
        let shares = ClampShares::new(1);
        shares.ask(7, 5);
        assert_eq!(Vec::from_iter((0..=PERIODS).map(|_| shares.report().len())), [1, 1, 1, 1, 1, 0]);
    }
}
