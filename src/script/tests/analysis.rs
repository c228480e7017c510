//! What the analysis knows, and that it never claims too much.

use std::collections::BTreeSet;

use super::generator;
use super::rig::{Node, eval};
use crate::command::Table;
use crate::resp::OwnedRequest;
use crate::script::Params;
use crate::script::analysis::{Analysis, Footprint};

const PARAMS: &str = "2 k1 k2 a1 a2 a3";

fn predicted(footprint: &Footprint, request: &OwnedRequest) -> Option<BTreeSet<Vec<u8>>> {
    let mut keys = BTreeSet::new();
    footprint.keys(Params::of(request.view()).unwrap(), |key| _ = keys.insert(key.to_vec())).then_some(keys)
}

/// The keys in order, or else how the script can run.
fn verdict(code: &str, function: Option<&str>) -> String {
    let analysis = Analysis::new(code.as_bytes(), function.is_some(), &Table::default());
    let footprint = analysis.footprint(function.map(str::as_bytes));
    match predicted(footprint, &eval(code, PARAMS)) {
        Some(keys) => Vec::from_iter(keys.iter().map(|key| key.escape_ascii().to_string())).join(" "),
        None if footprint.guardable => "guardable".into(),
        None => "unguardable".into(),
    }
}

#[test]
fn a_node_sees_no_key_that_the_analysis_did_not_predict() {
    let (mut node, table, mut known) = (Node::start(), Table::default(), 0);
    for seed in 0..1500 {
        let script = generator::script(seed);
        let request = eval(&script, if seed % 5 == 0 { "1 k1 a1" } else { PARAMS });
        let analysis = Analysis::new(script.as_bytes(), false, &table);
        assert!(analysis.footprint(None).guardable, "seed {seed} was not read:\n{script}");
        let Some(predicted) = predicted(analysis.footprint(None), &request) else { continue };

        let (reply, seen) = node.observe(request.view().bytes(), &table);

        assert!(!reply.frame().is_error("ERR Error compiling"), "seed {seed}: {reply:?}\n{script}");
        assert!(seen.is_subset(&predicted), "seed {seed}: {:?}\n{script}", seen.difference(&predicted));
        assert!(analysis.footprint(None).writes || node.call("DBSIZE").frame().int() == Some(0), "seed {seed}");
        known += usize::from(!seen.is_empty());
    }
    assert!(known > 500, "only {known} scripts touched keys that were known");
}

#[test]
fn keys_are_followed_through_variables_loops_and_functions() {
    for (script, keys) in [
        ("return 1", ""),
        ("return redis.call('lpush', ARGV[1], 'job')", "a1"),
        ("return redis.call('get', KEYS[1] .. ':' .. ARGV[2] .. 7)", "k1:a27"),
        ("local call, key = server.call, KEYS[2] call('SET', key, KEYS[1])", "k2"),
        ("for i = 1, #KEYS do redis.call('del', 'x' .. KEYS[i]) end", "xk1 xk2"),
        ("for _, key in ipairs(KEYS) do redis.call('incr', key) end", "k1 k2"),
        ("redis.call('del', unpack(ARGV, 2))", "a2 a3"),
        ("for i = 1, #KEYS, 99 do redis.call('del', unpack(KEYS, i, math.min(i + 98, #KEYS))) end", "k1 k2"),
        ("local key, ttl = unpack(ARGV) redis.call('expire', key, ttl)", "a1"),
        ("local function name(id) return 'u:' .. id end redis.call('get', name(tostring(ARGV[1])))", "u:a1"),
        ("redis.call('hset', KEYS[1], unpack(cjson.decode(ARGV[1])))", "k1"),
        ("redis.call('xreadgroup', 'GROUP', ARGV[1], ARGV[2], 'STREAMS', KEYS[1], '>')", "k1"),
        ("redis.call('zunionstore', KEYS[1], 1, KEYS[2], 'WEIGHTS', ARGV[1])", "k1 k2"),
        ("redis.call('publish', KEYS[1], table.concat(ARGV)) return redis.call('time')", ""),
        ("redis.call('get', KEYS[3])", ""),
        ("redis.call('get', '\\255\\n')", "\\xff\\n"),
    ] {
        assert_eq!(verdict(script, None), keys, "{script}");
    }
}

#[test]
fn in_doubt_keys_are_unknown() {
    for (script, way) in [
        ("redis.call('get', redis.call('get', KEYS[1]))", "guardable"),
        ("redis.call(ARGV[1], KEYS[1])", "guardable"),
        ("redis.call('get', tostring(KEYS[3]))", "guardable"),
        ("redis.call('no such command', KEYS[1])", "guardable"),
        ("redis.call('copy', KEYS[1], KEYS[2], 'db', 1)", "unguardable"),
        ("local key = '' for i = 1, 99 do key = key .. 'x' end redis.call('get', key)", "guardable"),
        ("redis.call('keys', '*')", "guardable"),
        ("redis.call('scan', 0)", "unguardable"),
        ("redis.call('select', 1)", "unguardable"),
        ("redis.call('sort', KEYS[1])", "unguardable"),
        ("redis.call('flushdb')", "unguardable"),
        ("_G.redis.call('get', 'x')", "unguardable"),
        ("loadstring(ARGV[1])()", "unguardable"),
        ("this is not Lua", "unguardable"),
    ] {
        assert_eq!(verdict(script, None), way, "{script}");
    }
}

#[test]
fn each_function_of_a_library_has_its_own_keys() {
    let library = "local function get(key) return redis.call('get', key) end
        redis.register_function('One', function(keys) return get(keys[1]) end)
        redis.register_function{function_name = 'two', callback = function(_, args) redis.call('del', args[2]) end}
        redis.register_function('all', function() return redis.call('dbsize') end)";
    for (function, keys) in [("oNE", "k1"), ("two", "a2"), ("all", "unguardable"), ("missing", "guardable")] {
        assert_eq!(verdict(library, Some(function)), keys, "{function}");
    }
}

#[test]
fn a_library_may_keep_the_keys_of_an_earlier_call() {
    for body in [
        "redis.call('get', kept) kept = keys[1]",
        "kept.get = kept.get or function() redis.call('get', keys[1]) end kept.get()",
    ] {
        let library = format!("local kept = {{}} redis.register_function('f', function(keys) {body} end)");
        assert_eq!(verdict(&library, Some("f")), "guardable", "{body}");
    }
}

#[test]
fn no_source_overflows_a_small_stack() {
    let nested = ["(", "{", "do ", "function f() ", "not ", "a .. ", "a[", "f(function() return ", "if a then "];
    let chained = [" + a", " or a", ".a", "()", ":a()", ", a"];
    let analyse = move || {
        for piece in nested {
            for start in ["", "return "] {
                assert_eq!(verdict(&format!("{start}{}", piece.repeat(20_000)), None), "unguardable", "{piece}");
            }
        }
        for piece in chained {
            let script = format!("local a = redis.call('get', KEYS[1]) return a{}", piece.repeat(5_000));
            assert_eq!(verdict(&script, None), "k1", "{piece}");
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(analyse).unwrap().join().unwrap();
}

#[test]
fn a_script_that_takes_too_much_work_is_given_up() {
    let functions = "f = function(g) g(f) end ".repeat(2_000);
    assert_eq!(verdict(&format!("local f {functions} f(f) redis.call('get', KEYS[1])"), None), "guardable");
}
