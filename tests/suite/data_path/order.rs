//! Each client gets its own replies in order, and its commands take effect in its order.

use std::thread;
use std::time::Duration;

use crate::support::command::Command;
use crate::support::wait::MOMENT;
use crate::support::{Fleet, Pair, Proxy, Redis, Relay, eventually};

#[test]
fn a_slow_node_holds_back_later_replies_to_that_client_alone() {
    let fleet = Fleet::with(3, "workers: 1\ntimeout: 60s");
    let (mut client, mut other) = (fleet.client(), fleet.client());
    client.ok("MSET in0 slow in1 fast");
    fleet.nodes[0].freeze();
    client.write("GET in0\r\nGET in1\r\nPING\r\n");
    assert_eq!(other.call("GET in1"), "fast");
    assert!(client.is_silent_for(MOMENT));
    fleet.nodes[0].thaw();
    assert_eq!([client.read(), client.read(), client.read()], ["slow", "fast", "PONG"]);
}

#[test]
fn a_pipelined_delete_is_never_overtaken() {
    let mut pair = Pair::start(3);
    let round = ["SET in0 v", "DEL in0", "GET in0", "MSET in1 v in2 v", "DEL in2 in1 in0", "GET in1", "MGET in1 in2"];
    pair.agree_pipelined(round.repeat(300));
}

/// Each of these steps changes the link that the next command takes. With a delay on every link, a command that did
/// not wait for the one before it would be caught running first.
#[test]
fn commands_keep_their_order_across_every_kind_of_link() {
    let nodes = [Redis::start(), Redis::start(), Redis::start()];
    let relays = nodes.each_ref().map(|node| Relay::to(&node.address()));
    let proxy = Proxy::over(relays.iter().map(Relay::address)).start();
    relays.iter().for_each(|relay| relay.delay(Duration::from_millis(2)));
    let oracle = Redis::start();
    let script = [
        "RPUSH in0 a b c d",
        "BLPOP in0 0",
        "LMOVE in0 in1 LEFT RIGHT",
        "RPUSH in1 e",
        "RENAME in1 in2",
        "LRANGE in2 0 -1",
        "SELECT 1",
        "SET in0 other",
        "SWAPDB 0 1",
        "LLEN in0",
        "MOVE in2 0",
        "SELECT 0",
        "WATCH in2",
        "RPUSH in2 f",
        "MULTI",
        "DEL in2",
        "EXEC",
        "RPOP in2",
        "DBSIZE",
        "FLUSHALL",
        "EXISTS in0 in1 in2",
    ]
    .repeat(3);
    assert_eq!(proxy.client().pipeline(&script), oracle.client().pipeline(&script));
}

#[test]
fn commands_keep_their_order_when_the_protocol_changes() {
    let fleet = Fleet::start(3);
    let round = ["INCR in0", "HELLO 3", "INCR in0", "GET missing", "HELLO 2", "GET missing"];
    let mut client = fleet.client();
    client.write(round.repeat(50).iter().flat_map(Command::wire).collect::<Vec<u8>>());
    for count in (1..100).step_by(2) {
        assert_eq!(client.read(), count);
        assert!(client.read_wire().starts_with(b"%"));
        assert_eq!(client.read(), count + 1);
        assert_eq!(client.read_wire(), b"_\r\n");
        assert!(client.read_wire().starts_with(b"*"));
        assert_eq!(client.read_wire(), b"$-1\r\n");
    }
}

#[test]
fn concurrent_clients_get_only_their_own_replies() {
    let fleet = Fleet::start(3);
    thread::scope(|scope| {
        for id in 0..12 {
            let mut client = if id % 2 == 0 { fleet.client() } else { fleet.client().resp3() };
            scope.spawn(move || {
                client.ok(format!("SELECT {}", id % 3));
                for round in 0..30 {
                    let value = |key: usize| format!("{id}/{round}/{key}/{}", "x".repeat(key * key * 20));
                    let depth = 1 + (round * 7 + id) % 30;
                    client.pipeline((0..depth).map(|key| format!("SET {id}:{key} {}", value(key))));
                    let replies = client.pipeline((0..depth).map(|key| format!("GET {id}:{key}")));
                    assert_eq!(replies, (0..depth).map(value).collect::<Vec<_>>());
                }
            });
        }
    });
}

#[test]
fn replies_owed_to_a_client_that_left_reach_nobody_else() {
    let fleet = Fleet::with(1, "workers: 1\ntimeout: 60s");
    let mut stayer = fleet.client();
    stayer.ok("MSET theirs theirs mine mine");
    fleet.nodes[0].freeze();
    for _ in 0..20 {
        let mut leaver = fleet.client();
        leaver.write("PING\r\nGET theirs\r\nMGET theirs theirs\r\n");
        assert_eq!(leaver.read(), "PONG");
    }
    let mut newcomers: Vec<_> = (0..20).map(|_| fleet.client()).chain([stayer]).collect();
    newcomers.iter_mut().for_each(|client| client.send("GET mine"));
    fleet.nodes[0].thaw();
    for client in &mut newcomers {
        assert_eq!(client.read(), "mine");
    }
}

#[test]
fn commands_sent_just_before_a_disconnect_still_run() {
    let fleet = Fleet::start(3);
    fleet.client().write("INCR in0\r\nINCR in1\r\nINCR in2\r\n");
    eventually("all three ran", || fleet.client().call("EXISTS in0 in1 in2") == 3);
}

#[test]
fn a_client_may_write_200_000_commands_before_it_reads_a_reply() {
    const COUNT: usize = 200_000;
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    // Both directions must overflow the kernel's buffers, or back-pressure could not deadlock.
    let value = "v".repeat(130);
    let round: Vec<u8> = ["in0", "in1", "in2", "in0"].iter().flat_map(|key| ["GETSET", key, &value].wire()).collect();
    client.ok(format!("MSET in0 {value} in1 {value} in2 {value}"));
    client.write(round.repeat(COUNT / 4));
    for _ in 0..COUNT {
        assert_eq!(client.read(), value);
    }
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn a_huge_request_keeps_its_place_among_its_clients_commands() {
    let (fleet, value) = (Fleet::start(2), "0123456789".repeat(1 << 20));
    let mut client = fleet.client();
    for ahead in [0, 1, 20] {
        let mut commands = vec![vec!["APPEND", "in0", "earlier"]; ahead];
        commands.extend([vec!["SET", "in0", &value], vec!["APPEND", "in0", "!"], vec!["GET", "in1"]]);
        commands.extend([vec!["SET", "in1", &value], vec!["GET", "in0"], vec!["DEL", "in1"]]);
        let replies =
            client.pipeline(commands.iter().map(|words| Vec::from_iter(words.iter().map(|it| it.to_string()))));
        assert!(replies[ahead + 1] == value.len() as i64 + 1 && replies[ahead + 2].is_null());
        assert!(replies[ahead + 4].bytes().strip_suffix(b"!") == Some(value.as_bytes()) && replies[ahead + 5] == 1);
    }
}
