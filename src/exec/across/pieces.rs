//! Reads that combine large sorted sets, made a few members at a time.
//!
//! A node counts a request against its `maxmemory`, so a large copy would make a full cache evict. What becomes of a
//! member does not depend on the others, so the node can be given the real command for one small piece after another.

use futures_util::future::try_join_all;

use super::inputs::{CHUNK, Input, delete, strings};
use super::reader::Reader;
use crate::command::is_option;
use crate::error::Result;
use crate::resp::{Frame, Protocol, Value};

/// `keys` are the indexes of the command's inputs. No member outside `pivot` can be in the result.
pub async fn combine(
    reader: &Reader<'_>,
    keys: &[usize],
    inputs: &[Input<'_>],
    pivot: Option<&Input<'_>>,
    node: usize,
) -> Result {
    let (command, whole) = (reader.command, inputs.iter().filter(|input| pivot.is_none_or(|it| it.key == input.key)));
    let contents = try_join_all(whole.map(|input| input.members(reader))).await?;
    let mut members = Vec::from_iter(contents.iter().flat_map(|content| strings(content.frame())));
    members.sort_unstable();
    members.dedup();

    let last = |word| (keys.len() + 2..command.request.len()).rfind(|&index| is_option(command.request, index, word));
    let limit =
        last("LIMIT").and_then(|index| command.request.int(index + 1)).filter(|limit| *limit > 0).unwrap_or(i64::MAX);
    let counts = command.spec.name.ends_with("card");
    let names = Vec::from_iter(keys.iter().map(|&index| reader.scratch(command.arg(index))));
    let mut args = Vec::from_iter(command.request.args());
    args.splice(2..2 + keys.len(), names.iter().map(Vec::as_slice).chain((!counts).then_some(&b"WITHSCORES"[..])));

    let (mut replies, mut count) = (Vec::new(), 0);
    for piece in members.chunks(CHUNK) {
        let mut sends = Vec::from_iter(
            try_join_all(inputs.iter().map(|it| it.copy_of(reader, node, piece))).await?.into_iter().flatten(),
        );
        let real = sends.len();
        sends.push(reader.aside(node, &args));
        sends.extend(delete(reader, node, inputs.iter().map(|input| input.key)));
        replies.push(reader.run_on_scratch(&sends).await?.swap_remove(real));
        count += replies.last().filter(|_| counts).and_then(|reply| reply.frame().int()).unwrap_or_default();
        if count >= limit {
            break;
        }
    }
    if counts {
        return Ok(count.min(limit).into());
    }
    let is_nested = reader.nodes.protocol == Protocol::Resp3;
    let items = replies.iter().flat_map(|reply| reply.frame().items());
    let flat: Vec<Frame> = if is_nested { items.flat_map(|pair| pair.items()).collect() } else { items.collect() };
    let score = |pair: &[Frame]| pair[1].text().and_then(|score| score.parse::<f64>().ok()).unwrap_or_default();
    // The members are in order already, and those with one score must stay so.
    let mut pairs = Vec::from_iter(flat.chunks_exact(2).map(|pair| (score(pair) + 0.0, pair)));
    pairs.sort_by(|one, other| one.0.total_cmp(&other.0));
    let pairs = pairs.into_iter().map(|(_, pair)| pair.iter().copied());
    Ok(match last("WITHSCORES") {
        Some(_) if is_nested => Value::array(pairs.map(Value::array)),
        Some(_) => Value::array(pairs.flatten()),
        None => Value::array(pairs.flat_map(|pair| pair.take(1))),
    })
}
