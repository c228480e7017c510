//! Scripts whose keys are not the ones that they declare, or are on several nodes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::{HIDE, audited, digest, eval};
use crate::support::wait::eventually_some;
use crate::support::{Fleet, Pair, Redis, eventually};

const TRANSFER: &str = "redis.call('decrby', KEYS[1], 7) return redis.call('incrby', KEYS[2], 7)";

#[test]
fn only_the_keys_that_a_script_touches_count() {
    Pair::in_both_protocols(|pair| {
        pair.agree(eval("return redis.call('lpush', ARGV[1], 'job')", "1 in0 in1"));
        pair.agree(eval("return redis.call('incr', 'in2')", "0"));
        pair.agree(eval("return redis.call('set', KEYS[1] .. KEYS[3], KEYS[2])", "3 {in1}: 1700000000 "));
        pair.agree(eval("for i = 1, 9 do redis.call('incr', KEYS[1] .. ':' .. i) end", "1 namespace"));
        pair.agree_each(["LLEN in1", "GET in2", "GET {in1}:", "MGET namespace:1 namespace:2 namespace:3"]);
        pair.proxied.fails(eval("return redis.call('del', ARGV[1])", "0 __ringway:fence"), "NOPERM");
    });
}

#[test]
fn a_script_finds_the_keys_of_every_node() {
    let by_keys = "local keys = redis.call('keys', 'cache:*') return redis.call('del', unpack(keys))";
    let by_scan = "local cursor, count = 0, 0 repeat local page = redis.call('scan', cursor, 'match', 'cache:*')
        cursor = tonumber(page[1]) for _, key in ipairs(page[2]) do count = count + redis.call('del', key) end
        until cursor == 0 return count";
    Pair::in_both_protocols(|pair| {
        for script in [by_keys, by_scan] {
            pair.agree_pipelined((0..90).map(|number| format!("SET cache:{number} x")));
            assert_eq!(pair.agree(eval(script, "0")), 90);
        }
    });
}

#[test]
fn each_kind_of_call_gets_the_reply_that_redis_gives() {
    let calls = [
        "'mset', 'in0', 1, 'in1', 2, 'in2', 3",
        "'mget', 'in0', 'none', 'in2'",
        "'incrby', 'in0', '9007199254740993'",
        "'incrbyfloat', 'in1', 0.5",
        "'lpush', 'in2', 'wrong type'",
        "'rename', 'in0', '{in1}renamed'",
        "'rename', 'in0', '{in1}renamed'",
        "'rpush', '{in0}list', 'a', 'b\\r\\n', ''",
        "'rpoplpush', '{in0}list', '{in2}list'",
        "'lmpop', 2, '{in1}none', '{in0}list', 'left', 'count', 5",
        "'lpop', '{in0}list', 2",
        "'sadd', '{in0}set', 'a'",
        "'sunionstore', '{in1}set', '{in0}set', '{in2}none'",
        "'sinter', '{in0}set', '{in1}set'",
        "'spop', '{in1}set', 1",
        "'zincrby', '{in0}sorted', 1.5, 'm'",
        "'zunion', 2, '{in0}sorted', '{in1}none', 'withscores'",
        "'zpopmin', '{in0}sorted', 1",
        "'bitfield', '{in0}bits', 'overflow', 'fail', 'incrby', 'u2', 0, 9, 'get', 'u2', 0",
        "'xadd', '{in1}stream', '1-1', 'f', 'v'",
        "'xread', 'streams', '{in0}none', '{in1}stream', 0, 0",
        "'publish', 'channel', 'message'",
        "'echo', 'back'",
        "'dbsize'",
        "'select', 99",
        "'select', 2",
        "'mset', 'in0', 'x', 'in1', 'y'",
        "'move', 'in0', 3",
        "'select', 0",
        "'del', 'in1', 'in2', 'in0'",
        "'flushdb'",
        "'set', 'in2', 'last', 'get'",
    ];
    let calls = String::from_iter(calls.map(|call| format!("add(redis.pcall({call})) ")));
    Pair::in_both_protocols(|pair| {
        for protocol in [2, 3] {
            let add = "local all = {} local function add(reply) all[#all + 1] = {reply} end";
            pair.agree(eval(&format!("{add} redis.setresp({protocol}) {calls} return all"), "0"));
            pair.agree("DBSIZE");
        }
    });
}

