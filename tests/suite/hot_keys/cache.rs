use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::{repeat, row, stat};
use crate::support::redis::at_least;
use crate::support::relay::Action;
use crate::support::{Client, Fleet, Pair, Proxy, Redis, Relay, Reply, eventually};

/// Every read counts as hot, and no reply ages out, so that only what a test does can drop one.
const EAGER: &str = "workers: 4\nhotkeys: {cache: ['config:*'], cache_threshold: 1, cache_max_age: 10m}";

/// Repeats a read until the cache answers it, and returns that reply.
#[track_caller]
fn cached(client: &mut Client, command: &str) -> Reply {
    crate::support::wait::eventually_some(&format!("{command} is answered from the cache"), || {
        let before = stat(client, "cache_hits");
        let reply = repeat(client, command, 2).pop();
        reply.filter(|_| stat(client, "cache_hits") > before)
    })
}

/// Waits until each node's tracking link is open. Until then every read goes to the node, and a fault could catch the
/// link's opening, so that nothing would ever be cached.
#[track_caller]
fn wait_until_caching(proxy: &Proxy, nodes: usize) {
    for node in 0..nodes {
        cached(&mut proxy.client(), &format!("LLEN {}", proxy.key_on(node, "config:other")));
    }
}

#[track_caller]
fn caching(nodes: usize, yaml: &str) -> Fleet {
    let fleet = Fleet::with(nodes, yaml);
    wait_until_caching(&fleet.proxy, nodes);
    fleet
}

/// One node behind a relay, which can keep its invalidations from the proxy.
struct Relayed {
    proxy: Proxy,
    relay: Relay,
    node: Redis,
}

impl Relayed {
    fn start(node: Redis) -> Self {
        let relay = Relay::to(&node.address());
        let proxy = Proxy::over([relay.address()]).yaml(EAGER).yaml("timeout: 60s").start();
        wait_until_caching(&proxy, 1);
        Relayed { proxy, relay, node }
    }

    /// From now on the proxy learns of no change from the node.
    fn deafen(&self) {
        self.relay.on_reply("invalidate", Action::Stall);
    }
}

#[test]
fn nothing_is_cached_by_default_or_outside_the_globs() {
    for fleet in [Fleet::start(1), caching(1, EAGER)] {
        repeat(&mut fleet.client(), "STRLEN user:1", 500);
        assert_eq!(fleet.nodes[0].calls("strlen"), 500);
    }
}

#[test]
fn a_read_behind_a_push_that_is_held_back_is_still_served_from_the_cache() {
    let fleet = caching(3, EAGER);
    let mut client = fleet.client();
    eventually("it is a hit", || {
        let before = stat(&mut client, "cache_hits");
        client.pipeline(["SET in0 data", "LPUSH in1 job", "GET config:flags"]);
        stat(&mut client, "cache_hits") > before
    });
}

#[test]
fn a_key_that_is_not_hot_is_not_cached() {
    let fleet = caching(1, "hotkeys: {cache: ['config:*']}");
    repeat(&mut fleet.client(), "STRLEN config:cold", 9);
    assert_eq!(fleet.nodes[0].calls("strlen"), 9);
}

#[test]
fn the_node_sees_under_one_percent_of_a_hot_keys_reads() {
    let fleet = caching(1, "workers: 4\nhotkeys: {cache: ['config:*'], window: 60s}");
    let mut client = fleet.client();
    client.ok("SET config:a value");
    thread::scope(|scope| {
        for mut client in (0..8).map(|_| fleet.client()) {
            scope.spawn(move || {
                assert!(repeat(&mut client, "GET config:a", 1000).iter().all(|reply| *reply == "value"))
            });
        }
    });
    assert!(fleet.nodes[0].calls("get") < 80, "{}", fleet.nodes[0].calls("get"));
    row(&mut client, "config:a", |row| row.field("cached").int() > 7920);
}

#[test]
fn concurrent_misses_on_several_workers_make_one_request() {
    let fleet = Relayed::start(Redis::start());
    let mut admin = fleet.proxy.client();
    let (hits, gets) = (stat(&mut admin, "cache_hits"), fleet.node.calls("get"));

    let stalled = fleet.relay.on_request("config:a", Action::Stall);
    let mut clients: Vec<_> = (0..12).map(|_| fleet.proxy.client()).collect();
    clients.iter_mut().for_each(|client| client.send("GET config:a"));
    eventually("the others wait for the first", || stat(&mut admin, "cache_hits") == hits + 11);
    stalled.wait();
    fleet.relay.resume();
    assert!(clients.iter_mut().all(|client| client.read().is_null()));
    assert_eq!(fleet.node.calls("get"), gets + 1);
}

