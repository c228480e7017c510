//! Commands whose keys are on several nodes, other than moves and blocking commands.

use std::thread;

use crate::support::redis::at_least;
use crate::support::{Fleet, Pair, Redis, eventually};

#[test]
fn split_commands_merge_their_replies_in_key_order() {
    Pair::in_both_protocols(|pair| {
        let keys = (0..20).map(|number| format!("key:{number} ")).collect::<String>();
        pair.agree(format!("MSET {}", (0..15).map(|number| format!("key:{number} {number} ")).collect::<String>()));
        pair.agree_each(["MGET", "EXISTS", "TOUCH"].map(|name| format!("{name} {keys} key:3 missing")));
        pair.agree_each([
            "MSET in0 first in1 b in0 last",
            "RPUSH in2 list",
            "MGET in2 in0 in1 in0",
            "DEL in0 in1 in0 missing",
            "UNLINK key:1 key:2 key:3 in2 key:19",
        ]);
    });
}

#[test]
fn set_algebra_reads_every_node() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["SADD in0 a b c d", "SADD in1 b c e", "SADD in2 c d f"]);
        for name in ["SUNION", "SINTER", "SDIFF"] {
            pair.agree_unordered(format!("{name} in0 in1 in2"));
            pair.agree_unordered(format!("{name} in1 {{in2}}missing in1"));
            pair.agree(format!("{name}STORE {{in2}}{name} in0 in1"));
        }
        pair.agree_each(["SUNIONSTORE in0 in0 in1", "SINTERSTORE in1 in2 {in0}missing"]);
        if at_least(7, 0) {
            pair.agree("SINTERCARD 2 in0 in2 LIMIT 1");
        }
    });
}

#[test]
fn sorted_set_and_geo_commands_read_every_node() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each([
            "ZADD in0 1 a 2 b 3.5 c",
            "ZADD in1 10 b 20 c 30 d",
            "SADD in2 c d",
            "ZUNION 3 in0 in1 in2 WEIGHTS 1 2 3 WITHSCORES",
            "ZINTER 2 in0 in1 AGGREGATE MIN WITHSCORES",
            "ZDIFF 2 in1 in0",
            "ZUNIONSTORE {in2}union 2 in0 in1",
            "ZINTERSTORE {in0}inter 3 in0 in1 in2",
            "ZDIFFSTORE {in1}diff 2 in0 in2",
            "ZRANGESTORE {in2}range in1 (10 +inf BYSCORE",
            "GEOADD {in0}cities 13.36 38.11 Palermo 15.08 37.50 Catania",
            "GEOSEARCHSTORE {in1}near {in0}cities FROMLONLAT 15 37 BYRADIUS 100 km STOREDIST",
            "GEORADIUS {in0}cities 15 37 200 km STORE {in2}around",
            "GEORADIUSBYMEMBER {in0}cities Palermo 200 km STOREDIST {in1}distances",
        ]);
    });
}

#[test]
fn bits_counts_copies_and_sorts_read_every_node() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each([
            "MSET in0 ohmytext in1 mynewtext",
            "BITOP AND in2 in0 in1",
            "EXPIRE in0 5000",
            "COPY in0 in1",
            "COPY in0 {in1}copy",
            "COPY in1 {in2}copy DB 2",
            "COPY in2 {in1}copy REPLACE",
            "COPY in0 {in2}expiring",
            "PFADD {in0}seen a b c",
            "PFADD {in1}seen c d",
            "PFADD {in2}seen e",
            "PFCOUNT {in0}seen {in1}seen",
            "PFMERGE {in2}seen {in0}seen {in1}seen",
            "RPUSH {in0}list 3 1 2",
            "SORT {in0}list DESC LIMIT 0 2 STORE {in1}sorted",
        ]);
        if at_least(7, 0) {
            pair.agree_each(["LCS in0 in1", "LCS in0 in1 IDX WITHMATCHLEN"]);
        }
    });
}

#[test]
fn a_read_over_several_nodes_fails_as_on_one_and_stores_nothing() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each([
            "SADD in0 a",
            "SET in1 text",
            "SET in2 untouched",
            "SUNION in0 in1",
            "SUNIONSTORE in2 in0 in1",
            "ZUNIONSTORE in2 2 in0 {in1}missing WEIGHTS 1",
            "ZUNION 3 in0 in1",
            "ZUNION many in0 in1",
            "BITOP NOT in2 in1 in0",
            "PFCOUNT in1 in2",
        ]);
    });
}

