//! MSETNX and MSETEX.

use futures_util::future::try_join_all;

use super::reader::{Reader, Staged};
use crate::command::is_option;
use crate::error::Result;
use crate::exec::send::Send;
use crate::own_keys;
use crate::plan::{Part, Shares};
use crate::resp::requests::request;
use crate::resp::write;

pub async fn msetnx(reader: &Reader<'_>) -> Result<Staged> {
    let shares = Shares::of(reader.command, &reader.nodes.routes.topology);
    if count_existing(reader, &shares).await? > 0 {
        return Ok(Staged::done(0));
    }
    Ok(Staged::answering(sends(reader, shares.parts(reader.command, b"MSET", 2)), 1))
}

/// `MSETEX numkeys key value ... [NX | XX] [expiry]`
pub async fn msetex(reader: &Reader<'_>) -> Result<Staged> {
    let (command, first) = (reader.command, reader.locate(reader.command.arg(2)));
    let (shares, count) = (Shares::of(command, &reader.nodes.routes.topology), command.keys().len());
    let options = 2 + 2 * count..command.request.len();
    if command.request.int(1) != Some(count as i64) || options.start > options.end {
        return Ok(Staged::done(reader.ask_on(first, command.db, command.request.bytes().to_vec()).await?));
    }
    let is = |index, word| is_option(command.request, index, word);
    let has = |word| options.clone().any(|index| is(index, word));
    if has("NX") || has("XX") {
        // One node judges the options on a key that never exists, with XX for NX.
        let judged =
            options.clone().map(|index| if is(index, "NX") && !has("XX") { b"XX" } else { command.arg(index) });
        let trial: Vec<_> = [command.arg(0), b"1", own_keys::PREFIX, b""].into_iter().chain(judged).collect();
        reader.ask_on(first, command.db, request(&trial)).await?;
        if count_existing(reader, &shares).await? != if has("NX") { 0 } else { count as i64 } {
            return Ok(Staged::done(0));
        }
    }
    // The condition must not be judged again: a key may expire before its part is applied.
    let expiry = Vec::from_iter(options.filter(|&index| !is(index, "NX") && !is(index, "XX")));
    let mut parts = shares.framed(command, 2, |bytes, keys| {
        write::array(bytes, 2 + 2 * keys + expiry.len());
        write::bulk(bytes, command.arg(0));
        write::bulk(bytes, keys.to_string().as_bytes());
    });
    parts
        .iter_mut()
        .for_each(|part| expiry.iter().for_each(|&index| write::bulk(&mut part.requests, command.arg(index))));
    Ok(Staged::answering(sends(reader, parts), 1))
}

async fn count_existing(reader: &Reader<'_>, shares: &Shares) -> Result<i64> {
    let parts = shares.parts(reader.command, b"EXISTS", 1).into_iter();
    let counts = try_join_all(parts.map(|part| reader.ask_on(part.node, reader.command.db, part.requests))).await?;
    Ok(counts.iter().filter_map(|count| count.frame().int()).sum())
}

fn sends(reader: &Reader, parts: Vec<Part>) -> Vec<Send> {
    parts
        .into_iter()
        .map(|part| Send::of(reader.command, reader.nodes.routes.nodes[part.node].id, part.requests))
        .collect()
}
