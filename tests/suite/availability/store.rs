//! Using etcd: its members, its history, its logins and TLS. A clamp rule serves as the thing to store.

use std::slice;
use std::time::Duration;

use super::etcd::{self, Etcd};
use super::group::{Group, LONG_LEASE, has_clamp, over, wait_for_clamp, wait_for_epoch};
use crate::resize::history::History;
use crate::resize::rig::change;
use crate::support::relay::Action;
use crate::support::wait::poll;
use crate::support::{Certificates, Port, Proxy, Redis, eventually};

/// Asserts that a rule set through one proxy reaches the other.
#[track_caller]
fn assert_shared(from: &Proxy, to: &Proxy, glob: &str) {
    from.client().ok(["PROXY", "CLAMP", glob, "100"]);
    wait_for_clamp(to, glob);
}

/// Two proxies that prefer the leader, or a follower, of three members, which then meets with `fault`.
fn survives(leader: bool, fault: impl Fn(&mut Etcd)) {
    let (mut members, nodes) = (Etcd::cluster(3), [Redis::start(), Redis::start()]);
    members.sort_by_cached_key(|member| member.is_leader() != leader);
    let url = etcd::url(members.iter().map(Etcd::address));
    let [a, b] = [(); 2].map(|()| over(&nodes[..1], &url).yaml("resize: {hold_budget: 60s}").start());
    let link_names =
        || Vec::from_iter(a.client().call("PROXY PEERS").items().iter().map(|it| it.field("link_name").text()));
    assert_shared(&b, &a, "before:*");
    let (history, leases) = (History::start(&[a.address(), b.address()]), link_names());

    fault(&mut members[0]);
    assert_shared(&a, &b, "after:*");
    change(&mut b.client(), &format!("PROXY ADD {} NAME n1", nodes[1].address()));
    history.finish(&a.address());
    assert_eq!(link_names(), leases);
}

#[test]
fn the_loss_of_etcds_leader_costs_no_lease() {
    survives(true, |member| member.kill());
}

#[test]
fn a_frozen_leader_of_etcd_costs_no_lease() {
    survives(true, |member| member.freeze());
}

#[test]
fn a_frozen_follower_of_etcd_costs_no_lease() {
    survives(false, |member| member.freeze());
}

#[test]
fn a_proxy_starts_if_any_member_answers_and_names_etcd_if_none_does() {
    let (etcd, node, dead) = (Etcd::start(), [Redis::start()], Port::reserve());
    assert_eq!(over(&node, &etcd::url([dead.address(), etcd.address()])).start().client().call("PING"), "PONG");
    let url = etcd::url([dead.address()]);
    assert!(over(&node, &url).refusal().contains(&url));
}

#[test]
fn a_watch_whose_history_was_compacted_misses_nothing() {
    let group = Group::start(2, LONG_LEASE);
    let (relay, mut round) = (&group.relays[1], 0);
    let compacted = relay.on_reply("compact_revision", Action::Count);
    // The proxy may notice that its watch is silent, and replace it, before etcd has answered.
    eventually("a watch is told of the compaction", || {
        round += 1;
        let globs = ["a", "b", "c"].map(|name| format!("{name}{round}:*"));
        let watch = relay.on_request("/v3/watch", Action::Stall);
        relay.cut();
        watch.wait();
        relay.stall();
        globs.iter().for_each(|glob| group.proxies[0].client().ok(["PROXY", "CLAMP", glob, "100"]));
        group.etcd.compact();
        relay.resume();
        globs.iter().for_each(|glob| wait_for_clamp(&group.proxies[1], glob));
        compacted.hits() > 0
    });
    assert_shared(&group.proxies[0], &group.proxies[1], "d:*");
}

#[test]
fn a_watch_that_has_gone_silent_is_replaced() {
    let group = Group::start(2, LONG_LEASE);
    group.relays[1].on_reply("\"events\"", Action::Stall);
    assert_shared(&group.proxies[0], &group.proxies[1], "a:*");
    assert_shared(&group.proxies[0], &group.proxies[1], "b:*");
}

#[test]
fn a_write_whose_answer_is_lost_happens_once_and_is_reported_as_done() {
    let group = Group::start(1, LONG_LEASE);
    let mut client = group.proxies[0].client();
    client.ok("PROXY CLAMP a:* 100");
    let lost = group.relays[0].on_reply("response_put", Action::Cut);
    assert_eq!(client.call("PROXY UNCLAMP a:*").int(), 1);
    lost.wait();
    let lost = group.relays[0].on_reply("response_put", Action::Cut);
    assert_eq!(change(&mut client, &group.add()).field("id").int(), 1);
    lost.wait();
}

#[test]
fn a_commit_whose_answer_is_lost_still_ends_the_change() {
    let group = Group::start(2, LONG_LEASE);
    let history = History::start(&group.addresses(&[0, 1]));
    group.grow_until("sealed");
    let lost = group.relays[0].on_reply("response_put", Action::Cut);
    group.points.clear("sealed");
    lost.wait();
    assert_eq!(group.grown(1).field("holds").int(), 1);
    group.assert_intact(1, [history]);
}

