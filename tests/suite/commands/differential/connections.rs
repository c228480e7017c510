//! Several connections in turn, in both protocols, of which some track keys and one hears keyspace events.

use fastrand::Rng;

use super::documented::Documented;
use super::seeds;
use super::templates::{Generator, QUEUEABLE, STEPWISE, Step};
use crate::support::pair::Twin;
use crate::support::redis::at_least;
use crate::support::{Client, Fleet, PATIENCE, Pair, Redis, Reply};

/// For each connection, whether it speaks RESP3, and what it says first.
const ROLES: [(bool, &str); 7] = [
    (false, "PING"),
    (true, "PING"),
    (true, "CLIENT TRACKING ON"),
    (true, "CLIENT TRACKING ON NOLOOP"),
    (true, "CLIENT TRACKING ON BCAST PREFIX {in1} PREFIX {in2}s"),
    (true, "CLIENT TRACKING ON BCAST NOLOOP"),
    (true, "PSUBSCRIBE __keyspace@0__:* ?"),
];

/// A push about several keys as one for each, since each node reports its own.
fn split(push: Reply) -> Vec<Reply> {
    match &push[1] {
        Reply::Array(keys) => keys.iter().map(|key| Reply::Push(vec![push[0].clone(), key.clone()])).collect(),
        _ => vec![push],
    }
}

/// The pushes up to the next reply, and that reply.
fn read(client: &mut Client) -> (Vec<Reply>, Reply) {
    let mut pushes = Vec::new();
    loop {
        match client.read() {
            push @ Reply::Push(_) => pushes.extend(split(push)),
            reply => return (pushes, reply),
        }
    }
}

/// What has been pushed so far, after waiting for `expected` pushes. Nodes are not ordered among themselves.
fn pushes(client: &mut Client, mut early: Vec<Reply>, expected: usize) -> Vec<Reply> {
    while early.len() < expected && !client.is_silent_for(PATIENCE / 10) {
        early.extend(split(client.read()));
    }
    client.send("PING");
    early.extend(read(client).0);
    early.sort();
    early
}

fn take_turn(twins: &mut [Twin], actor: usize, step: &Step) {
    println!("{actor}: {}", step.command);
    twins[actor].send(&step.command);
    let ((proxied_early, proxied), (plain_early, plain)) =
        (read(&mut twins[actor].proxied), read(&mut twins[actor].plain));
    assert_eq!(step.normalise(proxied), step.normalise(plain), "{}", step.command);
    let mut early = Some((proxied_early, plain_early));
    for (index, twin) in twins.iter_mut().enumerate().filter(|(index, _)| ROLES[*index].1 != "PING") {
        let (proxied, plain) = early.take_if(|_| index == actor).unwrap_or_default();
        let plain = pushes(&mut twin.plain, plain, 0);
        // A client's own pushes must have come before its next reply.
        let proxied = pushes(&mut twin.proxied, proxied, if index == actor { 0 } else { plain.len() });
        assert_eq!(proxied, plain, "the pushes to connection {index} after {}", step.command);
    }
}

#[test]
fn several_connections_get_the_replies_and_pushes_of_one_redis() {
    let start = || Redis::with(&["--notify-keyspace-events", "KA"]);
    let mut pair =
        Pair::beside(Fleet::over(vec![start(), start(), start()], |setup| setup.yaml("workers: 1")), start());
    let documented = Documented::all(&mut pair.oracle.client());
    // An older server puts a subscriber's own messages in the middle of some replies.
    let actors = ROLES.len() - usize::from(!at_least(7, 2));
    for seed in seeds(0..3) {
        println!("-- seed {seed}");
        let mut twins = ROLES.map(|(resp3, greeting)| {
            let greet = |client: Client| {
                let mut client = if resp3 { client.resp3() } else { client };
                client.send(greeting);
                client.send("ECHO ready");
                while client.read() != "ready" {}
                client
            };
            Twin { proxied: greet(pair.fleet.client()), plain: greet(pair.oracle.client()) }
        });
        let mut generator = Generator { rng: Rng::with_seed(seed), stream_id: 0 };
        for _ in 0..600 {
            let (actor, source) = (generator.rng.usize(..actors), generator.rng.u8(..4));
            let steps = match generator.rng.choice(&documented).filter(|_| source < 2) {
                Some(command) => vec![command.step(&mut generator)],
                None => generator.steps(if source == 2 { STEPWISE } else { QUEUEABLE }),
            };
            steps
                .iter()
                .filter(|step| !step.command.starts_with("SELECT"))
                .for_each(|it| take_turn(&mut twins, actor, it));
        }
        drop(twins);
        pair.assert_same_data();
        pair.agree("FLUSHALL");
    }
}
