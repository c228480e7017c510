//! Commands that only the nodes know.

use super::{Server, marked_keys, request};
use crate::command::{Flags, Rejection, Serve, Table, describe};
use crate::resp::{Frame, Protocol, Value};

/// An entry of `COMMAND` as Redis 6.2 has it, to which later servers add `more`: key specs, then subcommands.
fn entry(name: &str, arity: i64, flags: &str, range: [i64; 3], more: &[Vec<Value>]) -> Value {
    let none = || Value::Array(Vec::new());
    let mut fields = vec![name.into(), arity.into(), Value::array(flags.split(' '))];
    fields.extend(range.map(Value::from).into_iter().chain([none()]));
    fields.extend(more.first().map(|_| none()).into_iter().chain(more.iter().cloned().map(Value::Array)));
    Value::Array(fields)
}

fn key_spec(flags: &str, begin: Value, find: Value) -> Value {
    Value::map([("flags", Value::array(flags.split(' '))), ("begin_search", begin), ("find_keys", find)])
}

fn step<const N: usize>(kind: &str, spec: [(&str, Value); N]) -> Value {
    Value::map([("type", kind.into()), ("spec", Value::map(spec))])
}

fn index(index: i64) -> Value {
    step("index", [("index", index.into())])
}

fn keyword(word: &str, from: i64) -> Value {
    step("keyword", [("keyword", word.into()), ("startfrom", from.into())])
}

fn range(last: i64, keystep: i64, limit: i64) -> Value {
    step("range", [("lastkey", last.into()), ("keystep", keystep.into()), ("limit", limit.into())])
}

fn taught(entries: impl IntoIterator<Item = Value>) -> Table {
    let mut table = Table::default();
    table.learn(Value::array(entries).into_reply(Protocol::Resp2).frame());
    table
}

/// How the table serves a request, and whether a confined user may send it.
fn treatment(table: &Table, line: &str) -> (Serve, bool) {
    let spec = table.find(request(line).view()).unwrap();
    (spec.serve, !spec.flags.has(Flags::DENY_CONFINED))
}

#[test]
fn a_new_command_routes_by_the_keys_that_it_declares() {
    let first = || key_spec("RO", index(1), range(0, 1, 0));
    let stored = vec![first(), key_spec("OW", keyword("INTO", -2), range(0, 1, 0))];
    let table = taught([
        entry("NEWGET", -2, "readonly", [1, 1, 1], &[vec![first()]]),
        entry("new.mset", -4, "write", [1, -1, 3], &[]),
        entry("new.mget", -3, "readonly", [1, -2, 1], &[]),
        entry("quiet.change", 2, "module", [1, 1, 1], &[]),
        entry("new.store", -2, "write movablekeys module", [1, 1, 1], &[stored]),
    ]);
    assert_eq!(marked_keys(&table, "newget a $"), "a");
    assert_eq!(marked_keys(&table, "NEW.MSET a $ 1 b $ 2"), "a! b!");
    assert_eq!(marked_keys(&table, "NEW.MGET a b $"), "a b");
    assert_eq!(marked_keys(&table, "QUIET.CHANGE a"), "a!");
    assert_eq!(marked_keys(&table, "NEW.STORE a into x INTO b"), "a b!");
    assert_eq!(marked_keys(&table, "NEW.STORE a"), "a");
    let spec = table.named("newget").unwrap();
    assert!(spec.sole_key && spec.serve == Serve::Keyed && spec.flags == Flags::READ);
}

