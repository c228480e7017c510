//! Reads over several nodes: one node runs the real command on scratch copies of the keys that it lacks.
//!
//! The copies are made, used and deleted in one transaction, so nobody else ever sees them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use super::placing::{self, Spread};
use super::{SYNTAX, database};
use crate::command::{is_option, restore_ttl};
use crate::own_keys;
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::{Call, request, transaction};
use crate::resp::{Frame, Value};

/// In milliseconds.
const SCRATCH_TTL: i64 = 60_000;

pub fn serve(call: Call) -> Outcome<Action> {
    Ok(match placing::place(call)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async |call| {
            let keys = call.spec.keys(call.request);
            let stored = keys.clone().find(|&index| call.spec.writes_key(call.request, index));
            let node = call.locate(call.arg(stored.or(keys.clone().next()).unwrap_or_default()));
            let remote: Vec<_> = keys.filter(|&index| call.locate(call.arg(index)) != node).collect();
            let mut scratch = Scratch::new(node, false);
            scratch.fetch(call, remote.iter().map(|&index| call.arg(index))).await?;
            scratch.run(call, &remote).await
        }),
    })
}

/// `COPY source destination [DB db] [REPLACE]`
pub fn copy(call: Call) -> Outcome<Action> {
    let (mut db, mut index) = (call.db(), 3);
    while index < call.request.len() {
        if is_option(call.request, index, "DB") && index + 1 < call.request.len() {
            index += 1;
            db = database(call, index)?;
        } else if !is_option(call.request, index, "REPLACE") {
            return Err(Value::error(SYNTAX));
        }
        index += 1;
    }
    let ring = call.routes.ring();
    let spread = Spread::of(call, [call.token(call.arg(1)), ring.token(db, call.arg(2))].into_iter());
    let target = ring.locate(db, call.arg(2));
    Ok(match placing::judge(call, spread, true)? {
        Some(node) => Action::Forward(node),
        None => call.in_steps(async move |call| {
            let mut scratch = Scratch::new(target, true);
            scratch.fetch(call, [call.arg(1)].into_iter()).await?;
            scratch.run(call, &[1]).await
        }),
    })
}

/// Copies of keys, on their way to the node that will run a command.
pub struct Scratch {
    node: usize,
    /// Goes in front of each copy's name. It has no character that means something in a SORT pattern.
    prefix: Vec<u8>,
    keep_ttl: bool,
    restores: Vec<Vec<u8>>,
    names: Vec<Vec<u8>>,
    /// Some copy comes from another kind of server, whose format this node may refuse.
    foreign: bool,
}

impl Scratch {
    pub fn new(node: usize, keep_ttl: bool) -> Self {
        let prefix = [own_keys::PREFIX, format!("scratch:{:032x}:", fastrand::u128(..)).as_bytes()].concat();
        Self { node, prefix, keep_ttl, restores: Vec::new(), names: Vec::new(), foreign: false }
    }

    /// Reads the keys, those of each node at one instant.
    pub async fn fetch<'k>(&mut self, call: Call<'_>, keys: impl Iterator<Item = &'k [u8]>) -> Outcome<()> {
        let mut by_node = BTreeMap::<usize, BTreeSet<&[u8]>>::new();
        for key in keys {
            by_node.entry(call.locate(key)).or_default().insert(key);
        }
        let read = |(node, keys): (&usize, &BTreeSet<&[u8]>)| {
            call.ask_atomically(*node, &keys.iter().flat_map(|key| Self::reads(key)).collect::<Vec<_>>())
        };
        let replies = try_join_all(by_node.iter().map(read)).await?;
        for ((node, keys), reply) in by_node.iter().zip(&replies) {
            for (key, (dump, ttl)) in keys.iter().zip(reply.frame().pairs()) {
                self.add(call, *node, key, dump, ttl)?;
            }
        }
        Ok(())
    }

    /// The commands whose replies [`Self::add`] takes.
    pub fn reads(key: &[u8]) -> [Vec<u8>; 2] {
        [request(&[b"DUMP", key]), request(&[b"PTTL", key])]
    }

    pub fn add(&mut self, call: Call, source: usize, key: &[u8], dump: Frame, ttl: Frame) -> Outcome<()> {
        let Some(dump) = dump.bytes() else { return Ok(()) };
        if dump.len() > call.worker().settings().request_limits.bulk {
            return Err(too_large(call));
        }
        let product =
            |node: usize| call.routes.nodes[node].upstream.facts().map(|it| (it.server.clone(), it.version.clone()));
        self.foreign |= product(source) != product(self.node);
        let ttl = if self.keep_ttl { ttl.int().and_then(restore_ttl).unwrap_or(0) } else { SCRATCH_TTL };
        let name = [&self.prefix, key].concat();
        self.restores.push(request(&[b"RESTORE", &name, ttl.to_string().as_bytes(), dump, b"REPLACE"]));
        self.names.push(name);
        Ok(())
    }

    /// Runs the client's command, with the arguments at `renamed` pointing at the copies.
    pub async fn run(self, call: Call<'_>, renamed: &[usize]) -> Outcome {
        let mut args: Vec<_> = call.request.args().map(<[u8]>::to_vec).collect();
        renamed.iter().for_each(|&index| args[index] = [&self.prefix, call.arg(index)].concat());
        let command = request(&args.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let names = self.names.iter().map(Vec::as_slice);
        let unlink = request(&[&b"UNLINK"[..], &self.prefix].into_iter().chain(names).collect::<Vec<_>>());
        let (copies, mut commands) = (self.restores.len(), self.restores);
        commands.extend([unlink, command]);
        let limits = call.worker().settings().request_limits;
        if commands.iter().map(Vec::len).sum::<usize>() > limits.size || args.iter().any(|arg| arg.len() > limits.bulk)
        {
            return Err(too_large(call));
        }
        // A transaction goes on after a failed RESTORE, and would store a result that lacks an input.
        if self.foreign {
            call.ask_atomically(self.node, &commands[..=copies]).await?;
        }
        commands.swap(copies, copies + 1);
        let replies = call.send(self.node, call.db(), &transaction(&commands), commands.len() + 1).await?;
        let mut replies = replies.frame().items().enumerate();
        Ok(replies.find(|(index, reply)| *index == copies || reply.error().is_some()).map(|(_, reply)| reply).into())
    }
}

pub fn too_large(call: Call) -> Value {
    placing::cross_slot(call, "they are too large to copy in one request")
}
