//! The results, as Markdown.

use std::fs;

use crate::load::Sample;
use crate::support::redis::server;
use crate::workload::Workload;

/// One contender's samples in one workload, a sample a round.
pub struct Row {
    pub name: String,
    pub samples: Vec<Sample>,
}

impl Row {
    fn median(&self, of: fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().map(of))
    }

    /// How many times as many requests this serves per CPU second as `other`, comparing round with round.
    fn lead_over(&self, other: &Row) -> f64 {
        other.ratio(self, |sample| sample.cpu_micros)
    }

    fn ratio(&self, other: &Row, of: fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().zip(&other.samples).map(|(ours, theirs)| of(ours) / of(theirs)))
    }
}

pub fn heading(rounds: u32, seconds: f64) {
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let (model, (major, minor)) = (model.map_or("An unknown CPU", |(_, model)| model), server().version);
    println!("{model}; Redis {major}.{minor}; medians of {rounds} rounds of about {seconds} s.");
}

pub fn table(workload: &Workload, rows: &[Row]) {
    println!("\n### {} (`{}`)\n", workload.title, workload.name);
    println!(
        "| | CPU µs/request | CPU ratio | requests/s | ratio | p50 ms | p99 ms | ratio | node commands/request | peak MB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    for row in rows {
        println!(
            "| {} | {:.2} | {:.2} | {:.0} | {:.2} | {:.3} | {:.3} | {:.2} | {:.2} | {:.0} |",
            row.name,
            row.median(|sample| sample.cpu_micros),
            rows[0].lead_over(row),
            row.median(|sample| sample.per_second),
            rows[0].ratio(row, |sample| sample.per_second),
            row.median(|sample| sample.p50_ms),
            row.median(|sample| sample.p99_ms),
            row.ratio(&rows[0], |sample| sample.p99_ms),
            row.median(|sample| sample.node_commands),
            row.median(|sample| sample.peak_megabytes),
        );
    }
}

/// The headline workloads, which all have the same contenders, side by side.
pub fn summary(results: &[(&Workload, Vec<Row>)]) {
    let headline: Vec<_> = results.iter().filter(|(workload, _)| workload.main).collect();
    let Some((subject, rivals)) = headline.first().and_then(|(_, rows)| rows.split_first()) else { return };
    println!("\n### Requests per CPU second: {} against the others\n", subject.name);
    println!("| workload |{}", rivals.iter().map(|rival| format!(" × {} |", rival.name)).collect::<String>());
    println!("|---|{}", "--:|".repeat(rivals.len()));
    for (workload, rows) in headline {
        let leads: String = rows[1..].iter().map(|rival| format!(" {:.2} |", rows[0].lead_over(rival))).collect();
        println!("| {} |{leads}", workload.title);
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
