//! The tables in `docs/commands.md`, made from the rows.

use std::fmt::Write;
use std::{env, fs};

use crate::command::{
    Client, Connection, Flags, Keyspace, PubSub, Recipe, Script, Serve, Server, Spec, Transaction, rows,
};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
const REWRITE: &str = "RINGWAY_REWRITE_DOCS";
const MARKER: &str =
    "<!-- The rest is generated: RINGWAY_REWRITE_DOCS=1 cargo test --lib command::tests::reference -->\n";

#[test]
fn the_reference_is_up_to_date() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARKER).expect("the page has its marker");
    let fresh = format!("{introduction}{MARKER}{}", tables());
    if env::var_os(REWRITE).is_some() {
        fs::write(PAGE, fresh).unwrap();
    } else {
        assert!(page == fresh, "docs/commands.md is stale; run this test with {REWRITE}=1");
    }
}

fn tables() -> String {
    let mut out = String::new();
    for (family, rows) in rows::FAMILIES {
        writeln!(out, "\n## {family}\n\n| Commands | How they are served | Atomic |\n|---|---|---|").unwrap();
        let mut groups = group(rows.iter().filter(|row| row.serve != rows::CONTAINER), |row| treatment(row.serve));
        groups.sort_by_key(|(_, rows)| (matches!(rows[0].serve, Serve::Refused(_)), rows[0].serve != Serve::Keyed));
        for ((how, atomic), rows) in groups {
            writeln!(out, "| {} | {how} | {atomic} |", names(rows)).unwrap();
        }
    }
    out.push_str("\n## Common modules\n\n| Module | Commands | How they are served |\n|---|---|---|\n");
    for (module, rows) in rows::modules::MODULES {
        for (how, rows) in group(rows.iter().filter(|row| row.serve != rows::CONTAINER), module_treatment) {
            writeln!(out, "| {module} | {} | {how} |", names(rows)).unwrap();
        }
    }
    out.push_str("\n## Commands with special rules\n\n| Rule | Commands |\n|---|---|\n");
    for (rule, flag) in [
        ("Only for an `admin` user", Flags::ADMIN),
        ("Not for a user who is confined to key globs", Flags::DENY_CONFINED),
        ("Not inside `MULTI`", Flags::NO_MULTI),
        ("The hot-key cache may answer them", Flags::CACHEABLE),
    ] {
        let flagged = rows::FAMILIES.iter().flat_map(|family| family.1).filter(|row| row.flags.has(flag));
        writeln!(out, "| {rule} | {} |", names(flagged)).unwrap();
    }
    out
}

/// The rows that share a key, in the order in which the keys first appear.
fn group<'a, K: PartialEq>(rows: impl Iterator<Item = &'a Spec>, key: impl Fn(&Spec) -> K) -> Vec<(K, Vec<&'a Spec>)> {
    let mut groups: Vec<(K, Vec<_>)> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|group| group.0 == key(row)) {
            Some(group) => group.1.push(row),
            None => groups.push((key(row), vec![row])),
        }
    }
    groups
}

fn names<'a>(rows: impl IntoIterator<Item = &'a Spec>) -> String {
    let name = |row: &Spec| format!("`{}`", row.name.to_uppercase().replace('|', " "));
    rows.into_iter().map(name).collect::<Vec<_>>().join(", ")
}

fn module_treatment(row: &Spec) -> String {
    if row.serve == Serve::Keyed && !row.sole_key && !row.name.contains('|') {
        "Sent to the node of its keys; `CROSSSLOT` if that is more than one.".into()
    } else {
        treatment(row.serve).0
    }
}

