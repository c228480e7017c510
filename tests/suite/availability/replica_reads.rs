//! Reads from replicas, for the clients that ask for them.

use super::shard::Shard;
use crate::resize::rig::{Failpoints, UNHURRIED, moving_key};
use crate::support::wait::MOMENT;
use crate::support::{Client, Proxy, Redis, Relay, Reply, eventually};

const ON: &str = "replica_reads: true";

/// A replica that says so: the key `who` is `name` there, until the primary writes it.
fn replica_of(source: &str, name: &str, arguments: &[&str]) -> Redis {
    let (host, port) = source.split_once(':').unwrap();
    let replica = Redis::with(&[&["--replicaof", host, port, "--replica-read-only", "no"], arguments].concat());
    eventually("the replica has synchronised", || replica.client().info("master_link_status").unwrap() == "up");
    replica.client().ok(["SET", "who", name]);
    replica
}

fn primary() -> Redis {
    let primary = Redis::start();
    primary.client().ok("SET who primary");
    primary
}

/// A connection that has sent READONLY, once its reads come from `server`.
#[track_caller]
fn reader(proxy: &Proxy, server: &str) -> Client {
    let mut client = proxy.client();
    client.ok("READONLY");
    wait_for(&mut client, server);
    client
}

#[track_caller]
fn wait_for(client: &mut Client, server: &str) {
    eventually(&format!("reads come from the {server}"), || client.call("GET who").text() == server);
}

fn replicas(proxy: &Proxy, node: usize) -> Vec<Reply> {
    proxy.client().call("PROXY NODES")[node].field("replicas").items().to_vec()
}

#[test]
fn only_a_connection_that_asks_reads_from_a_replica_and_only_if_that_is_allowed() {
    let primary = primary();
    let replica = replica_of(&primary.address(), "replica", &[]);
    let mut proxy = Proxy::over([primary.address()]).start();
    let mut client = reader(&proxy, "primary");
    eventually("the replica is listed", || replicas(&proxy, 0).len() == 1);
    assert!(client.call("PROXY NODES")[0].field("used_memory").int() > 0);
    assert_eq!(client.call("GET who"), "primary");
    assert!(!replica.client().call("CLIENT LIST").text().contains("ringway"));

    proxy.rewrite(ON);
    proxy.client().ok("PROXY RELOAD");
    wait_for(&mut client, "replica");
    assert_eq!(proxy.client().call("GET who"), "primary");
    for leave in ["READWRITE", "RESET"] {
        client.ok("READONLY");
        client.call(leave);
        assert_eq!(client.call("GET who"), "primary");
    }
}

#[test]
fn a_user_with_replica_reads_need_not_ask() {
    let primary = primary();
    let _replica = replica_of(&primary.address(), "replica", &[]);
    let users = "users: [{name: default}, {name: reports, password: secret, replica_reads: true}]";
    let proxy = Proxy::over([primary.address()]).yaml(users).start();
    let mut reports = proxy.client();
    reports.ok("AUTH reports secret");
    wait_for(&mut reports, "replica");
    assert_eq!(reader(&proxy, "primary").call("GET who"), "primary");
    reports.ok("READWRITE");
    assert_eq!(reports.call("GET who"), "primary");
}

#[test]
fn writes_transactions_scripts_cursors_blocking_and_tracking_stay_on_the_primary() {
    let primary = primary();
    let replica = replica_of(&primary.address(), "replica", &[]);
    let proxy = Proxy::over([primary.address()]).yaml(ON).start();
    let mut client = reader(&proxy, "replica");
    assert_eq!(client.call("GETEX who"), "primary");
    assert_eq!(client.pipeline(["MULTI", "GET who", "EXEC"])[2][0], "primary");
    assert_eq!(client.pipeline(["WATCH who", "GET who", "UNWATCH"])[1], "primary");
    assert_eq!(client.call(["EVAL", "return redis.call('GET', KEYS[1])", "1", "who"]), "primary");
    client.pipeline(["SCAN 0", "HSCAN hash 0", "XREAD BLOCK 1 STREAMS stream $"]);
    assert_eq!(["scan", "hscan", "xread"].map(|command| replica.calls(command)), [0; 3]);
    let mut tracking = reader(&proxy, "replica").resp3();
    tracking.ok("CLIENT TRACKING ON");
    assert_eq!(tracking.call("GET who"), "primary");
}

#[test]
fn a_read_across_nodes_uses_each_nodes_replica() {
    let primaries = [Redis::start(), Redis::start()];
    let replica = replica_of(&primaries[1].address(), "replica", &[]);
    let proxy = Proxy::over(primaries.iter().map(Redis::address)).yaml(ON).start();
    let (keys, mut client) = ([0, 1].map(|node| proxy.key_on(node, "key")), proxy.client());
    client.ok("READONLY");
    client.ok(["SET", &keys[0], "primary"]);
    replica.client().ok(["SET", &keys[1], "replica"]);
    eventually("the replica is read", || client.call(["MGET", &keys[0], &keys[1]]).items() == ["primary", "replica"]);
}