#[test]
fn an_error_ends_a_script_and_keeps_its_writes() {
    Pair::in_both_protocols(|pair| {
        pair.agree(eval("redis.call('set', KEYS[1], 'x')\nredis.call('incrby', KEYS[2], 'x')", "2 in0 in1"));
        pair.agree(eval("redis.call('incr', KEYS[2]) redis.call('get', KEYS[1]) error('mine')", "2 in0 in1"));
        pair.agree(["EVAL_RO", TRANSFER, "2", "in1", "in2"]);
        pair.agree(["EVAL_RO", "return redis.call('mget', unpack(KEYS))", "2", "in0", "in1"]);
    });
}

#[test]
fn scripts_run_in_their_place_inside_multi_and_in_a_pipeline() {
    let hidden = format!("{HIDE} return redis.call('incrby', hide(ARGV[1]), redis.call('get', hide(ARGV[2])))");
    let line = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
    let commands = [
        line("SET in0 100"),
        eval(TRANSFER, "2 in0 in1"),
        line("RENAME in1 in2"),
        eval(&hidden, "0 in0 in2"),
        eval("return redis.call('incr', ARGV[1])", "1 in0 in2"),
        line("MGET in0 in1 in2"),
    ];
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined(commands.clone());
        for watch in ["UNWATCH", "WATCH in1 in2"] {
            pair.agree_pipelined(
                [line(watch), line("MULTI")].into_iter().chain(commands.clone()).chain([line("EXEC")]),
            );
        }
        pair.agree("WATCH in2");
        pair.connect().agree("INCR in2");
        pair.agree_pipelined([line("MULTI"), eval(TRANSFER, "2 in0 in1"), line("EXEC")]);
    });
}

#[test]
fn functions_run_on_any_keys() {
    let library = format!(
        "#!lua name=bank\n{HIDE}
        redis.register_function('move', function(KEYS) {TRANSFER} end)
        redis.register_function('bump', function(_, args) return redis.call('incr', hide(args[1])) end)
        redis.register_function{{function_name = 'sum', flags = {{'no-writes'}}, callback = function(keys)
            return redis.call('get', keys[1]) + redis.call('get', keys[2])
        end}}"
    );
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined([&["FUNCTION", "LOAD", &library][..], &["FCALL", "move", "2", "in0", "in1"]]);
        pair.agree_each(["FCALL bump 0 in2", "FCALL bump 1 {in1} {in1}a", "FCALL_RO sum 2 in0 in2", "FCALL none 0"]);
        pair.agree_each(["FCALL_RO move 2 in0 in1", "FCALL sum 2 in0 none", "FCALL bump 1 {in1} in0"]);
        let changed = library.replace("keys[2]", "'in2'");
        pair.agree_pipelined([&["FUNCTION", "LOAD", "REPLACE", &changed][..], &["FCALL", "sum", "1", "in0"]]);
    });
}

#[test]
fn nobody_sees_half_a_script() {
    let (fleet, is_done) = (Fleet::with(3, "workers: 2"), AtomicBool::new(false));
    let hidden = format!("{HIDE} local KEYS = {{hide(ARGV[1]), hide(ARGV[2])}} {TRANSFER}");
    fleet.client().ok("MSET in0 0 in1 0 in2 0");
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut client = fleet.client();
            while !is_done.load(SeqCst) {
                let balances = client.call("MGET in0 in1 in2").texts();
                assert_eq!(balances.iter().map(|text| text.parse::<i64>().unwrap()).sum::<i64>(), 0, "{balances:?}");
            }
        });
        let writers =
            [eval(TRANSFER, "2 in0 in1"), eval(TRANSFER, "2 in1 in2"), eval(&hidden, "0 in2 in0")].map(|call| {
                let mut client = fleet.client();
                scope.spawn(move || (0..60).all(|_| client.call(call.clone()).error().is_none()))
            });
        let all_ran = writers.map(|writer| writer.join().unwrap());
        is_done.store(true, SeqCst);
        reader.join().unwrap();
        assert_eq!(all_ran, [true; 3]);
    });
    assert_eq!(fleet.client().call("MGET in0 in1 in2").texts(), ["0"; 3]);
}

