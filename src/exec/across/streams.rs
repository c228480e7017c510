//! XREAD and XREADGROUP, which may block and may name streams on several nodes.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use crate::blocking::Wait;
use crate::command::{Command, Flags, StreamRead};
use crate::error::{Result, Usage};
use crate::exec::attempts::Attempts;
use crate::exec::nodes::Nodes;
use crate::plan::Spread;
use crate::resp::requests::request;
use crate::resp::{OwnedRequest, Protocol, Value};

/// An ID above any real one, yet not the one that Redis uses for `>`.
const BEYOND_ALL: &[u8] = b"18446744073709551615-0";

/// A read without its BLOCK.
struct Read {
    /// All before the keys, from the name to STREAMS.
    head: Vec<Vec<u8>>,
    /// Each key with its ID.
    streams: Vec<(Vec<u8>, Vec<u8>)>,
}

pub async fn read(command: Command<'_>, nodes: &Nodes) -> Result {
    Ok(Read::of(command)?.across_nodes(command, nodes, true).await?.unwrap_or(Value::NullArray))
}

pub async fn block(command: Command<'_>, nodes: &Nodes, timeout: Duration, attempts: &Attempts) -> Result {
    let mut read = Read::of(command)?;
    let attempt = async |nodes: &Nodes, wait: &Wait<'_>| {
        read.pin_ends(command, nodes).await?;
        let Some(node) = Spread::of_command(nodes.routes.ring(), command).node() else {
            return read.across_nodes(command, nodes, wait.is_first.get()).await;
        };
        if wait.is_first.get() {
            let reply = nodes.ask(node, &read.args(&read.streams)).await?;
            if !reply.frame().is_null() {
                return Ok(Some(reply.into()));
            }
        }
        let blocking = |millis: u128| {
            let (mut args, millis) = (read.args(&read.streams), millis.to_string());
            let streams = read.head.len() - 1;
            args.splice(streams..streams, [b"BLOCK", millis.as_bytes()]);
            request(&args)
        };
        Ok(attempts.on_node(nodes, node, wait, blocking).await?.map(Value::from))
    };
    attempts.repeat(command, nodes, timeout, Value::NullArray, attempt).await
}

impl Read {
    fn of(command: Command) -> Result<Self> {
        const MAX_BLOCKS: usize = 4;
        let mut args: Vec<_> = command.request.args().map(<[u8]>::to_vec).collect();
        for _ in 0..=MAX_BLOCKS {
            let Some(layout) = StreamRead::parse(OwnedRequest::new(&args).view()) else { break };
            if let Some(at) = layout.block {
                args.drain(at - 1..=at);
                continue;
            }
            let ids = args.split_off(layout.first_key + layout.streams);
            let keys = args.split_off(layout.first_key);
            return Ok(Self { head: args, streams: keys.into_iter().zip(ids).collect() });
        }
        Err(Usage::Syntax.into())
    }

    fn args<'a>(&'a self, streams: &'a [(Vec<u8>, Vec<u8>)]) -> Vec<&'a [u8]> {
        let (keys, ids) = (streams.iter().map(|(key, _)| key), streams.iter().map(|(_, id)| id));
        self.head.iter().chain(keys).chain(ids).map(Vec::as_slice).collect()
    }

    /// Replaces each `$` by the last ID, so that an entry added between two attempts is not missed.
    async fn pin_ends(&mut self, command: Command<'_>, nodes: &Nodes) -> Result<()> {
        let open: Vec<_> = self.streams.iter_mut().filter(|(_, id)| id == b"$" && !consumes(command)).collect();
        let last = |key: &[u8]| nodes.ask(nodes.locate(key), &[b"XREVRANGE", key, b"+", b"-", b"COUNT", b"1"]);
        let replies = try_join_all(open.iter().map(|(key, _)| last(key))).await?;
        for ((_, id), reply) in open.into_iter().zip(replies) {
            *id = reply.frame().item(0).and_then(|entry| entry.item(0)?.bytes()).unwrap_or(b"0-0").to_vec();
        }
        Ok(())
    }

    async fn across_nodes(&self, command: Command<'_>, nodes: &Nodes, validate: bool) -> Result<Option<Value>> {
        let ask =
            |stream: &(Vec<u8>, Vec<u8>)| nodes.ask(nodes.locate(&stream.0), &self.args(std::slice::from_ref(stream)));
        // Redis checks every stream before it consumes from any. Reading an empty stretch of history makes that check.
        if validate && consumes(command) {
            let harmless =
                |(key, id): &(Vec<u8>, Vec<u8>)| (key.clone(), if is_readable(id) { BEYOND_ALL } else { id }.to_vec());
            try_join_all(self.streams.iter().map(|stream| ask(&harmless(stream)))).await?;
        }
        let (mut found, mut failure) = (Vec::new(), None);
        for reply in join_all(self.streams.iter().map(ask)).await {
            match reply {
                Ok(reply) => found.extend(reply.frame().items().map(Value::from)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        // Entries that have been consumed must reach the client, whatever became of the other streams.
        if let Some(error) = failure.filter(|_| found.is_empty() || !consumes(command)) {
            return Err(error);
        }
        Ok((!found.is_empty()).then(|| match nodes.protocol {
            Protocol::Resp2 => Value::Array(found),
            Protocol::Resp3 => {
                let mut flat = found.into_iter();
                Value::Map(std::iter::from_fn(|| flat.next().zip(flat.next())).collect())
            }
        }))
    }
}

/// Whether XREADGROUP takes the ID. Reading by it would consume, or count as a delivery.
fn is_readable(id: &[u8]) -> bool {
    let is_number = |part: &[u8]| str::from_utf8(part).is_ok_and(|part| part.parse::<u64>().is_ok());
    id == b">" || id.splitn(2, |&byte| byte == b'-').all(is_number)
}

fn consumes(command: Command) -> bool {
    command.spec.flags.has(Flags::WRITE)
}
