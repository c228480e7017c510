//! MULTI, EXEC, DISCARD, WATCH and UNWATCH.

use std::thread;

use crate::support::{Fleet, Pair, Redis, eventually};

#[test]
fn a_transaction_runs_on_one_node_or_several_and_answers_in_order() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["MULTI", "INCR in0", "HSET {in0}h f v", "HGETALL {in0}h", "GET {in0}missing", "EXEC"]);
        pair.agree_each(["MULTI", "INCR in2", "INCR in0", "PING", "INCR in1", "ECHO hi", "INCR in2", "EXEC"]);
        pair.agree_pipelined(["MULTI", "EXEC", "MULTI", "PING", "EXEC", "MULTI", "INCR in0", "DISCARD", "GET in0"]);
    });
}

#[test]
fn split_commands_work_inside_a_transaction() {
    Pair::in_both_protocols(|pair| {
        let keys: Vec<String> = (0..30).map(|number| format!(":1:page:{number}")).collect();
        let mset = format!("MSET {} value", keys.join(" value "));
        let expires = keys.iter().map(|key| format!("EXPIRE {key} 5000"));
        pair.agree_pipelined(["MULTI".into(), mset].into_iter().chain(expires).chain(["EXEC".into()]));
        pair.agree_each(["MULTI", "MSET in0 a in1 b", "MGET in1 in2 in0", "EXISTS in0 in1", "DEL in1 in2", "EXEC"]);
    });
}

#[test]
fn misplaced_transaction_commands_fail_as_on_redis() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["EXEC", "DISCARD", "UNWATCH", "WATCH", "MULTI extra"]);
        pair.agree_each(["MULTI", "UNWATCH", "INCR in0", "EXEC", "EXEC"]);
    });
    // Valkey words these two differently, and aborts the transaction for them.
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.ok("MULTI");
    client.fails("MULTI", "ERR MULTI calls can not be nested");
    assert_eq!(client.call("INCR in0"), "QUEUED");
    client.fails("WATCH in0", "ERR WATCH inside MULTI is not allowed");
    assert_eq!(client.call("EXEC").texts(), ["1"]);
}

#[test]
fn an_error_while_running_spares_the_other_commands() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["SET in0 text", "MULTI", "INCR in1", "INCR in0", "SET in2 v NONSENSE", "INCR in1", "EXEC"]);
    });
}

#[test]
fn nothing_runs_after_a_command_was_refused_while_queueing() {
    let mut pair = Pair::start(3);
    pair.agree_each(["MULTI", "INCR in0", "GET", "INCR in1", "EXEC", "EXISTS in0 in1"]);
    for (refused, prefix) in [("FROBNICATE", "ERR unknown command"), ("SHUTDOWN", "ERR")] {
        let replies = pair.proxied.pipeline(["MULTI", "INCR in0", refused, "INCR in1", "EXEC", "EXISTS in0 in1"]);
        assert!(replies[2].is_error(prefix) && replies[4].is_error("EXECABORT"), "{refused}: {replies:?}");
        assert_eq!(replies[5], 0);
    }
}

#[test]
fn several_step_commands_work_in_a_transaction_when_their_keys_share_a_node() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each([
            "MULTI",
            "RPUSH in0 a b",
            "RENAME in0 {in0}new",
            "RPOPLPUSH {in0}new in0",
            "INCR in1",
            "EXEC",
        ]);
    });
}

#[test]
fn blocking_commands_do_not_block_in_a_transaction() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["MULTI", "BLPOP in0 0", "RPUSH in1 a", "BLPOP in1 0", "BZPOPMIN in2 0", "EXEC"]);
    });
}

#[test]
fn select_in_a_transaction_never_changes_a_shared_link() {
    let mut pair = Pair::beside(Fleet::with(3, "workers: 1"), Redis::start());
    let mut bystander = pair.connect();
    let transaction = ["MULTI", "SET in0 zero", "SELECT 1", "SET in0 one", "EXEC", "GET in0"];
    let replies = pair.proxied.pipeline(transaction);
    if !replies[4].is_error("EXECABORT") {
        assert_eq!(replies, pair.plain.pipeline(transaction));
    }
    bystander.agree_each(["GET in0", "SET {in0}bystander v"]);
    pair.assert_same_data();
}

#[test]
fn a_transaction_on_one_node_is_atomic_on_a_shared_link() {
    let fleet = Fleet::with(3, "workers: 1");
    thread::scope(|scope| {
        for _ in 0..4 {
            let mut client = fleet.client();
            scope.spawn(move || {
                for _ in 0..100 {
                    let replies = ["MULTI", "INCR in0", "INCR {in0}twin", "EXEC"].map(|command| client.call(command));
                    assert_eq!(replies[3][0], replies[3][1]);
                    let both = client.call("MGET in0 {in0}twin");
                    assert_eq!(both[0], both[1]);
                }
            });
        }
    });
}

