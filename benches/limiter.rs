//! Decisions a second: `LIMIT.HIT` beside the two sliding windows that people write by hand, all through the proxy.
//!
//! Each is driven by redis-py, as those recipes usually are, and by a thin client that leaves the proxy and the nodes
//! as the limit. Rounds are interleaved, so that drift in the machine's speed falls on every form alike.

#[expect(dead_code, unused_imports, reason = "the benchmark needs only part of the tests' harness")]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clap::Parser;

use support::process::run;
use support::{Client, Fleet, programs};

const KEYS: u64 = 1000;
const LIMIT: i64 = 100;
const WINDOW_S: u64 = 60;
const CONNECTIONS: u64 = 16;

#[derive(Parser)]
#[command(name = "cargo bench --bench limiter --")]
struct Options {
    /// Measurements of each form, of which the median is reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long one measurement takes, in milliseconds
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u64).range(1..=20_000))]
    milliseconds: u64,
    /// Cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Command,
    /// One round trip, with fractional scores. It records refused hits too.
    Transaction,
    /// Up to four round trips, with whole-second scores. It races, and counts the hits of one second as one.
    Steps,
}

type Driver = fn(&Fleet, Form, Duration) -> f64;

fn main() {
    let options = Options::parse();
    let span = Duration::from_millis(options.milliseconds);
    let fleet = Fleet::with(3, "workers: 1");
    println!(
        "Decisions a second, median of {}: 3 nodes, 1 worker, {KEYS} keys, {LIMIT} hits in {WINDOW_S} s\n",
        options.rounds
    );
    println!("| Client | LIMIT.HIT | MULTI of four commands | Four separate calls |\n|---|--:|--:|--:|");

    let thin = format!("Rust, {CONNECTIONS} connections");
    for (client, drive) in [("redis-py, 1 connection", with_redis_py as Driver), (&thin, with_threads)] {
        let measure = |form| {
            fleet.client().ok("FLUSHALL");
            drive(&fleet, form, span)
        };
        let round = |_| [Form::Command, Form::Transaction, Form::Steps].map(measure);
        let rounds: Vec<_> = (0..options.rounds).map(round).collect();
        let [command, transaction, steps] = std::array::from_fn(|form| median(rounds.iter().map(|round| round[form])));
        let beside = |rate: f64| format!("{rate:.0} (LIMIT.HIT is {:.2}×)", command / rate);
        println!("| {client} | {command:.0} | {} | {} |", beside(transaction), beside(steps));
    }
}

fn with_redis_py(fleet: &Fleet, form: Form, span: Duration) -> f64 {
    let mut python = programs::python(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/limiter.py"));
    python.arg(fleet.proxy.url()).args(format!("{form:?} {KEYS} {LIMIT} {WINDOW_S} {}", span.as_secs_f64()).split(' '));
    run(python).success().trim().parse().expect("the script prints a rate")
}

fn with_threads(fleet: &Fleet, form: Form, span: Duration) -> f64 {
    let clients: Vec<_> = (0..CONNECTIONS).map(|seed| (fleet.client(), fastrand::Rng::with_seed(seed))).collect();
    let start = Instant::now();
    let work = move |(mut client, mut random): (Client, fastrand::Rng)| {
        let mut decisions = 0;
        while start.elapsed() < span {
            std::hint::black_box(form.decide(&mut client, &format!("user:{}", random.u64(..KEYS))));
            decisions += 1;
        }
        decisions
    };
    let threads: Vec<_> = clients.into_iter().map(|client| thread::spawn(move || work(client))).collect();
    let decisions: u32 = threads.into_iter().map(|thread| thread.join().expect("no command fails")).sum();
    f64::from(decisions) / start.elapsed().as_secs_f64()
}

impl Form {
    fn decide(self, client: &mut Client, key: &str) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_secs_f64();
        let log_commands = |now: f64| {
            [
                format!("ZREMRANGEBYSCORE {key} 0 {}", now - WINDOW_S as f64),
                format!("ZCARD {key}"),
                format!("ZADD {key} {now} {now}"),
                format!("EXPIRE {key} {WINDOW_S}"),
            ]
        };
        match self {
            Self::Command => client.call(format!("LIMIT.HIT {key} {LIMIT} {}", WINDOW_S * 1000))[0] == 1,
            Self::Transaction => {
                let [trim, count, add, expire] = &log_commands(now);
                client.pipeline(["MULTI", trim, count, add, expire, "EXEC"])[5][1].int() < LIMIT
            }
            Self::Steps => {
                let mut replies = log_commands(now.floor()).into_iter().map(|command| client.call(command).int());
                let allowed = replies.nth(1).is_some_and(|count| count < LIMIT);
                allowed && replies.last() == Some(1)
            }
        }
    }
}

fn median(rates: impl Iterator<Item = f64>) -> f64 {
    let mut rates: Vec<_> = rates.collect();
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}