#[test]
fn scratch_keys_do_not_pile_up() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.pipeline(["SADD in0 a", "SADD in1 b", "SADD in2 c"]);
    let stored = || fleet.nodes.iter().map(|node| node.client().call("DBSIZE").int()).sum::<i64>();
    let before = stored();
    client.pipeline(["SUNION in0 in1 in2", "SUNIONSTORE in0 in1 in2", "ZUNION 2 in0 in1 NONSENSE"].repeat(10));
    eventually("the scratch keys are gone", || stored() == before);
}

#[test]
fn concurrent_reads_over_several_nodes_do_not_share_scratch_keys() {
    let fleet = Fleet::start(3);
    thread::scope(|scope| {
        for id in 0..6 {
            let mut client = fleet.client();
            scope.spawn(move || {
                client.pipeline([format!("ZADD {{in0}}{id} 1 a{id}"), format!("ZADD {{in1}}{id} 2 b{id}")]);
                for union in client.pipeline(vec![format!("ZUNION 2 {{in0}}{id} {{in1}}{id}"); 50]) {
                    assert_eq!(union.texts(), [format!("a{id}"), format!("b{id}")]);
                }
            });
        }
    });
}

#[test]
fn the_first_non_empty_key_wins_whatever_its_node() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["RPUSH in1 a b", "RPUSH {in0}late c", "ZADD {in2}z 1 a 2 b", "ZADD {in0}z 3 c"]);
        pair.agree_each(["BLPOP in0 in1 {in0}late 0", "BZPOPMAX {in1}z {in2}z {in0}z 0"]);
        if at_least(7, 0) {
            pair.agree_each(["LMPOP 3 in0 in1 {in0}late RIGHT COUNT 5"; 3]);
            pair.agree_each(["ZMPOP 3 {in1}z {in2}z {in0}z MIN"; 3]);
        }
        pair.agree_each(["XADD {in2}x 1 a 1", "XADD {in0}x 2 b 2", "XADD {in2}y 3 c 3"]);
        pair.agree("XREAD STREAMS {in2}x {in1}x {in0}x {in2}y 0 0 0 0");
        pair.agree("XREAD STREAMS {in2}x {in0}x 1 2");
    });
}

#[test]
fn msetnx_sets_all_of_its_keys_or_none() {
    Pair::in_both_protocols(|pair| {
        assert_eq!(pair.agree("MSETNX in0 a in1 b"), 1);
        assert_eq!(pair.agree("MSETNX in2 c in1 d"), 0);
    });
}

#[test]
fn msetex_sets_all_of_its_keys_or_none_and_has_its_options_judged_either_way() {
    Pair::in_both_protocols(|pair| {
        let known = !pair.plain.call("COMMAND INFO msetex")[0].is_null();
        for (keys, condition) in
            [("in0 a in1 b", "XX"), ("in0 c in1 d", "NX"), ("in2 e in1 f", "NX"), ("in1 g in0 h", "XX")]
        {
            for options in ["EX 0", "EX soon", "NX XX", "NONSENSE", "EX 5000"] {
                let command = format!("MSETEX 2 {keys} {condition} {options}");
                if known {
                    pair.agree(command);
                } else {
                    pair.proxied.fails(command, "ERR unknown command");
                }
            }
        }
        assert!(pair.fleet.nodes.iter().all(|node| node.client().call("EXISTS __ringway:") == 0));
    });
}

#[test]
fn sort_never_looks_up_a_pattern_on_the_wrong_node() {
    let mut pair = Pair::start(3);
    pair.agree_each(["RPUSH {in0}ids 0 1 2", "MSET in0 30 in1 20 in2 10 {in0}w0 2 {in0}w1 3 {in0}w2 1"]);
    pair.agree_each(["SORT {in0}ids BY {in0}w* GET # GET {in0}w*", "SORT {in0}ids BY nosort"]);
    pair.agree_each(["SORT {in0}ids BY in*", "SORT {in0}ids GET in*"]);
}

