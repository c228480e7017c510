//! What a read across nodes costs the nodes.

use super::{Relayed, three_nodes};
use crate::support::{Fleet, Pair, Redis};

fn fill(node: &Redis, script: &str) {
    node.client().call(["EVAL", &format!("for i = 1, 50000 do redis.call({script}) end"), "0"]);
}

#[test]
fn an_intersection_or_a_difference_leaves_the_large_input_where_it_is() {
    let fleet = Fleet::start(3);
    let (mut client, mut large) = (fleet.client(), fleet.nodes[1].client());
    fill(&fleet.nodes[1], "'SADD', 'in1', 'm' .. i");
    fill(&fleet.nodes[1], "'ZADD', '{in1}z', i, 'm' .. i");
    client.call("SADD in0 m7 m9 other");
    let before = large.counter("total_net_output_bytes");
    assert_eq!(client.call("SINTER in0 in1").items().len(), 2);
    assert_eq!(client.call("SDIFF in0 in1").texts(), ["other"]);
    assert_eq!(client.call("SINTERSTORE in2 in1 in0"), 2);
    assert_eq!(client.call("ZINTER 2 in0 {in1}z WITHSCORES").texts(), ["m7", "8", "m9", "10"]);
    assert_eq!(client.call("ZINTERSTORE in2 2 {in1}z in0"), 2);
    assert_eq!(client.call("ZRANGESTORE in2 {in1}z 0 2"), 3);
    assert!(large.counter("total_net_output_bytes") - before < 50_000);
}

#[test]
fn a_read_works_on_full_nodes_and_evicts_nothing() {
    let mut pair = Pair::start(3);
    pair.agree_each([
        "SADD in0 1 2 3",
        "SADD in1 2 3 4",
        "ZADD in2 5 2 6 9",
        "PFADD {in0}h a b",
        "PFADD {in1}h b c",
        "SET w2 7",
    ]);
    for node in &pair.fleet.nodes {
        node.client().ok("CONFIG SET maxmemory 1");
    }
    pair.agree_unordered("SUNION in0 in1");
    pair.agree_each([
        "ZUNION 3 in0 in1 in2 WITHSCORES",
        "ZDIFF 2 in2 in0",
        "PFCOUNT {in0}h {in1}h",
        "SORT_RO in0 GET w*",
    ]);
    assert_eq!(pair.proxied.call("DBSIZE"), 6);

    let fleet = Fleet::start(3);
    fill(&fleet.nodes[0], "'ZADD', 'in0', i, 'm' .. i");
    fill(&fleet.nodes[1], "'ZADD', 'in1', i, 'm' .. i");
    for mut node in fleet.nodes.iter().map(Redis::client) {
        let room = node.counter("used_memory") + 4_000_000;
        node.ok(format!("CONFIG SET maxmemory-policy allkeys-lru maxmemory {room}"));
    }
    assert_eq!(fleet.client().call("ZINTERCARD 2 in0 in1"), 50_000);
    assert!(fleet.nodes.iter().all(|node| node.client().counter("evicted_keys") == 0));
}

#[test]
fn large_inputs_give_the_replies_of_one_redis() {
    Pair::in_both_protocols(|pair| {
        let scored =
            |members: std::ops::Range<i32>| String::from_iter(members.map(|it| format!(" {}.5 m{it}", it % 7 - 3)));
        let plain = String::from_iter((1500..4000).map(|member| format!(" m{member}")));
        pair.agree_each([format!("ZADD in0 inf top{}", scored(0..2500)), format!("ZADD in1{}", scored(400..2900))]);
        pair.agree_each([format!("SADD in2{plain}"), format!("SADD {{in0}}s{plain}")]);
        pair.agree_each([
            "ZUNION 4 in0 in1 in2 none WEIGHTS 2 -1 0.25 1 WITHSCORES",
            "ZINTER 2 in0 in1 AGGREGATE MAX",
            "ZDIFF 3 in0 in2 in1 WITHSCORES",
            "ZINTERCARD 2 in0 in1 LIMIT 2050",
            "SINTERCARD 2 in2 {in0}s",
            "ZUNION 2 in0 in1 WEIGHTS 1",
        ]);
    });
}

#[test]
fn a_pop_over_many_empty_keys_takes_few_round_trips() {
    let nodes = three_nodes();
    let Relayed { proxy, relays: _relays } = Relayed::over(&nodes, "");
    let reads = || nodes.iter().map(|node| node.client().counter("total_reads_processed")).sum::<u64>();
    let (keys, mut client) = (Vec::from_iter((0..10_000).map(|key| key.to_string())).join(" "), proxy.client());
    client.call("RPUSH 9999 last");
    let before = reads();
    assert_eq!(client.call(format!("LMPOP 10000 {keys} LEFT"))[1].texts(), ["last"]);
    assert!(reads() - before < 1000, "{} reads", reads() - before);
}
