//! A second node joins, and takes over big keys that are being written. Also the speed of a backup and a restore.

#[expect(dead_code, unused_imports, reason = "the benchmark needs only part of the tests' harness")]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use ringway::ring::{Ring, Settings};

use support::process::run;
use support::{Client, Fleet, Redis, Reply, programs};

/// A case gives up after this, so that it never loads the machine for ever.
const MAX_TIME: Duration = Duration::from_secs(60);
const FILL_STEP: u64 = 20_000;
const BACKUP_KEYS: u64 = 1_000_000;

/// In each text, `K` stands for a key that moves and `N` for a number.
struct Case {
    name: &'static str,
    /// Lua that adds element `i`, with the keys' common start as `k`.
    fill: &'static str,
    elements: u64,
    /// What is sent once before the change.
    setup: &'static [&'static str],
    /// What each turn of the writer sends.
    writes: &'static [&'static str],
    turns_per_second: u32,
}

const fn case(name: &'static str, fill: &'static str, elements: u64, writes: &'static [&'static str]) -> Case {
    Case { name, fill, elements, setup: &[], writes, turns_per_second: 100 }
}

const HASH: &str = "redis.call('HSET', k, 'f' .. i, i)";
const STREAM: &str = "redis.call('XADD', k, i .. '-0', 'f', i)";

#[rustfmt::skip]
const CASES: &[Case] = &[
    case("hash", HASH, 2_000_000, &["HINCRBY K fN 1"]),
    case("hash-script", HASH, 2_000_000, &["EVAL \"return redis.call('HINCRBY', KEYS[1], ARGV[1], 1)\" 1 K fN"]),
    case("sorted-set", "redis.call('ZADD', k, i, 'm' .. i)", 1_000_000, &["ZINCRBY K 5 mN"]),
    case("set", "redis.call('SADD', k, 'm' .. i)", 1_000_000, &["SADD K newN", "SREM K mN"]),
    case("sorted-set-pop", "redis.call('ZADD', k, i, 'm' .. i)", 1_000_000, &["ZPOPMIN K", "ZADD K N newN"]),
    case("queue", "redis.call('RPUSH', k, 'job' .. i)", 1_000_000, &["RPUSH K jobN", "LPOP K"]),
    case("string", "redis.call('APPEND', k, string.rep('x', 1000))", 200_000, &["SETRANGE K N y"]),
    Case {
        setup: &["XGROUP CREATE K g $"],
        ..case("stream", STREAM, 1_000_000, &["XADD K 9000000-N f v", "XREADGROUP GROUP g c STREAMS K >", "XACK K g 9000000-N"])
    },
    Case {
        turns_per_second: 1750,
        ..case("500-hashes", "redis.call('HSET', k .. i % 500, 'f' .. i, i)", 5_000_000, &["HINCRBY KR fN 1"])
    },
    Case {
        setup: &["XGROUP CREATE K g $ MKSTREAM"],
        ..case("idle-streams", "redis.call('XADD', k .. i, '1-0', 'f', i)", 50_000, &["XREADGROUP GROUP g c STREAMS K >"])
    },
];

