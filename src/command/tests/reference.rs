//! The tables in `docs/commands.md`, made from the rows.

use std::fmt::Write;
use std::{env, fs};

use crate::command::{Client, Connection, Flags, Keyspace, PubSub, Script, Serve, Server, Spec, rows};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
const REWRITE: &str = "RINGWAY_REWRITE_DOCS";
const MARKER: &str =
    "<!-- The rest is generated: RINGWAY_REWRITE_DOCS=1 cargo test --lib command::tests::reference -->\n";
const KEYED: &str = "Each runs unchanged on the node of its keys or, if those are on several,\n\
    [across nodes](transactions.md). One that blocks stalls no other client.";
const ONE_KEY: &str = "Sent to the key's node";
const SEVERAL_KEYS: &str = "Run across nodes";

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
    let mut out = format!("\n## Commands with keys\n\n{KEYED}\n\n| Family | One key | Several keys |\n|---|---|---|\n");
    for (family, rows) in rows::FAMILIES {
        let [one, several] = [ONE_KEY, SEVERAL_KEYS]
            .map(|how| names(rows.iter().filter(|row| row.serve != rows::CONTAINER && treatment(row.serve) == how)));
        if !(one.is_empty() && several.is_empty()) {
            writeln!(out, "| {family} | {one} | {several} |").unwrap();
        }
    }
    let (refused, served): (Vec<_>, _) = all_rows().partition(|row| matches!(row.serve, Serve::Refused(_)));
    for (title, column, rows) in [("Other commands", "How they are served", served), ("Refused", "Why", refused)] {
        writeln!(out, "\n## {title}\n\n| Commands | {column} |\n|---|---|").unwrap();
        let groups = group(rows.into_iter(), |row| treatment(row.serve));
        for (how, rows) in groups.into_iter().filter(|(how, _)| ![ONE_KEY, SEVERAL_KEYS].contains(how)) {
            writeln!(out, "| {} | {how} |", names(rows)).unwrap();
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
        let flagged = all_rows().filter(|row| row.flags.has(flag));
        writeln!(out, "| {rule} | {} |", names(flagged)).unwrap();
    }
    out
}

fn all_rows() -> impl Iterator<Item = &'static Spec> {
    rows::FAMILIES.iter().flat_map(|family| family.1).filter(|row| row.serve != rows::CONTAINER)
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

/// A command whose subcommands are all among `rows` stands for them.
fn names<'a>(rows: impl IntoIterator<Item = &'a Spec>) -> String {
    let command = |row: &Spec| row.name.split('|').next().unwrap();
    let name = |name: &str| format!("`{}`", name.to_uppercase().replace('|', " "));
    let mut names = Vec::new();
    for (parent, rows) in group(rows.into_iter(), command) {
        if rows.len() == all_rows().filter(|row| command(row) == parent).count() {
            names.push(name(parent));
        } else {
            names.extend(rows.iter().map(|row| name(row.name)));
        }
    }
    names.join(", ")
}

fn module_treatment(row: &Spec) -> String {
    match row.serve {
        Serve::Keyed if !row.sole_key && !row.name.contains('|') => "Sent to the keys' node, or `CROSSSLOT`".into(),
        Serve::Refused(reason) => format!("Refused: {reason}"),
        serve => treatment(serve).into(),
    }
}

#[rustfmt::skip]
fn treatment(serve: Serve) -> &'static str {
    match serve {
        Serve::Refused(reason) => reason,
        Serve::Keyed => ONE_KEY,
        Serve::Split(_) | Serve::Msetnx | Serve::Msetex | Serve::Gather | Serve::Copy | Serve::Move(_) | Serve::Pop => SEVERAL_KEYS,
        Serve::Sort | Serve::MoveDb | Serve::Block(_) | Serve::Xread | Serve::Keyspace(Keyspace::Flush | Keyspace::Swapdb) => SEVERAL_KEYS,
        Serve::Transaction(_) => "On any keys, and atomic. The queue is kept in the proxy",
        Serve::Eval | Serve::Evalsha | Serve::Fcall => "On any keys, and atomic: see [scripts](scripts.md)",
        Serve::AnyNode => "Answered by one node",
        Serve::NodeWide => "Only in a database that is on one node",
        Serve::Recipe(_) => "ringway's own [limiters and locks](limiter-and-locks.md)",
        Serve::Proxy => "Inspects and administers the proxy. `PROXY HELP` lists the subcommands",
        Serve::Connection(Connection::Readonly | Connection::Readwrite) => "Whether the connection [reads from replicas](high-availability.md#reads-from-replicas), where that is allowed",
        Serve::Connection(Connection::Asking) | Serve::Server(Server::Cluster) => "Answered as by a standalone Redis, so that clients do not take the proxy for a cluster",
        Serve::Connection(_) | Serve::Server(Server::Role) => "Answered by the proxy",
        Serve::Client(Client::Tracking | Client::Caching | Client::Getredir | Client::Trackinginfo) => "The proxy relays invalidations from every node",
        Serve::Client(_) | Serve::Server(Server::Pause | Server::Unpause) => "About the clients of this proxy, not its links to the nodes",
        Serve::PubSub(PubSub::Publish) => "Sent to the first node that is up, after the client's earlier writes. A keyspace event goes to its key's node",
        Serve::PubSub(PubSub::Spublish) => "Sent to the node that the ring gives the channel",
        Serve::PubSub(PubSub::Channels | PubSub::Shardchannels | PubSub::Numsub | PubSub::Shardnumsub | PubSub::Numpat) => "About the subscribers of all proxies",
        Serve::PubSub(_) => "The proxy listens on every node, on links that its subscribers share",
        Serve::Script(Script::Exists | Script::Show) => "About the scripts that the proxy or the nodes have",
        Serve::Script(_) | Serve::Server(Server::EveryNode | Server::ConfigResetstat) => "Sent to every node, and atomic only on each",
        Serve::Keyspace(Keyspace::Scan) => "Walks the nodes in turn, under one cursor",
        Serve::Keyspace(Keyspace::Randomkey) => "A key from one of the nodes",
        Serve::Keyspace(Keyspace::Keys | Keyspace::Dbsize) | Serve::Server(Server::Lastsave | Server::Report(_)) => "The nodes' answers, merged",
        Serve::Server(Server::Command) => "A node's commands, and the proxy's own",
        Serve::Server(Server::Info | Server::ConfigGet | Server::ConfigSet) => "For [the fleet as one server](#the-fleet-as-one-server)",
        Serve::Server(Server::Acl(_)) => "About the proxy's [users](security.md), without their passwords",
        Serve::Server(Server::Wait | Server::Waitaof) => "Waits for the client's writes to be replicated or saved, and stalls no other client",
        Serve::Server(Server::Monitor | Server::LatencyHistogram | Server::SlowlogGet | Server::SlowlogLen | Server::SlowlogReset) => "Shows commands as the clients of this proxy sent them",
    }
}
