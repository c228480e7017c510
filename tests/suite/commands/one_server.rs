//! The fleet as one server to its operator: settings, reports, users, pauses, and what an exporter reads.

use crate::operations::web::request_at;
use crate::support::process::{command, run};
use crate::support::programs::ringway;
use crate::support::redis::{at_least, server};
use crate::support::wait::{MOMENT, eventually_some};
use crate::support::{Client, Fleet, Pair, Port, Process, Redis, Reply, eventually};

fn setting(mut client: Client, name: &str) -> String {
    client.call(["CONFIG", "GET", name])[1].text()
}

fn on_nodes(fleet: &Fleet, name: &str) -> Vec<String> {
    fleet.nodes.iter().map(|node| setting(node.client(), name)).collect()
}

/// The types in a reply, and the names in its maps, without the figures.
fn shape(reply: &Reply) -> String {
    match reply {
        Reply::Map(items) => {
            items.chunks(2).map(|entry| format!("{}: {}, ", entry[0].text(), shape(&entry[1]))).collect()
        }
        Reply::Array(items) => format!("[{}]", items.iter().map(shape).collect::<String>()),
        other => format!("{:?}", std::mem::discriminant(other)),
    }
}

#[test]
fn config_set_reaches_every_node_and_a_node_that_joins() {
    let mut pair = Pair::start(3);
    pair.agree_each(["CONFIG SET notify-keyspace-events Egx", "CONFIG GET notify-keyspace-events"]);
    pair.agree_each(["CONFIG SET maxmemory-policy nonsense", "CONFIG SET MAXMEMORY 64mb", "CONFIG GET maxmemory"]);
    assert_eq!(on_nodes(&pair.fleet, "maxmemory"), ["67108864"; 3]);
    let spare = pair.fleet.spare();
    pair.fleet.client().ok(["PROXY", "ADD", &pair.fleet.nodes[spare].address(), "NAME", "n3"]);
    eventually("the change ends", || *pair.proxied.call("PROXY STATUS").field("outcome") == "committed");
    assert_eq!(on_nodes(&pair.fleet, "notify-keyspace-events"), ["gxE"; 4]);
}

#[test]
fn config_set_changes_no_node_unless_it_changes_all() {
    let mut fleet = Fleet::start(3);
    fleet.nodes[1].client().ok("CONFIG SET hz 15");
    if at_least(7, 0) {
        fleet.nodes[2].client().ok("ACL SETUSER default -config|set");
        fleet.client().fails("CONFIG SET hz 50", "NOPERM");
        assert_eq!(on_nodes(&fleet, "hz"), ["10", "15", "10"]);
    }
    fleet.take_down(2);
    fleet.client().fails("CONFIG SET hz 50", "NODEDOWN");
    assert_eq!([0, 1].map(|node| setting(fleet.nodes[node].client(), "hz")), ["10", "15"]);
}

#[test]
fn the_slow_logs_settings_are_the_proxys() {
    let fleet = Fleet::start(2);
    let mut client = fleet.client();
    client.pipeline(["CONFIG SET slowlog-log-slower-than 0", "GET in0"]);
    assert_eq!(client.call("SLOWLOG GET 1")[0][3].texts(), ["GET", "in0"]);
    assert_eq!(setting(client, "slowlog-log-slower-than"), "0");
}

#[test]
fn nodes_that_differ_are_reported_and_config_agrees_with_info() {
    let nodes = vec![Redis::start(), Redis::with(&["--maxmemory-policy", "allkeys-lru", "--appendonly", "yes"])];
    let fleet = Fleet::over(nodes, |setup| setup);
    let difference = r#"the nodes differ in maxmemory-policy: "allkeys-lru" on n1; "noeviction" on n0"#;
    fleet.proxy.wait_for_line(difference);
    fleet.client().ok("MSET a 1 b 2 c 3");
    let mut list = ringway();
    list.args(["node", "list", "--url", &fleet.proxy.url()]);
    let list = run(list).success();
    assert!(list.contains(difference) && list.contains("differ in appendonly"), "{list}");
    for (line, node) in list.lines().skip(1).zip(&fleet.nodes) {
        let version = node.client().call("HELLO").field("version").text();
        let after = Vec::from_iter(line.split_once(&version).expect("the version").1.split_whitespace());
        assert!(after[0] == node.keys(0).len().to_string() && after[2].ends_with("iB"), "{list}");
    }
    let mut check = ringway();
    check.args(["check", "--config"]).arg(fleet.proxy.config_path());
    let checked = run(check);
    assert!(format!("{}{}", checked.stdout, checked.stderr).contains(difference), "{checked:?}");

    let mut client = fleet.client();
    assert_eq!(client.info("maxmemory_policy"), Some(setting(fleet.client(), "maxmemory-policy")));
    assert_eq!((client.counter("aof_enabled"), &*setting(fleet.client(), "appendonly")), (0, "no"));
    client.pipeline(["CONFIG SET maxmemory-policy noeviction", "CONFIG SET appendonly no"]);
    fleet.proxy.wait_for_line("agree again");
}

