//! The `hotkeys` section of the configuration.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What is tracked, clamped and cached. Each field is the key of the same name under `hotkeys`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `track: true`. Whether keys are counted for the report. Clamps and the cache work either way.
    pub track: bool,
    /// `shield: true`. Whether the commands of a key that crowds its node wait in the proxy, so that others can pass.
    pub shield: bool,
    /// `window: 10s`. How far back the report looks.
    pub window: Duration,
    /// `slots: 10`. The number of steps in which the window slides.
    pub slots: usize,
    /// `decay: 60s`, or `off`. How often each key's long-term count shrinks.
    pub decay: Option<Duration>,
    /// `decay_shift: 1`. The bits that a long-term count loses at each decay: 1 halves it.
    pub decay_shift: u32,
    /// `rotation: 10m`, or `off`. How often the tracker starts a new generation and drops the one before last.
    pub rotation: Option<Duration>,
    /// `size: 8192`, a plain number. The keys that one generation of the tracker holds.
    pub size: usize,
    /// `threshold: 500`. The commands a second at which a key is logged and shown as hot.
    pub threshold: u64,
    /// `clamp`, a map from a glob to a limit. A plain number covers all commands, and the longer form takes any of
    /// `all`, `reads` and `writes`, each of which makes one rule:
    ///
    /// ```yaml
    /// clamp:
    ///   "product:*": 1000
    ///   "cart:*": {reads: 5000, writes: 200}
    /// ```
    pub clamp: Vec<ClampRule>,
    /// `clamp_keys: 100000`, a plain number. The keys under a clamp that are counted exactly in one second.
    pub clamp_keys: usize,
    /// `cache: ["config:*"]`. Globs of the keys whose hot reads the proxy answers itself.
    pub cache: Vec<String>,
    /// `cache_threshold: 10`. The reads in one second from which a key is worth caching.
    pub cache_threshold: u64,
    /// `cache_size: 64mb`, a size. The bytes that the cache may hold.
    pub cache_size: usize,
    /// `cache_max_age: 10s`. The longest that a reply is served before the node is asked again.
    pub cache_max_age: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            track: true,
            shield: true,
            window: Duration::from_secs(10),
            slots: 10,
            decay: Some(Duration::from_secs(60)),
            decay_shift: 1,
            rotation: Some(Duration::from_secs(600)),
            size: 8192,
            threshold: 500,
            clamp: Vec::new(),
            clamp_keys: 100_000,
            cache: Vec::new(),
            cache_threshold: 10,
            cache_size: 64 << 20,
            cache_max_age: Duration::from_secs(10),
        }
    }
}

impl Settings {
    /// Finds the first value that is out of range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let second = Duration::from_secs(1);
        let require = |holds: bool, key, range: &str| match holds {
            true => Ok(()),
            false => Err(InvalidSetting { key, range: range.to_owned() }),
        };
        require((second..=second * 3600).contains(&self.window), "window", "from 1s to 1h")?;
        require((2..=60).contains(&self.slots), "slots", "from 2 to 60")?;
        require(self.decay.is_none_or(|every| every >= second), "decay", "at least 1s, or off")?;
        require((1..=63).contains(&self.decay_shift), "decay_shift", "from 1 to 63")?;
        let outlasts_window = self.rotation.is_none_or(|every| every >= self.window);
        require(outlasts_window, "rotation", "at least as long as the window, or off")?;
        require((64..=1 << 22).contains(&self.size), "size", "from 64 to 4194304")?;
        require(self.threshold > 0, "threshold", "at least 1")?;
        require(self.clamp.len() <= ClampRule::MAX, "clamp", &format!("at most {} rules", ClampRule::MAX))?;
        require((1..=1 << 24).contains(&self.clamp_keys), "clamp_keys", "from 1 to 16777216")?;
        require(self.cache_threshold > 0, "cache_threshold", "at least 1")?;
        require(self.cache_size >= 1024, "cache_size", "at least 1kb")?;
        require(!self.cache_max_age.is_zero(), "cache_max_age", "more than 0")
    }
}

/// A value under `hotkeys` that is out of range.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("hotkeys.{key} must be {range}")]
pub struct InvalidSetting {
    /// The key under `hotkeys`, by which its line can be found.
    pub key: &'static str,
    range: String,
}

/// Each key that matches `glob` passes `per_second` commands in any one second. A limit of 0 passes none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClampRule {
    pub glob: String,
    pub per_second: u32,
    pub scope: Scope,
}

impl ClampRule {
    /// Every key is matched against every rule, so their number is bounded.
    pub const MAX: usize = 256;
}

/// The commands that a clamp counts and refuses. Parsed from `all`, `reads` or `writes`, in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    All,
    Reads,
    Writes,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Scope::All => "all",
            Scope::Reads => "reads",
            Scope::Writes => "writes",
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        [Scope::All, Scope::Reads, Scope::Writes]
            .into_iter()
            .find(|scope| word.eq_ignore_ascii_case(scope.name()))
            .ok_or("expected all, reads or writes")
    }
}
