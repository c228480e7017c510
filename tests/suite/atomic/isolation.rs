//! Clients that race each other, and the commands that only a transaction can serve.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::scope;

use super::wait_until_no_records;
use crate::support::{Fleet, Pair, Redis};

#[test]
fn a_reader_never_sees_half_an_mset_whether_or_not_the_keys_are_cached() {
    for yaml in ["workers: 2", "workers: 2\nhotkeys: {cache: ['in*']}"] {
        let (fleet, done) = (Fleet::with(3, yaml), AtomicBool::new(false));
        fleet.client().ok("MSET in0 0 in1 0");
        scope(|threads| {
            let write = || {
                (1..400).fold(fleet.client(), |mut client, n| (client.ok(format!("MSET in0 {n} in1 {n}")), client).1)
            };
            let (writer, mut reader) = (threads.spawn(write), fleet.client());
            threads.spawn(|| {
                let mut client = fleet.client();
                while !done.load(Relaxed) {
                    let [first, second] =
                        ["GET in1", "GET in0"].map(|get| client.call(get).text().parse::<u32>().unwrap());
                    assert!(first <= second, "in1 was {first}, and after that in0 was {second}");
                }
            });
            let mut torn = Vec::new();
            while !writer.is_finished() {
                torn.extend(Some(reader.call("MGET in0 in1").texts()).filter(|values| values[0] != values[1]));
            }
            done.store(true, Relaxed);
            assert_eq!(torn, Vec::<Vec<String>>::new());
        });
        wait_until_no_records(&fleet.nodes);
    }
}

#[test]
fn a_race_for_one_msetnx_has_one_winner() {
    let (fleet, start) = (Fleet::with(3, "workers: 2"), Barrier::new(4));
    let race = |racer: usize| {
        let mut client = fleet.client();
        let round =
            |round| (start.wait(), client.call(format!("MSETNX {{in0}}{round} {racer} {{in1}}{round} {racer}"))).1;
        (0..50).map(round).collect::<Vec<_>>()
    };
    let replies =
        scope(|threads| [0, 1, 2, 3].map(|racer| threads.spawn(move || race(racer))).map(|it| it.join().unwrap()));
    for round in 0..50 {
        let winners = Vec::from_iter(
            replies.iter().zip(0..).filter(|(own, _)| own[round] != 0).map(|(_, racer)| racer.to_string()),
        );
        assert_eq!(
            fleet.client().call(format!("MGET {{in0}}{round} {{in1}}{round}")).texts(),
            [&winners[..], &winners].concat()
        );
    }
}

#[test]
fn transfers_under_watch_on_two_nodes_lose_no_update() {
    let fleet = Fleet::with(3, "workers: 2");
    fleet.client().ok("MSET in0 0 in1 0");
    let transfer = || {
        let (mut client, mut left) = (fleet.client(), 25);
        while left > 0 {
            client.ok("WATCH in0 in1");
            let [from, to] = ["GET in0", "GET in1"].map(|get| client.call(get).text().parse::<i64>().unwrap());
            let replies =
                client.pipeline(["MULTI", &format!("SET in0 {}", from - 1), &format!("SET in1 {}", to + 1), "EXEC"]);
            left -= usize::from(!replies[3].is_null());
        }
    };
    scope(|threads| (0..4).for_each(|_| drop(threads.spawn(transfer))));
    assert_eq!(fleet.client().call("MGET in0 in1").texts(), ["-100", "100"]);
}

#[test]
fn a_watch_on_any_node_guards_writes_on_any_other() {
    Pair::in_both_protocols(|pair| {
        let mut other = pair.connect();
        for (watched, changed) in [("in0 in1", "in1"), ("in2", "in2"), ("in0 in2", "in1"), ("in0", "in2")] {
            for queued in [&["INCR in0", "INCR in1"][..], &["INCR in1"], &["GET in1"], &[]] {
                pair.agree(format!("WATCH {watched}"));
                other.agree(format!("INCR {changed}"));
                pair.agree_pipelined([&["MULTI"], queued, &["EXEC", "MGET in0 in1 in2"]].concat());
            }
        }
    });
}

