//! The table says what the server under test says.

use super::{Server, marked_keys, request, text, words};
use crate::command::{self, Flags, Serve, Spec, Table};
use crate::resp::Frame;

/// Runs `check` on each command and subcommand that the server lists.
fn for_each_listed(mut check: impl FnMut(&mut Server, &Spec, Frame<'_>)) {
    let (mut server, table) = (Server::start(), Table::default());
    let commands = server.call("COMMAND");
    let subcommands = commands.frame().items().filter_map(|command| command.item(9)).flat_map(|list| list.items());
    let mut checked = 0;
    for entry in commands.frame().items().chain(subcommands) {
        let name = entry.item(0).and_then(|name| name.text()).unwrap();
        // The commands of modules that a distribution bundles are learnt, and Redis 6 lists its traps for HTTP.
        match table.named(name) {
            Some(spec) => check(&mut server, spec, entry),
            None => assert!(has(entry, "module") || ["post", "host:"].contains(&name), "{name} has no row"),
        }
        checked += 1;
    }
    assert!(checked > 200);
}

fn has(entry: Frame<'_>, flag: &str) -> bool {
    entry.item(2).unwrap().items().any(|item| item.text() == Some(flag))
}

fn arity(entry: Frame<'_>) -> i64 {
    entry.item(1).and_then(|arity| arity.int()).unwrap()
}

/// Whether the proxy's idea of its flags and keys matters: it may reach a node as the client sent it.
fn reaches_nodes(spec: &Spec) -> bool {
    !matches!(spec.serve, Serve::Refused(_) | Serve::Server(command::Server::Cluster))
}

#[test]
fn every_listed_command_has_a_row_with_the_servers_arity() {
    // Newer servers gave these more options, or let them do with fewer arguments.
    const LOOSENED: &str = "expire expireat pexpire pexpireat zrank zrevrank xsetid pfdebug script|debug \
                            cluster|replicate command|getkeys command|getkeysandflags";
    for_each_listed(|_, spec, entry| {
        if LOOSENED.split(' ').any(|name| name == spec.name) {
            assert!(spec.arity < 0 && spec.takes(arity(entry).unsigned_abs() as usize), "{}", spec.name);
        } else {
            assert_eq!(i64::from(spec.arity), arity(entry), "{}", spec.name);
        }
    });
}

#[test]
fn flags_are_the_servers() {
    for_each_listed(|_, spec, entry| {
        if !reaches_nodes(spec) {
            return;
        }
        let name = spec.name;
        let is_script = matches!(spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall | Serve::Script(_));
        assert_eq!(spec.flags.has(Flags::READ), has(entry, "readonly"), "{name}");
        assert!(spec.flags.has(Flags::WRITE) == has(entry, "write") || is_script && !has(entry, "write"), "{name}");
        assert!(spec.flags.has(Flags::NO_AUTH) == has(entry, "no_auth") || name == "reset", "{name}");
        let is_guarded =
            spec.flags.has(Flags::ADMIN) || ["config|get", "module|list", "client|no-evict"].contains(&name);
        assert!(is_guarded || !has(entry, "admin"), "{name}");
        let may_block = matches!(spec.serve, Serve::Block(_) | Serve::Xread) || name.starts_with("wait");
        assert!(may_block || !has(entry, "blocking"), "{name}");
        if spec.flags.has(Flags::CACHEABLE) {
            let mut tips = entry.item(7).into_iter().flat_map(|tips| tips.items());
            assert!(spec.sole_key && has(entry, "readonly") && !has(entry, "random") || name == "hgetall", "{name}");
            assert!(tips.all(|tip| tip.text() != Some("nondeterministic_output")), "{name}");
        }
    });
}

#[test]
fn keys_in_fixed_places_are_the_servers() {
    for_each_listed(|server, spec, entry| {
        if !reaches_nodes(spec) || has(entry, "movablekeys") || spec.name == "command" {
            return;
        }
        let least = arity(entry).unsigned_abs() as usize;
        // Redis 7.0 finds no keys in a PFMERGE without sources, so optional arguments are never left out.
        for length in if arity(entry) < 0 { [least + 2, least + 4] } else { [least; 2] } {
            let mut arguments = words(spec);
            arguments.extend((arguments.len()..length).map(|index| format!("a{index}")));
            let line = arguments.join(" ");
            let ours = marked_keys(&Table::default(), &line).replace('!', "");
            let reply = server.call(&format!("COMMAND GETKEYS {line}"));
            let theirs: Vec<_> = reply.frame().items().map(|key| key.text().unwrap()).collect();
            assert_eq!(ours, theirs.join(" "), "{line}: {reply:?}");
        }
    });
}

#[test]
fn movable_keys_are_the_servers() {
    const SAMPLES: &[&str] = &[
        "blmpop 0 2 a b LEFT COUNT 2",
        "bzmpop 0 2 a b MIN",
        "eval s 2 a b c",
        "eval_ro s 1 a b",
        "evalsha s 3 a b c",
        "evalsha_ro s 2 a b c",
        "fcall f 2 a b c",
        "fcall_ro f 1 a",
        "georadius a 0 0 1 m COUNT 3 STORE b",
        "georadiusbymember a m 1 m STOREDIST b ASC",
        "lmpop 2 a b LEFT",
        "msetex 2 a 1 b 2 EX 5",
        "sintercard 2 a b LIMIT 1",
        "sort a BY store GET store LIMIT 0 1 STORE b STORE c ALPHA",
        "sort_ro a BY b GET c",
        "stralgo LCS MINMATCHLEN 2 KEYS a b",
        "xread COUNT 1 BLOCK 0 STREAMS streams b 0 0",
        "xreadgroup GROUP streams streams NOACK STREAMS a b > >",
        "zdiff 2 a b WITHSCORES",
        "zdiffstore a 2 b c",
        "zinter 2 a b WEIGHTS 1 2",
        "zintercard 1 a LIMIT 1",
        "zinterstore a 2 b c AGGREGATE MAX",
        "zmpop 3 a b c MAX",
        "zunion 1 a",
        "zunionstore a 1 b WEIGHTS 2",
    ];
    for_each_listed(|server, spec, entry| {
        if reaches_nodes(spec) && has(entry, "movablekeys") {
            let line = SAMPLES.iter().find(|line| line.split(' ').next() == Some(spec.name)).expect(spec.name);
            let sample = request(line);
            let ours: Vec<_> = spec.keys(sample.view()).map(|index| text(sample.view(), index)).collect();
            let reply = server.call(&format!("COMMAND GETKEYS {line}"));
            let mut theirs: Vec<_> = reply.frame().items().map(|key| key.text().unwrap()).collect();
            // Redis 6 lists a destination last.
            theirs.sort_by_key(|&key| sample.view().args().rposition(|argument| argument == key.as_bytes()));
            assert_eq!(ours, theirs, "{line}");
        }
    });
}

/// `COMMAND GETKEYS` is wrong about some of these, so the keys that appear are the oracle.
#[test]
fn the_destination_is_the_key_that_the_server_writes() {
    let (mut server, table) = (Server::start(), Table::default());
    for line in [
        "GEORADIUS a 0 0 1 km STORE b STOREDIST c",
        "GEORADIUS a 0 0 1 km STOREDIST b STORE c STORE store",
        "GEORADIUSBYMEMBER a store 1 km STOREDIST store ASC",
        "GEORADIUSBYMEMBER a store 1 km store\0? b",
        "SORT a ALPHA STORE store ASC",
        "SORT a ALPHA STORE b STORE\0? c GET store",
        "SORT a ALPHA BY\0? store DESC",
    ] {
        server.call("FLUSHALL");
        server.call("GEOADD a 0 0 store");
        assert_eq!(server.call(line).frame().error(), None, "{line}");
        let keys = server.call("KEYS *");
        let written = keys.frame().items().filter_map(|key| key.text()).find(|&key| key != "a");
        assert_eq!(marked_keys(&table, line), written.map_or("a".into(), |key| format!("a {key}!")), "{line}");
    }
}

#[test]
fn rejections_are_the_servers() {
    let (mut server, table) = (Server::start(), Table::default());
    let long = |letter: &str, length| letter.repeat(length);
    let mut lines = ["GET", "get a b", "MSET a", "OBJECT"].map(String::from).to_vec();
    if !server.is_redis_6() {
        lines.extend(
            ["object ENCODING", "obJect nope a", "command nope", "nope a b", "n\0pe a\0b c\r\nd"].map(From::from),
        );
        lines.push(format!("{} {} {} w", long("x", 140), long("y", 100), long("z", 100)));
        lines.push(format!("nope {} w", long("y", 125)));
        lines.push(format!("client {}", long("y", 140)));
    }
    for line in lines {
        let request = request(&line);
        let ours = table.find(request.view()).unwrap_err().error(request.view()).text();
        assert_eq!(
            String::from_utf8_lossy(&ours),
            String::from_utf8_lossy(server.call(&line).frame().error().unwrap())
        );
    }
}

#[test]
fn learning_from_the_server_changes_no_row() {
    let mut table = Table::default();
    table.learn(Server::start().call("COMMAND").frame());
    for spec in Table::default().specs() {
        assert_eq!(table.named(spec.name), Some(spec));
    }
    assert!(table.named("post").is_none());
}
