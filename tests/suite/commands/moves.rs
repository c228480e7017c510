//! Moves between nodes: a value may arrive twice after a crash, but is never lost or taken by two clients.

use std::thread;

use crate::atomic::APPLY;
use crate::support::relay::Action;
use crate::support::{Fleet, Pair, Proxy, Redis, Relay, eventually};

#[test]
fn rename_carries_any_value_and_its_expiry() {
    Pair::in_both_protocols(|pair| {
        for create in ["SET in0 v EX 5000", "RPUSH in0 a b", "HSET in0 f v", "ZADD in0 1.5 m", "XADD in0 1-1 f v"] {
            pair.agree_each([create, "RENAME in0 in1", "EXISTS in0", "RENAMENX in1 in2"]);
            pair.assert_same_data();
            pair.agree("RENAME in2 {in0}previous");
        }
        pair.agree_each(["SET in0 v EX 5000", "RENAME in0 in1"]);
        assert!((4900..=5000).contains(&pair.proxied.call("TTL in1").int()));
        pair.agree_each(["RENAME in0 in1", "RENAMENX in0 in1", "SET in2 taken", "RENAMENX in1 in2"]);
    });
}

#[test]
fn elements_move_between_lists_and_sets() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each([
            "RPUSH in0 a b c",
            "RPOPLPUSH in0 in1",
            "LMOVE in0 in1 LEFT RIGHT",
            "BRPOPLPUSH in0 in2 0",
            "RPOPLPUSH in0 in1",
            "LMOVE in1 in2 UP DOWN",
            "SADD {in0}set a b",
            "SADD {in1}set b",
            "SMOVE {in0}set {in1}set nobody",
            "SMOVE {in0}set {in1}set b",
            "SMOVE {in0}set {in2}set a",
        ]);
    });
}

#[test]
fn a_move_onto_the_wrong_type_takes_nothing() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["RPUSH in0 a b", "SADD in2 a", "SET in1 text", "EXPIRE in2 5000"]);
        pair.agree_each(["LMOVE in0 in1 LEFT LEFT", "SMOVE in2 in1 a", "SMOVE in2 in1 nobody", "RPOPLPUSH in1 in0"]);
        pair.agree_each(["RPOPLPUSH {in0}missing in1", "SMOVE {in0}missing in1 a"]);
    });
}

#[test]
fn racing_clients_never_take_the_same_element() {
    let fleet = Fleet::start(3);
    let jobs: Vec<String> = (0..300).map(|number| format!("{number:03}")).collect();
    fleet.client().call(format!("RPUSH in0 {}", jobs.join(" ")));
    let take_all = || {
        let mut client = fleet.client();
        let moves = std::iter::repeat_with(|| client.call("LMOVE in0 in1 LEFT RIGHT"));
        moves.take_while(|job| !job.is_null()).map(|job| job.text()).collect::<Vec<_>>()
    };
    let mut taken: Vec<String> = thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(take_all)).into_iter().flat_map(|taker| taker.join().unwrap()).collect()
    });
    taken.sort();
    assert_eq!(taken, jobs);
    assert_eq!(fleet.client().call("SORT in1").texts(), jobs);
}

/// Three nodes, with a relay in front of the one that the moves go to.
fn relayed() -> ([Redis; 3], Relay, Proxy) {
    let nodes = [Redis::start(), Redis::start(), Redis::start()];
    let relay = Relay::to(&nodes[1].address());
    let proxy = Proxy::over([nodes[0].address(), relay.address(), nodes[2].address()]).start();
    (nodes, relay, proxy)
}

/// How to make the value, move it, and see it at its destination.
const MOVES: [[&str; 3]; 3] = [
    ["RPUSH in0 precious", "LMOVE in0 in1 LEFT LEFT", "LINDEX in1 0"],
    ["SET in0 precious", "RENAME in0 in1", "GET in1"],
    ["SADD in0 precious", "SMOVE in0 in1 precious", "SRANDMEMBER in1"],
];

#[test]
fn a_move_that_a_crash_interrupts_is_finished_after_the_restart() {
    for [create, transfer, read] in MOVES {
        let (nodes, relay, mut proxy) = relayed();
        let mut client = proxy.client();
        client.pipeline(["SELECT 2", create]);
        let delivery = relay.on_request(APPLY, Action::Stall);
        client.send(transfer);
        delivery.wait();
        eventually("it is caught halfway", || nodes.iter().all(|node| node.keys(2).is_empty()));
        proxy.kill();
        relay.cut();
        relay.resume();

        proxy.restart();
        let mut client = proxy.client();
        client.ok("SELECT 2");
        assert_eq!(client.call(read), "precious", "{transfer}");
        assert_eq!(client.call("EXISTS in0"), 0);
    }
}

#[test]
fn a_move_whose_delivery_is_cut_off_is_finished_without_a_restart() {
    for [create, transfer, read] in MOVES {
        let (_nodes, relay, proxy) = relayed();
        let mut client = proxy.client();
        client.call(create);
        relay.on_request(APPLY, Action::Cut);
        let reply = client.call(transfer);
        assert!(reply.error().is_none() || reply.is_error("UNCERTAIN"), "{transfer}: {reply:?}");
        eventually(&format!("{transfer} is finished"), || client.call(read) == "precious");
    }
}

#[test]
fn a_move_to_a_dead_node_leaves_the_value_where_it_was() {
    let mut fleet = Fleet::start(3);
    let mut client = fleet.client();
    fleet.take_down(1);
    for [create, transfer, _] in MOVES {
        client.call(create);
        client.fails(transfer, "NODEDOWN");
        assert_eq!(client.call("DEL in0"), 1, "{transfer}");
    }
}
