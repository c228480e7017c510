//! What has changed on one source since it was copied, from all the ways of finding out.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::big::{BigKeys, Sight};
use super::monitor::{Monitor, Write};
use super::touched::ENTRY_OVERHEAD;
use super::tracker::Tracker;
use crate::backend::NodeInfo;
use crate::migrate::connection::ConnectionFactory;
use crate::migrate::error::{Disturbance, Error};
use crate::migrate::key::Key;
use crate::migrate::plan::Plan;
use crate::topology::Node;

/// Past this many bytes, the backlog is worked off even though the first pass is not over.
const BACKLOG_HIGH: usize = 4 << 20;
const MAX_BACKLOG: usize = 256 << 20;

/// For the names of the moving streams.
const MAX_STREAM_NAME_BYTES: usize = 256 << 20;

/// So few streams can all be compared in the hold, which spares the node MONITOR.
const FEW_STREAMS: usize = 64;

pub struct Changes<'a> {
    plan: &'a Plan,
    node: &'a Node,
    connections: &'a ConnectionFactory,
    tracker: Tracker,
    monitor: Option<Monitor>,
    pub sight: Sight,
    /// The source's counts of the commands that tracking misses, as far as they have been accounted for.
    stream_bookkeeping: u64,
    bitfields: u64,
    /// A key may have changed unseen, so the scan has to start again.
    pub needs_rescan: bool,
    names: Names,
    pub streams: Streams,
    pub big: BigKeys,
}

/// Of the keys that have changed. Each stands for a key in any database.
#[derive(Default)]
struct Names {
    set: HashSet<Vec<u8>>,
    bytes: usize,
}

/// The small streams that have been copied.
#[derive(Default)]
pub struct Streams {
    digests: HashMap<Key, u64>,
    bytes: usize,
    /// Those that a group may have changed.
    suspects: HashSet<Key>,
    all_are_suspect: bool,
}

impl<'a> Changes<'a> {
    pub async fn start(connections: &'a ConnectionFactory, plan: &'a Plan, node: &'a Node) -> Result<Self, Error> {
        let tracker = Tracker::start(connections, node).await?;
        let &NodeInfo { stream_bookkeeping, bitfields, .. } = tracker.info();
        let (monitor, sight, needs_rescan) = (None, Sight::NotYet, false);
        let (names, streams, big) = Default::default();
        Ok(Self {
            plan,
            node,
            connections,
            tracker,
            monitor,
            sight,
            stream_bookkeeping,
            bitfields,
            needs_rescan,
            names,
            streams,
            big,
        })
    }

    /// Learns of every write that was acknowledged before the call. `is_copied` says that every key has been copied once.
    pub async fn poll(&mut self, is_copied: bool) -> Result<(), Error> {
        let was_monitored = self.monitor.is_some();
        self.tracker.refresh().await?;
        if self.sight == Sight::NotYet && self.wants_monitor(is_copied) {
            self.monitor = Monitor::start(self.connections, self.node).await?;
            self.sight = if self.monitor.is_some() { Sight::Monitored } else { Sight::Forbidden };
            self.tracker.refresh().await?;
        }
        if !was_monitored {
            self.account_for_unseen_writes()?;
        }

        let (plan, node, databases) = (self.plan, &self.node.name, self.tracker.databases().clone());
        let Self { names, streams, big, .. } = self;
        let moves =
            |name: &[u8]| databases.iter().any(|&db| plan.destination(plan.fate(node, db, name), name).is_some());
        self.tracker.report(|name| {
            if !names.set.contains(name) && moves(name) {
                names.insert(name);
            }
            if !big.is_empty() {
                big.changed(name);
            }
        })?;
        if let Some(monitor) = &mut self.monitor {
            let written = |write: Write| {
                let (is_bitfield, is_bookkeeping) = (write.request.is(0, "bitfield"), is_bookkeeping(write));
                if is_bitfield && moves(write.key) {
                    names.insert(write.key);
                    big.changed(write.key);
                } else if is_bookkeeping {
                    streams.suspect(Key::new(write.db, write.key));
                }
                big.written(write, is_bookkeeping);
            };
            monitor.poll(written).await?;
        }
        if self.names.bytes > MAX_BACKLOG {
            return Err(Error::Disturbed(node.clone(), Disturbance::TooBusy));
        }
        if self.streams.bytes > MAX_STREAM_NAME_BYTES {
            return Err(Error::TooManyStreams(node.clone()));
        }
        Ok(())
    }

