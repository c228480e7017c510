//! The configuration file, as `check`, `serve` and a reload see it.

use serde_json::Value;

use super::{failure, run_on_file};
use crate::support::{Fleet, Port, Proxy, Redis, Signal, eventually};

const CHECK: &str = "check --config input.yaml";

#[test]
fn check_passes_the_example_over_live_nodes() {
    let nodes = [Redis::start(), Redis::start(), Redis::start()];
    let mut example = include_str!("../../../conf/ringway.yaml").to_owned();
    for (port, node) in (7001..).zip(&nodes) {
        example = example.replace(&format!("127.0.0.1:{port}"), &node.address());
    }
    let report = run_on_file(CHECK, example).success();
    assert!(
        nodes.iter().all(|node| report.contains(&node.address())) && report.ends_with("input.yaml: ok\n"),
        "{report}"
    );
}

#[test]
fn check_fails_on_a_node_that_is_down_or_refuses_the_password() {
    let (dead, locked) = (Port::reserve(), Redis::with(&["--requirepass", "right"]));
    for address in [dead.address(), format!("redis://:hunter2@{}", locked.address())] {
        let message = failure(run_on_file(CHECK, format!("nodes: ['culprit={address}']")), 1);
        assert!(message.contains("culprit") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_name_the_line_and_the_fix() {
    for arguments in [CHECK, "serve --config input.yaml"] {
        let message = failure(run_on_file(arguments, "nodes: [127.0.0.1:1]\n\ntimeuot: 1s\n"), 1);
        assert_eq!(message, "error: input.yaml, line 3: unknown key \"timeuot\"; did you mean `timeout`?\n");
    }
    assert!(failure(run_on_file("check --config absent.yaml", ""), 1).contains("absent.yaml: cannot read it"));
}

#[test]
fn a_password_comes_from_the_environment_and_stays_out_of_the_log() {
    const PASSWORD: &str = "hunter2 @:/#'%";
    let node = Redis::with(&["--requirepass", PASSWORD]);
    let yaml = format!("log: {{level: trace}}\nnodes: [{{address: '{}', password: '${{SECRET}}'}}]", node.address());
    let mut proxy = Proxy::configured(&yaml).env("SECRET", PASSWORD).start();
    proxy.client().ok("SET key value");
    assert!(!proxy.log().contains("hunter2"));

    proxy.unset_env("SECRET");
    assert!(proxy.restart_refusal().contains("SECRET is not set"));
}

#[test]
fn every_line_of_a_json_log_is_an_object_even_the_last_words() {
    let node = Redis::start();
    let log =
        Proxy::over([node.address()]).yaml(&format!("log: {{format: json}}\nlisten: {}", node.address())).refusal();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert_eq!(lines[0]["message"], "starting");
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}

#[test]
fn sighup_applies_a_good_file_and_reports_a_bad_one() {
    let mut fleet = Fleet::start(1);
    fleet.proxy.rewrite("timeout: soon");
    fleet.proxy.signal(Signal::HUP);
    fleet.proxy.wait_for_line("line 1: timeout: expected a duration");
    fleet.client().ok("SET key value");

    fleet.proxy.rewrite("users: [{name: default, password: secret}]");
    fleet.proxy.signal(Signal::HUP);
    eventually("a password is needed", || fleet.client().call("GET key").is_error("NOAUTH"));
}

#[test]
fn only_a_reload_that_is_accepted_changes_the_log_level() {
    for (extra, is_accepted) in [("", true), ("ring: {vnodes: 7}", false)] {
        let mut fleet = Fleet::with(1, "log: {level: error}");
        fleet.proxy.rewrite(&format!("log: {{level: info}}\n{extra}"));
        assert_eq!(fleet.client().call("PROXY RELOAD") == "OK", is_accepted);
        fleet.proxy.signal(Signal::TERM);
        fleet.proxy.wait();
        assert_eq!(fleet.proxy.log().contains("stopping"), is_accepted);
    }
}
