//! The tracker's speed, scaling, memory and accuracy: `cargo bench --bench hotring`.

use std::collections::{HashMap, HashSet};
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use ringway::hotring::{HotRing, RotatingHotRing, Window};

const TOUCHES: usize = 2_000_000;
const ROUNDS: usize = 7;
const WINDOW: Window = Window::new(10, Duration::from_secs(1));

type Key = [u8; 16];

fn main() {
    speed();
    scaling();
    memory();
    accuracy();
}

fn speed() {
    let streams = [vec![key(1); TOUCHES], zipf(1_000_000, TOUCHES, 1)];
    let now = Instant::now();
    println!("{:<40}{:>10}{:>14}", "ns a touch, median of 7", "one key", "1M Zipf keys");
    let row = |name: &str, [one, many]: [f64; 2]| println!("{name:<40}{one:>10.1}{many:>14.1}");

    let ring = HotRing::new(now);
    row("HotRing", time_each(&streams, |key| ring.touch(key, now)));
    let ring = HotRing::builder().window(WINDOW).build(now);
    row("HotRing with a window", time_each(&streams, |key| ring.touch(key, now)));

    let ring = RotatingHotRing::builder().window(WINDOW).build(now);
    streams[1].iter().for_each(|key| _ = ring.touch(key, now));
    ring.rotate(now);
    row("RotatingHotRing with a window", time_each(&streams, |key| ring.touch(key, now)));

    let mut map = HashMap::<Vec<u8>, u64>::new();
    let increment = |key: &[u8]| match map.get_mut(key) {
        Some(count) => {
            *count += 1;
            *count
        }
        None => *map.entry(key.to_vec()).or_insert(1),
    };
    row("std HashMap (one thread, unbounded)", time_each(&streams, increment));
}

fn time_each(streams: &[Vec<Key>; 2], mut touch: impl FnMut(&[u8]) -> u64) -> [f64; 2] {
    streams.each_ref().map(|stream| {
        let seconds = median_seconds(|| stream.iter().for_each(|key| _ = black_box(touch(black_box(&key[..])))));
        seconds * 1e9 / stream.len() as f64
    })
}

fn scaling() {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    println!("\n{:<40}{:>10}{:>14}", "million touches a second", "own keys", "shared Zipf");
    for threads in (0..).map(|power| 1 << power).take_while(|&threads| threads <= cores) {
        let own = |thread| (0..TOUCHES as u64).map(|index| key(thread * 8 + index % 8)).collect();
        let own = throughput((0..threads as u64).map(own).collect());
        let shared = throughput((0..threads as u64).map(|thread| zipf(1_000_000, TOUCHES, thread)).collect());
        println!("{:<40}{own:>10.1}{shared:>14.1}", format!("threads: {threads}"));
    }
}

fn throughput(streams: Vec<Vec<Key>>) -> f64 {
    let now = Instant::now();
    let seconds = median_seconds(|| {
        // Each ring has its own secret, so two threads' keys that share a bucket spoil one round and not all.
        let ring = &HotRing::new(now);
        thread::scope(|scope| {
            for stream in &streams {
                scope.spawn(move || stream.iter().for_each(|key| _ = black_box(ring.touch(black_box(&key[..]), now))));
            }
        });
    });
    (streams.len() * TOUCHES) as f64 / seconds / 1e6
}

fn memory() {
    let now = Instant::now();
    let megabytes = |bytes| bytes as f64 / 1e6;
    let rotating = RotatingHotRing::builder().window(WINDOW).build(now);
    println!("\nMB when full");
    println!("{:<40}{:>10.1}", "HotRing", megabytes(HotRing::new(now).stats(now).memory));
    println!("{:<40}{:>10.1}", "RotatingHotRing with a window", megabytes(rotating.stats(now).memory));
}

fn accuracy() {
    let now = Instant::now();
    println!("\nof the true top 100, found");

    let ring = HotRing::new(now);
    (0..1_000_000).for_each(|cold| _ = ring.touch(key(1000 + cold), now));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100_000 {
        let draw = random.u64(..1000);
        ring.touch(key(if draw < 100 { draw } else { random.u64(1000..1_000_000_000) }), now);
    }
    println!("{:<40}{:>10}", "0.1% each, after 1M cold keys", found(&ring, (0..100).map(key), now));

    let ring = HotRing::new(now);
    let mut exact = HashMap::<Key, u64>::new();
    for key in zipf(10_000_000, 10_000_000, 2) {
        ring.touch(key, now);
        *exact.entry(key).or_default() += 1;
    }
    let mut exact: Vec<_> = exact.into_iter().collect();
    exact.sort_unstable_by_key(|&(key, count)| (std::cmp::Reverse(count), key));
    println!("{:<40}{:>10}", "Zipf over 10M keys", found(&ring, exact.iter().take(100).map(|&(key, _)| key), now));
}

fn found(ring: &HotRing, truth: impl Iterator<Item = Key>, now: Instant) -> usize {
    let reported: HashSet<_> = ring.top_n(100, now).into_iter().map(|item| item.key).collect();
    truth.filter(|key| reported.contains(&key[..])).count()
}

fn key(number: u64) -> Key {
    let mut key = *b"key:000000000000";
    let digits = number.to_string();
    key[16 - digits.len()..].copy_from_slice(digits.as_bytes());
    key
}

/// Draws from Zipf's law with exponent 1. The keys lie one after another, as they would in a network buffer.
fn zipf(keys: usize, draws: usize, seed: u64) -> Vec<Key> {
    let mut total = 0.0;
    let cumulative: Vec<f64> = (1..=keys)
        .map(|rank| {
            total += 1.0 / rank as f64;
            total
        })
        .collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut draw = || {
        let point = random.f64() * total;
        key(cumulative.partition_point(|&sum| sum < point) as u64)
    };
    (0..draws).map(|_| draw()).collect()
}

fn median_seconds(mut run: impl FnMut()) -> f64 {
    let mut seconds = [0.0; ROUNDS].map(|_: f64| {
        let start = Instant::now();
        run();
        start.elapsed().as_secs_f64()
    });
    seconds.sort_by(f64::total_cmp);
    seconds[ROUNDS / 2]
}