    /// Has a key of this name copied again.
    pub fn insert(&mut self, name: &[u8]) {
        self.names.insert(name);
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.names.set.contains(name)
    }

    pub fn take(&mut self) -> HashSet<Vec<u8>> {
        std::mem::take(&mut self.names).set
    }

    pub fn any_name(&self) -> Option<&[u8]> {
        self.names.set.iter().next().map(Vec::as_slice)
    }

    pub fn backlog(&self) -> usize {
        self.names.set.len() + self.streams.suspects.len() + self.big.backlog()
    }

    pub fn is_behind(&self) -> bool {
        self.names.bytes > BACKLOG_HIGH
    }

    pub fn databases(&self) -> &BTreeSet<u32> {
        self.tracker.databases()
    }

    /// False if no key of the database had a TTL at the last poll. One that has got one since will be reported.
    pub fn may_have_ttls(&self, db: u32) -> bool {
        !self.tracker.info().without_ttls.contains(&db)
    }

    fn wants_monitor(&self, is_copied: bool) -> bool {
        self.tracker.info().bitfields != self.bitfields
            || self.big.wants_monitor()
            || (is_copied && self.streams.digests.len() + self.big.streams() > FEW_STREAMS)
    }

    /// The counts say that such commands ran, but not on which keys.
    fn account_for_unseen_writes(&mut self) -> Result<(), Error> {
        let now = self.tracker.info();
        if std::mem::replace(&mut self.stream_bookkeeping, now.stream_bookkeeping) != now.stream_bookkeeping {
            self.streams.all_are_suspect = true;
            self.big.suspect_streams();
        }
        if std::mem::replace(&mut self.bitfields, now.bitfields) != now.bitfields {
            if self.sight == Sight::Monitored {
                self.needs_rescan = true;
                self.big.spoil_strings();
            } else if !self.plan.force {
                return Err(Error::UnseenBitfield(self.node.name.clone()));
            }
        }
        Ok(())
    }
}

fn is_bookkeeping(write: Write) -> bool {
    NodeInfo::is_stream_bookkeeping(&String::from_utf8_lossy(write.request.arg(0)).to_ascii_lowercase())
}

impl Names {
    fn insert(&mut self, name: &[u8]) {
        if self.set.insert(name.into()) {
            self.bytes += name.len() + ENTRY_OVERHEAD;
        }
    }
}

impl Streams {
    /// `digest` is from just before the stream was copied.
    pub fn remember(&mut self, key: Key, digest: u64) {
        let bytes = key.name.len() + ENTRY_OVERHEAD;
        if self.digests.insert(key, digest).is_none() {
            self.bytes += bytes;
        }
    }

    pub fn forget(&mut self, key: &Key) {
        if !self.digests.is_empty() && self.digests.remove(key).is_some() {
            self.bytes -= key.name.len() + ENTRY_OVERHEAD;
        }
    }

    /// The streams that may differ from their copies, each with the digest that it had then.
    pub fn take_suspects(&mut self) -> Vec<(Key, u64)> {
        let suspects = std::mem::take(&mut self.suspects);
        if std::mem::take(&mut self.all_are_suspect) {
            return self.digests.iter().map(|(key, digest)| (key.clone(), *digest)).collect();
        }
        suspects.into_iter().filter_map(|key| self.digests.get(&key).map(|digest| (key, *digest))).collect()
    }

    fn suspect(&mut self, key: Key) {
        if self.digests.contains_key(&key) {
            self.suspects.insert(key);
        }
    }
}
