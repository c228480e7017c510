//! The commands behave as a server's own do.

use crate::support::redis::server;
use crate::support::{Fleet, Reply, eventually};

const NAMES: [&str; 6] = ["limit.hit", "limit.peek", "cl.throttle", "lock.acquire", "lock.extend", "lock.release"];

/// Every recipe among plain commands, each of which shows whether those before it have run.
fn interleaved(log: &str, lock: &str) -> Vec<String> {
    vec![
        format!("LIMIT.HIT {log} 5 600000 COST 2"),
        format!("ZCARD {log}"),
        format!("LIMIT.PEEK {log} 5 600000"),
        format!("DEL {log}"),
        format!("CL.THROTTLE {log} 3 1 600"),
        format!("DEL {log}"),
        format!("LOCK.ACQUIRE {lock} 600000 TOKEN t"),
        format!("GET {lock}"),
        format!("LOCK.ACQUIRE {lock} 600000"),
        format!("LOCK.EXTEND {lock} t 900000"),
        format!("LOCK.RELEASE {lock} t"),
        format!("EXISTS {lock}"),
    ]
}

#[track_caller]
fn assert_ran_in_order(replies: &[Reply]) {
    let gist = |reply: &Reply| match reply {
        Reply::Array(items) if items.len() == 2 => format!("{:?}", items[0]),
        Reply::Array(items) => format!("{:?}", &items[..3]),
        other => format!("{other:?}"),
    };
    let gists: Vec<_> = replies.iter().map(gist).collect();
    assert_eq!(gists.join(" "), r#"[1, 3, 0] 2 [1, 3, 0] 1 [0, 4, 3] 1 "t" "t" nil 1 1 0"#);
}

#[test]
fn they_keep_their_place_in_pipelines_and_transactions() {
    let fleet = Fleet::start(3);
    for lock_node in [0, 1] {
        let commands = interleaved(&fleet.key_on(0), &fleet.proxy.key_on(lock_node, "lock"));
        for mut client in [fleet.client(), fleet.client().resp3()] {
            let transaction = [&["MULTI".into()], &commands[..], &["EXEC".into()]].concat();
            assert_ran_in_order(client.pipeline(transaction).last().unwrap().items());
            assert_ran_in_order(&client.pipeline(&commands));
        }
    }
}

#[test]
fn they_keep_their_order_after_a_node_loses_its_scripts() {
    let mut fleet = Fleet::start(1);
    let (mut client, commands) = (fleet.client(), interleaved("log", "lock"));
    let transaction = [&["MULTI".into()], &commands[..], &["EXEC".into()]].concat();
    assert_ran_in_order(&client.pipeline(&commands));
    for _ in 0..3 {
        fleet.nodes[0].client().ok("SCRIPT FLUSH");
        assert_ran_in_order(&client.pipeline(&commands));
        fleet.nodes[0].client().ok("SCRIPT FLUSH");
        assert_ran_in_order(client.pipeline(&transaction).last().unwrap().items());
        client.ok("SCRIPT FLUSH");
        assert_ran_in_order(&client.pipeline(&commands));
    }
    fleet.nodes[0].restart();
    eventually("the node is back", || client.call("EXISTS log") == 0);
    assert_ran_in_order(&client.pipeline(&commands));
}

#[test]
fn a_run_of_hits_is_counted_once_and_in_order_after_a_script_flush() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    for round in 0..3 {
        let replies = client.pipeline(vec![format!("LIMIT.HIT k{round} 200 600000"); 200]);
        assert!(replies.iter().map(|reply| reply[1].int()).eq((0..200).rev()), "{replies:?}");
        fleet.nodes[0].client().ok("SCRIPT FLUSH");
    }
}

