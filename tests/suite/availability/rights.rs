//! Nodes whose user lacks rights, as on a hosted service.

use super::returning::{assert_all_served, assert_refused, backup, check, filled, restore};
use crate::support::{Fleet, Proxy, Redis};

/// A server with a user that has every right but `denied`, and its address for that user.
pub fn restricted(denied: &str, arguments: &[&str]) -> (Redis, String) {
    let user = format!("--user proxy on >secret allkeys allchannels +@all {denied}");
    let node = Redis::with(&[&Vec::from_iter(user.split(' ')), arguments].concat());
    let address = format!("redis://proxy:secret@{}", node.address());
    (node, address)
}

fn fleet_without(denied: &str, arguments: &[&str]) -> Fleet {
    let (nodes, addresses): (Vec<_>, Vec<_>) = (0..2).map(|_| restricted(denied, arguments)).unzip();
    Fleet { proxy: Proxy::over(addresses).start(), nodes }
}

#[test]
fn misplaced_keys_are_found_without_the_dangerous_commands() {
    let (nodes, addresses): (Vec<_>, Vec<_>) = (0..2).map(|_| restricted("-@dangerous", &[])).unzip();
    nodes[0].client().pipeline(["SELECT 4".into()].into_iter().chain((0..50).map(|i| format!("SET key:{i} v"))));
    let refusal = Proxy::over(addresses).refusal();
    assert!(refusal.contains("node n0 holds misplaced keys") && refusal.contains("database 4"), "{refusal}");
}

#[test]
fn a_node_that_returns_is_checked_whatever_it_hides_of_its_process() {
    for denied in ["-@dangerous", "-@dangerous -command"] {
        let mut fleet = filled(fleet_without(denied, &[]));
        let (key, backups) = (fleet.key_on(0), [0, 1].map(|node| backup(&fleet.nodes[node])));
        restore(&mut fleet.nodes[0], &backups[1]);
        assert_refused(&mut fleet.client(), &key, "the data of node n1");
        restore(&mut fleet.nodes[0], &backups[0]);
        assert_all_served(&mut fleet.client());
    }
}

#[test]
fn a_check_that_cannot_run_says_so_and_names_the_right() {
    let fleet = fleet_without("-@dangerous -scan -@hash", &[]);
    let report = check(&fleet.proxy, &[]).success();
    for (command, right) in [
        ("SCAN", "+scan"),
        ("INFO", "+info"),
        ("CLIENT KILL", "+client|kill"),
        ("CLIENT LIST", "+client|list"),
        ("hashes", "~__ringway:*"),
    ] {
        let line = fleet.proxy.wait_for_line(&format!("node n0 forbids {command}"));
        assert!(line.ends_with(right) && report.contains(right), "{line}\n{report}");
    }
}

#[test]
fn databases_are_counted_where_config_is_forbidden() {
    for count in [4, 16, 40] {
        let fleet = fleet_without("-config", &["--databases", &count.to_string()]);
        let mut client = fleet.client();
        client.fails(format!("SELECT {count}"), "ERR DB index is out of range");
        client.ok(format!("SELECT {}", count - 1));
        client.ok("SET key value");
    }
}

#[test]
fn losing_a_right_is_not_taken_for_a_restart() {
    let fleet = fleet_without("-sort", &[]);
    let mut blocked = fleet.client();
    blocked.send("BLPOP key 0");
    fleet.wait_until_blocked(1);
    fleet.nodes.iter().for_each(|node| node.client().ok("ACL SETUSER proxy -info"));
    assert_eq!(fleet.client().resp3().call("RPUSH key value"), 1);
    assert_eq!(blocked.read().texts(), ["key", "value"]);
}
