//! The rules by which several nodes' INFO becomes one.

use crate::backend::{Info, InfoSection};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Sum,
    Least,
    Most,
    First,
}

pub fn merge<'a>(reports: impl Iterator<Item = &'a Info>) -> Info {
    let mut merged = Info::default();
    for section in reports.flat_map(|report| &report.sections) {
        let Some(known) = merged.sections.iter_mut().find(|known| known.title == section.title) else {
            merged.sections.push(section.clone());
            continue;
        };
        for (name, value) in &section.fields {
            match known.fields.iter_mut().find(|(known, _)| known == name) {
                Some((_, old)) => *old = combine(&section.title, name, old, value),
                None if name.ends_with("_version") => {}
                None => known.fields.push((name.clone(), value.clone())),
            }
        }
    }
    merged.sections.iter_mut().for_each(tidy);
    merged
}

/// Sets a field, if it is there.
pub fn replace(info: &mut Info, name: &str, value: &str) {
    let mut fields = info.sections.iter_mut().flat_map(|section| &mut section.fields);
    if let Some((_, old)) = fields.find(|(known, _)| known == name) {
        *old = value.into();
    }
}

pub fn hide_keys(info: &mut Info, db: u32, hidden: i64) {
    for section in info.sections.iter_mut().filter(|section| section.title == "Keyspace") {
        section.fields.retain_mut(|(name, value)| {
            if *name == format!("db{db}") {
                *value = combine("Keyspace", name, value, &format!("keys={}", -hidden));
            }
            !value.starts_with("keys=0,") && !value.starts_with("keys=-")
        });
    }
}

fn rule(section: &str, name: &str) -> Rule {
    let ends = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    match section {
        _ if ends(&["_version"]) || matches!(name, "connected_slaves" | "rdb_last_save_time" | "aof_enabled") => {
            Rule::Least
        }
        "Server" | "Replication" | "Cluster" | "Modules" => Rule::First,
        _ if ends(&[
            "_ratio",
            "_perc",
            "_per_call",
            "avg_ttl",
            "_time_sec",
            "_in_progress",
            "loading",
            "system_memory",
        ]) =>
        {
            Rule::Most
        }
        "Latencystats" | "Persistence" if name != "rdb_changes_since_last_save" => Rule::Most,
        _ if name.contains("_max_") || name.starts_with("latest_") => Rule::Most,
        _ => Rule::Sum,
    }
}

fn combine(section: &str, name: &str, old: &str, new: &str) -> String {
    if old.contains('=') {
        let entry = |entry: &str| {
            let Some((key, value)) = entry.split_once('=') else { return entry.to_owned() };
            let other = new.split(',').find_map(|entry| entry.strip_prefix(key)?.strip_prefix('='));
            format!("{key}={}", other.map_or_else(|| value.to_owned(), |other| combine(section, key, value, other)))
        };
        return old.split(',').map(entry).collect::<Vec<_>>().join(",");
    }
    let numbers = |text: &str| text.split('.').map(str::parse).collect::<Result<Vec<u64>, _>>().ok();
    match (rule(section, name), old.parse::<f64>(), new.parse::<f64>()) {
        // One node without a limit leaves the fleet without one.
        (Rule::Sum, ..) if name == "maxmemory" && (old == "0" || new == "0") => "0".into(),
        (Rule::Sum, Ok(one), Ok(other)) => match (old.parse::<i64>(), new.parse::<i64>()) {
            (Ok(one), Ok(other)) => one.saturating_add(other).to_string(),
            _ => format!("{:.*}", old.split_once('.').map_or(0, |(_, digits)| digits.len()), one + other),
        },
        (Rule::Most, Ok(one), Ok(other)) if other > one => new.into(),
        (Rule::Least, ..) if numbers(new).is_some() && numbers(new) < numbers(old) => new.into(),
        // Clients look at these to learn whether anything is amiss, or whether a key can be evicted.
        _ if old == "ok" || old == "noeviction" => new.into(),
        _ => old.into(),
    }
}

/// Brings what is derived from other fields up to date.
fn tidy(InfoSection { title, fields }: &mut InfoSection) {
    // The nodes' replicas are not the proxy's.
    fields.retain(|(name, _)| name.strip_prefix("slave").is_none_or(|number| number.parse::<u32>().is_err()));
    for index in 0..fields.len() {
        let source =
            fields[index].0.strip_suffix("_human").and_then(|plain| fields.iter().find(|(name, _)| name == plain));
        if let Some(Ok(bytes)) = source.map(|(_, value)| value.parse()) {
            fields[index].1 = human(bytes);
        }
    }
    if title == "Keyspace" {
        fields.sort_by_key(|(name, _)| (name.len(), name.clone()));
    }
}

fn human(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or_default() / 10 {
        0 => format!("{bytes}B"),
        power => {
            format!("{:.2}{}", bytes as f64 / (1u64 << (10 * power)) as f64, char::from(b"BKMGTPE"[power as usize]))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_nodes_read_as_one() {
        let one = "# Server\r\nredis_version:7.10.0\r\nhz:10\r\n\r\n# Memory\r\nused_memory:1024\r\nused_memory_human:1.00K\r\n\
                   maxmemory_policy:noeviction\r\n\r\n# Persistence\r\nloading:0\r\n\r\n# Keyspace\r\ndb10:keys=2,expires=1,avg_ttl=5\r\n";
        let other = "# Server\r\nredis_version:7.2.4\r\nhz:10\r\n\r\n# Memory\r\nused_memory:2048\r\nused_memory_human:2.00K\r\n\
                     maxmemory_policy:allkeys-lru\r\n\r\n# Persistence\r\nloading:1\r\n\r\n# Keyspace\r\n\
                     db0:keys=1,expires=0,avg_ttl=0\r\ndb2:keys=1,expires=0,avg_ttl=0\r\ndb10:keys=3,expires=1,avg_ttl=9\r\n";
        let (one, mut other) = (Info::parse(one.as_bytes()), Info::parse(other.as_bytes()));
        hide_keys(&mut other, 0, 1);
        assert_eq!(
            merge([&one, &other].into_iter()).to_string(),
            "# Server\r\nredis_version:7.2.4\r\nhz:10\r\n\r\n# Memory\r\nused_memory:3072\r\nused_memory_human:3.00K\r\n\
             maxmemory_policy:allkeys-lru\r\n\r\n# Persistence\r\nloading:1\r\n\r\n# Keyspace\r\n\
             db2:keys=1,expires=0,avg_ttl=0\r\ndb10:keys=5,expires=2,avg_ttl=9\r\n"
        );
    }
}