#[test]
fn they_run_under_watch_and_trip_another_clients_watch() {
    let fleet = Fleet::start(3);
    let (mut client, mut other) = (fleet.client(), fleet.client());
    let transaction = ["MULTI", "LIMIT.HIT k 5 600000", "EXEC"];
    client.ok("WATCH k");
    assert_eq!(client.call("LIMIT.PEEK k 5 600000")[1], 5);
    assert_eq!(client.pipeline(transaction)[2][0][1], 4);

    client.ok("WATCH k");
    other.call("LIMIT.HIT k 5 600000");
    assert!(client.pipeline(transaction)[2].is_null());
}

#[test]
fn a_mistake_gets_a_clear_error_and_changes_nothing() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.call("RPUSH list a");
    let wrong_type = client.fails("GET list", "WRONGTYPE");
    for (command, error) in [
        ("LIMIT.HIT k 5", "ERR wrong number of arguments for 'limit.hit' command"),
        ("LIMIT.HIT k 0 1000", "ERR max must be an integer from 1 to 1000000000000000"),
        ("LIMIT.HIT k 5 1000 COST 6", "ERR a COST of 6 can never pass a max of 5"),
        ("CL.THROTTLE k 5 1 soon", "ERR period_s must be an integer from 1 to 3153600000"),
        ("LOCK.ACQUIRE k -1", "ERR ttl_ms must be an integer from 1 to 3153600000000"),
        ("LIMIT.HIT list 5 1000", &wrong_type),
        ("LOCK.RELEASE list t", &wrong_type),
    ] {
        assert_eq!(client.call(command).error(), Some(error));
    }
    assert_eq!(client.call("KEYS *").texts(), ["list"]);
}

#[test]
fn command_lists_them_with_their_keys() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    let all = client.call("COMMAND");
    assert_eq!(client.call("COMMAND COUNT"), all.items().len() as i64);
    for name in NAMES {
        let info = client.call(["COMMAND", "INFO", &name.to_uppercase(), "get"]);
        assert!(info[0][0] == name && info[0][3] == 1 && info[1][0] == "get", "{info:?}");
        assert!(all.items().contains(&info[0]), "{name}");
    }
    assert_eq!(client.call("COMMAND GETKEYS LOCK.EXTEND k token 5").texts(), ["k"]);
}

#[test]
fn command_docs_has_the_hints_that_redis_cli_shows() {
    let fleet = Fleet::start(1);
    for mut client in [fleet.client(), fleet.client().resp3()] {
        // On Redis 6's error, redis-cli falls back on its built-in hints. A partial answer would replace those.
        if server().version < (7, 0) {
            client.fails("COMMAND DOCS", "ERR Unknown subcommand");
            continue;
        }
        let docs = client.call("COMMAND DOCS limit.hit");
        let arguments = docs.field("limit.hit").field("arguments").items();
        let names: Vec<_> = arguments.iter().map(|argument| argument.field("name").text()).collect();
        assert_eq!(names, ["key", "max", "window_ms", "n", "penalize"]);
        let all = client.call("COMMAND DOCS");
        assert!(NAMES.iter().chain(&["get"]).all(|name| !all.field(name).field("summary").text().is_empty()));
    }
}

#[test]
fn info_counts_each_outcome() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    let commands = interleaved("log", "lock");
    client.pipeline(&commands);
    client.pipeline([&["MULTI".into()], &commands[..], &["EXEC".into()]].concat());
    client.pipeline(["LIMIT.HIT full 1 600000"; 4]);
    client.pipeline(["CL.THROTTLE cell 0 1 600"; 2]);
    client.pipeline(["LOCK.RELEASE lock t", "LOCK.RELEASE full t", "LOCK.ACQUIRE cell 1000 WAIT 50"]);
    for (counter, count) in [
        ("limit_allowed", 3),
        ("limit_refused", 3),
        ("limit_peeks", 2),
        ("throttle_allowed", 3),
        ("throttle_refused", 1),
        ("lock_acquired", 2),
        ("lock_busy", 3),
        ("lock_extended", 2),
        ("lock_released", 2),
        ("lock_not_held", 1),
        ("recipe_errors", 1),
    ] {
        eventually(&format!("{counter} is {count}"), || client.counter(counter) == count);
    }
}
