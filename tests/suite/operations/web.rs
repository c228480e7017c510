//! The probes, the login, and the dashboard's JSON.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::support::wait::eventually_some;
use crate::support::{Fleet, PATIENCE, Proxy, Redis, Signal, eventually};

/// Turns HTTP on, and makes any key that is used count as hot for the length of a test.
pub const WATCHED: &str = "http: 127.0.0.1:0\nhotkeys: {threshold: 1, window: 5m}";

pub const USERS: &str =
    "users: [{name: default, password: app-secret}, {name: ops, password: ops-secret, admin: true}]";

/// Markup, quotes, a newline, a terminal escape, a byte that is not UTF-8, and a right-to-left override.
pub const HOSTILE: &[u8] = b"<img src=x>\"\n\x1b[2J\xff\xe2\x80\xae";
pub const HOSTILE_SHOWN: &str = r#"<img src=x>"\n\x1b[2J\xff\u{202e}"#;

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// `line` is a method and a path. `headers` come after a `Host` that names the proxy's address, unless they have one.
#[track_caller]
pub fn request(proxy: &Proxy, line: &str, headers: &str) -> Response {
    request_at(&proxy.http_address(), line, headers)
}

#[track_caller]
pub fn request_at(address: &str, line: &str, headers: &str) -> Response {
    let host = if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("{line} HTTP/1.0\r\n{host}{headers}Connection: close\r\n\r\n").as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Response { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
}

#[track_caller]
pub fn get(proxy: &Proxy, path: &str) -> Response {
    request(proxy, &format!("GET {path}"), "")
}

#[track_caller]
pub fn get_as(proxy: &Proxy, path: &str, login: &str) -> Response {
    request(proxy, &format!("GET {path}"), &format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login)))
}

#[track_caller]
fn json(proxy: &Proxy, path: &str) -> Value {
    serde_json::from_str(&get(proxy, path).body).unwrap()
}

#[test]
fn readiness_follows_the_nodes_and_health_does_not() {
    let mut fleet = Fleet::with(2, WATCHED);
    assert_eq!(get(&fleet.proxy, "/readyz").status, 200);

    fleet.nodes[1].kill();
    eventually("the proxy is not ready", || get(&fleet.proxy, "/readyz").status == 503);
    assert_eq!(get(&fleet.proxy, "/readyz").body, "not ready: 1 of 2 nodes are up\n");
    assert_eq!(get(&fleet.proxy, "/readyz?min_nodes=1").status, 200);
    assert_eq!(get(&fleet.proxy, "/healthz").status, 200);
    assert_eq!(json(&fleet.proxy, "/api/overview")["nodes"][1]["up"], false);

    fleet.nodes[1].restart();
    eventually("the proxy is ready again", || get(&fleet.proxy, "/readyz").status == 200);
}

#[test]
fn a_draining_proxy_is_alive_and_not_ready() {
    let fleet = Fleet::with(1, &format!("{WATCHED}\ntimeout: 60s\nshutdown_timeout: 60s"));
    fleet.nodes[0].client().ok("CLIENT PAUSE 60000 WRITE");
    let mut client = fleet.client();
    client.send("SET in-flight 1");
    fleet.wait_until_blocked(1);

    fleet.proxy.signal(Signal::TERM);
    eventually("the proxy is draining", || get(&fleet.proxy, "/readyz").body == "not ready: draining\n");
    assert_eq!(get(&fleet.proxy, "/readyz?min_nodes=0").status, 503);
    assert_eq!(get(&fleet.proxy, "/healthz").status, 200);
}

#[test]
fn with_users_only_an_admin_sees_the_dashboard() {
    let mut fleet =
        Fleet::over(vec![Redis::start()], |setup| setup.yaml(WATCHED).yaml(USERS).login("ops", "ops-secret"));
    for path in ["/", "/main.js", "/api/overview", "/api/ring"] {
        let refusal = get(&fleet.proxy, path);
        assert!(refusal.status == 401 && refusal.head.contains("www-authenticate: Basic"), "{}", refusal.head);
        for login in ["ops:wrong", "ops:", "ops", "nobody:ops-secret", "default:app-secret", "ops:app-secret"] {
            assert_eq!(get_as(&fleet.proxy, path, login).status, 401, "{path} as {login}");
        }
        assert_eq!(get_as(&fleet.proxy, path, "ops:ops-secret").status, 200);
    }
    assert_eq!(request(&fleet.proxy, "GET /", "Authorization: Basic !!!\r\n").status, 401);
    assert_eq!(["/healthz", "/readyz"].map(|path| get(&fleet.proxy, path).status), [200, 200]);

    fleet.proxy.rewrite(&format!("{WATCHED}\n{}", USERS.replace("ops-secret", "changed")));
    fleet.client().ok("PROXY RELOAD");
    assert_eq!(["ops:ops-secret", "ops:changed"].map(|login| get_as(&fleet.proxy, "/", login).status), [401, 200]);
}

#[test]
fn repeated_wrong_logins_are_answered_ever_later() {
    let fleet = Fleet::with(1, &format!("{WATCHED}\n{USERS}"));
    let started = Instant::now();
    for path in ["/", "/metrics"].repeat(8) {
        assert_eq!(get_as(&fleet.proxy, path, "ops:wrong").status, 401);
    }
    // Ten are free, and then the delay doubles from 10 ms.
    assert!(started.elapsed() >= Duration::from_millis(630));
    assert_eq!(get_as(&fleet.proxy, "/", "ops:ops-secret").status, 200);
}

#[test]
fn without_users_it_is_read_only_and_closed_to_other_sites() {
    let fleet = Fleet::with(1, WATCHED);
    let page = get(&fleet.proxy, "/");
    assert!(page.status == 200 && page.head.contains("content-security-policy: default-src 'none'"), "{}", page.head);
    assert_eq!(request(&fleet.proxy, "GET /api/overview", "Host: site.example\r\n").status, 403);
    assert_eq!(request(&fleet.proxy, "POST /api/overview", "").status, 405);
    assert_eq!(["/api/overview?by=colour", "/../Cargo.toml"].map(|path| get(&fleet.proxy, path).status), [400, 404]);
}

#[test]
fn the_overview_remembers_traffic_from_before_it_was_asked_and_hides_passwords() {
    let redis = Redis::with(&["--user", "proxy", "on", ">node-secret", "~*", "&*", "+@all"]);
    let proxy = Proxy::over([format!("redis://proxy:node-secret@{}", redis.address())]).yaml(WATCHED).start();
    let mut client = proxy.client();
    let has_traffic = |series: &Value| series.as_array().unwrap().iter().any(|rate| rate.as_u64() > Some(0));
    let overview = eventually_some("a second of traffic has been sampled", || {
        client.call("GET busy");
        Some(json(&proxy, "/api/overview?proxies=all")).filter(|overview| has_traffic(&overview["traffic"]["requests"]))
    });
    assert!(has_traffic(&overview["nodes"][0]["traffic"]["p99_us"]), "{overview}");
    assert!(overview["keys"][0]["name"] == "busy" && has_traffic(&overview["keys"][0]["history"]), "{overview}");
    assert!(!overview.to_string().contains("node-secret"));
}
