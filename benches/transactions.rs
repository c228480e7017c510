//! What atomicity costs: `cross_node: atomic` beside `split`, and through one to ten proxies, over three nodes.
//!
//! The contenders take turns in each round, and the median is reported.

#[expect(dead_code, unused_imports, reason = "the benchmark needs only part of the tests' harness")]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::thread::scope;

use support::process::run;
use support::programs::redis_tool;
use support::{Proxy, Redis};

const ROUNDS: usize = 3;
const RANDOM: &str = "key:__rand_int__";

/// Requests a second, and the median and 99th percentile of their times in milliseconds.
type Figures = [f64; 3];
type Measure<'a> = &'a dyn Fn(&Proxy) -> Figures;

fn load(proxy: &Proxy, clients: usize, requests: usize, command: &str) -> Figures {
    let mut benchmark = redis_tool("benchmark", proxy.port());
    benchmark.args(format!("--csv -r 1000000 -c {clients} -n {requests} {command}").split(' '));
    let report = run(benchmark).success();
    let fields = Vec::from_iter(report.lines().last().unwrap().split(',').map(|field| field.trim_matches('"')));
    [1, 4, 6].map(|index| fields[index].parse().unwrap())
}

fn mset(first: &str, keys: usize) -> String {
    format!("MSET {first} v{}", format!(" {RANDOM} v").repeat(keys - 1))
}

/// Runs each measurement once in every round.
fn medians<const N: usize>(measurements: [&dyn Fn() -> Figures; N]) -> [Figures; N] {
    let rounds = [(); ROUNDS].map(|()| measurements.map(|measure| measure()));
    std::array::from_fn(|contender| {
        std::array::from_fn(|figure| {
            let mut samples = rounds.map(|round| round[contender][figure]);
            samples.sort_by(f64::total_cmp);
            samples[ROUNDS / 2]
        })
    })
}

/// Proxies over three nodes of their own.
fn fleet(proxies: usize, yaml: &str) -> (Vec<Proxy>, [Redis; 3]) {
    let nodes = [(); 3].map(|()| Redis::start());
    let start = |_| Proxy::over(nodes.iter().map(Redis::address)).yaml(&format!("workers: 1\n{yaml}")).start();
    ((0..proxies).map(start).collect(), nodes)
}

fn main() {
    let (atomic, split) = (fleet(1, ""), fleet(1, "cross_node: split"));
    let bystander = |proxy: &Proxy| {
        scope(|threads| {
            threads.spawn(|| load(proxy, 50, 30_000, &mset(RANDOM, 10)));
            load(proxy, 1, 500, "GET bystander")
        })
    };
    let cases: [(&str, Measure); 4] = [
        ("MSET of 10 keys, 50 clients", &|proxy| load(proxy, 50, 30_000, &mset(RANDOM, 10))),
        ("The same, one client", &|proxy| load(proxy, 1, 4000, &mset(RANDOM, 10))),
        ("The same, 50 clients with one key in common", &|proxy| load(proxy, 50, 6000, &mset("in0", 10))),
        ("A bystander's GET beside the first", &bystander),
    ];
    println!("| Load | atomic, a second | split | Ratio | atomic p50, p99 ms | split |\n|---|--:|--:|--:|--:|--:|");
    for (name, measure) in cases {
        let [[rate, p50, p99], [other, other_p50, other_p99]] =
            medians([&|| measure(&atomic.0[0]), &|| measure(&split.0[0])]);
        let ratio = rate / other;
        println!(
            "| {name} | {rate:.0} | {other:.0} | {ratio:.2} | {p50:.2}, {p99:.2} | {other_p50:.2}, {other_p99:.2} |"
        );
    }

    let fleets = [1, 3, 10].map(|proxies| fleet(proxies, ""));
    let spread = |proxies: &[Proxy]| {
        let each = |proxy| move || load(proxy, 60 / proxies.len(), 12_000 / proxies.len(), &mset(RANDOM, 10));
        let all = scope(|threads| {
            let loads = Vec::from_iter(proxies.iter().map(|proxy| threads.spawn(each(proxy))));
            Vec::from_iter(loads.into_iter().map(|load| load.join().unwrap()))
        });
        let sum = |figure: usize| all.iter().map(|figures| figures[figure]).sum::<f64>();
        [sum(0), sum(1) / all.len() as f64, sum(2) / all.len() as f64]
    };
    let results = medians([&|| spread(&fleets[0].0), &|| spread(&fleets[1].0), &|| spread(&fleets[2].0)]);
    println!("\n| Proxies | MSET of 10 keys, a second from 60 clients | Ratio | p50, p99 ms |\n|--:|--:|--:|--:|");
    for ((proxies, _), [rate, p50, p99]) in fleets.iter().zip(results) {
        println!("| {} | {rate:.0} | {:.2} | {p50:.2}, {p99:.2} |", proxies.len(), rate / results[0][0]);
    }
}
