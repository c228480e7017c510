//! CLIENT TRACKING: invalidations reach the clients that cache.

use crate::support::wait::MOMENT;
use crate::support::{Client, Fleet, Pair, Reply, eventually};

fn tracker(fleet: &Fleet, options: &str) -> Client {
    let mut client = fleet.client().resp3();
    client.ok(format!("CLIENT TRACKING ON {options}"));
    client
}

#[track_caller]
fn invalidated(client: &mut Client) -> Reply {
    let push = client.read();
    assert!(matches!(push, Reply::Push(_)) && push[0] == "invalidate", "{push:?}");
    push[1].clone()
}

#[test]
fn a_reader_hears_once_of_a_change_on_any_node_by_anyone() {
    let fleet = Fleet::start(3);
    let (mut reader, mut idle, mut writer) = (tracker(&fleet, ""), tracker(&fleet, ""), fleet.client());
    reader.pipeline(["GET in0", "MGET in1 in2"]);
    writer.ok("SET unread v");
    for key in ["in0", "in1"] {
        writer.pipeline([["INCR", key]; 2]);
        assert_eq!(invalidated(&mut reader).texts(), [key]);
    }
    fleet.nodes[2].client().ok("SET in2 directly");
    assert_eq!(invalidated(&mut reader).texts(), ["in2"]);
    assert!(reader.is_silent_for(MOMENT) && idle.is_silent_for(MOMENT));
}

#[test]
fn an_invalidation_never_arrives_ahead_of_the_value_that_it_cancels() {
    let fleet = Fleet::with(3, "timeout: 60s");
    let mut reader = tracker(&fleet, "");
    reader.ok("MSET in0 slow in1 old");
    let reads = fleet.nodes[1].calls("get");
    fleet.nodes[0].freeze();
    reader.write("GET in0\r\nGET in1\r\n");
    eventually("the value has been read", || fleet.nodes[1].calls("get") > reads);
    fleet.client().ok("SET in1 new");
    assert!(reader.is_silent_for(MOMENT));
    fleet.nodes[0].thaw();
    assert_eq!([reader.read(), reader.read()], ["slow", "old"]);
    assert_eq!(invalidated(&mut reader).texts(), ["in1"]);
}

#[test]
fn a_flush_or_a_lost_node_invalidates_everything() {
    let mut fleet = Fleet::start(3);
    let (mut flushed, mut writer) = (tracker(&fleet, ""), fleet.client());
    flushed.call("GET in1");
    writer.ok("FLUSHALL");
    assert!(invalidated(&mut flushed).is_null());

    let mut reader = tracker(&fleet, "");
    reader.call("GET in1");
    while !reader.is_silent_for(MOMENT) {
        reader.read();
        reader.call("GET in1");
    }
    fleet.nodes[1].restart();
    let keys = invalidated(&mut reader);
    assert!(keys.is_null() || keys.texts() == ["in1"], "{keys:?}");
}

#[test]
fn broadcast_mode_reports_the_keys_under_its_prefixes() {
    let fleet = Fleet::start(3);
    let (mut listener, mut writer) = (tracker(&fleet, "BCAST PREFIX in PREFIX user:"), fleet.client());
    writer.ok("SET other v");
    for key in ["in0", "in1", "in2", "user:1", "in0"] {
        writer.ok(["SET", key, "v"]);
        assert_eq!(invalidated(&mut listener).texts(), [key]);
    }
}

#[test]
fn a_resp2_client_hears_through_a_redirect() {
    let fleet = Fleet::start(3);
    let (mut listener, mut reader) = (fleet.client(), fleet.client());
    let id = listener.call("CLIENT ID").int();
    listener.call("SUBSCRIBE __redis__:invalidate");
    reader.ok(format!("CLIENT TRACKING ON REDIRECT {id}"));
    assert_eq!(reader.call("CLIENT GETREDIR"), id);
    reader.pipeline(["GET in2", "SET in2 v"]);
    assert_eq!(listener.read_wire(), b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n*1\r\n$3\r\nin2\r\n");
}

#[test]
fn optin_and_optout_choose_the_keys_and_off_ends_it() {
    let fleet = Fleet::start(3);
    let (mut choosy, mut eager, mut done) = (tracker(&fleet, "OPTIN"), tracker(&fleet, "OPTOUT"), tracker(&fleet, ""));
    choosy.pipeline(["GET in0", "CLIENT CACHING YES", "GET in1", "GET in2"]);
    eager.pipeline(["CLIENT CACHING NO", "GET in0", "GET in1"]);
    done.pipeline(["GET in1", "CLIENT TRACKING OFF"]);
    fleet.client().ok("MSET in0 v in1 v in2 v");
    for client in [&mut choosy, &mut eager] {
        assert_eq!(invalidated(client).texts(), ["in1"]);
    }
    assert!([choosy, eager, done].iter_mut().all(|client| client.is_silent_for(MOMENT)));
}

#[test]
fn tracking_options_are_checked_and_reported_as_on_redis() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each([
            "CLIENT TRACKINGINFO",
            "CLIENT GETREDIR",
            "CLIENT CACHING YES",
            "CLIENT TRACKING MAYBE",
            "CLIENT TRACKING ON PREFIX a",
            "CLIENT TRACKING ON OPTIN OPTOUT",
            "CLIENT TRACKING ON BCAST OPTIN",
            "CLIENT TRACKING ON REDIRECT 999999",
            "CLIENT TRACKING ON BCAST PREFIX user: NOLOOP",
            "CLIENT TRACKINGINFO",
            "CLIENT GETREDIR",
            "CLIENT TRACKING ON",
            "CLIENT TRACKING OFF",
            "CLIENT TRACKINGINFO",
        ]);
    });
}

#[test]
fn a_write_of_its_own_that_changes_nothing_leaves_a_client_tracking() {
    let fleet = Fleet::start(3);
    fleet.client().ok("SET in0 old");
    let mut reader = tracker(&fleet, "NOLOOP");
    reader.call("GET in0");
    assert!(reader.call("SET in0 mine NX").is_null());
    fleet.client().ok("SET in0 new");
    assert_eq!(invalidated(&mut reader).texts(), ["in0"]);
}

#[test]
fn prefixes_are_bounded_in_bytes() {
    let fleet = Fleet::start(1);
    let mut client = tracker(&fleet, &format!("BCAST PREFIX {}", "a".repeat(200_000)));
    client.fails(format!("CLIENT TRACKING ON BCAST PREFIX {}", "b".repeat(200_000)), "ERR a client can track at most");
}

#[test]
fn a_read_is_tracked_when_the_command_that_asks_for_that_is_in_its_transaction() {
    let fleet = Fleet::start(3);
    for (before, inside) in [("CLIENT TRACKING ON OPTIN", "CLIENT CACHING YES"), ("PING", "CLIENT TRACKING ON")] {
        let mut reader = fleet.client().resp3();
        reader.call(before);
        reader.pipeline(["MULTI", inside, "GET in1", "EXEC"]);
        fleet.client().ok("SET in1 changed");
        let push = reader.read();
        assert_eq!((push[0].text(), push[1].texts()), ("invalidate".into(), vec!["in1".to_owned()]), "{inside}");
    }
}

#[test]
fn caching_no_ends_with_its_transaction() {
    let fleet = Fleet::start(3);
    let mut reader = fleet.client().resp3();
    reader.pipeline(["CLIENT TRACKING ON OPTOUT", "MULTI", "CLIENT CACHING NO", "GET in0", "EXEC", "GET in1"]);
    fleet.client().ok("SET in1 changed");
    assert_eq!(reader.read()[1].texts(), ["in1"]);
}