#[test]
fn cached_replies_are_the_nodes_own_bytes_in_both_protocols_and_every_database() {
    for resp3 in [false, true] {
        let mut pair = Pair::beside(caching(3, EAGER), Redis::start()).speaking(resp3);
        let hits = stat(&mut pair.fleet.client(), "cache_hits");
        for db in 0..2 {
            pair.agree(format!("SELECT {db}"));
            pair.agree_each([format!("HSET config:h f {db}"), format!("ZADD config:z {db}.5 m")]);
            for read in ["HGETALL config:h", "ZSCORE config:z m", "GET config:none", "GET config:h", "TYPE config:h"] {
                pair.agree_pipelined([read; 4]);
            }
        }
        assert!(stat(&mut pair.fleet.client(), "cache_hits") > hits);
    }
}

#[test]
fn a_pipeline_reads_its_own_writes_in_order() {
    let fleet = Fleet::with(3, EAGER);
    let mut client = fleet.client();
    cached(&mut client, "GET config:a");
    let replies = client.pipeline(["INCR config:a", "GET config:a", "GET config:a"].repeat(200));
    for (round, replies) in replies.chunks(3).enumerate() {
        assert!(replies.iter().all(|reply| reply.int() == round as i64 + 1), "{replies:?}");
    }
}

