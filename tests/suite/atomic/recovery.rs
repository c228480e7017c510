//! A transaction whose proxy or link dies at each of its steps.

use super::{APPLY, PREPARE, Relayed, three_nodes, wait_until_no_records, when_served};
use crate::support::relay::Action;
use crate::support::{Client, Redis, Reply, eventually, wait};

const TRANSFER: &str = "MULTI\r\nDECRBY in0 7\r\nINCRBY in1 7\r\nEXEC\r\n";

fn last_of(client: &mut Client, replies: usize) -> Reply {
    (0..replies).map(|_| client.read()).last().unwrap()
}

/// Leaves a transfer applied on the first node, and not on the second.
fn stall_half_way(nodes: &[Redis], rig: &Relayed) -> Client {
    let (stalled, mut client) = (rig.relays[1].on_request(APPLY, Action::Stall), rig.proxy.client());
    client.ok("MSET in0 0 {in0}other 0");
    client.ok("SET in1 0");
    client.write(TRANSFER);
    stalled.wait();
    eventually("the first node has applied its part", || nodes[0].client().call("GET in0") == "-7");
    client
}

#[test]
fn a_link_that_breaks_at_any_step_leaves_all_or_nothing_and_the_reply_does_not_lie() {
    let nodes = three_nodes();
    let rig = Relayed::over(&nodes, "");
    let (mut client, mut expected) = (rig.proxy.client(), 0);
    client.ok("MSET in0 0 in1 0");
    for (step, code) in [(PREPARE, "NODEDOWN"), (APPLY, "UNCERTAIN")] {
        for (node, action) in [(0, Action::Cut), (1, Action::CutAfter), (1, Action::Cut)] {
            rig.relays[node].on_request(step, action);
            client.write(TRANSFER);
            let reply = last_of(&mut client, 4);
            assert!(reply.is_error(code), "{reply:?}");
            expected += if step == APPLY { 7 } else { 0 };
            assert_eq!(
                when_served(&mut client, "MGET in0 in1").texts(),
                [-expected, expected].map(|it: i32| it.to_string())
            );
        }
    }
    wait_until_no_records(&nodes);
}

#[test]
fn a_proxy_that_restarts_finishes_what_it_had_committed_before_it_serves_those_keys() {
    let nodes = three_nodes();
    let mut rig = Relayed::over(&nodes, "");
    let _client = stall_half_way(&nodes, &rig);
    rig.proxy.restart();
    assert_eq!(rig.proxy.client().call("MGET in0 in1").texts(), ["-7", "7"]);
    // The dead proxy's request is still on its way, and must not run as well.
    rig.relays[1].resume();
    wait_until_no_records(&nodes);
    assert_eq!(rig.proxy.client().call("INCR in1"), 8);
}

#[test]
fn a_transaction_of_several_steps_is_taken_up_where_it_was_cut_short() {
    let nodes = three_nodes();
    let mut rig = Relayed::over(&nodes, "");
    let (stalled, mut client) = (rig.relays[0].on_request("LINDEX", Action::Stall), rig.proxy.client());
    client.write("MULTI\r\nRPUSH in0 a b\r\nLMOVE in0 in1 LEFT LEFT\r\nRENAME in1 in2\r\nINCR {in1}n\r\nEXEC\r\n");
    stalled.wait();
    rig.proxy.restart();
    let found = rig.proxy.client().pipeline(["LRANGE in0 0 -1", "EXISTS in1", "LRANGE in2 0 -1", "GET {in1}n"]);
    assert!(found[0].texts() == ["b"] && found[1] == 0 && found[2].texts() == ["a"] && found[3] == "1", "{found:?}");
    wait_until_no_records(&nodes);
}

#[test]
fn keys_in_doubt_fail_fast_and_are_listed_until_their_node_returns() {
    let nodes = three_nodes();
    let rig = Relayed::over(&nodes, "");
    let mut client = stall_half_way(&nodes, &rig);
    rig.relays[1].refuse();
    assert!(last_of(&mut client, 4).is_error("UNCERTAIN"));
    let listed = wait::eventually_some("it is listed", || client.call("PROXY TRANSACTIONS").items().first().cloned());
    assert_eq!(
        (listed.field("keys").texts(), listed.field("nodes").texts()),
        (vec!["in0".into(), "in1".into()], vec!["n0".into(), "n1".into()])
    );
    assert_eq!(*listed.field("waiting_for"), "n1");
    client.fails("GET in1", "NODEDOWN");
    assert_eq!(client.call("INCR {in0}other"), 1);
    rig.relays[1].resume();
    rig.relays[1].admit();
    assert_eq!(when_served(&mut client, "MGET in0 in1").texts(), ["-7", "7"]);
    assert!(client.call("PROXY TRANSACTIONS").items().is_empty());
}

#[test]
fn an_operator_decides_a_transaction_that_nobody_else_can() {
    for (verdict, expected) in [("COMMIT", "-7"), ("ABORT", "0")] {
        let nodes = three_nodes();
        let mut rig = Relayed::over(&nodes, "");
        let (stalled, mut client) =
            ([0, 1].map(|node| rig.relays[node].on_request(APPLY, Action::Stall)), rig.proxy.client());
        client.ok("SET in0 0");
        client.write(TRANSFER);
        stalled.iter().for_each(|trigger| trigger.wait());
        // Whether the second node has applied its part cannot be known.
        rig.relays[1].refuse();
        rig.proxy.restart();
        let mut client = rig.proxy.client();
        let id = wait::eventually_some("it is listed", || {
            Some(client.call("PROXY TRANSACTIONS").items().first()?.field("id").text())
        });
        client.fails("GET in0", "NODEDOWN node n1 must answer");
        client.fails("PROXY RESOLVE 12ab COMMIT", "ERR no transaction");
        client.fails(format!("PROXY RESOLVE {id} MAYBE"), "ERR syntax");
        client.ok(format!("PROXY RESOLVE {id} {verdict}"));
        assert_eq!(client.call("GET in0"), expected);
        assert!(client.call("PROXY TRANSACTIONS").items().is_empty());
    }
}

#[test]
fn a_node_that_hangs_does_not_keep_keys_on_the_others_from_being_served() {
    let nodes = three_nodes();
    let rig = Relayed::over(&nodes, "timeout: 30s");
    let (stalled, mut client) = (rig.relays[1].on_request(PREPARE, Action::Stall), rig.proxy.client());
    client.send("MSET in0 new in1 new");
    stalled.wait();
    assert!(rig.proxy.client().call("GET in0").is_null());
    rig.relays[1].resume();
    assert_eq!(client.read(), "OK");
    assert_eq!(client.call("MGET in0 in1").texts(), ["new", "new"]);
}
