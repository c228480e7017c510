//! A write that timed out never lands after a later one. The relay stands for address translation, too.

use super::rights::restricted;
use crate::support::redis::at_least;
use crate::support::relay::Action;
use crate::support::{Client, Proxy, Redis, Relay, eventually};

/// Has a write time out inside the relay, and returns its client and the id that the node knows its link by.
fn time_out(proxy: &Proxy, relay: &Relay, node: &Redis) -> (Client, i64) {
    time_out_with(proxy, relay, node, || {})
}

fn time_out_with(proxy: &Proxy, relay: &Relay, node: &Redis, before: impl FnOnce()) -> (Client, i64) {
    let mut client = proxy.client();
    eventually("the node is served", || client.call("HSTRLEN marker field") == 0);
    let list = node.client().call("CLIENT LIST").text();
    let link = list.lines().find(|line| line.contains("cmd=hstrlen")).expect(&list);
    before();
    relay.on_request("belated", Action::Stall);
    client.fails("SET key belated", "UNCERTAIN");
    (client, link.split(['=', ' ']).nth(1).unwrap().parse().unwrap())
}

fn is_connected(node: &Redis, id: i64) -> bool {
    !node.client().call(format!("CLIENT LIST ID {id}")).bytes().is_empty()
}

#[test]
fn a_link_that_timed_out_is_killed_behind_address_translation() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("timeout: 500ms").start();
    let (mut client, link) = time_out(&proxy, &relay, &node);
    eventually("the later write is done", || client.call("SET key later") == "OK");
    assert!(!is_connected(&node, link));
    relay.resume();
    assert_eq!(client.call("GET key"), "later");
}

#[test]
fn a_huge_write_that_timed_out_on_a_link_of_its_own_is_killed_before_the_next() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("timeout: 2s").start();
    let mut client = proxy.client();
    eventually("the node is served", || client.call("SET key early") == "OK");
    relay.on_request("belated", Action::Stall);
    client.fails(["SET", "key", &("x".repeat(9 << 20) + "belated")], "UNCERTAIN");
    eventually("the later write is done", || client.call("SET key later") == "OK");
    assert!(node.calls("client|kill") > 0 || !at_least(7, 0));
    relay.resume();
    assert_eq!(client.call("GET key"), "later");
}

#[test]
fn a_link_that_was_open_already_waits_for_the_killing_too() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("workers: 2\ntimeout: 500ms").start();
    // One for each worker, and on other links than the first client's, which speaks RESP2.
    let mut others = [proxy.client().resp3(), proxy.client().resp3()];
    others.iter_mut().for_each(|other| eventually("the node is served", || other.call("SET key early") == "OK"));
    let (mut client, link) = time_out(&proxy, &relay, &node);
    eventually("the later write is done", || others[0].call("SET key later") == "OK");
    assert!(!is_connected(&node, link));
    relay.resume();
    assert_eq!([client.call("GET key"), others[1].call("GET key")], ["later"; 2]);
}

#[test]
fn a_link_that_cannot_do_the_killing_yet_still_delivers_its_replies() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("workers: 1\ntimeout: 30s").start();
    let (mut lost, mut earlier, mut later) = (proxy.client(), proxy.client().resp3(), proxy.client().resp3());
    for client in [&mut lost, &mut earlier] {
        eventually("the node is served", || client.call("SET slow value") == "OK");
    }
    let stalled = relay.on_request("slow", Action::Stall);
    earlier.send("GET slow");
    stalled.wait();
    relay.refuse();
    relay.on_request("belated", Action::CutAfter);
    lost.fails("SET key belated", "UNCERTAIN");
    later.send("SET key later");
    (0..3).for_each(|_| drop(lost.fails("GET key", "NODEDOWN")));
    relay.admit();
    relay.resume();
    assert_eq!([earlier.read(), later.read()], ["value", "OK"]);
}

#[test]
fn a_stranger_who_has_that_links_id_after_a_restart_is_spared() {
    let mut node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("timeout: 500ms").start();
    // Puts the link's id past those that a restart uses up.
    (0..30).for_each(|_| assert_eq!(node.client().call("PING"), "PONG"));
    let (mut client, link) = time_out(&proxy, &relay, &node);
    relay.refuse();
    node.restart();
    let mut strangers = std::iter::repeat_with(|| node.client()).map(|mut it| (it.call("CLIENT ID").int(), it));
    let (id, mut stranger) = strangers.find(|(id, _)| *id >= link).unwrap();
    assert_eq!(id, link);
    relay.admit();
    eventually("the node is served", || client.call("SET key later") == "OK");
    assert_eq!(stranger.call("PING"), "PONG");
}

#[test]
fn without_the_right_to_kill_it_nothing_is_sent_until_that_link_has_ended() {
    let (node, _) = restricted("-@dangerous", &[]);
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([format!("redis://proxy:secret@{}", relay.address())]).yaml("timeout: 500ms").start();
    let (mut client, link) = time_out(&proxy, &relay, &node);
    assert!(client.fails("SET key later", "NODEDOWN").contains("+client|kill"));
    relay.resume();
    eventually("the later write is done", || client.call("SET key later") == "OK");
    assert!(!is_connected(&node, link));
    assert_eq!(client.call("GET key"), "later");
}

#[test]
fn a_node_that_is_busy_takes_no_link_until_the_one_that_timed_out_can_be_killed() {
    let node = Redis::with(&["--lua-time-limit", "10"]);
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("timeout: 500ms").start();
    let mut runner = node.client();
    let (mut client, link) = time_out_with(&proxy, &relay, &node, || runner.send(["EVAL", "while true do end", "0"]));
    eventually("clients are told why", || client.call("SET key later").is_error("BUSY"));
    client.ok("SCRIPT KILL");
    eventually("the later write is done", || client.call("SET key later") == "OK");
    assert!(!is_connected(&node, link));
}
