//! The names of the keys that change on a node, whoever changes them, as client tracking reports them.
//!
//! It misses what consumer groups do, a stream's settings, and a `BITFIELD` whose every write overflows, which still
//! creates or lengthens its key. `monitor` sees those.

use std::collections::BTreeSet;

use crate::backend::{History, NodeInfo};
use crate::migrate::connection::{Connection, ConnectionFactory};
use crate::migrate::error::{Disturbance, Error};
use crate::migrate::history;
use crate::resp::Protocol;
use crate::topology::Node;

pub struct Tracker {
    connection: Connection,
    first: History,
    latest: NodeInfo,
    /// All that have had keys. An invalidation does not name its database, so it stands for each of these.
    databases: BTreeSet<u32>,
}

impl Tracker {
    pub async fn start(connections: &ConnectionFactory, node: &Node) -> Result<Self, Error> {
        let mut connection = connections.open_as(node, Protocol::Resp3).await?;
        connection.call("CLIENT TRACKING", &[b"ON", b"BCAST"]).await?;
        let latest = connection.info().await?;
        Ok(Self {
            connection,
            first: latest.history.clone(),
            databases: latest.databases.keys().copied().collect(),
            latest,
        })
    }

    /// Tells `changed` of every write that was acknowledged before the call.
    pub async fn poll(&mut self, changed: impl FnMut(&[u8])) -> Result<(), Error> {
        self.refresh().await?;
        self.report(changed)
    }

    /// The first half of a poll. With `io-threads` a write's reply often overtakes its invalidation, but a reply on this
    /// very link cannot. So the `INFO` that is needed anyway also serves as the ping that flushes them out.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        self.latest = self.connection.info().await?;
        self.databases.extend(self.latest.databases.keys());
        history::undisturbed(self.connection.name(), &self.first, &self.latest)
    }

    /// The second half.
    pub fn report(&mut self, mut changed: impl FnMut(&[u8])) -> Result<(), Error> {
        for names in self.connection.take_pushes().iter().filter_map(|push| push.frame().item(1)) {
            if names.is_null() {
                return Err(Error::Disturbed(self.connection.name().into(), Disturbance::Flushed));
            }
            names.items().filter_map(|name| name.bytes()).for_each(&mut changed);
        }
        Ok(())
    }

    pub fn databases(&self) -> &BTreeSet<u32> {
        &self.databases
    }

    /// As of the last poll.
    pub fn info(&self) -> &NodeInfo {
        &self.latest
    }
}
