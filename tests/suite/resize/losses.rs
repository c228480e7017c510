//! Nothing is deleted or overwritten unless a good copy is known to exist.

use tempfile::TempDir;

use super::rig::{Rig, UNHURRIED, assert_failed, change, contents, moving_key, settle, staying_key};
use crate::support::process::{command, run};
use crate::support::redis::at_least;
use crate::support::{Fleet, Redis, Relay, eventually};

#[test]
fn any_expiry_that_a_node_accepts_survives() {
    let rig = Rig::start(1);
    let (mut client, keys) = (rig.client(), [0, 1, 2].map(|index| moving_key(&format!("far{index}"))));
    let times = [i64::MAX, i64::MAX - 1, i64::MAX / 2 + 1_000_000_000_000_000];
    for (key, time) in keys.iter().zip(times) {
        client.ok(format!("SET {key} v PXAT {time}"));
    }
    rig.grow();
    for (key, time) in keys.iter().zip(times) {
        assert!(client.call(["GET", key]) == "v" && client.call(["PTTL", key]).int() > i64::MAX / 2, "{time}");
        assert!(!at_least(7, 0) || client.call(["PEXPIRETIME", key]) == time, "{time}");
    }
}

#[test]
fn the_cleaning_stops_at_once_when_the_target_loses_its_copies() {
    let losses: [fn(&mut Rig); 2] = [|rig| rig.nodes[1].restart(), |rig| rig.spare().client().ok("FLUSHALL")];
    for lose in losses {
        let mut rig = Rig::start(1).fill(2500);
        rig.grow_until("clean");
        lose(&mut rig);
        let originals = [0, 3].map(|db| rig.nodes[0].keys(db));
        assert_failed(&rig.resume("clean"), "committed", "node n1 lost data");
        assert_eq!([0, 3].map(|db| rig.nodes[0].keys(db)), originals);
    }
}

#[test]
fn a_loss_during_the_last_page_of_the_cleaning_is_reported() {
    let mut rig = Rig::start(1);
    rig.client().ok(["SET", &moving_key("k"), "v"]);
    rig.grow_until("clean");
    rig.nodes[1].restart();
    assert_failed(&rig.resume("clean"), "committed", "node n1 lost data");
}

#[test]
fn a_cleaning_deletes_nothing_where_the_sources_address_has_come_to_lead_to_the_target() {
    let (source, target) = (Redis::start(), Redis::start());
    let (relay, points) = (Relay::to(&source.address()), super::rig::Failpoints::new());
    let proxy = points.install(crate::support::Proxy::over([relay.address()]).yaml(UNHURRIED)).start();
    let (mut client, key) = (proxy.client(), moving_key("k"));
    client.ok(["SET", &key, "v"]);
    points.arm("released");
    client.ok(format!("PROXY ADD {} NAME n1", target.address()));
    points.wait("released");
    relay.retarget(&target.address());
    points.clear("released");
    assert_failed(&settle(&mut client), "committed", "lead to the same server");
    assert_eq!(target.keys(0), [key]);
}

#[test]
fn an_undo_deletes_nothing_where_the_targets_address_has_come_to_lead_to_the_source() {
    let rig = Rig::start(1).fill(50);
    let relay = Relay::to(&rig.spare().address());
    rig.run_until(&format!("PROXY ADD {} NAME n1", relay.address()), "scanned");
    relay.retarget(&rig.nodes[0].address());
    rig.client().ok("PROXY ABORT");
    assert_failed(&rig.resume("scanned"), "undone", "lead to the same server");
    rig.assert_readable(rig.client());
}

#[test]
fn not_even_force_deletes_a_stray_and_the_refusal_advises_a_repair() {
    let rig = Rig::start(2);
    let (mut client, stray) = (rig.client(), rig.proxy.key_on(0, "cart"));
    rig.nodes[1].client().ok(["SET", &stray, "precious"]);
    let is_on_n1 = |group: &String| rig.proxy.node_of(&format!("group:{group}")) == 1;
    let group = format!("PROXY GROUP {} cart:*", (0..).map(|number| format!("g{number}")).find(is_on_n1).unwrap());
    for command in [group.clone(), format!("{group} FORCE"), format!("{group} NOCOPY FORCE")] {
        let error = client.fails(command, "ERR");
        assert!(error.contains(&stray) && error.contains("PROXY REPAIR") && !error.contains("FORCE"), "{error}");
    }
    change(&mut client, "PROXY REPAIR");
    change(&mut client, &group);
    assert_eq!(client.call(["GET", &stray]), "precious");
}

#[test]
fn a_stray_that_the_check_missed_ends_even_a_forced_change() {
    let (rig, stray) = (Rig::start(1).fill(50), moving_key("stray"));
    rig.run_until(&format!("{} FORCE", rig.add()), "prepare");
    rig.spare().client().ok(["SET", &stray, "precious"]);
    assert_failed(&rig.resume("prepare"), "undone", &stray);
    assert_eq!(rig.spare().keys(0), [stray]);
}

#[test]
fn a_library_of_the_new_node_is_not_replaced_unasked_by_the_fleets_of_the_same_name() {
    let rig = Rig::start(1);
    let library = |answer| format!("#!lua name=lib\nredis.register_function('f', function() return {answer} end)");
    let loaded = [0, 1].map(|node| rig.nodes[node].client().call(["FUNCTION", "LOAD", &library(node)]) == "lib");
    assert_eq!(loaded, [at_least(7, 0); 2]);
    assert!(!at_least(7, 0) || rig.client().fails(rig.add(), "ERR").contains("library of its own, \"lib\""));
}

