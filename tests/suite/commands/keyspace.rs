//! Commands about whole databases.

use std::collections::BTreeSet;

use crate::support::{Client, Fleet, Pair, Redis};

/// Scans to the end, calling `between` after each page.
fn scan(client: &mut Client, options: &str, mut between: impl FnMut(&mut Client)) -> BTreeSet<String> {
    let (mut cursor, mut keys) = (0_u64, BTreeSet::new());
    for _ in 0..10_000 {
        let page = client.call(format!("SCAN {cursor} {options}"));
        cursor = page[0].text().parse().expect("the cursor is a decimal number of 64 bits");
        keys.extend(page[1].texts());
        if cursor == 0 {
            return keys;
        }
        between(client);
    }
    panic!("the scan does not end");
}

fn fill(client: &mut Client, prefix: &str, count: usize) -> BTreeSet<String> {
    let keys: BTreeSet<String> = (0..count).map(|number| format!("{prefix}:{number}")).collect();
    client.pipeline(keys.iter().map(|key| ["SET", key, "v"]));
    keys
}

#[test]
fn scan_returns_every_key_that_stayed() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    let stayed = fill(&mut client, "stays", 500);
    fill(&mut client, "goes", 100);
    let mut page = 0;
    let seen = scan(&mut client, "COUNT 7", |client| {
        client.pipeline([format!("DEL goes:{page}"), format!("SET comes:{page} v")]);
        page += 1;
    });
    assert!(seen.is_superset(&stayed), "missed {:?}", stayed.difference(&seen));
}

#[test]
fn scan_filters_by_pattern_type_and_database() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client().resp3();
    fill(&mut client, "user", 50);
    client.ok("SELECT 1");
    let users = fill(&mut client, "user", 30);
    client.pipeline(["RPUSH in0 a", "RPUSH in2 a"]);
    assert_eq!(scan(&mut client, "MATCH user:*", |_| {}), users);
    assert_eq!(Vec::from_iter(scan(&mut client, "count 3 type list", |_| {})), ["in0", "in2"]);
}

#[test]
fn one_scan_call_covers_a_small_keyspace() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["SCAN 0", "SET in2 v", "SCAN 0", "SCAN 0 COUNT 1000 MATCH nothing"]);
        pair.agree_each(["SCAN nonsense", "SCAN 0 COUNT 0", "SCAN 0 COUNT many", "SCAN 0 MATCH", "SCAN 0 NONSENSE 1"]);
    });
}

#[test]
fn a_scan_cursor_works_on_another_connection_and_a_made_up_one_does_no_harm() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    let keys = fill(&mut client, "key", 100);
    assert_eq!(scan(&mut client, "", |client| *client = fleet.client()), keys);
    for cursor in [1, 1023, 1 << 40, u64::MAX] {
        assert!(client.call(format!("SCAN {cursor}"))[1].texts().iter().all(|key| keys.contains(key)));
    }
}

#[test]
fn keys_and_dbsize_cover_every_node() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["DBSIZE", "KEYS *", "RANDOMKEY", "MSET in0 a in1 b in2 c other d", "DBSIZE"]);
        pair.agree_unordered("KEYS *");
        pair.agree_unordered("KEYS in[12]");
        pair.agree_each(["SELECT 1", "DBSIZE", "SET in2 only"]);
        pair.agree_each(["RANDOMKEY"; 10]);
    });
}

#[test]
fn randomkey_draws_from_every_node() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.ok("MSET in0 a in1 b in2 c");
    let drawn: BTreeSet<String> = client.pipeline(["RANDOMKEY"; 200]).iter().map(|key| key.text()).collect();
    assert_eq!(Vec::from_iter(drawn), ["in0", "in1", "in2"]);
}

#[test]
fn the_proxys_own_keys_do_not_show() {
    let mut pair = Pair::start(3);
    pair.proxied.call("LOCK.ACQUIRE in0 100000 TOKEN t");
    pair.proxied.call("LOCK.RELEASE in0 t");
    assert_ne!(pair.fleet.nodes[0].client().call("DBSIZE"), 0);
    pair.agree_each(["DBSIZE", "KEYS *", "KEYS __ringway:*", "SCAN 0", "RANDOMKEY"]);
    pair.agree("SET in0 only");
    pair.agree_each(["RANDOMKEY"; 20]);
}

