//! The guard, on a real node.

use std::collections::BTreeSet;

use super::generator;
use super::rig::{Node, eval};
use crate::command::Table;
use crate::resp::{OwnedRequest, Reply, Value};
use crate::ring::{Ring, Settings};
use crate::script::analysis::Analysis;
use crate::script::guard::{Observation, Scopes};
use crate::script::{Guard, Params, Scope, ScriptFlags, Trip, shebang};

struct Bench {
    node: Node,
    table: Table,
    settings: Settings,
    /// What comes before the tag in the key that the scope is made from.
    start: &'static str,
}

struct Outcome {
    trip: Option<Trip>,
    reply: Reply,
    keys: BTreeSet<Vec<u8>>,
}

impl Bench {
    fn start() -> Self {
        Self { node: Node::start(), table: Table::default(), settings: Settings::default(), start: "" }
    }

    fn guarded(&mut self, body: &[u8], function: Option<&str>, request: &OwnedRequest, token: &str) -> Outcome {
        let analysis = Analysis::new(shebang::split(body).1, function.is_some(), &self.table);
        let function = function.map(|name| (name.as_bytes(), ScriptFlags::default()));
        let (guard, scopes) = (Guard::new(body, function, &analysis, &self.table), Scopes::new(&self.settings));
        let scope = scopes.of(token.as_bytes(), format!("{}{{{token}}}", self.start).as_bytes()).unwrap();
        let request = Guard::request("EVAL", &guard.body, Params::of(request.view()).unwrap(), &scope);
        let (reply, keys) = self.node.observe(&request, &self.table);
        let reworded = reply.frame().error().map(|error| Value::Error(guard.reword(error)).into_reply(<_>::default()));
        Outcome { trip: guard.trip(reply.frame()), reply: reworded.unwrap_or(reply), keys }
    }

    fn script(&mut self, script: &str) -> Outcome {
        self.guarded(script.as_bytes(), None, &eval(script, "1 {t}a x y"), "t")
    }
}

#[test]
fn a_generated_script_is_stopped_exactly_when_it_would_leave_its_token() {
    let (mut bench, mut trips) = (Bench::start(), 0);
    let ring = Ring::new(&bench.settings, [("only", 1)]).unwrap();
    let are_inside = |keys: &BTreeSet<Vec<u8>>| keys.iter().all(|key| ring.token(0, key) == b"t");
    for seed in 0..600 {
        let script = generator::script(seed);
        let request = eval(&script, "2 {t}1 2{t} {t}3 t 5{t}");
        let (reply, keys) = bench.node.observe(request.view().bytes(), &bench.table);

        let guarded = bench.guarded(script.as_bytes(), None, &request, "t");

        assert!(are_inside(&guarded.keys), "seed {seed}: {:?}\n{script}", guarded.keys);
        match guarded.trip {
            None => assert_eq!((guarded.reply, guarded.keys), (reply, keys), "seed {seed}\n{script}"),
            Some(Trip::Early) => assert_eq!(bench.node.call("DBSIZE").frame().int(), Some(0), "seed {seed}\n{script}"),
            Some(Trip::Late) => {}
        }
        trips += usize::from(guarded.trip.is_some());
    }
    assert!((100..400).contains(&trips), "{trips} of 600 tripped");
}

#[test]
fn the_guard_tells_whether_the_script_had_an_effect() {
    let mut bench = Bench::start();
    for (first, trip) in [("get", Trip::Early), ("incr", Trip::Late), ("del", Trip::Late), ("exists", Trip::Early)] {
        let script = format!("redis.call('{first}', KEYS[1]) redis.call('set', ARGV[1], 1)");
        assert_eq!(bench.script(&script).trip, Some(trip), "{first}");
    }
    assert_eq!(bench.script("redis.call('publish', 'c', 1) redis.call('get', 'x')").trip, Some(Trip::Late));
}

