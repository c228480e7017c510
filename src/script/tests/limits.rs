//! No script crashes, hangs or reads the proxy, or leaves anything for the next.

use std::convert::Infallible;
use std::time::Duration;

use super::rig::{Rig, eval};
use crate::resp::{Protocol, Reply};
use crate::script::{Kill, Limits};

#[test]
fn a_script_that_never_ends_is_stopped_and_frees_its_thread() {
    let mut rig = Rig::with(Limits { time: Duration::from_millis(10), ..Limits::default() });
    let scripts = [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "while true do xpcall(function() while true do end end, function() while true do end end) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "while true do load(function() while true do end end) end",
        "string.find(('a'):rep(99), ('a*'):rep(30) .. 'b')",
        "local t = {} for i = 1, 99 do t = {t, t} end return t",
        "local t = {} for i = 1, 99 do t = {t, t} end return cjson.encode(t)",
    ];
    // There are fewer threads than this, so one that stayed busy would leave a later script waiting for ever.
    for script in scripts.iter().flat_map(|script| [script; 17]) {
        assert!(rig.answer(script).contains("computed for longer"), "{script}");
    }
}

#[test]
fn a_script_that_allocates_without_end_is_stopped() {
    let mut rig = Rig::with(Limits { memory: 2 << 20, time: Duration::from_secs(60), ..Limits::default() });
    for script in [
        "local t = {} while true do t[#t + 1] = {} end",
        "local s = 'x' while true do pcall(function() s = s .. s end) end",
        "local s = 'x' while true do xpcall(function() s = s .. s end, type) end",
        "return ('x'):rep(2^31 - 1)",
        "local s = ('x'):rep(1e5) return s:gsub('.+', ('%0'):rep(1e5))",
        "local s, t = ('x'):rep(1e5), {} for i = 1, 999 do t[i] = s end return t",
        "local s, t = ('x'):rep(1e5), {} for i = 1, 999 do t[i] = s end return cmsgpack.pack(t)",
        "local s, t = ('x'):rep(1e5), {} for i = 1, 999 do t[i] = s end return redis.call('del', unpack(t))",
        "while true do pcall(cjson.decode, '[' .. ('[],'):rep(1e5) .. '1]') end",
    ] {
        assert!(rig.answer(script).contains("needed more memory"), "{script}: {}", rig.answer(script));
        assert_eq!(rig.answer("return 1"), ":1\r\n");
    }
}

#[test]
fn a_script_that_calls_without_end_is_stopped() {
    let mut rig = Rig::with(Limits { calls: 50, ..Limits::default() });
    assert!(rig.answer("while true do pcall(redis.call, 'incr', 'a') end").contains("more calls"));
    assert_eq!(rig.node.call("GET a").frame().int(), Some(50));
}

#[test]
fn script_kill_stops_a_script_unless_it_has_written() {
    let rig = Rig::with(Limits { time: Duration::from_secs(600), ..Limits::default() });
    for (command, expected) in [("get", Kill::Killed), ("incr", Kill::Unkillable)] {
        let request = eval(&format!("redis.call('{command}', 'a') while true do pcall(type, 1) end"), "0");
        let called = tokio::sync::Notify::new();
        let call = async |_, _, _| Ok::<_, Infallible>((called.notify_one(), Reply::new(b":1\r\n".into())).1);
        rig.runtime.block_on(async {
            let mut run = Box::pin(rig.engine.run(rig.invocation(&request, Protocol::Resp2), None, &rig.table, call));
            tokio::select! { _ = &mut run => panic!("it ended"), () = called.notified() => {} }

            assert_eq!(rig.engine.kill(true).await, Kill::NotBusy);
            assert_eq!(rig.engine.kill(false).await, expected);
            if expected == Kill::Killed {
                assert!(run.await.unwrap().frame().is_error("ERR Script killed by user with SCRIPT KILL"));
            }
        });
    }
    assert_eq!(rig.runtime.block_on(rig.engine.kill(false)), Kill::NotBusy);
}

#[test]
fn what_would_crash_or_stall_plain_lua_is_an_error() {
    let mut rig = Rig::start();
    for (script, error) in [
        ("return unpack({}, -2^31, 2^31 - 1)", "too many results"),
        ("return unpack({}, 0, 2^31 - 1)", "too many results"),
        ("table.insert({}, -2^31 + 1, 1)", "out of bounds"),
        ("return ('a'):rep(1e5):find(('a?'):rep(1e5))", "too complex"),
        ("return assert(loadstring(string.dump(function() end)))", "binary chunk"),
        ("return assert(loadstring(('('):rep(1e5)))", "too many syntax levels"),
        ("cjson.decode_max_depth(1e9) return cjson.decode(('['):rep(1e6))", "too many nested"),
        ("local t = {} t[1] = t cjson.encode_max_depth(1e9) return cjson.encode(t)", "excessive nesting"),
        ("return cmsgpack.unpack(('\\145'):rep(1e6))", "stack overflow"),
        ("return cmsgpack.unpack(('\\160'):rep(1e5))", "stack overflow"),
        ("return struct.unpack(('c1'):rep(1e5), ('x'):rep(1e5))", "stack overflow"),
        ("local t = {} t[1] = t return t", "reached lua stack limit"),
        ("local function f() return (('x'):gsub('.', f)) end return f()", "stack overflow"),
        ("local function f() return coroutine.wrap(f)() end return f()", "stack overflow"),
        ("error(setmetatable({}, {__index = error}))", "unknown error"),
    ] {
        assert!(rig.answer(script).contains(error), "{script}: {}", rig.answer(script));
    }
}

#[test]
fn nothing_outside_can_be_reached() {
    let mut rig = Rig::start();
    for name in ["io", "require", "package", "debug", "dofile", "loadfile", "print", "newproxy", "module"] {
        let script = format!("return {{rawget(_G, '{name}') == nil, rawget(getfenv(type), '{name}') == nil}}");
        assert_eq!(rig.answer(&script), "*2\r\n:1\r\n:1\r\n", "{name}");
    }
    assert_eq!(rig.answer("return os.getenv == nil and os.execute == nil and os.time == nil"), ":1\r\n");
}

#[test]
fn a_script_leaves_nothing_for_the_next() {
    let mut rig = Rig::start();
    let probe = "return {cjson.encode(1/3), ('a'):upper(), rawget(_G, 'x') == nil, #string, #_G, tostring({}), false,
        tostring(math.random()), tostring(os.clock()), collectgarbage('count'), loadstring('return type(redis)')()}";
    let expected = rig.answer(probe);
    for script in [
        "cjson.encode_number_precision(2) redis.setresp(3) math.randomseed(1) os.clock() tostring({})",
        "rawset(_G, 'x', 1)",
        "table.insert(string, 1)",
        "setmetatable(_G, nil)",
        "getmetatable('').__index = {}",
        "getmetatable('').__index.upper = string.lower",
        "getmetatable(_G).__index = {}",
        "setfenv(0, {})",
    ] {
        rig.answer(script);
        assert_eq!(rig.answer(probe), expected, "{script}");
    }
}
