//! Commands that combine keys of several nodes.
//!
//! One node runs the real command: the destination's, or else the one with the most input. The inputs that it lacks
//! are brought to it, and for an intersection or a difference only the members that can matter.

use std::collections::HashSet;

use futures_util::future::try_join_all;

use super::inputs::{CHUNK, Input, delete, fill, scores_first, strings};
use super::pieces;
use super::reader::{Reader, Staged};
use crate::error::{Error, Result, Usage};
use crate::resp::Value;

pub async fn stage(reader: &Reader<'_>) -> Result<Staged> {
    let (command, name) = (reader.command, reader.command.spec.name);
    let (stored, read): (Vec<_>, Vec<_>) =
        command.spec.keys(command.request).partition(|&index| command.spec.writes_key(command.request, index));
    if let (&[stored], &[read], true) = (&stored[..], &read[..], name.starts_with("geo") || name == "zrangestore") {
        return select(reader, read, stored).await;
    }
    let mut seen = HashSet::new();
    let keys = Vec::from_iter(read.iter().map(|&index| command.arg(index)).filter(|key| seen.insert(*key)));
    let inputs = Input::measure(reader, &keys).await?;
    let takes_sets = ["sinter", "sunion", "sdiff"].iter().any(|start| name.starts_with(start));
    if takes_sets && inputs.iter().any(|input| input.kind != "set" && input.kind != "none") {
        return Err(Error::WrongType);
    }
    if name == "lcs" && inputs.iter().all(|input| input.kind == "string") {
        check_lcs(reader).await?;
    }
    // No member outside this input can be in the result.
    let pivot = match &name[1..] {
        rest if rest.starts_with("inter") => inputs.iter().min_by_key(|input| input.size),
        rest if rest.starts_with("diff") => inputs.first(),
        _ => None,
    };
    if matches!(name, "sunion" | "sinter" | "sdiff") {
        let subtracts_itself = read[1..].iter().any(|&index| command.arg(index) == command.arg(1));
        return combine_sets(reader, &inputs, pivot, name == "sdiff" && subtracts_itself).await.map(Staged::done);
    }

    let load = |node: usize| inputs.iter().filter(|input| input.node == node).map(|input| input.size).sum::<u64>();
    let busiest = || {
        inputs.iter().map(|input| input.node).collect::<HashSet<_>>().into_iter().max_by_key(|&node| (load(node), node))
    };
    let home = stored.first().map(|&index| reader.locate(command.arg(index))).or_else(busiest).unwrap_or_default();
    let remote = || inputs.iter().filter(|input| input.node != home);
    let copied = remote().map(|input| input.size.min(pivot.map_or(u64::MAX, |pivot| pivot.size))).sum::<u64>();
    let is_set_read = matches!(name, "zunion" | "zinter" | "zdiff" | "zintercard")
        && inputs.iter().all(|it| it.is_collection() || it.kind == "none")
        || name == "sintercard" && inputs.iter().all(|input| input.kind == "set");
    if is_set_read && copied > CHUNK as u64 {
        return pieces::combine(reader, &read, &inputs, pivot, home).await.map(Staged::done);
    }
    let members = match pivot.filter(|pivot| remote().any(|input| input.size > pivot.size)) {
        Some(pivot) => Some(pivot.members(reader).await?),
        None => None,
    };
    let candidates = members.as_ref().map(|members| strings(members.frame()));
    let copies = try_join_all(remote().map(|input| input.copy(reader, home, candidates.as_deref()))).await?;
    let mut sends = Vec::from_iter(copies.into_iter().flatten());
    let (real, renamed) =
        (sends.len(), Vec::from_iter(read.into_iter().filter(|&index| reader.locate(command.arg(index)) != home)));
    sends.push(reader.on_copies(home, &renamed, !stored.is_empty())?);
    sends.extend(delete(reader, home, remote().map(|input| input.key)));
    Ok(Staged { may_force: stored.is_empty(), ..Staged::replying_as(sends, real) })
}

/// A node refuses two long strings, so the one that has to travel is a few kilobytes at most.
async fn check_lcs(reader: &Reader<'_>) -> Result<()> {
    let side = async |index| Ok::<_, Error>(reader.ask(&[b"STRLEN", reader.command.arg(index)]).await?.frame().int());
    let sides = try_join_all([1, 2].map(side)).await?;
    let table = sides.into_iter().flatten().fold(4, |size: i64, length| size.saturating_mul(length + 1));
    if table > reader.limits.bulk as i64 { Err(Usage::LcsTooLarge.into()) } else { Ok(()) }
}

/// The plain reads of sets need no node to write anything at all.
async fn combine_sets(reader: &Reader<'_>, inputs: &[Input<'_>], pivot: Option<&Input<'_>>, is_empty: bool) -> Result {
    let whole = inputs.iter().filter(|input| pivot.is_none_or(|pivot| pivot.key == input.key) && !is_empty);
    let contents = try_join_all(whole.map(|input| input.members(reader))).await?;
    let mut members = Vec::from_iter(contents.iter().flat_map(|content| strings(content.frame())));
    let Some(pivot) = pivot else {
        let mut seen = foldhash::HashSet::default();
        return Ok(Value::Set(members.into_iter().filter(|member| seen.insert(*member)).map(Value::from).collect()));
    };
    let keeps_common = reader.command.spec.name == "sinter";
    for other in inputs.iter().filter(|input| input.key != pivot.key) {
        if other.size > members.len() as u64 {
            let mut found = other.probe(reader, &members).await?.into_iter();
            members.retain(|_| found.next().flatten().is_some() == keeps_common);
        } else {
            let content = other.members(reader).await?;
            let others: foldhash::HashSet<_> = strings(content.frame()).into_iter().collect();
            members.retain(|member| others.contains(member) == keeps_common);
        }
    }
    Ok(Value::Set(members.into_iter().map(Value::from).collect()))
}

/// A command that stores some members of one sorted set runs where that set is, and only its result travels.
async fn select(reader: &Reader<'_>, read: usize, stored: usize) -> Result<Staged> {
    let (destination, source) = (reader.command.arg(stored), reader.locate(reader.command.arg(read)));
    let (scratch, home) = (reader.scratch(destination), reader.locate(destination));
    let fetch = reader.aside(source, &[b"ZRANGE", &scratch, b"0", b"-1", b"WITHSCORES"]);
    let replies = reader
        .run_on_scratch(&[
            reader.on_copies(source, &[stored], false)?,
            fetch,
            reader.aside(source, &[b"DEL", &scratch]),
        ])
        .await?;
    let mut sends = fill(reader, home, b"ZADD", &scratch, &scores_first(replies[1].frame()));
    sends.extend([
        reader.write(home, &[b"ZRANGESTORE", destination, &scratch, b"0", b"-1"]),
        reader.aside(home, &[b"DEL", &scratch]),
    ]);
    Ok(Staged::answering(sends, replies[0].clone()))
}
