//! One measurement: redis-benchmark against a contender.

use crate::contender::Contender;
use crate::support::process::run;
use crate::support::programs::redis_tool;
use crate::support::{Client, Redis};
use crate::workload::{Traffic, Workload};

pub struct Sample {
    pub cpu_micros: f64,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// Commands that the nodes ran, per request.
    pub node_commands: f64,
    pub peak_megabytes: f64,
}

/// What redis-benchmark says of one command.
struct Timing {
    per_second: f64,
    p50_ms: f64,
    p99_ms: f64,
}

/// Writes every key that redis-benchmark can name, so that each read is a hit.
pub fn populate(server: &mut Client, workload: &Workload) {
    const FILL: &str = "for i = ARGV[1], ARGV[2] - 1 do redis.call('SET', string.format('key:%012d', i), ARGV[3]) end";
    const BATCH: u64 = 10_000;
    let value = "x".repeat(workload.value_size);
    for first in (0..workload.keys).step_by(BATCH as usize) {
        let end = workload.keys.min(first + BATCH);
        assert!(server.call(["EVAL", FILL, "0", &first.to_string(), &end.to_string(), &value]).is_null());
    }
}

/// Opens the contender's links and grows its buffers. Returns how many of each command take about `seconds` in all,
/// since redis-benchmark stops on a count and not on a time.
pub fn warm_up(contender: &Contender, workload: &Workload, seconds: f64) -> u64 {
    let batch = workload.clients * workload.pipeline;
    let mut requests = batch * 10;
    // A short run is mostly connecting and TLS handshakes, so it is repeated until it is long enough to judge by.
    loop {
        let timings = benchmark(contender, workload, requests);
        let each = timings.iter().map(|timing| timing.per_second.recip()).sum::<f64>();
        let estimate = ((seconds / each) as u64).clamp(1, requests * 100).next_multiple_of(batch);
        if estimate <= requests * 3 {
            return estimate;
        }
        requests = (estimate / 2).next_multiple_of(batch);
    }
}

/// Sends each of the workload's commands `requests` times. Latencies are the mean over those commands.
pub fn measure(contender: &Contender, workload: &Workload, nodes: &[Redis], requests: u64) -> Sample {
    let node_commands = || nodes.iter().map(|node| node.client().counter("total_commands_processed")).sum::<u64>();
    let (commands_before, cpu_before) = (node_commands(), contender.process.cpu_time());
    let timings = benchmark(contender, workload, requests);
    let (cpu, commands) = (contender.process.cpu_time() - cpu_before, node_commands() - commands_before);

    let total = requests as f64 * timings.len() as f64;
    let mean = |of: fn(&Timing) -> f64| timings.iter().map(of).sum::<f64>() / timings.len() as f64;
    Sample {
        cpu_micros: cpu.as_secs_f64() * 1e6 / total,
        per_second: mean(|timing| timing.per_second.recip()).recip(),
        p50_ms: mean(|timing| timing.p50_ms),
        p99_ms: mean(|timing| timing.p99_ms),
        node_commands: commands as f64 / total,
        peak_megabytes: contender.process.peak_memory() as f64 / f64::from(1 << 20),
    }
}

/// redis-benchmark exits at the first error reply, so a contender cannot look fast by failing.
fn benchmark(contender: &Contender, workload: &Workload, requests: u64) -> Vec<Timing> {
    let mut load = redis_tool("benchmark", contender.port.number());
    let Workload { clients, pipeline, keys, value_size, .. } = workload;
    load.args(format!("--csv -n {requests} -c {clients} -P {pipeline} -r {keys} -d {value_size}").split(' '));
    if contender.tls {
        load.args(["--tls", "--insecure"]);
    }
    match workload.traffic {
        Traffic::SetAndGet => load.args(["-t", "set,get"]),
        Traffic::Get => load.args(["-t", "get"]),
        Traffic::Mget(keys) => load.arg("MGET").args(vec!["key:__rand_int__"; keys]),
    };
    let csv = run(load).success();
    let timing = |line: &str| {
        let numbers: Vec<f64> =
            line.split(',').skip(1).filter_map(|cell| cell.trim_matches('"').parse().ok()).collect();
        let [per_second, _mean, _min, p50_ms, _p95, p99_ms, _max] = numbers[..] else { return None };
        Some(Timing { per_second, p50_ms, p99_ms })
    };
    let timings: Vec<Timing> = csv.lines().filter_map(timing).collect();
    assert!(!timings.is_empty(), "redis-benchmark reported nothing:\n{csv}");
    timings
}
