//! What the protocol needs of the world, and which nodes vote on what.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::net::unix_time;
use crate::own_keys;
use crate::recipes::script::Script;
use crate::resp::{Reply, write};
use crate::topology::Topology;

pub const MIN_VOTERS: usize = 3;
const MAX_VOTERS: usize = 5;

/// The nodes of one topology, by their indexes in it.
pub trait Voters {
    type Error;

    fn topology(&self) -> &Topology;

    /// As [`crate::backend::Upstream::incarnation`].
    fn incarnation(&self, node: usize) -> u64;

    /// Sends a request to database 0. An error reply is an `Err`. Most votes are not waited for, so dropping the future
    /// must not take the request back.
    fn call(&self, node: usize, request: Vec<u8>) -> impl Future<Output = Result<Reply, Self::Error>>;

    /// Has a recovery run soon.
    fn request_recovery(&self);

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        tokio::time::sleep(duration)
    }

    /// Unix time in microseconds. Ballots and terms start from it, so that they rise even if every node has forgotten.
    fn now(&self) -> i64 {
        unix_time().as_micros() as i64
    }
}

/// How many votes decide, in a fleet of so many nodes.
pub fn majority(nodes: usize) -> usize {
    nodes.min(MAX_VOTERS) / 2 + 1
}

/// A lock's field in the nodes' hashes. No other field starts with a digit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockName(pub Vec<u8>);

impl LockName {
    pub fn new(db: u32, key: &[u8]) -> Self {
        Self([format!("{db}:").as_bytes(), key].concat())
    }

    pub fn voters(&self, topology: &Topology) -> Vec<usize> {
        let mut parts = self.0.splitn(2, |&byte| byte == b':');
        let db = parts.next().and_then(|db| str::from_utf8(db).ok()?.parse().ok()).unwrap_or_default();
        let ring = topology.ring();
        ring.successors(ring.token(db, parts.next().unwrap_or_default())).take(MAX_VOTERS).collect()
    }
}

/// Who a node must be for its memory to count. With its name, since a server can leave and come back under another.
pub fn process(voters: &impl Voters, node: usize) -> String {
    format!("{:x} {}", voters.incarnation(node), voters.topology().nodes()[node].name)
}

pub fn eval<'a>(script: &'a Script, arguments: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut request = Vec::new();
    let head = ["EVAL", &script.body, "1", own_keys::QUORUM].map(str::as_bytes);
    write::request(&mut request, head.into_iter().chain(arguments));
    request
}

/// `None` if `work` takes longer than `limit`.
pub async fn within<T>(voters: &impl Voters, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), pin!(voters.sleep(limit))).await {
        Either::Left((done, _)) => Some(done),
        Either::Right(_) => None,
    }
}