/// How a command is served, and whether that is atomic.
#[rustfmt::skip]
fn treatment(serve: Serve) -> (String, &'static str) {
    const YES: &str = "yes";
    const EACH: &str = "on each node";
    const NO: &str = "no";
    let (how, atomic) = match serve {
        Serve::Refused(reason) => return (format!("**Refused:** {reason}."), ""),
        Serve::Keyed => ("Sent to the key's node.", YES),
        Serve::Split(_) | Serve::Msetnx | Serve::Msetex | Serve::Gather | Serve::Copy | Serve::Move(_) | Serve::Pop => ("Sent to the keys' node, or run [across nodes](transactions.md).", YES),
        Serve::Sort => ("Run [across nodes](transactions.md) if its keys, or those that its `BY` and `GET` patterns name, are on several.", YES),
        Serve::MoveDb => ("Sent to the key's node, or run [across nodes](transactions.md) if `whole_databases` gives it another.", YES),
        Serve::Block(_) => ("Blocks without stalling other clients, on one node or [across nodes](transactions.md).", YES),
        Serve::Xread => ("With `BLOCK`, waits without stalling other clients. The streams may be on [any nodes](transactions.md).", YES),
        Serve::Eval | Serve::Evalsha | Serve::Fcall => ("On any keys: on their node, or in the proxy if they are on several. See [scripts](scripts.md).", YES),
        Serve::AnyNode => ("Answered by one node.", ""),
        Serve::NodeWide => ("Served only in a database that is on one node.", ""),
        Serve::Recipe(Recipe::LimitHit | Recipe::LimitPeek | Recipe::Throttle) => ("A [rate limiter](limiter-and-locks.md#limiters): one script on the key's node.", YES),
        Serve::Recipe(_) => ("A [lock](limiter-and-locks.md#locks): one script on the key's node or, with `QUORUM`, a vote of up to five nodes.", YES),
        Serve::Proxy => ("Inspects and administers the proxy. `PROXY HELP` lists the subcommands.", ""),
        Serve::Connection(Connection::Readonly | Connection::Readwrite) => ("Whether the connection [reads from replicas](high-availability.md#reads-from-replicas), where that is allowed.", ""),
        Serve::Connection(Connection::Asking) | Serve::Server(Server::Cluster) => ("Answered as by a standalone Redis, so that clients do not take the proxy for a cluster.", ""),
        Serve::Connection(_) => ("Answered by the proxy.", ""),
        Serve::Client(Client::Tracking | Client::Caching | Client::Getredir | Client::Trackinginfo) => ("The proxy relays invalidations from every node.", ""),
        Serve::Client(_) => ("About the clients of this proxy, not its links to the nodes.", ""),
        Serve::Transaction(Transaction::Watch | Transaction::Unwatch) => ("The watched keys may be on any nodes.", ""),
        Serve::Transaction(_) => ("Queued in the proxy, and run on the keys' node or [across nodes](transactions.md).", YES),
        Serve::PubSub(PubSub::Publish) => ("Sent to the first node that is up, after the client's earlier writes. A keyspace event goes to its key's node.", ""),
        Serve::PubSub(PubSub::Spublish) => ("Sent to the node that the ring gives the channel.", ""),
        Serve::PubSub(PubSub::Channels | PubSub::Shardchannels | PubSub::Numsub | PubSub::Shardnumsub | PubSub::Numpat) => ("About the subscribers of all proxies.", ""),
        Serve::PubSub(_) => ("The proxy listens on every node, on links that its subscribers share.", ""),
        Serve::Script(Script::Exists | Script::Show) => ("About the scripts that the proxy or the nodes have.", ""),
        Serve::Keyspace(Keyspace::Flush | Keyspace::Swapdb) => ("Run [across nodes](transactions.md).", YES),
        Serve::Script(_) | Serve::Server(Server::EveryNode | Server::ConfigResetstat) => ("Sent to every node.", EACH),
        Serve::Keyspace(Keyspace::Scan) => ("Walks the nodes in turn, under one cursor.", NO),
        Serve::Keyspace(Keyspace::Randomkey) => ("A key from one of the nodes.", ""),
        Serve::Keyspace(Keyspace::Keys | Keyspace::Dbsize) | Serve::Server(Server::Lastsave) => ("The nodes' answers, merged.", EACH),
        Serve::Server(Server::Info) => ("The nodes' answers, merged, with the proxy's own figures.", ""),
        Serve::Server(Server::Command) => ("A node's commands, and the proxy's own.", ""),
        Serve::Server(Server::ConfigGet) => ("The [fleet's settings](#the-fleet-as-one-server), without passwords.", ""),
        Serve::Server(Server::ConfigSet) => ("On every node or on none, for [settings that tune a node](#the-fleet-as-one-server).", ""),
        Serve::Server(Server::Report(_)) => ("The nodes' answers, merged.", ""),
        Serve::Server(Server::Pause | Server::Unpause) => ("About the clients of this proxy, not its links to the nodes.", ""),
        Serve::Server(Server::Acl(_)) => ("About the proxy's [users](security.md), without their passwords.", ""),
        Serve::Server(Server::Wait | Server::Waitaof) => ("Waits for the client's writes to be replicated or saved, and stalls no other client.", ""),
        Serve::Server(Server::Monitor | Server::LatencyHistogram | Server::SlowlogGet | Server::SlowlogLen | Server::SlowlogReset) => ("Shows commands as the clients of this proxy sent them.", ""),
        Serve::Server(Server::Role) => ("Answered by the proxy.", ""),
    };
    (how.into(), atomic)
}
