//! Each of `limits`: what fits is served, and what does not costs nobody else anything.

use super::{MB, assert_served, bytes_read, crowded};
use crate::support::command::Command;
use crate::support::redis::at_least;
use crate::support::{Client, Fleet, Redis, eventually};

#[track_caller]
fn last_words(mut client: Client, input: impl AsRef<[u8]>) -> String {
    client.write(input);
    String::from_utf8_lossy(&client.read_until_closed()).into_owned()
}

#[test]
fn a_client_too_many_is_told_so_and_gets_in_once_another_leaves() {
    let fleet = Fleet::with(1, "limits: {clients: 3}");
    let mut clients: Vec<_> = (0..3).map(|_| fleet.client()).collect();
    clients.iter_mut().for_each(assert_served);
    assert_eq!(last_words(fleet.client(), "SET k v\r\n"), "-ERR max number of clients reached\r\n");
    assert_eq!(clients[0].call("EXISTS k"), 0);
    assert_eq!(clients[0].counter("rejected_connections"), 1);

    clients.pop();
    eventually("there is room", || fleet.client().call("PING") == "PONG");
}

#[test]
fn an_oversized_request_is_refused_at_its_header() {
    let fleet = crowded(1, "limits: {request_size: 64kb, arguments: 100, inline_length: 1kb}");
    let mut bystander = fleet.client();
    let two_halves = format!("*3\r\n$3\r\nSET\r\n$40000\r\n{}\r\n$40000\r\n", "k".repeat(40_000));
    for (input, cause) in [
        ("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$70000\r\n", "the request is larger than limits.request_size"),
        (&two_halves, "the request is larger than limits.request_size"),
        ("*101\r\n", "invalid multibulk length"),
        (&format!("DEL{}\r\n", " k".repeat(100)), "invalid multibulk length"),
        (&"x".repeat(1025), "too big inline request"),
    ] {
        let said = last_words(fleet.client(), format!("PING\r\n{input}"));
        assert_eq!(said, format!("+PONG\r\n-ERR Protocol error: {cause}\r\n"));
        assert_served(&mut bystander);
    }
    bystander.ok(["SET", "k", &"v".repeat(65_000)]);
    assert_eq!(bystander.call(format!("EXISTS{}", " k".repeat(99))), 99);
    bystander.write(format!("ECHO {}\r\n", "x".repeat(1000)));
    assert_eq!(bystander.read().bytes().len(), 1000);
}

#[test]
fn the_refusal_reaches_a_client_that_writes_on_regardless() {
    let fleet = crowded(1, "limits: {request_size: 64kb}");
    fleet.client().fails(["SET", "k", &"v".repeat(MB)], "ERR Protocol error: the request is larger");
}

#[test]
fn a_request_with_more_arguments_than_the_nodes_take_is_not_forwarded() {
    let fleet = crowded(1, "");
    let mut client = fleet.client();
    client.write(format!("*{}\r\n", (1 << 20) + 1));
    client.half_close();
    let expected: &[u8] = if at_least(7, 0) { b"" } else { b"-ERR Protocol error: invalid multibulk length\r\n" };
    assert_eq!(client.read_until_closed(), expected);
}

#[test]
fn before_auth_only_small_requests_are_taken() {
    let fleet = crowded(1, "users: [{name: default, password: pw}]");
    let oracle = Redis::with(&["--requirepass", "pw"]);
    for input in ["*11\r\n", "*2\r\n$4\r\nAUTH\r\n$16385\r\n"] {
        assert_eq!(last_words(fleet.client(), input), last_words(Client::connect(&oracle.address()), input));
    }
    assert!(last_words(fleet.client(), "x".repeat(17_000)).contains("too big inline request"));

    let replies = fleet.client().pipeline([vec!["AUTH", "pw"], vec!["SET", "k", &"v".repeat(MB)]]);
    assert_eq!(replies, ["OK", "OK"]);
}

#[test]
fn a_stranger_who_never_reads_is_dropped_before_it_costs_memory() {
    let fleet = crowded(1, "users: [{name: default, password: pw}]\ntimeout: 500ms");
    let (mut stranger, before) = (fleet.client(), fleet.proxy.peak_memory());
    let pings = "PING\r\n".repeat(10_000);
    assert!((0..2000).any(|_| stranger.try_write(&pings).is_err()));
    fleet.proxy.wait_for_line("limits.input_buffer");
    assert!(fleet.proxy.peak_memory() < before + 16 * MB);
}

