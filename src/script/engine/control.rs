//! How a running script is stopped.

use std::sync::OnceLock;
use std::time::Duration;

/// What a script may use in the proxy.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The time that it may compute for, not counting its waits for the nodes.
    pub time: Duration,
    /// The bytes that Lua may hold, garbage included.
    pub memory: usize,
    pub calls: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(5), memory: 256 << 20, calls: 500_000 }
    }
}

/// Why a script was stopped. It cannot catch this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("Script killed by user with SCRIPT KILL...")]
    Killed,
    #[error("the script was stopped, because it computed for longer than one may in ringway ({0:?})")]
    Time(Duration),
    #[error("the script was stopped, because it needed more memory than one may have in ringway ({0} bytes)")]
    Memory(usize),
    #[error("the script was stopped, because it made more calls than one may in ringway ({0})")]
    Calls(usize),
    #[error("the script was stopped, because ringway could not run it to its end")]
    Abandoned,
}

/// What the worker, the script's thread and `SCRIPT KILL` share.
#[derive(Debug, Default)]
pub struct Control {
    stop: OnceLock<Stop>,
    /// Whether its first write came before any `SCRIPT KILL`.
    wrote: OnceLock<bool>,
}

impl Control {
    /// Returns the first reason that was given.
    pub fn stop(&self, reason: Stop) -> Stop {
        *self.stop.get_or_init(|| reason)
    }

    pub fn check(&self) -> Result<(), Stop> {
        self.stop.get().copied().map_or(Ok(()), Err)
    }

    /// Stops the script unless it has written, and tells whether it did so.
    pub fn kill(&self) -> bool {
        let wrote = *self.wrote.get_or_init(|| false);
        if !wrote {
            self.stop(Stop::Killed);
        }
        !wrote
    }

    pub fn begin_write(&self) -> Result<(), Stop> {
        if *self.wrote.get_or_init(|| true) { Ok(()) } else { Err(self.stop(Stop::Killed)) }
    }
}