#[test]
fn a_pipeline_keeps_its_order_between_a_replica_and_the_primary() {
    let primary = primary();
    let _replica = replica_of(&primary.address(), "replica", &[]);
    let proxy = Proxy::over([primary.address()]).yaml(ON).start();
    let mut client = reader(&proxy, "replica");
    let replies = client.pipeline((0..200).flat_map(|_| ["GET count", "INCR count"]));
    for (count, pair) in (0..).zip(replies.chunks(2)) {
        assert!(pair[0].is_null() || pair[0].int() <= count, "a read saw a later write");
        assert_eq!(pair[1], count + 1);
    }
}

#[test]
fn reads_fall_back_on_the_primary_with_no_error() {
    let primary = primary();
    let mut replica = replica_of(&primary.address(), "replica", &["--replica-serve-stale-data", "no"]);
    let proxy = Proxy::over([primary.address()]).yaml(ON).yaml("timeout: 10m").start();
    let mut client = reader(&proxy, "replica");
    replica.freeze();
    // The read is tried again after the write was received, and must still come before it.
    assert_eq!(
        client.pipeline(["GET who", "GET key", "SET key later"])[..2],
        [Reply::Bulk("primary".into()), Reply::Null]
    );
    replica.thaw();
    wait_for(&mut client, "replica");

    replica.client().ok("ACL SETUSER default -get");
    assert_eq!(client.call("GET who"), "primary");
    replica.client().ok("ACL SETUSER default +get");
    client.fails("LLEN who", "WRONGTYPE");
    replica.kill();
    assert_eq!(client.call("GET who"), "primary");
}

#[test]
fn a_replica_that_lags_is_shown_and_not_read() {
    let primary = primary();
    let replication = Relay::to(&primary.address());
    let replica = replica_of(&replication.address(), "replica", &[]);
    let proxy = Proxy::over([primary.address()]).yaml(ON).start();
    let mut client = reader(&proxy, "replica");
    assert_eq!(*replicas(&proxy, 0)[0].field("address"), replica.address());
    replication.stall();
    client.ok("SET key value");
    wait_for(&mut client, "primary");
    let shown = &replicas(&proxy, 0)[0];
    assert!(shown.field("lag_ms").int() > 0 && shown.field("lag_bytes").int() > 0 && *shown.field("reads") == 0);
    replication.resume();
    wait_for(&mut client, "replica");
    assert_eq!(client.call("GET key"), "value");
}

#[test]
fn the_quickest_replica_is_preferred() {
    let (primary, detour) = (primary(), Relay::to("127.0.0.1:1"));
    let port = detour.address().split_once(':').unwrap().1.to_owned();
    let far = replica_of(&primary.address(), "far", &["--replica-announce-port", &port]);
    detour.retarget(&far.address());
    detour.delay(MOMENT / 2);
    let proxy = Proxy::over([primary.address()]).yaml(ON).start();
    let mut clients = [(); 2].map(|()| reader(&proxy, "far"));
    let _near = replica_of(&primary.address(), "near", &[]);
    eventually("both read from the near one", || clients.iter_mut().all(|client| client.call("GET who") == "near"));
}

#[test]
fn after_a_cut_over_a_moved_key_is_not_read_from_a_replica_that_lacks_it() {
    let (source, target) = (Redis::start(), Redis::start());
    let replication = Relay::to(&target.address());
    let replica = replica_of(&replication.address(), "replica", &[]);
    let points = Failpoints::new();
    let proxy = points.install(Proxy::over([source.address()]).yaml(ON).yaml(UNHURRIED)).start();
    let (mut client, key) = (proxy.client(), moving_key("key"));
    client.ok("READONLY");
    // The change waits for the replica to have the bulk of the copies, but not for the last of them.
    points.arm("caught-up");
    client.ok(format!("PROXY ADD {} NAME n1", target.address()));
    points.wait("caught-up");
    eventually("the replica is probed", || replica.client().call("CLIENT LIST").text().contains("ringway"));
    client.ok(["SET", &key, "value"]);
    replication.stall();
    points.clear("caught-up");
    eventually("the ring has changed", || proxy.node_of(&key) == 1);
    assert_eq!(client.call(["GET", &key]), "value");

    replication.resume();
    eventually("the replica is read", || client.call(["GET", &key]) == "value" && replica.calls("get") > 0);
}

#[test]
fn the_replica_of_a_node_behind_sentinel_is_read() {
    let shard = Shard::start(1);
    let proxy = Proxy::over([shard.url()]).yaml(ON).start();
    let mut client = proxy.client();
    client.ok("READONLY");
    client.ok("SET key value");
    eventually("the replica is read", || client.call("GET key") == "value" && shard.replica.calls("get") > 0);
}
