//! A node behind Sentinel keeps its name and its keys when another server becomes its primary.

use super::shard::{Shard, wait_until_served_by};
use crate::resize::history::History;
use crate::resize::rig::{Failpoints, UNHURRIED, change, settle};
use crate::support::{Client, Proxy, Redis, Relay, eventually};

fn proxy_over(shard: &Shard, yaml: &str) -> Proxy {
    Proxy::over([shard.url()]).yaml(yaml).start()
}

/// Fails over, and waits until the proxy has followed.
fn follow(shard: &Shard, proxy: &Proxy) {
    shard.fail_over();
    proxy.wait_for_line("has failed over");
    wait_until_served_by(&shard.replica, &mut proxy.client(), "probe");
}

fn links_on(server: &Redis) -> usize {
    server.client().call("CLIENT LIST").text().matches("name=ringway-").count()
}

#[test]
fn a_killed_primarys_keys_come_back_and_other_keys_see_no_error() {
    let (mut shard, plain) = (Shard::self_healing(), Redis::start());
    let proxy = Proxy::over([shard.url(), plain.address()]).start();
    let (affected, unaffected, kept) = (proxy.key_on(0, "key"), proxy.key_on(1, "key"), proxy.key_on(0, "kept"));
    let mut client = proxy.client();
    client.ok(["SET", &kept, "value"]);
    shard.sync();

    shard.primary.kill();
    let mut count = 0;
    eventually("the keys are served again", || {
        let replies = client.pipeline([["INCR", &affected], ["INCR", &unaffected]].repeat(50));
        for pair in replies.chunks(2) {
            count += 1;
            assert_eq!(pair[1].int(), count);
            assert!(pair[0].error().is_none() || pair[0].is_error("NODEDOWN") || pair[0].is_error("UNCERTAIN"));
        }
        replies.iter().all(|reply| reply.error().is_none())
    });
    assert_eq!(client.call(["GET", &kept]), "value");
    assert_eq!((proxy.node_of(&kept), client.call("PROXY STATUS").field("epoch").int()), (0, 1));
}

#[test]
fn a_frozen_primary_is_left_without_waiting_for_a_timeout() {
    let shard = Shard::self_healing();
    let proxy = proxy_over(&shard, "timeout: 600s");
    let mut client = proxy.client();
    client.ok("SET key value");
    shard.sync();
    shard.primary.freeze();
    client.fails("INCR counter", "UNCERTAIN");
    assert_eq!(client.call("GET key"), "value");
}

#[test]
fn nothing_more_is_sent_to_an_old_primary_that_is_still_up() {
    let shard = Shard::start(1);
    let proxy = proxy_over(&shard, "hotkeys: {cache: [\"key\"]}");
    let (mut subscriber, mut watcher) = (proxy.client(), proxy.client());
    subscriber.call("SUBSCRIBE news");
    watcher.ok("WATCH key");
    let mut clients = Vec::from_iter((0..4).map(|_| proxy.client()));
    clients.iter_mut().for_each(|client| client.ok("SET key before"));

    shard.fail_over();
    proxy.wait_for_line("has failed over");
    // Or it would close the old primary's connections itself, some seconds later.
    shard.sentinels[0].freeze();
    eventually("the old primary has no links", || links_on(&shard.primary) == 0);
    clients.iter_mut().for_each(|client| client.ok("SET key after"));
    assert_eq!(shard.primary.client().call("GET key"), "before");
    assert_eq!(shard.replica.client().call("GET key"), "after");

    let outcome = watcher.pipeline(["MULTI", "SET key stale", "EXEC"]).remove(2);
    assert!(outcome.is_null() || outcome.error().is_some(), "{outcome:?}");
    assert_eq!(watcher.call("GET key"), "after");
}

#[test]
fn blocked_clients_go_on_waiting_at_the_new_primary() {
    let mut shard = Shard::start(1);
    let proxy = proxy_over(&shard, "");
    let (mut popper, mut reader) = (proxy.client(), proxy.client());
    popper.send("BLPOP jobs 0");
    reader.send("XREAD BLOCK 0 STREAMS events $");
    eventually("both are blocked", || shard.primary.client().counter("blocked_clients") == 2);
    shard.primary.kill();
    shard.promote();
    wait_until_served_by(&shard.replica, &mut proxy.client(), "probe");

    proxy.client().call("XADD events 1-1 field value");
    assert_eq!(reader.read()[0][1][0][0], "1-1");
    proxy.client().call("RPUSH jobs job");
    assert_eq!(popper.read().texts(), ["jobs", "job"]);
}

#[test]
fn subscribers_hear_from_the_new_primary() {
    let shard = Shard::start(1);
    let proxy = proxy_over(&shard, "");
    let mut subscriber = proxy.client();
    subscriber.call("SUBSCRIBE news");
    subscriber.call("PSUBSCRIBE weather:*");
    follow(&shard, &proxy);
    let mut publisher = proxy.client();
    for (channel, heard) in [("news", "message"), ("weather:today", "pmessage")] {
        eventually("the subscription is renewed", || publisher.call(["PUBLISH", channel, "hello"]).int() == 1);
        assert_eq!(subscriber.read()[0], heard);
    }
}

