//! Random sequences of commands give the same replies and pushes, and leave the same data, as on one Redis.
//!
//! `RINGWAY_SEEDS=0..500` makes a long run.

mod connections;
mod documented;
mod templates;

use std::ops::Range;

use fastrand::Rng;

use self::templates::{Generator, QUEUEABLE, STEPWISE, Step};
use crate::support::command::Command;
use crate::support::pair::sorted;
use crate::support::{Pair, Reply};

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("RINGWAY_SEEDS") else { return usual };
    let (first, end) = range.split_once("..").expect("FIRST..END");
    first.parse().expect("a seed")..end.parse().expect("a seed")
}

fn pipeline(pair: &mut Pair, generator: &mut Generator, length: usize) {
    let mut steps = Vec::new();
    while steps.len() < length {
        let templates = if generator.rng.u8(..3) == 0 { STEPWISE } else { QUEUEABLE };
        steps.extend(generator.steps(templates));
    }
    steps.iter().for_each(|step| println!("{}", step.command));
    pair.write(steps.iter().flat_map(|step| step.command.wire()).collect::<Vec<u8>>());
    for step in steps {
        if step.unordered {
            assert_eq!(sorted(pair.proxied.read()), sorted(pair.plain.read()), "{}", step.command);
        } else {
            pair.agree_on_next(&step.command);
        }
    }
}

fn transaction(pair: &mut Pair, generator: &mut Generator) {
    let steps: Vec<Step> = (0..generator.rng.u8(..8)).flat_map(|_| generator.steps(QUEUEABLE)).collect();
    let mut opening = vec![Step::exact("MULTI")];
    if generator.rng.u8(..3) == 0 {
        opening.splice(..0, generator.steps("WATCH $s | WATCH $s; APPEND $= x"));
    }
    let commands = opening.iter().chain(&steps).map(|step| &step.command);
    pair.agree_pipelined(commands.inspect(|command| println!("{command}")));

    let end = if generator.rng.u8(..10) == 0 { "DISCARD" } else { "EXEC" };
    println!("{end}");
    let [proxied, plain] = [pair.proxied.call(end), pair.plain.call(end)].map(|reply| match reply {
        Reply::Array(replies) if replies.len() == steps.len() => {
            Reply::Array(steps.iter().zip(replies).map(|(step, reply)| step.normalise(reply)).collect())
        }
        other => other,
    });
    assert_eq!(proxied, plain, "{end}");
}

/// A failure prints the commands that led to it.
fn run(seeds: Range<u64>, resp3: bool) {
    let mut pair = Pair::start(3).speaking(resp3);
    for seed in seeds {
        println!("-- seed {seed}");
        let mut generator = Generator { rng: Rng::with_seed(seed), stream_id: 0 };
        for _ in 0..150 {
            match generator.rng.u8(..4) {
                0 => transaction(&mut pair, &mut generator),
                1 => pipeline(&mut pair, &mut generator, 30),
                _ => pipeline(&mut pair, &mut generator, 1),
            }
        }
        pair.assert_same_data();
        pair.agree_each(["SELECT 0", "FLUSHALL"]);
    }
}

#[test]
fn random_commands_agree_with_one_redis_in_resp2() {
    run(seeds(0..4), false);
}

#[test]
fn random_commands_agree_with_one_redis_in_resp3() {
    run(seeds(4..8), true);
}