#[test]
fn a_declared_length_reserves_no_memory() {
    let fleet = crowded(1, "");
    let (mut bystander, header) = (fleet.client(), "*1000000\r\n$3\r\nSET\r\n$500000000\r\nstart");
    let address_space = || {
        let statm = std::fs::read_to_string(format!("/proc/{}/statm", fleet.proxy.id())).unwrap();
        statm.split(' ').next().unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
    };
    assert_served(&mut bystander);
    let before = address_space();
    let mut clients: Vec<_> = (0..50).map(|_| fleet.client()).collect();
    clients.iter_mut().for_each(|client| client.write(header));
    eventually("all are read", || bystander.counter("buffered_bytes") as usize >= 50 * header.len());
    assert!(address_space() < before + 256 * MB);
}

#[test]
fn an_oversized_transaction_runs_nothing() {
    let fleet = crowded(1, "limits: {transaction_size: 64kb}");
    let (mut client, value) = (fleet.client(), "v".repeat(40_000));
    client.ok("MULTI");
    assert_eq!(client.call(["SET", "a", &value]), "QUEUED");
    assert!(client.fails(["SET", "b", &value], "ERR").contains("limits.transaction_size"));
    assert_eq!(client.call("SET c 1"), "QUEUED");
    client.fails("EXEC", "EXECABORT");
    assert_eq!(client.call("EXISTS a b c"), 0);

    client.ok(["WATCH", &value]);
    assert!(client.fails(["WATCH", &value], "ERR").contains("limits.transaction_size"));
}

#[test]
fn a_client_that_only_writes_is_dropped_at_its_input_limit() {
    let fleet = crowded(1, "limits: {input_buffer: 1mb}\ntimeout: 1s");
    let (mut writer, mut bystander) = (fleet.client(), fleet.client());
    let echo = ["ECHO", &"v".repeat(100_000)].wire();
    assert!((0..2000).any(|_| writer.try_write(&echo).is_err()));
    fleet.proxy.wait_for_line("limits.input_buffer");
    assert_served(&mut bystander);
    assert_eq!(bystander.counter("clients_shed"), 1);
    assert!(bytes_read(&mut bystander) < 32 * MB);
}

#[test]
fn a_client_that_never_reads_is_dropped_at_its_output_limit() {
    let fleet = crowded(1, "limits: {output_buffer: 2mb}");
    let (mut glutton, mut bystander) = (fleet.client(), fleet.client());
    bystander.call(format!("SETRANGE big {} x", 3 * MB));
    glutton.write("GET big\r\n".repeat(20));
    fleet.proxy.wait_for_line("limits.output_buffer");
    assert!(glutton.read_until_closed().len() < 60 * MB);
    assert_eq!(bystander.call("GET big").bytes().len(), 3 * MB + 1, "one reply may be larger than the limit");
}

#[test]
fn a_subscriber_that_falls_behind_is_dropped_and_one_that_keeps_up_misses_nothing() {
    let fleet = crowded(1, "limits: {subscriber_backlog: 1mb}");
    let (mut slow, mut prompt, mut publisher) = (fleet.client(), fleet.client(), fleet.client());
    slow.call("SUBSCRIBE news");
    prompt.call("SUBSCRIBE news");
    let left_behind = (0..1000).any(|number| {
        let message = format!("{number:6}").repeat(20_000);
        let heard = publisher.call(["PUBLISH", "news", &message]);
        assert!(prompt.read()[2].text() == message);
        heard == 1
    });
    assert!(left_behind);
    fleet.proxy.wait_for_line("limits.subscriber_backlog");
    slow.read_until_closed();
}

#[test]
fn past_the_last_dedicated_link_a_wait_is_refused_and_plain_commands_go_on() {
    let fleet = Fleet::with(1, "limits: {dedicated_links: 2}");
    let (mut blocked, mut watcher, mut client) = (fleet.client(), fleet.client(), fleet.client());
    blocked.send("BLPOP jobs 0");
    watcher.ok("WATCH k");
    fleet.wait_until_blocked(1);
    for command in ["BLPOP other 0", "WATCH k"] {
        assert!(client.fails(command, "ERR").contains("limits.dedicated_links"));
    }
    client.call("RPUSH jobs one");
    assert_eq!(blocked.read().texts(), ["jobs", "one"]);
    client.ok("WATCH k");
    drop(watcher);
    eventually("a client that left has given its link back", || blocked.call("WATCH k") == "OK");
}