#[test]
fn scripts_run_on_a_new_primary_that_never_had_them() {
    let shard = Shard::start(1);
    let proxy = proxy_over(&shard, "");
    let mut client = proxy.client();
    let sha = client.call(["SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])"]).text();
    assert_eq!(client.call(["EVALSHA", &sha, "1", "counter"]).int(), 1);
    let fence = client.call("LOCK.ACQUIRE lock 600000 TOKEN mine")[1].int();
    shard.sync();
    shard.replica.client().ok("SCRIPT FLUSH");
    follow(&shard, &proxy);

    let replies = client.pipeline([format!("EVALSHA {sha} 1 counter"), "GET counter".into()]);
    assert!(replies[0].int() == 2 && replies[1] == "2", "{replies:?}");
    assert!(client.call("LOCK.ACQUIRE lock 600000 TOKEN rival").is_null());
    assert_eq!(client.call("LOCK.RELEASE lock mine").int(), 1);
    assert!(client.call("LOCK.ACQUIRE lock 600000")[1].int() > fence);
}

/// Reads `key` until a read no longer reaches `server`.
fn wait_until_cached(client: &mut Client, server: &Redis, key: &str) {
    eventually("the key is cached", || {
        client.pipeline(vec![["GET", key]; 500]);
        let reads = server.calls("get");
        client.call(["GET", key]);
        server.calls("get") == reads
    });
}

#[test]
fn the_cache_is_emptied_and_then_follows_the_new_primary() {
    let shard = Shard::start(1);
    let proxy = proxy_over(&shard, "hotkeys: {cache: [\"config\"]}");
    let mut client = proxy.client();
    client.ok("SET config first");
    wait_until_cached(&mut client, &shard.primary, "config");
    follow(&shard, &proxy);
    shard.sentinels[0].freeze();
    for value in ["second", "third"] {
        shard.replica.client().ok(["SET", "config", value]);
        eventually("the change is seen", || client.call("GET config") == value);
        wait_until_cached(&mut client, &shard.replica, "config");
    }
}

#[test]
fn a_node_behind_sentinel_can_be_added_and_is_still_followed_after_a_restart() {
    let (shard, plain) = (Shard::start(1), Redis::start());
    let mut proxy = Proxy::over([plain.address()]).yaml(UNHURRIED).start();
    let history = History::start(&[proxy.address()]);
    change(&mut proxy.client(), &format!("PROXY ADD {} NAME n1", shard.url()));
    history.finish(&proxy.address());
    assert!(!shard.primary.keys(0).is_empty());

    proxy.restart();
    shard.fail_over();
    wait_until_served_by(&shard.replica, &mut proxy.client(), &proxy.key_on(1, "key"));
}

/// Adds a second node while the shard, which is the source or else the target, fails over at `step`.
fn fails_over_during_a_change(is_source: bool, step: &str, kill: bool) {
    let (mut shard, plain, points) = (Shard::start(1), Redis::start(), Failpoints::new());
    let [first, second] = if is_source { [shard.url(), plain.address()] } else { [plain.address(), shard.url()] };
    let proxy = points.install(Proxy::over([first]).yaml("resize: {hold_budget: 60s}")).start();
    let (mut client, keys) = (proxy.client(), Vec::from_iter((0..200).map(|number| format!("key:{number}"))));
    client.pipeline(keys.iter().map(|key| ["SET", key, "1"]));
    points.arm(step);
    client.ok(format!("PROXY ADD {second} NAME n1"));
    points.wait(step);

    shard.fail_over();
    if kill {
        shard.primary.kill();
    }
    proxy.wait_for_line("has failed over");
    eventually("the keys are served", || client.call("DBSIZE").error().is_none());
    assert!(client.pipeline(keys.iter().map(|key| ["INCR", key])).iter().all(|reply| reply.int() == 2));
    points.clear(step);
    let status = settle(&mut client);
    assert_eq!(*status.field("outcome"), "committed", "{status:?}");
    assert!(client.pipeline(keys.iter().map(|key| ["GET", key])).iter().all(|reply| *reply == "2"));
    assert_eq!(shard.replica.keys(0).len() + plain.keys(0).len(), keys.len(), "{status:?}");
}

#[test]
fn a_source_that_dies_during_the_copy_loses_nothing_that_its_replica_had() {
    fails_over_during_a_change(true, "scanned", true);
}

#[test]
fn a_source_whose_old_primary_stays_up_is_copied_again_from_the_new_one() {
    fails_over_during_a_change(true, "caught-up", false);
}

#[test]
fn a_target_whose_old_primary_stays_up_is_filled_again() {
    fails_over_during_a_change(false, "caught-up", false);
}

#[test]
fn a_target_that_dies_after_the_cut_over_loses_nothing_that_its_replica_had() {
    fails_over_during_a_change(false, "released", true);
}

#[test]
fn a_change_waits_for_the_replica_of_its_target() {
    let (source, target) = (Redis::start(), Redis::start());
    let replication = Relay::to(&target.address());
    let replica = Redis::start();
    replica.client().ok(format!("REPLICAOF {}", replication.address().replace(':', " ")));
    eventually("the replica is in step", || target.client().info("slave0").is_some_and(|it| it.contains("online")));
    let proxy = Proxy::over([source.address()]).yaml(UNHURRIED).start();
    let mut client = proxy.client();
    client.pipeline((0..100).map(|number| format!("SET key:{number} value")));

    replication.stall();
    client.ok(format!("PROXY ADD {} NAME n1", target.address()));
    eventually("the status says what the change waits for", || {
        let status = client.call("PROXY STATUS");
        assert_eq!(status.field("epoch").int(), 1);
        !status.field("error").is_null() && status.field("error").text().contains("replicas")
    });
    replication.resume();
    assert_eq!(*settle(&mut client).field("outcome"), "committed");
    assert_eq!(replica.keys(0).len() + source.keys(0).len(), 100);
}
