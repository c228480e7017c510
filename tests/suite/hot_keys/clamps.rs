use std::thread;
use std::time::{Duration, Instant};

use super::{repeat, row, stat};
use crate::support::wait::eventually_some;
use crate::support::{Client, Fleet, Reply, eventually};

const CLAMPED: &str = "workers: 4\nhotkeys: {clamp: {'product:*': 500}, window: 1s, rotation: 1s}";

fn passed(replies: &[Reply]) -> usize {
    replies.iter().filter(|reply| !reply.is_error("THROTTLED")).count()
}

fn burst(clients: &mut [Client], command: &str, each: usize) -> usize {
    thread::scope(|scope| {
        let senders: Vec<_> =
            clients.iter_mut().map(|client| scope.spawn(move || passed(&repeat(client, command, each)))).collect();
        senders.into_iter().map(|sender| sender.join().unwrap()).sum()
    })
}

/// What `attempt` gives for a fresh key, the first time that the machine lets it finish within a clamp's second.
fn within_a_second<T>(mut attempt: impl FnMut(&str) -> T) -> T {
    let mut keys = (0..).map(|number| format!("product:{number}"));
    eventually_some("an attempt takes under a second", || {
        let start = Instant::now();
        let outcome = attempt(&keys.next()?);
        (start.elapsed() < Duration::from_secs(1)).then_some(outcome)
    })
}

fn rules(client: &mut Client) -> Vec<String> {
    let describe = |rule: &Reply| {
        let [glob, scope, source] = ["glob", "scope", "source"].map(|name| rule.field(name).text());
        format!("{glob} {} {scope} {source}", rule.field("per_second").int())
    };
    client.call("PROXY CLAMPS").items().iter().map(describe).collect()
}

#[test]
fn a_burst_over_several_workers_passes_exactly_the_limit_and_other_keys_are_unaffected() {
    let fleet = Fleet::with(3, CLAMPED);
    let mut clients: Vec<_> = (0..8).map(|_| fleet.client()).collect();
    let (key, through) = within_a_second(|key| (key.to_owned(), burst(&mut clients, &format!("INCR {key}"), 250)));
    assert_eq!(through, 500);
    assert_eq!(fleet.nodes[fleet.proxy.node_of(&key)].client().call(["GET", &key]), "500");
    assert_eq!(burst(&mut clients, "INCR user:1", 250), 2000);
    assert_eq!(burst(&mut clients, "INCR product:other", 50), 400);
}

#[test]
fn a_rotation_in_the_middle_of_a_burst_changes_nothing() {
    let fleet = Fleet::with(3, CLAMPED);
    let mut clients: Vec<_> = (0..8).map(|_| fleet.client()).collect();
    let mut admin = fleet.client();
    let mut keys = (0..).map(|number| format!("product:{number}"));
    let through = eventually_some("a rotation falls inside a burst", || {
        let (command, start) = (format!("GET {}", keys.next()?), Instant::now());
        let first = burst(&mut clients, &command, 40);
        let before = stat(&mut admin, "rotations");
        while stat(&mut admin, "rotations") == before {
            if start.elapsed() > Duration::from_millis(600) {
                return None;
            }
        }
        let second = burst(&mut clients, &command, 210);
        (start.elapsed() < Duration::from_secs(1)).then_some(first + second)
    });
    assert_eq!(through, 500);
}

#[test]
fn a_refusal_names_the_key_and_the_wait_and_shows_in_the_report() {
    let fleet = Fleet::with(1, "hotkeys: {clamp: {'product:*': 2}, window: 10m, rotation: off}");
    let mut client = fleet.client();
    let (key, replies) = within_a_second(|key| (key.to_owned(), repeat(&mut client, &format!("GET {key}"), 5)));
    assert_eq!(passed(&replies[..2]), 2);
    let error = replies[2].error().unwrap();
    assert!(error.starts_with("THROTTLED") && error.contains(&key), "{error}");
    let wait: u64 = error.strip_suffix(" ms").unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!((1..=1010).contains(&wait), "{error}");

    let row = row(&mut client, &key, |_| true);
    assert_eq!([row.field("reads").int(), row.field("clamped").int(), row.field("limit").int()], [5, 3, 2]);
    eventually("the key passes again", || client.call(["GET", &key]).is_null());
}

#[test]
fn a_command_with_several_keys_is_refused_whole_and_uses_up_nothing() {
    let fleet = Fleet::with(3, "hotkeys: {clamp: {shut: 0, 'product:*': 1}}");
    let mut client = fleet.client();
    for command in ["MSET a 1 b 1 c 1 product:1 1 shut 1", "DEL product:1 shut", "SUNIONSTORE product:1 shut"] {
        assert!(client.fails(command, "THROTTLED").contains("shut"));
    }
    assert!(fleet.nodes.iter().all(|node| node.keys(0).is_empty()));
    client.ok("SET product:1 1");
}

