//! The compose file, with local servers in the place of its containers.

use serde_json::Value;

use super::web::get;
use crate::support::process::run;
use crate::support::programs::ringway;
use crate::support::{Proxy, Redis};

const COMPOSE: &str = include_str!("../../../docker-compose.yml");

fn services() -> serde_json::Map<String, Value> {
    let mut compose: yaml_serde::Value = yaml_serde::from_str(COMPOSE).unwrap();
    compose.apply_merge().unwrap();
    yaml_serde::from_value(compose["services"].clone()).unwrap()
}

#[test]
fn every_service_has_a_health_check_and_publishes_on_loopback_only() {
    for (name, service) in services() {
        // A service's own keys and those of its anchor are merged, but not those of the anchor's anchor.
        assert!(service["healthcheck"].is_object() || service["<<"]["healthcheck"].is_object(), "{name}");
        let mut ports = service["ports"].as_array().into_iter().flatten();
        assert!(ports.all(|port| port.as_str().unwrap().starts_with("127.0.0.1:")), "{name}");
    }
    ringway::Config::parse(include_str!("../../../conf/compose-ha.yaml")).unwrap();
}

#[test]
fn the_proxys_configuration_serves_passes_its_health_check_and_takes_the_spare() {
    let (services, nodes) = (services(), ["node-a", "node-b", "node-c", "spare"].map(|name| (name, Redis::start())));
    let localise = |text: &str| {
        nodes.iter().fold(text.to_owned(), |text, (name, node)| {
            assert!(services.contains_key(*name));
            text.replace(&format!("{name}:6379"), &node.address())
        })
    };
    let config = localise(include_str!("../../../conf/compose.yaml"));
    let proxy =
        Proxy::configured(&config.replace("0.0.0.0:6380", "127.0.0.1:0").replace("0.0.0.0:6390", "127.0.0.1:0"))
            .start();
    proxy.client().ok("MSET a 1 b 2 c 3 d 4");

    let check = services["proxy"]["healthcheck"]["test"].as_array().unwrap().iter().skip(2);
    let check = check.map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ");
    let add = COMPOSE.lines().find_map(|line| line.split_once("exec proxy ringway ")).unwrap().1;
    for arguments in [check, localise(add)] {
        let mut command = ringway();
        command.args(arguments.split(' ')).env("RINGWAY_URL", proxy.url());
        run(command).success();
    }
    assert_eq!(get(&proxy, "/readyz").body, "ready: 4 of 4 nodes are up\n");
    assert_eq!(proxy.client().call("MGET a b c d").texts(), ["1", "2", "3", "4"]);
}
