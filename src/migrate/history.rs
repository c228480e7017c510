//! Telling from a node's `INFO` whether its data can still be trusted.

use super::error::{Disturbance, Error};
use crate::backend::{Eviction, History, NodeInfo};

/// Fails if keys may have changed since `earlier` in a way that client tracking does not report.
pub fn undisturbed(node: &str, earlier: &History, now: &NodeInfo) -> Result<(), Error> {
    let disturbance = if now.history.run_id != earlier.run_id {
        Disturbance::Restarted
    } else if !now.is_primary {
        Disturbance::Demoted
    } else if now.history.commands < earlier.commands {
        Disturbance::StatisticsReset
    } else if now.history.wipes != earlier.wipes {
        Disturbance::Flushed
    } else {
        return Ok(());
    };
    Err(Error::Disturbed(node.into(), disturbance))
}

/// Fails if a target may have dropped copies that their sources, which evict as `sources` says, would have kept. A node
/// that evicts answers every write with OK.
pub fn kept_copies(node: &str, earlier: &History, now: &NodeInfo, sources: Eviction) -> Result<(), Error> {
    undisturbed(node, earlier, now)?;
    if now.history.evicted > earlier.evicted && !is_cache(now, sources) {
        return Err(Error::Evicted(node.into()));
    }
    Ok(())
}

/// Whether a target evicts, and only keys that could have been evicted where they came from.
pub fn is_cache(target: &NodeInfo, sources: Eviction) -> bool {
    target.eviction != Eviction::Never && target.eviction <= sources
}

/// The keys that every one of these nodes may evict.
pub fn common_eviction<'a>(nodes: impl IntoIterator<Item = &'a NodeInfo>) -> Eviction {
    nodes.into_iter().map(|node| node.eviction).min().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Info;

    const INFO: &str = "# Stats\r\nrun_id:abc\r\nrole:master\r\ntotal_commands_processed:50\r\nevicted_keys:2\r\n\
        maxmemory:9\r\nmaxmemory_policy:allkeys-lru\r\ncmdstat_flushdb:calls=1,usec=9\r\ncmdstat_xadd:calls=7,usec=9\r\n";

    fn after(old: &str, new: &str, sources: Eviction) -> Result<(), Error> {
        let info = |text: &str| NodeInfo::new(&Info::parse(text.as_bytes()));
        kept_copies("a", &info(INFO).history, &info(&INFO.replace(old, new)), sources)
    }

    #[test]
    fn a_restart_a_demotion_a_reset_and_a_wipe_each_disturb_a_copy() {
        assert_eq!(after("processed:50", "processed:60", Eviction::Never), Ok(()));
        for (old, new) in [("abc", "def"), ("master", "slave"), ("processed:50", "processed:5"), ("xadd", "swapdb")] {
            assert!(matches!(after(old, new, Eviction::AnyKey), Err(Error::Disturbed(..))), "{new}");
        }
    }

    #[test]
    fn a_target_may_evict_only_what_its_sources_may() {
        let evicts = |sources| after("evicted_keys:2", "evicted_keys:3", sources);
        let lost = || Err(Error::Evicted("a".into()));
        assert_eq!([Eviction::Never, Eviction::KeysWithTtl, Eviction::AnyKey].map(evicts), [lost(), lost(), Ok(())]);
    }
}