#[test]
fn script_kill_stops_a_script_in_the_proxy_while_other_keys_are_served() {
    let fleet = Fleet::with(3, "workers: 1");
    let (mut spinner, mut other) = (fleet.client(), fleet.client());
    spinner.send(eval("redis.call('mget', KEYS[1], KEYS[2]) while true do end", "2 in0 in1"));
    eventually("the script has started", || fleet.nodes[0].calls("mget") > 0);
    other.ok("SET in2 served");
    other.ok("SCRIPT KILL");
    assert!(spinner.read().is_error("ERR Script killed by user"));
    other.ok("SET in0 served");
}

#[test]
fn a_full_node_refuses_a_script_only_until_it_has_written() {
    let fleet = Fleet::over((0..3).map(|_| Redis::start()).collect(), |setup| setup);
    let mut client = fleet.client();
    client.ok("MSET in0 1 in1 1");
    fleet.nodes.iter().for_each(|node| node.client().ok("CONFIG SET maxmemory 1"));

    client.fails(eval(TRANSFER, "2 in0 in1"), "OOM");
    assert_eq!(client.call(eval("redis.call('del', KEYS[1]) return redis.call('incr', KEYS[2])", "2 in0 in1")), 2);
}

#[test]
fn the_keys_that_a_script_touches_count_for_clamps_the_report_and_the_cache() {
    let fleet = Fleet::with(3, "hotkeys: {cache: ['config:*'], cache_threshold: 1, cache_max_age: 10m}");
    let mut client = fleet.client();
    let hidden = format!("{HIDE} return redis.call('incr', hide(ARGV[1]))");
    for script in [&hidden, "return redis.call('incr', ARGV[1])"] {
        for _ in 0..30 {
            let count = client.call(eval(script, "1 elsewhere config:count")).int();
            assert_eq!(client.pipeline(["GET config:count"; 3])[2], count.to_string());
        }
    }
    eventually_some("the writes are reported", || {
        let rows = client.call("PROXY HOTKEYS");
        rows.items().iter().find(|row| *row.field("key") == "config:count" && row.field("writes").int() > 30).map(drop)
    });
    client.ok("PROXY CLAMP blocked:* 0");
    for script in [&hidden, "return redis.call('incr', ARGV[1])"] {
        client.fails(eval(script, "0 blocked:1"), "THROTTLED");
    }
    assert_eq!(*audited(&mut client, &digest(&hidden)).field("way"), "database");
}

#[test]
fn a_tracking_client_hears_of_a_key_that_its_script_read() {
    let fleet = Fleet::start(3);
    for script in
        [format!("{HIDE} return redis.call('get', hide(ARGV[1]))"), "return redis.call('get', ARGV[1])".into()]
    {
        let mut reader = fleet.client().resp3();
        reader.ok("CLIENT TRACKING ON");
        reader.call(eval(&script, "0 in2"));
        fleet.client().ok("SET in2 changed");
        assert_eq!(reader.read()[1].texts(), ["in2"]);
    }
}

#[test]
fn a_script_that_publishes_is_told_of_every_subscriber() {
    let mut pair = Pair::start(3);
    let mut subscribers = Vec::from_iter((0..5).map(|_| pair.connect()));
    subscribers.iter_mut().for_each(|subscriber| drop(subscriber.agree("SUBSCRIBE news")));
    for keys in ["0", "1 in1"] {
        assert_eq!(pair.agree(eval("return redis.call('publish', 'news', #KEYS)", keys)), 5);
        subscribers.iter_mut().for_each(|subscriber| drop(subscriber.agree_on_next("the message")));
    }
}
