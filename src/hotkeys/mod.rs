//! Hot keys: counting them, shielding their nodes, clamping them, and caching their reads. Nothing here opens a socket or reads a clock.
//!
//! The process has one [`HotKeys`]. Each worker counts keys in its own [`LocalCounter`], which hands them over in
//! batches, and asks its own [`LocalPolicy`] whether a command may run and whether the cache can answer it.

mod cache;
mod clamp_counters;
mod clamp_shares;
mod episodes;
mod local_counter;
mod local_policy;
mod peers;
mod report;
mod rules;
mod sampler;
mod settings;
mod shield;
mod versions;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use cache::{Cache, CacheStats, Fill, Lookup, Read};
pub use clamp_shares::{Demands, REPORT_EVERY};
pub use episodes::Event;
pub use local_counter::{LocalCounter, Ticket};
pub use local_policy::LocalPolicy;
pub use peers::{Digest, PUBLISH_EVERY, PeerDigests};
pub use report::{Limits, Order, Row};
pub use rules::{Overrides, Source};
pub use settings::{ClampRule, InvalidSetting, Scope, Settings};
pub use shield::{Evidence, Suspect, Verdict};
pub use versions::Writing;

use crate::hotring::{Decay, HotRing, KeyHasher, RotatingHotRing, WAYS, Window};
use clamp_counters::ClampCounters;
use clamp_shares::ClampShares;
use episodes::Episodes;
use report::Tally;
use rules::Rules;
use shield::Shield;

/// What a command does to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// What the workers share.
pub struct HotKeys {
    pub peers: PeerDigests,
    pub shares: ClampShares,
    pub shield: Shield,
    hasher: KeyHasher,
    policy: ArcSwap<Policy>,
    /// Rises after each change of `policy`. A worker compares it for every command, so that a clamp holds everywhere
    /// by the time it is acknowledged.
    version: AtomicU32,
    /// With their revision in the store. Locked for the whole of a change of `policy`.
    overrides: Mutex<(u64, Overrides)>,
    clamp_counters: ClampCounters,
    episodes: Mutex<Episodes>,
}

/// All that follows from the settings.
#[derive(Clone)]
struct Policy {
    settings: Settings,
    tracker: Arc<RotatingHotRing<Tally>>,
    /// The requests that reached each node, over the same window.
    nodes: Arc<HotRing>,
    /// The last three seconds of the keys that the rules match.
    lately: Arc<HotRing<Tally>>,
    rules: Rules,
    cache: Option<Arc<Cache>>,
}

impl HotKeys {
    /// `settings` must have passed [`Settings::validate`].
    pub fn new(settings: &Settings, now: Instant) -> Arc<HotKeys> {
        let overrides = Overrides::default();
        Arc::new(HotKeys {
            peers: PeerDigests::default(),
            shares: ClampShares::new(fastrand::u64(..)),
            shield: Shield::default(),
            hasher: KeyHasher::random(),
            policy: ArcSwap::from_pointee(Policy::new(settings, &overrides, None, now)),
            version: AtomicU32::new(0),
            overrides: Mutex::new((0, overrides)),
            clamp_counters: ClampCounters::new(now),
            episodes: Mutex::default(),
        })
    }

    /// Applies new settings. Counts, what clamps have used up and cached replies stay unless their own settings changed.
    pub fn reconfigure(&self, settings: &Settings, now: Instant) {
        let overrides = self.overrides.lock();
        self.publish(Policy::new(settings, &overrides.1, Some(&self.policy.load()), now));
    }

    /// Applies the clamps set at run time over those of the configuration, unless a later revision already has been.
    pub fn set_overrides(&self, revision: u64, next: Overrides) {
        let mut overrides = self.overrides.lock();
        if revision > overrides.0 {
            let policy = self.policy.load_full();
            self.publish(Policy { rules: Rules::new(&policy.settings.clamp, &next), ..Policy::clone(&policy) });
            *overrides = (revision, next);
        }
    }

