//! Hard clients and failing nodes: what each costs a bystander, and the proxy in memory.
//!
//! It exits with status 1 if a scenario misses its bound.

mod rig;
mod scenarios;
#[expect(dead_code, unused_imports, reason = "the benchmark needs only part of the tests' harness")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use rig::{Bystander, Rig, megabytes};

#[derive(Parser)]
#[command(name = "cargo bench --bench stress --")]
struct Options {
    /// Run only the scenarios whose titles contain this
    #[arg(default_value = "")]
    filter: String,
    /// The binary to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_ringway"))]
    ringway: PathBuf,
    /// Cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let program = options.ringway.canonicalize().expect("--ringway names a file");
    support::process::raise_file_limit();

    println!("| Scenario | Outcome | Bystander p99 | Its slowest | Peak memory | Memory after |");
    println!("|---|---|--:|--:|--:|--:|");
    let mut status = ExitCode::SUCCESS;
    for (title, scenario) in scenarios::ALL.iter().filter(|(title, _)| title.contains(&options.filter)) {
        let mut rig = Rig::start(&program);
        let bystander = Bystander::start(rig.client());
        let (outcome, is_within_bound) = scenario(&mut rig);
        let micros = bystander.stop();
        println!(
            "| {title} | {outcome}{} | {:.1} ms | {:.0} ms | {} | {} |",
            if is_within_bound { "" } else { " (OVER ITS BOUND)" },
            micros.value_at_quantile(0.99) as f64 / 1e3,
            micros.max() as f64 / 1e3,
            megabytes(rig.proxy.peak_memory()),
            megabytes(rig.settled_memory()),
        );
        if !is_within_bound {
            status = ExitCode::FAILURE;
        }
    }
    status
}
