//! XREAD and XREADGROUP over streams on several nodes.

use futures_util::future::join_all;

use super::reader::{Reader, Staged, first_error};
use crate::command::{Command, Flags, StreamRead};
use crate::error::{Result, Usage};
use crate::resp::requests::request;
use crate::resp::{Frame, OwnedRequest, Protocol, Reply, Value};

/// An ID above any real one, yet not the one that Redis uses for `>`.
const BEYOND_ALL: &[u8] = b"18446744073709551615-0";

/// A read without its BLOCK.
pub struct Read {
    /// All before the keys, from the name to STREAMS.
    pub head: Vec<Vec<u8>>,
    /// Each key with its ID.
    pub streams: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Read {
    pub fn of(command: Command) -> Result<Self> {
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

    pub fn args<'a>(&'a self, streams: &'a [(Vec<u8>, Vec<u8>)]) -> Vec<&'a [u8]> {
        let (keys, ids) = (streams.iter().map(|(key, _)| key), streams.iter().map(|(_, id)| id));
        self.head.iter().chain(keys).chain(ids).map(Vec::as_slice).collect()
    }

    /// The reply is nil if there is nothing to read. A client that has been waiting gives the keys whose turn it has.
    pub async fn stage(&self, reader: &Reader<'_>, waited_for: Option<&[&[u8]]>) -> Result<Staged> {
        let streams =
            || self.streams.iter().filter(|(key, _)| waited_for.is_none_or(|keys| keys.contains(&key.as_slice())));
        let (protocol, consumes) = (reader.protocol(), reader.command.spec.flags.has(Flags::WRITE));
        // Redis checks every stream before it consumes from any. Reading an empty stretch of history makes that check.
        let look = async |(key, id): &(Vec<u8>, Vec<u8>)| {
            let stream = [(key.clone(), if consumes && is_readable(id) { BEYOND_ALL } else { id }.to_vec())];
            match reader.ask_on(reader.locate(key), reader.command.db, request(&self.args(&stream))).await {
                // As on Redis, a key of another type does not end a plain reader's wait.
                Err(error) if error.node_said("WRONGTYPE") && waited_for.is_some() && !consumes => Ok(Reply::default()),
                reply => reply,
            }
        };
        // The first stream's error counts, whichever node answers first.
        let looks = join_all(streams().map(look)).await.into_iter().collect::<Result<Vec<_>>>()?;
        if !consumes {
            return Ok(Staged::done(merge(&Vec::from_iter(looks.iter().map(Reply::frame)), protocol)));
        }
        let sends =
            streams().map(|stream| reader.write(reader.locate(&stream.0), &self.args(std::slice::from_ref(stream))));
        // Entries that have been consumed must reach the client, whatever became of the other streams.
        let finish = move |replies: &[Frame]| match (merge(replies, protocol), first_error(replies)) {
            (Value::NullArray, Some(error)) => Err(error),
            (found, _) => Ok(found),
        };
        Ok(Staged { may_force: true, ..Staged::new(sends.collect(), finish) })
    }
}

fn merge(replies: &[Frame], protocol: Protocol) -> Value {
    let found = Vec::from_iter(replies.iter().flat_map(Frame::items).map(Value::from));
    match protocol {
        _ if found.is_empty() => Value::NullArray,
        Protocol::Resp2 => Value::Array(found),
        Protocol::Resp3 => {
            let mut flat = found.into_iter();
            Value::Map(std::iter::from_fn(|| flat.next().zip(flat.next())).collect())
        }
    }
}

/// Whether XREADGROUP takes the ID. Reading by it would consume, or count as a delivery.
fn is_readable(id: &[u8]) -> bool {
    let is_number = |part: &[u8]| str::from_utf8(part).is_ok_and(|part| part.parse::<u64>().is_ok());
    id == b">" || id.splitn(2, |&byte| byte == b'-').all(is_number)
}