    pub fn is_shielding(&self) -> bool {
        self.policy.load().settings.shield
    }

    pub fn settings(&self) -> Settings {
        self.policy.load().settings.clone()
    }

    /// The clamps in force, by glob.
    pub fn clamps(&self) -> Vec<(ClampRule, Source)> {
        self.policy.load().rules.list()
    }

    /// The cache, if the settings name any keys for it.
    pub fn cache(&self) -> Option<Arc<Cache>> {
        self.policy.load().cache.clone()
    }

    /// Frees what has expired, and returns the news of keys. One caller does this several times a second.
    pub fn tick(&self, now: Instant) -> Vec<Event> {
        let policy = self.policy.load();
        self.clamp_counters.sweep(now);
        if let Some(cache) = &policy.cache {
            cache.sweep(now);
        }
        let mut events = self.episodes.lock().events(&policy, now);
        for (suspect, verdict) in self.shield.judge(policy.settings.shield, now) {
            events.push(Event::Shield(policy.row(suspect.name.get().map_or(&[], Vec::as_slice), now), verdict));
        }
        events
    }

    fn publish(&self, policy: Policy) {
        self.policy.store(Arc::new(policy));
        self.version.fetch_add(1, Ordering::Release);
    }

    /// Stands for a key of one database.
    #[inline]
    fn identify(&self, db: u32, key: &[u8]) -> u64 {
        self.hasher.hash(key) ^ u64::from(db).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl Policy {
    fn new(settings: &Settings, overrides: &Overrides, before: Option<&Policy>, now: Instant) -> Policy {
        let (tracker, nodes) = match before {
            Some(before) if before.settings.size == settings.size && before.settings.track == settings.track => {
                (before.tracker.clone(), before.nodes.clone())
            }
            _ => {
                let bits = settings.size.div_ceil(WAYS).next_power_of_two().ilog2() as u8;
                let tracker = RotatingHotRing::builder().bits(bits).key_bytes(report::MAX_NAME_BYTES as u16);
                let nodes = HotRing::builder().bits(8).key_bytes(0);
                (Arc::new(tracker.build_counting(now)), Arc::new(nodes.build(now)))
            }
        };
        let window = Window::new(settings.slots as u16, settings.window / settings.slots as u32);
        nodes.set_window(Some(window), now);
        tracker.set_window(Some(window), now);
        tracker.set_decay(settings.decay.map(|interval| Decay::new(interval, settings.decay_shift)), now);
        tracker.set_rotation(settings.rotation, now);

        let lately = before.map(|before| before.lately.clone()).unwrap_or_else(|| {
            let window = Window::new(6, Duration::from_millis(500));
            Arc::new(HotRing::builder().bits(6).key_bytes(0).window(window).build_counting(now))
        });
        let kept = before.and_then(|before| before.cache.clone()).filter(|cache| cache.follows(settings));
        let cache = kept.or_else(|| (!settings.cache.is_empty()).then(|| Arc::new(Cache::new(settings, now))));
        Policy {
            settings: settings.clone(),
            tracker,
            nodes,
            lately,
            rules: Rules::new(&settings.clamp, overrides),
            cache,
        }
    }
}

/// A worker's copy of the policy, which it checks against the shared one without a lock.
struct PolicyCopy {
    hot: Arc<HotKeys>,
    policy: Arc<Policy>,
    version: u32,
}

impl PolicyCopy {
    fn new(hot: &Arc<HotKeys>) -> Self {
        let version = hot.version.load(Ordering::Acquire);
        PolicyCopy { hot: hot.clone(), policy: hot.policy.load_full(), version }
    }

    #[inline]
    fn refresh(&mut self) {
        if self.hot.version.load(Ordering::Acquire) != self.version {
            *self = PolicyCopy::new(&self.hot);
        }
    }
}
