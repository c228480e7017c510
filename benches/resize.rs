//! A fourth node joins three under load: the copy's speed, the hold, the clients' latency and the proxy's memory.

#[expect(dead_code, unused_imports, reason = "the benchmark needs only part of the tests' harness")]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use hdrhistogram::Histogram;
use ringway::ring::{Ring, Settings};

use support::{Client, Fleet, Reply};

const CONNECTIONS: u64 = 4;
/// Commands that a connection sends at once, half of them writes.
const BURST: u64 = 10;
const VALUE: [u8; 32] = [b'v'; 32];
const BASELINE: Duration = Duration::from_secs(3);
/// The run gives up after this, so that it never loads the machine for ever.
const LONGEST: Duration = Duration::from_secs(600);

const STAGES: [&str; 3] = ["Before", "Copy and hold", "Cleaning"];

#[derive(Parser)]
#[command(name = "cargo bench --bench resize --")]
struct Options {
    /// Keys in the fleet, of which about a quarter move
    #[arg(default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..=100_000_000))]
    keys: u64,
    /// The clients' commands a second
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(100..=1_000_000))]
    load: u64,
    /// The proxy's resize.copy_rate; 0 for no limit
    #[arg(long, default_value_t = 0)]
    copy_rate: u64,
    /// Cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() {
    let options = &Options::parse();
    let mut fleet = Fleet::with(3, &format!("workers: 1\nresize: {{copy_rate: {}}}", options.copy_rate));
    populate(&fleet, options.keys);
    let spare = fleet.spare();
    let (fleet, stage) = (&fleet, &AtomicUsize::new(0));

    let (latencies, memory, (copy_time, status)) = thread::scope(|scope| {
        let load = |seed| scope.spawn(move || drive(fleet.client(), options, stage, seed));
        let clients: Vec<_> = (0..CONNECTIONS).map(load).collect();
        thread::sleep(BASELINE);
        let memory = fleet.proxy.peak_memory();
        let outcome = add(fleet.client(), &fleet.nodes[spare].address(), stage);
        (
            Vec::from_iter(clients.into_iter().map(|client| client.join().expect("no client saw an error"))),
            memory,
            outcome,
        )
    });

    assert!(status.field("error").is_null(), "{status:?}");
    let count = |name| status.field(name).int();
    println!("{} keys of {} bytes, 3 nodes to 4, {} commands a second\n", options.keys, VALUE.len(), options.load);
    println!(
        "| Keys moved | Copied again | Copy | Keys a second | Holds | Hold | Whole change | Proxy's peak memory |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|");
    println!(
        "| {} | {} | {:.2} s | {:.0} | {} | {:.1} ms | {:.2} s | {} MB, from {} MB |\n",
        count("keys_copied"),
        count("keys_recopied"),
        copy_time.as_secs_f64(),
        count("keys_copied") as f64 / copy_time.as_secs_f64(),
        count("holds"),
        count("hold_us") as f64 / 1e3,
        count("elapsed_ms") as f64 / 1e3,
        fleet.proxy.peak_memory() >> 20,
        memory >> 20,
    );
    println!("| Clients' latency | p50 | p99 | Longest |\n|---|--:|--:|--:|");
    for (index, name) in STAGES.iter().enumerate() {
        let all = latencies.iter().map(|stages| stages[index].clone()).reduce(|a, b| a + &b).expect("some clients");
        let [p50, p99, longest] = [0.5, 0.99, 1.0].map(|quantile| all.value_at_quantile(quantile) as f64 / 1e3);
        println!("| {name} | {p50:.2} ms | {p99:.2} ms | {longest:.2} ms |");
    }
}

fn key(number: u64) -> Vec<u8> {
    format!("key:{number}").into()
}

/// Straight to the nodes, so that the proxy's peak memory is not that of loading them.
fn populate(fleet: &Fleet, keys: u64) {
    let ring = Ring::new(&Settings::default(), [("n0", 1), ("n1", 1), ("n2", 1)]).expect("a valid ring");
    let mut nodes = Vec::from_iter(fleet.nodes.iter().map(|node| node.client()));
    for first in (0..keys).step_by(10_000) {
        let mut commands = vec![vec![b"MSET".to_vec()]; nodes.len()];
        for key in (first..keys.min(first + 10_000)).map(key) {
            commands[ring.locate(0, &key)].extend([key, VALUE.into()]);
        }
        nodes.iter_mut().zip(commands).filter(|(_, it)| it.len() > 1).for_each(|(node, command)| node.ok(command));
    }
}

/// Returns the time from the start of the change to its commit, and the final status.
fn add(mut admin: Client, address: &str, stage: &AtomicUsize) -> (Duration, Reply) {
    stage.store(1, Ordering::Relaxed);
    admin.ok(["PROXY", "ADD", address, "NAME", "n3"]);
    let (started, mut copy_time) = (Instant::now(), None);
    loop {
        let status = admin.call("PROXY STATUS");
        let is_over = *status.field("state") == "idle" || started.elapsed() > LONGEST;
        if is_over || !status.field("outcome").is_null() {
            let copy_time = *copy_time.get_or_insert_with(|| started.elapsed());
            stage.store(if is_over { STAGES.len() } else { 2 }, Ordering::Relaxed);
            if is_over {
                return (copy_time, status);
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Sends bursts on a schedule. One that is late counts from when it was due, so a stall shows in all that it delayed.
fn drive(mut client: Client, options: &Options, stage: &AtomicUsize, seed: u64) -> [Histogram<u64>; 3] {
    let mut latencies = STAGES.map(|_| Histogram::new(3).expect("a valid precision"));
    let interval = Duration::from_secs(CONNECTIONS * BURST) / options.load as u32;
    let (mut random, started) = (fastrand::Rng::with_seed(seed), Instant::now());
    let mut due = started;
    while let Some(latency) = latencies.get_mut(stage.load(Ordering::Relaxed)).filter(|_| started.elapsed() < LONGEST) {
        due += interval;
        let early = due.saturating_duration_since(Instant::now());
        thread::sleep(early);
        let sent = if early.is_zero() { due } else { Instant::now() };
        let burst = (0..BURST).map(|index| match key(random.u64(..options.keys)) {
            key if index % 2 == 0 => vec![b"GET".into(), key],
            key => vec![b"SET".into(), key, VALUE.into()],
        });
        assert!(client.pipeline(burst).iter().all(|reply| reply.error().is_none() && !reply.is_null()));
        latency.record(sent.elapsed().as_micros() as u64).expect("the histogram grows");
    }
    latencies
}
