//! Moving a value between keys on different nodes: RENAME, LMOVE, SMOVE, MOVE and their like.

use super::gather::too_large;
use super::journal::{self, End, Entry, Journal, Place};
use crate::command::{Command, Move, is_option};
use crate::error::{Error, Result, Usage};
use crate::exec::nodes::Nodes;
use crate::own_keys;
use crate::resp::requests::request;
use crate::resp::{RequestLimits, Value};

const TAKE: &[u8] = include_bytes!("take.lua");

enum Moved {
    Value(Vec<u8>),
    Nothing,
    /// The destination exists and may not be replaced.
    Obstructed,
}

pub async fn across_nodes(
    command: Command<'_>,
    nodes: &Nodes,
    kind: Move,
    journal: &Journal,
    limit: RequestLimits,
) -> Result {
    let (from, to) = match kind {
        Move::Rename => (Place::Key, Place::Replace),
        Move::Renamenx => (Place::Key, Place::Key),
        Move::Lmove => (side(command, 3)?, side(command, 4)?),
        Move::Rpoplpush => (Place::Right, Place::Left),
        Move::Smove => (Place::Member, Place::Member),
    };
    let end = |place, index| End { place, db: command.db, key: command.arg(index) };
    Ok(match (kind, carry(command, nodes, end(from, 1), end(to, 2), journal, limit).await?) {
        (Move::Rename | Move::Renamenx, Moved::Nothing) => return Err(Usage::NoSuchKey.into()),
        (Move::Rename, _) => Value::OK,
        (Move::Renamenx | Move::Smove, moved) => matches!(moved, Moved::Value(_)).into(),
        (Move::Lmove | Move::Rpoplpush, Moved::Value(element)) => element.into(),
        (Move::Lmove | Move::Rpoplpush, _) => Value::Null,
    })
}

/// `MOVE key db`
pub async fn to_database(
    command: Command<'_>,
    nodes: &Nodes,
    to_db: u32,
    journal: &Journal,
    limit: RequestLimits,
) -> Result {
    let end = |db| End { place: Place::Key, db, key: command.arg(1) };
    Ok(matches!(carry(command, nodes, end(command.db), end(to_db), journal, limit).await?, Moved::Value(_)).into())
}

fn side(command: Command, index: usize) -> Result<Place> {
    let sides = [("LEFT", Place::Left), ("RIGHT", Place::Right)];
    let named = sides.into_iter().find(|(word, _)| is_option(command.request, index, word));
    named.map(|(_, place)| place).ok_or(Usage::Syntax.into())
}

async fn carry(
    command: Command<'_>,
    nodes: &Nodes,
    from: End<'_>,
    to: End<'_>,
    journal: &Journal,
    limit: RequestLimits,
) -> Result<Moved> {
    let (routes, source) = (&nodes.routes, nodes.locate(from.key));
    let kind = request(&[b"TYPE", to.key]);
    let kind = nodes.send(routes.ring().locate(to.db, to.key), to.db, &kind, 0).await?;
    let obstructed = !matches!(
        (to.place, kind.frame().text()),
        (Place::Replace, _)
            | (_, Some("none"))
            | (Place::Left | Place::Right, Some("list"))
            | (Place::Member, Some("set"))
    );

    let mut claim = journal.claim();
    let route = journal::route(from, to);
    let member = if from.place == Place::Member { command.arg(3) } else { b"" };
    if route.len() > limit.bulk || route.len() + from.key.len() + member.len() > limit.size {
        return Err(too_large(command));
    }
    let (obstructed, limit) = ([b'0' + u8::from(obstructed)], limit.bulk.min(limit.size).to_string());
    let id = claim.id.clone();
    let take = [
        b"EVAL",
        TAKE,
        b"2",
        from.key,
        own_keys::JOURNAL,
        &id,
        from.place.name(),
        &route,
        member,
        &obstructed,
        limit.as_bytes(),
    ];
    let taken = nodes.ask(source, &take).await.inspect_err(|error| claim.settled = !error.may_have_run())?;
    let Some((value, ttl)) = taken.frame().pairs().next() else {
        claim.settled = true;
        return Ok(if taken.frame().int() == Some(0) { Moved::Nothing } else { Moved::Obstructed });
    };
    let entry = Entry { id: &id, from, to, value: value.bytes().unwrap_or_default(), ttl: ttl.int().unwrap_or(-1) };

    let moved = match entry.put(routes, to).await {
        Ok(()) => Ok(Moved::Value(entry.value.to_vec())),
        Err(error) if error.may_have_run() || entry.put(routes, from).await.is_err() => {
            return Err(Error::Undelivered(error.into()));
        }
        Err(error) if error.node_said("BUSYKEY") => Ok(Moved::Obstructed),
        Err(error) => Err(error),
    };
    claim.settled = entry.strike(journal, &routes.nodes[source]).await.is_ok();
    moved
}
