//! `ringway hotkeys`: the hot-key report, once. `ringway top` shows the same rows.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::remote::{Remote, Target};
use super::table;
use super::{Result, note, print};
use crate::hotkeys::Limits;
use crate::text::{is_deceptive, printable};

const EXAMPLES: &str = "\
Examples:
  ringway hotkeys
  ringway hotkeys -n 50 --by bytes --all
  ringway hotkeys --json | jq -r '.[] | select(.hot).key'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// How many keys to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    count: u16,

    #[command(flatten)]
    ranking: Ranking,

    /// Print every field, as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(Args, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ranking {
    /// What the keys are sorted by
    #[arg(long, value_enum, default_value_t)]
    pub by: By,

    /// Sum over all the proxies that share this one's state
    #[arg(long)]
    pub all: bool,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum By {
    /// Commands a second
    #[default]
    Rate,
    /// Bytes of requests and replies a second
    Bytes,
    /// A count that fades slowly, and so remembers keys that have cooled
    LongTerm,
}

impl Ranking {
    pub async fn fetch(self, remote: &mut Remote, count: u16) -> Result<Value> {
        let order = match self.by {
            By::Rate => "RATE",
            By::Bytes => "BYTES",
            By::LongTerm => "LONG_TERM",
        };
        let count = count.to_string();
        let command: Vec<_> = ["HOTKEYS", &count, "BY", order].into_iter().chain(self.all.then_some("ALL")).collect();
        Ok(remote.proxy(&command).await?)
    }
}

/// A row of `PROXY HOTKEYS`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct HotKey {
    name: String,
    pub db: u32,
    node: String,
    pub per_second: u64,
    pub bytes_per_second: u64,
    reads: u64,
    writes: u64,
    /// From 0 to 1.
    pub throttled: f64,
    cached: u64,
    limits: Limits,
    #[serde(deserialize_with = "flag")]
    pub hot: bool,
    #[serde(deserialize_with = "flag")]
    cacheable: bool,
    #[serde(deserialize_with = "flag")]
    pub under_shield: bool,
    shared: u64,
}

fn flag<'de, D: Deserializer<'de>>(one_or_zero: D) -> Result<bool, D::Error> {
    Ok(u8::deserialize(one_or_zero)? != 0)
}

impl HotKey {
    pub fn name(&self) -> String {
        printable(self.name.as_bytes())
    }

    pub fn node(&self) -> String {
        printable(self.node.as_bytes())
    }

    pub fn write_share(&self) -> String {
        self.share(self.writes)
    }

    pub fn is_cached(&self) -> bool {
        self.cacheable && self.cached > 0
    }

    /// What the shield, its clamps and the cache are doing for it.
    pub fn state(&self) -> String {
        let Limits { all, reads, writes } = self.limits;
        let limits = [(all, "/s"), (reads, " reads/s"), (writes, " writes/s")];
        let limits: String = limits.iter().filter_map(|(rate, unit)| Some(format!(" {}{unit}", (*rate)?))).collect();
        let cache = if self.is_cached() { format!("{} cached", self.share(self.cached)) } else { "cacheable".into() };
        let states = [
            self.hot.then(|| "hot".to_owned()),
            self.under_shield.then(|| "shielded".to_owned()),
            (self.under_shield && self.shared > 0).then(|| format!("{} shared", self.share(self.shared))),
            (self.throttled > 0.0).then(|| format!("{} throttled", percent(self.throttled, 1.0))),
            (!limits.is_empty()).then(|| format!("clamp{limits}")),
            self.cacheable.then_some(cache),
        ];
        states.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn share(&self, commands: u64) -> String {
        percent(commands as f64, self.reads as f64 + self.writes as f64)
    }
}

pub async fn run(arguments: Arguments) -> Result {
    let report = arguments.ranking.fetch(&mut arguments.target.connect().await?, arguments.count).await?;
    if arguments.json {
        return print(&json(&report));
    }
    let keys: Vec<HotKey> = serde_json::from_value(report)?;
    if keys.is_empty() {
        note("No key has been used lately, or hotkeys.track is off.");
        return Ok(());
    }
    print(&table(&keys))
}

/// JSON allows some characters that a terminal obeys. They can only be inside strings, where an escape means the same.
fn json(report: &Value) -> String {
    let mut text = String::new();
    for character in format!("{report:#}\n").chars() {
        if character != '\n' && is_deceptive(character) {
            text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            text.push(character);
        }
    }
    text
}

fn table(keys: &[HotKey]) -> String {
    let heading = ["KEY", "NODE", "DB", "PER SECOND", "WRITES", "BYTES/S", "STATE"].map(str::to_owned);
    let row = |key: &HotKey| {
        let (rate, size) = (grouped(key.per_second), bytes(key.bytes_per_second));
        [key.name(), key.node(), key.db.to_string(), rate, key.write_share(), size, key.state()]
    };
    let rows: Vec<_> = [heading].into_iter().chain(keys.iter().map(row)).collect();
    table::layout(&rows, 2..6)
}

/// `1,234,567`
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn bytes(count: u64) -> String {
    match count.checked_ilog2().unwrap_or_default() / 10 {
        0 => format!("{count} B"),
        power => {
            format!("{:.1} {}iB", count as f64 / (1u64 << (10 * power)) as f64, char::from(b" KMGTPE"[power as usize]))
        }
    }
}

pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * part / whole {
        share if !share.is_finite() => "-".to_owned(),
        share if share > 0.0 && share < 1.0 => "<1%".to_owned(),
        share => format!("{share:.0}%"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_line_up_under_wide_characters() {
        let keys = json!([
            {"name": "商品", "node": "a", "per_second": 1500, "reads": 90, "writes": 10, "throttled": 0.25, "limits": {"reads": 500, "writes": 10}, "hot": 1},
            {"name": "a\tb", "node": "b", "db": 3, "per_second": 7, "reads": 70, "bytes_per_second": 1536, "limits": {"all": 9}},
        ]);
        let expected = "\
KEY   NODE  DB  PER SECOND  WRITES  BYTES/S  STATE
商品  a      0       1,500     10%      0 B  hot, 25% throttled, clamp 500 reads/s 10 writes/s
a\\tb  b      3           7      0%  1.5 KiB  clamp 9/s
";
        assert_eq!(table(&serde_json::from_value::<Vec<_>>(keys).unwrap()), expected);
    }

    #[test]
    fn json_is_safe_for_a_terminal_and_still_means_the_same() {
        let report = json!([{"key": "\u{1b}\u{7f}\u{9b}\u{202e}\u{e0041}\n"}]);
        let text = json(&report);
        assert!(text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)), "{text}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), report);
    }
}
