//! The engine's conversions, errors and sandbox, against a real server's.

use super::rig::{Rig, eval};
use crate::resp::{OwnedRequest, Protocol};
use crate::script::{Digest, Invocation, ScriptFlags};

#[track_caller]
fn all_agree(scripts: &str) {
    let mut rig = Rig::start();
    scripts.lines().map(str::trim).filter(|line| !line.is_empty()).for_each(|line| rig.agree(&line.replace('¶', "\n")));
}

#[test]
fn what_a_script_returns_becomes_the_same_reply() {
    all_agree(
        r"
        return
        return {KEYS, ARGV, 1.9, -1.9, 2^63, -2^63, 1e300, 0/0, '', true, false, nil, 1}
        redis.setresp(3) return {true, false}
        return {{ok = 'fine\r\nnow'}, {err = 'BAD thing'}, {err = 'word'}, {err = 'A b\nc\r\n'}, {ok = 1}, {ok = 'a\0b'}}
        return {{double = 1.5}, {double = 0.1}, {double = 1e100}, {double = -1/0}, {double = 3}, {double = '1'}}
        return {{big_number = '12\n3'}, {verbatim_string = {format = 'md', string = 'a\nb'}}, {verbatim_string = {}}}
        return {{map = {'a', {3}}}, {set = {false, true}}, {map = {}}, {map = 1, 5}}
        return {function() end, cjson.null, coroutine.create(function() end)}
        return setmetatable({}, {__index = function() return 'x' end})
        return {redis.status_reply('a'), redis.error_reply('b'), redis.error_reply('-C d'), redis.error_reply('E f\r\n')}
        return {redis.status_reply(1), redis.error_reply(), redis.sha1hex('abc'), redis.sha1hex(1), redis.sha1hex({})}
        return {redis.REDIS_VERSION, redis.REDIS_VERSION_NUM, redis.REPL_ALL, redis.replicate_commands(), _VERSION}
        ",
    );
}

#[test]
fn a_node_s_reply_becomes_the_same_value() {
    let mut rig = Rig::start();
    let setup =
        "redis.call('hset', 'h', 'a', 1) redis.call('sadd', 's', 'm') redis.call('zadd', 'z', 1.5, 'm', 'inf', 'n')
        redis.call('set', 'n', '9007199254740993') redis.call('xadd', 'x', '1-1', 'f', 'v')";
    for protocol in [2, 3] {
        for command in [
            "'get', 'none'",
            "'mget', 'n', 'none', 'n'",
            "'incr', 'n'",
            "'hgetall', 'h'",
            "'smembers', 's'",
            "'zrange', 'z', 0, -1, 'withscores'",
            "'lpop', 'none', 2",
            "'xread', 'streams', 'x', 0",
            "'type', 'h'",
            "'incr', 'h'",
            "'lolwut', 'version', 0",
        ] {
            let call = format!("{setup} redis.setresp({protocol}) local reply = redis.pcall({command})");
            rig.agree(&format!("{call} return reply"));
            rig.agree(&format!("{call} return cmsgpack.pack(reply)"));
        }
    }
}

