//! `PROXY REPOINT`: only to a server that has the node's data, and to its replica without losing a write.

use super::history::History;
use super::rig::{Rig, assert_failed, change, settle};
use crate::support::{Redis, Relay, eventually};

/// A fleet of two, whose spare is a replica of `n1`.
fn with_replica(yaml: &str) -> Rig {
    let rig = Rig::with(2, yaml).fill(100);
    follow(rig.spare(), &rig.nodes[1].address());
    rig
}

fn follow(replica: &Redis, primary: &str) {
    let mut client = replica.client();
    client.ok(format!("REPLICAOF {}", primary.replace(':', " ")));
    eventually("the replica is level", || client.info("master_link_status").as_deref() == Some("up"));
}

fn repoint(rig: &Rig) -> String {
    format!("PROXY REPOINT n1 {}", rig.spare().address())
}

fn role(node: &Redis) -> String {
    node.client().call("ROLE")[0].text()
}

#[test]
fn a_server_that_lacks_the_nodes_data_takes_force() {
    let mut rig = Rig::start(2).fill(100);
    assert!(rig.client().fails(repoint(&rig), "ERR").contains("lacks the node's data"));
    rig.assert_readable(rig.client());
    rig.nodes[1].kill();
    assert!(rig.client().fails(repoint(&rig), "ERR").contains("is empty"));
    rig.spare().client().pipeline(rig.nodes[0].keys(0).iter().map(|key| ["SET", key, "v"]));
    assert!(rig.client().fails(repoint(&rig), "ERR").contains("holds that of others"));
    rig.spare().client().ok("FLUSHALL");
    change(&mut rig.client(), &format!("{} FORCE", repoint(&rig)));
}

#[test]
fn another_address_or_password_of_the_same_server_takes_no_force() {
    let rig = Rig::start(2);
    rig.nodes[1].client().ok("CONFIG SET requirepass new");
    change(&mut rig.client(), &format!("PROXY REPOINT n1 redis://:new@{}", rig.nodes[1].address()));
    let (rig, alias);
    rig = Rig::start(2).fill(20);
    alias = Relay::to(&rig.nodes[1].address());
    change(&mut rig.client(), &format!("PROXY REPOINT n1 {}", alias.address()));
    rig.assert_intact();
}

#[test]
fn a_replica_that_was_promoted_by_hand_is_refused_once_it_has_missed_a_write() {
    let rig = with_replica(super::rig::UNHURRIED);
    rig.spare().client().ok("REPLICAOF NO ONE");
    rig.run_until(&repoint(&rig), "caught-up");
    rig.client().ok(["SET", &rig.proxy.key_on(1, "late"), "v"]);
    assert_failed(&rig.resume("caught-up"), "undone", "since it was promoted");
    assert!(rig.client().fails(repoint(&rig), "ERR").contains("since it was promoted"));
}

#[test]
fn the_replica_of_another_server_is_refused() {
    let rig = Rig::start(2).fill(20);
    follow(rig.spare(), &rig.nodes[0].address());
    assert!(rig.client().fails(format!("{} FORCE", repoint(&rig)), "ERR").contains("is a replica"));
}

#[test]
fn a_switch_to_the_replica_goes_unnoticed_by_clients() {
    let rig = Rig::start(2);
    follow(rig.spare(), &rig.nodes[1].address());
    let history = History::start(&[rig.proxy.address()]);
    change(&mut rig.client(), &repoint(&rig));
    history.advance();
    rig.nodes[1].client().ok("FLUSHALL");
    history.finish(&rig.proxy.address());
    assert_eq!(role(rig.spare()), "master");
}

#[test]
fn a_replica_that_falls_behind_is_not_promoted_until_it_has_every_write() {
    let mut rig = Rig::with(2, "resize: {hold_budget: 300ms}").fill(100);
    let relay = Relay::to(&rig.nodes[1].address());
    follow(rig.spare(), &relay.address());
    rig.run_until(&repoint(&rig), "caught-up");
    relay.stall();
    rig.churn(rig.client());
    rig.points.clear("caught-up");
    let mut client = rig.client();
    eventually("the hold is cancelled", || !client.call("PROXY STATUS").field("error").is_null());
    assert_eq!(role(rig.spare()), "slave");
    relay.resume();
    assert!(settle(&mut client).field("error").is_null());
    rig.nodes.remove(1);
    rig.assert_intact();
}

#[test]
fn a_switch_that_is_killed_or_aborted_after_the_promotion_loses_no_write() {
    let mut rig = with_replica(super::rig::UNHURRIED);
    rig.run_until(&repoint(&rig), "sealed");
    assert_eq!(role(rig.spare()), "master");
    rig.client().ok("PROXY ABORT");
    assert_failed(&rig.resume("sealed"), "undone", "aborted");
    assert_eq!(role(rig.spare()), "slave");

    follow_up(&rig);
    rig.run_until(&repoint(&rig), "sealed");
    rig.proxy.kill();
    rig.nodes[1].client().ok(["SET", &super::rig::moving_key("late"), "v"]);
    rig.proxy.restart();
    rig.complete("sealed");
    rig.nodes.remove(1);
    assert_eq!(rig.client().call(["GET", &super::rig::moving_key("late")]), "v");
    rig.assert_intact();
}

fn follow_up(rig: &Rig) {
    let mut replica = rig.spare().client();
    eventually("the replica is level", || replica.info("master_link_status").as_deref() == Some("up"));
}