#[test]
fn inside_multi_commands_across_nodes_see_what_came_before_them() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined([
            "MULTI",
            "RPUSH in0 a b c",
            "LMOVE in0 in1 LEFT RIGHT",
            "BLMOVE in0 in2 LEFT RIGHT 0",
            "BLPOP {in0}none in1 0",
            "BLPOP {in0}none in1 0",
            "COPY in2 {in1}copy",
            "RENAME {in1}copy {in0}renamed",
            "RENAME {in1}copy {in0}renamed",
            "PFADD {in0}h a b",
            "PFADD {in1}h b c",
            "PFMERGE {in2}h {in0}h {in1}h",
            "PFCOUNT {in2}h",
            "DEL {in0}h {in1}h {in2}h",
            "SADD {in0}s 1 2 3",
            "SADD {in1}s 2 3 4",
            "SINTERSTORE {in2}s {in0}s {in1}s",
            "SMOVE {in2}s in0 2",
            "MSETNX {in0}n 1 {in1}n 2",
            "MSETNX {in2}n 1 {in1}n 3",
            "DBSIZE",
            "EXEC",
        ]);
    });
}

#[test]
fn select_inside_multi_holds_for_the_rest_of_it_and_afterwards() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined([
            "MULTI",
            "SET in0 zero",
            "SELECT 1",
            "SET in0 one",
            "SET in1 one",
            "SELECT 99",
            "EXEC",
            "GET in0",
        ]);
        pair.agree_pipelined(["MULTI", "SELECT 2", "SET in0 two", "DISCARD", "GET in0"]);
        pair.agree_pipelined(["WATCH in0", "MULTI", "SELECT 0", "APPEND in0 !", "EXEC", "GET in0"]);
        pair.agree_pipelined([
            "MULTI",
            "SELECT 1",
            "RENAME in0 in2",
            "SWAPDB 0 1",
            "SELECT 0",
            "DBSIZE",
            "EXEC",
            "MGET in0 in1 in2",
        ]);
        pair.agree_pipelined([
            "MULTI",
            "MSET in0 1 in1 1",
            "FLUSHALL",
            "SET in2 2",
            "RENAME in2 in0",
            "EXEC",
            "DBSIZE",
        ]);
    });
}

#[test]
fn a_pipeline_sees_its_own_transactions_in_order() {
    let mut pair = Pair::start(3);
    let round = |n| {
        [
            format!("MSET in0 {n} in1 {n}"),
            "INCR in0".into(),
            "RENAME in0 in2".into(),
            "MGET in0 in1 in2".into(),
            "DBSIZE".into(),
        ]
    };
    pair.agree_pipelined((0..200).flat_map(round));
    pair.assert_same_data();
}

#[test]
fn a_node_that_refuses_its_part_keeps_the_others_from_theirs() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.ok("MSET in0 old in1 old");
    fleet.nodes[1].client().ok("ACL SETUSER default -append");
    let replies = client.pipeline(["MULTI", "APPEND in0 new", "APPEND in1 new", "EXEC"]);
    assert!(replies[3].is_error("EXECABORT Transaction discarded because of: NOPERM"), "{replies:?}");
    fleet.nodes[1].client().ok("CONFIG SET maxmemory 1");
    for command in ["MSET in0 new in1 new", "RENAME in0 in1", "COPY in0 in1 REPLACE"] {
        client.fails(command, "OOM");
    }
    assert_eq!(client.call("MGET in0 in1").texts(), ["old", "old"]);
    // Deleting is how a full node is mended.
    assert_eq!(client.call("DEL in0 in1"), 2);
    client.ok("FLUSHALL");
    wait_until_no_records(&fleet.nodes);
}

#[test]
fn a_rename_raises_the_events_of_a_rename_and_keeps_any_expiry() {
    let events = || Redis::with(&["--notify-keyspace-events", "EA"]);
    let mut pair = Pair::beside(Fleet::over(vec![events(), events(), events()], |setup| setup), events());
    let mut listener = pair.connect();
    pair.agree("SET in0 v PXAT 9223372036854775807");
    listener.agree("PSUBSCRIBE __keyevent@0__:*");
    pair.agree("RENAME in0 in1");
    let heard = |client: &mut crate::support::Client| {
        let mut heard = [client.read().texts(), client.read().texts()];
        heard.sort();
        heard
    };
    assert_eq!(heard(&mut listener.proxied), heard(&mut listener.plain));
    pair.agree_each(["GET in1", "PEXPIRETIME in1", "PEXPIREAT in1 4102444800123", "RENAME in1 in2", "PEXPIRETIME in2"]);
}
