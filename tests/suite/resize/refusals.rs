//! Changes that are turned down: each names its cause and changes nothing.

use super::rig::{Rig, UNHURRIED, assert_failed, change, moving_key, settle, staying_key};
use crate::support::redis::at_least;
use crate::support::{Port, Proxy, Redis, Relay, eventually};

#[track_caller]
fn assert_refused(rig: &Rig, command: &str, cause: &str) {
    let mut client = rig.client();
    let (before, keys) = (client.call("PROXY STATUS"), rig.spare().keys(0));
    let error = client.fails(command, "ERR");
    assert!(error.contains(cause), "{command}: {error}");
    assert_eq!((client.call("PROXY STATUS"), rig.spare().keys(0)), (before, keys));
}

/// Asserts that only FORCE gets the spare in.
#[track_caller]
fn assert_needs_force(rig: &Rig, cause: &str) {
    assert_refused(rig, &rig.add(), cause);
    assert_refused(rig, &rig.add(), "add FORCE");
    change(&mut rig.client(), &format!("{} FORCE", rig.add()));
}

fn with_spare(arguments: &[&str]) -> Rig {
    Rig::over(vec![Redis::start()], Redis::with(arguments), UNHURRIED).fill(50)
}

#[test]
fn changes_that_make_no_sense_are_refused() {
    let rig = Rig::start(1).fill(50);
    let (own, spare) = (rig.nodes[0].address(), rig.spare().address());
    for (command, cause) in [
        ("REMOVE n0".into(), "last node"),
        ("REMOVE n7".into(), "no node named n7"),
        ("WEIGHT n7 2".into(), "no node named n7"),
        (format!("REPOINT n7 {spare}"), "no node named n7"),
        ("GROUP absent".into(), "no group named absent"),
        ("WEIGHT n0 1".into(), "nothing to change"),
        ("WEIGHT n0 0".into(), "weight"),
        ("WEIGHT n0 4000000000".into(), "points"),
        (format!("ADD {spare} NAME n0"), "already a node named n0"),
        (format!("ADD {spare} NAME \"a\\nb\""), "control characters"),
        (format!("ADD {own} NAME twin"), "already in the ring as node n0"),
        ("ADD nonsense://x".into(), "invalid address"),
        ("ABORT".into(), "no change is running"),
    ] {
        assert_refused(&rig, &format!("PROXY {command}"), cause);
    }
    rig.assert_intact();
}

#[test]
fn another_address_of_a_current_node_is_refused_even_with_force() {
    let rig = Rig::start(2).fill(50);
    let alias = Relay::to(&rig.nodes[0].address());
    for command in ["ADD {} FORCE", "ADD {} NOCOPY FORCE", "REPOINT n1 {}"] {
        assert_refused(&rig, &format!("PROXY {}", command.replace("{}", &alias.address())), "as node n0");
    }
    rig.assert_intact();
}

#[test]
fn a_target_that_is_unreachable_or_locked_is_refused_without_its_password() {
    let rig = with_spare(&["--requirepass", "right"]);
    assert_refused(&rig, &format!("PROXY ADD {} FORCE", Port::reserve().address()), "cannot be reached");
    let error = rig.client().fails(format!("PROXY ADD redis://:hunter2@{}", rig.spare().address()), "ERR");
    assert!(error.contains("WRONGPASS") && !error.contains("hunter2"), "{error}");
    change(&mut rig.client(), &format!("PROXY ADD redis://:right@{} NAME n1", rig.spare().address()));
    rig.assert_intact();
}

#[test]
fn a_replica_or_a_cluster_node_is_refused_even_with_force() {
    let nowhere = Port::reserve();
    let replica = with_spare(&["--replicaof", "127.0.0.1", &nowhere.to_string()]);
    assert_refused(&replica, &format!("{} FORCE", replica.add()), "is a replica");
    if at_least(7, 0) {
        let bus = Port::reserve();
        let member = with_spare(&["--cluster-enabled", "yes", "--cluster-port", &bus.to_string()]);
        assert!(member.client().fails(format!("{} FORCE", member.add()), "ERR").contains("cluster mode"));
    }
}

#[test]
fn a_target_with_too_few_databases_is_refused() {
    let rig = with_spare(&["--databases", "2"]);
    assert_refused(&rig, &rig.add(), "SELECT 3");
}

#[test]
fn a_target_without_room_is_refused() {
    let rig = with_spare(&["--maxmemory", "8mb"]);
    rig.client().call(format!("SETRANGE {} 10000000 x", moving_key("big")));
    assert_refused(&rig, &rig.add(), "no room");
}

