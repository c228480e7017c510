//! Commands that wait for an element.

use std::time::{Duration, Instant};

use crate::support::redis::at_least;
use crate::support::wait::MOMENT;
use crate::support::{Fleet, Pair, Redis, eventually};

/// Blocks both sides of `pair` on `command`, then wakes them with `feed` from another connection.
#[track_caller]
fn wakes(pair: &mut Pair, command: &str, feed: &str) {
    // A blocked command that spans nodes shows nowhere, so a PING ahead of it tells when it has been read.
    pair.write(["PING\r\n", command, "\r\n"].concat());
    pair.agree_on_next("PING");
    assert!(pair.proxied.is_silent_for(MOMENT), "{command} did not block");
    pair.connect().agree(feed);
    pair.agree_on_next(command);
}

#[test]
fn a_blocked_command_wakes_when_its_key_gets_an_element() {
    Pair::in_both_protocols(|pair| {
        wakes(pair, "BLPOP in0 {in0}other 0", "RPUSH {in0}other a b");
        wakes(pair, "BRPOPLPUSH in0 {in0}done 0", "RPUSH in0 c");
        wakes(pair, "BZPOPMIN in1 0", "ZADD in1 1.5 m 2 n");
        wakes(pair, "XREAD BLOCK 0 STREAMS in2 0", "XADD in2 1-1 f v");
        pair.agree("XGROUP CREATE in2 team $");
        wakes(pair, "XREADGROUP GROUP team me BLOCK 0 STREAMS in2 >", "XADD in2 2-1 f v");
    });
}

#[test]
fn a_command_blocked_on_several_nodes_takes_exactly_one_element() {
    Pair::in_both_protocols(|pair| {
        wakes(pair, "BRPOP in0 in1 in2 0", "RPUSH in2 a b");
        wakes(pair, "BLMOVE in0 in1 LEFT RIGHT 0", "RPUSH in0 c d");
        wakes(pair, "BZPOPMAX {in0}z {in1}z 0", "ZADD {in1}z 1 m 2 n");
        wakes(pair, "XREAD BLOCK 0 STREAMS {in0}x {in1}x 0 0", "XADD {in1}x 1-1 f v");
        pair.agree_each(["XGROUP CREATE {in0}x team $ MKSTREAM", "XGROUP CREATE {in1}x team $"]);
        wakes(pair, "XREADGROUP GROUP team me BLOCK 0 STREAMS {in0}x {in1}x > >", "XADD {in1}x 2-1 f v");
        if at_least(7, 0) {
            wakes(pair, "BLMPOP 0 2 {in0}l {in2}l LEFT COUNT 2", "RPUSH {in2}l a b c");
            wakes(pair, "BZMPOP 0 2 {in2}y {in0}y MIN", "ZADD {in0}y 1 m 2 n");
        }
    });
}

#[test]
fn xread_from_the_end_skips_old_entries_and_sees_new_ones() {
    let fleet = Fleet::start(3);
    let mut writer = fleet.client();
    for (streams, old) in [("in0 $", "in0"), ("in1 in2 $ $", "in2")] {
        writer.call(format!("XADD {old} 1-1 age old"));
        let mut reader = fleet.client();
        reader.send(format!("XREAD BLOCK 0 STREAMS {streams}"));
        eventually("the reader wakes", || {
            writer.call(format!("XADD {old} * age new"));
            !reader.is_silent_for(MOMENT)
        });
        assert_eq!(reader.read()[0][1][0][1].texts(), ["age", "new"]);
    }
}

#[test]
fn timeouts_and_bad_arguments_answer_as_on_redis() {
    Pair::in_both_protocols(|pair| {
        pair.agree("SET {in1}text v");
        for keys in ["in0 {in0}b", "in0 in1"] {
            pair.agree_each([
                format!("BLPOP {keys} 0.01"),
                format!("BZPOPMIN {keys} 0.01"),
                format!("BLMOVE {keys} LEFT LEFT 0.01"),
                format!("XREAD BLOCK 10 STREAMS {keys} $ $"),
                format!("BLPOP {keys} -1"),
                format!("BLPOP {keys} soon"),
                format!("BLPOP {keys} {{in1}}text 0"),
                format!("XREAD BLOCK -1 STREAMS {keys} 0 0"),
                format!("XREAD BLOCK 0 STREAMS {keys} 0 nonsense"),
            ]);
        }
    });
}

#[test]
fn the_node_timeout_does_not_cut_a_longer_wait_short() {
    let fleet = Fleet::with(3, "timeout: 1s");
    let mut waiters = ["BLPOP in0 405", "BLPOP in1 0", "BLPOP {in0}b in2 405"].map(|command| {
        let mut waiter = fleet.client();
        waiter.send(command);
        waiter
    });
    let start = Instant::now();
    assert!(fleet.client().call("BLPOP {in1}idle {in2}idle 2.5").is_null());
    assert!(start.elapsed() >= Duration::from_millis(2500));
    for (waiter, key) in waiters.iter_mut().zip(["in0", "in1", "in2"]) {
        fleet.client().call(["RPUSH", key, "job"]);
        assert_eq!(waiter.read().texts(), [key, "job"]);
    }
}

