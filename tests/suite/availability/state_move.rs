//! `ringway state move`.

use std::fs;
use std::path::Path;

use super::etcd::Etcd;
use super::group::{has_clamp, over};
use crate::resize::history::History;
use crate::resize::rig::{Rig, change};
use crate::support::process::{Output, run};
use crate::support::programs::ringway;

fn move_state(file: &Path, url: &str, flags: &[&str]) -> Output {
    let mut command = ringway();
    command.args(["state", "move"]).arg(file).arg(url).args(flags);
    run(command)
}

#[track_caller]
fn assert_refused(output: Output, cause: &str) {
    assert!(output.status.code() == Some(1) && output.stderr.contains(cause), "{output:?}");
}

#[test]
fn proxies_on_etcd_carry_on_from_the_files_topology_and_rules() {
    let (mut rig, etcd) = (Rig::start(1).fill(100), Etcd::start());
    rig.grow();
    rig.client().ok("PROXY CLAMP hot:* 100");
    let file = rig.proxy.state_path();
    assert_refused(move_state(&file, &etcd.url(), &[]), "--keep");
    rig.proxy.kill();
    assert!(move_state(&file, &etcd.url(), &[]).success().contains("epoch 2"));
    assert!(!file.exists() && file.with_added_extension("moved").exists());

    let proxy = over(&rig.nodes[..1], &etcd.url()).start();
    rig.assert_readable(proxy.client());
    assert!(has_clamp(&proxy, "hot:*"));
    assert!(rig.proxy.restart_refusal().contains("lost or out of date"));
}

#[test]
fn with_keep_the_old_proxy_serves_until_the_new_one_does_and_neither_can_change_the_ring() {
    let (mut rig, etcd) = (Rig::start(2), Etcd::start());
    let first = History::start(&[rig.proxy.address()]);
    for _ in 0..2 {
        move_state(&rig.proxy.state_path(), &etcd.url(), &["--keep"]).success();
    }
    let proxy = over(&rig.nodes[..2], &etcd.url()).start();
    let second = History::start(&[rig.proxy.address(), proxy.address()]);
    for mut client in [rig.client(), proxy.client()] {
        assert!(client.fails(rig.add(), "ERR").contains("another ringway"));
    }
    [first, second].into_iter().for_each(|history| history.finish(&proxy.address()));
    rig.proxy.kill();
    change(&mut proxy.client(), &rig.add());
}

#[test]
fn another_fleets_state_is_never_overwritten() {
    let (mut rig, etcd) = (Rig::start(1), Etcd::start());
    let _other = over(&rig.nodes[1..], &etcd.url()).start();
    rig.proxy.kill();
    let before = etcd.ctl("get /fleet/record");
    assert_refused(move_state(&rig.proxy.state_path(), &etcd.url(), &[]), "already holds another state");
    assert!(rig.proxy.state_path().exists() && etcd.ctl("get /fleet/record") == before);
}

#[test]
fn a_state_that_is_missing_damaged_or_in_mid_change_is_not_moved() {
    let (mut rig, etcd) = (Rig::start(1).fill(10), Etcd::start());
    rig.grow_until("scanned");
    rig.proxy.kill();
    let file = rig.proxy.state_path();
    assert_refused(move_state(&file, &etcd.url(), &[]), "add n1");
    fs::write(&file, "{").unwrap();
    assert_refused(move_state(&file, &etcd.url(), &[]), "damaged");
    assert_refused(move_state(&file.with_extension("absent"), &etcd.url(), &[]), "ringway.absent");
    assert_eq!(move_state(&file, "another.file", &[]).status.code(), Some(2));
    assert_eq!(etcd.ctl("get --prefix /"), "");
}
