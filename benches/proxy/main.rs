//! What a request costs in ringway, twemproxy, any other proxy and Redis itself, measured in turn in one run.
//!
//! The contender has one core to itself; the nodes and redis-benchmark share the rest. Rounds are interleaved, so
//! that drift in the machine's speed falls on every contender alike. Linux only: CPU time is read from `/proc`.

mod contender;
mod cores;
mod load;
mod report;
#[expect(dead_code, unused_imports, reason = "the benchmark needs only part of the tests' harness")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use contender::{Contender, Program};
use cores::Cores;
use report::Row;
use support::{Redis, Relay};
use workload::{Rivals, WORKLOADS, Workload};

#[derive(Parser)]
#[command(name = "cargo bench --bench proxy --")]
struct Options {
    /// Another proxy to measure. The command runs in `sh` and must stay in the foreground, as one process, with
    /// {port}, {workers}, {dir} (a scratch directory) and {nodes} (host:port, separated by spaces) filled in
    #[arg(long, value_name = "NAME=COMMAND", value_parser = peer)]
    peer: Vec<(String, String)>,
    /// Run only these workloads; `main` is the first five
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,
    /// Leave out these contenders
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip: Vec<String>,
    /// Measurements of each contender, of which the median is reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// About how long one measurement takes
    #[arg(long, default_value_t = 1.5)]
    seconds: f64,
    /// The binary to measure; repeat it to compare builds
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_ringway"))]
    ringway: Vec<PathBuf>,
    /// Cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn peer(argument: &str) -> Result<(String, String), &'static str> {
    argument.split_once('=').map(|(name, command)| (name.into(), command.into())).ok_or("expected NAME=COMMAND")
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name).chain(["main"]))
}

fn main() {
    let options = Options::parse();
    let cores = Cores::claim();
    support::process::raise_file_limit();
    report::heading(options.rounds, options.seconds);

    let named = |name: &str| options.only.iter().any(|only| only == name);
    let mut results = Vec::new();
    for workload in WORKLOADS {
        if options.only.is_empty() || named(workload.name) || (workload.main && named("main")) {
            let rows = run(workload, &options, &cores);
            report::table(workload, &rows);
            results.push((workload, rows));
        }
    }
    report::summary(&results);
}

fn run(workload: &Workload, options: &Options, cores: &Cores) -> Vec<Row> {
    let nodes: Vec<Redis> = (0..workload.nodes).map(|_| Redis::start()).collect();
    nodes.iter().for_each(|node| load::populate(&mut node.client(), workload));
    let relays: Vec<Relay> = match workload.round_trip {
        Duration::ZERO => Vec::new(),
        _ => nodes.iter().map(|node| Relay::to(&node.address())).collect(),
    };
    relays.iter().for_each(|relay| relay.delay(workload.round_trip / 2));
    let addresses: Vec<String> = match relays.as_slice() {
        [] => nodes.iter().map(Redis::address).collect(),
        relays => relays.iter().map(Relay::address).collect(),
    };

    let mut field: Vec<_> = programs(workload, options)
        .into_iter()
        .filter(|(name, _)| !options.skip.contains(name))
        .map(|(name, program)| {
            let contender = Contender::start(&program, workload, &addresses, cores);
            let requests = load::warm_up(&contender, workload, options.seconds * workload.stretch);
            (contender, requests, Row { name, samples: Vec::new() })
        })
        .collect();
    for _ in 0..options.rounds {
        for (contender, requests, row) in &mut field {
            row.samples.push(load::measure(contender, workload, &nodes, *requests));
        }
    }
    field.into_iter().map(|(_, _, row)| row).collect()
}

/// The contenders in a workload, by name. The first is the one that the others are compared with.
fn programs(workload: &Workload, options: &Options) -> Vec<(String, Program)> {
    let mut programs = Vec::new();
    for (index, path) in options.ringway.iter().enumerate() {
        let name = if index == 0 { "ringway".to_owned() } else { format!("ringway-{}", index + 1) };
        programs.push((name.clone(), Program::Ringway(path.clone(), workload::DEFAULTS)));
        if let Some(variant) = workload.variant {
            programs.push((format!("{name}, {}", variant.name), Program::Ringway(path.clone(), variant)));
        }
    }
    if workload.rivals != Rivals::None {
        programs.push(("twemproxy".into(), Program::Twemproxy));
        programs.extend(options.peer.iter().map(|(name, command)| (name.clone(), Program::Peer(command.clone()))));
    }
    if workload.rivals == Rivals::ProxiesAndRedis {
        programs.push(("direct".into(), Program::Redis));
    }
    programs
}
