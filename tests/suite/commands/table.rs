//! No command that a server lists is unknown to the proxy, and none can harm a node or a shared link.

use tempfile::TempDir;

use crate::support::process::{command, run};
use crate::support::redis::server;
use crate::support::{Fleet, Pair, Redis, Reply};

/// The shortest request for each command and subcommand that `node` lists.
fn shortest_requests(node: &Redis) -> Vec<Vec<String>> {
    let commands = node.client().call("COMMAND");
    let subcommands = commands.items().iter().filter_map(|command| command.items().get(9)).flat_map(Reply::items);
    let request = |entry: &Reply| {
        let mut request: Vec<String> = entry[0].text().split('|').map(String::from).collect();
        request.resize(entry[1].int().unsigned_abs() as usize, "x".into());
        request
    };
    let is_http_trap = |request: &Vec<String>| ["post", "host:"].contains(&request[0].as_str());
    commands.items().iter().chain(subcommands).map(request).filter(|request| !is_http_trap(request)).collect()
}

#[test]
fn every_listed_command_is_served_or_refused_and_leaves_the_link_as_it_was() {
    let fleet = Fleet::with(1, "workers: 1");
    let mut bystander = fleet.client();
    for request in shortest_requests(&fleet.nodes[0]) {
        let reply = fleet.client().call(&request);
        assert!(!reply.is_error("ERR unknown command"), "{request:?}: {reply:?}");
        assert!(!reply.is_error("ERR unknown subcommand") || request[1] == "x", "{request:?}: {reply:?}");
        assert!(!reply.is_error("UNCERTAIN") && !reply.is_error("NODEDOWN"), "{request:?}: {reply:?}");

        let replies = bystander.pipeline(["HSET probe f v", "HGETALL probe"]);
        assert!(matches!(&replies[1], Reply::Array(pair) if pair[1] == "v"), "after {request:?}: {replies:?}");
        assert_eq!(fleet.nodes[0].client().call("DEL probe"), 1, "after {request:?}");
    }
}

#[test]
fn what_would_harm_a_node_is_refused_with_a_reason_and_never_reaches_it() {
    let fleet = Fleet::start(1);
    let (mut client, node) = (fleet.client(), &fleet.nodes[0]);
    let migrate = format!("MIGRATE 127.0.0.1 {} k 0 1", node.port());
    for (command, reason) in [
        ("SHUTDOWN NOSAVE", "stop a node"),
        ("REPLICAOF NO ONE", "role"),
        ("FAILOVER ABORT", "role"),
        ("DEBUG SLEEP 0", "stall or crash"),
        ("CONFIG SET maxmemory 1", "administers one node"),
        ("MODULE UNLOAD none", "administers one node"),
        (&migrate, "the ring decides"),
        ("SYNC", "replica"),
        ("SAVE", "BGSAVE"),
        ("ACL SETUSER default off", "configuration file"),
        ("SCRIPT DEBUG YES", "other clients share"),
        ("CLIENT PAUSE 600000", "stall"),
    ] {
        assert!(client.fails(command, "ERR").contains(reason), "{command}");
    }
    client.ok("SET k v");
    for name in ["shutdown", "replicaof", "failover", "debug", "migrate", "sync", "save"] {
        assert_eq!(node.calls(name), 0, "{name}");
    }
}

#[test]
fn a_malformed_request_gets_the_servers_own_error() {
    let mut pair = Pair::start(3);
    pair.agree_pipelined([
        "GET",
        "GET a b",
        "ZUNION 0 a",
        "ZUNION 3 a b",
        "ZUNIONSTORE a many b",
        "EVAL 'return 1' 2 a",
        "EVAL 'return 1' -1",
        "XREAD STREAMS a b 0",
        "XREAD COUNT 1 a 0",
        "SORT a STORE",
        "GEORADIUS a 0 0 1 m STORE",
        "CLUSTER INFO",
        "CLUSTER SLOTS",
        "CLUSTER RESET",
    ]);
    if server().version >= (7, 0) {
        pair.agree_pipelined(["NOPE a b", "OBJECT NOPE a", "OBJECT ENCODING", "CLUSTER NOPE", "LMPOP 9 a LEFT"]);
    }
}

#[test]
fn the_node_has_the_last_word_where_versions_differ_in_arity() {
    let mut pair = Pair::start(3);
    pair.agree_each(["ZADD z 1 a", "ZRANK z a WITHSCORE", "EXPIRE z 600 NX", "XSETID s 1-1 ENTRIESADDED 1"]);
}

#[test]
fn a_command_that_only_the_nodes_know_routes_by_its_keys() {
    let directory = TempDir::new().unwrap();
    let module = directory.path().join("novel.so").display().to_string();
    let mut compile = command("cc");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/commands/table_module.c");
    compile.args(["-shared", "-fPIC", "-o", &module, source]);
    run(compile).success();

    let fleet = Fleet::over((0..2).map(|_| Redis::with(&["--loadmodule", &module])).collect(), |setup| setup);
    let (mut client, here, there) = (fleet.client(), fleet.key_on(0), fleet.key_on(1));
    assert_eq!(client.call(["NOVEL.SECOND", &here, &there]), 2);
    assert_eq!((fleet.nodes[0].calls("novel.second"), fleet.nodes[1].calls("novel.second")), (0, 1));
    assert_eq!(client.call("NOVEL.ALL {t}a {t}b {t}c"), 3);
    client.fails(["NOVEL.ALL", &here, &there], "CROSSSLOT");
    client.fails("NOVEL.KEYLESS", "ERR unknown command");
    client.fails("NOVEL.ADMIN k", "ERR unknown command");
}
