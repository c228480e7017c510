//! Finding a node's primary when Sentinels differ, hang, refuse or are gone.

use super::shard::{self, Shard, monitor, wait_until_served_by};
use crate::support::relay::Action;
use crate::support::{Port, Proxy, Redis, Relay, eventually};

/// A Sentinel that names `primary`, and that the others do not correct: they would meet it through the primary.
fn believer(primary: &Redis, epoch: u64) -> Redis {
    Redis::sentinel(&monitor(primary, epoch))
}

fn proxy_behind(sentinels: &[Redis]) -> Proxy {
    Proxy::over([shard::url(sentinels.iter().map(Redis::address))]).start()
}

#[test]
fn the_sentinel_with_the_highest_epoch_is_believed_even_after_it_has_gone() {
    let (old, new) = (Redis::start(), Redis::start());
    let mut sentinels = [believer(&old, 1), believer(&new, 2)];
    let stale = Relay::to(&sentinels[0].address());
    let proxy = Proxy::over([shard::url([stale.address(), sentinels[1].address()])]).start();
    wait_until_served_by(&new, &mut proxy.client(), "key");

    sentinels[1].kill();
    let polls = stale.on_request("GET-MASTER-ADDR-BY-NAME", Action::Count);
    eventually("the stale Sentinel is asked twice more", || polls.hits() >= 2);
    proxy.client().ok("SET key later");
    assert_eq!(new.client().call("GET key"), "later");
}

#[test]
fn a_sentinel_that_is_down_or_frozen_does_not_stand_in_the_way() {
    let (primary, dead) = (Redis::start(), Port::reserve());
    let sentinels = [believer(&primary, 0), believer(&primary, 0)];
    sentinels[0].freeze();
    let url = shard::url([dead.address()].into_iter().chain(sentinels.iter().map(Redis::address)));
    Proxy::over([url]).yaml("timeout: 60s").start().client().ok("SET key value");
}

#[test]
fn new_links_are_opened_while_every_sentinel_is_down() {
    let primary = Redis::start();
    let mut sentinels = [believer(&primary, 0)];
    let proxy = proxy_behind(&sentinels);
    proxy.client().ok("SET key value");
    sentinels[0].kill();
    proxy.wait_for_line("a failover would go unnoticed");
    primary.client().call("CLIENT KILL TYPE normal");
    let mut client = proxy.client();
    client.ok("SELECT 3");
    client.ok("SET key value");
}

#[test]
fn a_blocked_pop_whose_reply_is_lost_without_a_failover_is_not_sent_again() {
    let primary = Redis::start();
    let relay = Relay::to(&primary.address());
    let config = format!("sentinel monitor shard {} 1", relay.address().replace(':', " "));
    let sentinels = [Redis::sentinel(&config)];
    let proxy = proxy_behind(&sentinels);
    let mut client = proxy.client();
    client.send("BLPOP jobs 0");
    eventually("the client is blocked", || primary.client().counter("blocked_clients") == 1);
    relay.on_reply("the-first-job", Action::Cut);
    primary.client().call("RPUSH jobs the-first-job the-second-job");
    assert!(client.read().is_error("UNCERTAIN"));
}

#[test]
fn a_node_is_down_until_a_sentinel_knows_it() {
    let (primary, sentinels) = (Redis::start(), [Redis::sentinel("")]);
    let proxy = proxy_behind(&sentinels);
    let mut client = proxy.client();
    let error = client.fails("GET key", "NODEDOWN");
    assert!(error.contains(&sentinels[0].address()) && error.contains("No such master"), "{error}");
    sentinels[0].client().ok(format!("SENTINEL MONITOR shard 127.0.0.1 {} 1", primary.port()));
    wait_until_served_by(&primary, &mut client, "key");
}

#[test]
fn sentinels_that_were_set_up_afresh_are_followed_though_their_epoch_is_lower() {
    let (old, new) = (Redis::start(), Redis::start());
    let sentinels = [believer(&old, 5)];
    let proxy = proxy_behind(&sentinels);
    wait_until_served_by(&old, &mut proxy.client(), "key");
    sentinels[0].client().ok("SENTINEL REMOVE shard");
    sentinels[0].client().ok(format!("SENTINEL MONITOR shard 127.0.0.1 {} 1", new.port()));
    wait_until_served_by(&new, &mut proxy.client(), "key");
}

#[test]
fn a_server_that_sentinel_names_is_not_used_while_it_is_a_replica() {
    let (primary, elsewhere) = (Redis::start(), Port::reserve());
    let sentinels = [believer(&primary, 0)];
    let proxy = proxy_behind(&sentinels);
    let mut client = proxy.client();
    client.ok("SET key value");
    primary.client().ok(format!("REPLICAOF 127.0.0.1 {elsewhere}"));
    eventually("the node is down", || client.call("GET key").is_error("NODEDOWN"));
    primary.client().ok("REPLICAOF NO ONE");
    eventually("the node is up", || client.call("GET key") == "value");
}

#[test]
fn a_switch_is_found_by_polling_where_the_sentinel_allows_no_subscription() {
    let shard = Shard::with(1, "user watcher on >hunter2 +@all -subscribe");
    let proxy = Proxy::over([format!("{}?sentinel_user=watcher&sentinel_password=hunter2", shard.url())]).start();
    let mut client = proxy.client();
    client.ok("SET key value");
    shard.fail_over();
    wait_until_served_by(&shard.replica, &mut client, "key");
    assert!(!shard.sentinels[0].client().call("ACL LOG").items().is_empty());
    assert!(!proxy.log().contains("hunter2"));
}

#[test]
fn the_sentinels_and_the_primary_have_a_password_each() {
    let primary = Redis::with(&["--requirepass", "inner"]);
    let sentinel =
        Redis::sentinel(&format!("{}\nsentinel auth-pass shard inner\nrequirepass outer", monitor(&primary, 0)));
    let url = format!("redis+sentinel://:inner@{}/shard?sentinel_password=outer", sentinel.address());
    Proxy::over([url]).start().client().ok("SET key value");
}
