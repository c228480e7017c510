//! Where requests and replies end, and what malformed input costs.

use crate::support::command::Command;
use crate::support::redis::{at_least, server};
use crate::support::relay::Action;
use crate::support::wait::MOMENT;
use crate::support::{Fleet, Pair, Proxy, Redis, Relay, Reply};

#[test]
fn a_one_word_script_error_does_not_take_the_next_reply() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined(["SET k v", r#"EVAL "return {err='word'}" 1 k"#, "GET k"]);
    });
}

#[test]
fn replies_of_every_shape_arrive_as_the_node_sent_them() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined([
            "EVAL 'return {1,{2,{}},3}' 1 k",
            "EVAL 'local t = {} for i = 1, 100 do t = {t} end return t' 1 k",
            r#"EVAL "return {1, {err='inner'}, {ok='fine'}, false}" 1 k"#,
            "EVAL 'redis.setresp(3) return {{map={a=1}}, {set={b=true}}, {double=1.5}, true}' 1 k",
            "BLPOP missing 0.01",
            "LPOP missing 2",
            r#"XADD "\xff\xfe" 1-1 field value"#,
            r#"XREADGROUP GROUP nobody me STREAMS "\xff\xfe" >"#,
            "SET empty ''",
            "GET empty",
            r#"SET "a\r\n\x00b" "$3\r\nfoo\r\n*2\r\n""#,
            r#"GET "a\r\n\x00b""#,
            "SET '' nameless",
            "GET ''",
            "ZADD scores inf top",
            "ZRANGE scores 0 -1 WITHSCORES",
        ]);
    });
}

#[test]
fn large_values_and_long_replies_arrive_whole() {
    Pair::in_both_protocols(|pair| {
        let value: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
        pair.agree([b"SET".as_slice(), b"in0", &value]);
        pair.agree(format!("RPUSH in1 {}", "element ".repeat(20_000)));
        pair.agree_pipelined(["GET in0", "LRANGE in1 0 -1", "MGET in2 in0 in1", "PING"]);
    });
}

#[test]
fn a_wrong_number_of_arguments_gets_redis_error_and_writes_nothing() {
    Pair::in_both_protocols(|pair| {
        pair.agree_pipelined(["MSET", "GET", "GET a b", "DEL", "MGET", "SET k", "ECHO", "PING a b"]);
        for command in ["MSET in0 1 in1", "MSET in0 1 in1 2 in2", "MSETNX in0 1 in1"] {
            pair.proxied.fails(command, "ERR wrong number of arguments for");
            if at_least(7, 0) {
                pair.agree(command);
            }
        }
        assert_eq!(pair.agree("EXISTS in0 in1 in2"), 0);
    });
}

