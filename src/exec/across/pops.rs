//! Taking from the first list or sorted set that has something: BLPOP, BZPOPMIN, BLMOVE, LMPOP and their like.

use std::time::Duration;

use super::journal::Journal;
use super::moves;
use crate::blocking::Wait;
use crate::command::{Block, Command, Move, is_option};
use crate::error::Result;
use crate::exec::attempts::Attempts;
use crate::exec::nodes::Nodes;
use crate::plan::Spread;
use crate::resp::requests::{request, transaction};
use crate::resp::{Frame, RequestLimits, Value};

pub async fn block(
    command: Command<'_>,
    nodes: &Nodes,
    (kind, timeout_at, timeout): (Block, usize, Duration),
    attempts: &Attempts,
    journal: &Journal,
    limits: RequestLimits,
) -> Result {
    let attempt = async |nodes: &Nodes, wait: &Wait<'_>| {
        let (popped, waited) = match Spread::of_command(nodes.routes.ring(), command).node() {
            Some(node) => on_one_node(command, nodes, (attempts, wait), node, timeout_at).await?,
            None => (poll(command, nodes, kind, journal, limits).await?, !wait.is_first.get()),
        };
        match popped {
            Some(Value::Raw(popped)) if waited && nodes.client.hung_up.get() => {
                put_back(command, nodes, kind, Frame::new(&popped)).await;
                Ok(None)
            }
            popped => Ok(popped),
        }
    };
    attempts.repeat(command, nodes, timeout, Value::NullArray, attempt).await
}

/// The reply, if any, and whether it had to be waited for.
async fn on_one_node(
    command: Command<'_>,
    nodes: &Nodes,
    (attempts, wait): (&Attempts, &Wait<'_>),
    node: usize,
    timeout_at: usize,
) -> Result<(Option<Value>, bool)> {
    if wait.is_first.get() {
        // In a transaction the command does not block, so a queue that has work needs no dedicated link. A node
        // that is out of memory refuses transactions, and is asked plainly below.
        match nodes.send(node, command.db, &transaction(&[command.request.bytes().to_vec()]), 2).await {
            Ok(replies) => {
                if let Some(reply) = replies.frame().item(0).filter(|reply| !reply.is_null()) {
                    return Ok((Some(reply.into()), false));
                }
            }
            Err(error) if error.node_said("OOM") => {}
            Err(error) => return Err(error),
        }
    }
    let blocking = |millis: u128| {
        // The last digit keeps a server that truncates from reading 0.001 as no timeout at all.
        let seconds = if millis == 0 { "0".into() } else { format!("{}.{:03}1", millis / 1000, millis % 1000) };
        let mut args: Vec<_> = command.request.args().collect();
        args[timeout_at] = seconds.as_bytes();
        request(&args)
    };
    Ok((attempts.on_node(nodes, node, wait, blocking).await?.map(Value::from), true))
}

/// Tries each key in turn without blocking.
async fn poll(
    command: Command<'_>,
    nodes: &Nodes,
    kind: Block,
    journal: &Journal,
    limits: RequestLimits,
) -> Result<Option<Value>> {
    let pop = &command.arg(0)[1..];
    let element = match kind {
        Block::Blmpop | Block::Bzmpop => return multi_pop(command, nodes, pop).await,
        Block::Blmove => moves::across_nodes(command, nodes, Move::Lmove, journal, limits).await?,
        Block::Brpoplpush => moves::across_nodes(command, nodes, Move::Rpoplpush, journal, limits).await?,
        Block::Blpop | Block::Brpop | Block::Bzpopmin | Block::Bzpopmax => {
            for key in command.keys() {
                let reply = nodes.ask(nodes.locate(key), &[pop, key]).await?;
                let popped = reply.frame();
                let values: Vec<_> = if popped.bytes().is_some() { vec![popped] } else { popped.items().collect() };
                if !values.is_empty() {
                    let reply = Value::array([key.into()].into_iter().chain(values.into_iter().map(Value::from)));
                    return Ok(Some(reply.into_reply(nodes.protocol).into()));
                }
            }
            Value::Null
        }
    };
    Ok(Some(element).filter(|element| *element != Value::Null))
}

pub async fn multi_pop(command: Command<'_>, nodes: &Nodes, name: &[u8]) -> Result<Option<Value>> {
    for key in command.keys() {
        let args: Vec<_> =
            [name, b"1", key].into_iter().chain(command.request.args().skip(after_keys(command))).collect();
        let reply = nodes.ask(nodes.locate(key), &args).await?;
        if !reply.frame().is_null() {
            return Ok(Some(reply.into()));
        }
    }
    Ok(None)
}

fn after_keys(command: Command) -> usize {
    command.spec.keys(command.request).last().map_or(0, |index| index + 1)
}

/// Undoes a pop that came just as its client left. A move needs no undoing: its element is in the destination.
async fn put_back(command: Command<'_>, nodes: &Nodes, kind: Block, popped: Frame<'_>) {
    let Some(key) = popped.item(0).and_then(|key| key.bytes()) else { return };
    let several = || popped.item(1).into_iter().flat_map(|values| values.items());
    let (push, values): (&[&[u8]], Vec<Frame>) = match kind {
        Block::Blpop => (&[b"LPUSH", key], popped.items().skip(1).collect()),
        Block::Brpop => (&[b"RPUSH", key], popped.items().skip(1).collect()),
        Block::Blmpop if is_option(command.request, after_keys(command), "LEFT") => {
            (&[b"LPUSH", key], several().collect())
        }
        Block::Blmpop => (&[b"RPUSH", key], several().collect()),
        Block::Bzpopmin | Block::Bzpopmax => (&[b"ZADD", key, b"NX"], popped.items().skip(1).collect()),
        Block::Bzmpop => (&[b"ZADD", key, b"NX"], several().flat_map(|pair| pair.items()).collect()),
        Block::Blmove | Block::Brpoplpush => return,
    };
    // Backwards, elements return to their places, and each score comes before its member.
    let args: Vec<_> = push.iter().copied().chain(values.iter().rev().filter_map(Frame::bytes)).collect();
    if nodes.ask(nodes.locate(key), &args).await.is_err() {
        tracing::warn!(key = %key.escape_ascii(), "an element that was popped for a client that had left is lost");
    }
}
