//! Keys move between servers that cannot read each other's dumps, and between caches that are full.

use super::rig::{DATABASES, Rig, UNHURRIED, assert_placed, change, contents, every_kind, moving_key};
use crate::support::redis::at_least;
use crate::support::{Fleet, Redis};

/// A server whose dumps no other can read, like one of a newer version or another vendor.
fn foreign(arguments: &[&str]) -> Redis {
    Redis::with(&[&["--rename-command", "DUMP", "", "--rename-command", "ECHO", "DUMP"], arguments].concat())
}

/// A server without some commands, like one of an older version.
fn lacking(commands: &[&str]) -> Redis {
    let probe = Redis::start();
    let known = commands.iter().filter(|command| !probe.client().call([command]).is_error("ERR unknown command"));
    foreign(&Vec::from_iter(known.flat_map(|command| ["--rename-command", command, ""])))
}

#[test]
fn every_type_moves_there_and_back_though_no_dump_can_be_read() {
    let mut rig = Rig::over(vec![foreign(&[])], foreign(&[]), UNHURRIED).fill(600);
    let keys = every_kind(&mut rig.client(), &format!("{{{}}}", moving_key("tag")), 30);
    let read = |rig: &Rig| Vec::from_iter(keys.iter().map(|key| contents(&mut rig.client(), key)));
    rig.grow_until("caught-up");
    rig.churn(rig.client());
    rig.client().pipeline([
        format!("XACK {} busy 9-1", keys[5]),
        format!("SPOP {}", keys[2]),
        format!("LPOP {}", keys[1]),
    ]);
    let before = read(&rig);
    rig.complete("caught-up");
    assert_eq!(read(&rig), before);
    rig.assert_intact();
    change(&mut rig.client(), "PROXY REMOVE n1");
    assert_eq!(read(&rig), before);
    rig.assert_intact();
}

#[test]
fn a_key_is_copied_and_renamed_to_a_node_that_cannot_read_its_dump() {
    for resp3 in [false, true] {
        let fleet = Fleet::over(vec![foreign(&[]), foreign(&[])], |setup| setup);
        let (mut reader, mut client) = (fleet.client(), if resp3 { fleet.client().resp3() } else { fleet.client() });
        // These servers' dump is the key's name. Between equal versions, only one that starts as a module's is tried.
        let [here, there] = [0, 1].map(|node| fleet.proxy.key_on(node, "\x06"));
        for key in every_kind(&mut reader, &format!("\x06{{{here}}}"), 2500) {
            let before = contents(&mut reader, &key);
            assert_eq!(client.call(["COPY", &key, &there, "REPLACE"]), 1);
            assert_eq!(contents(&mut reader, &there), before);
            client.ok(["RENAME", &there, &here]);
            assert_eq!(contents(&mut reader, &here), before);
            assert_eq!(client.call(["EXISTS", &there]), 0);
        }
    }
}

#[test]
fn a_key_is_moved_to_a_database_on_a_node_that_cannot_read_its_dump() {
    let fleet = Fleet::over(vec![foreign(&[]), foreign(&[])], |setup| setup.yaml("ring: {whole_databases: [1]}"));
    let (mut client, mut other) = (fleet.client(), fleet.client());
    other.ok("SELECT 1");
    other.ok("SET probe 1");
    let home = usize::from(fleet.nodes[1].client().pipeline(["SELECT 1", "EXISTS probe"])[1] == 1);
    for key in every_kind(&mut client, &format!("\x06{{{}}}", fleet.key_on(1 - home)), 30) {
        let before = contents(&mut client, &key);
        assert_eq!([client.call(["MOVE", &key, "1"]), client.call(["EXISTS", &key])], [1, 0]);
        assert_eq!(contents(&mut other, &key), before);
    }
}

