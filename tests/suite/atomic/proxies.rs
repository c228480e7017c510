//! Proxies that share nothing but their nodes.

use std::time::{Duration, Instant};

use super::{APPLY, PREPARE, Relayed, three_nodes, wait_until_no_records, when_served};
use crate::support::relay::Action;
use crate::support::{Client, Proxy, Redis, eventually};

#[test]
fn another_proxy_settles_the_work_of_one_that_is_frozen_which_then_applies_nothing_late() {
    for (step, expected) in [(PREPARE, [1, 0]), (APPLY, [0, 1])] {
        let nodes = three_nodes();
        let (first, second) =
            (Relayed::over(&nodes, "timeout: 30s"), Proxy::over(nodes.iter().map(Redis::address)).start());
        let (stalled, mut client, mut other) =
            (first.relays[1].on_request(step, Action::Stall), first.proxy.client(), second.client());
        other.call("RPUSH in0 job");
        client.send("LMOVE in0 in1 LEFT LEFT");
        stalled.wait();
        eventually("the first node has done what it can", || nodes[0].client().call("LLEN in0") == expected[0]);
        first.proxy.freeze();
        assert_eq!(other.call("INCR {in1}bystander"), 1);
        let lengths = |client: &mut _| ["LLEN in0", "LLEN in1"].map(|command| when_served(client, command).int());
        assert_eq!(lengths(&mut other), expected);
        assert_eq!(other.call("DEL in0 in1"), 1);
        first.relays[1].resume();
        first.proxy.thaw();
        assert!(!matches!(client.read(), reply if reply == "job" && step == PREPARE));
        assert_eq!(lengths(&mut client), [0, 0]);
        wait_until_no_records(&nodes);
    }
}

#[test]
fn a_move_to_a_node_that_is_paused_is_delivered_once() {
    let nodes = three_nodes();
    let proxies = [(); 2].map(|()| Proxy::over(nodes.iter().map(Redis::address)).yaml("timeout: 300ms").start());
    let mut client = proxies[0].client();
    client.call("RPUSH in0 job");
    nodes[1].freeze();
    assert!(client.call("LMOVE in0 in1 LEFT LEFT").error().is_some());
    nodes[1].thaw();
    wait_until_no_records(&nodes);
    for mut client in proxies.iter().map(Proxy::client) {
        assert_eq!(when_served(&mut client, "LLEN in0").int() + when_served(&mut client, "LLEN in1").int(), 1);
    }
}

#[test]
fn a_proxy_that_was_cut_off_serves_nothing_from_before_out_of_its_cache() {
    let nodes = three_nodes();
    let over = || Proxy::over(nodes.iter().map(Redis::address));
    let (caching, writing) =
        (over().yaml("hotkeys: {cache: ['in*'], cache_threshold: 1, cache_max_age: 60s}").start(), over().start());
    let (mut reader, mut writer) = (caching.client(), writing.client());
    for (round, is_frozen) in [false, true].into_iter().enumerate() {
        writer.ok("MSET in0 old in1 old");
        eventually("it is cached", || {
            let before = nodes[0].calls("get");
            reader.call("GET in0") == "old"
                && reader.is_silent_for(Duration::from_millis(100))
                && nodes[0].calls("get") == before
        });
        is_frozen.then(|| caching.freeze());
        writer.ok(format!("MSET in0 {round} in1 {round}"));
        reader.send("GET in0");
        is_frozen.then(|| caching.thaw());
        assert!(reader.read() != "old");
    }
}

#[test]
fn a_waiter_on_one_proxy_is_woken_through_another() {
    let nodes = three_nodes();
    let proxies = [(); 2].map(|()| Proxy::over(nodes.iter().map(Redis::address)).start());
    let (mut waiter, mut producer) = (proxies[0].client(), proxies[1].client());
    for (wait, expected) in [("BLPOP in0 in1 0", ["in0", "a"]), ("BLPOP {in0}x 0", ["{in0}x", "a"])] {
        waiter.send(wait);
        eventually("it has blocked", || proxies[0].client().counter("blocked_clients") == 1);
        producer.pipeline(["MULTI", &format!("RPUSH {} a", expected[0]), "INCR in2", "EXEC"]);
        assert_eq!(waiter.read().texts(), expected);
    }
}

#[test]
fn every_proxy_counts_every_subscriber_once() {
    let (nodes, oracle) = (three_nodes(), Redis::start());
    let start = || Proxy::over(nodes.iter().map(Redis::address)).start();
    let mut proxies = vec![start(), start()];
    let mut listeners = Vec::new();
    for (index, command) in ["SUBSCRIBE a", "SUBSCRIBE b", "PSUBSCRIBE a*"].repeat(5).into_iter().enumerate() {
        listeners
            .push([proxies[index % 2].client(), oracle.client()].map(|mut client| (client.call(command), client).1));
    }
    proxies.push(start());
    let questions =
        ["PUBSUB NUMSUB a b c", "PUBSUB NUMPAT", "PUBSUB CHANNELS a*", "PUBLISH a x", "MULTI", "PUBLISH b x", "EXEC"];
    let ask = |mut client: Client| Vec::from_iter(questions.map(|question| client.call(question)));
    for proxy in &proxies {
        assert_eq!(ask(proxy.client()), ask(oracle.client()));
    }
    proxies[1].kill();
    listeners = listeners.into_iter().step_by(2).collect();
    eventually("the dead proxy's are gone", || ask(proxies[2].client()) == ask(oracle.client()));
    listeners.clear();
    eventually("nobody is left", || proxies[2].client().call("PUBSUB CHANNELS").items().is_empty());
}

#[test]
fn a_clamp_is_shared_by_demand() {
    let nodes = three_nodes();
    let start = || Proxy::over(nodes.iter().map(Redis::address)).start();
    let mut clients = [start(), start(), start()].map(|proxy| (proxy.client(), proxy));
    clients.iter_mut().for_each(|(client, _)| client.ok("PROXY CLAMP in0 90"));
    let burst =
        |client: &mut Client| client.pipeline(["GET in0"; 200]).iter().filter(|it| it.error().is_none()).count();
    for (busy, share) in [(3, 30), (1, 90), (2, 45)] {
        let mut bursts = Vec::new();
        eventually(&format!("each of {busy} proxies passes {share} in a second"), || {
            bursts.push((Instant::now(), Vec::from_iter(clients[..busy].iter_mut().map(|(client, _)| burst(client)))));
            bursts.retain(|(began, _)| began.elapsed() < Duration::from_secs(1));
            clients[0].0.is_silent_for(Duration::from_millis(50))
                && (0..busy).all(|proxy| bursts.iter().map(|(_, passed)| passed[proxy]).sum::<usize>() == share)
        });
    }
}
