//! Each kind of fault at each step of adding `n1` to `n0`. The change ends finished or undone, nothing is lost, and no
//! deleted key comes back.

use super::rig::{DATABASES, Rig, STEPS, assert_failed, change, settle, steps};
use crate::support::relay::Action;
use crate::support::{Port, Relay, eventually};

/// Stops a change at `step`. While a write to the source can still be seen, some are made there.
fn stopped_at(step: &str) -> Rig {
    eprintln!("at {step}");
    // Slow enough for the first pass to take several slices.
    let rig = Rig::with(1, "resize: {hold_budget: 60s, patience: 300ms, copy_rate: 2000}").fill(150);
    rig.grow_until(step);
    rig
}

/// Changes keys where only a fresh copy, or a tracker that is still listening, would find out.
fn churn_on_source(rig: &mut Rig, step: &str) {
    if steps("prepare", "held").contains(&step) {
        rig.churn(rig.nodes[0].client());
    }
}

fn restart_with_data(rig: &mut Rig, node: usize) {
    rig.nodes[node].client().ok("SAVE");
    rig.nodes[node].restart();
}

#[test]
fn a_proxy_that_is_killed_finishes_the_change_when_it_restarts() {
    for step in STEPS {
        let mut rig = stopped_at(step);
        rig.proxy.kill();
        churn_on_source(&mut rig, step);
        rig.proxy.restart();
        assert_eq!(*rig.complete(step).field("epoch"), 2);
        rig.assert_intact();
    }
}

#[test]
fn a_proxy_that_is_killed_while_undoing_finishes_the_undo() {
    let mut rig = stopped_at("scanned");
    rig.points.arm("undo");
    rig.client().send("PROXY ABORT");
    rig.points.wait("undo");
    rig.proxy.restart();
    assert_failed(&rig.resume("undo"), "undone", "aborted");
    rig.assert_intact();
}

#[test]
fn an_abort_before_the_commit_undoes_the_change_and_a_second_try_revives_nothing() {
    for step in steps("prepare", "sealed") {
        let mut rig = stopped_at(step);
        rig.client().ok("PROXY ABORT");
        let status = rig.resume(step);
        assert_failed(&status, "undone", "aborted");
        assert_eq!(*status.field("epoch"), 1);
        assert_eq!(rig.spare().client().call("DBSIZE"), 0, "not even the proxy's own keys are left");
        rig.churn(rig.client());
        rig.grow();
        rig.assert_intact();
    }
}

#[test]
fn an_abort_after_the_commit_is_refused() {
    for step in steps("committed", "cleaned") {
        let rig = stopped_at(step);
        assert!(rig.client().fails("PROXY ABORT", "ERR").contains("already cut over"));
        rig.complete(step);
        rig.assert_intact();
    }
}

#[test]
fn a_source_that_restarts_only_delays_the_change() {
    for step in STEPS {
        let mut rig = stopped_at(step);
        restart_with_data(&mut rig, 0);
        churn_on_source(&mut rig, step);
        rig.complete(step);
        rig.assert_intact();
    }
}

#[test]
fn a_target_that_restarts_with_its_data_only_delays_the_change() {
    for step in STEPS {
        let mut rig = stopped_at(step);
        restart_with_data(&mut rig, 1);
        churn_on_source(&mut rig, step);
        rig.complete(step);
        rig.assert_intact();
    }
}

#[test]
fn links_that_are_cut_only_delay_the_change() {
    for (step, node) in STEPS.into_iter().flat_map(|step| [(step, 0), (step, 1)]) {
        let mut rig = stopped_at(step);
        rig.nodes[node].client().call("CLIENT KILL TYPE normal");
        churn_on_source(&mut rig, step);
        rig.complete(step);
        rig.assert_intact();
    }
}

#[test]
fn a_source_that_dies_before_the_commit_undoes_the_change() {
    for step in steps("prepare", "drained") {
        let mut rig = stopped_at(step);
        rig.nodes[0].client().ok("SAVE");
        rig.nodes[0].kill();
        assert_failed(&rig.resume(step), "undone", "node n0 cannot be reached");
        rig.nodes[0].restart();
        rig.assert_intact();
    }
}

#[test]
fn a_source_that_dies_after_the_last_copy_is_cleaned_when_it_comes_back() {
    for step in steps("sealed", "released") {
        let mut rig = stopped_at(step);
        rig.nodes[0].client().ok("SAVE");
        rig.nodes[0].kill();
        assert_failed(&rig.resume(step), "committed", "node n0 cannot be reached");
        rig.nodes[0].restart();
        await_tidying(&rig);
    }
}

#[test]
fn the_originals_outlive_a_target_that_dies_after_the_last_copy_until_it_comes_back() {
    for step in steps("sealed", "released") {
        let mut rig = stopped_at(step);
        rig.spare().client().ok("SAVE");
        rig.nodes[1].kill();
        assert_failed(&rig.resume(step), "committed", "were not cleaned");
        rig.assert_readable(rig.nodes[0].client());
        rig.nodes[1].restart();
        await_tidying(&rig);
    }
}

#[track_caller]
fn await_tidying(rig: &Rig) {
    eventually("the error is gone", || rig.client().call("PROXY STATUS").field("error").is_null());
    rig.assert_intact();
}

#[test]
fn a_target_that_dies_before_the_commit_undoes_the_change() {
    for step in steps("prepare", "drained") {
        let mut rig = stopped_at(step);
        rig.nodes[1].kill();
        churn_on_source(&mut rig, step);
        assert_failed(&rig.resume(step), "undone", "node n1 cannot be reached");
        rig.nodes[1].restart();
        rig.assert_intact();
    }
}