#[test]
fn a_rename_carries_what_only_newer_servers_have_or_changes_nothing() {
    for (writes, command, what) in &NEWER[..3] {
        for can_hold in [true, false] {
            let target = if can_hold { foreign(&[]) } else { lacking(&[command]) };
            let fleet = Fleet::over(vec![foreign(&[]), target], |setup| setup);
            let ([here, there], mut client) = ([0, 1].map(|node| fleet.proxy.key_on(node, "\x06")), fleet.client());
            let written = writes.iter().map(|write| fleet.nodes[0].client().call(write.replace("{}", &here)));
            if Vec::from_iter(written).iter().any(|reply| reply.error().is_some()) {
                assert!(!at_least(8, 8), "{writes:?}");
                continue;
            }
            let (before, reply) = (contents(&mut client, &here), client.call(["RENAME", &here, &there]));
            assert!(
                if can_hold { reply == "OK" } else { reply.error().is_some_and(|it| it.contains(what)) },
                "{reply:?}"
            );
            let (kept, gone) = if can_hold { (&there, &here) } else { (&here, &there) };
            assert_eq!(contents(&mut client, kept), before);
            assert_eq!(client.call(["EXISTS", gone]), 0);
        }
    }
}

/// What only newer servers have, each with the command that an older one lacks and the words of the refusal.
const NEWER: [(&[&str], &str, &str); 4] = [
    (&["HSET {} a 1 b 2", "HPEXPIREAT {} 9000000000000 FIELDS 1 a"], "HPEXPIREAT", "field TTLs"),
    (&["XADD {} 1-1 f v", "XGROUP CREATE {} g 0", "XNACK {} g FAIL IDS 1 1-1 FORCE"], "XNACK", "XNACK released"),
    (&["XADD {} 1-1 f v", "XCFGSET {} IDMP-MAXSIZE 5"], "XCFGSET", "idempotent producers"),
    (&["XADD {} IDMP producer id * f v"], "XCFGSET", "idempotent producers"),
];

#[test]
fn what_the_target_cannot_hold_is_refused_by_name_and_moves_where_it_can() {
    let key = moving_key("k");
    for (index, (writes, command, what)) in NEWER.into_iter().enumerate() {
        let rig = Rig::over(vec![foreign(&[])], foreign(&[]), UNHURRIED);
        let mut source = rig.nodes[0].client();
        if source.pipeline(writes.iter().map(|write| write.replace("{}", &key))).iter().any(|it| it.error().is_some()) {
            assert!(!at_least(8, 8), "{writes:?}");
            continue;
        }
        let (older, mut client) = (lacking(&[command]), rig.client());
        client.ok(format!("PROXY ADD {} NAME n1 FORCE", older.address()));
        super::rig::assert_failed(&super::rig::settle(&mut client), "undone", what);
        assert!(client.call("PROXY STATUS").field("error").text().contains(&key));

        // Only a dump carries the ids of producers.
        if index < 3 {
            let times = format!("HPEXPIRETIME {key} FIELDS 2 a b");
            let before = (contents(&mut source, &key), source.call(&times));
            rig.grow();
            assert_eq!((contents(&mut client, &key), client.call(&times)), before);
        }
    }
}

#[test]
fn a_full_cache_gains_loses_and_reweights_nodes_and_never_serves_an_older_value() {
    const KEYS: usize = 3000;
    let cache = || Redis::with(&["--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"]);
    let rig = Rig::over(vec![cache(), cache(), cache()], cache(), UNHURRIED);
    let mut client = rig.client();
    let value = |turn: usize| format!("{turn}{}", "x".repeat(4000));
    let write = |turn| {
        (0..KEYS).for_each({
            let mut client = rig.client();
            move |first| {
                if first % 50 == 0 {
                    client.pipeline((first..first + 50).map(|i| ["SET".into(), format!("key:{i}"), value(turn)]));
                }
            }
        })
    };
    write(0);
    assert!(rig.nodes[..3].iter().all(|node| node.client().counter("evicted_keys") > 0));
    for (turn, command) in ["PROXY REMOVE n0".into(), rig.add(), "PROXY WEIGHT n1 3".into()].iter().enumerate() {
        rig.run_until(command, "scanned");
        write(turn + 1);
        rig.complete("scanned");
        let found = Vec::from_iter((0..KEYS).map(|i| client.call(format!("GET key:{i}"))).filter(|it| !it.is_null()));
        assert!(found.len() > KEYS / 10 && found.iter().all(|it| *it == value(turn + 1)), "{command}");
        assert_placed(&rig.proxy, &rig.nodes, &DATABASES[..1]);
    }
}