#[test]
fn a_watched_key_that_changes_stops_every_node() {
    Pair::in_both_protocols(|pair| {
        let mut other = pair.connect();
        let transaction = ["MULTI", "INCR in0", "INCR in1", "INCR in2", "EXEC"];
        pair.agree_each(["WATCH in1 {in1}more", "GET in1"]);
        other.agree("SET {in1}more changed");
        assert!(pair.agree_pipelined(transaction)[4].is_null());

        pair.agree("WATCH in1");
        other.agree("SET in0 10");
        assert!(!pair.agree_pipelined(transaction)[4].is_null());
    });
}

#[test]
fn a_watch_guards_a_transaction_that_has_no_command_on_its_node() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined(["WATCH in0", "SET in0 mine", "MULTI", "INCR in1", "EXEC"]);
        pair.agree_pipelined(["WATCH in0", "SET in0 mine", "MULTI", "EXEC"]);
        pair.agree_pipelined(["SET in0 earlier", "WATCH in0", "MULTI", "INCR in1", "EXEC"]);
        pair.agree_pipelined(["WATCH in0", "FLUSHDB", "MULTI", "INCR in1", "EXEC"]);
        pair.agree_pipelined(["WATCH in0", "SELECT 1", "SET in0 elsewhere", "MULTI", "INCR in0", "GET in0", "EXEC"]);
    });
}

#[test]
fn the_next_borrower_of_a_link_inherits_no_watch() {
    let fleet = Fleet::with(1, "workers: 1");
    let mut next = fleet.client();
    let endings: [&[&str]; 6] =
        [&["MULTI", "DISCARD"], &["UNWATCH"], &["MULTI", "EXEC"], &["MULTI", "GET", "EXEC"], &["RESET"], &[]];
    for ending in endings {
        let mut first = fleet.client();
        first.ok("WATCH stale");
        first.pipeline(ending);
        first.half_close();
        first.read_until_closed();
        let replies = next.pipeline(["WATCH fresh", "INCR stale", "MULTI", "INCR fresh", "EXEC"]);
        assert_eq!(replies[4].items().len(), 1, "after {ending:?}");
    }
}

#[test]
fn a_watch_that_was_lost_with_its_link_does_not_let_exec_through() {
    let fleet = Fleet::start(1);
    let (mut client, mut node) = (fleet.client(), fleet.nodes[0].client());
    client.ok("WATCH k");
    node.call("CLIENT KILL TYPE normal");
    node.ok("SET k theirs");
    eventually("the node is served", || client.call("GET k") == "theirs");
    let replies = client.pipeline(["MULTI", "SET k mine", "EXEC"]);
    assert!(replies[2].is_null() || replies[2].error().is_some(), "{replies:?}");
    assert_eq!(node.call("GET k"), "theirs");
}

#[test]
fn optimistic_increments_lose_no_update() {
    let fleet = Fleet::start(3);
    fleet.client().ok("SET in0 0");
    thread::scope(|scope| {
        for _ in 0..4 {
            let mut client = fleet.client();
            scope.spawn(move || {
                let mut committed = 0;
                while committed < 50 {
                    let next = client.pipeline(["WATCH in0", "GET in0"])[1].int() + 1;
                    let replies = client.pipeline(["MULTI", "INCR in1", &format!("SET in0 {next}"), "EXEC"]);
                    committed += i32::from(!replies[3].is_null());
                }
            });
        }
    });
    assert_eq!(fleet.client().call("MGET in0 in1").texts(), ["200", "200"]);
}

#[test]
fn thousands_of_transactions_open_no_new_connections() {
    let fleet = Fleet::start(3);
    let (mut client, mut node) = (fleet.client(), fleet.nodes[0].client());
    let transactions = ["MULTI", "INCR in0", "INCR in1", "EXEC", "WATCH in0", "MULTI", "INCR in0", "EXEC"];
    client.pipeline(transactions);
    let before = node.counter("total_connections_received");
    client.pipeline(transactions.repeat(1000));
    assert_eq!(client.call("GET in0"), "2002");
    assert!(node.counter("total_connections_received") - before < 10);
}

#[test]
fn a_transaction_that_needs_a_dead_node_says_whether_it_ran() {
    let mut fleet = Fleet::start(3);
    let mut client = fleet.client();
    fleet.take_down(1);
    let exec = client.pipeline(["MULTI", "INCR in0", "INCR in1", "EXEC"]).remove(3);
    let ran = client.call("EXISTS in0") == 1;
    assert!(if ran { exec.is_error("UNCERTAIN") } else { exec.is_error("NODEDOWN") }, "ran: {ran}, {exec:?}");
}

#[test]
fn a_transaction_is_dropped_with_its_client() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.pipeline(["MULTI", "INCR in0", "INCR in1"]);
    client.half_close();
    client.read_until_closed();
    assert_eq!(fleet.client().call("EXISTS in0 in1"), 0);
}
