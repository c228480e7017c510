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

use crate::command::restore_ttl;
use crate::own_keys;
use crate::proxy::action::Outcome;
use crate::proxy::call::{request, success};
use crate::proxy::routes::{Links, Routes};
use crate::proxy::stats::Event;
use crate::proxy::waiter::exchange;
use crate::proxy::worker::Worker;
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
pub struct Ledger {
    under_way: Mutex<HashSet<Vec<u8>>>,
    /// Entries whose value has arrived, but which could not be dropped. Their clients were told that the move is done.
    arrived: Mutex<HashSet<Vec<u8>>>,
    left_over: Notify,
}

/// A move's claim on its entry.
pub struct Claim<'a> {
    ledger: &'a Ledger,
    pub id: Vec<u8>,
    pub settled: bool,
}

impl Ledger {
    pub fn claim(&self) -> Claim<'_> {
        let id = format!("{:032x}", fastrand::u128(..)).into_bytes();
        self.under_way.lock().insert(id.clone());
        Claim { ledger: self, id, settled: false }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.ledger.under_way.lock().remove(&self.id);
        if !self.settled {
            self.ledger.left_over.notify_one();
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

    pub async fn put(&self, worker: &Rc<Worker>, routes: &Routes, end: End<'_>) -> Outcome<()> {
        let ttl = restore_ttl(self.ttl).unwrap_or(0).to_string();
        let command: &[&[u8]] = match end.place {
            Place::Left => &[b"LPUSH", end.key, self.value],
            Place::Right => &[b"RPUSH", end.key, self.value],
            Place::Member => &[b"SADD", end.key, self.value],
            Place::Key => &[b"RESTORE", end.key, ttl.as_bytes(), self.value],
            Place::Replace => &[b"RESTORE", end.key, ttl.as_bytes(), self.value, b"REPLACE"],
        };
        ask(worker, &routes.nodes[routes.ring().locate(end.db, end.key)], end.db, command).await.map(drop)
    }

    /// Drops the entry, once its value is in a key again.
    pub async fn strike(&self, worker: &Rc<Worker>, source: &Rc<Links>) -> Outcome<()> {
        let struck = ask(worker, source, self.from.db, &[b"HDEL", own_keys::JOURNAL, self.id]).await;
        let mut arrived = worker.proxy.registries.journal.arrived.lock();
        if struck.is_err() && arrived.len() < MAX_ARRIVED {
            arrived.insert(self.id.to_vec());
        }
        struck.map(drop)
    }
}

async fn ask(worker: &Rc<Worker>, node: &Rc<Links>, db: u32, args: &[&[u8]]) -> Outcome<Reply> {
    let link = node.shared(worker, Protocol::Resp2, db)?;
    success(exchange(worker, &link, &request(args), 0).await)
}

pub fn hasten(worker: &Worker) {
    worker.proxy.registries.journal.left_over.notify_one();
}

pub async fn keep_sweeping(worker: Rc<Worker>) {
    loop {
        if sweep(&worker).await {
            // Nothing but the timeout can come of it, and either is a reason to look again.
            let _ = tokio::time::timeout(SWEEP_EVERY, worker.proxy.registries.journal.left_over.notified()).await;
        } else {
            tokio::time::sleep(GRACE).await;
        }
    }
}

/// Finishes the moves that nobody is making. Returns whether every journal was read and found done with.
async fn sweep(worker: &Rc<Worker>) -> bool {
    let (mut found, mut done) = (Vec::new(), true);
    for node in &worker.routes().nodes {
        done &= node.upstream.is_up() && list(worker, node, &mut found).await.is_ok();
    }
    found.retain(|(_, _, id)| !worker.proxy.registries.journal.under_way.lock().contains(id));
    if !found.is_empty() {
        tokio::time::sleep(GRACE).await;
    }
    for (node, db, id) in found {
        if let Err(error) = replay(worker, &node, db, &id).await {
            let error = error.error_text().unwrap_or_default().escape_ascii().to_string();
            tracing::debug!(node = %node.upstream.name(), db, error, "a move in the journal cannot be finished yet");
            done = false;
        }
    }
    done
}

async fn list(worker: &Rc<Worker>, node: &Rc<Links>, found: &mut Vec<(Rc<Links>, u32, Vec<u8>)>) -> Outcome<()> {
    let keyspace = ask(worker, node, 0, &[b"INFO", b"keyspace"]).await?;
    let lines = keyspace.frame().text().unwrap_or_default().lines();
    for db in lines.filter_map(|line| line.strip_prefix("db")?.split_once(':')?.0.parse().ok()) {
        let ids = ask(worker, node, db, &[b"HKEYS", own_keys::JOURNAL]).await?;
        found.extend(ids.frame().items().filter_map(|id| Some((node.clone(), db, id.bytes()?.to_vec()))));
    }
    Ok(())
}

async fn replay(worker: &Rc<Worker>, node: &Rc<Links>, db: u32, id: &[u8]) -> Outcome<()> {
    let arrived = &worker.proxy.registries.journal.arrived;
    if arrived.lock().contains(id) {
        ask(worker, node, db, &[b"HDEL", own_keys::JOURNAL, id]).await?;
        arrived.lock().remove(id);
        return Ok(());
    }
    worker.gate.until(|| !worker.gate.is_fenced()).await;
    let _pass = worker.gate.pass().await;
    let stored = ask(worker, node, db, &[b"HGET", own_keys::JOURNAL, id]).await?;
    let entry = stored.frame().bytes().and_then(|stored| Entry::read(id, db, stored));
    let Some(entry) = entry.filter(|_| !worker.gate.is_fenced()) else { return Ok(()) };
    let routes = worker.routes();
    match entry.put(worker, &routes, entry.to).await {
        Err(error) if error.is_error("WRONGTYPE") || error.is_error("BUSYKEY") => {
            entry.put(worker, &routes, entry.from).await?;
        }
        delivered => delivered?,
    }
    worker.counters.count(Event::Replayed);
    tracing::info!(key = %entry.to.key.escape_ascii(), "finished a move that had been left in the journal");
    entry.strike(worker, node).await
}
