//! The figures of each command, as this proxy's clients saw it. The nodes count what the proxy made of those.

use crate::backend::{Info, Tally};
use crate::command::Command;
use crate::exec::stats::Stats;
use crate::resp::Value;

/// Replaces the sections that are about commands, where they were asked for.
pub fn replace_sections(info: &mut Info, stats: &Stats) {
    for section in &mut info.sections {
        let each = |prefix: &str, figures: fn(&Tally) -> String| {
            stats.commands.iter().map(|(name, tally)| (format!("{prefix}_{name}"), figures(tally))).collect()
        };
        let errors = stats.errors.iter().filter(|(_, count)| **count > 0);
        section.fields = match section.title.as_str() {
            "Commandstats" => each("cmdstat", calls),
            "Latencystats" => each("latency_percentiles_usec", percentiles),
            "Errorstats" => {
                errors.map(|(code, count)| (format!("errorstat_{code}"), format!("count={count}"))).collect()
            }
            _ => continue,
        };
    }
}

/// `LATENCY HISTOGRAM [command ...]`
pub fn histogram(command: Command, stats: &Stats) -> Value {
    let is_wanted = |name: &str| {
        let parent = name.split('|').next().unwrap_or(name);
        let mut asked = command.request.args().skip(2);
        asked.len() == 0 || asked.any(|asked| [name, parent].iter().any(|it| asked.eq_ignore_ascii_case(it.as_bytes())))
    };
    Value::map(stats.commands.iter().filter(|(name, _)| is_wanted(name)).map(|(name, tally)| {
        let buckets = Value::map(tally.cumulative().map(|(bound, count)| (bound, count.into())));
        (*name, Value::map([("calls", tally.requests().into()), ("histogram_usec", buckets)]))
    }))
}

fn calls(tally: &Tally) -> String {
    let (calls, micros, failed) = (tally.requests(), tally.micros, tally.errors);
    let each = micros as f64 / calls.max(1) as f64;
    format!("calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls=0,failed_calls={failed}")
}

fn percentiles(tally: &Tally) -> String {
    let bound = |share: f64| {
        let rank = (tally.requests() as f64 * share / 100.0).ceil() as u64;
        format!("p{share}={}.000", tally.cumulative().find(|(_, count)| *count >= rank).map_or(0, |(bound, _)| bound))
    };
    [50.0, 99.0, 99.9].map(bound).join(",")
}
