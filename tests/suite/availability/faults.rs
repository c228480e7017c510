//! A change goes on, and loses nothing, when a proxy or etcd fails in the middle of it.
//!
//! The clients of healthy proxies may see no error at all. Those of the victim may, but never a wrong reply.

use super::group::{DATABASES, Group, LONG_LEASE, SHORT_LEASE, wait_for_epoch};
use crate::resize::history::History;
use crate::resize::rig::change;
use crate::support::{Client, eventually};

/// Three proxies under load, with a change stopped at `step`: clients of the healthy two, and of all three.
fn loaded(victim: usize, step: &str) -> (Group, [History; 2], Stragglers) {
    let group = Group::of(&[0, 1, 2].map(|proxy| if proxy == victim { SHORT_LEASE } else { LONG_LEASE }));
    let stragglers = Stragglers::connect(&group, victim);
    let healthy = Vec::from_iter((0..3).filter(|proxy| *proxy != victim));
    let histories = [History::start(&group.addresses(&healthy)), History::start_tolerant(&group.addresses(&[0, 1, 2]))];
    group.grow_until(step);
    (group, histories, stragglers)
}

/// A client of the victim that writes many keys, some of which have moved, before the victim can know of that.
struct Stragglers {
    client: Client,
    keys: Vec<String>,
}

impl Stragglers {
    fn connect(group: &Group, proxy: usize) -> Self {
        let (mut client, keys) =
            (group.proxies[proxy].client(), Vec::from_iter((0..60).map(|it| format!("late:{it}"))));
        assert!(client.pipeline(keys.iter().map(|key| ["SET", key, "old"])).iter().all(|reply| *reply == "OK"));
        Self { client, keys }
    }

    fn send(&mut self) {
        self.keys.iter().for_each(|key| self.client.send(["SET", key, "new"]));
    }

    /// Asserts that each write that was acknowledged can be read through `witness`.
    fn assert_none_lost(mut self, mut witness: Client) {
        for key in &self.keys {
            let (reply, value) = (self.client.read(), witness.call(["GET", key]));
            assert!(reply == "OK" || reply.is_error("NODEDOWN") || reply.is_error("UNCERTAIN"), "{reply:?}");
            assert!(reply != "OK" || value == "new", "{key} is {value:?}");
            assert!(!reply.is_error("NODEDOWN") || value == "old", "{key} is {value:?}");
        }
    }
}

#[test]
fn a_killed_proxy_delays_a_change_and_makes_nobody_hold_for_it() {
    let (mut group, histories, _) = loaded(2, "scanned");
    group.proxies[2].kill();
    group.points.clear("scanned");
    assert_eq!(group.grown(1).field("holds").int(), 1);
    group.assert_intact(1, histories);
}

#[test]
fn a_proxy_that_dies_just_before_the_hold_keeps_the_others_held_no_longer_than_the_budget() {
    let mut group = Group::start(3, "etcd: {lease: 60s}\nresize: {hold_budget: 100ms}");
    let history = History::start(&group.addresses(&[0, 1]));
    group.grow_until("caught-up");
    group.proxies[2].kill();
    group.points.clear("caught-up");
    let mut client = group.proxies[1].client();
    eventually("the status names the dead proxy", || {
        let status = client.call("PROXY STATUS");
        !status.field("error").is_null() && status.field("error").text().contains(&group.proxies[2].address())
    });
    history.advance();
    assert_eq!(client.call("PROXY STATUS").field("holds").int(), 1);
    history.finish(&group.proxies[1].address());
}

fn coordinator_killed_at(step: &str) {
    let (mut group, histories, _) = loaded(0, step);
    group.proxies[0].kill();
    group.grown(1);
    group.assert_intact(2, histories);
}

#[test]
fn another_proxy_finishes_the_change_of_a_coordinator_killed_during_the_copy() {
    coordinator_killed_at("scan");
}

#[test]
fn another_proxy_finishes_the_change_of_a_coordinator_killed_during_the_hold() {
    coordinator_killed_at("sealed");
}

#[test]
fn another_proxy_cleans_up_after_a_coordinator_killed_at_the_commit() {
    coordinator_killed_at("committed");
}

