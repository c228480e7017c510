//! A node that copies are written to.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::pipeline::{Pipeline, request};
use super::source::{command_names, is_missing};
use crate::backend::Eviction;
use crate::migrate::connection::{Connection, ConnectionFactory};
use crate::migrate::error::Error;
use crate::migrate::features::Features;
use crate::migrate::key::Key;
use crate::resp::{Frame, OwnedRequest, Reply};
use crate::topology::Node;

/// Redis's default `proto-max-bulk-len`, for a node that does not tell.
const USUAL_BULK_LIMIT: u64 = 512 << 20;

/// A payload is compressed, and far smaller than what the node has to build from it.
const RESTORE_EFFORT: u64 = 8;

pub struct NodeTarget {
    pipeline: Pipeline,
    features: Features,
    /// It may evict a copy that is half made.
    pub evicts_any_key: bool,
    /// It only says whether it could take a key: nothing is written but dumps, which are deleted at once.
    pub is_rehearsal: bool,
    bulk_limit: u64,
    /// Until it rejects a payload of the source.
    reads_dumps: AtomicBool,
    /// The keys whose replies [`Self::settle`] has yet to read, and the size of their payloads.
    unsettled: Vec<Key>,
    unsettled_bytes: u64,
}

impl NodeTarget {
    pub async fn open(connections: &ConnectionFactory, node: &Node) -> Result<Self, Error> {
        let mut connection = connections.open(node).await?;
        let number = |setting: Option<String>| setting.and_then(|text| text.parse::<u64>().ok());
        let bulk = number(connection.config("proto-max-bulk-len").await?).unwrap_or(USUAL_BULK_LIMIT);
        Ok(Self {
            bulk_limit: bulk.min(number(connection.config("client-query-buffer-limit").await?).unwrap_or(bulk)),
            features: Features::of(&mut connection).await?,
            evicts_any_key: connection.info().await?.eviction == Eviction::AnyKey,
            is_rehearsal: false,
            pipeline: Pipeline::new(connection),
            reads_dumps: true.into(),
            unsettled: Vec::new(),
            unsettled_bytes: 0,
        })
    }

    pub fn name(&self) -> &str {
        self.pipeline.name()
    }

    pub fn connection(&mut self) -> &mut Connection {
        self.pipeline.connection()
    }

    pub fn reads_dumps(&self) -> bool {
        self.reads_dumps.load(Relaxed)
    }

    /// Runs commands that build the copy of `key`.
    pub async fn write(&self, key: &Key, requests: Vec<OwnedRequest>) -> Result<(), Error> {
        let mut fitted = Vec::with_capacity(requests.len());
        for request in requests {
            request.view().args().try_for_each(|argument| self.check_size(key, argument))?;
            let unsupported = |what| Error::Unsupported { key: key.clone(), what, node: self.name().into() };
            fitted.extend(self.features.fit(request).map_err(unsupported)?);
        }
        if fitted.is_empty() || self.is_rehearsal {
            return Ok(());
        }
        let commands = command_names(&fitted);
        for (command, reply) in commands.iter().zip(self.pipeline.send(key.db, fitted, 0).await?) {
            // The copy's length shows at its end whether it was evicted on the way.
            if !(self.evicts_any_key && is_missing(reply.frame())) {
                self.accept(key, command, reply.frame())?;
            }
        }
        Ok(())
    }

    /// Runs a RESTORE, and says whether the node can read its payload.
    pub async fn restore(&self, key: &Key, restore: OwnedRequest) -> Result<bool, Error> {
        let (name, payload) = (restore.view().arg(1), restore.view().arg(3));
        self.check_size(key, payload)?;
        let (effort, undo) = (payload.len() as u64 * RESTORE_EFFORT, request("UNLINK", name, &[]));
        let requests = [restore].into_iter().chain(self.is_rehearsal.then_some(undo)).collect();
        let replies = self.pipeline.send(key.db, requests, effort).await?;
        replies.first().map_or(Ok(false), |reply| self.restored(key, reply.frame()))
    }

    /// Runs a command that reads the copy of `key`.
    pub async fn read(&self, key: &Key, request: OwnedRequest) -> Result<Reply, Error> {
        let command = String::from_utf8_lossy(request.view().arg(0)).into_owned();
        let reply = self.pipeline.send(key.db, vec![request], 0).await?.pop().unwrap_or_default();
        self.accept(key, &command, reply.frame()).map(|()| reply)
    }

    /// Queues the copy of a small key, given as its TTL and payload, or else its deletion. After [`Self::flush`] the
    /// target works on these while the source works on the next, and nothing else may be sent before [`Self::settle`].
    pub async fn queue(&mut self, key: Key, dump: Option<(i64, &[u8])>) -> Result<(), Error> {
        dump.map_or(Ok(()), |(_, payload)| self.check_size(&key, payload))?;
        let connection = self.pipeline.connection();
        if self.unsettled.is_empty() {
            connection.select(key.db).await?;
        }
        match dump {
            Some((ttl, payload)) => {
                connection.queue([
                    b"RESTORE",
                    &*key.name,
                    itoa::Buffer::new().format(ttl).as_bytes(),
                    payload,
                    b"REPLACE",
                ]);
                self.unsettled_bytes += payload.len() as u64;
            }
            None => connection.queue([b"UNLINK", &*key.name]),
        }
        self.unsettled.push(key);
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        if self.unsettled.is_empty() { Ok(()) } else { self.connection().flush().await }
    }

    /// Waits for all that was queued. Returns the keys whose payloads the target cannot read.
    pub async fn settle(&mut self) -> Result<Vec<Key>, Error> {
        let (bytes, mut rejected) = (std::mem::take(&mut self.unsettled_bytes), Vec::new());
        for key in std::mem::take(&mut self.unsettled) {
            self.connection().allow_for(bytes * RESTORE_EFFORT);
            let reply = self.connection().read_any().await?;
            if !self.restored(&key, reply.frame())? {
                rejected.push(key);
            }
        }
        Ok(rejected)
    }

    fn restored(&self, key: &Key, reply: Frame) -> Result<bool, Error> {
        if reply.is_error("ERR DUMP payload") || reply.is_error("ERR Bad data format") {
            self.reads_dumps.store(false, Relaxed);
            return Ok(false);
        }
        self.accept(key, "RESTORE", reply).map(|()| true)
    }

    fn accept(&self, key: &Key, command: &str, reply: Frame) -> Result<(), Error> {
        match reply.error() {
            Some(_) if reply.is_error("ERR string exceeds maximum") => Err(self.too_big(key)),
            Some(error) => Err(Error::of_reply(self.name(), command, error).copying(key)),
            None => Ok(()),
        }
    }

    /// The node would hang up rather than answer, which would look like a reason to try again.
    fn check_size(&self, key: &Key, argument: &[u8]) -> Result<(), Error> {
        if argument.len() as u64 > self.bulk_limit { Err(self.too_big(key)) } else { Ok(()) }
    }

    fn too_big(&self, key: &Key) -> Error {
        Error::TooBigForTarget { key: key.clone(), node: self.name().into() }
    }
}
