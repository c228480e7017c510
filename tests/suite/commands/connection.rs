//! The handshake, and commands about the connection itself.

use crate::support::wait::MOMENT;
use crate::support::{Client, Fleet, Pair, Reply};

#[test]
fn hello_with_a_login_may_open_a_pipeline() {
    let fleet = Fleet::with(3, "users: [{name: default, password: pw}]");
    let mut client = Client::connect(&fleet.proxy.address());
    let replies = client.pipeline([
        "HELLO 3 AUTH default pw SETNAME shop",
        "CLIENT SETINFO LIB-NAME redis-py",
        "SELECT 2",
        "HSET in1 f v",
        "HGETALL in1",
        "CLIENT GETNAME",
    ]);
    assert_eq!(*replies[0].field("proto"), 3);
    assert_eq!(replies[1..3], ["OK", "OK"]);
    assert!(matches!(replies[4], Reply::Map(_)), "{replies:?}");
    assert_eq!(replies[5], "shop");
    assert_eq!(fleet.nodes[1].keys(2), ["in1"]);
}

#[test]
fn hello_describes_a_standalone_server_like_the_nodes() {
    let mut pair = Pair::start(3);
    for command in ["HELLO", "HELLO 3", "HELLO", "HELLO 2"] {
        let (proxied, plain) = (pair.proxied.call(command), pair.plain.call(command));
        assert_eq!(std::mem::discriminant(&proxied), std::mem::discriminant(&plain), "{command}");
        for field in ["server", "version", "proto", "mode", "role"] {
            assert_eq!(proxied.field(field), plain.field(field), "{command}: {field}");
        }
        assert_eq!(*proxied.field("id"), pair.proxied.call("CLIENT ID"));
        assert!(matches!(proxied.field("modules"), Reply::Array(_)));
    }
}

#[test]
fn a_bad_hello_changes_nothing() {
    let mut pair = Pair::start(3);
    pair.agree_each(["HELLO 4", "HELLO three", "HELLO 3 NONSENSE", "HELLO 3 AUTH default", "HELLO 3 SETNAME 'a b'"]);
    pair.agree_each(["GET missing", "CLIENT GETNAME"]);
}

#[test]
fn small_connection_commands_answer_as_on_redis() {
    Pair::in_both_protocols(|pair| {
        pair.agree_each(["PING", "PING ''", r#"ECHO "a\r\nb""#, "AUTH secret", "ACL WHOAMI", "ASKING"]);
        pair.agree_each(["CLIENT GETNAME", "CLIENT SETNAME shop", "CLIENT SETNAME 'a b'", "CLIENT GETNAME"]);
        pair.agree_each(["CLIENT SETNAME ''", "CLIENT GETNAME"]);
    });
}

#[test]
fn reset_returns_a_connection_to_how_it_began() {
    let mut pair = Pair::start(3);
    pair.agree("SET in0 zero");
    for state in [&["SELECT 3", "CLIENT SETNAME old"][..], &["WATCH in0", "MULTI", "DEL in0"], &["SUBSCRIBE news"]] {
        pair = pair.speaking(true);
        pair.agree_each(state);
        pair.agree_each(["RESET", "GET in0", "GET missing", "CLIENT GETNAME", "EXEC", "PUBLISH news hello"]);
    }
}

#[test]
fn client_reply_silences_replies_but_not_commands() {
    let mut pair = Pair::start(3);
    pair.write("CLIENT REPLY OFF\r\nINCR in0\r\nMSET in1 1 in2 1\r\nGET\r\nRENAME in1 {in2}b\r\nCLIENT REPLY ON\r\n");
    assert_eq!(pair.agree_on_next("CLIENT REPLY ON"), "OK");
    pair.write("CLIENT REPLY SKIP\r\nINCR in0\r\n");
    assert_eq!(pair.agree("INCR in0"), 3);
    pair.agree("CLIENT REPLY NONSENSE");
    assert!(pair.proxied.is_silent_for(MOMENT));
    pair.assert_same_data();
}
