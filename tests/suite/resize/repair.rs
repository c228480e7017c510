//! `PROXY REPAIR`: strays go to their owners, and nothing else moves.

use super::rig::{Rig, assert_failed, change, contents, every_kind, moving_key, settle};
use crate::support::process::run;
use crate::support::{Redis, programs};

/// A fleet of two in which `n1` holds 20 of the keys of `n0`, in each database.
fn with_strays() -> Rig {
    let rig = Rig::start(2).fill(100);
    for db in super::rig::DATABASES {
        let (mut owner, mut other) = (rig.nodes[0].client(), rig.nodes[1].client());
        [&mut owner, &mut other].into_iter().for_each(|client| client.ok(format!("SELECT {db}")));
        for key in &rig.nodes[0].keys(db)[..20] {
            other.ok(["SET", key, &owner.call(["GETDEL", key]).text()]);
        }
    }
    rig
}

#[test]
fn strays_of_every_kind_move_to_their_owners() {
    let rig = Rig::start(2);
    let (mut other, tag) = (rig.nodes[1].client(), rig.proxy.key_on(0, "tag"));
    let keys = [
        every_kind(&mut other, &format!("{{{tag}}}small"), 3),
        every_kind(&mut other, &format!("{{{tag}}}big"), 12_000),
    ];
    let before = Vec::from_iter(keys.concat().iter().map(|key| contents(&mut other, key)));
    let found = rig.client().call("PROXY REPAIR DRYRUN");
    assert!(*found.field("keys") == before.len() as i64 && rig.nodes[0].keys(0).is_empty(), "{found:?}");

    assert_eq!(*change(&mut rig.client(), "PROXY REPAIR").field("keys_copied"), before.len() as i64);
    for (key, before) in keys.concat().iter().zip(before) {
        assert!(contents(&mut rig.client(), key) == before, "{key}");
    }
    assert_eq!(other.call("DBSIZE"), 0);
    assert_eq!(rig.nodes[0].client().call("KEYS __ringway:*").texts(), [""; 0]);
}

#[test]
fn where_the_owner_has_the_key_too_both_stay_and_are_counted() {
    let rig = with_strays();
    let (key, late) = (rig.nodes[0].keys(0).remove(0), rig.proxy.key_on(0, "late"));
    rig.nodes[1].client().ok(["MSET", &key, "stray", &late, "stray"]);
    let found = rig.client().call("PROXY REPAIR DRYRUN");
    assert!(*found.field("keys") == 41 && *found.field("conflicts") == 1, "{found:?}");
    assert_eq!(*found.field("nodes")[1].field("conflicting")[0].field("key"), key);

    rig.run_until("PROXY REPAIR", "repair-copied");
    rig.client().ok(["SET", &late, "served"]);
    assert_eq!(*rig.complete("repair-copied").field("conflicts"), 2);
    rig.assert_readable(rig.client());
    assert_eq!(rig.client().call(["GET", &late]), "served");
    assert_eq!(rig.nodes[1].client().call(["MGET", &key, &late]).texts(), ["stray"; 2]);
}

#[test]
fn a_stray_that_is_written_while_it_is_copied_stays() {
    let (rig, mut direct, key);
    rig = Rig::start(2);
    (direct, key) = (rig.nodes[1].client(), rig.proxy.key_on(0, "list"));
    direct.call(["RPUSH", &key, "a"]);
    rig.run_until("PROXY REPAIR", "repair-copied");
    direct.call(["RPUSH", &key, "b"]);
    assert_eq!(*rig.complete("repair-copied").field("conflicts"), 1);
    change(&mut rig.client(), "PROXY REPAIR");
    assert_eq!(rig.client().call(["LRANGE", &key, "0", "-1"]).texts(), ["a", "b"]);
}

const STEPS: [&str; 3] = ["repair-copied", "repair-adopted", "repair-deleted"];

#[test]
fn a_repair_that_is_killed_at_any_step_moves_each_stray_once() {
    for step in STEPS {
        let mut rig = with_strays();
        rig.run_until("PROXY REPAIR", step);
        rig.proxy.kill();
        // Whatever has arrived is deleted by its users, and must not arrive again.
        for key in rig.nodes[0].keys(0) {
            rig.nodes[0].client().call(["DEL", &key]);
            rig.expected.insert((0, key), None);
        }
        rig.proxy.restart();
        assert_eq!(*rig.complete(step).field("conflicts"), 0, "{step}");
        rig.assert_intact();
    }
}

#[test]
fn an_owner_that_restarts_empty_before_the_strays_are_deleted_gets_them_again() {
    for step in &STEPS[..2] {
        let mut rig = with_strays();
        rig.nodes[0].client().ok("SAVE");
        rig.run_until("PROXY REPAIR", step);
        rig.nodes[0].restart();
        rig.complete(step);
        rig.assert_intact();
    }
}

