//! Nodes that fail under load, a host that runs short, and clients that leave halfway.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;
use std::{fs, thread};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{MB, assert_served, wait_until_served};
use crate::support::relay::Action;
use crate::support::wait::MOMENT;
use crate::support::{Client, Fleet, PATIENCE, Proxy, Redis, Relay, Reply, eventually};

/// What the clients have been told about node 1 so far.
#[derive(Default)]
struct Load {
    done: AtomicUsize,
    not_run: AtomicUsize,
    stop: AtomicBool,
}

impl Load {
    /// Appends a new number to a list on each node, over and over, and returns the replies from node 1.
    fn run(&self, mut client: Client, name: usize) -> Vec<Reply> {
        let (mut replies, deadline) = (Vec::new(), Instant::now() + 2 * PATIENCE);
        while !self.stop.load(SeqCst) && Instant::now() < deadline {
            let numbers = replies.len()..replies.len() + 4;
            let push = |number| (0..3).map(move |node| format!("RPUSH {{in{node}}}{name} {number}"));
            for round in client.pipeline(numbers.flat_map(push)).chunks(3) {
                let length = replies.len() as i64 + 1;
                assert!(round[0] == length && round[2] == length, "a healthy node's key saw {round:?}");
                self.done.fetch_add(round[1].error().is_none().into(), SeqCst);
                self.not_run.fetch_add(round[1].is_error("NODEDOWN").into(), SeqCst);
                replies.push(round[1].clone());
            }
        }
        replies
    }

    fn wait_for_service(&self) {
        let before = self.done.load(SeqCst);
        eventually("the node serves", || self.done.load(SeqCst) > before + 100);
    }

    fn wait_for_refusals(&self) {
        let before = self.not_run.load(SeqCst);
        eventually("its keys fail fast", || self.not_run.load(SeqCst) > before + 100);
    }
}

/// Runs `trouble` under load, and then holds each reply against what node 1 has stored.
fn under_load(proxy: &Proxy, nodes: &mut [Redis], trouble: impl FnOnce(&mut Redis, &Load)) {
    let load = &Load::default();
    let histories: Vec<_> = thread::scope(|scope| {
        let spawn = |(name, client)| scope.spawn(move || load.run(client, name));
        let clients: Vec<_> = (0..4).map(|name| (name, proxy.client())).map(spawn).collect();
        load.wait_for_service();
        trouble(&mut nodes[1], load);
        load.wait_for_service();
        load.stop.store(true, SeqCst);
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });
    for (name, replies) in histories.iter().enumerate() {
        let stored = nodes[1].client().call(format!("LRANGE {{in1}}{name} 0 -1"));
        let stored: Vec<_> = stored.items().iter().map(|number| number.int() as usize).collect();
        assert!(stored.is_sorted_by(|earlier, later| earlier < later), "a command ran twice or out of order");
        for (number, reply) in replies.iter().enumerate().filter(|(_, reply)| !reply.is_error("UNCERTAIN")) {
            let ran = stored.binary_search(&number).is_ok();
            let refused = reply.is_error("NODEDOWN") || reply.is_error("LOADING");
            assert!(if ran { reply.error().is_none() } else { refused }, "{number}: {reply:?}");
        }
    }
}

#[test]
fn a_node_killed_under_load_makes_no_reply_untrue() {
    // It logs each write before it replies, so the log shows what ran.
    let nodes = vec![Redis::start(), Redis::with(&["--appendonly", "yes", "--appendfsync", "no"]), Redis::start()];
    let mut fleet = Fleet::over(nodes, |setup| setup.yaml("timeout: 60s"));
    under_load(&fleet.proxy, &mut fleet.nodes, |node, load| {
        node.kill();
        load.wait_for_refusals();
        node.restart();
    });
}

#[test]
fn a_node_frozen_under_load_makes_no_reply_untrue() {
    let mut fleet = Fleet::with(3, "timeout: 2s");
    under_load(&fleet.proxy, &mut fleet.nodes, |node, load| {
        node.freeze();
        load.wait_for_refusals();
        node.thaw();
    });
}

#[test]
fn links_cut_again_and_again_under_load_make_no_reply_untrue() {
    let mut nodes = [Redis::start(), Redis::start(), Redis::start()];
    let relay = Relay::to(&nodes[1].address());
    let proxy = Proxy::over([nodes[0].address(), relay.address(), nodes[2].address()]).yaml("timeout: 60s").start();
    under_load(&proxy, &mut nodes, |_, load| {
        for action in [Action::Cut, Action::CutAfter].repeat(5) {
            relay.on_request("RPUSH", action).wait();
            load.wait_for_service();
        }
    });
}

#[test]
fn a_link_that_timed_out_is_killed_on_the_node_before_its_successor_is_used() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let proxy = Proxy::over([relay.address()]).yaml("timeout: 1s").start();
    let mut client = proxy.client();
    assert_served(&mut client);
    let kills = relay.on_request("KILL", Action::Count);
    relay.on_request("earlier", Action::Stall);
    client.fails("SET k earlier", "UNCERTAIN");
    eventually("the next write succeeds", || client.call("SET k later") == "OK");
    assert!(kills.hits() > 0);
}