#[test]
fn a_common_modules_keys_are_known_whatever_it_declares() {
    for (line, keys) in [
        ("JSON.GET a $.x $.y", "a"),
        ("JSON.MGET a b c $", "a b c"),
        ("JSON.MSET a $ 1 b $ 2", "a! b!"),
        ("JSON.DEBUG MEMORY a $", "a"),
        ("CF.COMPACT a", "a!"),
        ("CMS.MERGE a 2 b c WEIGHTS 1 2", "a! b c"),
        ("TDIGEST.MERGE a 2 b c COMPRESSION 9 OVERRIDE", "a! b c"),
        ("TS.CREATERULE a b AGGREGATION avg 10", "a! b!"),
        ("TS.DELETERULE a b", "a! b!"),
        ("TS.MADD a 1 2 b 3 4", "a! b!"),
        ("TS.NRANGE 2 a b - +", "a b"),
        ("TS.READ a 0 MAX_COUNT 5", "a"),
        ("FT.SUGADD a text 1", "a!"),
    ] {
        let table = taught([entry(line.split(' ').next().unwrap(), -1, "readonly module", [1, 1, 1], &[])]);
        assert_eq!(marked_keys(&table, line), keys, "{line}");
        assert_eq!(Table::default().find(request(line).view()), Err(Rejection::UnknownCommand));
    }
    let table = taught([entry("ts.read", -3, "readonly module", [1, 1, 1], &[])]);
    assert!(matches!(treatment(&table, "TS.READ a 0 BLOCK 0 1").0, Serve::Refused(_)));
}

#[test]
fn a_modules_command_that_may_reach_undeclared_keys_is_node_wide() {
    let first = || vec![key_spec("RW", index(1), range(0, 1, 0))];
    let entries = || {
        [
            entry("old.merge", -1, "write", [1, 1, 1], &[]),
            entry("x.merge", -2, "write module", [1, 1, 1], &[first()]),
            entry("x.link", 3, "write module", [1, 1, 1], &[first()]),
            entry("x.keyless", -1, "readonly module", [0; 3], &[vec![]]),
            entry("x.in-code", -2, "write movablekeys module", [1, 1, 1], &[first()]),
            entry("ft.new", 2, "readonly module", [1, 1, 1], &[first()]),
            entry("ft._list", -1, "admin module", [0; 3], &[vec![]]),
            entry("ft.cursor", -2, "module", [0; 3], &[vec![], vec![entry("ft.cursor|read", -4, "", [2, 2, 1], &[])]]),
            entry("ts.mrange", -1, "readonly module", [0, 0, -1], &[vec![]]),
        ]
    };
    let table = taught(entries().into_iter().chain(entries()).chain([entry("x.link", 4, "write", [1, 1, 1], &[])]));
    let lines = "OLD.MERGE a b,X.MERGE a b,X.LINK a b,X.LINK a b c,X.KEYLESS,X.IN-CODE a,FT.NEW i,FT._LIST,\
                 FT.CURSOR READ i 1,TS.MRANGE - + FILTER a=b";
    for line in lines.split(',') {
        assert_eq!(treatment(&table, line), (Serve::NodeWide, false), "{line}");
    }
    assert_eq!(treatment(&table, "X.MERGE a"), (Serve::Keyed, true));
    let takes_admin = |name| table.named(name).unwrap().flags.has(Flags::ADMIN);
    assert_eq!(["x.keyless", "ft.new", "ts.mrange"].map(takes_admin), [true, false, false]);
}

#[test]
fn subcommands_are_learnt_under_old_and_new_commands() {
    let sub = |name| entry(name, 3, "readonly", [2, 2, 1], &[vec![key_spec("RO", index(2), range(0, 1, 0))]]);
    let table = taught([
        entry("object", -2, "", [0; 3], &[vec![], vec![sub("object|size"), sub("get|stray")]]),
        entry("graph", -2, "", [0; 3], &[vec![], vec![sub("graph|order")]]),
        entry("set", -2, "", [0; 3], &[vec![], vec![sub("set|a")]]),
    ]);
    assert_eq!(marked_keys(&table, "OBJECT SIZE a"), "a");
    assert_eq!(marked_keys(&table, "GRAPH ORDER a"), "a");
    assert_eq!(marked_keys(&table, "GET stray"), "stray");
    assert_eq!(marked_keys(&table, "SET a b"), "a!");
    assert_eq!(table.find(request("GRAPH DROP a").view()), Err(Rejection::UnknownSubcommand));
}