#[derive(Parser)]
#[command(name = "cargo bench --bench big_keys --")]
struct Options {
    /// The cases to run, and `backup` [default: all]
    cases: Vec<String>,
    /// Cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() {
    let Options { cases, .. } = Options::parse();
    let is_wanted = |name: &str| cases.is_empty() || cases.iter().any(|case| case == name);
    println!("| Case | Elements | Whole change | Hold | Its writer's longest wait | Others' | Proxy's peak memory |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    CASES.iter().filter(|case| is_wanted(case.name)).for_each(measure);
    if is_wanted("backup") {
        back_up();
    }
}

fn measure(case: &Case) {
    let (fleet, spare, oracle) = (Fleet::with(1, "workers: 1"), Redis::start(), Redis::start());
    let (key, stop) = (format!("{{{}}}", key_on(1)), AtomicBool::new(false));
    for mut node in [fleet.nodes[0].client(), oracle.client()] {
        fill(&mut node, case.fill, &key, case.elements);
        node.pipeline(case.setup.iter().map(|command| spell(command, &key, 0)));
    }
    let writes = |turn| Vec::from_iter(case.writes.iter().map(|command| spell(command, &key, turn)));
    let (status, (writer, replies), (other, _)) = thread::scope(|scope| {
        let writer = scope.spawn(|| drive(fleet.client(), case.turns_per_second, &stop, writes));
        let other = scope.spawn(|| drive(fleet.client(), 1000, &stop, |_| vec![format!("INCR {}", key_on(0))]));
        let status = add(fleet.client(), &spare.address());
        stop.store(true, Relaxed);
        (status, writer.join().expect("no error"), other.join().expect("no error"))
    });
    assert!(*status.field("outcome") == "committed" && status.field("error").is_null(), "{status:?}");

    let mut expected = oracle.client();
    for (replies, turn) in replies.into_iter().zip(1..) {
        assert_eq!(replies, expected.pipeline(writes(turn)));
    }
    let names = expected.call("KEYS *").texts();
    let digests = |mut node: Client| node.pipeline(names.iter().map(|name| ["DEBUG", "DIGEST-VALUE", name]));
    assert!(digests(spare.client()) == digests(expected), "the copy differs");

    let count = |name| status.field(name).int() as f64;
    println!(
        "| {} | {} | {:.1} s | {:.1} ms | {} ms | {} ms | {} MB |",
        case.name,
        case.elements,
        count("elapsed_ms") / 1e3,
        count("hold_us") / 1e3,
        writer.as_millis(),
        other.as_millis(),
        fleet.proxy.peak_memory() >> 20,
    );
}

fn back_up() {
    let (fleet, empty) = (Fleet::with(3, "workers: 1"), Fleet::with(4, "workers: 1"));
    let mut client = fleet.client();
    for first in (0..BACKUP_KEYS).step_by(1000) {
        client.pipeline((first..first + 1000).map(|number| format!("SET key:{number} {number:032}")));
    }
    let file = fleet.proxy.directory().join("backup");
    println!("\n| {BACKUP_KEYS} keys of 32 bytes | Time | Keys a second |\n|---|--:|--:|");
    for (action, fleet) in [("backup", &fleet), ("restore", &empty)] {
        let (mut command, started) = (programs::ringway(), Instant::now());
        command.arg(action).arg(&file).args(["--url", &fleet.proxy.url()]);
        run(command).success();
        let seconds = started.elapsed().as_secs_f64();
        println!("| {action} | {seconds:.1} s | {:.0} |", BACKUP_KEYS as f64 / seconds);
    }
    assert_eq!(empty.client().call("DBSIZE"), BACKUP_KEYS as i64);
}

/// A key of the first node, or of the second once that has joined.
fn key_on(node: usize) -> &'static str {
    static KEYS: std::sync::LazyLock<[String; 2]> = std::sync::LazyLock::new(|| {
        let ring = Ring::new(&Settings::default(), [("n0", 1), ("n1", 1)]).expect("a valid ring");
        let key = |node| (0..).map(|number| format!("k{number}")).find(|key| ring.locate(0, key.as_bytes()) == node);
        [0, 1].map(|node| key(node).expect("each node has keys"))
    });
    &KEYS[node]
}

/// `KR` is one of 500 keys.
fn spell(command: &str, key: &str, turn: u64) -> String {
    let word = |word: &str| match word {
        "K" => key.to_owned(),
        "KR" => format!("{key}{}", turn % 500),
        _ => word
            .strip_suffix('N')
            .filter(|start| *start == start.to_lowercase())
            .map_or(word.into(), |it| format!("{it}{turn}")),
    };
    Vec::from_iter(command.split(' ').map(word)).join(" ")
}

fn fill(node: &mut Client, element: &str, key: &str, elements: u64) {
    let script = format!("local k = KEYS[1] for i = ARGV[1] + 1, ARGV[1] + ARGV[2] do {element} end");
    for first in (0..elements).step_by(FILL_STEP as usize) {
        let count = FILL_STEP.min(elements - first);
        assert!(node.call(["EVAL", &script, "1", key, &first.to_string(), &count.to_string()]).is_null());
    }
}

fn add(mut admin: Client, address: &str) -> Reply {
    admin.ok(["PROXY", "ADD", address, "NAME", "n1"]);
    let started = Instant::now();
    loop {
        let status = admin.call("PROXY STATUS");
        if *status.field("state") == "idle" || started.elapsed() > MAX_TIME {
            return status;
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Sends a turn's commands on a schedule. Returns the longest wait, and the replies.
fn drive(
    mut client: Client,
    turns_per_second: u32,
    stop: &AtomicBool,
    commands: impl Fn(u64) -> Vec<String>,
) -> (Duration, Vec<Vec<Reply>>) {
    let (started, mut longest, mut all) = (Instant::now(), Duration::ZERO, Vec::new());
    for turn in (1..).take_while(|_| !stop.load(Relaxed) && started.elapsed() < MAX_TIME) {
        thread::sleep((Duration::from_secs(turn) / turns_per_second).saturating_sub(started.elapsed()));
        let sent = Instant::now();
        let replies = client.pipeline(commands(turn));
        longest = longest.max(sent.elapsed());
        assert!(replies.iter().all(|reply| reply.error().is_none()), "{replies:?}");
        all.push(replies);
    }
    (longest, all)
}