#[test]
fn the_memory_budget_sheds_the_largest_holder_and_no_more() {
    let fleet = Fleet::with(1, "limits: {memory: 8mb}");
    let mut bystander = fleet.client();
    let request = ["SET", "k", &"v".repeat(7 * MB)].wire();
    let sizes = [MB, 6 * MB, 2 * MB];
    let mut clients = sizes.map(|_| fleet.client());
    for (client, size) in clients.iter_mut().zip(sizes) {
        client.write(&request[..size]);
    }
    assert_eq!(clients[1].read_until_closed(), b"");
    fleet.proxy.wait_for_line("limits.memory");
    clients[0].write("v");
    assert_eq!((bystander.counter("clients_shed"), bystander.counter("connected_clients")), (1, 3));
}

#[test]
fn requests_that_wait_for_a_node_count_against_their_sender() {
    let fleet = crowded(3, "limits: {memory: 4mb}\ntimeout: 60s");
    let (mut sender, mut bystander) = (fleet.client(), fleet.client());
    sender.ok("SET in1 warm");
    bystander.write("ECHO half");
    fleet.nodes[1].freeze();
    sender.write(["SET", "in1", &"v".repeat(MB)].wire().repeat(5));
    assert!(fleet.proxy.wait_for_line("limits.memory").contains(&sender.local_address()));
    bystander.write("\r\n");
    assert_eq!(bystander.read(), "half");
}

#[test]
fn the_bodies_of_scripts_count_towards_a_transaction() {
    let fleet = crowded(1, "limits: {transaction_size: 1mb}");
    let mut client = fleet.client();
    let sha = client.call(["SCRIPT", "LOAD", &format!("return 1 --{}", "x".repeat(100_000))]).text();
    let stored = fleet.nodes[0].calls("eval");
    client.ok("MULTI");
    client.pipeline(vec![["EVALSHA", &sha, "0"]; 100]);
    assert!(client.fails("EXEC", "EXECABORT").contains("limits.transaction_size"));
    assert_eq!(fleet.nodes[0].calls("eval"), stored);
    assert_served(&mut client);
}

#[test]
fn a_sort_whose_lookups_are_too_large_is_refused_before_they_are_made() {
    let fleet = crowded(3, "limits: {request_size: 1mb}");
    let mut client = fleet.client();
    client.pipeline((0..100).map(|element| format!("RPUSH list {element}")));
    let before = fleet.nodes.iter().map(|node| node.calls("get")).sum::<u64>();
    assert!(client.fails(format!("SORT list BY {}*", "x".repeat(100_000)), "CROSSSLOT").contains("too large"));
    assert_eq!(fleet.nodes.iter().map(|node| node.calls("get")).sum::<u64>(), before);
}

#[test]
fn what_departed_clients_left_for_a_frozen_node_counts_against_the_memory() {
    let fleet = crowded(3, "timeout: 60s\nlimits: {memory: 8mb}");
    let (mut bystander, value) = (fleet.client(), "v".repeat(MB));
    bystander.ok("SET in1 warm");
    fleet.nodes[1].freeze();
    let before = fleet.proxy.peak_memory();
    for _ in 0..120 {
        let mut leaver = fleet.client();
        // It may be closed first, as the largest holder.
        let _ = leaver.try_write([["PING"].wire(), ["SET", "in1", &value].wire()].concat());
        let _ = leaver.try_read();
    }
    assert_served(&mut bystander);
    assert!(fleet.proxy.peak_memory() < before + 64 * MB, "{} MB", fleet.proxy.peak_memory() / MB);
}

#[test]
fn a_reply_that_is_too_large_for_its_node_fails_only_the_client_that_asked() {
    let node = Redis::with(&["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let fleet = Fleet::over(vec![node], |setup| setup.yaml("workers: 1"));
    let mut greedy = fleet.client();
    greedy.pipeline((0..40).map(|_| ["RPUSH".to_owned(), "big".into(), "v".repeat(100_000)]));
    let is_done = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        for id in 0..4 {
            let (mut bystander, is_done) = (fleet.client(), &is_done);
            scope.spawn(move || {
                for count in (1..).take_while(|_| !is_done.load(std::sync::atomic::Ordering::Relaxed)) {
                    assert_eq!(bystander.call(format!("INCR count:{id}")), count);
                }
            });
        }
        let failures = (0..30).filter(|_| greedy.call("LRANGE big 0 -1").is_error("UNCERTAIN")).count();
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        assert_eq!(failures, 30);
    });
}