#[test]
fn every_kind_of_write_is_seen_by_the_next_read_without_the_nodes_help() {
    let fleet = Relayed::start(Redis::start());
    let (mut reader, mut writer) = (fleet.proxy.client(), fleet.proxy.client());
    fleet.deafen();
    let writes: [&[&str]; 12] = [
        &["SET config:{a} new"],
        &["MSET other x config:{a} new"],
        &["DEL other config:{a}"],
        &["RENAME config:{a} other"],
        &["MULTI", "APPEND config:{a} er", "EXEC"],
        &["WATCH config:{a}", "MULTI", "APPEND config:{a} er", "EXEC"],
        &[r#"EVAL 'return redis.call("set", "config:{a}", "new")' 1 {a}"#],
        &[r#"EVAL 'return redis.call("set", "config:{a}", "new")' 0"#],
        &["LOCK.RELEASE config:{a} old"],
        &["MOVE config:{a} 1"],
        &["FLUSHALL"],
        &["SWAPDB 0 1"],
    ];
    for write in writes {
        writer.ok("SET config:{a} old");
        assert_eq!(cached(&mut reader, "GET config:{a}"), "old");
        assert!(writer.pipeline(write).iter().all(|reply| reply.error().is_none()), "{write:?}");
        assert_eq!(reader.call("GET config:{a}"), fleet.node.client().call("GET config:{a}"), "{write:?}");
    }
}

#[test]
fn concurrent_readers_never_see_less_than_an_acknowledged_write() {
    let fleet = caching(3, EAGER);
    let (acknowledged, reads) = (&AtomicI64::new(0), &AtomicI64::new(0));
    fleet.client().ok("SET config:n 0");
    thread::scope(|scope| {
        let readers = [(); 6].map(|()| {
            let (mut client, mut last) = (fleet.client(), 0);
            scope.spawn(move || {
                while last < 300 {
                    last = last.max(acknowledged.load(SeqCst));
                    for reply in repeat(&mut client, "GET config:n", 3) {
                        assert!(reply.int() >= last, "read {reply:?} after {last}");
                        last = reply.int();
                    }
                    reads.fetch_add(1, SeqCst);
                }
            })
        });
        let mut writers = [(); 3].map(|()| fleet.client());
        for _ in 0..100 {
            let before = reads.load(SeqCst);
            eventually("the readers refill the cache", || {
                reads.load(SeqCst) > before + 12 || readers.iter().any(|reader| reader.is_finished())
            });
            writers.iter_mut().for_each(|writer| writer.send("INCR config:n"));
            writers.iter_mut().for_each(|writer| _ = acknowledged.fetch_max(writer.read().int(), SeqCst));
        }
    });
    assert!(stat(&mut fleet.client(), "cache_hits") > 300);
}

#[test]
fn a_fill_that_overlapped_a_write_is_not_kept() {
    let fleet = Relayed::start(Redis::start());
    let mut slow = fleet.proxy.client();
    slow.ok("SET config:a before");
    fleet.deafen();

    let stalled = fleet.relay.on_reply("before", Action::Stall);
    slow.send("GET config:a");
    stalled.wait();
    // Another protocol means another link, which is not stalled.
    fleet.proxy.client().resp3().ok("SET config:a after");
    fleet.relay.resume();
    assert_eq!(slow.read(), "before");
    assert_eq!(slow.call("GET config:a"), "after");
}

#[test]
fn a_change_made_behind_the_proxys_back_is_seen() {
    let fleet = Fleet::with(1, EAGER);
    let (mut client, mut direct) = (fleet.client(), fleet.nodes[0].client());
    cached(&mut client, "GET config:a");
    direct.ok("SET config:a new");
    eventually("the write is seen", || client.call("GET config:a") == "new");
    cached(&mut client, "GET config:a");
    direct.ok("FLUSHALL");
    eventually("the flush is seen", || client.call("GET config:a").is_null());
}

#[test]
fn nothing_is_served_past_its_ttl_or_a_hash_fields() {
    let fleet = Relayed::start(Redis::start());
    let (mut client, mut direct) = (fleet.proxy.client(), fleet.node.client());
    fleet.deafen();
    let mut cases = vec![("PEXPIRE config:h 400", "HGET config:h f")];
    if at_least(7, 4) {
        let reads = ["HGET config:h f", "HMGET config:h x f", "HGETALL config:h", "TYPE config:h"];
        cases.extend(reads.map(|read| ("HPEXPIRE config:h 400 FIELDS 1 f", read)));
    }
    for (expire, read) in cases {
        eventually("it is cached before it expires", || {
            client.pipeline(["HSET config:h f v", expire]);
            cached(&mut client, read);
            !direct.call("HGET config:h f").is_null()
        });
        eventually("it expires on the node", || {
            client.call(read);
            direct.call("HGET config:h f").is_null()
        });
        assert_eq!(client.call(read), direct.call(read), "{read}");
    }
}

#[test]
fn sessions_under_watch_or_multi_go_to_the_node() {
    let fleet = Relayed::start(Redis::start());
    let mut client = fleet.proxy.client();
    cached(&mut client, "GET config:a");
    fleet.deafen();
    fleet.node.client().ok("SET config:a new");
    assert_eq!(client.pipeline(["MULTI", "GET config:a", "EXEC"])[2].texts(), ["new"]);
    assert_eq!(client.pipeline(["WATCH other", "GET config:a", "UNWATCH"])[1], "new");
}

#[test]
fn a_lost_tracking_link_empties_the_cache_until_it_is_back() {
    let fleet = Relayed::start(Redis::start());
    let mut client = fleet.proxy.client();
    cached(&mut client, "GET config:a");
    let cut = fleet.relay.on_reply("invalidate", Action::Cut);
    fleet.node.client().ok("SET config:a new");
    cut.wait();
    eventually("the write is seen", || client.call("GET config:a") == "new");

    assert_eq!(cached(&mut client, "GET config:a"), "new");
    fleet.node.client().ok("SET config:a newer");
    eventually("the next write is seen", || client.call("GET config:a") == "newer");
}

#[test]
fn a_node_that_forbids_tracking_is_never_cached() {
    let node = Redis::with(&["--user", "default", "on", "nopass", "~*", "&*", "+@all", "-client"]);
    let fleet = Fleet::over(vec![node], |setup| setup.yaml(EAGER));
    fleet.proxy.wait_for_line("keys are not cached");
    repeat(&mut fleet.client(), "STRLEN config:a", 100);
    assert_eq!(fleet.nodes[0].calls("strlen"), 100);
}

#[test]
fn a_reload_turns_the_cache_on_and_off() {
    let mut fleet = Fleet::with(1, "workers: 4");
    let mut client = fleet.client();
    fleet.proxy.rewrite(EAGER);
    client.ok("PROXY RELOAD");
    cached(&mut client, "GET config:a");

    fleet.proxy.rewrite("workers: 4");
    client.ok("PROXY RELOAD");
    let before = fleet.nodes[0].calls("get");
    repeat(&mut client, "GET config:a", 100);
    assert_eq!(fleet.nodes[0].calls("get"), before + 100);
    eventually("the tracking link is closed", || fleet.nodes[0].client().counter("tracking_clients") == 0);
}

#[test]
fn a_cut_over_empties_the_cache() {
    let mut fleet = Fleet::with(1, EAGER);
    let spare = fleet.spare();
    let mut client = fleet.client();
    let keys: Vec<_> = (0..20).map(|number| format!("config:{number}")).collect();
    for key in &keys {
        client.ok(["SET", key, "old"]);
        cached(&mut client, &format!("GET {key}"));
    }
    client.ok(format!("PROXY ADD {} NAME n{spare} NOCOPY", fleet.nodes[spare].address()));
    eventually("the change is done", || *client.call("PROXY STATUS").field("state") == "idle");

    let moved = keys.iter().find(|key| fleet.proxy.node_of(key) == spare).unwrap();
    assert!(cached(&mut client, &format!("GET {moved}")).is_null());
    fleet.nodes[spare].client().ok(["SET", moved, "new"]);
    eventually("the new node's write is seen", || client.call(["GET", moved]) == "new");
}
