//! Channels, patterns, shard channels and keyspace notifications.

use crate::support::pair::Twin;
use crate::support::process::raise_file_limit;
use crate::support::redis::at_least;
use crate::support::relay::Action;
use crate::support::wait::MOMENT;
use crate::support::{Client, Fleet, Pair, Proxy, Redis, Relay, Reply, eventually};

/// Sends a command, and agrees on the `count` replies or pushes that it causes.
#[track_caller]
fn confirms(twin: &mut Twin, command: &str, count: usize) {
    twin.send(command);
    for _ in 0..count {
        twin.agree_on_next(command);
    }
}

fn subscriber(fleet: &Fleet, command: &str) -> Client {
    let mut client = fleet.client();
    assert_eq!(client.call(command)[2], 1);
    client
}

#[test]
fn a_client_subscribes_pings_unsubscribes_and_blocks() {
    Pair::in_both_protocols(|pair| {
        confirms(pair, "SUBSCRIBE in0 in1 in2 in0", 4);
        confirms(pair, "PSUBSCRIBE news.*", 1);
        pair.agree_each(["PING", "PING hello"]);
        confirms(pair, "UNSUBSCRIBE in0 never in1", 3);
        confirms(pair, "UNSUBSCRIBE", 1);
        confirms(pair, "PUNSUBSCRIBE", 1);
        confirms(pair, "UNSUBSCRIBE", 1);
        pair.agree_pipelined(["RPUSH in0 job", "BLPOP in0 0", "BLPOP in0 0.01", "PING"]);
    });
}

#[test]
fn confirmations_keep_their_place_in_a_pipeline() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined(["INCR in0", "SUBSCRIBE a", "PING", "UNSUBSCRIBE a", "INCR in1", "SUBSCRIBE a"]);
    });
}