#[test]
fn a_coordinator_that_cannot_learn_of_its_commit_copies_nothing_more() {
    /// Longer than a call to etcd takes to time out, and than the rest after a cancelled hold.
    const CUT_OFF: Duration = Duration::from_secs(12);
    let group = Group::start(2, "etcd: {lease: 60s}\nresize: {hold_budget: 2s}");
    let keys: Vec<_> = (0..50).map(|number| format!("session:{number}")).collect();
    let mut client = group.proxies[1].client();
    keys.iter().for_each(|key| client.ok(["SET", key, "old"]));
    group.grow_until("sealed");
    let [lost, _] = ["response_put", "events"].map(|reply| group.relays[0].on_reply(reply, Action::Stall));
    group.points.clear("sealed");
    lost.wait();
    group.relays[0].stall();
    wait_for_epoch(&group.proxies[1], 2);

    // The originals go, as if they had expired, after the keys have been given a new life on their new owner.
    let moved = group.nodes[2].keys(0);
    assert!(!moved.is_empty());
    for key in &moved {
        client.ok(["SET", key, "new"]);
        group.nodes[..2].iter().for_each(|node| drop(node.client().call(["DEL", key])));
    }
    assert_eq!(poll(CUT_OFF, || moved.iter().find(|key| client.call(["GET", key]) != "new")), None);
    group.relays[0].resume();
    group.grown(1);
}

#[test]
fn a_proxy_whose_state_was_deleted_keeps_serving_and_refuses_changes() {
    let group = Group::start(1, LONG_LEASE);
    let history = History::start(&group.addresses(&[0]));
    group.etcd.ctl("del --prefix /fleet/");
    assert!(group.proxies[0].client().fails(group.add(), "ERR").contains("restart this proxy"));
    group.assert_intact(0, [history]);
}

/// Turns authentication on, with a user `proxy` who may touch nothing but the fleet's keys.
fn require_login(etcd: &Etcd) {
    let steps = "user add root:toor;user grant-role root root;user add proxy:hunter2;role add fleet;\
                 role grant-permission fleet readwrite /fleet/ --prefix;user grant-role proxy fleet;auth enable";
    steps.split(';').for_each(|step| drop(etcd.ctl(step)));
}

const LOGIN: &str = "etcd: {user: proxy, password: hunter2}";

#[test]
fn a_proxy_logs_in_and_does_so_again_when_its_token_is_no_longer_good() {
    let (mut etcd, node) = (Etcd::start(), [Redis::start()]);
    let early = over(&node, &etcd.url()).yaml(LOGIN).start();
    require_login(&etcd);
    let late = over(&node, &etcd.url().replace("//", "//proxy:hunter2@")).start();
    assert_shared(&early, &late, "a:*");

    // Deleting a user voids its tokens as their expiry would, and at a known moment.
    etcd.ctl("--user root:toor user delete proxy");
    etcd.ctl("--user root:toor user add proxy:hunter2");
    etcd.ctl("--user root:toor user grant-role proxy fleet");
    assert_shared(&late, &early, "b:*");
    etcd.restart();
    assert_shared(&early, &late, "c:*");
    assert!(!early.log().contains("hunter2") && !late.log().contains("hunter2"));
}

#[test]
fn a_missing_or_wrong_login_is_refused_by_name() {
    let (etcd, node) = (Etcd::start(), [Redis::start()]);
    require_login(&etcd);
    assert!(over(&node, &etcd.url()).refusal().contains("etcd.user"));
    let refusal = over(&node, &etcd.url().replace("//", "//proxy:swordfish@")).refusal();
    assert!(refusal.contains("authentication failed") && !refusal.contains("swordfish"), "{refusal}");
    assert!(over(&node, &etcd.url().replace("fleet", "other")).yaml(LOGIN).refusal().contains("permission denied"));
}

#[test]
fn etcd_and_the_proxy_verify_each_other_over_tls() {
    let (files, node) = (Certificates::new(), Redis::start());
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| files.path(name));
    let flags = ["--cert-file", &cert, "--key-file", &key, "--client-cert-auth", "--trusted-ca-file", &ca];
    let etcd = Etcd::with("https", &flags);
    let setup = |tls: &str| over(slice::from_ref(&node), &etcd.url()).yaml(&format!("etcd: {{tls: {{{tls}}}}}"));

    let [a, b] = [(); 2].map(|()| setup(&format!("ca: {ca}, cert: {cert}, key: {key}")).start());
    assert_shared(&a, &b, "a:*");
    assert_eq!(b.client().call("PROXY UNCLAMP a:*").int(), 1);
    eventually("the rule is gone", || !has_clamp(&a, "a:*"));
    assert!(setup(&format!("cert: {cert}, key: {key}")).refusal().contains("invalid peer certificate"));
    assert!(setup(&format!("ca: {ca}")).refusal().contains("etcd.tls.cert"));
}
