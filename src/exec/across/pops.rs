//! Taking from the first list or sorted set that has something: LMPOP, BLPOP, BZPOPMIN and their like.

use super::moves;
use super::reader::{Reader, Staged};
use crate::command::{Block, Command, Move, Serve, is_option};
use crate::error::{Error, Result};
use crate::resp::{Frame, Value};

/// The reply is nil if there is nothing to take.
///
/// A client that has been waiting gives the keys whose turn it has. As on Redis, one of another type does not end its wait.
pub async fn stage(reader: &Reader<'_>, waited_for: Option<&[&[u8]]>) -> Result<Staged> {
    let command = reader.command;
    let keys = waited_for.map_or_else(|| command.keys().collect(), <[_]>::to_vec);
    let kind = if let Serve::Block(kind) = command.spec.serve { Some(kind) } else { None };
    let (name, wanted) =
        (&command.arg(0)[usize::from(kind.is_some())..], if command.spec.name.contains('z') { "zset" } else { "list" });
    if let Some(kind @ (Block::Blmove | Block::Brpoplpush)) = kind {
        if waited_for.is_some() && reader.types([command.arg(1)].into_iter()).await?[0] != wanted {
            return Ok(Staged::done(Value::Null));
        }
        return moves::stage(reader, if kind == Block::Blmove { Move::Lmove } else { Move::Rpoplpush }).await;
    }
    let types = reader.types(keys.iter().copied()).await?;
    let found = keys.iter().zip(&types).find(|(_, kind)| *kind == wanted || (waited_for.is_none() && *kind != "none"));
    let is_multi_pop = matches!(kind, None | Some(Block::Blmpop | Block::Bzmpop));
    // With nothing to take, a node must still judge the options.
    let Some(&key) = found.map(|(key, _)| key).or(keys.first().filter(|_| is_multi_pop && waited_for.is_none())) else {
        return Ok(Staged::done(Value::NullArray));
    };
    let staged = if is_multi_pop {
        let args: Vec<_> =
            [name, b"1", key].into_iter().chain(command.request.args().skip(after_keys(command))).collect();
        let finish = |replies: &[Frame]| Ok(if replies[0].is_null() { Value::NullArray } else { replies[0].into() });
        Staged::new(vec![reader.write(reader.locate(key), &args)], finish)
    } else {
        let named = Value::from(key);
        Staged::new(vec![reader.write(reader.locate(key), &[name, key])], |replies| with_key(named, replies[0]))
    };
    Ok(Staged { may_force: true, ..staged })
}

/// The command that undoes a pop which came just as its client left. A move needs none: its element has arrived.
pub fn put_back<'a>(command: Command, kind: Block, popped: Frame<'a>) -> Option<Vec<&'a [u8]>> {
    let key = popped.item(0)?.bytes()?;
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
        Block::Blmove | Block::Brpoplpush => return None,
    };
    // Backwards, elements return to their places, and each score comes before its member.
    Some(push.iter().copied().chain(values.iter().rev().filter_map(Frame::bytes)).collect())
}

/// The reply to `LPOP` or `ZPOPMIN` as that to its blocking form.
fn with_key(key: Value, popped: Frame) -> Result {
    Error::of_reply(popped).map_or(Ok(()), Err)?;
    let values: Vec<_> = if popped.bytes().is_some() { vec![popped] } else { popped.items().collect() };
    Ok(if values.is_empty() {
        Value::NullArray
    } else {
        Value::array([key].into_iter().chain(values.into_iter().map(Value::from)))
    })
}

fn after_keys(command: Command) -> usize {
    command.spec.keys(command.request).last().map_or(0, |index| index + 1)
}