#[test]
fn commands_behind_a_blocked_one_wait_for_it_and_other_clients_do_not() {
    let fleet = Fleet::with(3, "workers: 1");
    let (mut waiter, mut other) = (fleet.client(), fleet.client());
    waiter.write("SELECT 1\r\nBLPOP in0 0\r\nINCR in1\r\n");
    assert_eq!(waiter.read(), "OK");
    fleet.wait_until_blocked(1);
    assert_eq!(other.pipeline(["SELECT 1", "EXISTS in0 in1", "RPUSH in0 job"])[1], 0);
    assert_eq!(waiter.read().texts(), ["in0", "job"]);
    assert_eq!(waiter.read(), 1);
}

#[test]
fn waiters_on_one_key_are_served_first_come_first() {
    let fleet = Fleet::start(3);
    let mut waiters = [1, 2, 3, 4].map(|count| {
        let mut waiter = fleet.client();
        waiter.send("BLPOP in0 0");
        fleet.wait_until_blocked(count);
        waiter
    });
    fleet.client().call("RPUSH in0 a b c d");
    assert_eq!(waiters.each_mut().map(|waiter| waiter.read()[1].text()), ["a", "b", "c", "d"]);
}

#[test]
fn a_client_that_disconnects_takes_no_element_afterwards() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    for command in ["BLPOP in0 0", "BLPOP in1 in0 0", "BLMOVE in0 in1 LEFT LEFT 0", "BLPOP in0 0\r\nPING"] {
        let mut waiter = fleet.client();
        waiter.write([command, "\r\n"].concat());
        assert!(waiter.is_silent_for(MOMENT));
        drop(waiter);
        eventually("the proxy has let go of it", || client.counter("connected_clients") == 1);
        fleet.wait_until_blocked(0);
        client.call("RPUSH in0 job");
        assert!(client.is_silent_for(MOMENT * 2));
        assert_eq!(client.call("LPOP in0"), "job", "{command}");
    }
}

#[test]
fn dedicated_links_are_reused() {
    let fleet = Fleet::start(1);
    let mut node = fleet.nodes[0].client();
    let before = node.counter("total_connections_received");
    for _ in 0..100 {
        assert_eq!(fleet.client().pipeline(["RPUSH k job", "BLPOP k 0"])[1].texts(), ["k", "job"]);
    }
    assert!(node.counter("total_connections_received") - before < 20);
}

#[test]
fn a_crowd_that_blocks_at_once_does_not_overflow_the_nodes_listen_queue() {
    const CROWD: usize = 400;
    let nodes = vec![Redis::with(&["--tcp-backlog", "128"])];
    let fleet = Fleet::over(nodes, |setup| setup.yaml("timeout: 30s\nconnect_timeout: 500ms"));
    let mut crowd = Vec::from_iter((0..CROWD).map(|_| fleet.client()));
    crowd[0].ok("SET served yes");
    fleet.nodes[0].freeze();
    crowd.iter_mut().for_each(|client| client.send("BLPOP queue 0"));
    // A connection that finds the queue full times out meanwhile.
    std::thread::sleep(Duration::from_secs(1));
    fleet.nodes[0].thaw();
    fleet.client().call(format!("RPUSH queue{}", " job".repeat(CROWD)));
    crowd.iter_mut().for_each(|client| assert_eq!(client.read().texts(), ["queue", "job"]));
}

#[test]
fn a_blocked_client_gets_an_error_when_its_node_dies() {
    let mut fleet = Fleet::start(3);
    let mut waiter = fleet.client();
    waiter.send("BLPOP in0 0");
    fleet.wait_until_blocked(1);
    fleet.nodes[0].kill();
    assert!(waiter.read().is_error("UNCERTAIN"));
    assert_eq!(waiter.call("INCR in1"), 1);
}

#[test]
fn client_unblock_ends_a_wait_as_a_timeout_or_an_error() {
    let fleet = Fleet::start(3);
    let (mut waiter, mut other) = (fleet.client(), fleet.client());
    let id = waiter.call("CLIENT ID").int();
    assert_eq!(other.call(format!("CLIENT UNBLOCK {id}")), 0);
    for command in ["BLPOP in0 0", "BLPOP in0 in1 0"] {
        waiter.send(command);
        eventually("it is unblocked", || other.call(format!("CLIENT UNBLOCK {id}")) == 1);
        assert_eq!(waiter.read_wire(), b"*-1\r\n");
        waiter.send(command);
        eventually("it is unblocked", || other.call(format!("CLIENT UNBLOCK {id} ERROR")) == 1);
        assert!(waiter.read().is_error("UNBLOCKED client unblocked via CLIENT UNBLOCK"));
    }
}
