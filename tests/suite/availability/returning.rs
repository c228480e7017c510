//! A server is served only while it is the node that the proxy takes it for: at a start, and whenever it comes back.

use std::fs;
use std::path::PathBuf;

use crate::resize::rig::{Rig, change};
use crate::support::process::{Output, run};
use crate::support::programs::ringway;
use crate::support::redis::at_least;
use crate::support::{Client, Fleet, Port, Proxy, Redis, Relay, eventually};

const KEYS: usize = 120;

pub fn filled(fleet: Fleet) -> Fleet {
    fleet.client().pipeline((0..KEYS).map(|i| format!("SET key:{i} {i}")));
    fleet
}

pub fn check(proxy: &Proxy, flags: &[&str]) -> Output {
    let mut check = ringway();
    check.args(["check", "--config"]).arg(proxy.config_path()).args(flags);
    run(check)
}

fn data_file(node: &Redis) -> PathBuf {
    PathBuf::from(node.client().call("CONFIG GET dir")[1].text()).join("dump.rdb")
}

pub fn backup(node: &Redis) -> Vec<u8> {
    node.client().ok("SAVE");
    fs::read(data_file(node)).unwrap()
}

pub fn restore(node: &mut Redis, backup: &[u8]) {
    fs::write(data_file(node), backup).unwrap();
    node.restart();
}

/// Waits until `key` is refused for `cause`, and fails if it reads as missing meanwhile.
#[track_caller]
pub fn assert_refused(client: &mut Client, key: &str, cause: &str) {
    eventually(&format!("{key} is refused: {cause}"), || {
        let reply = client.call(["GET", key]);
        assert!(!reply.is_null(), "{key} reads as missing");
        reply.is_error("NODEDOWN") && reply.error().is_some_and(|error| error.contains(cause))
    });
}

#[track_caller]
pub fn assert_all_served(client: &mut Client) {
    eventually("every key is served", || (0..KEYS).all(|i| client.call(format!("GET key:{i}")) == i.to_string()));
}

#[test]
fn swapped_nodes_are_not_served_at_a_start_and_the_others_are() {
    let mut fleet = filled(Fleet::start(3));
    let (keys, backups) = ([0, 1, 2].map(|node| fleet.key_on(node)), [0, 1].map(|node| backup(&fleet.nodes[node])));
    fleet.proxy.kill();
    restore(&mut fleet.nodes[0], &backups[1]);
    restore(&mut fleet.nodes[1], &backups[0]);
    let checked = check(&fleet.proxy, &[]);
    assert!(!checked.status.success() && checked.stderr.contains("n0 holds misplaced keys: the data of node n1"));

    fleet.proxy.restart();
    let mut client = fleet.client();
    assert_refused(&mut client, &keys[0], "the data of node n1");
    assert_refused(&mut client, &keys[1], "the data of node n0");
    assert!(!client.call(["GET", &keys[2]]).bytes().is_empty());

    restore(&mut fleet.nodes[0], &backups[0]);
    restore(&mut fleet.nodes[1], &backups[1]);
    assert_all_served(&mut client);
}

#[test]
fn a_node_that_returns_with_anothers_data_serves_no_command_until_that_is_allowed() {
    let mut fleet = filled(Fleet::start(3));
    let (key, wrong, mut client) = (fleet.key_on(0), backup(&fleet.nodes[1]), fleet.client());
    restore(&mut fleet.nodes[0], &wrong);
    assert_refused(&mut client, &key, "PROXY REPAIR");
    assert_eq!(*client.call("PROXY NODES")[0].field("status"), "down");
    assert!(check(&fleet.proxy, &["--allow-misplaced"]).success().contains("warning: node n0 holds misplaced keys"));

    fleet.proxy.rewrite("allow_misplaced: true");
    client.ok("PROXY RELOAD");
    eventually("the node is served", || client.call(["GET", &key]).is_null());
}

#[test]
fn a_link_that_meets_another_server_before_the_monitor_does_carries_nothing() {
    let (nodes, impostor) = ([Redis::start(), Redis::start()], Redis::start());
    let name = Relay::to(&nodes[0].address());
    let proxy = Proxy::over([name.address(), nodes[1].address()]).start();
    impostor.client().pipeline((0..20).map(|i| format!("SET {{{}}}{i} v", proxy.key_on(1, "key"))));
    // The monitor's connection still leads to the old server, as when a host name gets another address.
    name.retarget(&impostor.address());
    let error = proxy.client().resp3().fails(["SET", &proxy.key_on(0, "key"), "v"], "NODEDOWN");
    assert!(error.contains("the data of node n1"), "{error}");
    assert_eq!(impostor.keys(0).len(), 20);
}

#[test]
fn a_node_that_is_restored_from_before_a_resize_is_not_served() {
    let mut rig = Rig::start(2).fill(KEYS);
    let before_any_change = backup(&rig.nodes[0]);
    change(&mut rig.client(), "PROXY WEIGHT n0 2");
    let before_the_last = backup(&rig.nodes[0]);
    rig.grow();
    let (key, current) = (rig.proxy.key_on(0, "key"), backup(&rig.nodes[0]));
    restore(&mut rig.nodes[0], &before_the_last);
    assert_refused(&mut rig.client(), &key, "from before the ring last changed");
    restore(&mut rig.nodes[0], &current);
    rig.assert_intact();

    change(&mut rig.client(), "PROXY WEIGHT n0 1");
    rig.proxy.kill();
    restore(&mut rig.nodes[0], &before_any_change);
    rig.proxy.restart();
    assert_refused(&mut rig.client(), &rig.proxy.key_on(0, "key"), "from before the ring last changed");
}