#[test]
fn each_matching_subscription_gets_a_message_once() {
    Pair::in_both_protocols(|pair| {
        let (mut publisher, mut second) = (pair.connect(), pair.connect());
        confirms(pair, "SUBSCRIBE news.art", 1);
        confirms(pair, "PSUBSCRIBE news.*", 1);
        confirms(&mut second, "PSUBSCRIBE news.*", 1);
        assert_eq!(publisher.agree(r#"PUBLISH news.art "a\r\n\x00""#), 3);
        assert_eq!(publisher.agree("PUBLISH weather rain"), 0);
        assert_eq!(publisher.agree("PUBLISH news.end ''"), 2);
        for _ in 0..3 {
            pair.agree_on_next("a message");
        }
        for _ in 0..2 {
            second.agree_on_next("a message");
        }
        pair.agree("PING");
    });
}

#[test]
fn a_subscribed_client_may_run_other_commands_in_resp3_only() {
    let fleet = Fleet::start(3);
    subscriber(&fleet, "SUBSCRIBE news").fails("GET k", "ERR Can't execute 'get': only (P");

    let mut client = fleet.client().resp3();
    client.send("SUBSCRIBE news");
    client.read();
    client.ok("MSET in0 a in1 b");
    client.send("BLPOP in2 0");
    fleet.wait_until_blocked(1);
    let mut other = fleet.client();
    other.call("PUBLISH news while-blocked");
    other.call("RPUSH in2 job");
    let mut received = [client.read().texts(), client.read().texts()];
    received.sort();
    assert_eq!(received, [&["in2", "job"][..], &["message", "news", "while-blocked"]]);
}

#[test]
fn pubsub_reports_the_subscriptions_of_every_client() {
    Pair::in_both_protocols(|pair| {
        let mut subscribers = [(); 4].map(|()| pair.connect());
        for (index, subscriber) in subscribers.iter_mut().enumerate() {
            confirms(subscriber, &format!("SUBSCRIBE all own:{index}"), 2);
            confirms(subscriber, &format!("PSUBSCRIBE {index}*"), 1);
        }
        pair.agree_unordered("PUBSUB CHANNELS");
        pair.agree_unordered("PUBSUB CHANNELS own:[12]");
        pair.agree_each(["PUBSUB NUMSUB all own:1 nobody", "PUBSUB NUMSUB", "PUBSUB NUMPAT", "PUBLISH all hello"]);

        drop(subscribers);
        eventually("the subscriptions are gone", || pair.proxied.call("PUBSUB CHANNELS").items().is_empty());
        assert_eq!(pair.proxied.call("PUBLISH all hello"), 0);
        for mut node in pair.fleet.nodes.iter().map(Redis::client) {
            eventually("the node is unsubscribed", || node.call("PUBLISH all hello") == 0);
        }
    });
}

#[test]
fn shard_channels_are_apart_from_plain_ones_where_the_server_has_them() {
    Pair::in_both_protocols(|pair| {
        if !at_least(7, 0) {
            pair.proxied.fails("SPUBLISH in0 hello", "ERR unknown command");
            return;
        }
        let mut publisher = pair.connect();
        confirms(pair, "SUBSCRIBE in0", 1);
        confirms(pair, "SSUBSCRIBE in0 in1 in2", 3);
        for command in ["SPUBLISH in1 one", "SPUBLISH in2 two", "SPUBLISH in0 zero", "PUBLISH in0 plain"] {
            assert_eq!(publisher.agree(command), 1);
            pair.agree_on_next(command);
        }
        publisher.agree_unordered("PUBSUB SHARDCHANNELS");
        publisher.agree("PUBSUB SHARDNUMSUB in1 nobody");
        confirms(pair, "SUNSUBSCRIBE in1 in2", 2);
        assert_eq!(publisher.agree("SPUBLISH in1 late"), 0);
    });
}

#[test]
fn messages_from_transactions_and_scripts_on_any_node_are_delivered() {
    let fleet = Fleet::start(3);
    let mut publisher = fleet.client();
    for key in ["in0", "in1", "in2"] {
        let mut subscriber = subscriber(&fleet, &format!("SUBSCRIBE {key}"));
        let replies = publisher.pipeline(["MULTI", &format!("SETEX {key} 100 v"), &format!("PUBLISH {key} a"), "EXEC"]);
        assert_eq!(replies[3].texts(), ["OK", "1"]);
        assert_eq!(subscriber.read().texts(), ["message", key, "a"]);
        publisher.call(["EVAL", "return redis.call('PUBLISH', KEYS[1], 'b')", "1", key]);
        assert_eq!(subscriber.read().texts(), ["message", key, "b"]);
    }
}

#[test]
fn one_publishers_messages_keep_their_order_across_channels() {
    let fleet = Fleet::start(3);
    let mut subscriber = subscriber(&fleet, "PSUBSCRIBE in*");
    fleet.client().pipeline((0..600).map(|number| format!("PUBLISH in{} {number}", number % 3)));
    for number in 0..600 {
        assert_eq!(subscriber.read()[3].int(), number);
    }
}

#[test]
fn a_message_waits_for_the_publishers_earlier_writes() {
    let fleet = Fleet::with(3, "timeout: 60s");
    let (mut subscriber, mut publisher) = (subscriber(&fleet, "SUBSCRIBE ready"), fleet.client());
    publisher.ok("SET in2 old");
    fleet.nodes[2].freeze();
    publisher.write("SET in2 new\r\nPUBLISH ready in2\r\n");
    assert!(subscriber.is_silent_for(MOMENT));
    fleet.nodes[2].thaw();
    assert_eq!(subscriber.read()[2], "in2");
    assert_eq!(fleet.client().call("GET in2"), "new");
}

#[test]
fn pubsub_goes_on_without_a_dead_node_and_takes_it_back() {
    let mut fleet = Fleet::start(3);
    let (mut early, mut publisher) = (subscriber(&fleet, "SUBSCRIBE news"), fleet.client());
    fleet.take_down(0);
    let mut late = subscriber(&fleet, "PSUBSCRIBE n*");
    assert_eq!(publisher.call("PUBLISH news during"), 2);
    assert_eq!([early.read()[2].text(), late.read()[3].text()], ["during"; 2]);

    fleet.nodes[0].restart();
    let mut node = fleet.nodes[0].client();
    eventually("it has both subscriptions", || {
        node.call("PUBSUB NUMSUB news")[1] != 0 && node.call("PUBSUB NUMPAT") != 0
    });
    node.call("PUBLISH news after");
    assert_eq!([early.read()[2].text(), late.read()[3].text()], ["after"; 2]);
}

#[test]
fn keyspace_events_come_from_each_keys_owner_and_never_name_the_proxys_keys() {
    let nodes = (0..3).map(|_| Redis::with(&["--notify-keyspace-events", "KEA"])).collect();
    let fleet = Fleet::over(nodes, |setup| setup);
    let mut by_event = subscriber(&fleet, "PSUBSCRIBE __keyevent@0__:*");
    let mut by_key = subscriber(&fleet, "PSUBSCRIBE __keyspace@0__:*");
    let mut client = fleet.client();
    fleet.nodes[0].client().ok("SET {in1}stray v");
    for key in ["in0", "in1", "in2"] {
        client.call(["SADD", key, "member"]);
        assert_eq!(by_event.read().texts()[2..], ["__keyevent@0__:sadd", key]);
        assert_eq!(by_key.read().texts()[2..], [&format!("__keyspace@0__:{key}"), "sadd"]);
    }
    client.call("SUNION in0 in1 in2");
    assert!(by_event.is_silent_for(MOMENT) && by_key.is_silent_for(MOMENT));
}

#[test]
fn five_thousand_subscribers_cost_each_node_a_few_connections() {
    const COUNT: i64 = 5000;
    raise_file_limit();
    let fleet = Fleet::start(3);
    let mut subscribers = Vec::new();
    for _ in 0..COUNT / 100 {
        let mut batch = [(); 100].map(|()| fleet.client());
        batch.iter_mut().for_each(|client| client.send("SUBSCRIBE news"));
        batch.iter_mut().for_each(|client| assert_eq!(client.read()[2], 1));
        subscribers.extend(batch);
    }

    assert_eq!(fleet.client().call("PUBLISH news hello"), COUNT);
    for subscriber in &mut subscribers {
        assert_eq!(subscriber.read()[2], "hello");
    }
    for mut node in fleet.nodes.iter().map(Redis::client) {
        assert!(node.counter("connected_clients") < 20);
    }
}

#[test]
fn no_message_follows_the_reply_that_ends_a_subscription() {
    let fleet = Fleet::with(1, "workers: 1");
    let (mut client, mut publisher) = (fleet.client(), fleet.nodes[0].client());
    for last in ["UNSUBSCRIBE news", "RESET"].repeat(20) {
        client.call("SUBSCRIBE news");
        // The proxy finds the request and the message waiting together.
        fleet.proxy.freeze();
        client.send(last);
        publisher.call("PUBLISH news late");
        fleet.proxy.thaw();
        while matches!(client.read(), Reply::Array(items) if items[0] == "message") {}
        assert_eq!(client.call("ECHO next"), "next");
    }
}

#[test]
fn a_subscriber_that_misses_a_message_is_not_counted_and_is_disconnected() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("timeout: 60s").start();
    let (mut listener, mut publisher) = (proxy.client(), proxy.client());
    listener.call("SUBSCRIBE news");
    let renewal = relay.on_request("subscribe\r\n$4\r\nnews", Action::Stall);
    node.client().call("CLIENT KILL TYPE pubsub");
    renewal.wait();
    assert_eq!(publisher.call("PUBLISH news missed"), 0);
    relay.resume();
    assert_eq!(listener.read_until_closed(), b"", "it has missed a message");
}

#[test]
fn a_subscriber_is_disconnected_when_its_link_falls_silent() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("workers: 1\ntimeout: 1s").start();
    let mut listener = proxy.client();
    eventually("it subscribes", || listener.call("SUBSCRIBE news").error().is_none());
    let swallowed = relay.on_reply("first", Action::Stall);
    eventually("a message is swallowed", || node.client().call("PUBLISH news first") == 1);
    swallowed.wait();
    assert_eq!(listener.read_until_closed(), b"");

    let mut listener = proxy.client();
    eventually("it subscribes again", || listener.call("SUBSCRIBE news").error().is_none());
    node.client().call("PUBLISH news second");
    assert_eq!(listener.read().texts(), ["message", "news", "second"]);
}

