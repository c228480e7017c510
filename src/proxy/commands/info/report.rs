//! The text of INFO, and the rules by which several nodes' fields become one.

use std::fmt;

type Fields = Vec<(String, String)>;

#[derive(Debug, Default)]
pub struct Report {
    sections: Vec<(String, Fields)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Sum,
    Least,
    Most,
    First,
}

impl Report {
    pub fn parse(text: &str) -> Self {
        let mut report = Self::default();
        for line in text.lines() {
            if let Some(title) = line.strip_prefix("# ") {
                report.add_section(title, Vec::new());
            } else if let (Some((name, value)), Some((_, fields))) = (line.split_once(':'), report.sections.last_mut())
                // The nodes' replicas are not the proxy's.
                && name.strip_prefix("slave").is_none_or(|number| number.parse::<u32>().is_err())
            {
                fields.push((name.into(), value.into()));
            }
        }
        report
    }

    pub fn merge<'a>(reports: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Self::default();
        for (number, report) in reports.enumerate() {
            for (title, fields) in &report.sections {
                let Some((_, known)) = merged.sections.iter_mut().find(|(known, _)| known == title) else {
                    merged.add_section(title, fields.clone());
                    continue;
                };
                for (name, value) in fields {
                    match known.iter_mut().find(|(known, _)| known == name) {
                        Some((_, old)) => *old = combine(title, name, old, value),
                        None if number > 0 && name.ends_with("_version") => {}
                        None => known.push((name.clone(), value.clone())),
                    }
                }
            }
        }
        merged.sections.iter_mut().for_each(|(title, fields)| tidy(title, fields));
        merged
    }

    pub fn add_section(&mut self, title: &str, fields: Fields) {
        self.sections.push((title.into(), fields));
    }

    /// Sets a field, if it is there.
    pub fn replace(&mut self, name: &str, value: &str) {
        let mut fields = self.sections.iter_mut().flat_map(|(_, fields)| fields);
        if let Some((_, old)) = fields.find(|(known, _)| known == name) {
            *old = value.into();
        }
    }

    /// The databases that have keys.
    pub fn databases(&self) -> Vec<u32> {
        let keyspace = self.sections.iter().filter(|(title, _)| title == "Keyspace");
        keyspace.flat_map(|(_, fields)| fields).filter_map(|(name, _)| name.strip_prefix("db")?.parse().ok()).collect()
    }

    pub fn hide_keys(&mut self, db: u32, hidden: i64) {
        for (_, fields) in self.sections.iter_mut().filter(|(title, _)| title == "Keyspace") {
            fields.retain_mut(|(name, value)| {
                if *name == format!("db{db}") {
                    *value = combine("Keyspace", name, value, &format!("keys={}", -hidden));
                }
                !value.starts_with("keys=0,") && !value.starts_with("keys=-")
            });
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (title, fields)) in self.sections.iter().enumerate() {
            write!(f, "{}# {title}\r\n", if index == 0 { "" } else { "\r\n" })?;
            fields.iter().try_for_each(|(name, value)| write!(f, "{name}:{value}\r\n"))?;
        }
        Ok(())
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
fn tidy(title: &str, fields: &mut Fields) {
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
        let (one, mut other) = (Report::parse(one), Report::parse(other));
        other.hide_keys(0, 1);
        assert_eq!(
            Report::merge([&one, &other].into_iter()).to_string(),
            "# Server\r\nredis_version:7.2.4\r\nhz:10\r\n\r\n# Memory\r\nused_memory:3072\r\nused_memory_human:3.00K\r\n\
             maxmemory_policy:allkeys-lru\r\n\r\n# Persistence\r\nloading:1\r\n\r\n# Keyspace\r\n\
             db2:keys=1,expires=0,avg_ttl=0\r\ndb10:keys=5,expires=2,avg_ttl=9\r\n"
        );
    }
}
