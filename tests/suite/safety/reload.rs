//! `PROXY RELOAD` and SIGHUP.

use std::fs;

use super::{assert_served, login};
use crate::support::{Client, Fleet, Signal, eventually};

/// A file with an admin and these other users.
fn users(others: &str) -> String {
    format!("users: [{{name: ops, password: ops-pw, admin: true}}, {others}]")
}

#[track_caller]
fn reload(fleet: &mut Fleet, yaml: &str) {
    fleet.proxy.rewrite(yaml);
    login(&fleet.proxy, "ops").ok("PROXY RELOAD");
}

#[test]
fn users_come_and_go_and_a_new_password_spares_open_connections() {
    let mut fleet = Fleet::with(1, &users("{name: app, password: app-pw}, {name: gone, password: gone-pw}"));
    let (mut app, mut gone) = (login(&fleet.proxy, "app"), login(&fleet.proxy, "gone"));
    reload(&mut fleet, &users("{name: app, password: rotated}, {name: new, password: new-pw}"));
    assert_eq!(gone.read_until_closed(), b"");
    assert_served(&mut app);
    assert_served(&mut login(&fleet.proxy, "new"));
    fleet.client().fails("AUTH gone gone-pw", "WRONGPASS");
    fleet.client().fails("AUTH app app-pw", "WRONGPASS");
    fleet.client().ok("AUTH app rotated");
}

#[test]
fn a_first_password_applies_to_the_clients_that_are_connected() {
    let mut fleet = Fleet::start(1);
    let (mut client, mut subscriber) = (fleet.client(), fleet.client());
    subscriber.call("SUBSCRIBE news");
    fleet.proxy.rewrite("users: [{name: default, password: pw}]");
    client.ok("PROXY RELOAD");
    client.fails("GET k", "NOAUTH");
    assert_eq!(subscriber.read_until_closed(), b"");
}

#[test]
fn new_rights_apply_at_once_even_to_a_queued_transaction() {
    let mut fleet = Fleet::with(1, &users("{name: app, password: app-pw}"));
    let mut clients = [(); 3].map(|()| login(&fleet.proxy, "app"));
    clients[0].pipeline(["MULTI", "SET k queued"]);
    reload(&mut fleet, &users("{name: app, password: app-pw, read_only: true}"));
    assert!(clients[0].fails("EXEC", "EXECABORT").contains("NOPERM"));
    clients.iter_mut().for_each(|client| drop(client.fails("SET k v", "NOPERM")));
    assert!(fleet.nodes[0].keys(0).is_empty());

    reload(&mut fleet, &users("{name: app, password: app-pw}"));
    clients.iter_mut().for_each(assert_served);
}

#[test]
fn waiting_clients_are_dropped_only_if_their_user_has_lost_rights() {
    let kept = "{name: kept, password: kept-pw, keys: ['k:*']}";
    let before = "{name: gone, password: gone-pw}, {name: demoted, password: demoted-pw, admin: true}";
    let mut fleet = Fleet::with(1, &users(&format!("{kept}, {before}")));
    let [mut subscriber, mut worker, mut gone, mut demoted] =
        ["kept", "kept", "gone", "demoted"].map(|name| login(&fleet.proxy, name));
    subscriber.call("SUBSCRIBE news");
    gone.send("BLPOP k:jobs 0");
    fleet.wait_until_blocked(1);
    worker.send("BLPOP k:jobs 0");
    fleet.wait_until_blocked(2);
    demoted.ok("MONITOR");

    reload(&mut fleet, &users(&format!("{kept}, {{name: demoted, password: demoted-pw}}")));
    assert_eq!(gone.read_until_closed(), b"");
    demoted.read_until_closed();
    fleet.wait_until_blocked(1);
    login(&fleet.proxy, "ops").pipeline(["RPUSH k:jobs one", "PUBLISH news still-here"]);
    assert_eq!(worker.read()[1], "one");
    assert_eq!(subscriber.read()[2], "still-here");
}

#[test]
fn sighup_applies_limits_clamps_and_the_log_level() {
    let mut fleet = Fleet::start(1);
    let mut client = fleet.client();
    let break_protocol = |mut client: Client| {
        client.write("*x\r\n");
        client.read_until_closed();
    };
    break_protocol(fleet.client());
    assert!(!fleet.proxy.log().contains("broke the protocol"));

    fleet.proxy.rewrite("limits: {arguments: 4}\nhotkeys: {clamp: {'hot:*': 1}}\nlog: {level: debug}");
    fleet.proxy.signal(Signal::HUP);
    fleet.proxy.wait_for_line("reloaded");
    assert!(client.pipeline(["GET hot:1"; 50]).iter().any(|reply| reply.is_error("THROTTLED")));
    client.fails("MGET a b c d", "ERR Protocol error");
    eventually("debug lines are logged", || {
        break_protocol(fleet.client());
        fleet.proxy.log().contains("broke the protocol")
    });
}

#[test]
fn a_bad_file_changes_nothing_and_its_error_names_the_line_and_the_remedy() {
    let mut fleet = Fleet::start(1);
    let mut client = fleet.client();
    let other_nodes = format!("nodes: [{{name: other, address: '{}'}}]", fleet.nodes[0].address());
    for (mistake, words) in [
        ("timeout: soon", "timeout"),
        ("limitz: {}", "limits"),
        (&other_nodes, "PROXY ADD"),
        ("ring: {groups: {carts: ['cart:*']}}", "PROXY GROUP"),
        ("workers: 3", "restart"),
        ("node_tls: {ca: missing.pem}", "missing.pem"),
    ] {
        fleet.proxy.rewrite(&format!("users: [{{name: default, password: pw}}]\nlimits: {{arguments: 2}}\n{mistake}"));
        let error = client.fails("PROXY RELOAD", "ERR");
        assert!(error.contains("line 3") && error.contains(words), "{error}");
        assert_served(&mut client);
        assert_served(&mut fleet.client());
    }
    fs::remove_file(fleet.proxy.config_path()).unwrap();
    fleet.proxy.signal(Signal::HUP);
    assert!(fleet.proxy.wait_for_line("nothing changed").contains("ringway.yaml"));
    assert_served(&mut client);
}
