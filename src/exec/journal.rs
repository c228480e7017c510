//! Finishing the moves that release 0.1 left in its journal.
//!
//! An entry is a field of a hash on the source's node, in the source's database: a RESP array of the source's place and
//! key, the destination's place, database and key, the value, and its PTTL. Each is delivered and deleted in one
//! transaction.

use std::rc::Rc;
use std::time::Duration;

use super::across::{self, Reader, Staged};
use super::cluster::{Placing, Transactions, Txn};
use super::counters::Event;
use super::footprint;
use super::nodes::Nodes;
use super::send::Send;
use super::settings::Policy;
use crate::backend::Info;
use crate::command::Command;
use crate::error::{Error, Result, quote};
use crate::own_keys::JOURNAL;
use crate::resp::requests::request;
use crate::resp::{Frame, OwnedRequest, Reply, Value};

/// An entry that is still there after this long is not one that an old proxy beside this one is about to finish.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct End<'a> {
    /// `left`, `right`, `member`, `key` (which must not exist) or `replace`.
    place: &'a [u8],
    db: u32,
    key: &'a [u8],
}

struct Entry<'a> {
    from: End<'a>,
    to: End<'a>,
    value: &'a [u8],
    ttl: i64,
}

/// Finishes all the entries on one node.
pub async fn finish_moves(transactions: &Transactions, nodes: &Nodes, node: usize, policy: &Rc<Policy>) -> Result<()> {
    let keyspace = match nodes.ask(node, &[b"INFO", b"keyspace"]).await {
        Ok(keyspace) => {
            Vec::from_iter(Info::parse(keyspace.frame().bytes().unwrap_or_default()).databases().map(|(db, _)| db))
        }
        Err(error) if error.node_said("NOPERM") => vec![policy.settings.database],
        Err(error) => return Err(error),
    };
    let mut found = Vec::new();
    for db in keyspace {
        let entries = match nodes.send(node, db, &request(&[b"HGETALL", JOURNAL]), 0).await {
            Err(error) if error.node_said("NOPERM") => continue,
            entries => entries?,
        };
        found.extend(entries.frame().pairs().map(|(id, stored)| (db, id.to_reply(), stored.to_reply())));
    }
    if !found.is_empty() {
        tokio::time::sleep(GRACE).await;
    }
    let mut result = Ok(());
    for (db, id, stored) in &found {
        result = result.and(finish(transactions, nodes, (node, *db, id), stored, policy).await);
    }
    result
}

async fn finish(
    transactions: &Transactions,
    nodes: &Nodes,
    (node, db, id): (usize, u32, &Reply),
    stored: &Reply,
    policy: &Policy,
) -> Result<()> {
    let (id, routes) = (id.frame().bytes().unwrap_or_default(), &nodes.routes);
    let Some(entry) = stored.frame().bytes().and_then(|stored| Entry::read(db, stored)) else { return Ok(()) };
    let rename = OwnedRequest::new([b"RENAME", entry.from.key, entry.to.key]);
    let Some(spec) = policy.knowledge.table.named("rename") else { return Ok(()) };
    let command = Command { spec, request: rename.view(), db };
    let ends = [entry.from, entry.to]
        .map(|end| footprint::of_key(routes, end.db, end.key, routes.ring().locate(end.db, end.key), true));
    let targets = ends.into_iter().chain([footprint::of_key(routes, db, JOURNAL, node, true)]).collect();
    let body = async |txn: &Txn<'_>| {
        let reader = Reader::new(txn, command, policy.bounds).await?;
        if reader.ask_on(node, db, request(&[b"HEXISTS", JOURNAL, id])).await?.frame().int() != Some(1) {
            return Ok(Value::Null);
        }
        let put = match entry.put(&reader, entry.to).await? {
            Some(put) => put,
            None => entry.put(&reader, entry.from).await?.ok_or(Error::WrongType)?,
        };
        let staged = Staged::answering(vec![put, reader.write(node, &[b"HDEL", JOURNAL, id])], Value::OK);
        across::commit(txn, staged, policy.bounds).await
    };
    if transactions.run(nodes, [command].into_iter(), targets, &Placing::default(), body).await? == Value::OK {
        transactions.counters.count(Event::Replayed);
        tracing::info!(key = %quote(entry.to.key), "finished a move that had been left in the journal");
    }
    Ok(())
}

impl<'a> Entry<'a> {
    fn read(db: u32, stored: &'a [u8]) -> Option<Self> {
        let mut fields = Frame::new(stored).items();
        let from = End { place: fields.next()?.bytes()?, db, key: fields.next()?.bytes()? };
        let (place, db) = (fields.next()?.bytes()?, fields.next()?.int()?.try_into().ok()?);
        let to = End { place, db, key: fields.next()?.bytes()? };
        Some(Self { from, to, value: fields.next()?.bytes()?, ttl: fields.next()?.int()? })
    }

    /// The command that puts the value there, unless something else is in the way.
    async fn put(&self, reader: &Reader<'_>, end: End<'_>) -> Result<Option<Send>> {
        let node = reader.nodes.routes.ring().locate(end.db, end.key);
        let kind = reader.ask_on(node, end.db, request(&[b"TYPE", end.key])).await?;
        let send = match (end.place, kind.frame().text().unwrap_or_default()) {
            (b"left", "none" | "list") => reader.write(node, &[b"LPUSH", end.key, self.value]),
            (b"right", "none" | "list") => reader.write(node, &[b"RPUSH", end.key, self.value]),
            (b"member", "none" | "set") => reader.write(node, &[b"SADD", end.key, self.value]),
            (b"key", "none") | (b"replace", _) => {
                across::try_restoring(reader, node, self.value).await?;
                across::restore(reader, node, end.key, self.value, self.ttl)
            }
            _ => return Ok(None),
        };
        Ok(Some(Send { db: end.db, ..send }))
    }
}