#[test]
fn a_script_cannot_catch_the_guard() {
    let mut bench = Bench::start();
    for catch in [
        "redis.pcall('get', 'x')",
        "repeat until pcall(redis.call, 'get', 'x')",
        "xpcall(function() redis.call('get', 'x') end, function() redis.call('set', KEYS[1], 1) end)",
        "coroutine.resume(coroutine.create(function() redis.call('get', 'x') end))",
        "pcall(coroutine.wrap(function() server.call('get', 'x') end))",
    ] {
        let outcome = bench.script(&format!("{catch} return redis.call('set', KEYS[1], 1)"));
        assert_eq!((outcome.trip, outcome.keys.len()), (Some(Trip::Early), 0), "{catch}");
    }
}

#[test]
fn commands_that_are_named_as_the_script_runs_are_checked_too() {
    let mut bench = Bench::start();
    for (command, is_inside) in [
        ("MSET {t}1 x {t}2 y", true),
        ("MSET {t}1 x y {t}2", false),
        ("ZUNIONSTORE {t}1 1 {t}2 WEIGHTS 2", true),
        ("ZUNIONSTORE {t}1 2 {t}2 x", false),
        ("XREAD COUNT 1 STREAMS {t}1 {t}2 0 0", true),
        ("XREAD STREAMS {t}1 x 0 0", false),
        ("GEORADIUS {t}1 0 0 1 km STOREDIST x", false),
        ("COPY {t}1 {t}2 REPLACE", true),
        ("COPY {t}1 {t}2 DB 1", false),
        ("Object Encoding {t}1", true),
        ("OBJECT ENCODING x", false),
        ("BITOP AND {t}1 {t}2", true),
        ("TIME", true),
        ("KEYS {t}*", false),
        ("SELECT 1", false),
        ("SORT {t}1 BY x*", false),
    ] {
        let script = "return redis.call(unpack(ARGV))";
        let outcome = bench.guarded(script.as_bytes(), None, &eval(script, &format!("0 {command}")), "t");
        assert_eq!(outcome.trip.is_none(), is_inside, "{command}: {:?}", outcome.reply);
    }
}

#[test]
fn the_guard_agrees_with_the_ring_on_each_key_s_token() {
    let mut bench = Bench::start();
    for (name, globs) in [("a", &["a[b-c]?*", "*.%"][..]), ("b", &["a*", "[^a{]\\*", "b[]"])] {
        bench.settings.groups.insert(name.into(), globs.iter().map(|&glob| glob.into()).collect());
    }
    let (ring, mut rng) = (Ring::new(&bench.settings, [("only", 1)]).unwrap(), fastrand::Rng::with_seed(1));
    let script = "return redis.call('get', ARGV[1])";
    for _ in 0..300 {
        let pieces = ["a", "b", "c", ".%", "*", "{", "}", "{-\0}", "-\0"];
        let key = String::from_iter((0..rng.usize(1..4)).map(|_| pieces[rng.usize(..pieces.len())]));
        for token in ["group:a", "group:b", "-\0"] {
            let outcome = bench.guarded(script.as_bytes(), None, &eval(script, &format!("0 {key}")), token);
            assert_eq!(outcome.trip.is_none(), ring.token(0, key.as_bytes()) == token.as_bytes(), "{key:?} {token:?}");
        }
    }
}

#[test]
fn a_group_takes_a_key_from_its_hash_tag_whichever_key_was_declared() {
    let (mut bench, script) = (Bench::start(), "return redis.call('exists', ARGV[1], ARGV[2])");
    for start in ["", "user:", "rate:", "r"] {
        bench.start = start;
        for (key, is_inside) in [("{t}", true), ("rate:{t}", true), ("rq:{t}", false), ("{u}{t}", false), ("", false)] {
            for keys in [format!("0 {key} {start}{{t}}"), format!("0 {start}{{t}} {key}")] {
                let outcome = bench.guarded(script.as_bytes(), None, &eval(script, &keys), "t");
                assert_eq!(outcome.trip.is_none(), is_inside, "{keys}");
            }
        }
    }
}

