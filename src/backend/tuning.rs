//! The nodes' settings: which a client may change, and which must be the same on all.

use std::collections::BTreeMap;

use super::{Control, ControlError};
use crate::glob;

pub const NOTIFICATIONS: &str = "notify-keyspace-events";
/// If nodes differ in one of these, what becomes of a key depends on where it happens to be.
const SHARED: [&str; 4] = ["maxmemory-policy", "appendonly", "save", NOTIFICATIONS];
/// What `A` stands for in every version.
const ALL_EVENTS: &str = "g$lshzxetd";

/// None of them names a file, a login, an address or a primary.
const TUNING: &str = "maxmemory maxmemory-* lfu-* lazyfree-* active-defrag-* activedefrag activerehashing \
    active-expire-effort hz dynamic-hz *-max-listpack-* *-max-ziplist-* set-max-intset-entries list-compress-depth \
    hll-sparse-max-bytes stream-node-max-* notify-keyspace-events slowlog-* commandlog-* latency-* save appendonly \
    appendfsync no-appendfsync-on-rewrite auto-aof-rewrite-* aof-use-rdb-preamble aof-rewrite-incremental-fsync \
    rdb-save-incremental-fsync rdbcompression stop-writes-on-bgsave-error lua-time-limit busy-reply-threshold \
    proto-max-bulk-len client-query-buffer-limit client-output-buffer-limit tracking-table-max-keys timeout \
    tcp-keepalive loglevel jemalloc-bg-thread";

/// A node's values for the settings that all should share. Those that it does not tell are missing.
pub type SharedSettings = BTreeMap<String, String>;

/// `name` is in lower case.
pub fn may_be_set(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && TUNING.split(' ').any(|pattern| glob::matches(pattern.as_bytes(), name.as_bytes()))
}

pub async fn read(control: &mut Control) -> Result<SharedSettings, ControlError> {
    let mut settings = SharedSettings::new();
    for name in SHARED {
        settings.extend(control.setting(name).await?.map(|value| (name.into(), value)));
    }
    Ok(settings)
}

/// What a client can count on, for one of the shared settings.
pub fn of_fleet<'a>(name: &str, mut values: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
    let weakest = match name {
        "maxmemory-policy" => values.find(|policy| *policy != "noeviction"),
        "appendonly" => values.find(|switch| *switch == "no"),
        "save" => values.find(|points| points.is_empty()),
        NOTIFICATIONS => {
            let (first, spelt_out) = (values.next()?, |classes: &str| classes.replace('A', ALL_EVENTS));
            let mut common = spelt_out(first);
            common.retain(|class| values.clone().all(|other| spelt_out(other).contains(class)));
            return (common != spelt_out(first)).then_some(common);
        }
        _ => None,
    };
    weakest.map(String::from)
}

/// A sentence for each setting in which the nodes differ.
pub fn differences<'a>(nodes: impl Iterator<Item = (&'a str, &'a SharedSettings)> + Clone) -> Vec<String> {
    let describe = |setting: &str| {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (node, value) in nodes.clone().filter_map(|(node, settings)| Some((node, settings.get(setting)?))) {
            by_value.entry(value).or_default().push(node);
        }
        let groups = Vec::from_iter(by_value.iter().map(|(value, nodes)| format!("{value:?} on {}", nodes.join(", "))));
        (groups.len() > 1).then(|| format!("the nodes differ in {setting}: {}", groups.join("; ")))
    };
    SHARED.into_iter().filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_tune_may_be_set() {
        assert!(["maxmemory-policy", "zset-max-listpack-entries", "hz"].into_iter().all(may_be_set));
        let others = "dir dbfilename appendfilename logfile requirepass masterauth bind port replicaof maxmemory-*";
        assert!(!others.split(' ').any(may_be_set));
    }

    #[test]
    fn a_fleet_sends_only_the_events_that_all_its_nodes_do() {
        assert_eq!(of_fleet(NOTIFICATIONS, ["AKE", "gxE"].into_iter()).as_deref(), Some("gxE"));
        assert_eq!(of_fleet(NOTIFICATIONS, ["AKE", "AKE"].into_iter()), None);
    }
}