#[test]
fn an_unknown_command_gets_redis_error_and_leaves_the_connection_usable() {
    let mut pair = Pair::start(3);
    assert_eq!(
        pair.proxied.fails("FROBNICATE a b", "ERR"),
        "ERR unknown command 'FROBNICATE', with args beginning with: 'a' 'b' "
    );
    if at_least(7, 0) && !server().is_valkey {
        pair.agree_each([r#""TWO\r\nLINES" "a\nb""#, "OBJECT FROBNICATE k", "CLIENT", "OBJECT ENCODING"]);
        pair.agree_each(["pubsub channels a b", "SLOWLOG GET 1 2", "CLIENT UNBLOCK 1 ERROR now"]);
    }
    pair.agree("gEt k");
}

#[test]
fn commands_on_which_redis_hangs_up_never_reach_a_node() {
    let fleet = Fleet::with(1, "workers: 1");
    let mut bystander = fleet.client();
    bystander.ok("SET k v");
    for line in ["POST / HTTP/1.1\r\n", "Host: localhost\r\n"] {
        let mut client = fleet.client();
        client.write(line);
        assert!(client.try_read().ok().is_none_or(|reply| reply.is_error("ERR")));
    }
    assert_eq!(bystander.call("GET k"), "v");
    assert!(!fleet.nodes[0].log().contains("SECURITY ATTACK"));
}

#[test]
fn empty_requests_get_no_reply() {
    let mut pair = Pair::start(3);
    pair.write("*0\r\n\r\n*-1\r\n\n   \r\n");
    assert_eq!(pair.agree("ECHO first"), "first");
}

#[test]
fn inline_commands_work() {
    let mut pair = Pair::start(3);
    for line in ["SET k 'v w'\r\n", "PING\n", "GET k\r\n", "  MSET in0 \"a\\x41\\n\"\tin1 ''\n", "MGET in0 in1\n"] {
        pair.write(line);
        pair.agree_on_next(line);
    }
    pair.assert_same_data();
}

#[test]
fn malformed_input_costs_only_its_sender_the_connection() {
    let node = Redis::start();
    let relay = Relay::to(&node.address());
    let leaked = relay.on_request("oops", Action::Count);
    let proxy = Proxy::over([relay.address()]).yaml("workers: 1").start();
    let mut bystander = proxy.client();
    for (round, input) in (1..).zip([
        "*2\r\n$3\r\nGET\r\n$04\r\noops\r\n",
        "*2\r\n$3\r\nGET\r\n$+4\r\noops\r\n",
        "*2\r\n$3\r\nGET\r\n$4\r\noopsXX",
        "*2\r\n$3\r\nGET\r\n$-1\r\noops\r\n",
        "*2\r\n$3\r\nGET\r\n:4\r\noops\r\n",
        "*2\r\n$3\r\nGET\r\n$99999999999999999999\r\noops\r\n",
        "*2\r\n$3\r\nGET\r\n$600000000\r\noops\r\n",
        "*02\r\n$3\r\nGET\r\n$4\r\noops\r\n",
        "*two\r\n$3\r\nGET\r\n$4\r\noops\r\n",
        "GET \"oops\r\n",
    ]) {
        let mut sender = proxy.client();
        sender.write([&"INCR earlier".wire(), input.as_bytes()].concat());
        assert_eq!(sender.read(), round, "{input:?}");
        assert!(sender.read().is_error("ERR Protocol error"), "{input:?}");
        assert_eq!(sender.read_until_closed(), b"", "{input:?}");
        assert_eq!(bystander.call("INCR bystander"), round, "{input:?}");
    }
    assert_eq!(leaked.hits(), 0);
}

#[test]
fn a_request_may_arrive_in_two_parts_split_anywhere() {
    let fleet = Fleet::start(3);
    let (mut client, mut other) = (fleet.client(), fleet.client());
    let request = "INCRBY counter 10".wire();
    for split in 1..request.len() {
        // The PING's reply shows that the proxy has read the first part.
        client.write([&"PING".wire(), &request[..split]].concat());
        assert_eq!(client.read(), "PONG");
        assert_eq!(other.call("INCRBY counter 0"), 10 * (split as i64 - 1));
        client.write(&request[split..]);
        assert_eq!(client.read(), 10 * split as i64);
    }
}

#[test]
fn a_request_that_is_cut_short_never_runs() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    let request = "MSET in0 a in1 b in2 c".wire();
    client.write(&request[..request.len() - 3]);
    assert!(client.is_silent_for(MOMENT));
    client.half_close();
    assert_eq!(client.read_until_closed(), b"");
    assert_eq!(fleet.client().call("MGET in0 in1 in2"), Reply::Array(vec![Reply::Null; 3]));
}

#[test]
fn quit_answers_earlier_commands_and_drops_later_ones() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.write("INCR in0\r\nINCR in1\r\nQUIT\r\nINCR in2\r\n");
    assert_eq!(client.read_until_closed(), b":1\r\n:1\r\n+OK\r\n");
    assert_eq!(fleet.client().call("EXISTS in2"), 0);
}
