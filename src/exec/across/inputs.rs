//! A command's inputs: how large each is, and copying one, or only the part of it that matters, to another node.
//!
//! Copies go by each type's own commands, so they work between any servers.

use futures_util::future::try_join_all;

use super::reader::Reader;
use crate::error::Result;
use crate::exec::send::Send;
use crate::resp::{Frame, Reply};

/// The arguments of one command that the proxy makes up, few enough for a script to pass on. An even number.
pub const CHUNK: usize = 2000;

pub struct Input<'a> {
    pub key: &'a [u8],
    pub node: usize,
    pub kind: String,
    /// In members, or for a string in members' worth of bytes.
    pub size: u64,
}

impl<'a> Input<'a> {
    pub async fn measure(reader: &Reader<'_>, keys: &[&'a [u8]]) -> Result<Vec<Self>> {
        let measure = async |(&key, kind): (&&'a [u8], String)| {
            let (command, unit): (&[u8], _) = match kind.as_str() {
                "set" => (b"SCARD", 1),
                "zset" => (b"ZCARD", 1),
                "string" => (b"STRLEN", 64),
                _ => return Ok(Self { key, node: reader.locate(key), kind, size: 0 }),
            };
            let size = reader.ask(&[command, key]).await?.frame().int().unwrap_or_default() as u64;
            Ok(Self { key, node: reader.locate(key), kind, size: size.div_ceil(unit) })
        };
        try_join_all(keys.iter().zip(reader.types(keys.iter().copied()).await?).map(measure)).await
    }

    pub fn is_collection(&self) -> bool {
        self.kind == "set" || self.kind == "zset"
    }

    /// The members of a set or a sorted set, and nothing for any other key.
    pub async fn members(&self, reader: &Reader<'_>) -> Result<Reply> {
        match self.kind.as_str() {
            "set" => reader.ask(&[b"SMEMBERS", self.key]).await,
            "zset" => reader.ask(&[b"ZRANGE", self.key, b"0", b"-1"]).await,
            _ => Ok(Reply::default()),
        }
    }

    /// For each candidate, `None` if it is no member, and else its score, which in a set is empty.
    pub async fn probe(&self, reader: &Reader<'_>, candidates: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let (is_set, mut scores) = (self.kind == "set", Vec::with_capacity(candidates.len()));
        let name: &[u8] = if is_set { b"SMISMEMBER" } else { b"ZMSCORE" };
        let ask = async |chunk: &[&[u8]]| reader.ask(&[&[name, self.key], chunk].concat()).await;
        for reply in try_join_all(candidates.chunks(CHUNK).map(ask)).await? {
            let score = |item: Frame| {
                if is_set { (item.int() == Some(1)).then(Vec::new) } else { item.bytes().map(<[u8]>::to_vec) }
            };
            scores.extend(reply.frame().items().map(score));
        }
        Ok(scores)
    }

    /// The commands that make a scratch copy on `node` of those members of a collection that are among `candidates`.
    pub async fn copy_of(&self, reader: &Reader<'_>, node: usize, candidates: &[&[u8]]) -> Result<Vec<Send>> {
        let (is_set, scores) = (self.kind == "set", self.probe(reader, candidates).await?);
        let found = candidates.iter().zip(&scores).filter_map(|(member, score)| Some([score.as_deref()?, member]));
        let values = Vec::from_iter(found.flat_map(|pair| pair.into_iter().skip(is_set.into())));
        Ok(fill(reader, node, if is_set { b"SADD" } else { b"ZADD" }, &reader.scratch(self.key), &values))
    }

    /// The same for any key. With `candidates`, a collection's copy may lack its other members.
    pub async fn copy(&self, reader: &Reader<'_>, node: usize, candidates: Option<&[&[u8]]>) -> Result<Vec<Send>> {
        if let Some(few) = candidates.filter(|it| self.is_collection() && self.size > it.len() as u64) {
            return self.copy_of(reader, node, few).await;
        }
        let scratch = reader.scratch(self.key);
        let (read, add): (&[&[u8]], &[u8]) = match self.kind.as_str() {
            "none" => return Ok(Vec::new()),
            "string" => (&[b"GET", self.key], b"SET"),
            "set" => (&[b"SMEMBERS", self.key], b"SADD"),
            "zset" => (&[b"ZRANGE", self.key, b"0", b"-1", b"WITHSCORES"], b"ZADD"),
            // No command here takes it, so any other wrong type gets the same error.
            _ => return Ok(vec![reader.aside(node, &[b"HSET", &scratch, b"", b""])]),
        };
        let content = reader.ask(read).await?;
        let values = if add == b"ZADD" { scores_first(content.frame()) } else { strings(content.frame()) };
        Ok(fill(reader, node, add, &scratch, &values))
    }
}

/// The strings in a reply, which RESP3 may have put in pairs.
pub fn strings(reply: Frame<'_>) -> Vec<&[u8]> {
    let pairs =
        reply.items().flat_map(|item| item.bytes().into_iter().chain(item.items().filter_map(|inner| inner.bytes())));
    reply.bytes().into_iter().chain(pairs).collect()
}

/// A reply `WITHSCORES` as the arguments of `ZADD`.
pub fn scores_first(reply: Frame<'_>) -> Vec<&[u8]> {
    let mut values = strings(reply);
    values.chunks_exact_mut(2).for_each(|pair| pair.swap(0, 1));
    values
}

/// `name key values...`, in as many commands as it takes.
pub fn fill(reader: &Reader, node: usize, name: &[u8], key: &[u8], values: &[&[u8]]) -> Vec<Send> {
    values.chunks(CHUNK).map(|chunk| reader.aside(node, &[&[name, key], chunk].concat())).collect()
}

/// Deletes scratch copies at once, since memory that is freed in the background could make the node evict.
pub fn delete<'k>(reader: &Reader, node: usize, keys: impl Iterator<Item = &'k [u8]>) -> Vec<Send> {
    let names = Vec::from_iter(keys.map(|key| reader.scratch(key)));
    fill(reader, node, b"DEL", &reader.scratch(b""), &Vec::from_iter(names.iter().map(Vec::as_slice)))
}
