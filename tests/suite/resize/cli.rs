//! `ringway node`.

use std::process::Command;

use super::rig::Rig;
use crate::support::process::run;
use crate::support::{Process, programs};

fn node(rig: &Rig, arguments: &str) -> Command {
    let mut command = programs::ringway();
    command.arg("node").args(arguments.split(' ')).args(["--url", &rig.proxy.url()]);
    command
}

fn add(rig: &Rig, flags: &str) -> Command {
    node(rig, &format!("add {} --name n1{flags}", rig.spare().address()))
}

#[test]
fn a_change_shows_its_plan_and_returns_when_it_is_done() {
    let rig = Rig::start(1).fill(100);
    assert!(run(add(&rig, " --dry-run")).success().contains("n0 -> n1"));
    assert_eq!(rig.spare().keys(0), [""; 0]);
    let output = run(add(&rig, " --weight 2")).success();
    assert!(output.starts_with("Plan: add n1") && output.contains("Done: add n1"), "{output}");
    rig.assert_intact();

    let list = run(node(&rig, "list")).success();
    let row = Vec::from_iter(list.lines().last().unwrap().split_whitespace());
    assert_eq!([row[0], row[1], row[2]], ["n1", &rig.spare().address(), "2"], "{list}");
    for change in ["weight n1 1", "group g key:1* key:2*", "wholedb 3 on", "remove n0", "status --wait"] {
        assert!(run(node(&rig, change)).success().contains("Done: "), "{change}");
    }
    assert!(run(node(&rig, "status")).success().contains("remove n0"));
    rig.assert_intact();
}

#[test]
fn a_refusal_is_exit_status_1_and_wrong_usage_is_2() {
    let rig = Rig::start(1);
    let refused = run(node(&rig, "remove n0"));
    assert!(refused.status.code() == Some(1) && refused.stderr.contains("last node"), "{refused:?}");
    assert_eq!(run(node(&rig, "weight n0 0")).status.code(), Some(2));
}

#[test]
fn a_change_that_is_undone_is_exit_status_1() {
    let rig = Rig::start(1).fill(100);
    rig.points.arm("scanned");
    let mut adding = Process::spawn(add(&rig, ""));
    rig.points.wait("scanned");
    run(node(&rig, "abort")).success();
    assert_eq!(adding.wait().code(), Some(1));
    assert!(adding.log().contains("add n1 was undone: aborted"), "{}", adding.log());
}

#[test]
fn the_command_outlasts_a_restart_of_the_proxy() {
    let mut rig = Rig::start(1).fill(100);
    rig.points.arm("scanned");
    let mut adding = Process::spawn(add(&rig, ""));
    rig.points.wait("scanned");
    rig.proxy.restart();
    rig.points.clear("scanned");
    assert!(adding.wait().success(), "{}", adding.log());
    rig.assert_intact();
}
