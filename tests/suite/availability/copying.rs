//! Big keys and backups, where the clients of several proxies write.

use super::group::{Group, LONG_LEASE};
use crate::resize::history::History;
use crate::support::process::run;
use crate::support::wait::MOMENT;
use crate::support::{Fleet, programs};

#[test]
fn the_writes_of_every_proxy_to_big_keys_are_followed_or_made_to_wait() {
    let group = Group::start(2, LONG_LEASE);
    let ring = ringway::ring::Ring::new(&Default::default(), [("n0", 1), ("n1", 1), ("n2", 1)]).unwrap();
    let tag = (0..).map(|number| format!("{{{number}}}")).find(|tag| ring.locate(0, tag.as_bytes()) == 2).unwrap();
    let (mut other, hash, string) = (group.proxies[1].client(), format!("{tag}hash"), format!("{tag}string"));
    other.call(["EVAL", "for i = 1, 50000 do redis.call('HSET', KEYS[1], i, i) end", "1", &hash]);
    other.call(["SETRANGE", &string, "2000000", "x"]);
    group.points.arm("scanned");
    group.grow_until("piece");
    other.call(["APPEND", &string, "a"]);
    group.points.clear("piece");
    group.points.wait("scanned");
    other.pipeline([format!("HSET {hash} a 1"), format!("APPEND {string} a")]);
    group.points.arm("caught-up");
    group.points.clear("scanned");
    group.points.wait("caught-up");

    assert_eq!(other.call(["HINCRBY", &hash, "a", "1"]), 2);
    other.send(["APPEND", &string, "b"]);
    assert!(other.is_silent_for(MOMENT));
    group.points.clear("caught-up");
    assert_eq!(*group.grown(0).field("holds"), 1);
    assert_eq!(other.read(), 2_000_004);
    assert_eq!(group.nodes[2].client().call(["HMGET", &hash, "a", "50000"]).texts(), ["2", "50000"]);
}

#[test]
fn a_proxy_that_is_not_the_elected_one_makes_a_backup_that_no_client_notices() {
    let (group, fleet) = (Group::start(2, LONG_LEASE), Fleet::start(1));
    let (history, file) = (History::start(&group.addresses(&[0, 1])), fleet.proxy.directory().join("backup"));
    group.proxies[0].client().ok("SET kept v");
    for (action, url) in [("backup", group.proxies[1].url()), ("restore", fleet.proxy.url())] {
        let mut command = programs::ringway();
        command.arg(action).arg(&file).args(["--url", &url]);
        run(command).success();
    }
    group.assert_intact(0, [history]);
    assert_eq!(fleet.client().call("GET kept"), "v");
}
