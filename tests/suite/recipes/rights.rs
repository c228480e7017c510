//! Nodes whose user lacks a command that a script needs.

use crate::support::Fleet;

const USED: &str =
    "@dangerous get set del time select pexpire zadd zcard zcount zrange zremrangebyscore zremrangebyrank";

/// What sets the key up, and the command under test.
const CASES: [(&str, &str); 7] = [
    ("PING", "LOCK.ACQUIRE k 600000"),
    ("LOCK.ACQUIRE k 600000 TOKEN t", "LOCK.EXTEND k t 900000"),
    ("LOCK.ACQUIRE k 600000 TOKEN t", "LOCK.RELEASE k t"),
    ("PING", "LIMIT.HIT k 3 600000 COST 2"),
    ("LIMIT.HIT k 3 600000", "LIMIT.HIT k 3 600000"),
    ("LIMIT.HIT k 1 600000", "LIMIT.HIT k 1 600000 PENALIZE"),
    ("PING", "CL.THROTTLE k 3 1 600"),
];

#[test]
fn a_command_that_fails_for_want_of_a_right_leaves_nothing() {
    let fleet = Fleet::start(1);
    let (mut client, mut node) = (fleet.client(), fleet.nodes[0].client());
    let mut failures = 0;
    for (right, (setup, command)) in USED.split(' ').flat_map(|right| CASES.map(|case| (right, case))) {
        node.ok("ACL SETUSER default +@all");
        node.ok("FLUSHALL");
        assert!(client.call(setup).error().is_none());
        let before = node.call("DUMP k");
        node.ok(format!("ACL SETUSER default -{right} +acl"));
        if client.call(command).error().is_some() {
            assert_ne!(right, "@dangerous", "{command}");
            assert_eq!(node.call("DUMP k"), before, "{command} without {right}");
            failures += 1;
        }
    }
    assert!(failures > CASES.len(), "the rights were in force");
}
