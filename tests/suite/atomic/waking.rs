//! Clients that wait on several nodes, and what they find when they wake.

use std::time::Duration;

use super::{Relayed, three_nodes};
use crate::support::relay::Action;
use crate::support::{Client, Fleet, eventually};

/// Each blocks before the next begins.
fn block(fleet: &Fleet, commands: &[&str]) -> Vec<Client> {
    let mut observer = fleet.client();
    let start = |(command, count): (&&str, u64)| {
        let mut client = fleet.client();
        client.send(command);
        eventually("it has blocked", || observer.counter("blocked_clients") == count);
        client
    };
    commands.iter().zip(1..).map(start).collect()
}

#[test]
fn waiters_on_several_nodes_send_nothing_and_are_served_in_order_of_arrival() {
    let fleet = Fleet::with(3, "workers: 2");
    let mut waiters = block(&fleet, &["BRPOP in0 in1 0", "BRPOP in1 0", "BRPOP in1 in2 0"].repeat(8));
    let calls =
        || ["type", "exists", "brpop", "rpop"].map(|name| fleet.nodes.iter().map(|node| node.calls(name)).sum::<u64>());
    eventually("the nodes are left in peace", || {
        let before = calls();
        waiters[0].is_silent_for(Duration::from_millis(200)) && calls() == before
    });
    let mut producer = fleet.client();
    for (number, waiter) in waiters[..6].iter_mut().enumerate() {
        producer.call(format!("LPUSH in1 {number}"));
        assert_eq!(waiter.read().texts(), ["in1".into(), number.to_string()]);
    }
    producer.call(format!("LPUSH in1 {}", Vec::from_iter((6..24).map(|number| number.to_string())).join(" ")));
    for (waiter, number) in waiters[6..].iter_mut().zip(6..) {
        assert_eq!(waiter.read()[1], number.to_string());
    }
}

#[test]
fn a_waiter_takes_from_its_first_key_when_a_transaction_fills_several() {
    let fleet = Fleet::start(3);
    let mut waiters = block(&fleet, &["BLPOP in0 in1 0", "BLPOP in1 0"]);
    fleet.client().pipeline(["MULTI", "RPUSH in0 a", "RPUSH in1 b", "EXEC"]);
    assert_eq!([waiters[0].read().texts(), waiters[1].read().texts()], [["in0", "a"], ["in1", "b"]]);
}

#[test]
fn a_wake_up_does_not_overtake_its_clients_earlier_write() {
    let nodes = three_nodes();
    let Relayed { proxy, relays } = Relayed::over(&nodes, "");
    let (mut producer, mut worker) = (proxy.client(), proxy.client());
    for (round, (wait, wake)) in
        [("BLPOP in1 0", "RPUSH in1 job"), ("BZPOPMIN in1 0", "ZADD in1 1 job")].into_iter().enumerate()
    {
        worker.send(wait);
        let slow = relays[0].on_request(format!("data{round}"), Action::Stall);
        producer.write(format!("SET in0 data{round}\r\n{wake}\r\nSET in2 bystander{round}\r\n"));
        slow.wait();
        eventually("what wakes nobody goes ahead", || nodes[2].client().call("GET in2") == format!("bystander{round}"));
        assert!(worker.is_silent_for(Duration::from_millis(50)));
        relays[0].resume();
        worker.read();
        assert_eq!(nodes[0].client().call("GET in0"), format!("data{round}"));
        assert!((0..3).all(|_| producer.read().error().is_none()));
    }
}

#[test]
fn however_many_jobs_are_pipelined_none_comes_before_the_script_that_stores_it() {
    let nodes = three_nodes();
    let Relayed { proxy, relays } = Relayed::over(&nodes, "");
    let (mut producer, slow) = (proxy.client(), relays[0].on_request("job", Action::Stall));
    let enqueue = |job| format!("EVAL \"redis.call('rpush', KEYS[1], 1)\" 1 {{in0}}job{job}\r\nLPUSH in1 {job}\r\n");
    producer.write(String::from_iter(["SET in2 a\r\n".into()].into_iter().chain((0..12).map(enqueue))));
    slow.wait();
    assert!(proxy.client().call("BLPOP in1 0.1").is_null());
    relays[0].resume();
    assert_eq!((0..25).map(|_| producer.read()).last().unwrap(), 12);
}

#[test]
fn waiters_keep_their_order_across_a_resize_and_across_a_transaction_on_their_key() {
    let mut fleet = Fleet::with(3, "workers: 2\nresize: {hold_budget: 2s}");
    let (spare, mut waiters) = (fleet.spare(), block(&fleet, &["BLPOP in1 0"; 30]));
    let mut client = fleet.client();
    client.ok(format!("PROXY ADD {}", fleet.nodes[spare].address()));
    eventually("the resize has ended", || *client.call("PROXY STATUS").field("outcome") == "committed");
    assert_eq!(client.call("DEL in0 in1 in2"), 0);
    client.call(format!("RPUSH in1 {}", Vec::from_iter((0..30).map(|number| number.to_string())).join(" ")));
    for (waiter, number) in waiters.iter_mut().zip(0..) {
        assert_eq!(waiter.read()[1], number.to_string());
    }
}
