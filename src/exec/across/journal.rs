//! The journal of values on their way between nodes.
//!
//! An entry is a field of a hash on the source node, in the source's database. It is made in the same step that
//! takes the value, and dropped once the value has been delivered or put back. So a crash can deliver a value twice,
//! but cannot lose it. An entry is a RESP array: the source's place and key, the destination's place, database and
//! key, the value, and its PTTL.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backend::{Info, success};
use crate::command::restore_ttl;
use crate::error::Result;
use crate::exec::counters::{Counters, Event};
use crate::exec::gate::Gate;
use crate::exec::node_links::NodeLinks;
use crate::exec::routes::{Router, Routes};
use crate::exec::waiter::exchange;
use crate::own_keys;
use crate::resp::requests::request;
use crate::resp::{Frame, Protocol, Reply, write};

const MAX_ARRIVED: usize = 1 << 20;
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// An entry that is still there after this long is not one that another proxy is about to finish.
const GRACE: Duration = Duration::from_secs(1);

/// Where in a key a value sits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Left,
    Right,
    Member,
    /// The whole key. As a destination, one that must not exist.
    Key,
    /// The whole key, whatever it held.
    Replace,
}

impl Place {
    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Left => b"left",
            Self::Right => b"right",
            Self::Member => b"member",
            Self::Key => b"key",
            Self::Replace => b"replace",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        [Self::Left, Self::Right, Self::Member, Self::Key, Self::Replace].into_iter().find(|place| place.name() == name)
    }
}

#[derive(Clone, Copy)]
pub struct End<'a> {
    pub place: Place,
    pub db: u32,
    pub key: &'a [u8],
}

pub struct Entry<'a> {
    pub id: &'a [u8],
    pub from: End<'a>,
    pub to: End<'a>,
    pub value: &'a [u8],
    pub ttl: i64,
}

/// The moves that this process is making, which a sweep must leave alone.
#[derive(Default)]
pub struct Journal {
    under_way: Mutex<HashSet<Vec<u8>>>,
    /// Entries whose value has arrived, but which could not be dropped. Their clients were told that the move is done.
    arrived: Mutex<HashSet<Vec<u8>>>,
    left_over: Notify,
}

/// A move's claim on its entry.
pub struct Claim<'a> {
    journal: &'a Journal,
    pub id: Vec<u8>,
    pub settled: bool,
}

impl Journal {
    pub fn claim(&self) -> Claim<'_> {
        let id = format!("{:032x}", fastrand::u128(..)).into_bytes();
        self.under_way.lock().insert(id.clone());
        Claim { journal: self, id, settled: false }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.journal.under_way.lock().remove(&self.id);
        if !self.settled {
            self.journal.left_over.notify_one();
        }
    }
}

/// The start of an entry. The script that takes the value adds the rest.
pub fn route(from: End, to: End) -> Vec<u8> {
    let mut route = Vec::new();
    write::array(&mut route, 7);
    for field in [from.place.name(), from.key, to.place.name(), to.db.to_string().as_bytes(), to.key] {
        write::bulk(&mut route, field);
    }
    route
}

impl<'a> Entry<'a> {
    fn read(id: &'a [u8], db: u32, stored: &'a [u8]) -> Option<Self> {
        let mut fields = Frame::new(stored).items();
        let from = End { place: Place::named(fields.next()?.bytes()?)?, db, key: fields.next()?.bytes()? };
        let (place, db) = (Place::named(fields.next()?.bytes()?)?, fields.next()?.int()?.try_into().ok()?);
        let to = End { place, db, key: fields.next()?.bytes()? };
        Some(Self { id, from, to, value: fields.next()?.bytes()?, ttl: fields.next()?.int()? })
    }

    pub async fn put(&self, routes: &Routes, end: End<'_>) -> Result<()> {
        let ttl = restore_ttl(self.ttl).unwrap_or(0).to_string();
        let command: &[&[u8]] = match end.place {
            Place::Left => &[b"LPUSH", end.key, self.value],
            Place::Right => &[b"RPUSH", end.key, self.value],
            Place::Member => &[b"SADD", end.key, self.value],
            Place::Key => &[b"RESTORE", end.key, ttl.as_bytes(), self.value],
            Place::Replace => &[b"RESTORE", end.key, ttl.as_bytes(), self.value, b"REPLACE"],
        };
        ask(&routes.nodes[routes.ring().locate(end.db, end.key)], end.db, command).await.map(drop)
    }

