//! Which node gets a key, and over how many connections.

use crate::support::{Client, Fleet, Redis, eventually};

fn holders(fleet: &Fleet, database: u32) -> usize {
    fleet.nodes.iter().filter(|node| !node.keys(database).is_empty()).count()
}

#[test]
fn keys_are_stored_where_locate_says() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.pipeline((0..600).map(|number| format!("SET key:{number} value")));
    for (index, node) in fleet.nodes.iter().enumerate() {
        let keys = node.keys(0);
        assert!((120..280).contains(&keys.len()), "n{index} has {} of 600 keys", keys.len());
        for place in client.pipeline(keys.iter().map(|key| ["PROXY", "LOCATE", key])) {
            assert_eq!(*place.field("node"), format!("n{index}"));
            assert!(place.field("address").text().contains(&node.address()));
        }
    }
}

#[test]
fn the_keys_that_tests_name_after_a_node_live_on_it() {
    let fleet = Fleet::start(3);
    assert_eq!(["in0", "in1", "in2", "{in1}more"].map(|key| fleet.proxy.node_of(key)), [0, 1, 2, 1]);
}

#[test]
fn a_hash_tag_or_a_group_keeps_keys_together() {
    let fleet = Fleet::with(3, "ring: {groups: {carts: ['cart:*']}}");
    let mut client = fleet.client();
    for (prefix, token) in [("{ada}:", "ada"), ("cart:", "group:carts"), ("rq:", "group:rq"), ("bull:", "group:bullmq")]
    {
        client.ok("FLUSHALL");
        client.pipeline((0..30).map(|number| format!("SET {prefix}{number} value")));
        assert_eq!(holders(&fleet, 0), 1, "{prefix}");
        assert_eq!(*client.call(format!("PROXY LOCATE {prefix}1")).field("token"), token);
    }
}

#[test]
fn a_whole_database_lives_on_one_node() {
    let fleet = Fleet::with(3, "ring: {whole_databases: [4]}");
    let mut client = fleet.client();
    client.pipeline(["MSET in0 a in1 b in2 c", "SELECT 4", "MSET in0 a in1 b in2 c"]);
    assert_eq!((holders(&fleet, 0), holders(&fleet, 4)), (3, 1));
    assert_eq!(*client.call("PROXY LOCATE in0").field("token"), "db:4");
    assert_eq!(client.call(r#"EVAL "return redis.call('MGET', 'in0', 'in1', 'in2')" 0"#).texts(), ["a", "b", "c"]);
}

#[test]
fn clients_start_in_the_configured_database() {
    let fleet = Fleet::with(3, "database: 5");
    fleet.client().ok("SET in1 value");
    assert_eq!(fleet.nodes[1].keys(5), ["in1"]);
}

#[test]
fn proxy_nodes_describes_every_node_in_both_protocols() {
    let fleet = Fleet::start(3);
    for mut client in [fleet.client(), fleet.client().resp3()] {
        client.call("MGET in0 in1 in2");
        let nodes = client.call("PROXY NODES");
        assert_eq!(nodes.items().len(), 3);
        for (index, node) in nodes.items().iter().enumerate() {
            assert_eq!(*node.field("name"), format!("n{index}"));
            assert!(node.field("address").text().contains(&fleet.nodes[index].address()));
            assert_eq!(node.field("weight").int(), 1);
            assert_eq!(*node.field("status"), "up");
        }
        let shares: f64 = nodes.items().iter().map(|node| node.field("share").float()).sum();
        assert!((shares - 1.0).abs() < 0.01, "{shares}");
    }
}

#[test]
fn proxy_help_lists_every_subcommand() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    let help = client.call("PROXY HELP").texts().join("\n");
    let names =
        "NODES LOCATE ADD REMOVE WEIGHT GROUP WHOLEDB REPOINT STATUS ABORT HOTKEYS CLAMP UNCLAMP CLAMPS AUDIT RELOAD";
    for name in names.split(' ') {
        assert!(help.contains(name), "{name} is not in:\n{help}");
    }
    assert!(client.fails("PROXY FROBNICATE", "ERR").contains("PROXY HELP"));
    client.fails("PROXY LOCATE", "ERR");
}

#[test]
fn many_clients_share_a_few_links() {
    let fleet = Fleet::start(3);
    let mut clients: Vec<_> = (0..200).map(|_| fleet.client()).collect();
    for client in &mut clients {
        client.pipeline(["INCR in0", "INCR in1", "INCR in2"]);
    }
    for mut node in fleet.nodes.iter().map(Redis::client) {
        assert!(node.counter("total_connections_received") < 25);
    }
}

#[test]
fn clients_spread_evenly_over_the_workers_and_fill_the_gaps_that_others_leave() {
    let fleet = Fleet::with(1, "workers: 4");
    // A client's id, divided by the number of workers, leaves its worker's index.
    let connect = || {
        let mut client = fleet.client();
        (client.call("CLIENT ID").int() % 4, client)
    };
    let settle = |client: &mut Client, count| {
        eventually("those who left are gone", || client.counter("connected_clients") == count);
    };
    let mut clients = vec![connect()];
    settle(&mut clients[0].1, 1);
    clients.extend((1..40).map(|_| connect()));
    assert_eq!([0, 1, 2, 3].map(|index| clients.iter().filter(|(worker, _)| *worker == index).count()), [10; 4]);

    clients.retain(|(worker, _)| *worker != 2);
    settle(&mut clients[0].1, 30);
    let newcomers: Vec<_> = (0..10).map(|_| connect()).collect();
    assert!(newcomers.iter().all(|(worker, _)| *worker == 2));
}
