//! `LOCK.ACQUIRE ... WAIT`.

use std::time::{Duration, Instant};

use crate::support::{Client, Fleet, Reply, eventually};

/// A fleet of one node, on which `held` is locked with the token `first`.
fn locked() -> (Fleet, Client) {
    let fleet = Fleet::start(1);
    let mut holder = fleet.client();
    assert_eq!(holder.call("LOCK.ACQUIRE held 600000 TOKEN first")[0], "first");
    (fleet, holder)
}

/// Writes `commands` on a new connection, and returns it once the node has seen it try twice.
fn waiter(fleet: &Fleet, commands: &str) -> Client {
    let attempts = || fleet.nodes[0].calls("eval") + fleet.nodes[0].calls("evalsha");
    let (before, mut client) = (attempts(), fleet.client());
    client.write(commands);
    eventually("the waiter polls", || attempts() >= before + 2);
    client
}

#[test]
fn a_waiter_gets_the_lock_when_it_is_released_and_its_later_commands_wait_too() {
    let (fleet, mut holder) = locked();
    let mut waiter = waiter(&fleet, "LOCK.ACQUIRE held 600000 WAIT 600000\r\nGET held\r\nSET after 1\r\n");
    assert_eq!(fleet.nodes[0].client().counter("blocked_clients"), 0);
    assert_eq!(holder.call("EXISTS after"), 0);

    assert_eq!(holder.call("LOCK.RELEASE held first"), 1);
    let token = waiter.read()[0].text();
    assert_eq!(waiter.read(), token);
    assert_eq!(waiter.read(), "OK");
}

#[test]
fn a_wait_that_runs_out_is_nil_and_outlasts_the_node_timeout() {
    let fleet = Fleet::with(1, "timeout: 1s");
    let mut client = fleet.client().resp3();
    client.ok("SET held theirs");
    let start = Instant::now();
    client.send("LOCK.ACQUIRE held 1000 WAIT 1200");
    assert_eq!(client.read_wire(), b"_\r\n");
    assert!(start.elapsed() >= Duration::from_millis(1200));
    assert_eq!(client.call("LOCK.ACQUIRE held 1000 WAIT 0"), Reply::Null);
}

#[test]
fn a_waiter_that_disconnects_does_not_get_the_lock() {
    let (fleet, mut holder) = locked();
    drop(waiter(&fleet, "LOCK.ACQUIRE held 600000 WAIT 600000\r\n"));
    eventually("the proxy has noticed", || holder.call("CLIENT LIST").text().lines().count() == 1);
    assert_eq!(holder.call("LOCK.RELEASE held first"), 1);

    // Another wait runs out, which gives a poll that is still alive its turns.
    holder.ok("SET other theirs");
    assert!(holder.call("LOCK.ACQUIRE other 1000 WAIT 300").is_null());
    eventually("the lock is free", || holder.call("EXISTS held") == 0);
}

#[test]
fn a_lock_granted_as_its_waiter_leaves_is_given_back() {
    let fleet = Fleet::with(1, "workers: 1\ntimeout: 60s");
    let (mut observer, mut node) = (fleet.client(), fleet.nodes[0].client());
    observer.ok("SET held theirs");
    let waiter = waiter(&fleet, "LOCK.ACQUIRE held 600000 WAIT 600000\r\n");
    node.pipeline(["MULTI", "DEL held", "CLIENT PAUSE 600000 WRITE", "EXEC"]);
    fleet.wait_until_blocked(1);
    drop(waiter);
    // By its second reply, the one worker has had a whole turn in which to see the waiter go.
    for _ in 0..2 {
        assert_eq!(observer.call("PING"), "PONG");
    }

    node.ok("CLIENT UNPAUSE");
    eventually("the lock was granted", || node.call("EXISTS __ringway:fence") == 1);
    eventually("the lock is free", || node.call("EXISTS held") == 0);
}

#[test]
fn a_waiter_outlives_a_script_flush() {
    let (fleet, _holder) = locked();
    let mut waiter = waiter(&fleet, "LOCK.ACQUIRE held 600000 TOKEN second WAIT 600000\r\n");
    fleet.nodes[0].client().pipeline(["SCRIPT FLUSH", "DEL held"]);
    assert_eq!(waiter.read()[0], "second");
}

#[test]
fn a_wait_ends_at_once_on_a_key_of_the_wrong_type() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    client.call("RPUSH k a");
    client.fails("LOCK.ACQUIRE k 1000 WAIT 600000", "WRONGTYPE");
}

#[test]
fn waiting_inside_a_transaction_is_an_error() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    client.ok("MULTI");
    assert!(client.fails("LOCK.ACQUIRE k 600000 WAIT 100", "ERR").contains("WAIT"));
    client.fails("EXEC", "EXECABORT");
    assert_eq!(client.call("EXISTS k"), 0);
}
