//! One worker's way to the clamps and the cache.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clamp_counters::Demand;
use super::{Access, Cache, HotKeys, PolicyCopy};

/// The demands that a worker keeps room for between commands.
const KEPT_DEMANDS: usize = 1024;

pub struct LocalPolicy {
    shared: PolicyCopy,
    demands: Vec<Demand>,
}

/// Why a command may not run.
#[derive(Debug, PartialEq, Eq)]
pub struct Throttled {
    /// Which of the keys was over its limit.
    pub position: usize,
    pub per_second: u32,
    /// When the command would pass, if nothing else used the key. `None` if it asks for more than a second's worth.
    pub retry_after: Option<Duration>,
}

impl LocalPolicy {
    pub fn new(hot: &Arc<HotKeys>) -> LocalPolicy {
        LocalPolicy { shared: PolicyCopy::new(hot), demands: Vec::new() }
    }

    /// Takes up new rules and settings, and returns whether there is any clamp or cache. Call it for each command.
    #[inline]
    pub fn is_active(&mut self) -> bool {
        self.shared.refresh();
        !self.shared.policy.rules.is_empty() || self.shared.policy.cache.is_some()
    }

    pub fn cache(&self) -> Option<&Arc<Cache>> {
        self.shared.policy.cache.as_ref()
    }

    /// Rises whenever the rules or the settings change.
    #[inline]
    pub fn version(&self) -> NonZeroU32 {
        NonZeroU32::MIN.saturating_add(self.shared.version)
    }

    /// Adds one mention of a key to the next [`charge`](Self::charge), which gives `position` back if it is over.
    #[inline]
    pub fn claim(&mut self, db: u32, key: &[u8], access: Access, position: usize) {
        let PolicyCopy { hot, policy, .. } = &self.shared;
        if policy.rules.is_empty() {
            return;
        }
        for rule in policy.rules.limits(key, access).into_iter().flatten() {
            // A counter belongs to a scope and not to a rule, so that a change of limit forgets nothing.
            let (kind, limit) = (u64::from(db) << 2 | rule.scope as u64, rule.per_second);
            let share =
                if hot.shares.is_shared() { hot.shares.ask(xxh3_64_with_seed(key, kind), limit) } else { limit };
            self.demands.push(Demand { counter: hot.hasher.hash(key) ^ kind, limit, share, cost: 1, position });
        }
    }

    /// Charges every claim to its clamps, or none of them.
    pub fn charge(&mut self, now: impl FnOnce() -> Instant) -> Result<(), Throttled> {
        if self.demands.is_empty() {
            return Ok(());
        }
        let PolicyCopy { hot, policy, .. } = &self.shared;
        // A key may have a counter for each scope.
        let capacity = policy.settings.clamp_keys * policy.rules.scopes();
        let charged = hot.clamp_counters.charge(&mut self.demands, capacity, now());
        self.demands.clear();
        self.demands.shrink_to(KEPT_DEMANDS);
        charged.map_err(|(demand, wait)| Throttled {
            position: demand.position,
            per_second: demand.limit,
            retry_after: (demand.cost <= demand.limit).then_some(wait),
        })
    }
}
