//! Whole changes, with clients that notice any lost write, stale read or error.

use super::history::{DATABASES, History};
use super::rig::{Rig, UNHURRIED, assert_placed, change};
use crate::support::{Fleet, Redis};

fn one_to_three_to_two(server: &[&str]) {
    let mut fleet = Fleet::over(vec![Redis::with(server)], |setup| setup.yaml("workers: 3"));
    fleet.nodes.extend([Redis::with(server), Redis::with(server)]);
    let (mut admin, history) = (fleet.client(), History::start(&[fleet.proxy.address()]));
    let add = |node: usize| format!("PROXY ADD {} NAME n{node}", fleet.nodes[node].address());
    for command in [add(1), add(2), "PROXY REMOVE n0".into()] {
        assert!(change(&mut admin, &command).field("keys_copied").int() > 0);
        history.advance();
    }
    history.finish(&fleet.proxy.address());
    assert_placed(&fleet.proxy, &fleet.nodes, &DATABASES);
}

#[test]
fn one_node_becomes_three_and_then_two_with_no_error_and_no_wrong_reply() {
    one_to_three_to_two(&[]);
}

#[test]
fn the_same_holds_when_the_nodes_use_io_threads() {
    one_to_three_to_two(&["--io-threads", "2", "--io-threads-do-reads", "yes"]);
}

#[test]
fn weights_groups_and_whole_databases_change_with_no_error_and_no_wrong_reply() {
    let fleet = Fleet::start(3);
    let (mut admin, history) = (fleet.client(), History::start(&[fleet.proxy.address()]));
    let edits = ["WEIGHT n1 4", "GROUP g history:*", "GROUP g history:*1*", "WHOLEDB 5 ON", "GROUP g", "WHOLEDB 5 OFF"];
    for edit in edits.into_iter().chain(["WEIGHT n1 1"]) {
        change(&mut admin, &format!("PROXY {edit}"));
        history.advance();
    }
    history.finish(&fleet.proxy.address());
    assert_placed(&fleet.proxy, &fleet.nodes, &DATABASES);
}

#[test]
fn a_ketama_ring_resizes_though_keys_also_move_between_the_old_nodes() {
    let rig = Rig::with(2, &format!("{UNHURRIED}\nring: {{hash: ketama}}")).fill(500);
    change(&mut rig.client(), &format!("{} WEIGHT 3", rig.add()));
    rig.assert_intact();
    for edit in ["WEIGHT n1 3", "WEIGHT n1 2", "REMOVE n0"] {
        assert_eq!(*change(&mut rig.client(), &format!("PROXY {edit}")).field("restarts"), 0);
        rig.assert_intact();
    }
}

#[test]
fn an_abort_in_the_hold_goes_unnoticed_by_clients() {
    let rig = Rig::start(2);
    let history = History::start(&[rig.proxy.address()]);
    rig.grow_until("sealed");
    rig.client().ok("PROXY ABORT");
    rig.resume("sealed");
    history.advance();
    rig.grow();
    history.finish(&rig.proxy.address());
    assert_placed(&rig.proxy, &rig.nodes, &DATABASES);
}

#[test]
fn a_proxy_killed_under_load_loses_no_acknowledged_write() {
    for step in ["scanned", "sealed", "committed"] {
        let mut rig = Rig::start(2);
        let history = History::start_tolerant(&[rig.proxy.address()]);
        rig.grow_until(step);
        rig.proxy.restart();
        rig.complete(step);
        history.advance();
        history.finish(&rig.proxy.address());
        assert_placed(&rig.proxy, &rig.nodes, &DATABASES);
    }
}
