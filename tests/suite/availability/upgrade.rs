//! What version 0.1.0 stored keeps opening. `tests/fixtures/README.md` says how it was recorded.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::etcd::Etcd;
use crate::resize::rig::{DATABASES, assert_placed, change, settle};
use crate::support::process::{command, run};
use crate::support::{Proxy, Redis, eventually};

const DECADES_S: u64 = 50 * 365 * 86_400;

/// Three nodes that hold what the recorded ones held.
pub struct Recorded {
    directory: PathBuf,
    fleet: Value,
    pub nodes: [Redis; 3],
}

impl Recorded {
    pub fn load(name: &str) -> Self {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0").join(name);
        let read = |name: &str| fs::read_to_string(directory.join(name)).unwrap();
        let nodes = ["n0.jsonl", "n1.jsonl", "n2.jsonl"].map(|name| {
            let (node, commands) = (Redis::start(), read(name));
            let mut client = node.client();
            for command in commands.lines().map(|line| serde_json::from_str::<Vec<String>>(line).unwrap()) {
                assert!(client.call(&command[..]).error().is_none(), "{command:?}");
            }
            node
        });
        Self { fleet: serde_json::from_str(&read("fleet.json")).unwrap(), directory, nodes }
    }

    /// One of the state's documents, with the addresses of today's nodes.
    pub fn document(&self, name: &str) -> String {
        let text = fs::read_to_string(self.directory.join(name)).unwrap().replace("127.0.0.1:", "recorded:");
        let ports = self.fleet["ports"].as_array().unwrap().iter().zip(&self.nodes);
        ports.fold(text, |text, (port, node)| text.replace(&format!("recorded:{port}"), &node.address()))
    }

    pub fn serve(&self, state: &str) -> Proxy {
        Proxy::over(self.nodes[..2].iter().map(Redis::address)).yaml(&format!("state: {state}")).start()
    }

    fn assert_served_by(&self, proxy: &Proxy) {
        let mut client = proxy.client();
        eventually("the upgrade's own repair has begun", || *client.call("PROXY STATUS").field("change") == "repair");
        let status = settle(&mut client);
        assert!(*status.field("epoch") == 3 && *status.field("outcome") == "committed", "{status:?}");
        assert_placed(proxy, &self.nodes, &DATABASES);
        for db in DATABASES.into_iter().rev() {
            client.ok(format!("SELECT {db}"));
            for (kind, number) in (0..20).flat_map(|number| [("key", number), ("cart", number)]) {
                assert_eq!(client.call(format!("GET {kind}:{number}")), format!("{db}.{number}"));
            }
        }
        assert_eq!(client.call("DBSIZE"), 43, "the proxy's own keys stay hidden");

        client.fails("GET blocked:1", "THROTTLED");
        let clamps = client.call("PROXY CLAMPS");
        let product = clamps.items().iter().find(|rule| *rule.field("glob") == "product:*").unwrap();
        assert!(*product.field("per_second") == 500 && *product.field("scope") == "reads");

        assert_eq!(client.call(format!("LIMIT.PEEK logins 3 {DECADES_S}000"))[1], 1);
        assert_eq!(client.call(format!("CL.THROTTLE api 0 1 {DECADES_S}"))[0], 1);
        assert!(client.call("LOCK.ACQUIRE lock 1000").is_null());
        assert_eq!(client.call("LOCK.RELEASE lock holder"), 1);
        assert!(client.call("LOCK.ACQUIRE lock 600000")[1].int() > self.fleet["fence"].as_i64().unwrap());
        assert_eq!(*change(&mut client, "PROXY WEIGHT n2 2").field("epoch"), 4);
    }
}

#[test]
fn a_state_file_and_its_nodes_are_served() {
    let (recorded, directory) = (Recorded::load("file"), TempDir::new().unwrap());
    let state = directory.path().join("ringway.state");
    fs::write(&state, recorded.document("record")).unwrap();
    fs::write(directory.path().join("ringway.state.clamps"), recorded.document("clamps")).unwrap();
    recorded.assert_served_by(&recorded.serve(state.to_str().unwrap()));
}

#[test]
fn a_change_that_was_left_running_in_etcd_is_finished() {
    let (recorded, etcd) = (Recorded::load("etcd"), Etcd::start());
    for name in ["identity", "record", "clamps"] {
        let mut put = command("etcdctl");
        put.args(["--endpoints", &etcd.address(), "put", &format!("/fleet/{name}"), &recorded.document(name)]);
        run(put).success();
    }
    recorded.assert_served_by(&recorded.serve(&etcd.url()));
}

#[test]
fn the_notes_on_the_nodes_still_guard_against_a_lost_state() {
    let recorded = Recorded::load("file");
    let refusal = Proxy::over(recorded.nodes[..2].iter().map(Redis::address)).refusal();
    assert!(refusal.contains("last part of epoch 3") && refusal.contains("n2 (weight 1)"), "{refusal}");
}
