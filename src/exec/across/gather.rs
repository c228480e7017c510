//! Reads over several nodes: one node runs the real command on scratch copies of the keys that it lacks.
//!
//! The copies are made, used and deleted in one transaction, so nobody else ever sees them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use crate::command::{Command, restore_ttl};
use crate::error::{Error, Result, Unsplittable};
use crate::exec::nodes::Nodes;
use crate::own_keys;
use crate::plan::sort::substitute;
use crate::resp::requests::{request, transaction};
use crate::resp::{Frame, RequestLimits};

/// In milliseconds.
const SCRATCH_TTL: i64 = 60_000;
/// What a key that is looked up costs: so many copies of its name in the commands that fetch it, and so many bytes more.
const LOOKUP_COPIES: usize = 4;
const LOOKUP_OVERHEAD: usize = 256;

pub async fn gather(command: Command<'_>, nodes: &Nodes, limits: RequestLimits) -> Result {
    let keys = command.spec.keys(command.request);
    let stored = keys.clone().find(|&index| command.spec.writes_key(command.request, index));
    let node = nodes.locate(command.arg(stored.or(keys.clone().next()).unwrap_or_default()));
    let remote: Vec<_> = keys.filter(|&index| nodes.locate(command.arg(index)) != node).collect();
    let mut scratch = Scratch::new(node, false, limits);
    scratch.fetch(command, nodes, remote.iter().map(|&index| command.arg(index))).await?;
    scratch.run(command, nodes, &remote).await
}

pub async fn copy(command: Command<'_>, nodes: &Nodes, to_db: u32, limits: RequestLimits) -> Result {
    let mut scratch = Scratch::new(nodes.routes.ring().locate(to_db, command.arg(2)), true, limits);
    scratch.fetch(command, nodes, [command.arg(1)].into_iter()).await?;
    scratch.run(command, nodes, &[1]).await
}

pub async fn sort(command: Command<'_>, nodes: &Nodes, mut renamed: Vec<usize>, limits: RequestLimits) -> Result {
    let (key, source) = (command.arg(1), nodes.locate(command.arg(1)));
    let mut scratch = Scratch::new(command.keys().last().map_or(source, |stored| nodes.locate(stored)), false, limits);
    let mut reads = Scratch::reads(key).to_vec();
    if !renamed.is_empty() {
        reads.push(request(&[command.arg(0), key, b"BY", b"nosort"]));
    }
    let reply = nodes.ask_atomically(source, &reads).await?;
    let mut replies = reply.frame().items();
    if let (Some(dump), Some(ttl)) = (replies.next(), replies.next()) {
        scratch.add(command, nodes, source, key, dump, ttl)?;
    }
    let elements = replies.flat_map(|elements| elements.items()).filter_map(|element| element.bytes());
    let looked_up = |element| renamed.iter().filter_map(move |&index| substitute(command.arg(index), element));
    let (mut keys, mut size) = (Vec::new(), 0);
    for key in elements.flat_map(looked_up) {
        size += LOOKUP_COPIES * key.len() + LOOKUP_OVERHEAD;
        // The UNLINK of the copies has three arguments more.
        if size > limits.size || keys.len() + 3 >= limits.arguments {
            return Err(too_large(command));
        }
        keys.push(key);
    }
    scratch.fetch(command, nodes, keys.iter().map(Vec::as_slice).filter(|other| *other != key)).await?;
    renamed.push(1);
    scratch.run(command, nodes, &renamed).await
}

/// Copies of keys, on their way to the node that will run a command.
pub struct Scratch {
    node: usize,
    limits: RequestLimits,
    /// Goes in front of each copy's name. It has no character that means something in a SORT pattern.
    prefix: Vec<u8>,
    keep_ttl: bool,
    restores: Vec<Vec<u8>>,
    names: Vec<Vec<u8>>,
    /// Some copy comes from another kind of server, whose format this node may refuse.
    foreign: bool,
}

