use super::*;
use crate::config::twemproxy::convert;

#[test]
fn a_pool_keeps_its_placement_password_and_timeout() {
    let pool = r#"
        alpha:
          listen: 127.0.0.1:22121
          hash: md5
          hash_tag: "$$"
          redis: true
          redis_auth: 'a"${b}'
          timeout: 400
          preconnect: true
          servers:
           - 127.0.0.1:6379:2 one
           - cache:11211:1
           - ::1:6380:1
           - /run/redis.sock:1
    "#;
    let import = convert(pool, None).unwrap();
    let expected = r#"
        listen: 127.0.0.1:22121
        timeout: 400ms
        ring: {hash: ketama, key_hash: md5, hash_tag: "$$"}
        users: [{name: default, password: &password 'a"$${b}'}]
        nodes:
          - {name: one, address: "127.0.0.1:6379", weight: 2, password: *password}
          - {name: cache, address: "cache:11211", password: *password}
          - {name: "::1:6380", address: "[::1]:6380", password: *password}
          - {name: "/run/redis.sock:", address: /run/redis.sock, password: *password}
    "#;
    assert_eq!(parse(&import.yaml), parse(expected));
    assert!(matches!(&import.warnings[..], [only] if only.starts_with("dropped preconnect")), "{:?}", import.warnings);
}

#[test]
fn the_database_is_kept_unless_a_password_stopped_twemproxy_from_selecting_it() {
    let import =
        |extra| convert(&format!("a: {{redis: true, redis_db: 3, servers: ['b:1:1'], {extra}}}"), None).unwrap();
    assert_eq!(parse(&import("").yaml).database, 3);
    let locked = import("redis_auth: secret");
    assert_eq!(parse(&locked.yaml).database, 0);
    assert!(locked.warnings[0].starts_with("dropped redis_db"));
}

#[test]
fn what_cannot_be_placed_identically_is_refused_with_the_cause() {
    let cases = [
        ("redis: false", "memcached"),
        ("timeout: 1", "memcached"),
        ("redis: true, distribution: random", "\"random\""),
        ("redis: true, hash: sha1", "one of fnv1a_64, md5"),
    ];
    for (settings, cause) in cases {
        let error =
            convert(&format!("alpha: {{servers: ['a:1:1', 'b:1:1'], {settings}}}"), None).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_name_that_twemproxy_would_cut_is_refused() {
    let pool = |length| format!("a: {{redis: true, servers: ['a:1:1', 'b:1:1 {}']}}", "n".repeat(length));
    assert!(convert(&pool(269), None).is_ok());
    assert!(convert(&pool(270), None).unwrap_err().to_string().contains("so long a name"));
}

#[test]
fn a_lone_server_gets_a_placement_that_can_grow() {
    for settings in ["distribution: random", "distribution: modula", "hash: crc32"] {
        let import = convert(&format!("a: {{redis: true, servers: ['a:1:1'], {settings}}}"), None).unwrap();
        assert_eq!(parse(&import.yaml).ring, with_a_node("ring: {hash: ketama, key_hash: md5}").ring);
    }
}

#[test]
fn one_of_several_pools_must_be_chosen() {
    let pools = "alpha: {servers: ['a:1:1']}\nbeta: {redis: true, servers: ['b:1:1']}";
    for wanted in [None, Some("gamma")] {
        assert!(convert(pools, wanted).unwrap_err().to_string().ends_with("--pool: alpha, beta"));
    }
    assert_eq!(parse(&convert(pools, Some("beta")).unwrap().yaml).nodes[0].name, "b:1");
}

#[test]
fn an_open_address_with_no_password_gets_a_warning() {
    let import = convert("a: {listen: '0.0.0.0:1', redis: true, timeout: 1, servers: ['b:1:1']}", None).unwrap();
    assert!(import.warnings[0].contains("protected_mode"));
}
