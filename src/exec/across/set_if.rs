//! MSETNX and MSETEX.

use crate::command::{Command, is_option};
use crate::error::{Error, Result};
use crate::exec::nodes::Nodes;
use crate::exec::round::Round;
use crate::exec::routes::Routes;
use crate::own_keys;
use crate::plan::{Merge, Part, Shares};
use crate::resp::{Frame, Value, write};

pub async fn msetnx(command: Command<'_>, nodes: &Nodes) -> Result {
    let shares = Shares::of(command, &nodes.routes.topology);
    set_if(command, nodes, &shares, Some(0), shares.parts(command, command.arg(0), 2)).await
}

/// `MSETEX numkeys key value ... [NX | XX] [expiry]`
pub async fn msetex(command: Command<'_>, nodes: &Nodes) -> Result {
    let (shares, count, request) = (Shares::of(command, &nodes.routes.topology), command.keys().len(), command.request);
    let options = 2 + 2 * count..request.len();
    if request.int(1) != Some(count as i64) || options.start > options.end {
        return nodes.send(nodes.routes.any_node(), nodes.db, request.bytes(), 0).await.map(Value::from);
    }
    let has = |word| options.clone().any(|index| is_option(request, index, word));
    let existing = if has("NX") { Some(0) } else { has("XX").then_some(count as i64) };
    let mut parts = shares.framed(command, 2, |bytes, keys| {
        write::array(bytes, 2 + 2 * keys + options.len());
        write::bulk(bytes, command.arg(0));
        write::bulk(bytes, keys.to_string().as_bytes());
    });
    parts.iter_mut().for_each(|part| part.requests.extend_from_slice(request.wire(options.start, options.len())));
    let reply = set_if(command, nodes, &shares, existing, parts).await?;
    if existing.is_some() && reply == Value::Int(0) {
        // No node may have seen the options. One judges them on a key that never exists, with XX for NX.
        let is_nx = |index| is_option(request, index, "NX") && !has("XX");
        let options = options.clone().map(|index| if is_nx(index) { b"XX" } else { command.arg(index) });
        let trial: Vec<_> = [command.arg(0), b"1", own_keys::PREFIX, b""].into_iter().chain(options).collect();
        nodes.ask(nodes.locate(command.arg(2)), &trial).await?;
    }
    Ok(reply)
}

/// Runs `parts`, each of which checks its own keys again, if exactly `existing` of all the keys exist.
async fn set_if(
    command: Command<'_>,
    nodes: &Nodes,
    shares: &Shares,
    existing: Option<i64>,
    parts: Vec<Part>,
) -> Result {
    if let Some(existing) = existing {
        let count = Round::merged(&nodes.routes, shares.parts(command, b"EXISTS", 1), false, Merge::Sum);
        if count.run(nodes).await? != Value::Int(existing) {
            return Ok(0.into());
        }
    }
    let places: Vec<_> = parts.iter().map(|part| part.node).collect();
    let finish = move |replies: &[Frame], routes: &Routes| match replies.iter().position(|it| it.int() != Some(1)) {
        None => Ok(1.into()),
        Some(_) if replies.iter().all(|reply| reply.int() != Some(1)) => Ok(0.into()),
        Some(loser) => Err(Error::PartlyDone { node: routes.name(places[loser]), cause: Error::LostRace.into() }),
    };
    Round::checked(&nodes.routes, parts, true, finish).run(nodes).await
}
