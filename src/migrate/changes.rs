//! The moving keys of one source that have changed since they were copied, whoever changed them.

use std::collections::{BTreeSet, HashSet};

use super::plan::{Fate, Plan};
use super::vitals::Vitals;
use super::wire::{Dial, Fault, Wire};
use crate::resp::Protocol;
use crate::topology::Node;

/// What a name costs in the set, beyond its bytes.
pub const ENTRY_OVERHEAD: usize = 64;

/// Past this many bytes, the backlog is worked off even though the first pass is not over.
const BACKLOG_HIGH: usize = 4 << 20;
const BACKLOG_LIMIT: usize = 256 << 20;

pub struct ChangedKeys {
    wire: Wire,
    first: Vitals,
    latest: Vitals,
    /// All that have had keys. An invalidation does not name its database, so it stands for each of these.
    databases: BTreeSet<u32>,
    changed: HashSet<Vec<u8>>,
    bytes: usize,
}

/// Opens a link that is told the name of every key that changes.
pub async fn listen(dial: &Dial, node: &Node) -> Result<Wire, Fault> {
    let mut wire = dial.open_as(node, Protocol::Resp3).await?;
    wire.call("CLIENT TRACKING", &[b"ON", b"BCAST"]).await?;
    Ok(wire)
}

impl ChangedKeys {
    pub async fn start(dial: &Dial, node: &Node) -> Result<Self, Fault> {
        let mut wire = listen(dial, node).await?;
        let first = Vitals::read(&mut wire).await?;
        let databases = first.databases.keys().copied().collect();
        Ok(Self { wire, latest: first.clone(), first, databases, changed: HashSet::new(), bytes: 0 })
    }

    /// Learns of every write that was acknowledged before the call.
    ///
    /// With `io-threads` a write's reply often overtakes its invalidation, but a reply on this very link cannot. So the
    /// `INFO` that is needed anyway also serves as the ping that flushes them out.
    pub async fn poll(&mut self, plan: &Plan) -> Result<(), Fault> {
        self.latest = Vitals::read(&mut self.wire).await?;
        let pushes = self.wire.take_pushes();
        let node = self.wire.name();
        self.latest.undisturbed_since(&self.first.history, node)?;
        self.databases.extend(self.latest.databases.keys());
        for names in pushes.iter().filter_map(|push| push.frame().item(1)) {
            if names.is_null() {
                return Err(Fault::Disturbed(format!("node {node} was flushed")));
            }
            for name in names.items().filter_map(|name| name.bytes()) {
                let moves = |&db: &u32| matches!(plan.fate(node, db, name), Fate::Leaves(_));
                if !self.changed.contains(name) && self.databases.iter().any(moves) {
                    self.bytes += name.len() + ENTRY_OVERHEAD;
                    self.changed.insert(name.into());
                }
            }
        }
        if self.bytes > BACKLOG_LIMIT {
            return Err(Fault::Disturbed(format!("keys change on node {node} faster than they can be copied")));
        }
        Ok(())
    }

    pub fn take(&mut self) -> HashSet<Vec<u8>> {
        self.bytes = 0;
        std::mem::take(&mut self.changed)
    }

    pub fn backlog(&self) -> usize {
        self.changed.len()
    }

    pub fn is_behind(&self) -> bool {
        self.bytes > BACKLOG_HIGH
    }

    pub fn databases(&self) -> &BTreeSet<u32> {
        &self.databases
    }

    /// As of the last poll.
    pub fn vitals(&self) -> &Vitals {
        &self.latest
    }
}
