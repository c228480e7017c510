//! Logging in, and what each kind of user may do.

use super::{assert_served, login};
use crate::support::redis::at_least;
use crate::support::{Client, Fleet, Proxy, Redis, eventually};

const USERS: &str = r#"users:
  - {name: app, password: app-pw}
  - {name: ops, password: ops-pw, admin: true}
  - {name: viewer, password: viewer-pw, read_only: true}
  - {name: tenant, password: tenant-pw, keys: ["t:*", "{t}*"]}
  - {name: wide, password: wide-pw, keys: ["*"]}"#;

#[track_caller]
fn assert_denied(client: &mut Client, commands: &[&str]) {
    commands.iter().for_each(|command| drop(client.fails(command, "NOPERM")));
}

#[track_caller]
fn assert_allowed(client: &mut Client, commands: &[&str]) {
    commands.iter().for_each(|command| assert_eq!(client.call(command).error(), None, "{command}"));
}

#[test]
fn logging_in_goes_as_on_redis() {
    let fleet = Fleet::with(3, "users: [{name: default, password: pw}, {name: app, password: app-pw}]");
    let oracle = Redis::with(&["--requirepass", "pw"]);
    oracle.client().ok("ACL SETUSER app on >app-pw ~* +@all");
    for script in [
        &["GET k", "PING", "MULTI", "SELECT 1", "SUBSCRIBE c", "CLIENT ID", "INFO", "QUIT"][..],
        &["AUTH wrong", "AUTH p", "AUTH pww", "AUTH ''", "AUTH app pw", "AUTH nobody pw", "AUTH APP app-pw", "GET k"],
        &["AUTH", "AUTH a b c", "AUTH pw", "SET k v", "ACL WHOAMI", "AUTH wrong", "GET k", "RESET", "GET k"],
        &["AUTH app app-pw", "ACL WHOAMI", "AUTH default wrong", "ACL WHOAMI", "AUTH default pw", "ACL WHOAMI"],
        &["HELLO 3 AUTH app wrong", "HELLO 3 AUTH nobody pw", "HELLO 4 AUTH default pw", "GET missing"],
    ] {
        let (mut proxied, mut plain) = (fleet.client(), Client::connect(&oracle.address()));
        for command in script {
            assert_eq!(proxied.call(command), plain.call(command), "{command}");
        }
    }
    // Here the servers disagree: Redis checks the arity first, and Valkey 9.1 the login.
    fleet.client().fails("GET", "ERR wrong number of arguments");
    fleet.client().fails("HELLO 3", "NOAUTH HELLO must be called with the client already authenticated");
}

#[test]
fn with_no_password_auth_answers_as_on_redis() {
    let (fleet, oracle) = (Fleet::start(1), Redis::start());
    for command in ["AUTH pw", "AUTH default anything", "AUTH other pw"] {
        assert_eq!(fleet.client().call(command), oracle.client().call(command), "{command}");
    }
}

#[test]
fn no_command_is_served_before_auth() {
    let fleet = Fleet::with(1, USERS);
    let commands = login(&fleet.proxy, "ops").call("COMMAND");
    let mut stranger = fleet.client();
    for command in commands.items() {
        let name = command[0].text();
        if !["auth", "hello", "quit", "reset", "post", "host:"].contains(&name.as_str()) {
            let arguments = " 1".repeat((command[1].int().unsigned_abs() as usize - 1).min(9));
            let error = stranger.fails(format!("{name}{arguments}"), "");
            let is_rejection = error.starts_with("ERR unknown") || error.starts_with("ERR wrong number");
            assert!(error.contains("NOAUTH") || is_rejection, "{name}: {error}");
        }
    }
    stranger.fails("AUTH app-pw", "WRONGPASS");
    stranger.fails("PROXY NODES", "NOAUTH");
    assert!(fleet.nodes[0].keys(0).is_empty());
}

