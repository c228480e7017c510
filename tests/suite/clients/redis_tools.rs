//! redis-cli and redis-benchmark.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::Command;

use crate::support::command::Command as _;
use crate::support::process::run;
use crate::support::programs::redis_tool;
use crate::support::{Fleet, Process};

fn cli(fleet: &Fleet, arguments: &[&str]) -> Command {
    let mut cli = redis_tool("cli", fleet.proxy.port());
    cli.args(arguments);
    cli
}

fn fleet_with_keys(count: usize) -> Fleet {
    let fleet = Fleet::start(3);
    fleet.client().pipeline((0..count).map(|number| format!("SET key:{number} value")));
    fleet
}

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

#[test]
fn cli_scan_lists_every_key() {
    let fleet = fleet_with_keys(500);
    let listing = run(cli(&fleet, &["--scan", "--pattern", "key:1*"])).success();
    let mut listed: Vec<&str> = listing.lines().collect();
    listed.sort_unstable();
    let mut expected: Vec<String> =
        (0..500).map(|n| format!("key:{n}")).filter(|key| key.starts_with("key:1")).collect();
    expected.sort();
    assert_eq!(listed, expected);
}

#[test]
fn cli_bigkeys_finds_the_biggest_on_any_node() {
    let fleet = fleet_with_keys(200);
    fleet.client().pipeline(["SETRANGE in2 4999 x", "RPUSH in1 a b c"]);
    let report = run(cli(&fleet, &["--bigkeys"])).success();
    let summary = report.split_once("--------").expect(&report).1;
    assert!(summary.contains("Sampled 202 keys"), "{report}");
    assert!(summary.lines().any(|line| line.contains("in2") && line.contains("5000 bytes")), "{report}");
    assert!(summary.lines().any(|line| line.contains("in1") && line.contains("3 items")), "{report}");
}

#[test]
fn cli_stat_counts_the_keys_of_every_node() {
    let fleet = fleet_with_keys(4321);
    let stat = Process::spawn(cli(&fleet, &["--stat", "-i", "0.002"]));
    let line = stat.wait_for_line("4321 ");
    // redis-cli shows a field that INFO lacks as the lowest 64-bit number.
    assert!(line.starts_with("4321 ") && !line.contains('-'), "{line}");
}

#[test]
fn cli_pipe_loads_every_command() {
    const COUNT: i64 = 30_000;
    let fleet = Fleet::start(3);
    let commands: Vec<u8> = (0..COUNT).flat_map(|number| ["SET", &format!("key:{number}"), "value"].wire()).collect();
    let mut pipe = cli(&fleet, &["--pipe"]);
    pipe.stdin(file_of(&commands));
    let report = run(pipe).success();
    assert!(report.contains(&format!("errors: 0, replies: {COUNT}")), "{report}");
    assert_eq!(fleet.client().call("DBSIZE"), COUNT);
}

#[test]
fn benchmark_runs_its_default_suite_without_an_error() {
    let fleet = Fleet::start(3);
    for arguments in ["-q -n 300", "-q -n 300 -c 5 -P 8 -r 1000"] {
        let mut benchmark = redis_tool("benchmark", fleet.proxy.port());
        benchmark.args(arguments.split(' '));
        let output = run(benchmark);
        assert_eq!(output.stderr, "");
        assert!(output.success().contains("MSET (10 keys)"));
    }
}
