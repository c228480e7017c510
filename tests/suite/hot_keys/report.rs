use super::{repeat, row, stat};
use crate::support::{Fleet, Reply, eventually};

/// Long enough that nothing leaves the window while a test runs.
const STEADY: &str = "hotkeys: {window: 10m, rotation: off}";

fn keys(report: &Reply) -> Vec<String> {
    report.items().iter().map(|row| row.field("key").text()).collect()
}

#[test]
fn a_few_commands_on_any_worker_show_at_once_and_exactly() {
    let fleet = Fleet::with(3, STEADY);
    let key = fleet.key_on(2);
    let (mut first, mut second) = (fleet.client(), fleet.client().resp3());
    for client in [&mut first, &mut second] {
        client.ok(["SET", &key, "value"]);
        repeat(client, &format!("GET {key}"), 3);
    }
    for client in [&mut first, &mut second] {
        let report = client.call("PROXY HOTKEYS");
        assert_eq!(keys(&report), [key.as_str()]);
        let row = &report[0];
        assert_eq!(["db", "reads", "writes", "clamped", "cached"].map(|name| row.field(name).int()), [0, 6, 2, 0, 0]);
        assert_eq!(*row.field("node"), "n2");
        assert!(row.field("per_second").int() > 0 && row.field("bytes_per_second").int() > 0);
    }
}

#[test]
fn every_key_of_every_kind_of_command_is_counted_once() {
    let fleet = Fleet::with(3, STEADY);
    let mut client = fleet.client();
    client.pipeline([
        "MSET m1 x m2 x m3 x",
        "MGET m1 m2 m3",
        "MULTI",
        "INCR queued",
        "GET queued",
        "EXEC",
        "EVAL 'return 1' 2 {s}1 {s}2",
        "LIMIT.HIT limited 5 1000",
        "LOCK.ACQUIRE lock 1000",
        "SUNIONSTORE target source",
        "BLPOP list 0.01",
        "WATCH watched",
        "UNWATCH",
    ]);
    let reads_and_writes = [
        ("m1", [1, 1]),
        ("m3", [1, 1]),
        ("queued", [1, 1]),
        ("{s}2", [0, 1]),
        ("limited", [0, 1]),
        ("lock", [0, 1]),
        ("target", [0, 1]),
        ("source", [1, 0]),
        ("list", [0, 1]),
        ("watched", [1, 0]),
    ];
    for (key, expected) in reads_and_writes {
        let row = row(&mut client, key, |_| true);
        assert_eq!([row.field("reads").int(), row.field("writes").int()], expected, "{key}");
    }
}

#[test]
fn databases_are_reported_apart() {
    let fleet = Fleet::with(1, STEADY);
    let mut client = fleet.client();
    client.pipeline(["GET key", "SELECT 3", "GET key", "GET key"]);
    let report = client.call("PROXY HOTKEYS");
    let rows: Vec<_> = report.items().iter().map(|row| (row.field("db").int(), row.field("reads").int())).collect();
    assert_eq!(rows, [(3, 2), (0, 1)]);
}

#[test]
fn a_big_key_leads_by_bytes_and_a_busy_one_by_rate() {
    let fleet = Fleet::with(3, STEADY);
    let mut client = fleet.client();
    client.ok(["SET", "big", &"x".repeat(1 << 20)]);
    repeat(&mut client, "GET big", 3);
    repeat(&mut client, "GET busy", 400);
    assert_eq!(keys(&client.call("PROXY HOTKEYS 1")), ["busy"]);
    assert_eq!(keys(&client.call("PROXY HOTKEYS 1 BY bytes")), ["big"]);
    assert_eq!(keys(&client.call("proxy hotkeys by BYTES")), ["big", "busy"]);
}

#[test]
fn requests_count_as_bytes_and_the_proxys_own_errors_do_not() {
    let fleet = Fleet::with(3, STEADY);
    let (mut client, value) = (fleet.client(), "x".repeat(1 << 20));
    client.ok("PROXY CLAMP refused 0");
    client.pipeline([vec!["SET", "written", &value], vec!["MSET", "small", "v", "second", &value]]);
    client.fails(["SET", "refused", &value], "THROTTLED");
    let mut bytes = |key| row(&mut client, key, |_| true).field("bytes_per_second").int();
    assert!(bytes("written") > 10_000 && bytes("second") > 10_000 && bytes("small") < 100);
    assert_eq!(bytes("refused"), 0);
}

