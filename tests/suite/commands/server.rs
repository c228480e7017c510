//! The proxy as one server: INFO, COMMAND, WAIT, MONITOR, SLOWLOG, and what it refuses.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::redis::at_least;
use crate::support::wait::MOMENT;
use crate::support::{Fleet, Pair, Port, Redis, eventually};

#[test]
fn info_has_the_fields_that_clients_read() {
    let mut pair = Pair::start(3);
    pair.agree_each(["MSET in0 a in1 b in2 c", "EXPIRE in0 5000", "EXPIRE in1 5000", "SELECT 2", "SET in1 d"]);
    for field in ["redis_version", "loading", "maxmemory_policy", "role", "cluster_enabled", "connected_clients"] {
        assert_eq!(pair.proxied.info(field), pair.plain.info(field), "{field}");
    }
    let mode = pair.proxied.info("redis_mode").or_else(|| pair.proxied.info("server_mode"));
    assert_eq!(mode.as_deref(), Some("standalone"));
    assert!(pair.proxied.info("db0").is_some_and(|keys| keys.starts_with("keys=3,expires=2,avg_ttl=")));
    assert!(pair.proxied.info("db2").is_some_and(|keys| keys.starts_with("keys=1,expires=0,")));
    assert_eq!(pair.proxied.info("db1"), None);
    assert!(pair.proxied.counter("used_memory") > 2 * pair.plain.counter("used_memory"));
}

#[test]
fn info_gives_the_sections_that_are_asked_for() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    let mut headings = |command: &str| {
        let info = client.call(command).text();
        info.lines().filter_map(|line| line.strip_prefix("# ")).map(str::to_lowercase).collect::<Vec<_>>()
    };
    assert_eq!(headings("INFO KEYSPACE"), ["keyspace"]);
    if at_least(7, 0) {
        assert_eq!(headings("INFO server memory"), ["server", "memory"]);
    }
    assert_eq!(headings("INFO proxy"), ["proxy"]);
    assert!(headings("INFO nonsense").is_empty());
    let all = headings("INFO");
    for section in ["server", "clients", "memory", "persistence", "stats", "replication", "proxy", "keyspace"] {
        assert_eq!(all.iter().filter(|heading| *heading == section).count(), 1, "{section} in {all:?}");
    }

    let mut client = client.resp3();
    client.send("INFO server");
    assert!(client.read_wire().starts_with(b"="));
}

#[test]
fn a_client_can_connect_and_ask_about_the_server_while_a_node_is_down() {
    let mut fleet = Fleet::start(3);
    fleet.take_down(0);
    let mut client = fleet.client().resp3();
    assert_eq!(client.info("loading").as_deref(), Some("0"));
    assert_eq!(client.call("CONFIG GET databases").texts(), ["databases", "16"]);
    assert_eq!(client.call("TIME").items().len(), 2);
}

#[test]
fn questions_about_the_server_get_a_nodes_answer() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["CONFIG GET save", "CONFIG GET appendonly", "CONFIG GET databases", "CONFIG GET nonsense"]);
        pair.agree_each(["ROLE", "OBJECT HELP", "COMMAND GETKEYS MSET a 1 b 2", "COMMAND INFO get nonsense mset"]);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
        assert!((pair.proxied.call("TIME")[0].int() - now).abs() < 60);
        assert!((pair.proxied.call("LASTSAVE").int() - now).abs() < 600);
    });
}

#[test]
fn command_lists_the_nodes_commands_and_the_proxys_own() {
    let fleet = Fleet::start(3);
    for mut client in [fleet.client(), fleet.client().resp3()] {
        let names: Vec<String> = client.call("COMMAND").items().iter().map(|entry| entry[0].text()).collect();
        for name in ["get", "xadd", "proxy", "limit.hit", "lock.acquire"] {
            assert!(names.iter().any(|listed| listed == name), "{name}");
        }
        assert_eq!(client.call("COMMAND COUNT"), names.len() as i64);
        if at_least(7, 0) {
            for docs in [client.call("COMMAND DOCS"), client.call("COMMAND DOCS get limit.hit")] {
                assert_eq!(*docs.field("get").field("group"), "string");
                assert!(!docs.field("limit.hit").field("summary").text().is_empty());
            }
        }
    }
}

#[test]
fn commands_that_would_harm_a_node_are_refused_with_a_reason() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    let elsewhere = Port::reserve();
    for command in [
        "SHUTDOWN NOSAVE",
        &format!("REPLICAOF 127.0.0.1 {elsewhere}"),
        &format!("MIGRATE 127.0.0.1 {elsewhere} k 0 100"),
        "DEBUG SLEEP 0",
        "CONFIG SET dbfilename other.rdb",
        "CONFIG SET hz 20 requirepass secret",
        "CONFIG REWRITE",
        "ACL SETUSER default off",
        "SYNC",
        "PSYNC ? -1",
        "SAVE",
    ] {
        let error = client.fails(command, "ERR");
        assert!(error.contains("ringway") || error.contains("proxy"), "{command}: {error}");
    }
    client.ok("SET k v");
    fleet.client().ok("SET k v");
}

