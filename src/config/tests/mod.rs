mod documented;
mod refusals;
mod twemproxy;

use super::*;
use crate::hotkeys::{ClampRule, Scope};
use crate::net::{Endpoint, NodeAddress};

const EXAMPLE: &str = include_str!("../../../conf/ringway.yaml");

fn try_parse(yaml: &str) -> Result<Config, ConfigError> {
    let environment = |name: &str| match name {
        "PASSWORD" => Some("hunter2: #[x".to_owned()),
        "PORT" => Some("7009".to_owned()),
        "EMPTY" => Some(String::new()),
        _ => None,
    };
    schema::read(yaml, &environment)?.validated()
}

/// The settings of a file, without the lines that they came from.
#[track_caller]
fn parse(yaml: &str) -> Config {
    Config { origin: Origin::default(), ..try_parse(yaml).unwrap_or_else(|error| panic!("{error}\n{yaml}")) }
}

#[track_caller]
fn with_a_node(yaml: &str) -> Config {
    parse(&format!("{yaml}\nnodes: [127.0.0.1:7001]"))
}

#[test]
fn only_nodes_are_required() {
    let nodes = vec![parse_node("127.0.0.1:7001").unwrap()];
    assert_eq!(with_a_node(""), Config { nodes, ..Config::default() });
}

#[test]
fn nodes_take_a_short_form_a_long_form_and_sentinel() {
    let nodes = parse(
        r#"
        nodes:
          - localhost:7001
          - redis://user:secret@127.0.0.1:7002
          - {name: 007, address: "unix:/run/redis.sock", password: "a@b/c", weight: 2}
          - {sentinel: {master: shard, addresses: [127.0.0.1:26379], password: one}, password: two}
        "#,
    )
    .nodes;
    let summary: Vec<_> = nodes.iter().map(|node| (node.name.as_str(), node.weight)).collect();
    assert_eq!(summary, [("localhost:7001", 1), ("redis://127.0.0.1:7002", 1), ("007", 2), ("shard", 1)]);
    assert_eq!(nodes[2].address, "unix://:a%40b%2Fc@/run/redis.sock".parse().unwrap());
    assert_eq!(nodes[3].address, "redis+sentinel://:two@127.0.0.1/shard?sentinel_password=one".parse().unwrap());
}

#[test]
fn an_equals_sign_names_a_node_unless_it_is_in_a_password() {
    assert_eq!(parse_node("10.0.0.1:6379=127.0.0.1:1").unwrap().name, "10.0.0.1:6379");
    assert_eq!(parse_node("a=redis://:x=y@host:1").unwrap().name, "a");
    assert_eq!(parse_node("redis://:x=y@host:1").unwrap().name, "redis://host:1");
}

#[test]
fn groups_add_to_the_defaults_and_an_empty_list_drops_one() {
    let groups = with_a_node("ring: {groups: {rq: [], carts: 'cart:*'}}").ring.groups;
    assert_eq!(groups.keys().collect::<Vec<_>>(), ["bullmq", "carts"]);
}

#[test]
fn ketama_has_no_tag_or_groups_unless_they_are_set() {
    let plain = with_a_node("ring: {hash: ketama}").ring;
    assert_eq!((plain.hash_tag.as_str(), plain.groups.len()), ("", 0));
    assert_eq!(with_a_node("ring: {hash_tag: {}, hash: ketama}").ring.hash_tag, "{}");
}

#[test]
fn a_clamp_is_a_number_or_a_limit_for_each_kind_of_command() {
    let rule = |glob: &str, per_second, scope| ClampRule { glob: glob.to_owned(), per_second, scope };
    assert_eq!(
        with_a_node("hotkeys: {clamp: {'a:*': 1_000, 'b:*': {reads: 5, writes: 0}}}").hotkeys.clamp,
        [rule("a:*", 1000, Scope::All), rule("b:*", 5, Scope::Reads), rule("b:*", 0, Scope::Writes)]
    );
}

#[test]
fn a_password_is_taken_exactly_as_typed() {
    for typed in ["007", "0x10", "1e3", "1.50", "True", "pa$$word", "340282366920938463463374607431768211456"] {
        let users = with_a_node(&format!("users: [{{name: a, password: {typed}}}]")).users;
        assert_eq!(users[0].password, Some(typed.into()));
    }
}

#[test]
fn variables_are_substituted_and_never_read_as_yaml() {
    let config = parse(
        "nodes: ['host:${PORT}'] # ${UNSET}\nworkers: ${EMPTY:-3}\nusers:\n- name: $${PORT}\n  password: ${PASSWORD}",
    );
    assert_eq!(config.nodes[0].address, NodeAddress::Direct(Endpoint::tcp("host", 7009)));
    assert_eq!(config.workers, 3);
    assert_eq!(config.users[0].name, "${PORT}");
    assert_eq!(config.users[0].password, Some("hunter2: #[x".into()));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn durations_and_sizes_take_fractions_spaces_and_either_case() {
    let config = with_a_node("timeout: 1.5 S\nkeepalive: OFF\nlimits: {memory: 0.5GB, request_size: 2 m}");
    assert_eq!((config.timeout, config.keepalive), (Duration::from_millis(1500), Duration::ZERO));
    assert_eq!((config.limits.memory, config.limits.request_size), (512 << 20, 2_000_000));
}

#[test]
fn etcd_members_get_tls_and_credentials_from_the_section() {
    let config = with_a_node("state: etcd://a,b:2380/fleet/\netcd: {user: me, password: pw, tls: {ca: ca.pem}}");
    let StateLocation::Etcd(address) = &config.state else { panic!("{:?}", config.state) };
    let expected: [Endpoint; 2] = ["rediss://me:pw@a:2379", "rediss://me:pw@b:2380"].map(|url| url.parse().unwrap());
    assert_eq!(address.endpoints(&config.etcd), expected);
    assert_eq!(config.state.to_string(), "etcd://a:2379,b:2380/fleet");
}

#[test]
fn the_line_of_a_top_level_key_is_known() {
    let config = try_parse("# title\n\nring:\n  vnodes: 9\n\"nodes\":\n  - a:1\n").unwrap();
    assert_eq!([config.line_of("ring"), config.line_of("nodes"), config.line_of("http")], [Some(3), Some(5), None]);
    assert_eq!(config.error_at("nodes", "no").to_string(), "line 5: nodes: no");
}

#[test]
fn a_file_loads_the_same_however_it_was_saved() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let marked = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let files = [
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        EXAMPLE.replace('\n', "\r").into_bytes(),
        EXAMPLE.replace('\n', " \t\n").into_bytes(),
        EXAMPLE.replace("\n  ", "\n\t").into_bytes(),
        EXAMPLE.replace(": ", ":\t").into_bytes(),
        EXAMPLE.replace(": 150", ": \" 150\"").replace(": md5", ": MD5").replace(": split", ": Split").into_bytes(),
        [b"# caf\xe9\n---\n", EXAMPLE.as_bytes()].concat(),
    ];
    assert_eq!(parse(&marked), parse(EXAMPLE));
    for file in files {
        assert_eq!(parse(&text::decode(&file)), parse(EXAMPLE));
    }
}

#[test]
fn json_loads() {
    let json = "{\n\t\"nodes\":[\"127.0.0.1:7001\"],\n  \"workers\":3,\"http\":false\n}";
    assert_eq!(parse(json), with_a_node("workers: 3\nhttp: off"));
}
