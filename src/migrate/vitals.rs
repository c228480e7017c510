//! What a node's `INFO` says about whether its data can be trusted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::wire::{Fault, Wire};

/// Redis 6.2 takes one section a call, and `INFO all` works out latency percentiles that are of no use here.
const SECTIONS: [&str; 7] = ["server", "memory", "persistence", "stats", "replication", "commandstats", "keyspace"];

/// Commands that replace keys without naming them.
const WIPES: [&str; 5] = ["flushall", "flushdb", "swapdb", "replicaof", "slaveof"];

/// The stream commands that only read, or that client tracking does report.
const PLAIN_STREAM_COMMANDS: [&str; 9] =
    ["xadd", "xdel", "xtrim", "xread", "xrange", "xrevrange", "xlen", "xinfo", "xpending"];

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub history: History,
    /// Such as `redis 7.0.15`.
    pub version: String,
    pub is_primary: bool,
    pub is_cluster: bool,
    pub replicas: u64,
    pub used_memory: u64,
    /// Zero for no limit.
    pub max_memory: u64,
    pub append_only: bool,
    pub libraries: u64,
    /// Calls of the commands that change a stream's groups, which client tracking misses.
    pub stream_bookkeeping: u64,
    /// The number of keys in each database that has any.
    pub databases: BTreeMap<u32, u64>,
}

/// Counters that give away what has happened to a node's data behind a copy's back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub run_id: String,
    commands: u64,
    wipes: u64,
    evicted: u64,
}

impl Vitals {
    pub async fn read(wire: &mut Wire) -> Result<Self, Fault> {
        SECTIONS.iter().for_each(|section| wire.queue(["INFO", section]));
        wire.flush().await?;
        let mut vitals = Self::default();
        for _ in SECTIONS {
            vitals.absorb(&String::from_utf8_lossy(wire.read("INFO").await?.frame().bytes().unwrap_or_default()));
        }
        Ok(vitals)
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

    fn absorb(&mut self, info: &str) {
        for (name, value) in info.lines().filter_map(|line| line.split_once(':')) {
            let number = || value.parse().unwrap_or_default();
            // Both `calls=3,usec=...` and `keys=3,expires=...` lead with the figure that matters.
            let first = || value.split(['=', ',']).nth(1).and_then(|it| it.parse::<u64>().ok()).unwrap_or_default();
            match name {
                "redis_version" if self.version.is_empty() => self.version = format!("redis {value}"),
                "valkey_version" => self.version = format!("valkey {value}"),
                "redis_mode" | "server_mode" => self.is_cluster = value == "cluster",
                "run_id" => self.history.run_id = value.into(),
                "total_commands_processed" => self.history.commands = number(),
                "evicted_keys" => self.history.evicted = number(),
                "role" => self.is_primary = value == "master",
                "connected_slaves" => self.replicas = number(),
                "used_memory" => self.used_memory = number(),
                "maxmemory" => self.max_memory = number(),
                "aof_enabled" => self.append_only = value == "1",
                "number_of_libraries" => self.libraries = number(),
                _ => {
                    if let Some(command) = name.strip_prefix("cmdstat_") {
                        self.count(command.split('|').next().unwrap_or(command), first());
                    } else if let Some(db) = name.strip_prefix("db").and_then(|db| db.parse().ok()) {
                        self.databases.insert(db, first());
                    }
                }
            }
        }
    }

    fn count(&mut self, command: &str, calls: u64) {
        if WIPES.contains(&command) {
            self.history.wipes += calls;
        } else if command.starts_with('x') && !PLAIN_STREAM_COMMANDS.contains(&command) {
            self.stream_bookkeeping += calls;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INFO: &str = "run_id:abc\r\nrole:master\r\ntotal_commands_processed:50\r\nevicted_keys:2\r\n\
        cmdstat_flushdb:calls=1,usec=9\r\ncmdstat_xadd:calls=7,usec=9\r\ncmdstat_xinfo|stream:calls=7,usec=9\r\n\
        cmdstat_xgroup|create:calls=2,usec=9\r\ncmdstat_xack:calls=3,usec=9\r\ndb3:keys=12,expires=1\r\n";

    fn vitals(info: &str) -> Vitals {
        let mut vitals = Vitals::default();
        vitals.absorb(info);
        vitals
    }

    #[test]
    fn only_stream_commands_that_tracking_misses_count_as_bookkeeping() {
        assert_eq!((vitals(INFO).stream_bookkeeping, vitals(INFO).databases), (5, [(3, 12)].into()));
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
