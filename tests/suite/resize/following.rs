//! What follows a key to its new node, besides its value.

use super::rig::{Rig, UNHURRIED, change, moving_key, staying_key};
use crate::support::redis::at_least;
use crate::support::wait::MOMENT;
use crate::support::{Redis, eventually};

fn wait_until_blocked(node: &Redis, count: u64) {
    let mut node = node.client();
    eventually("the clients block", || node.counter("blocked_clients") == count);
}

#[test]
fn a_script_loaded_before_or_during_the_change_runs_on_the_new_node() {
    let (rig, key) = (Rig::start(1), moving_key("k"));
    let mut client = rig.client();
    let early = client.call("SCRIPT LOAD 'return 1'").text();
    rig.grow_until("caught-up");
    let late = client.call("SCRIPT LOAD 'return 2'").text();
    rig.complete("caught-up");
    assert_eq!(
        client
            .pipeline([early, late].map(|sha| format!("EVALSHA {sha} 1 {key}")))
            .iter()
            .map(|it| it.int())
            .sum::<i64>(),
        3
    );
}

#[test]
fn the_new_node_gets_the_functions_as_they_are_at_the_cut_over() {
    let (rig, key) = (Rig::start(1), moving_key("k"));
    let mut client = rig.client();
    let library = |name: &str, result: i64| {
        let code = format!("#!lua name={name}\nredis.register_function('{name}', function() return {result} end)");
        ["FUNCTION".into(), "LOAD".into(), "REPLACE".into(), code]
    };
    if !at_least(7, 0) {
        return assert!(client.call(library("kept", 1)).error().is_some());
    }
    client.pipeline([library("kept", 1), library("replaced", 2), library("deleted", 3)]);
    rig.grow_until("caught-up");
    client.pipeline([library("replaced", 20), library("late", 4)]);
    client.ok("FUNCTION DELETE deleted");
    rig.complete("caught-up");
    for (name, result) in [("kept", 1), ("replaced", 20), ("late", 4)] {
        assert_eq!(client.call(["FCALL", name, "1", &key]), result);
    }
    client.fails(["FCALL", "deleted", "1", &key], "ERR");
}

#[test]
fn a_lock_keeps_its_holder_and_its_fence_keeps_rising() {
    let (rig, key) = (Rig::start(1), moving_key("lock"));
    // As if the source's clock had once been far ahead.
    rig.nodes[0].client().ok("SET __ringway:fence 8000000000000001");
    let mut client = rig.client();
    let fence = client.call(format!("LOCK.ACQUIRE {key} 600000 TOKEN mine"))[1].int();
    rig.grow();
    assert!(client.call(format!("LOCK.ACQUIRE {key} 600000")).is_null());
    assert!(client.call(["PTTL", &key]).int() > 0);
    assert_eq!(client.call(format!("LOCK.RELEASE {key} mine")), 1);
    assert_eq!(client.call(format!("LOCK.ACQUIRE {key} 600000"))[1], fence + 1);
}

#[test]
fn a_limiter_remembers_its_window() {
    let (rig, hit) = (Rig::start(1), format!("LIMIT.HIT {} 3 600000", moving_key("limit")));
    let mut client = rig.client();
    client.pipeline([&hit; 2]);
    rig.grow();
    assert_eq!(Vec::from_iter(client.pipeline([&hit; 2]).iter().map(|reply| reply[0].int())), [1, 0]);
}

#[test]
fn blocked_clients_wait_on_at_the_new_owner() {
    let (rig, moving, staying) = (Rig::start(1), moving_key("queue"), staying_key("queue"));
    let mut waiters = [&moving, &staying].map(|key| {
        let mut waiter = rig.client();
        waiter.send(["BLPOP", key, "0"]);
        waiter
    });
    wait_until_blocked(&rig.nodes[0], 2);
    rig.grow();
    wait_until_blocked(rig.spare(), 1);
    for (waiter, key) in waiters.iter_mut().zip([moving, staying]) {
        rig.client().call(["RPUSH", &key, "job"]);
        assert_eq!(waiter.read().texts(), [&key, "job"]);
    }
}