#[test]
fn command_statistics_are_the_clients_and_can_be_reset() {
    let mut pair = Pair::start(3);
    pair.agree_each(["GET in0", "CONFIG RESETSTAT", "MSET in0 a in1 b in2 c", "MGET in0 in1", "LPUSH in0 a"]);
    let figures = |client: &mut Client, name: &str| {
        let line = client.info(name)?;
        Some(Vec::from_iter(line.split(',').filter(|figure| !figure.starts_with("usec")).map(String::from)))
    };
    for name in ["cmdstat_mset", "cmdstat_mget", "cmdstat_lpush", "cmdstat_get", "cmdstat_exec", "errorstat_WRONGTYPE"]
    {
        assert_eq!(figures(&mut pair.proxied, name), figures(&mut pair.plain, name), "{name}");
    }
    let histogram = pair.proxied.call("LATENCY HISTOGRAM MSET nonsense");
    assert_eq!((histogram.items().len(), histogram.field("mset").field("calls").int()), (2, 1));
}

#[test]
fn memory_and_latency_reports_have_the_shape_of_one_servers() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["MSET in0 a in1 b in2 c", "MEMORY PURGE", "LATENCY LATEST", "LATENCY HISTORY command"]);
        pair.agree_each(["LATENCY GRAPH nothing", "LATENCY RESET", "CONFIG SET latency-monitor-threshold 5"]);
        let (proxied, plain) = (pair.proxied.call("MEMORY STATS"), pair.plain.call("MEMORY STATS"));
        assert_eq!((shape(&proxied), proxied.field("keys.count").int()), (shape(&plain), 3));
        assert!(proxied.field("total.allocated").int() > 2 * plain.field("total.allocated").int());
        assert!(pair.proxied.call("MEMORY DOCTOR").text().contains("Node n2:"));
        pair.fleet.nodes[0].client().ok("DEBUG SLEEP 0.01");
        pair.fleet.nodes[2].client().ok("DEBUG SLEEP 0.05");
        let latest = pair.proxied.call("LATENCY LATEST");
        assert!(latest.items().iter().any(|event| event[0] == "command" && event[3].int() >= 50), "{latest:?}");
        assert!(pair.proxied.call("LATENCY HISTORY command").items().iter().any(|sample| sample[1].int() >= 50));
        assert!(pair.proxied.call("LATENCY GRAPH command").text().contains("Node n2:"));
    });
}

#[test]
fn the_command_log_and_rediss_own_hot_keys_cover_every_node_where_the_server_has_them() {
    let mut pair = Pair::start(3).speaking(true);
    pair.agree_each(["COMMANDLOG LEN large-request", "HOTKEYS GET", "HOTKEYS START METRICS 1 NET COUNT 2"]);
    let big = "x".repeat(2 << 20);
    pair.agree_each([["SET", "in0", &big[..1 << 20]], ["SET", "in1", "small"], ["SET", "in2", &big]]);
    pair.agree_each(["COMMANDLOG LEN large-request", "HOTKEYS STOP"]);
    if server().is_valkey {
        assert_eq!(pair.proxied.call("COMMANDLOG GET 1 large-request").items().len(), 1);
    } else if at_least(8, 6) {
        let ranking = pair.proxied.call("HOTKEYS GET")[0].field("by-net-bytes").clone();
        assert_eq!([ranking[0].text(), ranking[2].text()], ["in2", "in0"]);
    }
}

