//! The pushes that a client's own commands cause, and their place among its replies, beside one Redis.

use crate::support::command::Command;
use crate::support::redis::at_least;
use crate::support::wait::MOMENT;
use crate::support::{Fleet, Pair, Redis, Reply, eventually};

/// Sends a pipeline, and checks that the same bytes come back, up to the reply to one more command.
#[track_caller]
fn same(pair: &mut Pair, commands: &str) {
    pair.write(Vec::from_iter(commands.split("; ").flat_map(|command| command.wire())));
    let mut replies = commands.split("; ").count();
    while replies > 0 {
        replies -= usize::from(!matches!(pair.agree_on_next(commands), Reply::Push(_)));
    }
    pair.send("ECHO end");
    while pair.agree_on_next(commands) != "end" {}
}

fn tracking(options: &str) -> Pair {
    let mut pair = Pair::start(3).speaking(true);
    pair.agree_each(["MSET in0 0 in1 1 in2 2", &format!("CLIENT TRACKING ON {options}")]);
    pair
}

#[test]
fn an_own_write_invalidates_once_and_right_behind_its_reply() {
    let mut pair = tracking("");
    for commands in [
        "GET in0; SET in0 1; GET in1; GET in0; INCR in0; INCR in0",
        "SET in2 5; GET in2",
        "SET in2 6",
        "MULTI; SET in0 7; GET in0; EXEC",
        "MULTI; SET in0 8; GET in0; EXEC",
        "DEL in0",
        "EVAL 'return redis.call([[incr]], KEYS[1])' 1 in2; INCR in2",
        "EVAL 'return redis.call([[get]], KEYS[1])' 1 in2; INCR in2",
        "GET in2; FLUSHALL",
    ] {
        if at_least(7, 0) {
            same(&mut pair, commands);
        }
    }
    assert!(pair.proxied.is_silent_for(MOMENT));
}

#[test]
fn noloop_hides_only_a_clients_own_changes() {
    for options in ["NOLOOP", "NOLOOP BCAST", "NOLOOP BCAST PREFIX in"] {
        let mut pair = tracking(options);
        let mut other = pair.connect();
        for commands in ["GET in0; SET in0 mine; GET in0", "MGET in1 in2; MSET in1 a in2 b", "GET in1; SET in1 c NX"] {
            same(&mut pair, commands);
        }
        same(&mut pair, "GET in2; MULTI; APPEND in2 x; GET in2; EXEC");
        for key in ["in0", "in1", "in2"] {
            other.agree(["SET", key, "theirs"]);
            assert_eq!(pair.agree_on_next(options)[1].texts(), [key]);
        }
        assert!(pair.proxied.is_silent_for(MOMENT));
    }
}

#[test]
fn under_noloop_no_change_by_another_is_missed_among_own_writes_that_do_nothing() {
    let fleet = Fleet::start(2);
    let (mut reader, mut writer) = (fleet.client().resp3(), fleet.nodes[fleet.proxy.node_of("key")].client());
    writer.ok("SET key 0");
    reader.ok("CLIENT TRACKING ON NOLOOP");
    for round in 0..200 {
        reader.call("GET key");
        reader.write("SET key mine NX\r\n".repeat(2));
        std::thread::sleep(std::time::Duration::from_micros(10 * round));
        writer.call("INCR key");
        let pushes = [(); 3].map(|()| reader.read()).into_iter().filter(|frame| !frame.is_null());
        assert_eq!(Vec::from_iter(pushes.map(|push| push[1].texts())), [["key"]]);
    }
}

#[test]
fn tracking_that_starts_inside_a_transaction_covers_the_reads_behind_it() {
    let mut pair = Pair::start(3).speaking(true);
    same(&mut pair, "MULTI; GET in0; CLIENT TRACKING ON; GET in1; EXEC");
    pair.connect().agree_each(["SET in0 v", "SET in1 v"]);
    assert_eq!(pair.agree_on_next("the invalidation")[1].texts(), ["in1"]);
}

#[test]
fn a_key_that_a_script_names_as_it_runs_is_tracked() {
    for nodes in [1, 3] {
        let fleet = Fleet::start(nodes);
        let mut reader = fleet.client().resp3();
        reader.pipeline(["SET {a}pointer {a}target", "CLIENT TRACKING ON"]);
        reader.call("EVAL 'return redis.call([[get]], redis.call([[get]], KEYS[1]))' 1 {a}pointer");
        fleet.client().ok("SET {a}target v");
        assert_eq!(reader.read()[1].texts(), ["{a}target"]);
    }
}