#[test]
fn a_key_that_is_cut_in_the_report_has_its_node() {
    let fleet = Fleet::with(3, STEADY);
    for node in 0..3 {
        let (mut client, key) = (fleet.client(), fleet.proxy.key_on(node, &node.to_string().repeat(300)));
        client.call(["GET", &key]);
        assert_eq!(row(&mut client, &key[..256], |_| true).field("node").text(), format!("n{node}"));
    }
}

#[test]
fn the_bytes_of_an_mget_go_to_the_key_that_made_them() {
    let fleet = Fleet::with(3, STEADY);
    let mut client = fleet.client();
    let (small, big) = (fleet.key_on(0), fleet.key_on(1));
    fleet.nodes[1].client().ok(["SET", &big, &"x".repeat(1 << 20)]);
    client.call(["MGET", &small, &big]);
    let report = client.call("PROXY HOTKEYS BY bytes");
    assert_eq!(keys(&report)[0], big);
    assert!(row(&mut client, &small, |_| true).field("bytes_per_second").int() < 100);
}

#[test]
fn a_row_gives_the_keys_share_of_its_nodes_traffic() {
    let fleet = Fleet::with(2, STEADY);
    let mut client = fleet.client();
    let (hot, warm, alone) = (fleet.proxy.key_on(0, "hot"), fleet.proxy.key_on(0, "warm"), fleet.key_on(1));
    client.pipeline([&hot, &hot, &hot, &warm, &alone].repeat(100).into_iter().map(|key| ["GET", key]));
    for (key, share) in [(hot, 0.75), (alone, 1.0)] {
        row(&mut client, &key, |row| (row.field("node_share").float() - share).abs() < 0.05);
    }
}

#[test]
fn keys_that_turn_hot_among_many_cold_ones_make_up_the_top() {
    let fleet = Fleet::with(3, "hotkeys: {size: 2048}");
    let mut client = fleet.client();
    let mut cold = (0..).map(|number| format!("cold:{number}"));
    let mut exists = |keys: Vec<String>| client.call([vec!["EXISTS".to_owned()], keys].concat());
    exists(cold.by_ref().take(30_000).collect());
    for _ in 0..150 {
        exists((0..100).map(|number| format!("hot:{number}")).chain(cold.by_ref().take(300)).collect());
    }
    let top = keys(&client.call("PROXY HOTKEYS 100"));
    assert_eq!(top.iter().filter(|key| key.starts_with("hot:")).count(), 100);
}

#[test]
fn a_key_is_logged_once_as_hot_and_once_as_cooled_with_its_name_escaped() {
    let fleet = Fleet::with(1, "hotkeys: {window: 1s, threshold: 50}");
    let mut client = fleet.client();
    repeat(&mut client, r#"GET "a\nb\x1b[31m\xff""#, 1000);
    let escaped = r"a\nb\x1b[31m\xff";
    assert!(fleet.proxy.wait_for_line("key turned hot").contains(escaped));
    assert!(fleet.proxy.wait_for_line("key cooled").contains(escaped));
    assert_eq!(fleet.proxy.log().matches(escaped).count(), 2);
}

#[test]
fn the_trackers_stats_can_be_read_and_follow_a_reload() {
    let mut fleet = Fleet::start(1);
    let mut client = fleet.client();
    client.pipeline(["GET a", "GET a", "GET b"]);
    assert_eq!(["touches", "keys", "capacity"].map(|name| stat(&mut client, name)), [3, 2, 8192]);
    assert!(stat(&mut client, "memory") < 16_000_000);

    fleet.proxy.rewrite("hotkeys: {track: false, size: 64}");
    client.ok("PROXY RELOAD");
    eventually("the tracker is replaced", || stat(&mut client, "capacity") == 64);
    client.call("GET a");
    assert!(client.call("PROXY HOTKEYS").items().is_empty());
}

#[test]
fn wrong_arguments_are_answered_with_the_syntax() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    for arguments in ["many", "-1", "1 BY", "1 BY colour", "1 BY bytes extra", "STATS 1"] {
        assert!(client.fails(format!("PROXY HOTKEYS {arguments}"), "ERR").contains("HOTKEYS"), "{arguments}");
    }
    assert!(client.call("PROXY HOTKEYS 9223372036854775807").items().is_empty());
}
