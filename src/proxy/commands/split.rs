//! Commands that treat each of their keys alone, and so can be cut up by node: MGET, MSET, DEL and their like.

use smallvec::{SmallVec, smallvec};

use super::{placing, wrong_arity};
use crate::command::{Split, is_option};
use crate::own_keys;
use crate::proxy::action::{Action, Outcome, Part, PerPart, Plan, partly_done};
use crate::proxy::call::Call;
use crate::resp::{Frame, Value, write};
use crate::ring::LANES;

/// A command's keys, sorted by node.
struct Shares {
    /// Each node with the number of its keys.
    nodes: PerPart<(usize, usize)>,
    /// For each key in the command's order, its node's place in `nodes`.
    order: SmallVec<[u32; 32]>,
}

impl Shares {
    fn of(call: Call) -> Self {
        let mut keys = call.keys();
        let mut shares = Self { nodes: PerPart::new(), order: SmallVec::with_capacity(keys.len()) };
        let mut places: PerPart<_> = smallvec![None; call.routes.nodes.len()];
        while let count @ 1.. = keys.len().min(LANES) {
            let several: [_; LANES] = std::array::from_fn(|_| keys.next().unwrap_or_default());
            for &node in &call.routes.ring().locate_several(call.db(), &several[..count])[..count] {
                let place = *places[node].get_or_insert_with(|| {
                    shares.nodes.push((node, 0));
                    shares.nodes.len() as u32 - 1
                });
                shares.nodes[place as usize].1 += 1;
                shares.order.push(place);
            }
        }
        shares
    }

    /// For each node, `name` with that node's keys, each of which brings `width` arguments.
    fn parts(&self, call: Call, name: &[u8], width: usize) -> Vec<Part> {
        self.framed(call, width, |bytes, keys| {
            write::array(bytes, 1 + keys * width);
            write::bulk(bytes, name);
        })
    }

    /// The same where `head`, given a node's number of keys, writes what comes before them.
    fn framed(&self, call: Call, width: usize, head: impl Fn(&mut Vec<u8>, usize)) -> Vec<Part> {
        let start = |&(node, keys): &(usize, usize)| {
            let mut bytes = Vec::with_capacity(32 + call.request.bytes().len() * keys / self.order.len());
            head(&mut bytes, keys);
            Part::new(node, bytes)
        };
        let mut parts: Vec<_> = self.nodes.iter().map(start).collect();
        for (index, &place) in call.spec.keys(call.request).zip(&self.order) {
            parts[place as usize].requests.extend_from_slice(call.request.wire(index, width));
        }
        parts
    }
}

pub fn serve(call: Call, split: Split) -> Outcome<Action> {
    if call.request.len() == 2 && split != Split::Mset {
        return Ok(Action::Forward(call.locate(call.arg(1))));
    }
    if split == Split::Mset && call.request.len().is_multiple_of(2) {
        return Err(wrong_arity(call));
    }
    let shares = Shares::of(call);
    if let [(node, _)] = shares.nodes[..] {
        let token = call.token(call.arg(1));
        if call.keys().any(|key| call.token(key) != token) {
            placing::note(call, false);
        }
        return Ok(Action::Forward(node));
    }
    placing::note(call, true);
    let parts = shares.parts(call, call.arg(0), if split == Split::Mset { 2 } else { 1 });
    Ok(Action::Scatter(match split {
        Split::Mget => Plan::new(call, parts, move |replies| interleave(&shares.order, replies)),
        Split::Mset => Plan::new(call, parts, |_| Value::OK),
        Split::Sum => Plan::new(call, parts, |replies| sum(replies).into()),
    }))
}

pub fn sum(replies: &[Frame]) -> i64 {
    replies.iter().filter_map(Frame::int).fold(0, i64::saturating_add)
}

fn interleave(order: &[u32], replies: &[Frame]) -> Value {
    let mut merged = Vec::with_capacity(replies.iter().map(|reply| reply.raw().len()).sum::<usize>() + 16);
    let mut values: PerPart<_> = replies.iter().map(Frame::items).collect();
    write::array(&mut merged, order.len());
    for &place in order {
        let Some(value) = values[place as usize].next() else {
            return Value::error("ERR a node's reply to MGET is too short");
        };
        merged.extend_from_slice(value.raw());
    }
    Value::Raw(merged)
}

pub fn msetnx(call: Call) -> Outcome<Action> {
    if call.request.len().is_multiple_of(2) {
        return Err(wrong_arity(call));
    }
    Ok(match placing::place(call)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async |call| {
            let shares = Shares::of(call);
            set_if(call, &shares, Some(0), shares.parts(call, call.arg(0), 2)).await
        }),
    })
}

/// `MSETEX numkeys key value ... [NX | XX] [expiry]`
pub fn msetex(call: Call) -> Outcome<Action> {
    Ok(match placing::place(call)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async |call| {
            let (shares, count) = (Shares::of(call), call.keys().len());
            let options = 2 + 2 * count..call.request.len();
            if call.request.int(1) != Some(count as i64) || options.start > options.end {
                return Action::Forward(call.routes.any_node()).run(call).await;
            }
            let has = |word| options.clone().any(|index| is_option(call.request, index, word));
            let existing = if has("NX") { Some(0) } else { has("XX").then_some(count as i64) };
            let mut parts = shares.framed(call, 2, |bytes, keys| {
                write::array(bytes, 2 + 2 * keys + options.len());
                write::bulk(bytes, call.arg(0));
                write::bulk(bytes, keys.to_string().as_bytes());
            });
            let tail = call.request.wire(options.start, options.len());
            parts.iter_mut().for_each(|part| part.requests.extend_from_slice(tail));
            let reply = set_if(call, &shares, existing, parts).await?;
            if existing.is_some() && reply == Value::Int(0) {
                // No node may have seen the options. One judges them on a key that never exists, with XX for NX.
                let is_nx = |index| is_option(call.request, index, "NX") && !has("XX");
                let options = options.clone().map(|index| if is_nx(index) { b"XX" } else { call.arg(index) });
                let trial: Vec<_> = [call.arg(0), b"1", own_keys::PREFIX, b""].into_iter().chain(options).collect();
                call.ask(call.locate(call.arg(2)), &trial).await?;
            }
            Ok(reply)
        }),
    })
}

/// Runs `parts`, each of which checks its own keys again, if exactly `existing` of all the keys exist.
async fn set_if(call: Call<'_>, shares: &Shares, existing: Option<i64>, parts: Vec<Part>) -> Outcome {
    if let Some(existing) = existing {
        let count = Plan::checked(call, shares.parts(call, b"EXISTS", 1), false, |replies| sum(replies).into());
        match count.run(call).await? {
            Value::Int(count) if count == existing => {}
            Value::Int(_) => return Ok(0.into()),
            error => return Err(error),
        }
    }
    let names: Vec<_> = parts.iter().map(|part| call.routes.nodes[part.node].upstream.name().clone()).collect();
    let merge = move |replies: &[Frame]| match replies.iter().position(|reply| reply.int() != Some(1)) {
        None => 1.into(),
        Some(_) if sum(replies) == 0 => 0.into(),
        Some(loser) => partly_done(&names[loser], b"another client changed one of its keys first"),
    };
    Plan::new(call, parts, merge).run(call).await
}