    /// Drops the entry, once its value is in a key again.
    pub async fn strike(&self, journal: &Journal, source: &Rc<NodeLinks>) -> Result<()> {
        let struck = ask(source, self.from.db, &[b"HDEL", own_keys::JOURNAL, self.id]).await;
        let mut arrived = journal.arrived.lock();
        if struck.is_err() && arrived.len() < MAX_ARRIVED {
            arrived.insert(self.id.to_vec());
        }
        struck.map(drop)
    }
}

async fn ask(node: &Rc<NodeLinks>, db: u32, args: &[&[u8]]) -> Result<Reply> {
    let link = node.link(0, Protocol::Resp2, db)?;
    success(exchange(&link, &request(args), 0).await)
}

pub fn hasten(journal: &Journal) {
    journal.left_over.notify_one();
}

pub async fn keep_sweeping(journal: &Journal, router: &Router, gate: &Gate, counters: &Counters) {
    loop {
        if sweep(journal, router, gate, counters).await {
            // Nothing but the timeout can come of it, and either is a reason to look again.
            let _ = tokio::time::timeout(SWEEP_EVERY, journal.left_over.notified()).await;
        } else {
            tokio::time::sleep(GRACE).await;
        }
    }
}

/// Finishes the moves that nobody is making. Returns whether every journal was read and found done with.
async fn sweep(journal: &Journal, router: &Router, gate: &Gate, counters: &Counters) -> bool {
    let (mut found, mut done) = (Vec::new(), true);
    for node in &router.routes().nodes {
        done &= node.upstream.is_up() && list(node, &mut found).await.is_ok();
    }
    found.retain(|(_, _, id)| !journal.under_way.lock().contains(id));
    if !found.is_empty() {
        tokio::time::sleep(GRACE).await;
    }
    for (node, db, id) in found {
        if let Err(error) = replay(journal, router, gate, counters, &node, db, &id).await {
            tracing::debug!(node = %node.upstream.name(), db, %error, "a move in the journal cannot be finished yet");
            done = false;
        }
    }
    done
}

async fn list(node: &Rc<NodeLinks>, found: &mut Vec<(Rc<NodeLinks>, u32, Vec<u8>)>) -> Result<()> {
    let keyspace = ask(node, 0, &[b"INFO", b"keyspace"]).await?;
    for (db, _) in Info::parse(keyspace.frame().bytes().unwrap_or_default()).databases() {
        let ids = ask(node, db, &[b"HKEYS", own_keys::JOURNAL]).await?;
        found.extend(ids.frame().items().filter_map(|id| Some((node.clone(), db, id.bytes()?.to_vec()))));
    }
    Ok(())
}

async fn replay(
    journal: &Journal,
    router: &Router,
    gate: &Gate,
    counters: &Counters,
    node: &Rc<NodeLinks>,
    db: u32,
    id: &[u8],
) -> Result<()> {
    let arrived = &journal.arrived;
    if arrived.lock().contains(id) {
        ask(node, db, &[b"HDEL", own_keys::JOURNAL, id]).await?;
        arrived.lock().remove(id);
        return Ok(());
    }
    gate.until(|| !gate.is_undecided()).await;
    let _pass = gate.pass().await;
    let stored = ask(node, db, &[b"HGET", own_keys::JOURNAL, id]).await?;
    let entry = stored.frame().bytes().and_then(|stored| Entry::read(id, db, stored));
    let Some(entry) = entry.filter(|_| !gate.is_undecided()) else { return Ok(()) };
    let routes = router.routes();
    match entry.put(&routes, entry.to).await {
        Err(error) if error.node_said("WRONGTYPE") || error.node_said("BUSYKEY") => {
            entry.put(&routes, entry.from).await?;
        }
        delivered => delivered?,
    }
    counters.count(Event::Replayed);
    tracing::info!(key = %entry.to.key.escape_ascii(), "finished a move that had been left in the journal");
    entry.strike(journal, node).await
}
