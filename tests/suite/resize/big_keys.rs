//! Keys that are copied in pieces, and those of them that are written all the while.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::rig::{Rig, UNHURRIED, assert_failed, contents, every_kind, moving_key, settle, staying_key};
use crate::support::wait::MOMENT;
use crate::support::{Client, Redis, eventually};

/// Enough elements to make a key of each type big.
const BIG: usize = 12_000;

fn big_keys(rig: &Rig) -> Vec<String> {
    every_kind(&mut rig.nodes[0].client(), &format!("{{{}}}", moving_key("tag")), BIG)
}

fn all_contents(mut client: Client, keys: &[String]) -> Vec<Vec<String>> {
    keys.iter().map(|key| contents(&mut client, key)).collect()
}

#[track_caller]
fn assert_moved(rig: &Rig, keys: &[String], expected: &[Vec<String>]) {
    for ((key, found), expected) in keys.iter().zip(all_contents(rig.spare().client(), keys)).zip(expected) {
        let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
        assert!(found == *expected, "{key}: {} lines for {}, {difference:?}", found.len(), expected.len());
    }
    assert_eq!(rig.nodes[0].keys(0), [""; 0]);
}

/// Makes these writes during the first copy of the big keys and after it, and lets the change come up to the hold.
fn write_and_catch_up(rig: &Rig, writes: &[String]) {
    for point in ["piece", "scanned"] {
        rig.points.arm(point);
    }
    rig.client().ok(rig.add());
    let write = || assert!(rig.client().pipeline(writes).iter().all(|reply| reply.error().is_none()));
    rig.points.wait("piece");
    write();
    rig.points.clear("piece");
    rig.points.wait("scanned");
    write();
    rig.points.arm("caught-up");
    rig.points.clear("scanned");
    rig.points.wait("caught-up");
}

#[test]
fn a_big_key_of_each_type_moves_whole_and_is_never_dumped() {
    let rig = Rig::start(1);
    let keys = &big_keys(&rig)[..6];
    rig.nodes[0].client().call(["DEL", &keys[0].replace("string", "empty")]);
    let before = all_contents(rig.client(), keys);
    rig.nodes[0].client().ok("CONFIG RESETSTAT");
    rig.grow_until("prepare");
    let dumps = rig.nodes[0].calls("dump");
    assert_eq!(*rig.complete("prepare").field("keys_copied"), 6);
    assert_eq!((rig.nodes[0].calls("dump"), rig.nodes[0].calls("monitor")), (dumps, 0));
    assert_moved(&rig, keys, &before);
}

#[test]
fn a_proxy_that_is_killed_or_aborted_between_two_pieces_leaves_no_part_of_a_key() {
    let mut rig = Rig::start(1);
    let keys = big_keys(&rig);
    let before = all_contents(rig.client(), &keys);
    rig.grow_until("piece");
    rig.client().ok("PROXY ABORT");
    assert_failed(&rig.resume("piece"), "undone", "aborted");
    assert_eq!(rig.spare().client().call("DBSIZE"), 0);
    rig.grow_until("piece");
    rig.proxy.restart();
    rig.complete("piece");
    assert_moved(&rig, &keys, &before);
}

#[test]
fn only_the_touched_parts_of_a_busy_collection_are_copied_again() {
    let rig = Rig::start(1);
    let keys = big_keys(&rig);
    let [set, zset, hash, stream] = [2, 3, 4, 5].map(|index| &keys[index]);
    rig.client().call(format!("XGROUP DESTROY {stream} busy"));
    write_and_catch_up(
        &rig,
        &[
            format!("SREM {set} a"),
            format!("SADD {set} a b"),
            format!("ZADD {zset} INCR 1 a"),
            format!("HSET {hash} a 1 b 2"),
            format!("XADD {stream} * f v"),
        ],
    );
    let scans = || ["sscan", "zscan", "hscan"].map(|command| rig.nodes[0].calls(command));
    let (scanned, added) = (scans(), rig.spare().calls("xadd"));
    let writes = [
        format!("SREM {set} a ''"),
        format!("PERSIST {set}"),
        format!("ZREMRANGEBYSCORE {zset} (1 500"),
        format!("ZINCRBY {zset} 40 a"),
        format!("ZPOPMAX {zset} 100"),
        format!("ZREMRANGEBYRANK {zset} 0 2"),
        format!("ZADD {zset} -5 lowest"),
        format!("HDEL {hash} a"),
        format!("EXPIRE {hash} 100000"),
        format!("EVAL \"redis.call('HINCRBY', KEYS[1], 'b', 5) redis.call('SADD', KEYS[2], 'lua')\" 2 {hash} {set}"),
        format!("XGROUP CREATE {stream} late 0"),
        format!("XREADGROUP GROUP late carol COUNT 30 STREAMS {stream} >"),
        format!("XADD {stream} MINID 20 * f w"),
        format!("XDEL {stream} 25-1 100-1"),
    ];
    assert!(rig.client().pipeline(writes).iter().all(|reply| reply.error().is_none()));
    rig.nodes[0].client().call(["HSET", hash, "around the proxy", "\"\r\n\u{ff}"]);
    let before = all_contents(rig.client(), &keys);
    assert_eq!(*rig.complete("caught-up").field("holds"), 1);
    assert_eq!((scans(), rig.spare().calls("xadd")), (scanned, added + 1));
    assert_moved(&rig, &keys, &before);
}