#[test]
fn each_command_in_a_pipeline_runs_as_the_user_of_its_moment() {
    let fleet = Fleet::with(3, USERS);
    let commands = ["SET a 1", "AUTH app app-pw", "SET b 1", "AUTH viewer viewer-pw", "SET c 1", "RESET", "GET b"];
    let replies = fleet.client().pipeline(commands);
    let codes: Vec<_> = replies.iter().map(|reply| reply.error().map_or("", |text| &text[..6])).collect();
    assert_eq!(codes, ["NOAUTH", "", "", "", "NOPERM", "", "NOAUTH"]);
}

#[test]
fn changing_the_proxy_or_seeing_other_clients_takes_an_admin() {
    let fleet = Fleet::with(3, USERS);
    let harmless = [
        "CLIENT LIST",
        "CLIENT KILL ID 999999",
        "CLIENT UNBLOCK 999999",
        "SLOWLOG GET",
        "SLOWLOG LEN",
        "SLOWLOG RESET",
        "PROXY HOTKEYS",
        "PROXY AUDIT",
        "proxy clamp 'x*' 5",
        "PROXY UNCLAMP 'x*'",
        "PROXY RELOAD",
    ];
    let changes = ["ADD 127.0.0.1:1", "REMOVE n1", "WEIGHT n1 2", "GROUP g x", "WHOLEDB 1 ON", "REPOINT n1 x", "ABORT"];
    let mut app = login(&fleet.proxy, "app");
    assert_denied(&mut app, &harmless);
    assert_denied(&mut app, &["MONITOR", "BGSAVE"]);
    changes.iter().for_each(|change| drop(app.fails(format!("PROXY {change}"), "NOPERM")));
    assert!(app.pipeline(["MULTI", "PROXY RELOAD", "EXEC"])[2][0].is_error("NOPERM"));
    assert_allowed(&mut app, &["PROXY NODES", "PROXY LOCATE k", "PROXY STATUS", "CLIENT INFO", "INFO", "FLUSHALL"]);

    let mut ops = login(&fleet.proxy, "ops");
    assert_allowed(&mut ops, &harmless);
    ops.ok("MONITOR");
}

#[test]
fn a_read_only_user_changes_nothing() {
    let fleet = Fleet::with(3, USERS);
    let (mut app, mut viewer) = (login(&fleet.proxy, "app"), login(&fleet.proxy, "viewer"));
    app.pipeline(["SET k v", "SADD in0 a", "SADD in1 b", "RPUSH list 1"]);
    assert_allowed(&mut viewer, &["GET k", "MGET k x", "SUNION in0 in1", "SCAN 0", "KEYS *", "LIMIT.PEEK l 1 1000"]);
    assert_denied(&mut viewer, &["SET k w", "GETDEL k", "GETEX k EX 1", "EXPIRE k 0", "BLPOP list 0", "FLUSHALL"]);
    assert_denied(&mut viewer, &["SORT list STORE k", "SWAPDB 0 1", "LOCK.ACQUIRE l 1000", "LIMIT.HIT l 1 1000"]);
    assert_denied(&mut viewer, &["EVAL 'return redis.call(\"DEL\", \"k\")' 0", "SCRIPT FLUSH", "FCALL f 0"]);
    if at_least(7, 0) {
        viewer.fails("EVAL_RO 'return redis.call(\"DEL\", KEYS[1])' 1 k", "ERR");
    }
    assert!(viewer.pipeline(["MULTI", "GET k", "DEL k", "EXEC"])[3].is_error("EXECABORT"));
    assert_eq!((app.call("DBSIZE").int(), app.call("GET k").text()), (4, "v".into()));
}

#[test]
fn every_command_that_the_server_calls_a_write_is_denied_to_a_read_only_user() {
    let fleet = Fleet::with(1, USERS);
    let mut viewer = login(&fleet.proxy, "viewer");
    for command in fleet.nodes[0].client().call("COMMAND").items() {
        if command[2].texts().iter().any(|flag| flag == "write") {
            let request = command[0].text() + &" 1".repeat(command[1].int().unsigned_abs() as usize - 1);
            let error = viewer.fails(&request, "");
            let unserved = error.starts_with("ERR unknown") || error.starts_with("ERR ringway does not serve");
            assert!(error.starts_with("NOPERM") || unserved, "{request}: {error}");
        }
    }
}

