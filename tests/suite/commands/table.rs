//! No command that a server lists is unknown to the proxy, and none can harm a node or a shared link.

use std::env;

use tempfile::TempDir;

use crate::support::process::{command, run};
use crate::support::redis::server;
use crate::support::{Client, Fleet, Pair, Redis, Reply};

/// Where Debian's `redis-redisearch` puts it.
const SEARCH_MODULE: &str = "/usr/lib/redis/modules/redisearch.so";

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
        ("CONFIG REWRITE", "administers one node"),
        ("MODULE UNLOAD none", "administers one node"),
        (&migrate, "the ring decides"),
        ("SYNC", "replica"),
        ("SAVE", "BGSAVE"),
        ("ACL SETUSER default off", "configuration file"),
        ("SCRIPT DEBUG YES", "other clients share"),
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

/// Two nodes with the module at `path`. One database is on one of them, and `tenant` is confined to `{t}*`.
fn fleet_with_module(path: &str, whole_database: u32) -> Fleet {
    let users = "users: [{name: default, admin: true}, {name: tenant, password: pw, keys: ['{t}*']}]";
    let yaml = format!("{users}\nring: {{whole_databases: [{whole_database}]}}");
    Fleet::over((0..2).map(|_| Redis::with(&["--loadmodule", path])).collect(), |setup| setup.yaml(&yaml))
}

fn fleet_with_test_module() -> Fleet {
    let directory = TempDir::new().unwrap();
    let module = directory.path().join("novel.so").display().to_string();
    let mut compile = command("cc");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/commands/table_module.c");
    compile.args(["-shared", "-fPIC", "-o", &module, source]);
    run(compile).success();
    fleet_with_module(&module, 1)
}

fn tenant(fleet: &Fleet) -> Client {
    let mut client = fleet.client();
    client.ok("AUTH tenant pw");
    client
}

#[test]
fn a_command_that_only_the_nodes_know_routes_by_its_keys() {
    let fleet = fleet_with_test_module();
    let (mut client, here, there) = (fleet.client(), fleet.key_on(0), fleet.key_on(1));
    assert_eq!(client.call(["NOVEL.SECOND", &here, &there]), 2);
    assert_eq!((fleet.nodes[0].calls("novel.second"), fleet.nodes[1].calls("novel.second")), (0, 1));
    assert_eq!(client.call("NOVEL.ALL {t}a {t}b {t}c"), 3);
    client.fails(["NOVEL.ALL", &here, &there], "CROSSSLOT");
    client.fails("NOVEL.ADMIN k", "ERR unknown command");
    client.fails("BF.ADD k item", "ERR unknown command");
}

#[test]
fn keys_that_a_common_module_does_not_declare_are_placed_and_checked() {
    let fleet = fleet_with_test_module();
    let (mut client, mut tenant, here, there) = (fleet.client(), tenant(&fleet), fleet.key_on(0), fleet.key_on(1));
    for shape in [
        "JSON.MGET <x> <y> $",
        "JSON.MSET <x> $ 1 <y> $ 2",
        "CMS.MERGE <x> 1 <y>",
        "TDIGEST.MERGE <x> 2 <x> <y> OVERRIDE",
        "TS.CREATERULE <x> <y> AGGREGATION avg 10",
        "TS.DELETERULE <x> <y>",
        "TS.MADD <x> 1 2 <y> 3 4",
    ] {
        let with = |x, y| shape.replace("<x>", x).replace("<y>", y);
        client.fails(with(&here, &there), "CROSSSLOT");
        tenant.fails(with("{t}a", "other{t}"), "NOPERM");
        assert_eq!(tenant.call(with("{t}a", "{t}b")), shape.matches(' ').count() as i64, "{shape}");
    }
}

#[test]
fn a_module_command_that_may_reach_any_key_needs_its_database_on_one_node() {
    let fleet = fleet_with_test_module();
    let (mut spread, mut whole, mut tenant) = (fleet.client(), fleet.client(), tenant(&fleet));
    whole.ok("SELECT 1");
    tenant.ok("SELECT 1");
    for command in ["TS.MRANGE - + FILTER a=b", "TS.QUERYINDEX a=b", "NOVEL.KEYLESS", "NOVEL.FIRST {t}a b"] {
        assert!(spread.fails(command, "ERR").contains("spread over several nodes"), "{command}");
        assert_eq!(whole.call(command), command.matches(' ').count() as i64, "{command}");
        tenant.fails(command, "NOPERM");
    }
    assert_eq!(spread.call("NOVEL.FIRST a"), 1);
}

#[test]
fn a_search_sees_every_document_or_is_refused() {
    let fleet = fleet_with_module(&env::var("RINGWAY_TEST_SEARCH_MODULE").unwrap_or(SEARCH_MODULE.into()), 0);
    let mut client = fleet.client();
    client.ok("SELECT 1");
    for command in ["FT.CREATE {t}index SCHEMA title TEXT", "FT.SEARCH {t}index word", "FT.MGET {t}index a b"] {
        assert!(client.fails(command, "ERR").contains("spread over several nodes"), "{command}");
        tenant(&fleet).fails(command, "NOPERM");
    }
    assert_eq!(client.call("FT.SUGADD words hello 1"), 1);
    assert_eq!(client.call("FT.SUGGET words he")[0], "hello");

    client.ok("SELECT 0");
    client.ok("FT.CREATE index SCHEMA title TEXT");
    (0..20).for_each(|number| client.ok(format!("FT.ADD index doc:{number} 1 FIELDS title word")));
    assert_eq!(client.call("FT.SEARCH index word NOCONTENT")[0], 20);
}