#[test]
fn sort_with_patterns_orders_as_one_redis_does() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["RPUSH in0 d a f c b e a", "SADD in1 d c b a", "ZADD in2 1 d 2 b 3 a", "HSET h:a f 3"]);
        pair.agree_each([
            "MSET o:a ' 9' o:b '' o:c 0x10 w:a 1e1 w:b 9 w:c -0 w:d -inf w:e 9 n:a B n:b a n:c 10 n:d 9",
            "HSET h:b f 1",
        ]);
        for key in ["in0", "in1", "in2", "none", "w:a"] {
            for by in ["BY w:*", "BY o:*", "BY n:* ALPHA", "BY n:*", "BY h:*->f", "ALPHA", "BY nosort BY w:*", ""] {
                for rest in ["GET # GET n:* GET h:*->f GET x", "DESC LIMIT 1 2 GET w:*", "LIMIT -1 x", "LIMIT 9 1"] {
                    pair.agree_each([format!("SORT {key} {by} {rest} STORE out"), "LRANGE out 0 -1".into()]);
                    if key != "in1" || !by.contains("nosort") {
                        pair.agree(format!("SORT {key} {by} {rest}"));
                    }
                }
            }
        }
        let numbers = || (0..5000).map(|number| number * 7919 % 5003);
        pair.agree(format!("RPUSH long{}", String::from_iter(numbers().map(|it| format!(" {it}")))));
        pair.agree(format!("MSET{}", String::from_iter(numbers().map(|it| format!(" l:{it} {:x}", it * 31)))));
        pair.agree("SORT long BY l:* ALPHA DESC");
    });
}

#[test]
fn lcs_refuses_two_long_strings_without_copying_one() {
    let mut pair = Pair::start(3);
    pair.agree_each(["SETRANGE in0 100000 a", "SETRANGE in1 100000 b", "SET in2 ab", "LCS in0 in2"]);
    let sent =
        |pair: &Pair| pair.fleet.nodes.iter().map(|it| it.client().counter("total_net_input_bytes")).sum::<u64>();
    let before = sent(&pair);
    pair.agree("LCS in0 in1");
    assert!(sent(&pair) - before < 50_000);
}

#[test]
fn a_set_that_a_node_would_answer_twice_gets_one_reply() {
    let fleet = Fleet::start(1);
    let replies = fleet.client().pipeline(["SET k v", "SET k w IFDEQ short GET", "SET k w GET IFDNE ''", "GET k"]);
    assert!(replies[1..3].iter().all(|reply| reply.is_error("ERR must be exactly 16")), "{replies:?}");
    assert_eq!(replies[3], "v");
}

#[test]
fn strict_refuses_by_token_even_on_one_node() {
    let fleet = Fleet::with(1, "cross_node: strict");
    let mut client = fleet.client();
    client.pipeline(["SADD a 1", "RPUSH list 1"]);
    for command in [
        "SUNION a b",
        "SUNIONSTORE b a",
        "RENAME a b",
        "COPY a b",
        "LMOVE list b LEFT LEFT",
        "BLPOP b list 0",
        "MSETNX b 1 c 2",
        "XREAD STREAMS b c 0 0",
        "EVAL 'return 1' 2 a b",
        "WATCH a b",
    ] {
        client.fails(command, "CROSSSLOT");
    }
    let replies = client.pipeline(["MULTI", "SET b 1", "SET c 1", "EXEC"]);
    assert!(replies.iter().any(|reply| reply.is_error("CROSSSLOT")) && replies[3].error().is_some(), "{replies:?}");
    assert_eq!(fleet.nodes[0].keys(0), ["a", "list"]);

    assert_eq!(client.call("SUNIONSTORE {a}copy a"), 1);
    assert_eq!(client.call("MSETNX rq:a 1 rq:b 2"), 1);
}

#[test]
fn strict_still_splits_the_simple_commands() {
    let mut pair = Pair::beside(Fleet::with(3, "cross_node: strict"), Redis::start());
    pair.agree_each(["MSET in0 a in1 b in2 c", "MGET in2 in1 in0", "EXISTS in0 in1", "TOUCH in1 in2"]);
    pair.agree_each(["DEL in0 in1", "UNLINK in1 in2"]);
}

#[test]
fn reading_the_history_of_streams_on_several_nodes_counts_as_one_delivery() {
    let mut pair = Pair::start(3);
    for stream in ["in0", "in1"] {
        pair.agree_each([format!("XADD {stream} 1-1 f v"), format!("XGROUP CREATE {stream} g 0")]);
    }
    pair.agree_each(["> >", "0 0-0", "0 bad", "0 $"].map(|ids| format!("XREADGROUP GROUP g c STREAMS in0 in1 {ids}")));
    for stream in ["in0", "in1"] {
        assert_eq!(pair.fleet.client().call(format!("XPENDING {stream} g - + 1"))[0][3], 2);
    }
}