#[test]
fn wait_counts_the_replicas_of_the_nodes_that_were_written() {
    let fleet = Fleet::with(3, "workers: 1");
    let replica = Redis::with(&["--replicaof", "127.0.0.1", &fleet.nodes[1].port().to_string()]);
    let mut client = fleet.client();
    eventually("the replica acknowledges", || client.pipeline(["INCR in1", "WAIT 1 100"])[1] == 1);

    replica.freeze();
    client.write("SET in1 replicated\r\nWAIT 1 0\r\n");
    assert_eq!(client.read(), "OK");
    assert!(client.is_silent_for(MOMENT));
    assert_eq!(fleet.client().call("GET in1"), "replicated", "WAIT must not stall a shared link");
    replica.thaw();
    assert_eq!(client.read(), 1);
    assert_eq!(replica.client().call("GET in1"), "replicated");

    assert_eq!(client.pipeline(["MSET in0 a in1 b", "WAIT 1 50"])[1], 0);
    client.fails("WAIT one 0", "ERR");
}

#[test]
fn monitor_shows_commands_as_clients_sent_them() {
    let fleet = Fleet::start(3);
    let mut monitor = fleet.client();
    monitor.ok("MONITOR");
    for mut client in [fleet.client(), fleet.client()] {
        client.pipeline(["SELECT 2", r#"MSET in0 "a\n\xff" in1 b"#, "RENAME in0 in2"]);
        let lines = [(); 3].map(|()| monitor.read().text());
        let origin = format!("[2 {}]", client.local_address());
        assert!(lines[1].ends_with(&format!(r#" {origin} "MSET" "in0" "a\n\xff" "in1" "b""#)), "{lines:?}");
        assert!(lines[2].ends_with(&format!(r#" {origin} "RENAME" "in0" "in2""#)), "{lines:?}");
        assert!(lines[2].split(' ').next().is_some_and(|time| time.parse::<f64>().is_ok()), "{lines:?}");
    }
    assert!(monitor.is_silent_for(MOMENT));
    assert_eq!(monitor.call("RESET"), "RESET");
    fleet.client().call("GET in0");
    assert_eq!(monitor.call("PING"), "PONG");
}

#[test]
fn monitor_shows_what_scripts_call_and_only_the_transactions_that_run() {
    let mut pair = Pair::start(3);
    let mut monitor = pair.connect();
    monitor.agree("MONITOR");
    let script = "for _, key in ipairs(KEYS) do redis.call('incr', key) end";
    pair.agree_each([vec!["EVAL", script, "1", "in1"], vec!["EVAL", script, "2", "in0", "in2"]]);
    pair.agree_each(["MULTI", "SET in0 dropped", "DISCARD", "MULTI", "SET in0 a", "SET in1 b", "EXEC", "ECHO end"]);
    let [proxied, plain] = [&mut monitor.proxied, &mut monitor.plain].map(|monitor| {
        let lines = std::iter::repeat_with(|| monitor.read().text()).take_while(|line| !line.ends_with(r#""end""#));
        Vec::from_iter(lines.map(|line| (line.contains(" [0 lua] "), line.split_once("] ").unwrap().1.to_owned())))
    });
    assert_eq!(proxied, plain);
}

#[test]
fn slowlog_records_the_time_that_the_client_waited() {
    let fleet = Fleet::with(3, "timeout: 60s\nslowlog: {slower_than: 300ms}");
    let (mut client, mut reader) = (fleet.client(), fleet.client());
    client.pipeline(["CLIENT SETNAME shop", "MGET in0 in1"]);
    reader.ok("SLOWLOG RESET");
    assert!(client.call("BLPOP in2 0.4").is_null());

    fleet.nodes[1].freeze();
    client.write("PING\r\nMGET in0 in1\r\n");
    client.read();
    assert!(client.is_silent_for(MOMENT * 6));
    fleet.nodes[1].thaw();
    client.read();

    let log = reader.call("SLOWLOG GET");
    assert_eq!(reader.call("SLOWLOG LEN"), log.items().len() as i64);
    assert!(log.items().iter().all(|entry| entry[3][0] != "BLPOP"), "waiting for an element is not slow: {log:?}");
    assert!(log[0][2].int() >= 300_000, "{log:?}");
    assert_eq!(log[0][3].texts(), ["MGET", "in0", "in1"]);
    assert_eq!([log[0][4].text(), log[0][5].text()], [client.local_address(), "shop".into()]);
    reader.ok("SLOWLOG RESET");
    assert!(reader.call("SLOWLOG GET").items().iter().all(|entry| entry[3][0] != "MGET"));
}

#[test]
fn a_wait_that_is_met_at_once_answers_a_client_that_has_stopped_sending() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.write("SET in0 1\r\nWAIT 0 0\r\nMULTI\r\nSET in1 2\r\nWAIT 1 0\r\nEXEC\r\nWAIT 1 0\r\n");
    client.half_close();
    let replies = "+OK\r\n:0\r\n+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n+OK\r\n:0\r\n";
    assert_eq!(String::from_utf8_lossy(&client.read_until_closed()), replies);
}