#[test]
fn acl_describes_the_proxys_users_and_their_refusals_without_passwords() {
    let users =
        "users: [{name: default, admin: true}, {name: shop, password: secret, keys: ['shop:*'], read_only: true}]";
    let fleet = Fleet::with(1, users);
    let (mut admin, mut shop) = (fleet.client().resp3(), fleet.client());
    assert_eq!(admin.call("ACL USERS").texts(), ["default", "shop"]);
    let rules = ["user default on nopass ~* &* +@all", "user shop on ~shop:* &* +@all -@admin -@write"];
    assert_eq!(admin.call("ACL LIST").texts(), rules);
    assert_eq!(*admin.call("ACL GETUSER shop").field("keys"), "~shop:*");
    assert!(admin.call("ACL GETUSER nobody").is_null());
    admin.ok("ACL DRYRUN shop GET shop:1");
    assert!(admin.call("ACL DRYRUN shop SET shop:1 v").text().contains("no permissions"));
    admin.fails("ACL DRYRUN nobody GET k", "ERR User 'nobody' not found");
    shop.pipeline(["AUTH shop wrong", "AUTH shop secret", "GET other", "GET other"]);
    let log = admin.call("ACL LOG");
    let entries =
        log.items().iter().map(|it| (it.field("count").int(), it.field("reason").text(), it.field("object").text()));
    assert_eq!(Vec::from_iter(entries), [(2, "key".into(), "other".into()), (1, "auth".into(), "AUTH".into())]);
    for command in ["ACL LIST", "ACL LOG", "CONFIG SET hz 11", "CLIENT PAUSE 1"] {
        shop.fails(command, "NOPERM");
    }
}

#[test]
fn a_pause_stops_the_clients_of_every_worker_until_it_ends() {
    let mut pair = Pair::beside(Fleet::with(3, "workers: 2"), Redis::start());
    pair.agree_each(["CLIENT PAUSE soon", "CLIENT PAUSE -1", "CLIENT PAUSE 1 READ", "CLIENT PAUSE 600000 WRITE"]);
    let mut writers = [pair.connect(), pair.connect()];
    for writer in &mut writers {
        writer.agree("GET in0");
        writer.send("SET in0 v");
        assert!(writer.proxied.is_silent_for(MOMENT));
    }
    assert_eq!(pair.fleet.nodes[0].client().call("INCR direct"), 1);
    pair.agree("CLIENT UNPAUSE");
    writers.iter_mut().for_each(|writer| drop(writer.agree_on_next("the write")));
    pair.agree_each(["CLIENT PAUSE 50", "GET in0"]);
}

#[test]
fn the_exporter_reads_the_same_as_from_one_redis() {
    let mut pair = Pair::start(3);
    pair.agree_each(["MSET in0 a in1 b in2 c", "EXPIRE in0 5000", "MGET in0 in1", "LPUSH in0 a"]);
    let scrape = |address: String| {
        let (port, mut exporter) = (Port::reserve(), command("prometheus-redis-exporter"));
        exporter.args(["-redis.addr", &address, "-web.listen-address", &port.address(), "-check-single-keys", "in1"]);
        let _exporter = Process::spawn(exporter);
        eventually_some("the exporter listens", || Client::try_connect(&port.address()).ok());
        request_at(&port.address(), "GET /metrics", "").body
    };
    let (proxied, plain) = (scrape(pair.fleet.proxy.address()), scrape(pair.oracle.address()));
    let line = |sheet: &str, name: &str| sheet.lines().find(|line| line.starts_with(name)).map(String::from);
    for name in [
        "redis_up ",
        "redis_exporter_last_scrape_error",
        r#"redis_db_keys{db="db0"}"#,
        r#"redis_db_keys_expiring{db="db0"}"#,
        r#"redis_commands_total{cmd="mset"}"#,
        r#"redis_commands_total{cmd="mget"}"#,
        r#"redis_commands_failed_calls_total{cmd="lpush"}"#,
        r#"redis_errors_total{err="WRONGTYPE"}"#,
        "redis_connected_clients ",
        "redis_blocked_clients ",
        "redis_pubsub_channels ",
        "redis_key_size",
    ] {
        assert_eq!(line(&proxied, name).as_ref(), Some(&line(&plain, name).expect(name)));
    }
    assert_eq!(
        line(&proxied, "redis_config_maxclients").as_deref().and_then(|it| it.split(' ').nth(1)),
        pair.proxied.info("maxclients").as_deref()
    );
}
