//! The moves that version 0.1.0 left half done. `tests/fixtures/README.md` says how they were recorded.

use std::collections::BTreeMap;

use super::three_nodes;
use crate::support::{Proxy, Redis};

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn each_entry_is_finished_once_by_proxies_that_start_together() {
    let entries: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../../fixtures/0.1.0/journal.json")).unwrap();
    let nodes = three_nodes();
    let mut source = nodes[0].client();
    source.ok("SELECT 3");
    for (id, entry) in &entries {
        source.call([&b"HSET"[..], b"__ringway:journal", &bytes(id), &bytes(entry)]);
    }
    nodes[1].client().pipeline(["SELECT 3", "RPUSH {in1}left x", "RPUSH {in1}right x", "SET {in1}taken first"]);
    let start = || Proxy::over(nodes.iter().map(Redis::address)).start();
    let proxies =
        std::thread::scope(|threads| [threads.spawn(start), threads.spawn(start)].map(|it| it.join().unwrap()));

    let mut client = proxies[0].client();
    client.ok("SELECT 3");
    assert_eq!(client.call("LRANGE {in1}left 0 -1").texts(), ["a", "x"]);
    assert_eq!(client.call("LRANGE {in1}right 0 -1").texts(), ["x", "b"]);
    assert_eq!(client.call("SMEMBERS {in1}set").texts(), ["m"]);
    assert_eq!(client.call("MGET {in1}renamed {in1}taken {in0}taken").texts(), ["v", "first", "v"]);
    assert!(client.call("TTL {in1}renamed").int() > 49 * 365 * 86_400);
    assert_eq!(source.call("EXISTS __ringway:journal"), 0);
    assert_eq!(proxies.iter().map(|proxy| proxy.client().counter("moves_replayed")).sum::<u64>(), 5);
}
