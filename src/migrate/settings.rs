//! The knobs of a resize. A reload applies them to a change that is already running.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Keys a second in the first pass over the sources, and in their cleaning. Zero means no limit.
    pub copy_rate: u64,
    /// How long clients may be held for a cut-over before it is cancelled and tried again.
    pub hold_budget: Duration,
    /// How long a change waits for a node that has stopped answering.
    pub patience: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { copy_rate: 0, hold_budget: Duration::from_millis(250), patience: Duration::from_secs(10) }
    }
}