#[test]
fn an_answer_about_all_keys_is_never_given_without_a_node() {
    let mut fleet = Fleet::start(3);
    let mut client = fleet.client();
    fleet.take_down(1);
    for command in ["KEYS *", "DBSIZE"] {
        client.fails(command, "NODEDOWN");
    }
    let flush = client.call("FLUSHALL");
    assert!(flush.is_error("NODEDOWN") || flush.is_error("UNCERTAIN"), "{flush:?}");
}

#[test]
fn flushes_and_swaps_reach_every_node() {
    Pair::in_both_protocols(|pair| {
        let fill = ["SELECT 1", "MSET in0 1 in1 1 in2 1", "SELECT 0", "MSET in0 0 in1 0 in2 0"];
        pair.agree_pipelined(fill);
        pair.agree_each(["SWAPDB 0 1", "MGET in0 in1 in2", "SWAPDB 0 99", "SWAPDB 0 x", "FLUSHDB NONSENSE", "FLUSHDB"]);
        pair.assert_same_data();
        pair.agree_pipelined(fill);
        pair.agree("FLUSHALL ASYNC");
    });
}

#[test]
fn select_move_and_copy_know_the_databases() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["SELECT 15", "SELECT 16", "SELECT -1", "SET in0 v", "SET in1 v EX 5000"]);
        pair.proxied.fails("SELECT nonsense", "ERR");
        pair.agree_each([
            "MOVE in1 2",
            "MOVE in1 2",
            "MOVE in0 15",
            "MOVE in0 99",
            "COPY in0 in0 DB 3",
            "COPY in0 in0",
        ]);
        pair.agree_each(["COPY in0 in1 DB 99", "SELECT 2", "GET in1"]);
    });
}

#[test]
fn move_and_copy_follow_a_key_into_and_out_of_a_whole_database() {
    let mut pair = Pair::beside(Fleet::with(3, "ring: {whole_databases: [1]}"), Redis::start());
    pair.agree_each(["MSET in0 a in1 b in2 c", "MOVE in0 1", "MOVE in1 1", "COPY in2 in2 DB 1", "MOVE in2 1"]);
    pair.agree_each(["SELECT 1", "MGET in0 in1 in2", "DBSIZE", "MOVE in0 0", "COPY in1 {in2}copy DB 0"]);
    pair.agree_each(["SELECT 0", "MGET in0 in1 in2 {in2}copy"]);
    pair.assert_same_data();

    // The keys of a swapped database would lie on the wrong nodes.
    assert!(pair.proxied.call("SWAPDB 0 1").error().is_some());
    pair.assert_same_data();
}

#[test]
fn commands_whose_key_is_not_their_first_argument_find_it() {
    Pair::in_both_protocols(|pair| {
        for key in ["in0", "in1", "in2"] {
            pair.agree(["XADD", key, "1-1", "f", "v"]);
            pair.agree_each(
                [
                    "OBJECT ENCODING $",
                    "OBJECT REFCOUNT $",
                    "XGROUP CREATE $ team 0",
                    "XINFO GROUPS $",
                    "XREAD STREAMS $ 0",
                ]
                .map(|command| command.replace('$', key)),
            );
            assert!(pair.proxied.call(["MEMORY", "USAGE", key]).int() > 0);
        }
    });
}

#[test]
fn a_scan_misses_no_key_of_a_node_that_restarts_in_the_middle() {
    let mut fleet = Fleet::start(1);
    let mut client = fleet.client();
    client.pipeline((0..2000).map(|number| format!("SET key:{number} v")));
    let (mut cursor, mut seen, mut restarted) = ("0".to_owned(), std::collections::BTreeSet::new(), false);
    loop {
        let page = client.call(["SCAN", &cursor, "COUNT", "100"]);
        seen.extend(page[1].texts());
        cursor = page[0].text();
        if cursor == "0" {
            break;
        }
        if seen.len() > 1000 && !std::mem::replace(&mut restarted, true) {
            fleet.nodes[0].client().ok("SAVE");
            fleet.nodes[0].restart();
            crate::support::eventually("the node is served", || client.call("DBSIZE") == 2000);
        }
    }
    assert!(restarted);
    assert_eq!(seen.len(), 2000);
}
