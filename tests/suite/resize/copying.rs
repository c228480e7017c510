//! What a change copies, and what it leaves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::rig::{DATABASES, Rig, UNHURRIED, assert_failed, assert_placed, change, moving_key, staying_key};
use crate::support::redis::{at_least, server};
use crate::support::wait::eventually_some;
use crate::support::{Redis, Relay, eventually};

#[test]
fn every_type_moves_with_its_ttl_in_every_database() {
    let (rig, tag) = (Rig::start(1), moving_key("tag"));
    let writes = ["SET k \"\\x00\\xff\"", "RPUSH k a b", "SADD k 1 2", "HSET k f v", "ZADD k 1.5 m", "XADD k 1-1 f v"];
    let key = |db: usize| [b"\xff\r\n{", tag.as_bytes(), b"}", &[db as u8]].concat();
    let mut client = rig.client();
    let mut dumps = Vec::new();
    for (db, write) in writes.iter().enumerate() {
        let mut write = crate::support::command::Command::arguments(*write);
        write[1] = key(db);
        client.ok(format!("SELECT {db}"));
        client.call(write);
        if db % 2 == 0 {
            client.call([&b"EXPIRE"[..], &key(db), b"1000"]);
        }
        dumps.push(client.call([&b"DUMP"[..], &key(db)]));
    }
    assert_eq!(*rig.grow().field("keys_copied"), writes.len() as i64);
    let mut target = rig.spare().client();
    for (db, dump) in dumps.iter().enumerate() {
        target.ok(format!("SELECT {db}"));
        assert_eq!(target.call([&b"DUMP"[..], &key(db)]), *dump);
        let ttl = target.call([&b"TTL"[..], &key(db)]).int();
        assert!(if db % 2 == 0 { (900..=1000).contains(&ttl) } else { ttl == -1 }, "{ttl}");
        assert_eq!(rig.nodes[0].keys(db as u32), [""; 0]);
    }
}

#[test]
fn changes_made_during_the_copy_are_followed_whoever_makes_them() {
    let mut rig = Rig::start(1).fill(100);
    let [lasting, fading, expiring, late] = ["lasting", "fading", "expiring", "late"].map(moving_key);
    let mut client = rig.client();
    client.pipeline([format!("SET {lasting} v EX 1000"), format!("MSET {fading} v {expiring} v")]);
    rig.grow_until("caught-up");
    rig.churn(rig.nodes[0].client());
    client.pipeline([format!("PERSIST {lasting}"), format!("EXPIRE {fading} 1000"), format!("PEXPIRE {expiring} 1")]);
    client.pipeline(["SELECT 9".into(), format!("SET {late} new"), "SELECT 0".into()]);
    rig.complete("caught-up");

    rig.assert_intact();
    assert_eq!(client.call(["TTL", &lasting]), -1);
    assert!(client.call(["TTL", &fading]).int() > 0);
    eventually("the key expires", || client.call(["EXISTS", &expiring]) == 0);
    assert_eq!(rig.spare().keys(9), [late]);
}

#[test]
fn field_ttls_move_where_the_server_has_them() {
    let (rig, key) = (Rig::start(1), moving_key("hash"));
    let (mut client, has_field_ttls) = (rig.client(), at_least(7, 4) && !server().is_valkey);
    client.call(format!("HSET {key} early 1 late 2 never 3"));
    assert!(!has_field_ttls || client.call(format!("HEXPIRE {key} 1000 FIELDS 1 early"))[0] == 1);
    rig.grow_until("caught-up");
    assert!(!has_field_ttls || client.call(format!("HEXPIRE {key} 2000 FIELDS 1 late"))[0] == 1);
    let state = [format!("HPEXPIRETIME {key} FIELDS 3 early late never"), format!("HMGET {key} early late never")];
    let before = client.pipeline(&state);
    rig.complete("caught-up");
    assert_eq!(client.pipeline(&state), before);
}

#[test]
fn what_consumer_groups_do_after_the_copy_moves_though_tracking_misses_it() {
    let bookkeeping = [
        "XREADGROUP GROUP g alice COUNT 1 STREAMS {} >",
        "XACK {} g 1-1",
        "XCLAIM {} g bob 0 45-1",
        "XCLAIM {} g alice 0 45-1 RETRYCOUNT 9 JUSTID",
        "XAUTOCLAIM {} g bob 0 0 COUNT 2",
        "XGROUP CREATE {} other 0",
        "XGROUP CREATECONSUMER {} g carol",
        "XGROUP DELCONSUMER {} g alice",
        "XGROUP SETID {} g 0",
        "XGROUP DESTROY {} g",
        "XSETID {} 99-0",
    ];
    let rig = Rig::start(1);
    let mut client = rig.client();
    let keys = Vec::from_iter((0..bookkeeping.len()).map(|index| moving_key(&format!("stream{index}"))));
    for key in &keys {
        client.pipeline((1..=60).map(|id| format!("XADD {key} {id}-1 f v")));
        client.ok(format!("XGROUP CREATE {key} g 0"));
        client.call(format!("XREADGROUP GROUP g alice COUNT 50 STREAMS {key} >"));
    }
    rig.grow_until("caught-up");
    for (command, key) in bookkeeping.iter().zip(&keys) {
        assert_eq!(client.call(command.replace("{}", key)).error(), None);
    }
    let describe = Vec::from_iter(keys.iter().map(|key| format!("XINFO STREAM {key} FULL COUNT 0")));
    let before = client.pipeline(&describe);
    rig.complete("caught-up");
    for ((after, before), command) in client.pipeline(&describe).iter().zip(before).zip(bookkeeping) {
        for field in ["groups", "last-generated-id", "entries"] {
            assert_eq!(after.field(field), before.field(field), "{command}");
        }
    }
}