#[test]
fn errors_have_the_same_text_and_line() {
    all_agree(
        r"
        ¶error('mine')
        ¶error('mine', 0)
        ¶error({err = 'MINE too'})
        error(42)
        error()
        local function f() error('deep', 2) end¶f()
        return (
        ¶¶x = = 1
        ¶return nil + 1
        ¶return missing
        ¶missing = 1
        ¶redis.call = nil
        ¶string.x = 1
        ¶return io
        ¶return redis.call('incrby', KEYS[1], 'x')
        local function f()¶redis.call('nothing')¶end¶f()
        ¶redis.call('get')
        ¶redis.call()
        ¶redis.call('get', {})
        ¶redis.call('multi')
        ¶redis.call('eval', 'return 1', 0)
        ¶redis.call('lock.acquire', 'a', 1)
        return {redis.pcall('nothing'), redis.pcall(), redis.pcall('get', true)}
        ¶redis.setresp(4)
        ¶redis.sha1hex()
        ¶redis.log(1)
        return {redis.acl_check_cmd('get', 'x'), pcall(redis.acl_check_cmd, 'nothing')}
        ¶assert(false, 'claim')
        ¶local x = unpack(nil)
        ¶local x = unpack({}, 1, 1e5)
        ¶table.insert(nil, 1)
        ¶table.insert({})
        ¶for _ in pairs(nil) do end
        ¶local x = ('x'):rep()
        ¶local x = string.find()
        ¶for _ in string.gmatch(nil, 'x') do end
        ¶local x = tostring()
        ¶local x = math.random(0)
        local function f() return 1 + f() end¶f()
        ",
    );
}

#[test]
fn errors_are_caught_in_the_same_form() {
    all_agree(
        r"
        return {pcall(redis.call, 'incrby', 'a', 'x')}
        return {pcall(error, 'text')}
        return {pcall(error, {err = 'table'})}
        return select(2, pcall(error, {code = 5})).code
        return {pcall(function() return cjson.decode('{') end)}
        return {pcall(function(...) return ... end, 1, 'a', false)}
        return {xpcall(function() redis.call('nothing') end, function(e) return type(e) .. e.err end)}
        return {xpcall(function() error('x') end, function(e) return e .. '!' end)}
        return {coroutine.resume(coroutine.create(function() redis.call('nothing') end))}
        return {pcall(coroutine.wrap(function() redis.call('nothing') end))}
        local next = coroutine.wrap(function() coroutine.yield(redis.call('incr', 'a')) return 7 end) return {next(), next()}
        return {pcall(string.gsub, 'a', '.', function() error({err = 'inside'}) end)}
        return (string.gsub('ab', '.', function(key) return redis.call('incr', key) end))
        ",
    );
}

#[test]
fn the_standard_library_is_the_same() {
    all_agree(
        r"
        return {unpack({1, 2, 3}, 2)}
        return {select('#', unpack({}, 1, 7000)), select('#', unpack({}, 5, 1)), unpack({1, 2, 3}, -0, 1) == nil}
        local t = {3, 1} table.insert(t, 2) table.insert(t, 1, 9) table.sort(t) return {table.remove(t), table.remove(t, 1), t}
        local t = {} for i = 1, 2000 do t[i] = i * 7 % 2003 end table.sort(t) return {t[1], t[2000]}
        local t = {1, 3, 2} table.sort(t, function(a, b) return a > b end) return t
        return {loadstring('return 1 + 1')(), select(2, loadstring('return +')), loadstring('return KEYS[1]', 'x')()}
        local parts = {' 5', 'return'} return load(function() return table.remove(parts) end)()
        return {rawget(_G, 'redis') == redis, rawget(_G, 'nothing') == nil, _G.KEYS[1], ('x'):upper()}
        return {tostring(1e15), tostring(0.1), tostring(nil), tostring(setmetatable({}, {__tostring = function() return 'x' end}))}
        math.randomseed(42) return {math.random(1000), math.random(-5, 5), tostring(math.random())}
        local t = {} for i = 1, 900 do t = {map = {a = t}} end return t
        local t = {} for i = 1, 999 do t = {a = t} end return cjson.encode(cjson.decode(cjson.encode(t)))
        local t = {} for i = 1, 7900 do t[i] = 'm' .. i end return redis.call('sadd', 's', unpack(t))
        ",
    );
}

#[test]
fn flags_and_read_only_commands_forbid_writes() {
    let mut rig = Rig::start();
    for command in ["EVAL", "EVAL_RO"] {
        for shebang in ["", "#!lua\n", "#!lua flags=\n", "#!lua flags=no-writes,allow-stale\n"] {
            for call in ["'get', 'a'", "'set', 'a', 1", "'publish', 'a', 1"] {
                let script = format!("{shebang}return redis.call({call})");
                rig.agree_in(&OwnedRequest::new([command, &script, "0"]), Protocol::Resp2);
            }
        }
    }
}

#[test]
fn a_shebang_is_refused_if_a_node_refuses_it() {
    let mut rig = Rig::start();
    for script in ["#!lua", "#!perl\n", "#!lua flags=x\n", "#!lua x=y\n", "#!lua 'a\n", "#!lua flags=no-writes,\n"] {
        assert!(rig.node.send(&eval(script, "0"), Protocol::Resp2).frame().error().is_some(), "{script}");
        assert!(ScriptFlags::of_script(script.as_bytes()).is_err(), "{script}");
    }
}

#[test]
fn functions_run_from_their_library() {
    let mut rig = Rig::start();
    let library = "#!lua name=library
        local function add(keys, args) return redis.call('incrby', keys[1], args[1]) end
        redis.register_function('add', add)
        redis.register_function{function_name = 'globals', callback = function() return KEYS end}";
    rig.node.send(&OwnedRequest::new(["FUNCTION", "LOAD", library]), Protocol::Resp2);
    for call in ["FCALL add 1 a 5", "FCALL add 1 a x", "FCALL globals 0", "FCALL_RO add 1 a 5"] {
        let request = OwnedRequest::new(call.split(' '));
        let (expected, _) = rig.node.observe(request.view().bytes(), &rig.table);
        rig.node.call("FLUSHALL");
        let (body, digest) = (library.as_bytes().into(), Digest::of(library.as_bytes()));
        let invocation = Invocation { body, digest, is_function: true, ..rig.invocation(&request, Protocol::Resp2) };
        assert_eq!(rig.run(invocation, Some(ScriptFlags::default())), expected, "{call}");
    }
}
