//! The node that keys are read from.

use super::pipeline::Pipeline;
use crate::migrate::connection::{Connection, ConnectionFactory};
use crate::migrate::error::Error;
use crate::migrate::features::Features;
use crate::migrate::key::Key;
use crate::resp::{Frame, OwnedRequest, Reply};
use crate::topology::Node;

/// Why the copy of a key ended early.
#[derive(Debug)]
pub enum Stop {
    /// The key is no longer what the copy began with, so that has to start again.
    Changed,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Source {
    pipeline: Pipeline,
    pub features: Features,
}

impl Source {
    pub async fn open(connections: &ConnectionFactory, node: &Node) -> Result<Self, Error> {
        let mut connection = connections.open(node).await?;
        Ok(Self { features: Features::of(&mut connection).await?, pipeline: Pipeline::new(connection) })
    }

    pub fn name(&self) -> &str {
        self.pipeline.name()
    }

    pub fn connection(&mut self) -> &mut Connection {
        self.pipeline.connection()
    }

    pub async fn read<const N: usize>(&self, key: &Key, requests: [OwnedRequest; N]) -> Result<[Reply; N], Stop> {
        let mut replies = self.read_all(key, requests.into(), 0).await?.into_iter();
        Ok(std::array::from_fn(|_| replies.next().unwrap_or_default()))
    }

    /// Runs requests about `key`, of which the node has to work on about `bytes`.
    pub async fn read_all(&self, key: &Key, requests: Vec<OwnedRequest>, bytes: u64) -> Result<Vec<Reply>, Stop> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let commands = command_names(&requests);
        let replies = self.pipeline.send(key.db, requests, bytes).await?;
        for (command, reply) in commands.iter().zip(&replies) {
            match reply.frame().error() {
                Some(_) if is_missing(reply.frame()) => return Err(Stop::Changed),
                Some(error) => return Err(Error::of_reply(self.name(), command, error).copying(key).into()),
                None => {}
            }
        }
        Ok(replies)
    }

    /// A part of a reply to `command` that every server has.
    pub fn expect<T>(&self, command: &'static str, part: Option<T>) -> Result<T, Error> {
        part.ok_or_else(|| Error::BadReply { node: self.name().into(), command })
    }
}

pub fn command_names(requests: &[OwnedRequest]) -> Vec<String> {
    requests.iter().map(|request| String::from_utf8_lossy(request.view().arg(0)).into_owned()).collect()
}

/// Whether a reply says that the key, or a stream's group, is not there as the command expected it.
pub fn is_missing(reply: Frame) -> bool {
    ["WRONGTYPE", "NOGROUP", "ERR no such key", "ERR The XGROUP subcommand requires the key"]
        .iter()
        .any(|start| reply.is_error(start))
}

/// The strings of an array.
pub fn strings(array: Frame<'_>) -> Vec<&[u8]> {
    array.items().filter_map(|item| item.bytes()).collect()
}