/// Writes that change a key though the node reports no change, with what the key starts as. A server that does not know
/// one leaves the key alone.
const UNREPORTED: [(&str, &str); 7] = [
    ("PING", "BITFIELD {} OVERFLOW FAIL INCRBY u2 100 9"),
    ("SET {} short", "BITFIELD {} OVERFLOW FAIL SET u2 100 9"),
    ("SETRANGE {} 2000000 big", "BITFIELD {} OVERFLOW FAIL SET u2 20000000 9"),
    ("XADD {} 1-1 f v", "XCFGSET {} IDMP-DURATION 7"),
    ("XADD {} 9000000000000-1 f v", "XIDMPRECORD {} producer id 9000000000000-1"),
    ("XADD {} 1-1 f v", "XSETID {} 5-5"),
    ("XGROUP CREATE {} g 0 MKSTREAM", "XGROUP CREATECONSUMER {} g c"),
];

#[test]
fn writes_that_tracking_does_not_report_are_copied() {
    // The second time, the source is being monitored already.
    for first in ["PING", "BITFIELD other SET u2 0 1"] {
        let rig = Rig::start(1);
        let keys = Vec::from_iter((0..UNREPORTED.len()).map(|index| moving_key(&format!("k{index}"))));
        let mut source = rig.nodes[0].client();
        source.pipeline(UNREPORTED.iter().zip(&keys).map(|((setup, _), key)| setup.replace("{}", key)));
        rig.grow_until("scanned");
        source.call(first);
        rig.points.arm("caught-up");
        rig.points.clear("scanned");
        rig.points.wait("caught-up");
        source.pipeline(UNREPORTED.iter().zip(&keys).map(|((_, write), key)| write.replace("{}", key)));
        let before = Vec::from_iter(keys.iter().map(|key| contents(&mut source, key)));
        rig.complete("caught-up");
        for ((key, before), (_, write)) in keys.iter().zip(before).zip(UNREPORTED) {
            assert!(contents(&mut rig.spare().client(), key) == before, "{write}");
        }
    }
}

#[test]
fn a_bitfield_that_cannot_be_seen_ends_the_change_unless_it_is_forced() {
    let rig = Rig::over(vec![Redis::with(&["--rename-command", "MONITOR", ""])], Redis::start(), UNHURRIED).fill(20);
    for force in ["", " FORCE"] {
        rig.run_until(&(rig.add() + force), "scanned");
        rig.client().call(format!("BITFIELD {} SET u2 0 1", staying_key("bits")));
        match force {
            "" => assert_failed(&rig.resume("scanned"), "undone", "node n0 forbids MONITOR"),
            _ => drop(rig.complete("scanned")),
        }
    }
    rig.assert_intact();
}

#[test]
fn a_compaction_rule_or_a_search_index_is_refused_by_name_and_a_plain_time_series_moves() {
    let directory = TempDir::new().unwrap();
    let module = directory.path().join("series.so").display().to_string();
    let mut compile = command("cc");
    compile.args(["-shared", "-fPIC", "-o", &module]);
    compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/resize/series_module.c"));
    run(compile).success();
    let node = || Redis::with(&["--loadmodule", &module]);
    let rig = Rig::over(vec![node()], node(), UNHURRIED);
    let (mut source, moving, staying) = (rig.nodes[0].client(), moving_key("ts"), staying_key("ts"));

    for (from, to) in [(&moving, &staying), (&staying, &moving)] {
        source.ok(["TS.CREATERULE", from, to]);
        let error = rig.client().fails(format!("{} FORCE", rig.add()), "ERR");
        assert!(error.contains(&moving) && error.contains("compaction rule"), "{error}");
        source.call(["DEL", from, to]);
    }
    let without_module = Redis::start();
    source.ok(["SET", &moving, "v"]);
    let error = rig.client().fails(format!("PROXY ADD {} NAME n1", without_module.address()), "ERR");
    assert!(error.contains("lacks the search index \"products\""), "{error}");
    source.pipeline([format!("DEL {moving}"), format!("TS.CREATE {moving}")]);
    let error = rig.client().fails(format!("PROXY ADD {} NAME n1 FORCE", without_module.address()), "ERR");
    assert!(error.contains(&moving) && error.contains("TSDB-TYPE"), "{error}");

    rig.grow_until("caught-up");
    source.ok(["TS.CREATERULE", &staying, &moving]);
    assert_failed(&rig.resume("caught-up"), "undone", "compaction rule");
    source.pipeline([format!("DEL {moving}"), format!("TS.CREATE {moving}")]);
    rig.grow();
    assert_eq!(rig.spare().client().call(["TYPE", &moving]), "TSDB-TYPE");
}

#[test]
fn a_confined_user_is_shown_no_other_keys_name() {
    let users = "users: [{name: ops, password: a, admin: true}, {name: tenant, password: b, keys: ['t:*']}]";
    let fleet = Fleet::over(vec![Redis::start()], |setup| setup.yaml(users).login("ops", "a"));
    let (mut ops, mut tenant, secret) = (fleet.client(), fleet.client(), moving_key("secret"));
    let small = Redis::with(&["--proto-max-bulk-len", "1mb"]);
    tenant.ok("AUTH tenant b");
    ops.call(["SETRANGE", &secret, "2000000", "x"]);
    ops.ok(["PROXY", "CLAMP", &secret, "1000"]);
    for command in [format!("PROXY ADD {} NAME n1", small.address()), format!("PROXY GROUP g {secret}")] {
        ops.ok(command);
        eventually("the admin sees the name", || format!("{:?}", settle(&mut ops)).contains(&secret));
        for subcommand in ["STATUS", "CLAMPS", "NODES", "PEERS"] {
            let reply = tenant.call(["PROXY", subcommand]);
            assert!(reply.error().is_none() && !format!("{reply:?}").contains("secret"), "{reply:?}");
        }
    }
}
