//! Commands with keys that cannot simply be cut up by node.

use super::rules::{Rules, database, timeout_in_millis, timeout_in_seconds};
use super::spread::Spread;
use super::{Across, Blocking, Plan, Planned, sort};
use crate::command::{Block, Command, Serve, StreamRead, is_option};
use crate::error::{Error, Result, Unsplittable, Usage};

pub fn plan(command: Command, rules: &Rules, queued: bool) -> Planned {
    match place(command, rules) {
        Ok((spread, across)) => Planned { plan: decide(command, spread, across, rules, queued), spread },
        Err(mistake) => Planned { plan: Err(mistake.into()), spread: Spread::Keyless },
    }
}

/// Where the keys are, and the way to run the command if that is on several nodes.
fn place(command: Command, rules: &Rules) -> Result<(Spread, Option<Across>), Usage> {
    let (ring, db) = (rules.ring(), command.db);
    let across = match command.spec.serve {
        Serve::Copy => {
            let to_db = copy_database(command, rules.databases)?;
            let spread = Spread::of(ring, [(db, command.arg(1)), (to_db, command.arg(2))]);
            return Ok((spread, Some(Across::Copy { to_db })));
        }
        // The key changes node if either database is kept whole. The node has the words for a bad database.
        Serve::MoveDb => {
            let to_db = rules.database(command, 2).unwrap_or(db);
            return Ok((Spread::of(ring, [db, to_db].map(|db| (db, command.arg(1)))), Some(Across::MoveDb { to_db })));
        }
        Serve::Sort => return Ok((sort::spread(command, rules.topology), Some(Across::Sort))),
        Serve::Msetnx if command.request.len().is_multiple_of(2) => return Err(Usage::Arity(command.spec.name)),
        Serve::Msetnx => Some(Across::Msetnx),
        Serve::Msetex => Some(Across::Msetex),
        Serve::Gather => Some(Across::Gather),
        Serve::Move(kind) => Some(Across::Move(kind)),
        Serve::Pop | Serve::Block(_) => Some(Across::Pop),
        Serve::Xread => Some(Across::StreamRead),
        _ => None,
    };
    Ok((Spread::of_command(ring, command), across))
}

fn decide(command: Command, spread: Spread, across: Option<Across>, rules: &Rules, queued: bool) -> Result<Plan> {
    spread.check_strict(command.spec.name, rules)?;
    if let Some(block) = blocking(command)?.filter(|_| !queued) {
        return Ok(block);
    }
    match (spread, across) {
        (Spread::Keyless, _) => Ok(Plan::ForwardToAny),
        (Spread::Token(node) | Spread::Node(node), _) => Ok(Plan::Forward(node)),
        (Spread::Nodes, Some(across)) => Ok(Plan::Across(across)),
        (Spread::Nodes, None) => Err(Error::CrossNode { command: command.spec.name, why: Unsplittable::Never }),
    }
}

fn blocking(command: Command) -> Result<Option<Plan>, Usage> {
    let (what, timeout) = match command.spec.serve {
        Serve::Block(kind) => {
            let at = if matches!(kind, Block::Blmpop | Block::Bzmpop) { 1 } else { command.request.len() - 1 };
            (Blocking::Pop(kind, at), timeout_in_seconds(command, at)?)
        }
        Serve::Xread => match StreamRead::parse(command.request).and_then(|layout| layout.block) {
            Some(at) => (Blocking::StreamRead, timeout_in_millis(command, at)?),
            None => return Ok(None),
        },
        _ => return Ok(None),
    };
    Ok(Some(Plan::Block { what, timeout }))
}

/// `COPY source destination [DB db] [REPLACE]`
pub fn copy_database(command: Command, databases: u32) -> Result<u32, Usage> {
    let (request, mut db, mut index) = (command.request, command.db, 3);
    while index < request.len() {
        if is_option(request, index, "DB") && index + 1 < request.len() {
            index += 1;
            db = database(command, index, databases)?;
        } else if !is_option(request, index, "REPLACE") {
            return Err(Usage::Syntax);
        }
        index += 1;
    }
    Ok(db)
}
