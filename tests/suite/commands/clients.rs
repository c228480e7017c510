//! CLIENT ID, INFO, LIST and KILL are about the proxy's own clients, on whichever worker.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Client, Fleet, eventually};

fn fields(line: &str) -> BTreeMap<&str, &str> {
    line.split_whitespace().filter_map(|field| field.split_once('=')).collect()
}

fn listed(client: &mut Client, filter: &str, field: &str) -> BTreeSet<String> {
    client.call(format!("CLIENT LIST {filter}")).text().lines().map(|line| fields(line)[field].to_owned()).collect()
}

#[test]
fn client_info_describes_the_callers_connection() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client().resp3();
    client.pipeline(["CLIENT SETNAME shop", "CLIENT SETINFO LIB-NAME ioredis", "CLIENT SETINFO LIB-VER 6", "SELECT 3"]);
    let (id, info) = (client.call("CLIENT ID").int().to_string(), client.call("CLIENT INFO").text());
    let (address, proxy) = (client.local_address(), fleet.proxy.address());
    let expected = format!("id={id} addr={address} laddr={proxy} name=shop db=3 user=default resp=3 lib-name=ioredis");
    for (name, value) in fields(&expected) {
        assert_eq!(fields(&info).get(name), Some(&value), "{info}");
    }
}

#[test]
fn client_list_shows_every_client_and_no_link() {
    let fleet = Fleet::start(3);
    let mut clients = ["a", "b", "c", "d"].map(|name| {
        let mut client = fleet.client();
        client.pipeline([&format!("CLIENT SETNAME {name}"), "MGET in0 in1 in2"]);
        client
    });
    let ids = clients.each_mut().map(|client| client.call("CLIENT ID").int());
    assert!(ids.is_sorted_by(|earlier, later| earlier < later), "{ids:?}");
    let [mut asker, mut subscriber, leaver, _stayer] = clients;
    subscriber.call("SUBSCRIBE news");

    assert_eq!(Vec::from_iter(listed(&mut asker, "", "name")), ["a", "b", "c", "d"]);
    assert_eq!(Vec::from_iter(listed(&mut asker, "TYPE pubsub", "name")), ["b"]);
    assert_eq!(Vec::from_iter(listed(&mut asker, &format!("ID {} {}", ids[0], ids[3]), "name")), ["a", "d"]);
    drop(leaver);
    eventually("the leaver is not listed", || !listed(&mut asker, "", "name").contains("c"));
}

#[test]
fn client_kill_closes_the_named_clients_and_no_link() {
    let fleet = Fleet::start(3);
    let mut killer = fleet.client();
    let [mut by_id, mut by_address, mut old_form, mut blocked, mut subscriber] = [(); 5].map(|()| fleet.client());
    for client in [&mut by_address, &mut old_form, &mut blocked] {
        client.call("PING");
    }
    subscriber.call("SUBSCRIBE news");
    blocked.send("BLPOP in0 0");
    fleet.wait_until_blocked(1);

    assert_eq!(killer.call(format!("CLIENT KILL ID {}", by_id.call("CLIENT ID").int())), 1);
    assert_eq!(killer.call(format!("CLIENT KILL ADDR {}", by_address.local_address())), 1);
    killer.ok(format!("CLIENT KILL {}", old_form.local_address()));
    assert_eq!(killer.call("CLIENT KILL TYPE pubsub"), 1);
    for mut client in [by_id, by_address, old_form, subscriber] {
        assert_eq!(client.read_until_closed(), b"");
    }
    assert_eq!(killer.call("CLIENT KILL USER default"), 1);
    assert_eq!(blocked.read_until_closed(), b"");
    fleet.wait_until_blocked(0);

    assert_eq!(killer.call("CLIENT KILL ID 999999"), 0);
    killer.fails("CLIENT KILL 127.0.0.1:1", "ERR No such client");
    killer.fails("CLIENT KILL USER misspelt", "ERR No such user 'misspelt'");
    killer.fails("CLIENT KILL ID 0", "ERR client-id should be greater than 0");
    assert_eq!(killer.call("CLIENT LIST ID 0 -1").text(), "");
    assert_eq!(killer.call("INCR in0"), 1);
    assert_eq!(killer.call("CLIENT KILL TYPE normal SKIPME no"), 1);
    assert_eq!(killer.read_until_closed(), b"");
}