#[test]
fn a_confined_user_reaches_its_own_keys_and_no_other_wherever_a_command_names_them() {
    let fleet = Fleet::with(3, USERS);
    let mut tenant = login(&fleet.proxy, "tenant");
    assert_allowed(&mut tenant, &["MSET t:a 1 t:b other", "RENAME t:a t:c", "SADD {t}s 1", "SUNIONSTORE t:u {t}s"]);
    assert_allowed(&mut tenant, &["LOCK.ACQUIRE t:lock 1000", "XREAD COUNT 1 STREAMS t:x 0"]);
    assert_denied(
        &mut tenant,
        &[
            "GET other",
            "GET T:a",
            "MGET t:a other",
            "MSET t:a 1 other 2",
            "RENAME other t:a",
            "COPY t:b other",
            "COPY other t:a DB 1",
            "SUNIONSTORE t:u {t}s other",
            "ZUNIONSTORE t:z 2 t:y other",
            "BITOP AND t:a other",
            "BLPOP t:l other 1",
            "XREAD STREAMS t:x other 0 0",
            "XREADGROUP GROUP STREAMS t:x STREAMS other 0",
            "GEORADIUS t:g 0 0 1 km STORE t:a STORE other",
            "GEORADIUS t:g 0 0 1 km \"STORE\\x00x\" other",
            "OBJECT ENCODING other",
            "MEMORY USAGE other",
            "WATCH other",
            "LOCK.RELEASE other token",
        ],
    );
    assert!(tenant.pipeline(["MULTI", "SET t:a 1", "GET other", "EXEC"])[3].is_error("EXECABORT"));
    assert_denied(&mut login(&fleet.proxy, "wide"), &["DEL __ringway:fence"]);
}

#[test]
fn a_confined_user_is_refused_whatever_cannot_be_checked() {
    let fleet = Fleet::with(3, USERS);
    let mut tenant = login(&fleet.proxy, "tenant");
    assert_denied(
        &mut tenant,
        &["EVAL 'return 1' 1 t:a", "EVALSHA abc 1 t:a", "EVAL_RO 'return 1' 0", "FCALL f 1 t:a"],
    );
    assert_denied(&mut tenant, &["SCAN 0 MATCH t:*", "KEYS t:*", "RANDOMKEY", "SORT t:l GET *", "SORT_RO t:l BY *"]);
    assert_denied(&mut tenant, &["FLUSHDB", "FLUSHALL", "SWAPDB 0 1", "CLIENT TRACKING ON BCAST", "SCRIPT LOAD x"]);
}

#[test]
fn a_confined_user_hears_keyspace_events_of_its_own_keys_only() {
    let fleet = Fleet::over(vec![Redis::with(&["--notify-keyspace-events", "KEA"])], |setup| setup.yaml(USERS));
    let mut tenant = login(&fleet.proxy, "tenant");
    tenant.call("PSUBSCRIBE *");
    login(&fleet.proxy, "app").ok("MSET other 1 t:own 1");
    assert_eq!(tenant.read().texts()[2..], ["__keyspace@0__:t:own", "set"]);
    assert_eq!(tenant.read().texts()[2..], ["__keyevent@0__:set", "t:own"]);
}

#[test]
fn a_node_takes_a_user_and_a_password_and_a_wrong_one_is_named() {
    let node = Redis::with(&["--requirepass", "other"]);
    node.client().ok("ACL SETUSER proxy on >p@ss/word ~* +@all");
    let yaml = format!("nodes: [{{name: n0, address: '{}', user: proxy, password: p@ss/word}}]", node.address());
    let proxy = Proxy::configured(&yaml).start();
    let mut client = proxy.client();
    assert_served(&mut client);

    node.client().ok("ACL SETUSER proxy resetpass >rotated");
    node.client().call("CLIENT KILL USER proxy");
    eventually("the cause is given", || {
        client.call("GET k").error().is_some_and(|text| text.starts_with("NODEDOWN") && text.contains("WRONGPASS"))
    });
}