#[test]
fn weaker_persistence_needs_force() {
    for setting in ["appendonly yes", "save '3600 1'"] {
        let rig = Rig::start(1);
        rig.nodes[0].client().ok(format!("CONFIG SET {setting}"));
        assert_needs_force(&rig, "weaker persistence");
    }
}

#[test]
fn strays_on_the_target_are_never_deleted_and_force_passes_only_those_that_are_not_in_the_way() {
    let rig = Rig::start(1).fill(50);
    let (in_the_way, aside) = (moving_key("stray"), staying_key("stray"));
    rig.spare().client().ok(["MSET", &in_the_way, "1", &aside, "2"]);
    assert_refused(&rig, &format!("{} FORCE", rig.add()), "empty it before it joins");
    rig.spare().client().call(["DEL", &in_the_way]);
    assert_refused(&rig, &rig.add(), "node n1 holds stray keys");
    change(&mut rig.client(), &format!("{} FORCE", rig.add()));
    assert_eq!(rig.client().call(["EXISTS", &aside]), 0);
    assert_eq!(rig.spare().client().call(["GET", &aside]), "2");
    rig.assert_readable(rig.client());
}

#[test]
fn strays_on_a_source_need_force_and_are_not_copied_over_the_real_keys() {
    let rig = Rig::start(2).fill(50);
    let owned_by_n0 = rig.nodes[0].keys(0);
    rig.nodes[1].client().pipeline(owned_by_n0.iter().map(|key| ["SET", key, "stale"]));
    assert_refused(&rig, &rig.add(), "PROXY REPAIR");
    change(&mut rig.client(), &format!("{} FORCE", rig.add()));
    rig.assert_readable(rig.client());
}

#[test]
fn a_stray_that_the_check_missed_ends_the_change_and_is_not_deleted() {
    let (rig, stray) = (Rig::start(1).fill(50), moving_key("stray"));
    rig.grow_until("prepare");
    rig.spare().client().ok(["SET", &stray, "precious"]);
    assert_failed(&rig.resume("prepare"), "undone", &stray);
    assert_eq!(rig.spare().keys(0), [stray]);
}

#[test]
fn a_node_that_forbids_a_command_of_the_copy_is_refused_by_that_command() {
    let rig = Rig::start(1).fill(50);
    for (node, rule, command) in
        [(0, "dump", "DUMP"), (0, "scan", "SCAN"), (0, "unlink", "UNLINK"), (1, "restore", "RESTORE")]
    {
        rig.nodes[node].client().ok(format!("ACL SETUSER default -{rule}"));
        assert_refused(&rig, &format!("{} FORCE", rig.add()), &format!("node n{node} forbids {command}"));
        rig.nodes[node].client().ok(format!("ACL SETUSER default +{rule}"));
    }
    if at_least(7, 0) {
        rig.nodes[0].client().ok("ACL SETUSER default -client|unblock");
        assert_refused(&rig, &rig.add(), "node n0 forbids CLIENT UNBLOCK");
    }
    let renamed = with_spare(&["--rename-command", "RESTORE", ""]);
    assert_refused(&renamed, &renamed.add(), "forbids RESTORE");
}

#[test]
fn a_node_that_forbids_config_can_still_be_added() {
    let rig = with_spare(&["--rename-command", "CONFIG", ""]);
    rig.grow();
    rig.assert_intact();
}

#[test]
fn only_one_change_runs_at_a_time() {
    let rig = Rig::start(1).fill(50);
    rig.grow_until("scanned");
    assert!(rig.client().fails("PROXY WEIGHT n0 2", "ERR").contains("already running (add n1)"));
    rig.complete("scanned");
}

#[test]
fn a_source_that_is_down_is_refused_and_nocopy_is_suggested() {
    let mut rig = Rig::start(2);
    rig.nodes[1].kill();
    assert_refused(&rig, "PROXY REMOVE n1", "NOCOPY");
}

#[test]
fn a_change_is_refused_while_a_proxy_with_another_state_uses_the_nodes() {
    let rig = Rig::start(1).fill(50);
    let mut other = Proxy::over([rig.nodes[0].address()]).start();
    rig.assert_readable(other.client());
    assert_refused(&rig, &format!("{} FORCE", rig.add()), "does not share this state");
    other.kill();
    eventually("the other proxy's links are gone", || rig.client().call(rig.add()) == "OK");
    assert!(settle(&mut rig.client()).field("error").is_null());
}

#[test]
fn a_proxy_with_another_state_that_appears_during_the_copy_undoes_the_change() {
    let rig = Rig::start(1).fill(50);
    rig.grow_until("scanned");
    let other = Proxy::over([rig.nodes[0].address()]).start();
    rig.assert_readable(other.client());
    assert_failed(&rig.resume("scanned"), "undone", "does not share this state");
    rig.assert_intact();
}
