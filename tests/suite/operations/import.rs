//! `ringway import twemproxy`, with the real twemproxy as the oracle.

use std::fs;

use tempfile::TempDir;

use super::{failure, run_on_file};
use crate::support::process::command;
use crate::support::wait::eventually_some;
use crate::support::{Client, Port, Process, Proxy, Redis};

const IMPORT: &str = "import twemproxy input.yaml";

fn key(i: usize) -> Vec<u8> {
    match i % 8 {
        0 => format!("user:{i}").into(),
        1 => format!("cart:{{{}}}:{i}", i % 500).into(),
        2 => format!("ключ:{i}").into(),
        3 => format!("{i}:café:{{日本{}}}", i % 300).into(),
        4 => format!("{{}}{i}{{open").into(),
        5 => format!("rq:job:{i}").into(),
        6 => format!("{i}{}", "long".repeat(i % 40)).into(),
        _ => [&[0xff, 0x80, 0][..], &i.to_le_bytes()].concat(),
    }
}

/// Writes `count` keys through twemproxy, and reads them through ringway with the imported configuration.
fn assert_every_key_is_found(count: usize, settings: &[&str], servers: &[String], password: Option<&str>) -> Proxy {
    let (directory, port, stats_port) = (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
    let mut pool = format!("alpha:\n  listen: {}\n  redis: true\n  timeout: 30000\n", port.address());
    pool.extend(settings.iter().map(|setting| format!("  {setting}\n")));
    pool.extend(password.map(|password| format!("  redis_auth: {password}\n")));
    pool.push_str("  servers:\n");
    pool.extend(servers.iter().map(|server| format!("   - {server}\n")));
    let log_in = |client: &mut Client| password.into_iter().for_each(|password| client.ok(["AUTH", password]));
    let indexes: Vec<usize> = (0..count).collect();

    fs::write(directory.path().join("nutcracker.yml"), &pool).unwrap();
    let mut nutcracker = command("nutcracker");
    nutcracker.args(["-c", "nutcracker.yml", "-a", "127.0.0.1", "-s", &stats_port.number().to_string()]);
    nutcracker.current_dir(&directory);
    let mut nutcracker = Process::spawn(nutcracker);
    let mut writer = eventually_some("twemproxy listens", || Client::try_connect(&port.address()).ok());
    log_in(&mut writer);
    for batch in indexes.chunks(1_000) {
        let replies = writer.pipeline(batch.iter().map(|&i| [b"SET".to_vec(), key(i), i.to_string().into()]));
        assert!(replies.iter().all(|reply| *reply == "OK"));
    }
    drop(writer);
    nutcracker.kill();

    let proxy = Proxy::configured(&run_on_file(IMPORT, pool).success()).start();
    assert_eq!(proxy.address(), port.address());
    let mut reader = proxy.client();
    log_in(&mut reader);
    assert_keys_are_there(&mut reader, count);
    proxy
}

fn assert_keys_are_there(reader: &mut Client, count: usize) {
    for batch in (0..count).collect::<Vec<_>>().chunks(1_000) {
        for (&i, reply) in batch.iter().zip(reader.pipeline(batch.iter().map(|&i| [b"GET".to_vec(), key(i)]))) {
            assert_eq!(reply, i.to_string().as_str(), "{}", key(i).escape_ascii());
        }
    }
}

#[test]
fn keys_written_through_twemproxy_are_all_found() {
    let nodes: Vec<_> = (0..4).map(|_| Redis::start()).collect();
    let servers: Vec<_> =
        nodes.iter().zip([":1 one", ":3 two", ":2", ":5 z"]).map(|(node, rest)| node.address() + rest).collect();
    assert_every_key_is_found(20_000, &["hash: fnv1a_64", "hash_tag: \"{}\""], &servers, None);
    assert!(nodes.iter().all(|node| node.keys(0).len() > 500));
}

#[test]
fn keys_are_found_under_each_hash_and_distribution() {
    let hashes = "one_at_a_time md5 crc16 crc32 crc32a fnv1_64 fnv1a_64 fnv1_32 fnv1a_32 hsieh murmur jenkins";
    let nodes = [Redis::start(), Redis::start(), Redis::start()];
    // twemproxy sorts these by the length of their names first, which is neither this order nor the alphabet's.
    let servers: Vec<_> =
        nodes.iter().zip([":2 bb", ":1 aaa", ":4 c"]).map(|(node, rest)| node.address() + rest).collect();
    for hash in hashes.split(' ') {
        for distribution in ["ketama", "modula"] {
            nodes.iter().for_each(|node| node.client().ok("FLUSHALL"));
            let settings = [&format!("hash: {hash}"), &format!("distribution: {distribution}"), "hash_tag: \"{}\""];
            assert_every_key_is_found(400, &settings, &servers, None);
        }
    }
}

#[test]
fn a_modula_fleet_keeps_its_keys_through_resizes() {
    let nodes = [Redis::start(), Redis::start(), Redis::start(), Redis::start()];
    let servers: Vec<_> = (0..3).map(|index| format!("{}:1 n{index}", nodes[index].address())).collect();
    let proxy = assert_every_key_is_found(1_000, &["hash: murmur", "distribution: modula"], &servers, None);
    let mut client = proxy.client();
    for change in [&format!("PROXY ADD {} NAME n3", nodes[3].address()), "PROXY WEIGHT n1 3", "PROXY REMOVE n0"] {
        client.ok(change);
        let status = eventually_some("the change ends", || {
            Some(client.call("PROXY STATUS")).filter(|it| *it.field("state") == "idle")
        });
        assert!(status.field("error").is_null(), "{change}: {status:?}");
        assert_keys_are_there(&mut client, 1_000);
        assert_eq!(client.call("DBSIZE"), 1_000, "{change}");
    }
}

#[test]
fn keys_are_found_behind_md5_a_password_and_a_unix_socket() {
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("redis.sock").display().to_string();
    let nodes =
        [Redis::with(&["--requirepass", "007"]), Redis::with(&["--requirepass", "007", "--unixsocket", &socket])];
    let servers = [nodes[0].address() + ":1", socket + ":2"];
    assert_every_key_is_found(2_000, &["hash: md5", "redis_db: 3"], &servers, Some("007"));
    // twemproxy's SELECT comes before its AUTH, and fails.
    assert!(nodes.iter().all(|node| node.keys(0).len() > 200));
}

#[test]
fn keys_are_found_in_the_database_of_the_pool() {
    let nodes = [Redis::start(), Redis::start()];
    assert_every_key_is_found(400, &["redis_db: 3"], &nodes.each_ref().map(|node| node.address() + ":1"), None);
    assert_eq!(nodes.iter().map(|node| node.keys(3).len()).sum::<usize>(), 400);
}

#[test]
fn warnings_stay_out_of_the_configuration() {
    let pools = "a: {servers: ['a:1:1']}\nb: {redis: true, auto_eject_hosts: true, servers: ['b:1:1']}";
    let output = run_on_file(&format!("{IMPORT} --pool b"), pools);
    assert!(output.stderr.starts_with("warning: dropped auto_eject_hosts"), "{}", output.stderr);
    assert!(!output.success().contains("auto_eject_hosts"));
}

#[test]
fn a_pool_that_cannot_be_matched_gives_no_configuration() {
    let message =
        failure(run_on_file(IMPORT, "a:\n  redis: true\n  distribution: random\n  servers: [a:1:1, b:1:1]"), 1);
    assert!(message.contains("input.yaml, line 3") && message.contains("random"), "{message}");
}
