//! Every command of Redis 6.2 to 8 and Valkey 9, and the proxy's own: one row each.
//!
//! A row gives the name, the arity, the flags, where the keys are and how the command is served.

mod collections;
mod keyspace;
pub mod modules;
mod server;
mod sorted;
mod streams;
mod strings;

use super::Serve::*;
use super::keys::{Begin, Find, KeySpec, Place};
use super::{
    Acl, Block, Client, Connection, Flags, Keyspace, Move, PubSub, Recipe, Report, Script, Serve, Server, Spec, Split,
    Transaction,
};

/// The rows, under the headings that they have in `docs/commands.md`.
pub const FAMILIES: &[(&str, &[Spec])] = &[
    ("Strings", strings::STRINGS),
    ("Bitmaps", strings::BITMAPS),
    ("HyperLogLogs", strings::HYPERLOGLOGS),
    ("Hashes", collections::HASHES),
    ("Lists", collections::LISTS),
    ("Sets", collections::SETS),
    ("Arrays", collections::ARRAYS),
    ("Sorted sets", sorted::SORTED_SETS),
    ("Geospatial indexes", sorted::GEO),
    ("Vector sets", sorted::VECTOR_SETS),
    ("Streams", streams::STREAMS),
    ("Pub/sub", streams::PUBSUB),
    ("Keys and databases", keyspace::KEYSPACE),
    ("Transactions", keyspace::TRANSACTIONS),
    ("Scripts and functions", keyspace::SCRIPTING),
    ("Connection", server::CONNECTION),
    ("Server", server::SERVER),
    ("Cluster", server::CLUSTER),
    ("ringway's own", OWN),
];

#[rustfmt::skip]
const OWN: &[Spec] = &[
    row("limit.hit", -4, W, ONE, Recipe(Recipe::LimitHit)),
    row("limit.peek", 4, R, ONE, Recipe(Recipe::LimitPeek)),
    row("cl.throttle", -5, W, ONE, Recipe(Recipe::Throttle)),
    row("lock.acquire", -3, W, ONE, Recipe(Recipe::LockAcquire)),
    row("lock.extend", -4, W, ONE, Recipe(Recipe::LockExtend)),
    row("lock.release", -3, W, ONE, Recipe(Recipe::LockRelease)),
    row("proxy", -2, 0, NONE, Proxy),
];

/// How a command is served that only holds subcommands. Its arity keeps any request from getting that far.
pub const CONTAINER: Serve = Refused("it needs a subcommand");

const BLOCKING_SAVE: &str = "it would stall a node for every client; use BGSAVE";
const CHANGES_NODE: &str = "it administers one node; send it to that node, which PROXY NODES lists";
const DEBUGGING: &str = "it can stall or crash a node; send it to that node, which PROXY NODES lists";
const MOVES_KEYS: &str = "the ring decides where keys live; use PROXY ADD and PROXY REMOVE, or DUMP and RESTORE";
const REPLICATION: &str = "it would change a node's role; send it to that node, which PROXY NODES lists";
const REPLICA_LINK: &str = "a replica follows one node; point it at that node, which PROXY NODES lists";
const SHARED_LINK: &str = "it would change a link that other clients share";
const STOPS_NODE: &str = "it would stop a node; to stop the proxy, send it SIGTERM";
const USERS: &str = "users are set in the proxy's configuration file; edit that and run PROXY RELOAD";

const R: u16 = Flags::READ.0;
const W: u16 = Flags::WRITE.0;
const ADMIN: u16 = Flags::ADMIN.0;
const NO_AUTH: u16 = Flags::NO_AUTH.0;
const NO_MULTI: u16 = Flags::NO_MULTI.0;
const SUBSCRIBED: u16 = Flags::PUBSUB_OK.0;
const CACHE: u16 = Flags::CACHEABLE.0;
const UNCHECKED: u16 = Flags::DENY_CONFINED.0;
const WAKES: u16 = Flags::WAKES.0;

const NONE: &[KeySpec] = &[];
const ONE: &[KeySpec] = &[target(Place::At(1))];
const SECOND: &[KeySpec] = &[target(Place::At(2))];
const TWO: &[KeySpec] = &[target(range(1, 1, 1))];
const ALL: &[KeySpec] = &[target(range(1, -1, 1))];
const ALL_BUT_LAST: &[KeySpec] = &[target(range(1, -2, 1))];
const PAIRS: &[KeySpec] = &[target(range(1, -1, 2))];
const COUNTED: &[KeySpec] = &[target(counted(1, 1))];
const COUNTED_SECOND: &[KeySpec] = &[target(counted(2, 1))];
const COUNTED_PAIRS: &[KeySpec] = &[target(counted(1, 2))];
const STORE_ONE: &[KeySpec] = &[target(Place::At(1)), source(Place::At(2))];
const STORE_ALL: &[KeySpec] = &[target(Place::At(1)), source(range(2, -1, 1))];
const STORE_COUNTED: &[KeySpec] = &[target(Place::At(1)), source(counted(2, 1))];
const BITOP: &[KeySpec] = &[target(Place::At(2)), source(range(3, -1, 1))];
const COPY: &[KeySpec] = &[source(Place::At(1)), target(Place::At(2))];
const SORT: &[KeySpec] = &[source(Place::At(1)), target(Place::SortStore)];
const GEORADIUS: &[KeySpec] = &[source(Place::At(1)), target(Place::GeoStore { first_option: 6 })];
const GEORADIUSBYMEMBER: &[KeySpec] = &[source(Place::At(1)), target(Place::GeoStore { first_option: 5 })];
const STRALGO: &[KeySpec] = &[source(Place::Stralgo)];
const AFTER_STREAMS: &[KeySpec] = &[target(Place::Streams)];

const fn row(name: &'static str, arity: i32, flags: u16, keys: &'static [KeySpec], serve: Serve) -> Spec {
    Spec::new(name, arity, Flags(flags), keys, serve)
}

const fn refused(name: &'static str, arity: i32, reason: &'static str) -> Spec {
    row(name, arity, 0, NONE, Refused(reason))
}

pub const fn container(name: &'static str) -> Spec {
    row(name, -2, 0, NONE, CONTAINER)
}

/// Keys that the command writes, if it is a write.
const fn target(place: Place) -> KeySpec {
    KeySpec { place, written: true }
}

/// Keys that even a write only reads.
const fn source(place: Place) -> KeySpec {
    KeySpec { place, written: false }
}

const fn range(first: usize, last: isize, step: usize) -> Place {
    Place::Search(Begin::Index(first), Find::Range { last, step, share: 1 })
}

const fn counted(count: usize, step: usize) -> Place {
    Place::Search(Begin::Index(count), Find::Counted { count: 0, first: 1, step })
}