#[test]
fn a_write_that_cannot_be_followed_has_the_key_copied_again() {
    let rig = Rig::start(1);
    let keys = big_keys(&rig);
    let [set, zset, hash] = [2, 3, 4].map(|index| &keys[index]);
    write_and_catch_up(
        &rig,
        &[format!("SREM {set} a"), format!("SADD {set} a"), format!("ZINCRBY {zset} 1 a"), format!("HSET {hash} a 1")],
    );
    let mut client = rig.client();
    client.pipeline([
        format!("SPOP {set} 5"),
        format!("ZREMRANGEBYRANK {zset} 5000 5005"),
        format!("PEXPIRE {hash} 1"),
    ]);
    eventually("the hash expires", || client.call(["EXISTS", hash]) == 0);
    client.call(["HSET", hash, "reborn", "1"]);
    let before = all_contents(client, &keys);
    rig.complete("caught-up");
    assert_moved(&rig, &keys, &before);
}

#[test]
fn the_writers_of_a_key_that_will_not_settle_wait_and_nobody_else_does() {
    let (rig, list, other) = (Rig::start(1), moving_key("queue"), moving_key("other"));
    let (mut client, mut writer, mut script) = (rig.client(), rig.client(), rig.client());
    client.call([
        "EVAL",
        "for i = 1, 20000 do redis.call('RPUSH', KEYS[1], ARGV[1]) end",
        "1",
        &list,
        &"x".repeat(100),
    ]);
    write_and_catch_up(&rig, &[format!("RPUSH {list} early")]);
    writer.send(["RPUSH", &list, "late"]);
    script.send(["EVAL", "return redis.call('LPOP', KEYS[1])", "1", &list]);
    assert!(writer.is_silent_for(MOMENT) && script.is_silent_for(MOMENT));
    client.ok(["MSET", &other, "1", &staying_key("other"), "2"]);
    assert_eq!(client.call(["LLEN", &list]), 20_002);
    rig.complete("caught-up");
    assert!(writer.read().error().is_none() && script.read().error().is_none());
    assert_eq!(rig.spare().client().call(["LRANGE", &list, "19999", "-1"]).texts(), ["early", "early", "late"]);
}

#[test]
fn writers_that_wait_go_on_when_the_change_is_aborted_or_its_proxy_restarts() {
    let (mut rig, key) = (Rig::start(1), moving_key("string"));
    rig.client().call(["SETRANGE", &key, "2000000", "x"]);
    write_and_catch_up(&rig, &[format!("APPEND {key} a")]);
    let mut writer = rig.client();
    writer.send(["APPEND", &key, "b"]);
    rig.client().ok("PROXY ABORT");
    assert_eq!(writer.read(), 2_000_004);
    rig.resume("caught-up");

    write_and_catch_up(&rig, &[format!("APPEND {key} c")]);
    rig.points.arm("scanned");
    rig.proxy.restart();
    assert_eq!(rig.client().call(["APPEND", &key, "d"]), 2_000_007);
    rig.points.clear("caught-up");
    rig.complete("scanned");
    assert_eq!(rig.spare().client().call(["GETRANGE", &key, "-7", "-1"]), "xaabccd");
}

#[test]
fn a_big_key_that_is_written_around_the_proxy_without_end_ends_the_change_by_name() {
    let (rig, key) = (Rig::start(1), moving_key("string"));
    let mut direct = rig.nodes[0].client();
    direct.call(["SETRANGE", &key, "2000000", "x"]);
    // One write after each piece.
    rig.grow_until("piece");
    let mut client = rig.client();
    eventually("the change is given up", || {
        if rig.points.has_reached("piece") {
            direct.call(["APPEND", &key, "x"]);
            rig.points.step("piece");
        }
        !client.call("PROXY STATUS").field("outcome").is_null()
    });
    assert_failed(&rig.resume("piece"), "undone", &format!("key \"{key}\" keeps changing"));
}

