//! The keys that a command can touch, as marks.

use super::routes::Routes;
use crate::command::{Command, Flags, Keyspace, Serve};
use crate::plan;
use crate::plan::sort::{self, Lookups};
use crate::ring::LANES;
use crate::txn::{MAX_TARGETS, Marks, Target};

/// Whether a transaction may have marked something that the command touches. A `false` is certain.
#[inline]
pub fn may_be_marked(marks: &Marks, command: Command) -> bool {
    !names_all_keys(command) || command.keys().any(|key| marks.may_cover(command.db, key))
}

pub fn of_key(routes: &Routes, db: u32, key: &[u8], node: usize, writes: bool) -> Target {
    Target::key(routes.nodes[node].id, db, routes.ring().token(db, key), key, writes)
}

pub fn of_token(routes: &Routes, db: u32, key: &[u8], writes: bool) -> Target {
    let token = routes.ring().token(db, key);
    Target::token(routes.nodes[routes.ring().owner(token)].id, db, token, writes)
}

pub fn of_command(routes: &Routes, command: Command) -> Vec<Target> {
    of_commands(routes, [command].into_iter(), false)
}

/// A read of a whole database is a snapshot only `in_multi`, and marks nothing elsewhere.
pub fn of_commands<'a>(routes: &Routes, commands: impl Iterator<Item = Command<'a>>, in_multi: bool) -> Vec<Target> {
    let mut targets = Vec::new();
    for command in commands {
        add(routes, command, in_multi, &mut targets);
        if targets.len() > 2 * MAX_TARGETS {
            Target::widen_all(&mut targets);
        }
    }
    if targets.len() > MAX_TARGETS {
        Target::widen_all(&mut targets);
    }
    targets
}

/// Whether it removes or moves the keys of database 0, where the transactions' records are.
pub fn wipes_records(command: Command) -> bool {
    match command.spec.serve {
        Serve::Keyspace(Keyspace::Flush) => command.spec.name == "flushall" || command.db == 0,
        Serve::Keyspace(Keyspace::Swapdb) => [1, 2].iter().any(|&index| command.request.int(index) == Some(0)),
        _ => false,
    }
}

fn names_all_keys(command: Command) -> bool {
    !matches!(
        command.spec.serve,
        Serve::Eval
            | Serve::Evalsha
            | Serve::Fcall
            | Serve::Sort
            | Serve::Copy
            | Serve::MoveDb
            | Serve::NodeWide
            | Serve::Keyspace(_)
    )
}

fn add(routes: &Routes, command: Command, in_multi: bool, targets: &mut Vec<Target>) {
    let (ring, db, writes) = (routes.ring(), command.db, command.spec.flags.has(Flags::WRITE));
    let id = |node: usize| routes.nodes[node].id;
    let database =
        |db: u32, writes| plan::holders(&routes.topology, db).map(move |node| Target::database(id(node), db, writes));
    let token = |key, writes| of_token(routes, db, key, writes);
    let key_in =
        |db, index, writes| of_key(routes, db, command.arg(index), ring.locate(db, command.arg(index)), writes);
    let database_at = |index| command.request.int(index).and_then(|db| u32::try_from(db).ok());
    match command.spec.serve {
        Serve::Keyspace(Keyspace::Flush) if !wipes_records(command) => targets.extend(database(db, true)),
        Serve::Keyspace(Keyspace::Flush | Keyspace::Swapdb) => {
            targets.extend(routes.nodes.iter().map(|node| Target::node(node.id)))
        }
        Serve::Keyspace(_) if in_multi => targets.extend(database(db, false)),
        Serve::NodeWide => targets.extend(database(db, writes)),
        // A script may build the names of other keys with the same hash tag.
        Serve::Eval | Serve::Evalsha | Serve::Fcall if command.keys().len() == 0 => {
            targets.extend(database(db, writes).take(1))
        }
        Serve::Eval | Serve::Evalsha | Serve::Fcall => targets.extend(command.keys().map(|key| token(key, writes))),
        Serve::MoveDb => targets.extend([db, database_at(2).unwrap_or(db)].map(|db| key_in(db, 1, true))),
        Serve::Copy => targets
            .extend([key_in(db, 1, false), key_in(plan::copy_database(command, u32::MAX).unwrap_or(db), 2, true)]),
        Serve::Sort => {
            add_named(routes, command, targets);
            match sort::lookups(command, &routes.topology) {
                Lookups::None => {}
                Lookups::Token => targets.push(token(command.arg(1), false)),
                Lookups::Any => targets.extend(database(db, false)),
            }
        }
        _ => add_named(routes, command, targets),
    }
}

fn add_named(routes: &Routes, command: Command, targets: &mut Vec<Target>) {
    let mut indexes = command.spec.keys(command.request);
    targets.reserve(indexes.len().min(MAX_TARGETS));
    while let count @ 1.. = indexes.len().min(LANES) {
        let several: [_; LANES] = std::array::from_fn(|_| indexes.next().unwrap_or_default());
        let nodes = routes.ring().locate_several(command.db, &several.map(|index| command.arg(index))[..count]);
        for (&index, node) in several[..count].iter().zip(nodes) {
            targets.push(of_key(
                routes,
                command.db,
                command.arg(index),
                node,
                command.spec.writes_key(command.request, index),
            ));
        }
        if targets.len() > 2 * MAX_TARGETS {
            Target::widen_all(targets);
        }
    }
}
