//! What a proxy starts with, and when it refuses to.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::rig::{Rig, UNHURRIED, settle};
use crate::support::{Proxy, Redis, Relay};

fn addresses(nodes: &[Redis]) -> Vec<String> {
    nodes.iter().map(Redis::address).collect()
}

#[test]
fn stored_state_wins_over_the_configuration_and_the_difference_is_logged() {
    let mut rig = Rig::start(1).fill(50);
    rig.grow();
    rig.proxy.restart();
    rig.proxy.wait_for_line("the configured nodes differ from the state");
    rig.assert_intact();
    assert_eq!(*rig.client().call("PROXY STATUS").field("change"), "add n1");
    assert_eq!(fs::metadata(rig.proxy.state_path()).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_damaged_state_file_is_a_refusal_and_is_left_as_it_is() {
    let mut rig = Rig::start(1);
    rig.proxy.kill();
    let whole = fs::read(rig.proxy.state_path()).unwrap();
    for content in [&whole[..whole.len() / 2], b""] {
        fs::write(rig.proxy.state_path(), content).unwrap();
        assert!(rig.proxy.restart_refusal().contains("is damaged"));
        assert_eq!(fs::read(rig.proxy.state_path()).unwrap(), content);
    }
}

#[test]
fn a_second_proxy_cannot_use_the_same_state_file() {
    let rig = Rig::start(1);
    let second = Proxy::over([rig.nodes[0].address()]).yaml(&format!("state: {}", rig.proxy.state_path().display()));
    assert!(second.refusal().contains("in use by another ringway"));
}

#[test]
fn a_lost_or_old_state_file_cannot_revert_the_ring() {
    let mut rig = Rig::start(1).fill(50);
    let old = fs::read(rig.proxy.state_path()).unwrap();
    rig.grow();
    rig.proxy.kill();
    fs::write(rig.proxy.state_path(), old).unwrap();
    assert!(rig.proxy.restart_refusal().contains("lost or out of date"));
    fs::remove_file(rig.proxy.state_path()).unwrap();
    assert!(rig.proxy.restart_refusal().contains("n0 (weight 1), n1 (weight 1)"));
    assert!(!rig.proxy.state_path().exists());

    rig.proxy = Proxy::over(addresses(&rig.nodes)).start();
    assert_eq!(*rig.client().call("PROXY STATUS").field("epoch"), 2, "the advice in the refusal works");
    rig.assert_intact();
}

#[test]
fn a_first_start_over_misplaced_keys_is_refused_unless_they_are_allowed() {
    let nodes = [Redis::start(), Redis::start()];
    nodes[0].client().pipeline(["SELECT 4".into()].into_iter().chain((0..50).map(|i| format!("SET key:{i} v"))));
    let refusal = Proxy::over(addresses(&nodes)).refusal();
    for part in ["node n0 holds misplaced keys", "database 4", "hash_tag", "PROXY ADD", "--allow-misplaced"] {
        assert!(refusal.contains(part), "{refusal}");
    }
    Proxy::over(addresses(&nodes)).arg("--allow-misplaced").start().wait_for_line("misplaced");
}

#[test]
fn a_proxy_starts_while_a_node_is_down() {
    let mut rig = Rig::start(2);
    let key = rig.proxy.key_on(0, "key");
    rig.nodes[1].kill();
    rig.proxy.restart();
    rig.client().ok(["SET", &key, "v"]);
}

#[test]
fn a_restarted_proxy_closes_its_predecessors_links_before_it_copies() {
    let (source, target) = (Redis::start(), Redis::start());
    let (relay, points) = (Relay::to(&source.address()), super::rig::Failpoints::new());
    let mut proxy = points.install(Proxy::over([relay.address()]).yaml(UNHURRIED)).start();
    let (mut client, key) = (proxy.client(), super::rig::moving_key("k"));
    client.ok(["SET", &key, "acknowledged"]);
    points.arm("scanned");
    client.ok(format!("PROXY ADD {} NAME n1", target.address()));
    points.wait("scanned");
    let old_name = client.call("PROXY PEERS")[0].field("link_name").text();
    let late = relay.on_request("belated", crate::support::relay::Action::Stall);
    client.send(["SET", &key, "belated"]);
    late.wait();

    proxy.kill();
    points.arm("scanned");
    proxy.restart();
    points.wait("scanned");
    assert!(!source.client().call("CLIENT LIST").text().contains(&old_name));
    points.clear("scanned");
    assert!(settle(&mut proxy.client()).field("error").is_null());
    relay.resume();
    assert_eq!(proxy.client().call(["GET", &key]), "acknowledged");
}

#[test]
fn a_single_proxy_is_its_own_coordinator() {
    let rig = Rig::start(1).fill(1);
    let peers = rig.client().call("PROXY PEERS");
    assert!(peers.items().len() == 1 && *peers[0].field("coordinator") == 1 && *peers[0].field("epoch") == 1);
    assert!(rig.nodes[0].client().call("CLIENT LIST").text().contains(&peers[0].field("link_name").text()));
}
