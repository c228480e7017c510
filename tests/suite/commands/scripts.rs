//! Scripts and functions.

use crate::support::redis::at_least;
use crate::support::{Fleet, Pair, Redis, eventually};

const INCREMENT: &str = "return redis.call('INCR', KEYS[1])";

fn digest(script: &str) -> String {
    sha1_smol::Sha1::from(script).digest().to_string()
}

fn evalsha(key: &str) -> String {
    format!("EVALSHA {} 1 {key}", digest(INCREMENT))
}

#[test]
fn a_script_runs_on_the_node_of_its_keys() {
    Pair::in_both_protocols(|pair| {
        for key in ["in0", "in1", "in2"] {
            pair.agree(["EVAL", INCREMENT, "1", key]);
            pair.agree(["EVAL", "return redis.call('SET', '{' .. KEYS[1] .. '}undeclared', ARGV[1])", "1", key, "v"]);
        }
        pair.agree_each([
            "MGET in0 in1 in2 {in0}undeclared {in1}undeclared {in2}undeclared",
            "EVAL 'return {KEYS, ARGV}' 2 in1 {in1}b in2",
            "EVAL 'return ARGV' 0 a b",
            "EVAL 'not lua' 1 in0",
            "EVAL 'error([[boom]])' 1 in0",
            "EVAL 'return 1' 2 in0",
            "EVAL 'return 1' -1",
            "EVAL 'return 1' some",
        ]);
    });
}

#[test]
fn script_load_exists_and_flush_cover_every_node() {
    Pair::in_both_protocols(|pair| {
        let exists = format!("SCRIPT EXISTS {} {}", digest("unknown"), digest(INCREMENT));
        pair.agree_each([&exists, &evalsha("in1")]);
        pair.agree(["SCRIPT", "LOAD", INCREMENT]);
        pair.agree_each([&exists, &evalsha("in0"), &evalsha("in1"), &evalsha("in2")]);
        pair.agree(format!("EVALSHA {} 1 in2", digest(INCREMENT).to_uppercase()));
        pair.agree_each(["SCRIPT LOAD 'not lua'", "SCRIPT FLUSH NONSENSE", &evalsha("in0"), "SCRIPT KILL"]);
        pair.agree_each(["SCRIPT FLUSH", &exists, &evalsha("in0"), &evalsha("in1"), &evalsha("in2")]);
    });
}

#[test]
fn a_script_seen_once_runs_by_digest_on_any_node_from_any_client() {
    Pair::in_both_protocols(|pair| {
        pair.agree(["EVAL", INCREMENT, "1", "in0"]);
        pair.agree(format!("SCRIPT EXISTS {}", digest(INCREMENT)));
        pair.connect().agree_pipelined(["MULTI", &evalsha("in1"), "EXEC"]);
        pair.connect().agree(evalsha("in2"));
    });
}

#[test]
fn a_restarted_node_gets_a_script_before_a_transaction_needs_it() {
    let mut fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.call(["EVAL", INCREMENT, "1", "in1"]);
    fleet.nodes[1].restart();
    eventually("the node is served", || client.call("EXISTS in1") == 0);
    assert_eq!(client.pipeline(["MULTI", &evalsha("in1"), "EXEC"])[2].texts(), ["1"]);
}

#[test]
fn a_flush_behind_the_proxys_back_does_not_reorder_a_pipeline() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.call(["EVAL", INCREMENT, "1", "in1"]);
    assert_eq!(client.call(evalsha("in1")), 2);
    fleet.nodes[1].client().ok("SCRIPT FLUSH");

    let replies = client.pipeline([&evalsha("in1"), "SET in1 100", "GET in1"]);
    assert!(replies[0] == 3 || replies[0].is_error("NOSCRIPT"), "{replies:?}");
    assert_eq!(replies[2], "100");
    assert_eq!(client.call(evalsha("in1")), 101);
}

#[test]
fn script_kill_finds_the_busy_node() {
    let nodes = (0..3).map(|_| Redis::with(&["--lua-time-limit", "10"])).collect();
    let fleet = Fleet::over(nodes, |setup| setup.yaml("workers: 1\ntimeout: 60s"));
    let (mut spinner, mut other) = (fleet.client(), fleet.client());
    spinner.send("EVAL 'while true do end' 1 in2");
    eventually("the script is killed", || other.call("SCRIPT KILL") == "OK");
    assert!(spinner.read().error().is_some_and(|error| error.contains("killed")));
}

#[test]
fn functions_are_loaded_on_every_node_where_the_server_has_them() {
    const LIBRARY: &str = "#!lua name=counters\n\
        redis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)";
    let calls = ["FCALL bump 1 in0", "FCALL bump 1 in1", "FCALL bump 1 in2"];
    Pair::in_both_protocols(|pair| {
        if !at_least(7, 0) {
            pair.proxied.fails(["FUNCTION", "LOAD", LIBRARY], "ERR unknown command");
            return;
        }
        pair.agree_each([["FUNCTION", "LOAD", LIBRARY]; 2]);
        pair.agree_each(calls);
        pair.agree_each(["FUNCTION LIST WITHCODE", "FCALL_RO bump 1 in1", "FUNCTION KILL"]);
        pair.agree("FCALL bump 2 in0 in1");

        let dump = pair.agree("FUNCTION DUMP");
        pair.agree_each(["FUNCTION DELETE counters"; 2]);
        pair.agree_each(calls);
        pair.agree([b"FUNCTION", b"RESTORE".as_slice(), dump.bytes()]);
        pair.agree_each(calls);
        pair.agree("FUNCTION FLUSH");
        pair.agree_each(calls);
    });
}
