//! The unit file and the compose file's `ha` profile, with local processes in the place of systemd and containers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::support::process::command;
use crate::support::programs::ringway;
use crate::support::redis::server;
use crate::support::wait::eventually_some;
use crate::support::{Client, Port, Process, Redis};

#[test]
fn under_the_unit_other_users_reach_the_socket_and_not_the_state() {
    let umask = include_str!("../../../conf/ringway.service").lines().find_map(|line| line.strip_prefix("UMask="));
    let (node, directory) = (Redis::start(), TempDir::new().unwrap());
    let (mut serve, ringway) = (command("sh"), ringway());
    serve.args(["-c", r#"umask "$0" && exec "$@""#, umask.unwrap_or("0022")]);
    serve.arg(ringway.get_program()).args(ringway.get_args());
    serve.args(["serve", "--http", "off", "--node", &node.address(), "--listen"]).current_dir(&directory);
    serve.arg(format!("unix:{}", directory.path().join("socket").display()));
    let proxy = Process::spawn(serve);
    proxy.wait_for_line("listening");
    let mode = |name| fs::metadata(directory.path().join(name)).unwrap().permissions().mode() & 0o666;
    assert_eq!(["socket", "ringway.state", "ringway.state.lock"].map(mode), [0o666, 0o600, 0o600]);
}

/// Runs a service's command on `port`, with `volume` for its data, and the primary on the port `primary`.
fn up(service: &str, volume: &Path, port: &Port, primary: &Port) -> (Process, Client) {
    let mut compose: yaml_serde::Value = yaml_serde::from_str(include_str!("../../../docker-compose.yml")).unwrap();
    compose.apply_merge().unwrap();
    let definition = &compose["services"][service];
    assert_eq!(definition["volumes"][0].as_str(), Some(&*format!("{service}:/data")));
    let script = definition["command"][2].as_str().unwrap().trim_end();
    let script = script.replace("172.28.0.10 6379", &format!("127.0.0.1 {primary}")).replace("redis-server", r#""$0""#);
    let mut shell = command("sh");
    shell.args(["-c", &format!("{script} --bind 127.0.0.1 --port {port}")]).arg(&server().path).current_dir(volume);
    (Process::spawn(shell), eventually_some("it listens", || Client::try_connect(&port.address()).ok()))
}

#[test]
fn the_ha_profile_remembers_a_failover_when_it_is_brought_up_again() {
    let (ports, volumes) = ([(); 3].map(|()| Port::reserve()), [(); 3].map(|()| TempDir::new().unwrap()));
    let services = ["primary", "replica", "sentinel-1"];
    let start = |index: usize| up(services[index], volumes[index].path(), &ports[index], &ports[0]);
    // What a failover leaves, with the rewrite that Sentinel asks each server for.
    let promoted = format!("127.0.0.1 {}", ports[1]);
    let failover = [
        [format!("REPLICAOF {promoted}"), "CONFIG REWRITE".into()],
        ["REPLICAOF NO ONE".into(), "CONFIG REWRITE".into()],
        ["SENTINEL REMOVE shard".into(), format!("SENTINEL MONITOR shard {promoted} 2")],
    ];
    for (index, commands) in failover.into_iter().enumerate() {
        let (_process, mut client) = start(index);
        commands.into_iter().for_each(|command| client.ok(command));
    }
    assert_eq!(start(0).1.info("role").as_deref(), Some("slave"));
    assert_eq!(start(1).1.info("role").as_deref(), Some("master"));
    assert_eq!(start(2).1.call("SENTINEL GET-MASTER-ADDR-BY-NAME shard")[1], ports[1].to_string());
}