#[test]
fn a_blocked_command_still_times_out_after_a_cut_over() {
    let (rig, key) = (Rig::start(1), moving_key("queue"));
    rig.grow_until("caught-up");
    let mut waiter = rig.client();
    waiter.send(["BLPOP", &key, "1"]);
    rig.complete("caught-up");
    assert!(waiter.read().is_null());
}

#[test]
fn a_blocked_xread_misses_no_entry_that_is_added_before_it_resumes() {
    let (rig, key) = (Rig::start(1), moving_key("stream"));
    let mut reader = rig.client();
    reader.call(format!("XADD {key} 1-1 f old"));
    reader.send(format!("XREAD BLOCK 0 STREAMS {key} $"));
    wait_until_blocked(&rig.nodes[0], 1);
    rig.grow_until("held");
    rig.nodes[0].client().call(format!("XADD {key} 2-1 f new"));
    rig.complete("held");
    assert_eq!(reader.read()[0][1][0][0], "2-1");
}

#[test]
fn subscribers_hear_from_the_new_node_and_nothing_of_the_copy() {
    let notifying = || Redis::with(&["--notify-keyspace-events", "KA"]);
    let (rig, key) = (Rig::over(vec![notifying()], notifying(), UNHURRIED), moving_key("k"));
    let (mut client, mut subscriber) = (rig.client(), rig.client());
    client.ok(["SET", &key, "v"]);
    subscriber.call("SUBSCRIBE news");
    subscriber.call("PSUBSCRIBE __keyspace@0__:*");
    rig.grow();
    client.call(["EVAL", "redis.call('PUBLISH', 'news', 'from a script')", "1", &key]);
    assert_eq!(subscriber.read().texts(), ["message", "news", "from a script"]);
    client.call(["APPEND", &key, "w"]);
    assert_eq!(subscriber.read()[3], "append");
    change(&mut client, "PROXY REMOVE n0");
    assert_eq!(client.call("PUBLISH news again"), 1);
    assert_eq!(subscriber.read().texts(), ["message", "news", "again"]);
    assert!(subscriber.is_silent_for(MOMENT));
}

#[test]
fn a_shard_channel_follows_the_ring() {
    let (rig, channel) = (Rig::start(1), moving_key("channel"));
    let mut subscriber = rig.client();
    let subscribed = subscriber.call(["SSUBSCRIBE", &channel]);
    if !at_least(7, 0) {
        return assert!(subscribed.error().is_some());
    }
    rig.grow();
    assert_eq!(rig.client().call(["SPUBLISH", &channel, "hello"]), 1);
    assert_eq!(subscriber.read().texts(), ["smessage", &channel, "hello"]);
}

#[test]
fn a_tracking_client_is_told_when_a_key_that_it_read_before_the_move_changes() {
    let (rig, key) = (Rig::start(1), moving_key("k"));
    let (mut writer, mut reader) = (rig.client(), rig.client().resp3());
    writer.ok(["SET", &key, "1"]);
    reader.ok("CLIENT TRACKING ON");
    reader.call(["GET", &key]);
    rig.grow_until("released");
    writer.ok(["SET", &key, "2"]);
    let push = reader.read();
    assert!(push[0] == "invalidate" && (push[1].is_null() || push[1][0] == key), "{push:?}");
    rig.complete("released");
}

#[test]
fn the_cache_follows_a_hot_key_to_its_new_node() {
    let (rig, key) = (Rig::with(1, &format!("{UNHURRIED}\nhotkeys: {{cache: ['hot:*']}}")), moving_key("hot"));
    let mut client = rig.client();
    client.ok(["SET", &key, "1"]);
    let mut warm = |node: &Redis| {
        eventually("reads are answered from the cache", || {
            let before = node.calls("get");
            client.pipeline([["GET", &key]; 500]);
            node.calls("get") == before
        });
    };
    warm(&rig.nodes[0]);
    rig.grow();
    warm(rig.spare());
    rig.spare().client().ok(["SET", &key, "2"]);
    eventually("the new node's invalidation arrives", || client.call(["GET", &key]) == "2");
}
