//! `PROXY AUDIT` lists the multi-key work whose keys share no token.

use crate::support::wait::eventually_some;
use crate::support::{Client, Fleet, Reply};

/// Waits for the entry that mentions `command` to reach `count`.
fn entry(client: &mut Client, command: &str, count: i64) -> Reply {
    eventually_some(&format!("the audit has {count} of {command}"), || {
        let mentions = |entry: &&Reply| format!("{entry:?}").to_lowercase().contains(command);
        client.call("PROXY AUDIT").items().iter().filter(mentions).find(|entry| *entry.field("count") == count).cloned()
    })
}

#[test]
fn in_front_of_one_redis_it_says_what_to_group_before_sharding() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    for id in 0..5 {
        // Connections land on different workers, whose counts must be summed.
        fleet.client().call(format!("RPOPLPUSH jobs:{id}:waiting jobs:{id}:active"));
    }
    client.pipeline(["MULTI", "INCR cart:1:items", "INCR cart:1:total", "EXEC"]);
    client.call("EVAL 'return redis.call([[MGET]], unpack(KEYS))' 2 stock:7 stock:8");

    assert_eq!(entry(&mut client, "rpoplpush", 5).field("group").texts(), ["jobs:*"]);
    assert_eq!(entry(&mut client, "multi", 1).field("group").texts(), ["cart:*"]);
    assert_eq!(entry(&mut client, "eval", 1).field("group").texts(), ["stock:*"]);
}

#[test]
fn work_that_shares_a_token_is_not_listed() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.pipeline([
        "SUNION {a}1 {a}2",
        "RPOPLPUSH rq:a rq:b",
        "MULTI",
        "INCR b",
        "INCR {b}c",
        "EXEC",
        "SDIFF in0 in1",
    ]);
    entry(&mut client, "sdiff", 1);
    assert_eq!(client.call("PROXY AUDIT").items().len(), 1);
}

#[test]
fn each_shape_is_logged_once() {
    let fleet = Fleet::start(3);
    for id in 0..20 {
        fleet.client().call(format!("SUNION tags:{id} tags:{}", id + 100));
    }
    entry(&mut fleet.client(), "sunion", 20);
    fleet.proxy.wait_for_line("tags:*");
    assert_eq!(fleet.proxy.log().lines().filter(|line| line.contains("tags:*")).count(), 1);
}
