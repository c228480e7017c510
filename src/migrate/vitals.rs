//! What a node's `INFO` says about whether its data can be trusted.

use super::wire::{Fault, Wire};
use crate::backend::Info;
pub use crate::backend::{History, NodeInfo as Vitals};

impl Vitals {
    pub async fn read(wire: &mut Wire) -> Result<Self, Fault> {
        Self::SECTIONS.iter().for_each(|section| wire.queue(["INFO", section]));
        wire.flush().await?;
        let mut info = Info::default();
        for _ in Self::SECTIONS {
            info.append(wire.read("INFO").await?.frame().bytes().unwrap_or_default());
        }
        Ok(Self::new(&info))
    }

    /// Fails if keys may have changed since `earlier` in a way that client tracking does not report.
    pub fn undisturbed_since(&self, earlier: &History, node: &str) -> Result<(), Fault> {
        let now = &self.history;
        let event = if now.run_id != earlier.run_id {
            "was restarted or replaced"
        } else if !self.is_primary {
            "is no longer a primary"
        } else if now.commands < earlier.commands {
            "had its statistics reset, which could hide a flush"
        } else if now.wipes != earlier.wipes {
            "was flushed, or had databases swapped"
        } else {
            return Ok(());
        };
        Err(Fault::Disturbed(format!("node {node} {event}")))
    }

    /// Fails if a target may have dropped copies. One that evicts answers every write with OK.
    pub fn kept_all_since(&self, earlier: &History, node: &str) -> Result<(), Fault> {
        self.undisturbed_since(earlier, node)?;
        if self.history.evicted > earlier.evicted {
            return Err(Fault::Fatal(format!("node {node} evicted keys for lack of memory; raise its maxmemory")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INFO: &str = "# Stats\r\nrun_id:abc\r\nrole:master\r\ntotal_commands_processed:50\r\nevicted_keys:2\r\n\
        cmdstat_flushdb:calls=1,usec=9\r\ncmdstat_xadd:calls=7,usec=9\r\ncmdstat_xinfo|stream:calls=7,usec=9\r\n\
        cmdstat_xgroup|create:calls=2,usec=9\r\ncmdstat_xack:calls=3,usec=9\r\ndb3:keys=12,expires=1\r\n";

    fn vitals(info: &str) -> Vitals {
        Vitals::new(&Info::parse(info.as_bytes()))
    }

    #[test]
    fn a_restart_a_demotion_a_reset_and_a_wipe_each_disturb_a_copy_and_an_eviction_ends_it() {
        let after = |old, new| vitals(&INFO.replace(old, new)).kept_all_since(&vitals(INFO).history, "a");
        assert_eq!(after("processed:50", "processed:60"), Ok(()));
        for (old, new) in [("abc", "def"), ("master", "slave"), ("processed:50", "processed:5"), ("xadd", "swapdb")] {
            assert!(matches!(after(old, new), Err(Fault::Disturbed(_))), "{new}");
        }
        assert!(matches!(after("evicted_keys:2", "evicted_keys:3"), Err(Fault::Fatal(_))));
    }
}
