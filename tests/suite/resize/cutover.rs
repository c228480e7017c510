//! The hold, its budget, and the time between the commit and the end of the cleaning.

use std::collections::BTreeSet;
use std::fs;

use super::rig::{Rig, UNHURRIED, change, moving_key, settle, staying_key};
use crate::support::relay::Action;
use crate::support::wait::{MOMENT, eventually_some};
use crate::support::{Client, Fleet, Redis, Relay, eventually};

fn error(client: &mut Client) -> String {
    eventually_some("the status has an error", || {
        Some(client.call("PROXY STATUS").field("error").clone()).filter(|error| !error.is_null())
    })
    .text()
}

#[test]
fn commands_wait_out_the_hold_and_then_go_to_the_new_owner() {
    let (rig, key) = (Rig::start(1), moving_key("counter"));
    let mut client = rig.client();
    assert_eq!(client.call(["INCR", &key]), 1);
    rig.grow_until("sealed");
    assert_eq!(*rig.client().call("PROXY STATUS").field("state"), "cutover");
    client.send(["INCR", &key]);
    assert!(client.is_silent_for(MOMENT));
    rig.complete("sealed");
    assert_eq!(client.read(), 2);
    assert_eq!(rig.spare().client().call(["GET", &key]), "2");
}

#[test]
fn the_hold_waits_for_a_write_that_is_in_flight() {
    let (source, target, key) = (Redis::start(), Redis::start(), moving_key("slow"));
    let relay = Relay::to(&source.address());
    let proxy = crate::support::Proxy::over([relay.address()]).yaml(UNHURRIED).yaml("timeout: 60s").start();
    let (mut writer, mut admin) = (proxy.client(), proxy.client());
    let write = relay.on_request("in-flight", Action::Stall);
    writer.send(["SET", &key, "in-flight"]);
    write.wait();
    admin.ok(format!("PROXY ADD {} NAME n1", target.address()));
    eventually("the hold begins", || *admin.call("PROXY STATUS").field("state") == "cutover");
    relay.resume();
    assert_eq!(writer.read(), "OK");
    assert!(settle(&mut admin).field("error").is_null());
    assert_eq!(target.client().call(["GET", &key]), "in-flight");
}

#[test]
fn a_hold_over_its_budget_is_cancelled_and_tried_again() {
    let (rig, key) = (Rig::with(1, "resize: {hold_budget: 200ms}"), moving_key("counter"));
    let mut client = rig.client();
    rig.grow_until("sealed");
    assert_eq!(client.call(["INCR", &key]), 1, "served by the old owner once the budget has passed");
    assert_eq!(rig.nodes[0].client().call(["GET", &key]), "1");
    let status = rig.complete("sealed");
    assert!(
        status.field("holds").int() >= 2 && status.field("retry").text().contains("budget of 200 ms"),
        "{status:?}"
    );
    assert_eq!(client.call(["INCR", &key]), 2);
}

#[test]
fn a_key_that_takes_the_hold_past_its_budget_is_named_and_a_longer_hold_lets_it_through() {
    let (mut rig, key) = (Rig::with(1, "resize: {hold_budget: 300ms}"), moving_key("big"));
    let mut client = rig.client();
    client.call(["EVAL", "for i = 1, 12000 do redis.call('HSET', KEYS[1], i, i) end", "1", &key]);
    rig.points.arm("drained");
    rig.grow_until("caught-up");
    client.call(["HSET", &key, "busy", "1"]);
    rig.points.clear("caught-up");
    rig.points.wait("drained");
    rig.points.arm("caught-up");
    client.call(["HSET", &key, "busy", "2"]);
    rig.points.clear("drained");
    eventually("the key is named", || error(&mut client).contains(&key));
    assert!(error(&mut client).contains("resize.hold_budget"));

    rig.proxy.rewrite(UNHURRIED);
    client.ok("PROXY RELOAD");
    rig.complete("caught-up");
    assert_eq!(rig.spare().client().call(["HMGET", &key, "busy", "12000"]).texts(), ["2", "12000"]);
}

#[test]
fn while_the_outcome_of_a_hold_is_unknown_moving_keys_fail_fast_and_the_rest_are_served() {
    let (rig, moving, staying) = (Rig::with(1, "resize: {hold_budget: 3s}"), moving_key("k"), staying_key("k"));
    let mut client = rig.client();
    client.ok(["MSET", &moving, "1", &staying, "2"]);
    rig.grow_until("sealed");
    // With a directory in the place of its draft, the state file cannot be written.
    let obstacle = rig.proxy.state_path().with_added_extension("new");
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(client.call(["GET", &staying]), "2");
    client.fails(["GET", &moving], "NODEDOWN");
    fs::remove_dir(obstacle).unwrap();
    eventually("the moving key is served", || client.call(["GET", &moving]) == "1");
    rig.complete("sealed");
    assert_eq!(client.call(["GET", &moving]), "1");
}

#[test]
fn a_commit_that_had_to_wait_long_for_the_store_is_not_made() {
    let mut rig = Rig::with(1, "resize: {hold_budget: 3s}").fill(50);
    rig.grow_until("sealed");
    let obstacle = rig.proxy.state_path().with_added_extension("new");
    fs::create_dir(&obstacle).unwrap();
    rig.points.clear("sealed");
    rig.client().fails(["GET", &moving_key("k")], "NODEDOWN");
    rig.nodes[1].restart();
    fs::remove_dir(obstacle).unwrap();
    assert_eq!(*settle(&mut rig.client()).field("restarts"), 1);
    rig.assert_intact();
}