#[test]
fn a_proxy_starts_while_a_node_is_dead_or_frozen_and_takes_it_in_later() {
    let mut nodes = vec![Redis::start(), Redis::start(), Redis::start()];
    nodes[1].kill();
    nodes[2].freeze();
    let mut fleet = Fleet::over(nodes, |setup| setup.yaml("timeout: 1s"));
    let mut client = fleet.client();
    assert_served(&mut client);
    assert!(client.fails("SET in1 lost", "NODEDOWN").contains("n1"));
    assert!(client.fails("SET in2 lost", "NODEDOWN").contains("n2"));

    fleet.nodes[1].restart();
    fleet.nodes[2].thaw();
    wait_until_served(&mut client, "in1");
    wait_until_served(&mut client, "in2");
    assert_eq!(client.call("EXISTS in1 in2"), 0);
}

#[test]
fn a_dead_node_is_noticed_without_traffic_and_logged_once() {
    let mut fleet = Fleet::start(1);
    fleet.nodes[0].kill();
    fleet.proxy.wait_for_line("node is down");
    let mut client = fleet.client();
    (0..200).for_each(|_| drop(client.fails("GET k", "NODEDOWN")));
    fleet.nodes[0].restart();
    fleet.proxy.wait_for_line("node is up");
    assert_eq!(fleet.proxy.log().matches("node is down").count(), 1);
}

#[test]
fn commands_for_a_node_that_is_down_open_no_connections_to_it() {
    let fleet = Fleet::start(1);
    let (mut node, mut client) = (fleet.nodes[0].client(), fleet.client());
    node.ok("CONFIG SET requirepass changed");
    node.call("CLIENT KILL TYPE normal");
    fleet.proxy.wait_for_line("node is down");
    let before = node.counter("total_connections_received");
    let replies = client.pipeline(["GET k"; 2000]);
    assert!(replies.iter().all(|reply| reply.is_error("NODEDOWN")));
    assert!(node.counter("total_connections_received") < before + 100);
}

#[test]
fn a_node_named_by_host_is_found_again_after_a_restart() {
    let mut node = Redis::start();
    let proxy = Proxy::over([format!("localhost:{}", node.port())]).start();
    let mut client = proxy.client();
    assert_served(&mut client);
    node.restart();
    wait_until_served(&mut client, "k");
}

#[test]
fn sockets_on_both_sides_have_keep_alive() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    assert_served(&mut client);
    // The columns are the local address, the remote one, the state, the queues and the timer, where 2 is keep-alive.
    let probes = |column: usize, port: u16| {
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>());
        let open: Vec<_> =
            rows.filter(|row| row[column].ends_with(&format!(":{port:04X}")) && row[2] == "01").collect();
        !open.is_empty() && open.iter().all(|row| row[4].starts_with("02"))
    };
    eventually("keep-alive timers run", || probes(0, fleet.proxy.port()) && probes(1, fleet.nodes[0].port()));
}

fn limit_open_files(proxy: &Proxy, count: usize) {
    let limit = Rlimit { current: Some(count as u64), maximum: Some(count as u64) };
    prlimit(Pid::from_raw(proxy.id() as i32), Resource::Nofile, limit).unwrap();
}

#[test]
fn out_of_file_descriptors_old_clients_are_served_and_new_ones_wait_their_turn() {
    let fleet = Fleet::with(1, "workers: 1");
    let mut client = fleet.client();
    assert_served(&mut client);
    limit_open_files(&fleet.proxy, 40);
    let crowd: Vec<_> = (0..60).map(|_| fleet.client()).collect();
    fleet.proxy.wait_for_line("cannot accept a client");
    let mut late = fleet.client();
    late.send("PING");
    assert!(late.is_silent_for(MOMENT));
    assert_served(&mut client);

    drop(crowd);
    assert_eq!(late.read(), "PONG");
    assert_eq!(fleet.proxy.log().matches("cannot accept a client").count(), 1);
}

#[test]
fn clients_are_turned_away_before_they_take_the_descriptors_that_links_need() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    limit_open_files(&fleet.proxy, 200);
    client.ok("PROXY RELOAD");
    let mut crowd = Vec::new();
    let refusal = (0..200).find_map(|_| {
        crowd.push(fleet.client());
        crowd.last_mut()?.call("PING").error().map(str::to_owned)
    });
    assert_eq!(refusal.as_deref(), Some("ERR max number of clients reached"));
    client.ok("MSET in0 a in1 b in2 c");
}

#[test]
fn a_half_closed_client_gets_every_pending_reply() {
    let fleet = Fleet::with(3, "timeout: 60s");
    let mut client = fleet.client();
    client.call(format!("SETRANGE in0 {} x", 8 * MB - 1));
    fleet.nodes[1].freeze();
    client.write("INCR in1\r\nGET in0\r\nSADD in2 a\r\nSUNION in2 {in0}none\r\nSELECT 1\r\nPING\r\nSET cut sho");
    client.half_close();
    assert!(client.is_silent_for(MOMENT));
    fleet.nodes[1].thaw();
    assert_eq!(client.read(), 1);
    assert_eq!(client.read().bytes().len(), 8 * MB);
    assert_eq!(client.read_until_closed(), b":1\r\n*1\r\n$1\r\na\r\n+OK\r\n+PONG\r\n");
    assert!(fleet.nodes.iter().all(|node| node.keys(1).is_empty()));
}

#[test]
fn no_part_of_an_unfinished_split_write_runs_and_its_client_holds_nobody_up() {
    let fleet = Fleet::with(3, "workers: 1");
    let (mut client, mut bystander) = (fleet.client(), fleet.client());
    client.write("*5\r\n$4\r\nMSET\r\n$3\r\nin0\r\n$1\r\na\r\n$3\r\nin1\r\n$1\r\nb\r");
    assert_served(&mut bystander);
    client.half_close();
    assert_eq!(client.read_until_closed(), b"");
    assert_eq!(bystander.call("EXISTS in0 in1"), 0);
}
