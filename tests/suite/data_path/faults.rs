//! Nodes that die, stall or answer with errors.

use crate::support::relay::Action;
use crate::support::wait::{MOMENT, eventually_some};
use crate::support::{Client, Fleet, Proxy, Redis, Relay, eventually};

fn wait_until_served(client: &mut Client, key: &str) {
    eventually(&format!("{key} is served"), || client.call(["EXISTS", key]).error().is_none());
}

#[test]
fn a_dead_node_fails_only_its_own_keys_and_returns_by_itself() {
    let mut fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.ok("MSET in0 a in1 b in2 c");

    fleet.take_down(1);
    assert!(client.fails("SET in1 astray", "NODEDOWN").contains("n1"));
    assert!(client.fails("MGET in0 in1", "NODEDOWN").contains("n1"));
    assert_eq!(client.call("MGET in0 in2").texts(), ["a", "c"]);
    assert_eq!((fleet.nodes[0].keys(0), fleet.nodes[2].keys(0)), (vec!["in0".into()], vec!["in2".into()]));

    fleet.nodes[1].restart();
    wait_until_served(&mut client, "in1");
    assert!(client.call("GET in1").is_null());
    eventually("PROXY NODES says so", || *client.call("PROXY NODES")[1].field("status") == "up");
}

#[test]
fn a_node_that_dies_under_msets_costs_one_error_for_each() {
    let mut fleet = Fleet::with(3, "timeout: 60s");
    let mut client = fleet.client();
    client.ok("MSET in0 0 in1 0 in2 0");
    fleet.nodes[1].freeze();
    client.write("MSET in0 a in1 a in2 a\r\nINCR {in2}count\r\n".repeat(50));
    let mut healthy = fleet.nodes[2].client();
    eventually("the commands are in flight", || healthy.call("GET {in2}count") == "1");
    fleet.nodes[1].kill();

    for count in 1..=50 {
        let reply = client.read();
        assert!(reply.is_error("NODEDOWN"), "{reply:?}");
        assert_eq!(client.read(), count);
    }
    assert_eq!(client.call("MGET in0 in2").texts(), ["0", "0"]);
}

#[test]
fn a_command_whose_reply_is_lost_is_uncertain_and_not_sent_again() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).start();
    let mut client = proxy.client();
    relay.on_request("INCR", Action::CutAfter);
    assert!(client.fails("INCR count", "UNCERTAIN").contains("n0"));
    wait_until_served(&mut client, "count");
    assert_eq!(client.call("GET count"), "1");
}

#[test]
fn a_reply_that_breaks_off_becomes_one_whole_error() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).start();
    let mut client = proxy.client();
    client.call("SETRANGE big 500000 the-end");
    relay.on_reply("the-end", Action::Cut);
    client.fails("GET big", "UNCERTAIN");
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn a_reply_that_comes_after_its_timeout_is_not_taken_for_another() {
    let fleet = Fleet::with(3, "timeout: 1s");
    let mut client = fleet.client();
    client.ok("MSET in0 late {in0}next next in1 fine");
    fleet.nodes[0].freeze();
    let replies = client.pipeline(["GET in0", "GET in1"]);
    assert!(replies[0].is_error("UNCERTAIN"), "{replies:?}");
    assert_eq!(replies[1], "fine");
    fleet.nodes[0].thaw();
    let served =
        eventually_some("the node serves", || Some(client.call("GET {in0}next")).filter(|r| r.error().is_none()));
    assert_eq!(served, "next");
}

#[test]
fn a_client_stays_in_its_database_across_a_reconnect_with_a_password() {
    let mut node = Redis::with(&["--requirepass", "secret"]);
    let proxy = Proxy::over([format!("redis://:secret@{}", node.address())]).start();
    let mut client = proxy.client();
    client.ok("SELECT 3");
    client.ok("SET before 1");
    node.restart();
    wait_until_served(&mut client, "after");
    client.ok("SET after 1");
    assert_eq!(node.keys(3), ["after"]);
}

#[test]
fn a_read_only_node_fails_a_split_write_with_its_own_text() {
    let fleet = Fleet::start(3);
    fleet.nodes[1].client().ok("CONFIG SET min-replicas-to-write 1");
    let error = fleet.client().fails("DEL in0 in1 in2", "");
    assert!(error.contains("NOREPLICAS Not enough good replicas to write"), "{error}");
}

/// Checks that `client`'s commands go on using the same connection to `node` while `trouble` runs.
fn link_survives(node: &Redis, client: &mut Client, trouble: impl FnOnce(&mut Client, &mut Client)) {
    let mut direct = node.client();
    let mut link = |client: &mut Client| {
        client.call("HSTRLEN marker field");
        let list = direct.call("CLIENT LIST").text();
        list.lines().find(|line| line.contains("cmd=hstrlen")).expect(&list).split(' ').next().map(str::to_owned)
    };
    let before = link(client);
    trouble(client, &mut node.client());
    assert_eq!(link(client), before);
}

#[test]
fn an_out_of_memory_error_is_passed_on() {
    let fleet = Fleet::start(1);
    link_survives(&fleet.nodes[0], &mut fleet.client(), |client, node| {
        node.ok("CONFIG SET maxmemory 1");
        client.fails("SET k v", "OOM");
        node.ok("CONFIG SET maxmemory 0");
    });
}

#[test]
fn a_busy_error_is_passed_on() {
    let fleet = Fleet::over(vec![Redis::with(&["--lua-time-limit", "10"])], |setup| setup);
    link_survives(&fleet.nodes[0], &mut fleet.client(), |client, node| {
        let mut spinner = fleet.nodes[0].client();
        spinner.send("EVAL 'while true do end' 0");
        eventually("the node is busy", || client.call("GET k").is_error("BUSY"));
        node.ok("SCRIPT KILL");
        spinner.read();
    });
}

#[test]
fn a_loading_error_is_passed_on() {
    // A loading node answers once for every 2 MB that it has read.
    let slow_load = ["--key-load-delay", "5000", "--rdbcompression", "no"];
    let fleet = Fleet::over(vec![Redis::with(&slow_load)], |setup| setup);
    link_survives(&fleet.nodes[0], &mut fleet.client(), |client, node| {
        node.ok("DEBUG POPULATE 300 key 100000");
        node.send("DEBUG RELOAD");
        eventually("the node is loading", || client.call("GET k").is_error("LOADING"));
        assert_eq!(node.read(), "OK");
    });
}

#[test]
fn a_link_that_a_node_closed_while_idle_costs_no_error() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    for count in 1..=3 {
        assert_eq!(client.call("INCR count"), count);
        fleet.nodes[0].client().call("CLIENT KILL TYPE normal");
        assert!(client.is_silent_for(MOMENT * 4));
    }
}

#[test]
fn a_bulk_over_a_nodes_limit_does_not_break_the_shared_link() {
    let fleet = Fleet::over(vec![Redis::with(&["--proto-max-bulk-len", "1mb"])], |setup| setup.yaml("workers: 1"));
    link_survives(&fleet.nodes[0], &mut fleet.client(), |_, _| {
        let reply = fleet.client().try_call(["SET", "big", &"x".repeat(1_100_000)]);
        assert!(reply.as_ref().ok().is_none_or(|reply| reply.is_error("ERR")), "{reply:?}");
    });
}
