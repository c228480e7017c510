//! Passwords stay out of everything that the proxy says.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::support::process::run;
use crate::support::programs::ringway;
use crate::support::wait::eventually_some;
use crate::support::{Client, PATIENCE, Port, Proxy, Redis, eventually};

/// Every password in these tests holds this.
const MARK: &str = "hunter2";
const SETTINGS: &str = "http: 127.0.0.1:0\nlog: {level: trace}\nslowlog: {slower_than: 0ms, entries: 1000}\n\
                        users: [{name: default, password: own-hunter2, admin: true}]";

#[track_caller]
fn assert_clean(what: &str, text: &str) {
    let leak = text.lines().find(|line| line.to_lowercase().contains(MARK));
    assert_eq!(leak, None, "{what} shows a password");
}

fn wire(client: &mut Client, command: &str) -> String {
    client.send(command);
    String::from_utf8_lossy(&client.read_wire()).into_owned()
}

fn node() -> Redis {
    Redis::with(&["--requirepass", "node-hunter2", "--masterauth", "primary-hunter2"])
}

fn url(node: &Redis) -> String {
    format!("redis://default:node-hunter2@{}", node.address())
}

fn start(node: &Redis) -> Proxy {
    Proxy::over([url(node)]).yaml(SETTINGS).login("default", "own-hunter2").start()
}

/// Sends passwords in every place that takes one, rightly and wrongly, and returns the replies.
fn use_passwords(client: &mut Client, spare: &Redis) -> String {
    let (spare_address, nowhere) = (spare.address(), Port::reserve());
    let commands = [
        "AUTH own-hunter2".into(),
        "AUTH wrong-hunter2".into(),
        "auth default own-hunter2".into(),
        "AUTH a b hunter2".into(),
        "HELLO 2 AUTH default own-hunter2 SETNAME me".into(),
        "HELLO 2 SETNAME me AUTH default wrong-hunter2".into(),
        "MULTI".into(),
        "AUTH own-hunter2".into(),
        "EXEC".into(),
        "CONFIG SET requirepass hunter2".into(),
        "ACL SETUSER someone >hunter2".into(),
        format!("MIGRATE 127.0.0.1 {nowhere} k 0 10 AUTH hunter2"),
        format!("PROXY ADD redis://:wrong-hunter2@{spare_address}"),
        format!("PROXY ADD redis://:hunter2@{}", nowhere.address()),
        format!("PROXY ADD bogus://:hunter2@{spare_address}"),
        "PROXY ADD redis://:hunter2@127.0.0.1:port".into(),
        format!("PROXY ADD NAME {}", url(spare)),
        format!("PROXY REMOVE {}", url(spare)),
        format!("PROXY REPOINT {} n0", url(spare)),
        format!("PROXY REPOINT n0 redis://:wrong-hunter2@{spare_address}"),
        format!("PROXY ADD {} DRYRUN", url(spare)),
        format!("PROXY ADD {}", url(spare)),
    ];
    commands.iter().map(|command: &String| wire(client, command)).collect()
}

fn http_get(proxy: &Proxy, path: &str) -> String {
    let (address, mut response) = (proxy.http_address(), String::new());
    let mut stream = TcpStream::connect(&address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn no_reply_log_line_or_metric_holds_a_password() {
    let (mut first, spare) = (node(), node());
    let proxy = start(&first);
    let (mut client, mut monitor) = (proxy.client(), proxy.client());
    monitor.ok("MONITOR");
    assert_clean("a reply", &use_passwords(&mut client, &spare));
    eventually("the node has joined", || {
        client.call("PROXY NODES").items().len() == 2 && *client.call("PROXY STATUS").field("state") == "idle"
    });
    for command in ["PROXY NODES", "PROXY STATUS", "PROXY LOCATE k", "INFO everything", "CONFIG GET *", "CLIENT LIST"] {
        assert_clean(command, &wire(&mut client, command));
    }
    let slowlog = wire(&mut client, "SLOWLOG GET 1000");
    assert!(slowlog.contains("HELLO") && slowlog.contains("(redacted)"));
    assert_clean("SLOWLOG", &slowlog);

    client.call("ECHO the-end");
    let lines = std::iter::repeat_with(|| monitor.read().text()).take_while(|line| !line.contains("the-end"));
    let lines = lines.collect::<Vec<_>>().join("\n");
    assert!(lines.contains(r#""AUTH" "(redacted)""#));
    assert_clean("MONITOR", &lines);

    first.kill();
    assert_clean("an error", &eventually_some("it is down", || client.call("DBSIZE").error().map(str::to_owned)));
    proxy.wait_for_line("node is down");
    for path in ["/metrics", "/readyz"] {
        assert_clean(path, &http_get(&proxy, path));
    }
    assert_clean("the log", &proxy.log());
}

#[test]
fn a_refused_reload_or_check_does_not_quote_a_password() {
    let node = node();
    let mut proxy = start(&node);
    let mut client = proxy.client();
    for yaml in [
        "users: [{name: default, password: [hunter2]}]".into(),
        "users: [{name: default, password: 'hunter2}]".into(),
        format!("nodes: ['redis://:wrong-hunter2@{}']\nstate: other.state", node.address()),
    ] {
        proxy.rewrite(&yaml);
        assert_clean("PROXY RELOAD", &client.fails("PROXY RELOAD", "ERR"));
        let mut check = ringway();
        check.args(["check", "--config"]).arg(proxy.config_path()).current_dir(proxy.directory());
        let output = run(check);
        assert!(!output.status.success());
        assert_clean("check", &(output.stdout + &output.stderr));
    }
    assert_clean("the log", &proxy.log());
}

#[test]
fn only_its_owner_can_read_the_state_file() {
    let node = node();
    let proxy = start(&node);
    assert_eq!(proxy.client().call("PING"), "PONG");
    assert_eq!(fs::metadata(proxy.state_path()).unwrap().permissions().mode() & 0o077, 0);
}