#[test]
fn nothing_is_learnt_that_could_stall_a_link_or_reach_the_wrong_node() {
    let first = || key_spec("RW", index(1), range(0, 1, 0));
    let with = |name, spec| entry(name, -2, "write", [1, 1, 1], &[vec![first(), spec]]);
    let table = taught([
        entry("x.keyless", -1, "readonly", [0; 3], &[vec![]]),
        entry("x.admin", 2, "write admin", [1, 1, 1], &[]),
        entry("x.blocks", 3, "write blocking", [1, 1, 1], &[]),
        entry("x.in-code", -2, "write movablekeys", [1, 1, 1], &[vec![]]),
        entry("x.guessed", -2, "write movablekeys", [1, 1, 1], &[vec![first()]]),
        entry("x.channel", 2, "", [1, 1, 1], &[vec![key_spec("not_key", index(1), range(0, 1, 0))]]),
        entry("x.many", -6, "write", [1, 5, 1], &[vec![first(); 5]]),
        entry("x.backwards", -3, "write", [2, 1, 1], &[vec![]]),
        with("x.incomplete", key_spec("RW incomplete", keyword("KEYS", 2), range(-1, 1, 0))),
        with("x.unknown", key_spec("RW", step("unknown", []), step("unknown", []))),
        with("x.no-step", key_spec("RW", index(2), range(-1, 0, 0))),
        with("x.far", key_spec("RW", index(i64::MAX), range(0, 1, 0))),
        entry("POST", 2, "write", [1, 1, 1], &[]),
        entry(&"x".repeat(65), 2, "write", [1, 1, 1], &[]),
        entry("shutdown", -1, "write", [1, 1, 1], &[]),
        Value::Null,
    ]);
    assert!(table.specs().eq(Table::default().specs()));
}

#[test]
fn a_newer_servers_extra_arguments_reach_it() {
    let mut table = taught([entry("strlen", -2, "readonly", [1, 1, 1], &[]), entry("get", -2, "", [1, -1, 1], &[])]);
    table.learn(Server::start().call("COMMAND").frame());
    assert_eq!(marked_keys(&table, "STRLEN a UTF8"), "a");
    assert_eq!(table.named("strlen").unwrap().id, Table::default().named("strlen").unwrap().id);
    assert!(matches!(table.find(request("GET a b").view()), Err(Rejection::Arity(_))));
}

#[test]
fn learning_a_command_again_leaks_nothing_more() {
    let learn = || taught([entry("again.get", 2, "readonly", [1, 1, 1], &[])]).named("again.get").unwrap();
    assert!(std::ptr::eq(learn(), learn()));
}

#[test]
fn the_servers_own_key_specs_are_understood() {
    let mut server = Server::start();
    let mut lines = vec!["mset a 1 b 2", "lmove a b LEFT LEFT", "mget a b c"];
    if !server.is_redis_6() {
        lines.extend(["zunionstore a 2 b c WEIGHTS 1 2", "georadius a 0 0 1 m STORE b", "eval s 2 a b c"]);
    }
    for line in lines {
        let info = server.call(&format!("COMMAND INFO {}", line.split(' ').next().unwrap()));
        let table = taught([renamed(info.frame().item(0).unwrap())]);
        assert_eq!(marked_keys(&table, &format!("new.{line}")), marked_keys(&table, line));
    }
}

#[test]
fn the_proxy_describes_its_own_commands_as_a_server_would() {
    for spec in describe::own_specs().filter(|spec| spec.serve != Serve::Proxy) {
        let info = describe::own_info(spec).into_reply(Protocol::Resp2);
        let learnt = taught([renamed(info.frame())]).named(&format!("new.{}", spec.name)).unwrap();
        assert_eq!((learnt.arity, learnt.flags, learnt.sole_key), (spec.arity, spec.flags, true));

        let docs = describe::own_docs(spec).into_reply(Protocol::Resp2);
        let arguments = docs.frame().field("arguments").unwrap().items();
        let required = arguments.filter(|argument| argument.field("flags").is_none()).count();
        assert_eq!(required + 1, spec.arity.unsigned_abs() as usize, "{}", spec.name);
    }
}

fn renamed(entry: Frame<'_>) -> Value {
    let name = format!("new.{}", entry.item(0).and_then(|name| name.text()).unwrap());
    Value::array([name.into()].into_iter().chain(entry.items().skip(1).map(Value::from)))
}