#[test]
fn a_stream_that_is_only_polled_is_not_copied_again() {
    let (rig, key) = (Rig::start(1), moving_key("stream"));
    let poll = format!("XREADGROUP GROUP g alice STREAMS {key} >");
    rig.client().pipeline([format!("XADD {key} * f v"), format!("XGROUP CREATE {key} g 0"), poll.clone()]);
    rig.grow_until("caught-up");
    assert!(rig.client().call(poll).is_null());
    assert_eq!(*rig.complete("caught-up").field("keys_recopied"), 0);
}

#[test]
fn a_big_hash_is_named_in_the_plan_and_moves_whole() {
    let (rig, key) = (Rig::with(1, &format!("{UNHURRIED}\ntimeout: 60s")), moving_key("huge"));
    let fill = "for first = 1, 200000, 1000 do local fields = {} \
        for i = first, first + 999 do local n = string.format('%d', i) \
        fields[#fields + 1] = n fields[#fields + 1] = n end \
        redis.call('HSET', KEYS[1], unpack(fields)) end";
    rig.nodes[0].client().call(["EVAL", fill, "1", &key]);
    let plan = rig.client().call(format!("{} DRYRUN", rig.add()));
    assert_eq!(*plan.field("big_keys")[0].field("key"), key);
    rig.grow();
    let mut target = rig.spare().client();
    assert_eq!(target.call(["HLEN", &key]), 200_000);
    assert_eq!(target.call(["HMGET", &key, "1", "200000"]).texts(), ["1", "200000"]);
    assert_eq!(rig.nodes[0].keys(0), [""; 0]);
}

#[test]
fn big_values_pass_through_the_proxy_a_few_at_a_time() {
    let rig = Rig::over(vec![Redis::with(&["--rdbcompression", "no"])], Redis::start(), UNHURRIED);
    let tag = moving_key("tag");
    rig.nodes[0].client().pipeline((0..100).map(|i| format!("SETRANGE {{{tag}}}{i} 1000000 x")));
    let before = rig.proxy.peak_memory();
    assert!(rig.grow().field("bytes_copied").int() > 100_000_000);
    assert!(rig.proxy.peak_memory() < before + 40_000_000, "{before} became {}", rig.proxy.peak_memory());
}

#[test]
fn a_key_too_big_to_restore_ends_the_change_by_name() {
    let source = Redis::with(&["--rdbcompression", "no"]);
    let rig = Rig::over(vec![source], Redis::with(&["--proto-max-bulk-len", "1mb"]), UNHURRIED).fill(50);
    let key = moving_key("big");
    rig.nodes[0].client().call(["SETRANGE", &key, "2000000", "x"]);
    rig.grow_until("prepare");
    assert_failed(&rig.resume("prepare"), "undone", &format!("key \"{key}\" is too big"));
    rig.assert_intact();
}

#[test]
fn a_source_that_is_full_can_be_relieved() {
    let rig = Rig::start(1).fill(200);
    rig.nodes[0].client().ok("CONFIG SET maxmemory 1");
    rig.grow();
    rig.assert_intact();
}

#[test]
fn writers_that_outrun_the_copy_are_slowed_until_it_catches_up() {
    let rig = Rig::with(1, "resize: {hold_budget: 2s}");
    // Every round now takes a good part of the budget, in which the writer touches all its keys again.
    let relay = Relay::to(&rig.spare().address());
    relay.delay(std::time::Duration::from_millis(50));
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut client, mut turns) = (rig.client(), 0);
            while !stop.load(Ordering::SeqCst) && turns < 20_000 {
                turns += 1;
                assert!(client.pipeline((0..120).map(|i| format!("INCR busy:{i}"))).iter().all(|it| *it == turns));
            }
        });
        rig.client().ok(format!("PROXY ADD {} NAME n1", relay.address()));
        eventually("the brake is on", || rig.client().call("PROXY STATUS").field("brake_ms").int() > 0);
        let status = super::rig::settle(&mut rig.client());
        stop.store(true, Ordering::SeqCst);
        assert!(status.field("error").is_null() && writer.join().is_ok(), "{status:?}");
    });
}

