//! A new process listens beside the old one while that drains.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;

use tempfile::TempDir;

use super::etcd::Etcd;
use super::group::over;
use crate::resize::rig::{UNHURRIED, change, moving_key, settle};
use crate::support::relay::Action;
use crate::support::{Client, Port, Redis, Relay, Signal, eventually};

/// Lets a thread end even when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn is_replaced_without_a_refusal(state: &str) {
    let (nodes, port, http) = ([Redis::start(), Redis::start()], Port::reserve(), Port::reserve());
    let yaml = format!("listen: {}\nhttp: {}\nreuse_port: true\n{UNHURRIED}", port.address(), http.address());
    let start = || over(&nodes[..1], state).yaml(&yaml).start();
    let mut old = start();
    let mut slow = old.client();
    slow.send("BLPOP jobs 0");
    eventually("the client is blocked", || nodes[0].client().counter("blocked_clients") == 1);

    let (stop, served) = (AtomicBool::new(false), AtomicI64::new(0));
    let new = thread::scope(|scope| {
        let _stop = Stop(&stop);
        let caller = scope.spawn(|| {
            while !stop.load(SeqCst) {
                assert_eq!(Client::connect(&port.address()).call("INCR calls").int(), served.fetch_add(1, SeqCst) + 1);
            }
        });
        let advance = || {
            let goal = served.load(SeqCst) + 50;
            eventually("connections are served", || caller.is_finished() || served.load(SeqCst) > goal);
        };
        advance();
        let new = start();
        advance();
        old.signal(Signal::TERM);
        advance();
        nodes[0].client().call("RPUSH jobs job");
        assert!(old.wait().success());
        advance();
        new
    });
    // A client that was blocked either got the element or left it where it was.
    let popped = slow.try_read().is_ok_and(|reply| !reply.is_null() && reply.error().is_none());
    assert_eq!(new.client().call("LLEN jobs").int(), i64::from(!popped));

    eventually("the new process is alone", || new.client().call("PROXY PEERS").items().len() == 1);
    change(&mut new.client(), &format!("PROXY ADD {} NAME n1", nodes[1].address()));
}

#[test]
fn a_proxy_with_a_state_file_is_replaced_without_a_refused_connection() {
    let directory = TempDir::new().unwrap();
    is_replaced_without_a_refusal(directory.path().join("ringway.state").to_str().unwrap());
}

#[test]
fn a_proxy_on_etcd_is_replaced_without_a_refused_connection() {
    is_replaced_without_a_refusal(&Etcd::start().url());
}

#[test]
fn a_successor_kills_the_links_on_which_its_predecessor_was_copying() {
    let (nodes, directory) = ([Redis::start(), Redis::start()], TempDir::new().unwrap());
    let (state, yaml) = (directory.path().join("ringway.state"), format!("reuse_port: true\n{UNHURRIED}"));
    let start = || over(&nodes[..1], state.to_str().unwrap()).yaml(&yaml).start();
    let (mut old, key, relay) = (start(), moving_key("deleted"), Relay::to(&nodes[1].address()));
    old.client().ok(["SET", &key, "v"]);
    let restore = relay.on_request(&key, Action::Stall);
    old.client().ok(format!("PROXY ADD {} NAME n1", relay.address()));
    restore.wait();

    let new = start();
    assert_eq!(new.client().call(["DEL", &key]), 1);
    old.kill();
    assert_eq!(*settle(&mut new.client()).field("outcome"), "committed");
    relay.resume();
    eventually("the copy's links are gone", || !nodes[1].client().call("CLIENT LIST").text().contains("-resize"));
    assert_eq!(new.client().call(["EXISTS", &key]), 0);
}