#[test]
fn a_resize_invalidates_the_keys_that_it_moves_and_no_others() {
    let mut fleet = Fleet::start(2);
    let (spare, keys) = (fleet.spare(), Vec::from_iter((0..60).map(|number| format!("key:{number}"))));
    let (mut reader, mut admin) = (fleet.client().resp3(), fleet.client());
    admin.pipeline(keys.iter().map(|key| ["SET", key, "v"]));
    reader.ok("CLIENT TRACKING ON");
    reader.pipeline(keys.iter().map(|key| ["GET", key]));
    admin.ok(["PROXY", "ADD", &fleet.nodes[spare].address(), "NAME", "n2"]);
    eventually("the change ends", || *admin.call("PROXY STATUS").field("state") == "idle");
    let moved = fleet.nodes[spare].keys(0);
    let mut told = Vec::from_iter(moved.iter().map(|_| reader.read()[1][0].text()));
    told.sort();
    assert!(told == moved && reader.is_silent_for(MOMENT), "{told:?}");
    reader.call(["GET", &moved[0]]);
    admin.call(["DEL", &moved[0]]);
    assert_eq!(reader.read()[1][0].text(), moved[0]);
}

#[test]
fn one_client_may_use_all_of_the_limit_on_tracked_keys() {
    let fleet = Fleet::with(1, "workers: 4\nlimits: {tracked_keys: 100}");
    let mut reader = fleet.client().resp3();
    reader.ok("CLIENT TRACKING ON");
    reader.pipeline((0..100).map(|number| format!("GET key:{number}")));
    assert!(reader.is_silent_for(MOMENT));
    reader.call("GET one-more");
    assert_eq!(reader.read()[0], "invalidate");
    assert_eq!(fleet.client().counter("tracking_total_keys"), 100);
}

#[test]
fn a_subscriber_hears_of_its_own_commands_where_redis_tells_it() {
    let events = || Redis::with(&["--notify-keyspace-events", "KEA"]);
    let mut pair =
        Pair::beside(Fleet::over(vec![events(), events(), events()], |setup| setup), events()).speaking(true);
    pair.agree_each(["PSUBSCRIBE __key*", "SUBSCRIBE news"]);
    same(&mut pair, "SET in0 v; RPUSH in1 a; SADD in2 a; GET in0; EXPIRE in0 5000; DEL in1; PUBLISH news own; PING");
}

#[test]
fn subscribing_works_inside_a_transaction_and_while_replies_are_off() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined(["MULTI", "MULTI", "WATCH in0", "SET in0 v", "EXEC", "GET in0"]);
        pair.agree_pipelined(["MULTI", "SET in1 v", "SUBSCRIBE news", "UNSUBSCRIBE news", "PSUBSCRIBE n*", "EXEC"]);
        let mut publisher = pair.connect();
        publisher.agree("PUBLISH news one");
        pair.agree_on_next("the message");
        pair.agree("PUNSUBSCRIBE");
        if at_least(7, 0) {
            pair.agree_pipelined(["MULTI", "SSUBSCRIBE news", "EXEC"]);
            pair.write("CLIENT REPLY OFF\r\nGET in0\r\nSUBSCRIBE news\r\n");
            pair.agree_on_next("the confirmation");
            publisher.agree("PUBLISH news two");
            pair.agree_on_next("the message");
        }
    });
}

#[test]
fn a_waiter_sees_what_it_would_on_redis_when_its_key_changes_type_or_vanishes() {
    let mut pair = Pair::start(3);
    let wait = |pair: &mut Pair, command: &str| {
        let mut waiter = pair.connect();
        waiter.send(command);
        eventually("it waits", || pair.proxied.counter("blocked_clients") == 1);
        assert!(waiter.proxied.is_silent_for(MOMENT) && waiter.plain.is_silent_for(MOMENT));
        waiter
    };
    for (command, serving) in [
        ("BLPOP in0 0", "RPUSH in0 a"),
        ("BLPOP in0 in1 0", "RPUSH in0 a"),
        ("XREAD BLOCK 0 STREAMS in0 $", "XADD in0 1 f v"),
        ("XREAD BLOCK 0 STREAMS in0 in1 $ $", "XADD in0 1 f v"),
    ] {
        let mut waiter = wait(&mut pair, command);
        pair.agree_each(["SET in0 text", "MSET in0 text in2 text"]);
        assert!(waiter.proxied.is_silent_for(MOMENT), "{command}");
        pair.agree_each(["DEL in0", serving]);
        waiter.agree_on_next(command);
        pair.agree("FLUSHALL");
    }
    for streams in ["in0 >", "in0 in1 > >"].into_iter().filter(|_| at_least(7, 0)) {
        for ending in ["DEL in0", "SET in0 text", "XGROUP DESTROY in0 g", "DEL in0 in2", "SWAPDB 0 1", "FLUSHALL"] {
            pair.agree_each(["XGROUP CREATE in0 g $ MKSTREAM", "XGROUP CREATE in1 g $ MKSTREAM"]);
            let mut waiter = wait(&mut pair, &format!("XREADGROUP GROUP g c BLOCK 0 STREAMS {streams}"));
            pair.agree(ending);
            waiter.agree_on_next(&format!("{streams}, then {ending}"));
            pair.agree("FLUSHALL");
        }
    }
}
