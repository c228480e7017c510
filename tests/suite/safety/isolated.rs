//! What needs a network of its own: clients that are not local, and a host name that changes its address.
//!
//! Each test runs itself again in new namespaces, where loopback is the only interface and has one more address.

use std::{env, fs, thread};

use tempfile::NamedTempFile;

use super::{assert_served, wait_until_served};
use crate::support::process::{command, find, run};
use crate::support::{Client, Fleet, Proxy, Redis};

/// Reserved for documentation. A client that connects to it also connects from it.
const ELSEWHERE: &str = "192.0.2.1";
/// Set inside the namespaces, to the file that stands in for `/etc/hosts` there.
const HOSTS: &str = "RINGWAY_TEST_HOSTS";

fn isolated(test: impl FnOnce(&str)) {
    if let Ok(hosts) = env::var(HOSTS) {
        return test(&hosts);
    }
    let (hosts, ip) = (NamedTempFile::new().unwrap(), find("ip").expect("iproute2 is installed"));
    let script = format!(
        r#""$0" link set lo up && "$0" address add {ELSEWHERE}/32 dev lo && mount --bind "${HOSTS}" /etc/hosts && exec "$@""#
    );
    let mut again = command("unshare");
    again.args(["--map-root-user", "--net", "--mount", "sh", "-c", &script]).arg(ip).arg(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env(HOSTS, hosts.path());
    assert!(run(again).success().contains("1 passed"));
}

fn listening_everywhere(yaml: &str) -> Fleet {
    Fleet::with(1, &format!("listen: 0.0.0.0:6380\n{yaml}"))
}

fn local() -> Client {
    Client::connect("127.0.0.1:6380")
}

fn remote() -> Client {
    Client::connect(&format!("{ELSEWHERE}:6380"))
}

#[test]
fn with_no_password_only_local_clients_are_served() {
    isolated(|_| {
        let _fleet = listening_everywhere("");
        let mut stranger = remote();
        assert!(stranger.fails("SET k v", "DENIED").contains("protected_mode: false"));
        assert_eq!(stranger.read_until_closed(), b"");
        assert_eq!(local().call("EXISTS k"), 0);
    });
}

#[test]
fn a_password_or_the_setting_lets_remote_clients_in() {
    isolated(|_| {
        let open = listening_everywhere("protected_mode: false");
        assert_served(&mut remote());
        drop(open);

        let _guarded = listening_everywhere("users: [{name: default, password: pw}]");
        let mut client = remote();
        client.fails("GET k", "NOAUTH");
        client.ok("AUTH pw");
        assert_served(&mut client);
    });
}

#[test]
fn a_named_user_with_no_password_is_for_local_clients_only() {
    isolated(|_| {
        let _fleet = listening_everywhere("users: [{name: ops, admin: true}]");
        remote().fails("AUTH ops anything", "WRONGPASS");
        remote().fails("HELLO 3 AUTH ops anything", "WRONGPASS");
        local().ok("AUTH ops anything");
    });
}

#[test]
fn a_reload_that_drops_the_password_drops_the_remote_clients() {
    isolated(|_| {
        let mut fleet = listening_everywhere("users: [{name: default, password: pw, admin: true}]");
        let (mut stranger, mut known, mut ops) = (remote(), remote(), local());
        stranger.fails("PING", "NOAUTH");
        known.ok("AUTH pw");
        ops.ok("AUTH pw");
        fleet.proxy.rewrite("listen: 0.0.0.0:6380");
        ops.ok("PROXY RELOAD");
        assert_eq!((stranger.read_until_closed(), known.read_until_closed()), (vec![], vec![]));
        assert_served(&mut ops);
    });
}

#[test]
fn a_host_name_is_resolved_again_at_each_reconnect() {
    isolated(|hosts| {
        let node = Redis::with(&["--bind", "127.0.0.1", "127.0.0.2", "127.0.0.3"]);
        fs::write(hosts, "127.0.0.2 shard.test\n").unwrap();
        let proxy = Proxy::over([format!("shard.test:{}", node.port())]).start();
        let mut client = proxy.client();
        assert_served(&mut client);

        fs::write(hosts, "127.0.0.3 shard.test\n").unwrap();
        node.client().pipeline(["CLIENT KILL TYPE pubsub", "CLIENT KILL TYPE normal"]);
        wait_until_served(&mut client, "k");
        let links = node.client().call("CLIENT LIST").text();
        assert!(links.contains("laddr=127.0.0.3") && !links.contains("laddr=127.0.0.2"), "{links}");
    });
}