#[test]
fn a_transaction_whose_watched_key_moved_fails_as_on_a_conflict() {
    let rig = Rig::start(1);
    let mut watchers = [moving_key("k"), staying_key("k")].map(|key| {
        let mut client = rig.client();
        client.pipeline([format!("WATCH {key}"), "MULTI".into(), format!("SET {key} v")]);
        client
    });
    rig.grow();
    assert!(watchers[0].call("EXEC").is_null());
    assert_eq!(watchers[1].call("EXEC").texts(), ["OK"]);
    assert_eq!(rig.client().call(["EXISTS", &moving_key("k")]), 0);
}

#[test]
fn a_transaction_queued_before_the_cut_over_runs_on_the_new_owner() {
    let (rig, key) = (Rig::start(1), moving_key("k"));
    let mut client = rig.client();
    client.pipeline([format!("SET {key} 1"), "MULTI".into(), format!("INCR {key}")]);
    rig.grow();
    assert_eq!(client.call("EXEC").texts(), ["2"]);
}

#[test]
fn keys_on_two_nodes_at_once_are_listed_once_and_deleted_ones_not_at_all() {
    let rig = Rig::start(2).fill(200);
    rig.run_until("PROXY WEIGHT n1 5", "scanned");
    let mut client = rig.client();
    assert_eq!(client.call("KEYS *").items().len(), 200);
    rig.points.arm("released");
    rig.points.clear("scanned");
    rig.points.wait("released");
    assert_eq!(*client.call("PROXY STATUS").field("state"), "cleaning");
    assert_eq!(client.call("KEYS *").items().len(), 200);
    client.pipeline((1..200).map(|i| format!("DEL key:{i}")));
    assert_eq!(client.call("KEYS *").texts(), ["key:0"]);
    assert_eq!(scan(&mut client, "0".into(), BTreeSet::new()), ["key:0".to_owned()].into());
    for drawn in client.pipeline(["RANDOMKEY"; 20]) {
        assert!(drawn.is_null() || drawn == "key:0", "{drawn:?}");
    }
    rig.complete("released");
}

#[test]
fn a_scan_that_spans_a_cut_over_misses_no_key() {
    let rig = Rig::start(2).fill(300);
    let mut client = rig.client();
    let page = client.call("SCAN 0 COUNT 200");
    change(&mut client, "PROXY WEIGHT n0 6");
    assert_eq!(scan(&mut client, page[0].text(), page[1].texts().into_iter().collect()).len(), 300);
}

fn scan(client: &mut Client, mut cursor: String, mut keys: BTreeSet<String>) -> BTreeSet<String> {
    loop {
        let page = client.call(["SCAN", &cursor]);
        keys.extend(page[1].texts());
        cursor = page[0].text();
        if cursor == "0" {
            return keys;
        }
    }
}

#[test]
fn a_node_does_not_leave_while_its_journal_has_a_value_to_deliver() {
    let rig = Rig::start(2).fill(20);
    rig.run_until("PROXY REMOVE n1", "held");
    let mut leaving = rig.nodes[1].client();
    leaving.call("HSET __ringway:journal id entry");
    rig.points.arm("caught-up");
    rig.points.clear("held");
    rig.points.wait("caught-up");
    assert!(error(&mut rig.client()).contains("node n1 has yet to deliver"));
    leaving.call("DEL __ringway:journal");
    rig.complete("caught-up");
    rig.assert_intact();
}

#[test]
fn the_hold_waits_until_the_targets_replica_has_the_copies() {
    // No longer than the proxy asks the target to wait for its replicas.
    let (rig, replica) = (Rig::with(1, &format!("timeout: 500ms\n{UNHURRIED}")).fill(100), Redis::start());
    let relay = Relay::to(&rig.spare().address());
    let mut mirror = replica.client();
    mirror.ok(format!("REPLICAOF {}", relay.address().replace(':', " ")));
    eventually("the replica is level", || mirror.info("master_link_status").as_deref() == Some("up"));
    relay.stall();
    rig.points.arm("caught-up");
    rig.client().ok(rig.add());
    assert!(error(&mut rig.client()).contains("the replicas of node n1"));
    relay.resume();
    rig.points.wait("caught-up");
    assert_eq!(replica.keys(3), rig.spare().keys(3));
    rig.complete("caught-up");
}

#[test]
fn a_copy_may_last_longer_than_the_nodes_keep_a_quiet_link() {
    let impatient = || Redis::with(&["--timeout", "1"]);
    let rig = Rig::over(vec![impatient()], impatient(), "resize: {hold_budget: 60s, copy_rate: 60}").fill(200);
    assert_eq!(*rig.grow().field("restarts"), 0);
    rig.assert_intact();
}

#[test]
fn a_removed_node_is_left_empty_and_without_links() {
    let fleet = Fleet::start(2);
    let mut client = fleet.client();
    client.pipeline((0..100).map(|i| format!("SET key:{i} v")));
    change(&mut client, "PROXY REMOVE n1");
    assert_eq!((fleet.nodes[0].keys(0).len(), fleet.nodes[1].keys(0).len()), (100, 0));
    let mut removed = fleet.nodes[1].client();
    eventually("the proxy lets go of the node", || removed.counter("connected_clients") == 1);
}