#[test]
fn a_node_that_returns_empty_or_with_some_strays_is_served_with_a_line_in_the_log() {
    let mut fleet = filled(Fleet::start(3));
    fleet.nodes[0].client().pipeline((0..30).map(|i| format!("SET undeclared:{i} v")));
    let (key, with_strays, mut client) = (fleet.key_on(1), backup(&fleet.nodes[0]), fleet.client());
    restore(&mut fleet.nodes[0], &with_strays);
    assert_all_served(&mut client);
    assert!(fleet.proxy.wait_for_line("node n0 holds misplaced keys").contains("PROXY REPAIR"));
    assert!(check(&fleet.proxy, &[]).success().contains("warning: node n0 holds misplaced keys"));
    fleet.proxy.restart();
    let mut client = fleet.client();
    assert_all_served(&mut client);

    fleet.nodes[1].restart();
    eventually("the empty node is served", || client.call(["GET", &key]).is_null());
    fleet.proxy.wait_for_line("node n1 has come back empty");
}

#[test]
fn keys_that_lie_on_two_nodes_during_a_change_are_not_misplaced() {
    let mut rig = Rig::start(2).fill(KEYS);
    // The whole of n0 or of n1 now belongs to the other, until the cleaning.
    rig.run_until("PROXY GROUP all key:*", "released");
    rig.proxy.kill();
    assert!(!check(&rig.proxy, &[]).success().contains("misplaced"));
    rig.proxy.restart();
    rig.assert_readable(rig.client());
    assert!(!rig.proxy.log().contains("misplaced"));
}

#[test]
fn a_node_that_was_part_of_another_ring_is_not_served_when_it_returns() {
    let (mut fleet, other) = (Fleet::start(2), Rig::start(1));
    other.grow();
    restore(&mut fleet.nodes[0], &backup(&other.nodes[0]));
    assert_refused(&mut fleet.client(), &fleet.key_on(0), "another ring, at epoch 2");
}

#[test]
fn cluster_mode_is_refused_at_a_start_and_when_a_node_returns_in_it() {
    let (plain, bus) = ([Redis::start(), Redis::start()], Port::reserve());
    let arguments = ["--cluster-enabled", "yes", "--cluster-port", &bus.to_string()];
    let cluster = Redis::with(&arguments[..if at_least(7, 0) { 4 } else { 2 }]);
    let refusal = Proxy::over([plain[0].address(), cluster.address()]).refusal();
    assert!(refusal.contains("node n1 is in cluster mode"), "{refusal}");

    let name = Relay::to(&plain[1].address());
    let proxy = Proxy::over([plain[0].address(), name.address()]).start();
    name.retarget(&cluster.address());
    name.cut();
    assert_refused(&mut proxy.client(), &proxy.key_on(1, "key"), "cluster mode");
}

#[test]
fn one_server_is_not_served_as_two_nodes() {
    let nodes = [Redis::start(), Redis::start()];
    let name = Relay::to(&nodes[0].address());
    assert!(Proxy::over([nodes[0].address(), name.address()]).refusal().contains("n1 is the same server as n0"));

    name.retarget(&nodes[1].address());
    let proxy = Proxy::over([nodes[0].address(), name.address()]).start();
    name.retarget(&nodes[0].address());
    name.cut();
    assert_refused(&mut proxy.client(), &proxy.key_on(1, "key"), "the same server as n0");
}

#[test]
fn a_demoted_primary_is_down_until_its_address_leads_to_a_primary() {
    let old = Redis::start();
    let (new, name) = (Redis::with(&["--replicaof", "127.0.0.1", &old.port().to_string()]), Relay::to(&old.address()));
    let proxy = Proxy::over([name.address()]).start();
    let mut client = proxy.client();
    client.ok("SET key before");
    eventually("the replica has the key", || new.client().call("GET key") == "before");
    new.client().ok("REPLICAOF NO ONE");
    old.client().ok(format!("REPLICAOF 127.0.0.1 {}", new.port()));
    assert_refused(&mut client, "key", "it is a replica");
    assert_eq!(*client.call("PROXY NODES")[0].field("status"), "down");

    name.retarget(&new.address());
    eventually("the new primary is served", || client.call("SET key after GET") == "before");
    assert_eq!(new.client().call("GET key"), "after");
}

#[test]
fn check_says_which_state_it_looked_for_and_takes_another() {
    let node = Redis::start();
    let proxy = Proxy::over([node.address()]).yaml("state: relative.state").start();
    let elsewhere = std::env::current_dir().unwrap().join("relative.state");
    assert!(check(&proxy, &[]).success().contains(&format!("no state in {}", elsewhere.display())));
    let state = proxy.directory().join("relative.state");
    assert!(!check(&proxy, &["--state", state.to_str().unwrap()]).success().contains("no state"));
}

#[test]
fn a_node_that_is_loading_as_it_returns_is_said_to_be() {
    // A loading node answers once for every 2 MB that it has read.
    let slow_load = ["--key-load-delay", "10000", "--rdbcompression", "no"];
    let mut fleet = Fleet::over(vec![Redis::with(&slow_load)], |setup| setup);
    fleet.nodes[0].client().pipeline(["DEBUG POPULATE 300 key 200000", "SAVE"]);
    let mut client = fleet.client();
    std::thread::scope(|scope| {
        scope.spawn(|| fleet.nodes[0].restart());
        eventually("the node is loading", || client.call("EXISTS key:0").is_error("LOADING"));
        assert_eq!(client.call("INFO").error(), None);
    });
    eventually("the node is served", || client.call("EXISTS key:0") == 1);
}