/// Writes to every key without a pause, by commands and by scripts, to the proxy and to a plain server alike.
fn busy_keys_move(source: Redis) {
    let (rig, oracle) = (Rig::over(vec![source], Redis::start(), "workers: 2"), Redis::start());
    let keys = big_keys(&rig);
    every_kind(&mut oracle.client(), keys[0].strip_suffix(":string").unwrap(), BIG);
    let (stop, [string, list, set, zset, hash, stream]) =
        (AtomicBool::new(false), [0, 1, 2, 3, 4, 5].map(|it| &keys[it]));
    let writes: [&(dyn Fn(usize) -> Vec<String> + Sync); 6] = [
        &|turn| vec![format!("SETRANGE {string} {} {turn}", turn * 1009 % 1_000_000)],
        &|turn| vec![format!("RPUSH {list} {turn}"), format!("LPOP {list}")],
        &|turn| vec![format!("SADD {set} {turn} {}", turn + 1), format!("SREM {set} {}", turn / 2)],
        &|turn| vec![format!("EVAL \"return redis.call('ZINCRBY', KEYS[1], 1, ARGV[1])\" 1 {zset} {}", turn % 50)],
        &|turn| vec![format!("HINCRBY {hash} {} 1", turn % 50), format!("HDEL {hash} {}", turn % 77)],
        &|turn| {
            let id = BIG + 100 + turn;
            vec![
                format!("XADD {stream} MAXLEN {BIG} {id}-1 turn {turn}"),
                format!("XREADGROUP GROUP busy worker{} STREAMS {stream} >", turn % 3),
                format!("XACK {stream} busy {}-1", id - turn % 2),
            ]
        },
    ];
    thread::scope(|scope| {
        for write in writes {
            let (mut client, mut oracle, stop) = (rig.client(), oracle.client(), &stop);
            scope.spawn(move || {
                for turn in (0..50_000).take_while(|_| !stop.load(SeqCst)) {
                    assert_eq!(client.pipeline(write(turn)), oracle.pipeline(write(turn)));
                    thread::sleep(std::time::Duration::from_millis(2));
                }
            });
        }
        rig.client().ok(rig.add());
        let status = settle(&mut rig.client());
        stop.store(true, SeqCst);
        assert!(status.field("error").is_null() && *status.field("keys_copied") == 7, "{status:?}");
    });
    assert_moved(&rig, &keys, &all_contents(oracle.client(), &keys));
}

#[test]
fn big_keys_move_while_they_are_written_and_no_reply_is_wrong() {
    busy_keys_move(Redis::start());
}

#[test]
fn they_also_move_from_a_node_that_forbids_monitor() {
    busy_keys_move(Redis::with(&["--rename-command", "MONITOR", ""]));
}

#[test]
fn the_hold_looks_only_at_the_streams_whose_groups_were_used() {
    let (rig, tag) = (Rig::start(1), moving_key("tag"));
    let mut client = rig.client();
    client.pipeline(
        (0..300).flat_map(|i| [format!("XADD {{{tag}}}{i} 1-1 f v"), format!("XGROUP CREATE {{{tag}}}{i} g 0")]),
    );
    rig.grow_until("caught-up");
    let looks = || rig.nodes[0].calls("xinfo|stream") + rig.nodes[0].calls("xinfo");
    let before = looks();
    client.call(format!("XREADGROUP GROUP g alice STREAMS {{{tag}}}7 >"));
    rig.complete("caught-up");
    assert!(looks() - before < 10, "{}", looks() - before);
    assert_eq!(client.call(format!("XPENDING {{{tag}}}7 g"))[0], 1);
}

#[test]
fn a_copy_that_a_cache_evicts_halfway_is_a_miss_and_not_a_part_of_the_key() {
    let cache = || Redis::with(&["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"]);
    let (rig, key) = (Rig::over(vec![cache()], cache(), UNHURRIED), moving_key("hash"));
    rig.client().call(["EVAL", "for i = 1, 50000 do redis.call('HSET', KEYS[1], i, i) end", "1", &key]);
    rig.grow_until("piece");
    rig.spare().client().pipeline(["CONFIG SET maxmemory 1", "CONFIG SET maxmemory 100mb"]);
    eventually("the part is evicted", || rig.spare().keys(0).is_empty());
    rig.complete("piece");
    assert_eq!(rig.client().call(["HLEN", &key]), 0);
}
