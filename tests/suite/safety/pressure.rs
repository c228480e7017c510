//! Clients that ask for a lot, under the default limits. `benches/stress` has the figures.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::{MB, assert_served, bytes_read, crowded};
use crate::support::command::Command;
use crate::support::wait::MOMENT;
use crate::support::{Client, PATIENCE, eventually};

#[test]
fn a_client_that_does_not_read_its_large_replies_is_paused_and_gets_them_all_later() {
    let fleet = crowded(1, "timeout: 60s");
    let (mut glutton, mut bystander) = (fleet.client(), fleet.client());
    bystander.call(format!("SETRANGE big {} x", MB - 1));
    glutton.write("GET big\r\n".repeat(300));
    eventually("replies pile up", || bystander.counter("buffered_bytes") as usize > 64 * MB);
    assert_served(&mut bystander);
    assert!(fleet.nodes[0].calls("get") < 200);

    (0..300).for_each(|_| assert_eq!(glutton.read().bytes().len(), MB));
    assert!(fleet.proxy.peak_memory() < 512 * MB);
    eventually("the memory is given back", || fleet.proxy.memory() < 64 * MB);
}

#[test]
fn a_client_whose_node_stalls_is_not_read_and_loses_nothing() {
    const COMMANDS: i64 = 4000;
    let fleet = crowded(1, "timeout: 60s");
    let (mut client, append) = (fleet.client(), ["APPEND", "k", &"v".repeat(16_000)].wire());
    assert_served(&mut client);
    let before = fleet.proxy.peak_memory();
    fleet.nodes[0].freeze();
    client.set_timeout(4 * MOMENT);
    let mut sent = 0;
    while client.try_write(&append).is_ok() {
        sent += 1;
        assert!(sent < COMMANDS, "the proxy reads without end");
    }
    assert!(fleet.proxy.peak_memory() < before + 16 * MB);
    fleet.nodes[0].thaw();
    client.set_timeout(PATIENCE);
    (1..=sent).for_each(|count| assert_eq!(client.read(), count * 16_000));
}

#[test]
fn a_value_of_100_mb_goes_both_ways_and_its_memory_is_given_back() {
    let fleet = crowded(1, "timeout: 60s");
    let (mut client, value) = (fleet.client(), b"0123456789".repeat(10 * MB));
    client.write(format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${}\r\n", value.len()));
    client.write(&value);
    client.write("\r\n");
    assert_eq!(client.read(), "OK");
    assert!(client.call("GET k").bytes() == value);
    eventually("the memory is given back", || fleet.proxy.memory() < 64 * MB);
}

#[test]
fn an_mget_of_100_000_keys_keeps_their_order() {
    let fleet = crowded(3, "timeout: 60s");
    let (mut client, keys) = (fleet.client(), (0..100_000).map(|number| number.to_string()));
    client.ok(["MSET".into()].into_iter().chain(keys.clone().flat_map(|key| [key.clone(), key])).collect::<Vec<_>>());
    let values = client.call(["MGET".into()].into_iter().chain(keys.clone()).collect::<Vec<_>>());
    assert!(values.texts().into_iter().eq(keys));
}

#[test]
fn one_large_reply_does_not_narrow_a_pipeline_for_good() {
    let fleet = crowded(3, "timeout: 60s");
    let mut client = fleet.client();
    client.call(format!("SETRANGE {{in0}}large {} x", 17 * MB));
    client.call("SETRANGE in0 8000 x");
    client.call("GET {in0}large");
    client.pipeline(["GET in0"; 20]);
    fleet.nodes[1].freeze();
    client.write("GET in1\r\nSET in2 overtook\r\n");
    eventually("two commands are in flight at once", || fleet.nodes[2].keys(0) == ["in2"]);
}

#[test]
fn an_idle_connection_takes_under_4_kb() {
    const CLIENTS: usize = 400;
    let fleet = crowded(1, "");
    let connect = |count: usize| -> Vec<Client> {
        let served = |_| {
            let mut client = fleet.client();
            assert_served(&mut client);
            client
        };
        (0..count).map(served).collect()
    };
    let (_first, before) = (connect(20), fleet.proxy.memory());
    let _idle = connect(CLIENTS);
    eventually("the clients are cheap", || fleet.proxy.memory() < before + CLIENTS * 4096);
}

#[test]
fn a_client_that_never_pauses_does_not_starve_another() {
    let fleet = crowded(1, "");
    let (mut busy, mut bystander, done) = (fleet.client(), fleet.client(), AtomicBool::new(false));
    let burst = "INCR count\r\n".repeat(10_000);
    busy.send("CLIENT REPLY OFF");
    thread::scope(|scope| {
        let flood = scope.spawn(|| (0..2000).take_while(|_| !done.load(Relaxed)).for_each(|_| busy.write(&burst)));
        eventually("the flood has begun", || !bystander.call("GET count").is_null());
        (0..10).for_each(|_| assert_served(&mut bystander));
        assert!(!flood.is_finished());
        done.store(true, Relaxed);
    });
}

#[test]
fn a_backlog_that_needs_no_node_is_worked_off_in_turns() {
    let fleet = crowded(1, "");
    let (mut busy, mut bystander) = (fleet.client(), fleet.client());
    busy.write(format!("BLPOP go 0\r\nCLIENT SETNAME begun\r\n{}CLIENT SETNAME ended\r\n", "*0\r\n".repeat(MB)));
    eventually("the backlog has been read", || bytes_read(&mut bystander) > 4 * MB);
    fleet.nodes[0].client().call("RPUSH go now");
    let mut list = String::new();
    eventually("the backlog is reached", || {
        list = bystander.call("CLIENT LIST").text();
        list.contains("name=begun") || list.contains("name=ended")
    });
    assert!(list.contains("name=begun"), "nobody else was served until it was over");
}
