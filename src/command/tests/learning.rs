//! Commands that only the nodes know.

use super::{Server, marked_keys, request};
use crate::command::{Flags, Rejection, Serve, Table, describe};
use crate::resp::{Frame, Protocol, Reply, Value};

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
    table.learn(Reply::of(&Value::array(entries), Protocol::Resp2).frame());
    table
}

#[test]
fn a_modules_commands_route_by_their_keys() {
    let stored = vec![key_spec("RO", index(1), range(0, 1, 0)), key_spec("OW", keyword("INTO", -2), range(0, 1, 0))];
    let table = taught([
        entry("JSON.GET", -2, "readonly", [1, 1, 1], &[]),
        entry("json.mset", -4, "write", [1, -1, 3], &[]),
        entry("json.mget", -3, "readonly", [1, -2, 1], &[]),
        entry("quiet.change", 2, "module", [1, 1, 1], &[]),
        entry("new.store", -2, "write movablekeys", [1, 1, 1], &[stored]),
    ]);
    assert_eq!(marked_keys(&table, "json.get a $"), "a");
    assert_eq!(marked_keys(&table, "JSON.MSET a $ 1 b $ 2"), "a! b!");
    assert_eq!(marked_keys(&table, "JSON.MGET a b $"), "a b");
    assert_eq!(marked_keys(&table, "QUIET.CHANGE a"), "a!");
    assert_eq!(marked_keys(&table, "NEW.STORE a into x INTO b"), "a b!");
    assert_eq!(marked_keys(&table, "NEW.STORE a"), "a");
    let spec = table.named("json.get").unwrap();
    assert!(spec.sole_key && spec.serve == Serve::Keyed && spec.flags == Flags::READ);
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
        entry("x.keyless", -1, "readonly", [0; 3], &[]),
        entry("x.admin", 2, "write admin", [1, 1, 1], &[]),
        entry("x.blocks", 3, "write blocking", [1, 1, 1], &[]),
        entry("x.in-code", -2, "write movablekeys", [1, 1, 1], &[]),
        entry("x.guessed", -2, "write movablekeys", [1, 1, 1], &[vec![first()]]),
        entry("x.channel", 2, "", [1, 1, 1], &[vec![key_spec("not_key", index(1), range(0, 1, 0))]]),
        entry("x.many", -6, "write", [1, 5, 1], &[vec![first(); 5]]),
        entry("x.backwards", -3, "write", [2, 1, 1], &[]),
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
        let info = Reply::of(&describe::own_info(spec), Protocol::Resp2);
        let learnt = taught([renamed(info.frame())]).named(&format!("new.{}", spec.name)).unwrap();
        assert_eq!((learnt.arity, learnt.flags, learnt.sole_key), (spec.arity, spec.flags, true));

        let docs = Reply::of(&describe::own_docs(spec), Protocol::Resp2);
        let arguments = docs.frame().field("arguments").unwrap().items();
        let required = arguments.filter(|argument| argument.field("flags").is_none()).count();
        assert_eq!(required + 1, spec.arity.unsigned_abs() as usize, "{}", spec.name);
    }
}

fn renamed(entry: Frame<'_>) -> Value {
    let name = format!("new.{}", entry.item(0).and_then(|name| name.text()).unwrap());
    Value::array([name.into()].into_iter().chain(entry.items().skip(1).map(Value::from)))
}