#[test]
fn a_transaction_is_charged_at_exec_and_refused_whole() {
    let fleet = Fleet::with(3, "hotkeys: {clamp: {'product:*': 3}}");
    let mut client = fleet.client();
    let (key, replies) = within_a_second(|key| {
        let (incr, tally) = (format!("INCR {key}"), format!("INCR tally:{key}"));
        let discarded = ["MULTI", &incr, &incr, "DISCARD"];
        let transaction = ["MULTI", &tally, &incr, &incr, "EXEC"];
        (key.to_owned(), client.pipeline([&discarded[..], &transaction, &transaction, &[&incr]].concat()))
    });
    assert_eq!(replies[8].texts(), ["1", "1", "2"]);
    assert!(replies[13].is_error("THROTTLED"), "{replies:?}");
    assert_eq!(replies[14], 3);
    assert_eq!(client.call(format!("GET tally:{key}")), "1");
}

#[test]
fn a_refused_transaction_lets_go_of_its_watch() {
    let fleet = Fleet::with(1, "hotkeys: {clamp: {shut: 0}}");
    let mut client = fleet.client();
    assert!(client.pipeline(["WATCH key", "MULTI", "GET shut", "EXEC"])[3].is_error("THROTTLED"));
    fleet.client().ok("SET key changed");
    assert_eq!(client.pipeline(["MULTI", "GET key", "EXEC"])[2].texts(), ["changed"]);
}

#[test]
fn scripts_and_recipes_are_clamped_but_a_lock_can_always_be_extended_and_released() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.call("LOCK.ACQUIRE lock 60000 TOKEN mine");
    client.ok("PROXY CLAMP * 0");
    for command in ["EVAL 'return 1' 1 key", "LIMIT.HIT key 5 1000", "LOCK.ACQUIRE other 1000", "BLPOP list 0"] {
        client.fails(command, "THROTTLED");
    }
    assert_eq!(client.call("LOCK.EXTEND lock mine 60000"), 1);
    assert_eq!(client.pipeline(["MULTI", "LOCK.EXTEND lock mine 60000", "EXEC"])[2].texts(), ["1"]);
    assert_eq!(client.call("LOCK.RELEASE lock mine"), 1);
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn a_clamp_can_cover_only_reads_or_only_writes() {
    let fleet = Fleet::with(1, "hotkeys: {clamp: {'frozen:*': {writes: 0}}}");
    let mut client = fleet.client();
    client.ok("PROXY CLAMP hidden:* 0 READS");
    client.fails("SET frozen:1 x", "THROTTLED");
    assert!(client.call("GET frozen:1").is_null());
    client.ok("SET hidden:1 x");
    client.fails("GET hidden:1", "THROTTLED");
    assert_eq!(client.call("SUNIONSTORE hidden:2 frozen:2"), 0);
}

#[test]
fn a_rule_holds_on_every_worker_once_it_is_acknowledged() {
    let fleet = Fleet::with(1, "workers: 4");
    let mut clients: Vec<_> = (0..8).map(|_| fleet.client()).collect();
    assert!(rules(&mut clients[0]).is_empty());
    clients[0].ok("PROXY CLAMP key 0");
    assert_eq!(burst(&mut clients, "GET key", 1), 0);
    assert_eq!(clients[1].call("PROXY UNCLAMP key"), 1);
    assert_eq!(burst(&mut clients, "GET key", 1), 8);
    assert_eq!(clients[2].call("PROXY UNCLAMP key"), 0);
}

#[test]
fn rules_set_at_run_time_survive_a_reload_and_a_restart() {
    let mut fleet = Fleet::with(1, "hotkeys: {clamp: {kept: 1, lifted: 2, raised: 3}}");
    let mut client = fleet.client();
    client.ok("PROXY CLAMP added 0 writes");
    client.ok("PROXY CLAMP raised 30");
    assert_eq!(client.call("PROXY UNCLAMP lifted"), 1);
    let expected = ["added 0 writes runtime", "kept 1 all config", "raised 30 all runtime"];
    client.ok("PROXY RELOAD");
    assert_eq!(rules(&mut client), expected);

    fleet.proxy.restart();
    let mut client = fleet.client();
    client.fails("SET added x", "THROTTLED");
    assert_eq!(rules(&mut client), expected);
}

#[test]
fn a_wrong_rule_is_refused_and_only_an_admin_may_set_one() {
    let users = "users: [{name: default, password: a}, {name: ops, password: b, admin: true}]";
    let fleet = Fleet::over(vec![crate::support::Redis::start()], |setup| setup.yaml(users).login("ops", "b"));
    let mut client = fleet.client();
    for arguments in ["", "key", "key -1", "key 1.5", "key 4294967296", "key 1 sometimes", r#""\xff" 1"#] {
        client.fails(format!("PROXY CLAMP {arguments}"), "ERR");
    }
    assert!(rules(&mut client).is_empty());

    client.ok("AUTH default a");
    client.fails("PROXY CLAMP key 1", "NOPERM");
    client.fails("PROXY UNCLAMP key", "NOPERM");
}