#[test]
fn an_aborted_repair_leaves_each_key_in_one_place() {
    for step in STEPS {
        let rig = with_strays();
        rig.run_until("PROXY REPAIR", step);
        rig.client().send("PROXY ABORT");
        crate::support::eventually("it is aborted", || *rig.client().call("PROXY STATUS").field("outcome") == "undone");
        assert_failed(&rig.resume(step), "undone", "aborted");
        assert_eq!(rig.nodes[0].client().call("KEYS __ringway:*").texts(), [""; 0]);
        assert_eq!(*change(&mut rig.client(), "PROXY REPAIR").field("conflicts"), 0, "{step}");
        rig.assert_intact();
    }
}

/// Deletes keys through the proxy, and asserts that a repair finds their originals and brings none back.
#[track_caller]
fn assert_nothing_comes_back(rig: &mut Rig) {
    rig.churn(rig.client());
    let status = change(&mut rig.client(), "PROXY REPAIR");
    assert!(*status.field("keys_copied") == 0 && status.field("leftovers").int() > 0, "{status:?}");
    rig.assert_readable(rig.client());
}

#[test]
fn originals_that_a_cleaning_left_behind_do_not_come_back_even_after_other_changes() {
    let mut rig = Rig::start(1).fill(50);
    rig.grow_until("released");
    rig.spare().client().call("DEL __ringway:topology");
    assert_failed(&rig.resume("released"), "committed", "were not cleaned");
    assert_nothing_comes_back(&mut rig);
    change(&mut rig.client(), "PROXY GROUP other other:*");
    rig.nodes[0].client().call("DEL __ringway:topology");
    assert_nothing_comes_back(&mut rig);

    assert!(rig.client().fails("PROXY REMOVE n1", "ERR").contains("FORCE deletes them"));
    change(&mut rig.client(), "PROXY REMOVE n1 FORCE");
    rig.assert_intact();
}

#[test]
fn originals_in_a_snapshot_from_before_the_cleaning_do_not_come_back() {
    let mut rig = Rig::start(1).fill(50);
    rig.grow_until("released");
    rig.nodes[0].client().ok("SAVE");
    rig.complete("released");
    rig.nodes[0].restart();
    rig.assert_readable(rig.client());
    assert_nothing_comes_back(&mut rig);
}

#[test]
fn a_stray_in_a_range_that_its_node_once_owned_is_a_stray() {
    let (rig, key) = (Rig::start(1).fill(50), moving_key("stray"));
    rig.grow();
    rig.nodes[0].client().ok(["SET", &key, "precious"]);
    change(&mut rig.client(), "PROXY REPAIR");
    assert_eq!(rig.client().call(["GET", &key]), "precious");
}

#[test]
fn a_stray_that_its_owner_cannot_take_is_named_and_keeps_no_other_from_moving() {
    let rig = Rig::over(vec![Redis::with(&["--proto-max-bulk-len", "1mb"]), Redis::start()], Redis::start(), "");
    let (big, small) = (rig.proxy.key_on(0, "big"), rig.proxy.key_on(0, "small"));
    rig.nodes[1].client().pipeline([format!("SETRANGE {big} 2000000 x"), format!("SET {small} v")]);
    rig.client().ok("PROXY REPAIR");
    assert_failed(&settle(&mut rig.client()), "undone", &big);
    assert_eq!([0, 1].map(|node| rig.nodes[node].keys(0)), [[small], [big]]);
}

#[test]
fn the_command_line_shows_what_it_finds_and_what_it_did() {
    let rig = with_strays();
    let repair = |flags: &[&str]| {
        let mut command = programs::ringway();
        command.args(["repair", "--url", &rig.proxy.url()]).args(flags);
        run(command).success()
    };
    assert!(repair(&["--dry-run"]).contains("n1: 40 to move, 0 conflicts"));
    assert!(repair(&[]).contains("40 keys moved to their owners"));
    rig.assert_intact();
}

#[test]
fn the_first_start_on_a_state_of_the_first_release_repairs_once() {
    let mut rig = with_strays();
    rig.proxy.kill();
    let state = std::fs::read_to_string(rig.proxy.state_path()).unwrap();
    assert!(state.contains("is_repaired"));
    std::fs::write(rig.proxy.state_path(), state.replace("is_repaired", "unknown_then")).unwrap();
    rig.proxy.restart();
    crate::support::eventually("it has repaired", || *rig.client().call("PROXY STATUS").field("keys_copied") == 40);
    assert!(settle(&mut rig.client()).field("error").is_null());
    rig.assert_intact();
    assert!(std::fs::read_to_string(rig.proxy.state_path()).unwrap().contains("is_repaired"));
}