#[test]
fn the_proxys_own_keys_and_channels_are_out_of_everybodys_reach() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    client.call("LOCK.ACQUIRE lock 60000");
    let stored = || fleet.nodes[0].client().call("MGET __ringway:fence __ringway:topology");
    let before = stored();
    assert_denied(
        &mut client,
        &[
            "SET __ringway:fence 1",
            "DEL __ringway:topology",
            "MSET a 1 __ringway:fence 1",
            "RENAME lock __ringway:fence",
            "HGETALL __ringway:journal",
            "EVAL 'return 1' 1 __ringway:fence",
            "PUBLISH __ringway:x y",
            "SUBSCRIBE __ringway:x",
        ],
    );
    assert!(client.pipeline(["MULTI", "INCR __ringway:fence", "EXEC"])[2].is_error("EXECABORT"));
    assert_eq!(stored(), before);
    assert_eq!(client.call("GET __ringway:topology"), before[1]);
}

#[test]
fn a_user_with_channels_reaches_what_it_would_on_redis() {
    let users = "users: [{name: all, password: all-pw}, {name: news, password: news-pw, channels: ['news:*']}]";
    let (fleet, oracle) = (Fleet::with(3, users), Redis::start());
    oracle.client().ok("ACL SETUSER news on >news-pw ~* +@all resetchannels &news:*");
    let channels = ["news:eu", "news:*", "news:e*", "pay", "*"];
    for command in ["PUBLISH {} hi", "SUBSCRIBE {}", "SUBSCRIBE news:us {}", "PSUBSCRIBE {}"] {
        for command in channels.map(|channel| command.replace("{}", channel)) {
            let mut plain = oracle.client();
            plain.ok("AUTH news news-pw");
            let is_denied = login(&fleet.proxy, "news").call(&command).is_error("NOPERM");
            assert_eq!(is_denied, plain.call(&command).is_error("NOPERM"), "{command}");
        }
    }
    let (mut other, mut news) = (login(&fleet.proxy, "all"), login(&fleet.proxy, "news"));
    other.call("SUBSCRIBE pay");
    assert!(news.call("PUBSUB CHANNELS p*").items().is_empty());
    assert_eq!(news.call("PUBSUB NUMSUB pay")[1], 0);
    assert_denied(&mut news, &["EVAL 'return redis.call([[PUBLISH]], [[pay]], 1)' 0"]);
}

#[test]
fn a_confined_user_cannot_forge_news_of_another_key() {
    let fleet = Fleet::with(3, USERS);
    let mut tenant = login(&fleet.proxy, "tenant");
    assert_denied(&mut tenant, &["PUBLISH __keyevent@0__:expired theirs", "PUBLISH __keyspace@0__:theirs del"]);
    assert_allowed(&mut tenant, &["PUBLISH __keyevent@0__:expired t:mine"]);
}

#[test]
fn clients_that_never_log_in_give_up_their_places() {
    let fleet = Fleet::with(1, &format!("{USERS}\nlimits: {{clients: 3, login_timeout: 1s}}"));
    let mut app = login(&fleet.proxy, "app");
    let (mut silent, mut chatty) = (fleet.client(), fleet.client());
    eventually("the one that keeps talking is closed", || chatty.try_call("PING").is_err());
    assert_eq!(silent.read_until_closed(), b"");
    assert_served(&mut app);
    eventually("there is room", || fleet.client().call("AUTH app app-pw") == "OK");
}

#[test]
fn guessing_is_slowed_and_the_right_password_is_not() {
    let fleet = Fleet::with(1, USERS);
    let mut guessers: Vec<_> = (0..30).map(|_| fleet.client()).collect();
    guessers.iter_mut().for_each(|guesser| guesser.send("AUTH app guess"));
    guessers.iter_mut().for_each(|guesser| assert!(guesser.read().is_error("WRONGPASS")));
    guessers[0].send("HELLO 3 AUTH app guess");
    assert_served(&mut login(&fleet.proxy, "app"));
    assert!(guessers[0].is_silent_for(crate::support::wait::MOMENT));
    assert!(guessers[0].read().is_error("WRONGPASS"));
}
