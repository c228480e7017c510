//! The dashboard in Chromium. The scenarios are in `tests/browser`.

use serde_json::json;
use tempfile::TempDir;

use super::web::{USERS, WATCHED, get};
use crate::atomic::APPLY;
use crate::availability::group::{Group, LONG_LEASE};
use crate::hot_keys::shield::{COSTLY, crowd, fill};
use crate::support::process::run;
use crate::support::programs::node;
use crate::support::relay::Action;
use crate::support::{Fleet, Proxy, Redis, Relay, eventually};

#[test]
fn a_browser_sees_keys_appear_as_text_a_resize_run_and_the_proxy_go() {
    let yaml = format!("{WATCHED}\n{USERS}\nresize: {{copy_rate: 1}}");
    let mut fleet = Fleet::over(vec![Redis::start(), Redis::start()], |setup| setup.yaml(&yaml));
    let spare = fleet.spare();
    let mut browser = node("../browser/dashboard.cjs");
    browser.arg(format!("http://ops:ops-secret@{}/", fleet.proxy.http_address()));
    browser.args([format!("redis://ops:ops-secret@{}", fleet.proxy.address()), fleet.nodes[spare].address()]);
    run(browser).success();
}

#[test]
fn an_incident_on_twelve_nodes_with_long_names_is_true_and_readable() {
    let nodes: Vec<_> = (0..12).map(|_| Redis::start()).collect();
    nodes[0].client().ok("CONFIG SET maxmemory 64mb");
    let _replica = Redis::with(&["--replicaof", "127.0.0.1", &nodes[0].port().to_string()]);
    let name = |index: usize| format!("redis-cache-{index:02}.internal.example.com:6379");
    let entry = |(index, node): (usize, &Redis)| json!({"name": name(index), "address": node.address(), "weight": 2});
    let entries = json!(nodes.iter().enumerate().map(entry).collect::<Vec<_>>());
    let failpoints = TempDir::new().unwrap();
    let proxy =
        Proxy::configured(&format!("{WATCHED}\nnodes: {entries}\nresize: {{hold_budget: 60s, patience: 300ms}}"))
            .env("RINGWAY_FAILPOINTS", failpoints.path().to_str().unwrap())
            .start();

    let scene = json!({
        "dashboard": format!("http://{}/", proxy.http_address()),
        "proxy": proxy.url(),
        "config": proxy.config_path(),
        "failpoints": failpoints.path(),
        "victim": {"name": name(11), "pid": nodes[11].id()},
    });
    let mut browser = node("../browser/incident.cjs");
    browser.arg(scene.to_string());
    run(browser).success();
}

#[test]
fn a_browser_sees_work_across_nodes_and_a_transaction_in_doubt() {
    let nodes = [Redis::start(), Redis::start(), Redis::start()];
    let relay = Relay::to(&nodes[1].address());
    let proxy = Proxy::over([nodes[0].address(), relay.address(), nodes[2].address()]).yaml(WATCHED).start();
    let (stalled, mut client) = (relay.on_request(APPLY, Action::Stall), proxy.client());
    client.write("MULTI\r\nDECRBY in0 7\r\nINCRBY in1 7\r\nEXEC\r\n");
    stalled.wait();
    relay.refuse();
    eventually("it is in doubt", || get(&proxy, "/metrics").body.contains("ringway_transactions_in_doubt 1"));

    let mut browser = node("../browser/across.cjs");
    browser.args([format!("http://{}/", proxy.http_address()), proxy.url()]);
    run(browser).success();
}

#[test]
fn a_browser_sees_a_key_under_the_shield() {
    let (fleet, key) = (Fleet::with(2, WATCHED), "myapp:leaderboard:season:2026:all-players");
    fill(&fleet, key);
    let mut browser = node("../browser/shield.cjs");
    browser.args([format!("http://{}/", fleet.proxy.http_address()), fleet.proxy.url(), key.into()]);
    crowd(&fleet, |client| drop(client.call(COSTLY.replace("list", key))), || run(browser).success());
}

#[test]
fn a_browser_is_told_when_a_peer_and_then_etcd_are_lost() {
    let group = Group::start(2, &format!("{WATCHED}\n{LONG_LEASE}"));
    let [here, peer] = &group.proxies[..] else { unreachable!() };
    let mut browser = node("../browser/peers.cjs");
    browser.args([format!("http://{}/", here.http_address()), here.url(), peer.url()]);
    browser.args([peer.id(), group.etcd.id()].map(|pid| pid.to_string()));
    run(browser).success();
}
