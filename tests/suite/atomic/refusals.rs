//! A node's limits and missing rights stop a transaction whole, and harm nobody else.

use super::{three_nodes, wait_until_no_records};
use crate::support::{Fleet, Redis};

#[test]
fn a_later_step_that_a_node_forbids_stops_the_first() {
    let fleet = Fleet::start(3);
    fleet.nodes[2].client().ok("ACL SETUSER default -incr");
    let replies =
        fleet.client().pipeline(["MULTI", "SET in0 1", "RENAME in0 in1", "INCR in2", "EXEC", "EXISTS in0 in1"]);
    assert!(replies[4].is_error("EXECABORT") && replies[5] == 0, "{replies:?}");
}

#[test]
fn a_value_too_large_to_move_fails_only_its_own_command() {
    let fleet = Fleet::over((0..3).map(|_| Redis::with(&["--proto-max-bulk-len", "1mb"])).collect(), |setup| setup);
    let (mut client, mut random) = (fleet.client(), fastrand::Rng::with_seed(1));
    client.ok([b"SET".to_vec(), b"in1".to_vec(), (0..960_000).map(|_| random.u8(..)).collect()]);
    let replies = client.pipeline(["MULTI", "INCR in0", "RENAME in1 in2", "INCR in0", "EXEC"]);
    assert!(replies[4][1].is_error("CROSSSLOT") && replies[4][2] == 2, "{replies:?}");
    wait_until_no_records(&fleet.nodes);
}

#[test]
fn a_node_that_forbids_multi_runs_no_part_and_serves_plain_commands() {
    for right in ["multi", "discard", "exec"] {
        let nodes = three_nodes();
        nodes[1].client().ok(format!("ACL SETUSER default -{right}"));
        let fleet = Fleet::over(nodes, |setup| setup);
        assert!(fleet.client().fails("MSET in0 a in1 b", "NODEDOWN").contains("+multi"));
        assert_eq!(fleet.client().call("EXISTS in0 in1"), 0);
    }
}

#[test]
fn a_blocked_client_that_cannot_be_recalled_does_not_hold_a_transaction_for_ever() {
    let fleet = Fleet::start(3);
    fleet.nodes[0].client().ok("ACL SETUSER default -client|unblock");
    let mut blocked = fleet.client();
    blocked.send("BLPOP in0 0");
    fleet.wait_until_blocked(1);
    assert_eq!(fleet.client().call("DEL in0 in1"), 0);
    assert!(blocked.read().is_error("UNCERTAIN"));
    assert_eq!(blocked.pipeline(["RPUSH in0 kept", "LLEN in0"]), [1, 1]);
}

#[test]
fn a_key_that_is_named_many_times_costs_no_more_than_many_keys() {
    let fleet = Fleet::start(3);
    let pushes = ["RPUSH in0 x", "RPUSH in1 x"].repeat(1000);
    let push =
        || assert_eq!(fleet.client().pipeline([&["MULTI"], &pushes[..], &["EXEC"]].concat())[2001].items().len(), 2000);
    std::thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(push))));
    assert_eq!(fleet.client().call("LLEN in1"), 4000);
}