fn frozen_at(victim: usize, step: &str) -> Group {
    let (group, histories, mut stragglers) = loaded(victim, step);
    group.proxies[victim].freeze();
    group.points.clear(step);
    group.grown(1);

    stragglers.send();
    group.proxies[victim].thaw();
    stragglers.assert_none_lost(group.proxies[1].client());
    wait_for_epoch(&group.proxies[victim], 2);
    group.wait_for_peers(1, 3);
    group.assert_intact(1, histories);
    group
}

/// The proxy takes part in a further change, which none of its clients notices.
fn serves_again(group: &Group, proxy: usize) {
    let mut client = group.proxies[proxy].client();
    eventually("the proxy opens links again", || client.call("DBSIZE").error().is_none());
    let history = History::start(&group.addresses(&[proxy, 1]));
    change(&mut client, "PROXY REMOVE n0");
    group.assert_intact(proxy, [history]);
}

#[test]
fn a_proxy_that_was_frozen_through_a_change_writes_nothing_to_a_former_owner() {
    serves_again(&frozen_at(2, "scanned"), 2);
}

#[test]
fn a_coordinator_that_was_frozen_during_the_copy_does_no_harm_when_it_thaws() {
    frozen_at(0, "scan");
}

#[test]
fn a_coordinator_that_was_frozen_just_before_its_commit_does_no_harm_when_it_thaws() {
    frozen_at(0, "sealed");
}

fn cut_off_from_etcd(victim: usize) -> Group {
    let (group, histories, mut stragglers) = loaded(victim, "scanned");
    group.relays[victim].stall();
    group.points.clear("scanned");
    group.grown(1);

    stragglers.send();
    stragglers.assert_none_lost(group.proxies[1].client());
    group.relays[victim].resume();
    wait_for_epoch(&group.proxies[victim], 2);
    group.wait_for_peers(1, 3);
    group.assert_intact(1, histories);
    group
}

#[test]
fn a_proxy_that_is_cut_off_from_etcd_is_shut_out_of_the_nodes_until_it_is_back() {
    cut_off_from_etcd(2);
}

#[test]
fn a_coordinator_that_is_cut_off_from_etcd_is_replaced() {
    serves_again(&cut_off_from_etcd(0), 0);
}

#[test]
fn while_etcd_is_down_clients_are_served_and_changes_are_refused() {
    let mut group = Group::of(&[LONG_LEASE, SHORT_LEASE, LONG_LEASE]);
    let history = History::start(&group.addresses(&[0, 1, 2]));
    let mut client = group.proxies[1].client();
    group.etcd.kill();
    assert!(client.fails(group.add(), "ERR").contains("etcd://"));
    // Each database needs a link of its own, and there are enough of them to outlast the lease.
    let mut databases = 6..DATABASES;
    eventually("the lease runs out", || {
        client.ok(format!("SELECT {}", databases.next().expect("a database that has no link yet")));
        client.call("GET key").is_error("NODEDOWN")
    });
    history.advance();

    group.etcd.restart();
    eventually("links are opened again", || client.call("GET key").is_null());
    change(&mut client, &group.add());
    group.assert_intact(2, [history]);
}

#[test]
fn a_change_waits_while_etcd_is_down_and_then_finishes() {
    let mut group = Group::start(3, LONG_LEASE);
    let history = History::start(&group.addresses(&[0, 1, 2]));
    group.grow_until("scanned");
    group.etcd.kill();
    group.points.clear("scanned");
    history.advance();
    group.etcd.restart();
    group.grown(1);
    group.assert_intact(2, [history]);
}

#[test]
fn when_etcd_dies_during_the_hold_only_the_moving_keys_fail() {
    let mut group = Group::start(2, "etcd: {lease: 60s}\nresize: {hold_budget: 4s}");
    let ring = ringway::ring::Ring::new(&Default::default(), [("n0", 1), ("n1", 1), ("n2", 1)]).unwrap();
    let key_for =
        |node| (0..).map(|it| format!("key:{it}")).find(|key| ring.locate(0, key.as_bytes()) == node).unwrap();
    let (staying, moving) = (key_for(0), key_for(2));
    let history = History::start_tolerant(&group.addresses(&[0, 1]));
    group.grow_until("sealed");
    group.etcd.kill();
    group.points.clear("sealed");
    for mut client in group.proxies.iter().map(|proxy| proxy.client()) {
        client.ok(["SET", &staying, "1"]);
        client.fails(["SET", &moving, "1"], "NODEDOWN");
    }
    group.etcd.restart();
    group.grown(1);
    group.assert_intact(1, [history]);
}
