//! Taking from the first list or sorted set that has something: BLPOP, BZPOPMIN, BLMOVE, LMPOP and their like.

use std::time::Duration;

use super::blocking::Wait;
use super::moves;
use super::placing::{self, Spread};
use crate::command::{Block, Move, is_option};
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::{Call, request, transaction};
use crate::resp::{Frame, Value};

/// LMPOP and ZMPOP.
pub fn first_non_empty(call: Call) -> Outcome<Action> {
    Ok(match placing::place(call)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async |call| Ok(multi_pop(call, call.arg(0)).await?.unwrap_or(Value::NullArray))),
    })
}

pub fn blocking(call: Call, kind: Block) -> Outcome<Action> {
    // Inside MULTI a node does not block.
    if let (Some(node), true) = (placing::place(call)?, call.queued) {
        return Ok(Action::Forward(node));
    }
    let at = if matches!(kind, Block::Blmpop | Block::Bzmpop) { 1 } else { call.request.len() - 1 };
    let timeout = seconds(call.arg(at))?;
    Ok(call.blocking(async move |call| {
        let attempt = async |call: Call<'_>, wait: &Wait<'_>| {
            let (popped, waited) = match Spread::of_keys(call).node() {
                Some(node) => on_one_node(call, wait, node, at).await?,
                None => (poll(call, kind).await?, !wait.is_first),
            };
            match popped {
                Some(Value::Raw(popped)) if waited && call.session.hung_up.get() => {
                    put_back(call, kind, Frame::new(&popped)).await;
                    Ok(None)
                }
                popped => Ok(popped),
            }
        };
        Wait::begin(call.session, timeout).retry(call, Value::NullArray, attempt).await
    }))
}

fn seconds(text: &[u8]) -> Outcome<Duration> {
    let seconds = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok()).filter(|it| !it.is_nan());
    match seconds {
        None => Err(Value::error("ERR timeout is not a float or out of range")),
        Some(seconds) if seconds < 0.0 => Err(Value::error("ERR timeout is negative")),
        Some(seconds) if seconds * 1000.0 > (i64::MAX / 2) as f64 => Err(Value::error("ERR timeout is out of range")),
        Some(seconds) => Ok(Duration::from_millis((seconds * 1000.0).ceil() as u64)),
    }
}

/// The reply, if any, and whether it had to be waited for.
async fn on_one_node(
    call: Call<'_>,
    wait: &Wait<'_>,
    node: usize,
    timeout_at: usize,
) -> Outcome<(Option<Value>, bool)> {
    if wait.is_first {
        // In a transaction the command does not block, so a queue that has work needs no dedicated link. A node
        // that is out of memory refuses transactions, and is asked plainly below.
        match call.send(node, call.db(), &transaction(&[call.request.bytes().to_vec()]), 2).await {
            Ok(replies) => {
                if let Some(reply) = replies.frame().item(0).filter(|reply| !reply.is_null()) {
                    return Ok((Some(reply.into()), false));
                }
            }
            Err(error) if error.is_error("OOM") => {}
            Err(error) => return Err(error),
        }
    }
    let command = |millis: u128| {
        // The last digit keeps a server that truncates from reading 0.001 as no timeout at all.
        let seconds = if millis == 0 { "0".into() } else { format!("{}.{:03}1", millis / 1000, millis % 1000) };
        let mut args: Vec<_> = call.request.args().collect();
        args[timeout_at] = seconds.as_bytes();
        request(&args)
    };
    Ok((wait.on_node(call, node, command).await?.map(Value::from), true))
}

/// Tries each key in turn without blocking.
async fn poll(call: Call<'_>, kind: Block) -> Outcome<Option<Value>> {
    let pop = &call.arg(0)[1..];
    let element = match kind {
        Block::Blmpop | Block::Bzmpop => return multi_pop(call, pop).await,
        Block::Blmove => moves::across_nodes(call, Move::Lmove).await?,
        Block::Brpoplpush => moves::across_nodes(call, Move::Rpoplpush).await?,
        Block::Blpop | Block::Brpop | Block::Bzpopmin | Block::Bzpopmax => {
            for key in call.keys() {
                let reply = call.ask(call.locate(key), &[pop, key]).await?;
                let popped = reply.frame();
                let values: Vec<_> = if popped.bytes().is_some() { vec![popped] } else { popped.items().collect() };
                if !values.is_empty() {
                    let reply = Value::array([key.into()].into_iter().chain(values.into_iter().map(Value::from)));
                    return Ok(Some(crate::resp::Reply::of(&reply, call.protocol()).into()));
                }
            }
            Value::Null
        }
    };
    Ok(Some(element).filter(|element| *element != Value::Null))
}

async fn multi_pop(call: Call<'_>, command: &[u8]) -> Outcome<Option<Value>> {
    for key in call.keys() {
        let args: Vec<_> = [command, b"1", key].into_iter().chain(call.request.args().skip(after_keys(call))).collect();
        let reply = call.ask(call.locate(key), &args).await?;
        if !reply.frame().is_null() {
            return Ok(Some(reply.into()));
        }
    }
    Ok(None)
}

fn after_keys(call: Call) -> usize {
    call.spec.keys(call.request).last().map_or(0, |index| index + 1)
}

/// Undoes a pop that came just as its client left. A move needs no undoing: its element is in the destination.
async fn put_back(call: Call<'_>, kind: Block, popped: Frame<'_>) {
    let Some(key) = popped.item(0).and_then(|key| key.bytes()) else { return };
    let several = || popped.item(1).into_iter().flat_map(|values| values.items());
    let (command, values): (&[&[u8]], Vec<Frame>) = match kind {
        Block::Blpop => (&[b"LPUSH", key], popped.items().skip(1).collect()),
        Block::Brpop => (&[b"RPUSH", key], popped.items().skip(1).collect()),
        Block::Blmpop if is_option(call.request, after_keys(call), "LEFT") => (&[b"LPUSH", key], several().collect()),
        Block::Blmpop => (&[b"RPUSH", key], several().collect()),
        Block::Bzpopmin | Block::Bzpopmax => (&[b"ZADD", key, b"NX"], popped.items().skip(1).collect()),
        Block::Bzmpop => (&[b"ZADD", key, b"NX"], several().flat_map(|pair| pair.items()).collect()),
        Block::Blmove | Block::Brpoplpush => return,
    };
    // Backwards, elements return to their places, and each score comes before its member.
    let args: Vec<_> = command.iter().copied().chain(values.iter().rev().filter_map(Frame::bytes)).collect();
    if call.ask(call.locate(key), &args).await.is_err() {
        tracing::warn!(key = %key.escape_ascii(), "an element that was popped for a client that had left is lost");
    }
}
