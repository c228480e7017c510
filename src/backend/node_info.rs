//! What a node's `INFO` says of the server and of its data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Info;
use crate::topology::Primary;

/// Commands that replace keys without naming them.
const WIPES: [&str; 5] = ["flushall", "flushdb", "swapdb", "replicaof", "slaveof"];

/// The stream commands that only read, or that client tracking does report.
const PLAIN_STREAM_COMMANDS: [&str; 9] =
    ["xadd", "xdel", "xtrim", "xread", "xrange", "xrevrange", "xlen", "xinfo", "xpending"];

#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    pub history: History,
    /// Such as `redis 7.0.15`.
    pub version: String,
    pub is_primary: bool,
    pub is_cluster: bool,
    pub replicas: u64,
    pub used_memory: u64,
    /// Zero for no limit.
    pub max_memory: u64,
    pub eviction: Eviction,
    pub replication: Replication,
    pub append_only: bool,
    pub libraries: u64,
    /// Calls of the commands that change a stream's groups, which client tracking misses.
    pub stream_bookkeeping: u64,
    /// Calls of BITFIELD, of which client tracking misses some.
    pub bitfields: u64,
    /// The number of keys in each database that has any.
    pub databases: BTreeMap<u32, u64>,
    /// The databases that have keys, and none with a TTL.
    pub without_ttls: BTreeSet<u32>,
}

/// Which keys a node gives up when it is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    #[default]
    Never,
    KeysWithTtl,
    AnyKey,
}

/// A node's place in a stream of replication. A primary and its replicas have the same id.
#[derive(Clone, Debug, Default)]
pub struct Replication {
    pub id: String,
    pub offset: i64,
    /// The id that it followed before it was promoted, and the first offset of that stream which it lacks.
    pub previous_id: String,
    pub promoted_at: i64,
    /// Of a replica.
    pub primary: Option<Primary>,
    pub is_linked: bool,
}

/// Counters that give away what has happened to a node's data. Its field names are a storage format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub run_id: String,
    /// Falls when the statistics are reset.
    pub commands: u64,
    /// Calls of the commands that replace keys without naming them.
    pub wipes: u64,
    pub evicted: u64,
}

impl NodeInfo {
    /// What it is made from. Redis 6.2 takes one section a call, and `INFO all` works out latency percentiles that
    /// are of no use here.
    pub const SECTIONS: [&str; 7] =
        ["server", "memory", "persistence", "stats", "replication", "commandstats", "keyspace"];

    pub fn new(info: &Info) -> Self {
        let number = |name| info.number(name).unwrap_or_default();
        let version = |product| Some(format!("{product} {}", info.get(&format!("{product}_version"))?));
        Self {
            history: History {
                run_id: info.get("run_id").unwrap_or_default().into(),
                commands: number("total_commands_processed"),
                wipes: calls(info, |command| WIPES.contains(&command)),
                evicted: number("evicted_keys"),
            },
            version: version("valkey").or_else(|| version("redis")).unwrap_or_default(),
            is_primary: info.get("role") == Some("master"),
            is_cluster: info.get("redis_mode").or(info.get("server_mode")) == Some("cluster"),
            replicas: number("connected_slaves"),
            used_memory: number("used_memory"),
            max_memory: number("maxmemory"),
            eviction: match info.get("maxmemory_policy").filter(|_| number("maxmemory") > 0) {
                Some(policy) if policy.starts_with("allkeys") => Eviction::AnyKey,
                Some(policy) if policy.starts_with("volatile") => Eviction::KeysWithTtl,
                _ => Eviction::Never,
            },
            replication: Replication::new(info),
            append_only: number("aof_enabled") == 1,
            libraries: number("number_of_libraries"),
            stream_bookkeeping: calls(info, Self::is_stream_bookkeeping),
            bitfields: calls(info, |command| command == "bitfield"),
            databases: info.databases().collect(),
            without_ttls: info
                .fields()
                .filter(|(_, value)| Info::entry(value, "expires") == Some(0))
                .filter_map(|(name, _)| name.strip_prefix("db")?.parse().ok())
                .collect(),
        }
    }

    /// Whether a command, named in lower case, may change a stream in a way that client tracking does not report.
    pub fn is_stream_bookkeeping(command: &str) -> bool {
        command.starts_with('x') && !PLAIN_STREAM_COMMANDS.contains(&command)
    }
}

impl Replication {
    fn new(info: &Info) -> Self {
        let offset = |name| info.get(name).and_then(|text| text.parse().ok()).unwrap_or_default();
        let primary = info.get("master_host").zip(info.get("master_port").and_then(|port| port.parse().ok()));
        Self {
            id: info.get("master_replid").unwrap_or_default().into(),
            offset: offset("master_repl_offset"),
            previous_id: info.get("master_replid2").unwrap_or_default().into(),
            promoted_at: offset("second_repl_offset"),
            primary: primary.map(|(host, port)| Primary { host: host.into(), port }),
            is_linked: info.get("master_link_status") == Some("up"),
        }
    }
}

/// How often the commands that `counts` picks were called, with all their subcommands.
fn calls(info: &Info, counts: impl Fn(&str) -> bool) -> u64 {
    let calls = |(name, value): (&str, &str)| {
        let command = name.strip_prefix("cmdstat_")?.split('|').next()?;
        Info::entry::<u64>(value, "calls").filter(|_| counts(command))
    };
    info.fields().filter_map(calls).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stream_commands_that_tracking_misses_count_as_bookkeeping() {
        let text = b"# Commandstats\r\ncmdstat_xadd:calls=7,usec=9\r\ncmdstat_xinfo|stream:calls=7,usec=9\r\n\
            cmdstat_xgroup|create:calls=2,usec=9\r\ncmdstat_xack:calls=3,usec=9\r\n";
        assert_eq!(NodeInfo::new(&Info::parse(text)).stream_bookkeeping, 5);
    }
}