#[test]
fn copies_left_on_a_target_that_was_away_never_come_back_to_life() {
    let mut rig = stopped_at("scanned");
    rig.spare().client().ok("SAVE");
    rig.nodes[1].kill();
    assert_failed(&rig.resume("scanned"), "undone", "copies may be left behind");
    rig.nodes[1].restart();
    rig.churn(rig.client());
    assert!(rig.client().fails(rig.add(), "ERR").contains("left behind"));
    change(&mut rig.client(), &format!("{} FORCE", rig.add()));
    rig.assert_intact();
}

/// Ways for the target to lose copies and still answer.
const LOSSES: [fn(&mut Rig); 3] = [
    |rig| rig.nodes[1].restart(),
    |rig| rig.spare().client().ok("FLUSHALL"),
    |rig| rig.spare().client().ok("SWAPDB 3 4"),
];

#[test]
fn a_target_that_loses_copies_before_the_commit_gets_them_again() {
    for (step, lose) in steps("scan", "drained").iter().flat_map(|step| LOSSES.map(|lose| (step, lose))) {
        let mut rig = stopped_at(step);
        lose(&mut rig);
        assert_eq!(*rig.complete(step).field("restarts"), 1);
        rig.assert_intact();
        assert_eq!(rig.spare().keys(4), [""; 0]);
    }
}

#[test]
fn the_originals_are_kept_if_the_target_loses_its_copies_at_the_commit() {
    for (step, lose) in steps("sealed", "released").iter().flat_map(|step| LOSSES.map(|lose| (step, lose))) {
        let mut rig = stopped_at(step);
        lose(&mut rig);
        assert_failed(&rig.resume(step), "committed", "were not cleaned");
        rig.assert_readable(rig.nodes[0].client());
    }
}

#[test]
fn a_flush_of_the_source_brings_no_key_back() {
    for step in steps("scan", "held") {
        let mut rig = stopped_at(step);
        rig.nodes[0].client().ok("FLUSHDB");
        rig.expected.iter_mut().filter(|((db, _), _)| *db == 0).for_each(|(_, value)| *value = None);
        assert!(rig.complete(step).field("retry").text().contains("flushed"));
        rig.assert_intact();
    }
}

#[test]
fn a_flush_through_the_proxy_after_the_commit_is_no_cause_for_alarm() {
    let mut rig = stopped_at("released");
    rig.client().ok("FLUSHALL");
    rig.expected.values_mut().for_each(|value| *value = None);
    rig.complete("released");
    rig.assert_intact();
}

#[test]
fn a_swap_of_databases_on_the_source_is_followed_though_tracking_misses_it() {
    for step in steps("scan", "held") {
        let mut rig = stopped_at(step);
        let [first, second] = DATABASES;
        rig.nodes[0].client().ok(format!("SWAPDB {first} {second}"));
        let swap = |((db, key), value)| ((first + second - db, key), value);
        rig.expected = std::mem::take(&mut rig.expected).into_iter().map(swap).collect();
        rig.complete(step);
        rig.assert_intact();
    }
}

#[test]
fn a_target_that_runs_out_of_memory_undoes_the_change() {
    for step in steps("prepare", "drained") {
        let mut rig = stopped_at(step);
        rig.spare().client().ok("CONFIG SET maxmemory 1");
        churn_on_source(&mut rig, step);
        assert_failed(&rig.resume(step), "undone", "node n1 is out of memory");
        rig.assert_intact();
    }
}

#[test]
fn a_target_that_evicts_undoes_the_change_or_keeps_the_originals() {
    for step in steps("scan", "released") {
        let rig = stopped_at(step);
        let mut target = rig.spare().client();
        for setting in ["maxmemory-policy allkeys-random", "maxmemory 1", "maxmemory 0"] {
            target.ok(format!("CONFIG SET {setting}"));
        }
        assert!(target.counter("evicted_keys") > 0);
        if steps("scan", "drained").contains(step) {
            assert_failed(&rig.resume(step), "undone", "node n1 evicted keys");
            rig.assert_intact();
        } else {
            assert_failed(&rig.resume(step), "committed", "were not cleaned");
            rig.assert_readable(rig.nodes[0].client());
        }
    }
}

#[test]
fn a_target_that_becomes_a_replica_undoes_the_change() {
    let rig = stopped_at("scanned");
    let nowhere = Port::reserve();
    rig.spare().client().ok(format!("REPLICAOF 127.0.0.1 {nowhere}"));
    assert_failed(&rig.resume("scanned"), "undone", "replica");
    rig.assert_readable(rig.client());
}

#[test]
fn a_restore_that_is_held_up_in_the_network_cannot_land_after_an_undo() {
    let rig = Rig::start(1).fill(150);
    let relay = Relay::to(&rig.spare().address());
    let restore = relay.on_request("REPLACE", Action::Stall);
    rig.client().ok(format!("PROXY ADD {} NAME n1", relay.address()));
    restore.wait();
    rig.client().ok("PROXY ABORT");
    assert_failed(&settle(&mut rig.client()), "undone", "aborted");
    relay.resume();
    eventually("the links close", || rig.spare().client().counter("connected_clients") == 1);
    rig.assert_intact();
}

#[test]
fn a_change_that_is_disturbed_again_and_again_gives_up() {
    let rig = stopped_at("scanned");
    for _ in 0..10 {
        rig.spare().client().ok("FLUSHALL");
        rig.points.arm("scan");
        rig.points.clear("scanned");
        rig.points.wait("scan");
        rig.points.arm("scanned");
        rig.points.clear("scan");
        rig.points.wait("scanned");
    }
    rig.spare().client().ok("FLUSHALL");
    assert_failed(&rig.resume("scanned"), "undone", "10 fresh starts");
    rig.assert_intact();
}