impl Scratch {
    pub fn new(node: usize, keep_ttl: bool, limits: RequestLimits) -> Self {
        let prefix = [own_keys::PREFIX, format!("scratch:{:032x}:", fastrand::u128(..)).as_bytes()].concat();
        Self { node, limits, prefix, keep_ttl, restores: Vec::new(), names: Vec::new(), foreign: false }
    }

    /// Reads the keys, those of each node at one instant.
    pub async fn fetch<'k>(
        &mut self,
        command: Command<'_>,
        nodes: &Nodes,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<()> {
        let mut by_node = BTreeMap::<usize, BTreeSet<&[u8]>>::new();
        for key in keys {
            by_node.entry(nodes.locate(key)).or_default().insert(key);
        }
        let read = |(node, keys): (&usize, &BTreeSet<&[u8]>)| {
            nodes.ask_atomically(*node, &keys.iter().flat_map(|key| Self::reads(key)).collect::<Vec<_>>())
        };
        let replies = try_join_all(by_node.iter().map(read)).await?;
        for ((node, keys), reply) in by_node.iter().zip(&replies) {
            for (key, (dump, ttl)) in keys.iter().zip(reply.frame().pairs()) {
                self.add(command, nodes, *node, key, dump, ttl)?;
            }
        }
        Ok(())
    }

    /// The commands whose replies [`Self::add`] takes.
    pub fn reads(key: &[u8]) -> [Vec<u8>; 2] {
        [request(&[b"DUMP", key]), request(&[b"PTTL", key])]
    }

    pub fn add(
        &mut self,
        command: Command,
        nodes: &Nodes,
        source: usize,
        key: &[u8],
        dump: Frame,
        ttl: Frame,
    ) -> Result<()> {
        let Some(dump) = dump.bytes() else { return Ok(()) };
        if dump.len() > self.limits.bulk {
            return Err(too_large(command));
        }
        let product =
            |node: usize| nodes.routes.nodes[node].upstream.facts().map(|it| (it.server.clone(), it.version.clone()));
        self.foreign |= product(source) != product(self.node);
        let ttl = if self.keep_ttl { ttl.int().and_then(restore_ttl).unwrap_or(0) } else { SCRATCH_TTL };
        let name = [&self.prefix, key].concat();
        self.restores.push(request(&[b"RESTORE", &name, ttl.to_string().as_bytes(), dump, b"REPLACE"]));
        self.names.push(name);
        Ok(())
    }

    /// Runs the client's command, with the arguments at `renamed` pointing at the copies.
    pub async fn run(self, command: Command<'_>, nodes: &Nodes, renamed: &[usize]) -> Result {
        let mut args: Vec<_> = command.request.args().map(<[u8]>::to_vec).collect();
        renamed.iter().for_each(|&index| args[index] = [&self.prefix, command.arg(index)].concat());
        let real = request(&args.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let names = self.names.iter().map(Vec::as_slice);
        let unlink = request(&[&b"UNLINK"[..], &self.prefix].into_iter().chain(names).collect::<Vec<_>>());
        let (copies, limits, mut commands) = (self.restores.len(), self.limits, self.restores);
        commands.extend([unlink, real]);
        if commands.iter().map(Vec::len).sum::<usize>() > limits.size || args.iter().any(|arg| arg.len() > limits.bulk)
        {
            return Err(too_large(command));
        }
        // A transaction goes on after a failed RESTORE, and would store a result that lacks an input.
        if self.foreign {
            nodes.ask_atomically(self.node, &commands[..=copies]).await?;
        }
        commands.swap(copies, copies + 1);
        let replies = nodes.send(self.node, command.db, &transaction(&commands), commands.len() + 1).await?;
        let mut replies = replies.frame().items().enumerate();
        Ok(replies.find(|(index, reply)| *index == copies || reply.error().is_some()).map(|(_, reply)| reply).into())
    }
}

pub fn too_large(command: Command) -> Error {
    Error::CrossNode { command: command.spec.name, why: Unsplittable::TooLarge }
}