#[test]
fn replies_and_errors_are_those_of_the_script_itself() {
    let mut bench = Bench::start();
    for script in [
        "return {#KEYS, #ARGV, ARGV[2], redis.LOG_WARNING, redis.sha1hex('')}",
        "\n\nredis.call('set', KEYS[1], 'x')\nredis.call('incr', KEYS[1])\nreturn 1",
        "local function f()\nreturn redis.call('incrby', KEYS[1], 'x')\nend\nreturn f()",
        "\nreturn redis.pcall('incrby', KEYS[1], 'x')",
        "\nreturn {pcall(redis.call, 'incrby', KEYS[1], 'x')}",
        "\nreturn redis.call('get')",
        "\nredis.call('get', {})",
        "\nredis.call()",
        "\n\nerror('mine')",
        "\nreturn nil .. 'x' -- the end",
        "#!lua flags=no-writes\n\nreturn redis.call('del', KEYS[1])",
        "redis.setresp(3) return redis.call('hgetall', KEYS[1])",
        "(function() end)()",
    ] {
        let (expected, _) = bench.node.observe(eval(script, "1 {t}a x y").view().bytes(), &bench.table);
        assert_eq!(bench.script(script).reply, expected, "{script}");
    }
}

#[test]
fn keys_may_be_listed_inside_a_group_of_prefixes() {
    let (mut bench, script) = (Bench::start(), "return redis.call('keys', ARGV[1])");
    bench.settings.groups.insert("x".into(), vec!["x".into(), "y*z".into()]);
    for (glob, group, is_inside) in
        [("rq:*", "rq", true), ("rq:a?", "rq", true), ("rq*", "rq", false), ("x*", "x", false), ("yz*", "x", false)]
    {
        let request = eval(script, &format!("0 {glob}"));
        let outcome = bench.guarded(script.as_bytes(), None, &request, &format!("group:{group}"));
        assert_eq!(outcome.trip.is_none(), is_inside, "{glob}");
    }
}

#[test]
fn an_observer_tells_the_keys_and_the_reply_of_a_generated_script() {
    let mut bench = Bench::start();
    for script in (0..200).map(generator::script) {
        let request = eval(&script, "2 k1 k2 a1 a2 a3");
        let (reply, keys) = bench.node.observe(request.view().bytes(), &bench.table);
        let observer =
            Guard::observer(script.as_bytes(), &Analysis::new(script.as_bytes(), false, &bench.table), &bench.table);
        let request = Guard::request("EVAL", &observer.body, Params::of(request.view()).unwrap(), &Scope::none());

        let (observed, _) = bench.node.observe(&request, &bench.table);

        match Guard::observed(observed.frame()) {
            Some(Observation { keys: seen, reply: own, .. }) => {
                assert_eq!(own, Some(reply.frame()), "{script}");
                assert!(keys.iter().all(|key| seen.contains(&key.as_slice())), "{script}");
            }
            None => assert_eq!(observer.reword(observed.frame().error().unwrap()), reply.frame().error().unwrap()),
        }
    }
}

#[test]
fn a_function_is_guarded_as_a_script() {
    let mut bench = Bench::start();
    let library = "#!lua name=library
        redis.register_function('add', function(keys, args)
            return redis.call('incrby', keys[1] .. args[1], args[2])
        end)
        redis.register_function{function_name = 'fail', callback = function() error('mine') end} -- the end";
    bench.node.send(&OwnedRequest::new(["FUNCTION", "LOAD", library]), <_>::default());
    for call in ["add 1 {t} a 5", "add 1 {t} a x", "fail 0"] {
        let request = OwnedRequest::new(["FCALL"].into_iter().chain(call.split(' ')));
        let (expected, _) = bench.node.observe(request.view().bytes(), &bench.table);
        assert_eq!(bench.guarded(library.as_bytes(), call.split(' ').next(), &request, "t").reply, expected, "{call}");
    }
    let request = OwnedRequest::new("FCALL add 1 t x 1".split(' '));
    assert_eq!(bench.guarded(library.as_bytes(), Some("add"), &request, "t").trip, Some(Trip::Early));
}
