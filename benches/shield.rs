//! What a crowded key does to a client of other keys on its node: with no proxy, and behind the shield.
//!
//! The crowd is redis-benchmark. The bystander's waits are those of the third second after the crowd has begun.

#[expect(dead_code, unused_imports, reason = "the benchmark needs only part of the tests' harness")]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::thread::sleep;
use std::time::{Duration, Instant};

use support::programs::redis_tool;
use support::{Client, Process, Proxy, Redis, eventually};

const ROUNDS: usize = 3;
const SETTLING: Duration = Duration::from_secs(2);
const MEASURING: Duration = Duration::from_secs(1);

/// Each with redis-benchmark's arguments.
const CROWDS: [(&str, &str); 6] = [
    ("`LPOS` on a list of 100,000", "-c 40 LPOS list missing"),
    ("`LREM` on that list", "-c 40 LREM list 1 missing"),
    ("A script that searches it", "-c 40 EVAL return(redis.call([[LPOS]],KEYS[1],[[missing]])) 1 list"),
    ("`GET` of 1 MB", "-c 40 GET large"),
    ("`INCR`, pipeline 256", "-c 40 -P 256 INCR counter"),
    ("`LREM` on 1,000 short lists alike", "-c 40 -r 1000 LREM short:__rand_int__ 1 missing"),
];

/// The bystander's mean wait in milliseconds, and the crowd's requests a second.
fn measure(node: &Redis, proxy: Option<&Proxy>, crowd: &str) -> [f64; 2] {
    let connect = || proxy.map_or_else(|| node.client(), Proxy::client);
    let (mut bystander, mut load) = (connect(), redis_tool("benchmark", proxy.map_or(node.port(), Proxy::port)));
    // It is killed below, and would stop by itself if that failed.
    load.args(["-q", "-n", "100000000"]).args(crowd.split(' '));
    let mut load = Process::spawn(load);
    sleep(SETTLING);
    let served = |client: &mut Client| client.counter("total_commands_processed");
    let is_script = proxy.is_none() && crowd.contains("EVAL");
    let (before, started, mut waits) = (served(&mut bystander), Instant::now(), Vec::new());
    while started.elapsed() < MEASURING {
        sleep(Duration::from_micros(fastrand::u64(..4000)));
        let sent = Instant::now();
        bystander.call("GET bystander");
        waits.push(sent.elapsed().as_secs_f64() * 1e3);
    }
    // A node counts a script's call too.
    let requests = (served(&mut bystander) - before - waits.len() as u64) / (1 + u64::from(is_script));
    let rate = requests as f64 / started.elapsed().as_secs_f64();
    assert!(load.status().is_none(), "the crowd got an error:\n{}", load.log());
    load.kill();
    [waits.iter().sum::<f64>() / waits.len() as f64, rate]
}

fn main() {
    let node = Redis::start();
    const FILL: &str = "for i = 1, 100000 do redis.call('RPUSH', 'list', 'element:' .. i) end \
        for i = 0, 1999999 do redis.call('RPUSH', string.format('short:%012d', i % 1000), 'element') end \
        redis.call('SETRANGE', 'large', 1048575, 'x')";
    assert!(node.client().call(["EVAL", FILL, "0"]).is_null());
    let proxy = |yaml| Proxy::over([node.address()]).yaml(yaml).start();
    let (unshielded, shielded) = (proxy("workers: 2\nhotkeys: {shield: false}"), proxy("workers: 2"));

    println!("| 40 clients loop | Bystander, direct | Shield off | Shield on | Work against direct | Against off |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, crowd) in CROWDS {
        let rounds = [(); ROUNDS].map(|()| {
            let is_calm = || shielded.client().call("PROXY HOTKEYS STATS").field("shielded_keys").int() == 0;
            eventually("the shield lets go", is_calm);
            [Some(&shielded), None, Some(&unshielded)].map(|proxy| measure(&node, proxy, crowd))
        });
        let median = |of: &dyn Fn([[f64; 2]; 3]) -> f64| {
            let mut samples = rounds.map(of);
            samples.sort_by(f64::total_cmp);
            samples[ROUNDS / 2]
        };
        let [on, direct, off] = [0, 1, 2].map(|contender| median(&|round| round[contender][0]));
        let [work, against_off] = [1, 2].map(|other| median(&|round| round[0][1] / round[other][1]));
        println!("| {name} | {direct:.1} ms | {off:.1} ms | {on:.1} ms | {work:.2} | {against_off:.2} |");
    }
}
