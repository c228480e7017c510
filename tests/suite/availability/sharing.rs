//! What proxies that share a state have in common.

use super::group::{Group, LONG_LEASE, has_clamp, wait_for_clamp, wait_for_epoch};
use crate::resize::history::History;
use crate::resize::rig::{assert_failed, change, settle};
use crate::support::wait::MOMENT;
use crate::support::{Client, Proxy, Reply, Signal, eventually};

#[test]
fn clients_of_three_proxies_notice_neither_an_add_nor_a_remove() {
    let group = Group::start(3, LONG_LEASE);
    let history = History::start(&group.addresses(&[0, 1, 2]));
    change(&mut group.proxies[1].client(), &group.add());
    history.advance();
    change(&mut group.proxies[2].client(), "PROXY REMOVE n0");
    group.assert_intact(0, [history]);
    assert!(group.nodes[0].keys(0).is_empty() && !group.nodes[2].keys(0).is_empty());
}

#[test]
fn the_status_is_the_same_on_every_proxy() {
    let group = Group::start(3, LONG_LEASE);
    group.proxies[0].client().pipeline((0..200).map(|number| format!("SET key:{number} value")));
    let agree_on = |state: &str| {
        let status = |proxy: &Proxy| {
            let status = proxy.client().call("PROXY STATUS");
            ["state", "epoch", "change", "keys_copied", "hold_ms", "error"].map(|name| status.field(name).clone())
        };
        eventually(&format!("every proxy says {state}"), || {
            let all = Vec::from_iter(group.proxies.iter().map(status));
            all[0][0] == state && all[0][3].int() > 0 && all.iter().all(|status| *status == all[0])
        });
    };
    group.grow_until("scanned");
    agree_on("copying");
    group.points.clear("scanned");
    agree_on("idle");
}

#[test]
fn a_change_shuts_out_another_and_can_be_aborted_from_any_proxy() {
    let group = Group::start(2, LONG_LEASE);
    let history = History::start(&group.addresses(&[0, 1]));
    group.grow_until("scanned");
    let mut other = group.proxies[1].client();
    assert!(other.fails("PROXY REMOVE n0", "ERR").contains("add n2"));
    other.ok("PROXY ABORT");
    assert_failed(&settle(&mut group.proxies[0].client()), "undone", "ABORT");
    group.assert_intact(1, [history]);
}

#[test]
fn peers_are_listed_with_their_epochs_and_one_that_stops_leaves_at_once() {
    let mut group = Group::start(3, LONG_LEASE);
    change(&mut group.proxies[2].client(), &group.add());
    let listed = |proxy: &Proxy| {
        let row = |peer: &Reply| (peer.field("address").text(), peer.field("epoch").int());
        Vec::from_iter(proxy.client().call("PROXY PEERS").items().iter().map(row))
    };
    let expected = Vec::from_iter(group.proxies.iter().map(|proxy| (proxy.address(), 2)));
    eventually("every proxy lists all three", || group.proxies.iter().all(|proxy| listed(proxy) == expected));

    group.proxies[0].signal(Signal::TERM);
    assert!(group.proxies[0].wait().success());
    eventually("the others are left", || listed(&group.proxies[1]) == expected[1..]);
    change(&mut group.proxies[2].client(), "PROXY REMOVE n2");
}

#[test]
fn a_proxy_that_joins_during_the_copy_takes_part_in_the_cut_over() {
    let mut group = Group::start(1, LONG_LEASE);
    group.grow_until("scanned");
    group.join(LONG_LEASE);
    let history = History::start(&group.addresses(&[0, 1]));
    group.points.clear("scanned");
    group.grown(1);
    group.assert_intact(1, [history]);
}

#[test]
fn a_proxy_that_joins_during_the_hold_serves_nothing_until_it_ends() {
    let mut group = Group::start(1, LONG_LEASE);
    let keys = Vec::from_iter((0..40).map(|number| format!("key:{number}")));
    group.proxies[0].client().pipeline(keys.iter().map(|key| ["SET", key, "1"]));
    group.grow_until("sealed");
    let mut client = group.join(LONG_LEASE).client();
    keys.iter().for_each(|key| client.send(["INCR", key]));
    assert!(client.is_silent_for(MOMENT));
    group.points.clear("sealed");
    assert!(keys.iter().all(|_| client.read().int() == 2));
    group.grown(0);
    assert!(group.proxies[0].client().pipeline(keys.iter().map(|key| ["GET", key])).iter().all(|it| *it == "2"));
    group.assert_intact(0, []);
}

#[test]
fn a_proxy_that_starts_later_takes_the_stored_nodes_over_its_own() {
    let mut group = Group::start(1, LONG_LEASE);
    change(&mut group.proxies[0].client(), &group.add());
    let late = group.join(LONG_LEASE);
    wait_for_epoch(late, 2);
    assert_eq!(late.client().call("PROXY NODES").items().len(), 3);
}

#[test]
fn clamp_rules_hold_on_every_proxy_and_are_lifted_on_all() {
    let mut group = Group::start(2, LONG_LEASE);
    group.proxies[0].client().ok("PROXY CLAMP hot:* 3");
    group.join(LONG_LEASE);
    let passed = |mut client: Client| {
        let replies = client.pipeline(["GET hot:1"; 50]);
        replies.iter().filter(|reply| !reply.is_error("THROTTLED")).count()
    };
    for proxy in &group.proxies {
        wait_for_clamp(proxy, "hot:*");
        // Its share of the limit depends on what it has heard of the others' demand by now.
        eventually("it passes some and refuses others", || (1..50).contains(&passed(proxy.client())));
    }
    assert_eq!(group.proxies[2].client().call("PROXY UNCLAMP hot:*").int(), 1);
    eventually("the rule is gone", || !has_clamp(&group.proxies[0], "hot:*"));
    assert_eq!(passed(group.proxies[0].client()), 50);
}

#[test]
fn a_message_published_through_one_proxy_reaches_the_subscribers_of_another() {
    let group = Group::start(2, LONG_LEASE);
    let mut subscriber = group.proxies[1].client();
    subscriber.call("SUBSCRIBE news");
    change(&mut group.proxies[0].client(), "PROXY REMOVE n0");
    group.proxies[0].client().call("PUBLISH news hello");
    assert_eq!(subscriber.read().texts(), ["message", "news", "hello"]);
}

#[test]
fn the_hot_key_report_can_sum_over_all_proxies() {
    let group = Group::start(2, "hotkeys: {window: 10m, rotation: off}");
    let reads = |proxy: &Proxy, command| proxy.client().call(command)[0].field("reads").int();
    for (proxy, count) in group.proxies.iter().zip([3, 4]) {
        proxy.client().pipeline(vec!["GET key"; count]);
        assert_eq!(reads(proxy, "PROXY HOTKEYS 1"), count as i64);
    }
    eventually("both report the sum", || group.proxies.iter().all(|proxy| reads(proxy, "PROXY HOTKEYS 1 ALL") == 7));
}