#[test]
fn the_status_shows_progress_and_the_copy_rate_can_be_changed_meanwhile() {
    let mut rig = Rig::with(1, "resize: {copy_rate: 20}").fill(1000);
    let mut client = rig.client();
    let idle = client.call("PROXY STATUS");
    assert!(*idle.field("state") == "idle" && *idle.field("epoch") == 1 && idle.field("error").is_null());
    let expected = client.call(format!("{} DRYRUN", rig.add())).field("keys").int();
    client.ok(rig.add());
    let copying = eventually_some("keys are copied", || {
        Some(client.call("PROXY STATUS")).filter(|status| status.field("keys_copied").int() > 0)
    });
    assert!(*copying.field("state") == "copying" && *copying.field("keys_total") == expected, "{copying:?}");
    let at_the_rate = (expected - copying.field("keys_copied").int()) * 1000 / 20;
    assert!(copying.field("eta_ms").int() >= at_the_rate * 9 / 10, "{copying:?}");

    rig.proxy.rewrite(UNHURRIED);
    client.ok("PROXY RELOAD");
    let done = super::rig::settle(&mut client);
    assert!(*done.field("keys_copied") == expected && *done.field("keys_cleaned") == expected, "{done:?}");
    assert!(*done.field("change") == "add n1" && *done.field("epoch") == 2 && done.field("hold_ms").int() > 0);
}

#[test]
fn a_dry_run_says_what_would_move_and_changes_nothing() {
    let rig = Rig::start(2).fill(300);
    let plan = rig.client().call(format!("{} DRYRUN", rig.add()));
    assert_eq!(
        (rig.client().call("PROXY STATUS").field("id").int(), rig.spare().client().call("DBSIZE").int()),
        (0, 0)
    );
    assert!(*plan.field("sampled") == 0 && plan.field("bytes").int() > 0 && plan.field("moves").items().len() == 2);
    rig.grow();
    assert_eq!(*plan.field("keys"), DATABASES.iter().map(|&db| rig.spare().keys(db).len() as i64).sum::<i64>());
}

#[test]
fn a_group_and_a_whole_database_gather_their_keys_and_spread_them_again() {
    let rig = Rig::start(3).fill(100);
    let holders = |db| rig.nodes.iter().filter(|node| !node.keys(db).is_empty()).count();
    let edits =
        [("WHOLEDB 3 ON", [3, 1]), ("GROUP all key:*", [1, 1]), ("WHOLEDB 3 OFF", [1, 1]), ("GROUP all", [3, 3])];
    for (edit, expected) in edits {
        change(&mut rig.client(), &format!("PROXY {edit}"));
        assert_eq!(DATABASES.map(holders), expected, "{edit}");
        rig.assert_intact();
    }
}

#[test]
fn the_proxys_own_keys_are_neither_copied_nor_cleaned() {
    let (rig, own) = (Rig::start(1), moving_key("__ringway:scratch"));
    rig.nodes[0].client().ok(["SET", &own, "v"]);
    rig.grow();
    assert_eq!([0, 1].map(|node| rig.nodes[node].client().call(["EXISTS", &own]).int()), [1, 0]);
}

#[test]
fn nocopy_changes_the_ring_and_leaves_no_stale_value_to_come_back() {
    let (rig, moving, staying) = (Rig::start(1), moving_key("k"), staying_key("k"));
    let mut client = rig.client();
    client.ok(["MSET", &moving, "old", &staying, "kept"]);
    assert_eq!(*change(&mut client, &format!("{} NOCOPY", rig.add())).field("keys_copied"), 0);
    assert!(client.call(["GET", &moving]).is_null());
    client.ok(["SET", &moving, "new"]);
    change(&mut client, "PROXY REMOVE n1 NOCOPY");
    assert!(client.call(["GET", &moving]).is_null() && client.call(["GET", &staying]) == "kept");
    assert_eq!(rig.spare().keys(0), [moving], "a node that leaves without a copy keeps its data");
}

#[test]
fn nodes_that_are_gone_for_good_are_removed_with_nocopy() {
    let mut rig = Rig::start(3).fill(100);
    let kept = rig.nodes[0].keys(0);
    rig.nodes[1].kill();
    rig.nodes[2].kill();
    let mut client = rig.client();
    assert!(client.fails("PROXY REMOVE n1 NOCOPY", "ERR").contains("node n2 cannot be reached"));
    client.ok("PROXY REMOVE n1 NOCOPY FORCE");
    super::rig::settle(&mut client);
    change(&mut client, "PROXY REMOVE n2 NOCOPY");
    assert_eq!(client.call("DBSIZE"), kept.len() as i64);
    client.ok("MSET in0 a in1 b in2 c");
    assert_placed(&rig.proxy, &rig.nodes[..1], &DATABASES);
}

#[test]
fn a_repointed_node_keeps_its_name_and_its_keys() {
    let mut rig = Rig::start(2).fill(100);
    let mut heir = rig.spare().client();
    heir.ok(format!("REPLICAOF 127.0.0.1 {}", rig.nodes[1].port()));
    eventually("the replica is level", || heir.info("master_link_status").as_deref() == Some("up"));
    rig.nodes.remove(1);
    heir.ok("REPLICAOF NO ONE");
    let status = change(&mut rig.client(), &format!("PROXY REPOINT n1 {}", rig.spare().address()));
    assert!(*status.field("keys_copied") == 0 && *status.field("epoch") == 2);
    rig.assert_intact();
    rig.proxy.restart();
    rig.assert_intact();
}