#[test]
fn a_burst_that_each_subscriber_could_take_on_one_redis_reaches_them_all() {
    let fleet = Fleet::with(3, "workers: 1");
    let mut readers: Vec<_> = (0..40).map(|channel| subscriber(&fleet, &format!("SUBSCRIBE c{channel}"))).collect();
    let payload = "x".repeat(200_000);
    let messages = (0..400).map(|number| vec!["PUBLISH".to_owned(), format!("c{}", number % 40), payload.clone()]);
    let replies =
        fleet.client().pipeline([vec!["MULTI".to_owned()]].into_iter().chain(messages).chain([vec!["EXEC".into()]]));
    assert_eq!(replies[401].texts(), ["1"; 400]);
    for reader in &mut readers {
        assert!((0..10).all(|_| reader.read()[2].bytes().len() == payload.len()));
    }
}

#[test]
fn each_key_that_expires_during_a_resize_raises_one_event() {
    let notifying = || Redis::with(&["--notify-keyspace-events", "Ex"]);
    let (fleet, spare) = (Fleet::over(vec![notifying()], |setup| setup), notifying());
    let mut listener = subscriber(&fleet, "SUBSCRIBE __keyevent@0__:expired");
    let mut client = fleet.client();
    // Among many keys that last, the old node is slow to notice those that do not. The new one has few, and is quick.
    client.pipeline((0..3000).map(|number| format!("SET {{in0}}lasting:{number} v EX 1000")));
    let mut keys: Vec<_> = (0..3000).map(|number| format!("brief:{number}")).collect();
    client.pipeline(keys.iter().zip(0..).map(|(key, number)| format!("SET {key} v PX {}", 1 + number / 2)));
    client.ok(format!("PROXY ADD {} NAME n1", spare.address()));
    eventually("the change has ended", || *client.call("PROXY STATUS").field("state") == "idle");
    eventually("all have expired", || {
        client.pipeline(keys.iter().map(|key| ["EXISTS", key])).iter().all(|it| *it == 0)
    });

    let mut events = Vec::new();
    while events.len() < keys.len() || !listener.is_silent_for(MOMENT) {
        events.push(listener.read()[2].text());
    }
    events.sort();
    keys.sort();
    assert!(events == keys, "{} events for {} keys", events.len(), keys.len());
}
