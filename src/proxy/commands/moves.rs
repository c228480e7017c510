//! Moving a value between keys on different nodes: RENAME, LMOVE, SMOVE, MOVE and their like.

use super::journal::{self, End, Entry, Place};
use super::placing::{self, Spread};
use super::{SYNTAX, database};
use crate::command::{Move, is_option};
use crate::own_keys;
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::{Call, request};
use crate::resp::Value;

const TAKE: &[u8] = include_bytes!("take.lua");

enum Moved {
    Value(Vec<u8>),
    Nothing,
    /// The destination exists and may not be replaced.
    Obstructed,
}

pub fn serve(call: Call, kind: Move) -> Outcome<Action> {
    Ok(match placing::place(call)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async move |call| across_nodes(call, kind).await),
    })
}

pub async fn across_nodes(call: Call<'_>, kind: Move) -> Outcome {
    let (from, to) = match kind {
        Move::Rename => (Place::Key, Place::Replace),
        Move::Renamenx => (Place::Key, Place::Key),
        Move::Lmove => (side(call, 3)?, side(call, 4)?),
        Move::Rpoplpush => (Place::Right, Place::Left),
        Move::Smove => (Place::Member, Place::Member),
    };
    let end = |place, index| End { place, db: call.db(), key: call.arg(index) };
    Ok(match (kind, carry(call, end(from, 1), end(to, 2)).await?) {
        (Move::Rename | Move::Renamenx, Moved::Nothing) => Value::error("ERR no such key"),
        (Move::Rename, _) => Value::OK,
        (Move::Renamenx | Move::Smove, moved) => matches!(moved, Moved::Value(_)).into(),
        (Move::Lmove | Move::Rpoplpush, Moved::Value(element)) => element.into(),
        (Move::Lmove | Move::Rpoplpush, _) => Value::Null,
    })
}

/// `MOVE key db`. The key changes node if either database is kept whole.
pub fn to_database(call: Call) -> Outcome<Action> {
    let key = call.arg(1);
    // The node has the words for a bad database.
    let Ok(db) = database(call, 2) else { return Ok(Action::Forward(call.locate(key))) };
    let spread = Spread::of(call, [call.token(key), call.routes.ring().token(db, key)].into_iter());
    Ok(match placing::judge(call, spread, true)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async move |call| {
            let end = |db| End { place: Place::Key, db, key: call.arg(1) };
            Ok(matches!(carry(call, end(call.db()), end(db)).await?, Moved::Value(_)).into())
        }),
    })
}

fn side(call: Call, index: usize) -> Outcome<Place> {
    let sides = [("LEFT", Place::Left), ("RIGHT", Place::Right)];
    let named = sides.into_iter().find(|(word, _)| is_option(call.request, index, word));
    named.map(|(_, place)| place).ok_or_else(|| Value::error(SYNTAX))
}

async fn carry(call: Call<'_>, from: End<'_>, to: End<'_>) -> Outcome<Moved> {
    let (worker, routes, source) = (call.worker(), call.routes, call.locate(from.key));
    let kind = request(&[b"TYPE", to.key]);
    let kind = call.send(routes.ring().locate(to.db, to.key), to.db, &kind, 0).await?;
    let obstructed = !matches!(
        (to.place, kind.frame().text()),
        (Place::Replace, _)
            | (_, Some("none"))
            | (Place::Left | Place::Right, Some("list"))
            | (Place::Member, Some("set"))
    );

    let mut claim = worker.proxy.registries.journal.claim();
    let (route, limit) = (journal::route(from, to), worker.settings().request_limits);
    let member = if from.place == Place::Member { call.arg(3) } else { b"" };
    if route.len() > limit.bulk || route.len() + from.key.len() + member.len() > limit.size {
        return Err(placing::cross_slot(call, "their names are too long to move between"));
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
    let taken = call.ask(source, &take).await.inspect_err(|error| claim.settled = !error.is_error("UNCERTAIN"))?;
    let Some((value, ttl)) = taken.frame().pairs().next() else {
        claim.settled = true;
        return Ok(if taken.frame().int() == Some(0) { Moved::Nothing } else { Moved::Obstructed });
    };
    let entry = Entry { id: &id, from, to, value: value.bytes().unwrap_or_default(), ttl: ttl.int().unwrap_or(-1) };

    let moved = match entry.put(worker, routes, to).await {
        Ok(()) => Ok(Moved::Value(entry.value.to_vec())),
        Err(error) if error.is_error("UNCERTAIN") || entry.put(worker, routes, from).await.is_err() => {
            let cause = error.error_text().unwrap_or_default();
            return Err(Value::error(
                [b"UNCERTAIN the value was taken, and will be delivered later: ", cause].concat(),
            ));
        }
        Err(error) if error.is_error("BUSYKEY") => Ok(Moved::Obstructed),
        Err(error) => Err(error),
    };
    claim.settled = entry.strike(worker, &routes.nodes[source]).await.is_ok();
    moved
}
