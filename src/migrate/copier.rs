//! Copying the moving keys of one source to their targets.
//!
//! One key's copies are made one after another and sent down one link, so the latest always lands last.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use super::changes::{ChangedKeys, ENTRY_OVERHEAD};
use super::plan::{Fate, Plan};
use super::sweep::{self, PAGE, Sweep};
use super::wire::{Dial, Fault, Wire, quote};
use super::{preflight, streams};
use crate::command::restore_ttl;
use crate::topology::Node;

/// A batch keeps a node from its clients for about a millisecond.
const BATCH_KEYS: usize = 384;
const BATCH_BYTES: u64 = 4 << 20;

/// Keys that dump to no more than this fit into a batch whatever their number.
const SMALL_KEY: u64 = BATCH_BYTES / BATCH_KEYS as u64;

/// The size that the source's timeout allows for in a batch that was not measured.
const SURPRISE: u64 = 256 << 20;

/// Redis's default `proto-max-bulk-len`, for a node that does not tell.
const USUAL_BULK_LIMIT: u64 = 512 << 20;

/// A key that takes more memory than this is not even dumped, since the proxy would have to hold the payload.
const HOPELESS: u64 = 8 << 30;

/// For the names of one source's moving streams.
const STREAM_NAME_BYTES: usize = 256 << 20;

pub struct Copier<'a> {
    plan: &'a Plan,
    pub changes: ChangedKeys,
    source: Wire,
    outlets: Vec<Outlet>,
    sweep: Sweep,
    /// The database of the last page of the scan, if it had many keys to copy and all were small.
    small_keys_in: Option<u32>,
    streams: BTreeSet<(u32, Vec<u8>)>,
    stream_bytes: usize,
    /// The source's count of stream bookkeeping when the streams were last compared.
    streams_compared_at: u64,
    work: Work,
}

/// What was copied since it was last asked.
#[derive(Clone, Debug, Default)]
pub struct Work {
    pub keys: u64,
    pub bytes: u64,
    pub streams_compared: usize,
    /// The size and name of the biggest key.
    pub biggest: (u64, Vec<u8>),
}

struct Moving {
    key: Vec<u8>,
    outlet: usize,
}

/// The link to one target. It works on a batch while the source works on the next.
struct Outlet {
    wire: Wire,
    /// The keys whose replies are outstanding.
    unsettled: Vec<Vec<u8>>,
    unsettled_bytes: u64,
    bulk_limit: u64,
}

impl<'a> Copier<'a> {
    pub async fn start(dial: &Dial, plan: &'a Plan, node: &Node) -> Result<Self, Fault> {
        let changes = ChangedKeys::start(dial, node).await?;
        let targets = plan.targets.iter().filter(|target| target.name != node.name);
        Ok(Self {
            plan,
            source: dial.open(node).await?,
            outlets: try_join_all(targets.map(|target| Outlet::open(dial, target))).await?,
            sweep: Sweep::over(changes.databases().iter().copied()),
            small_keys_in: None,
            streams: BTreeSet::new(),
            stream_bytes: 0,
            streams_compared_at: changes.vitals().stream_bookkeeping,
            work: Work::default(),
            changes,
        })
    }

    pub fn has_scanned_all(&self) -> bool {
        self.sweep.is_done()
    }

    /// The links that only carry copies. Between calls none has a reply outstanding.
    pub fn wires(&mut self) -> impl Iterator<Item = &mut Wire> {
        self.outlets.iter_mut().map(|outlet| &mut outlet.wire).chain([&mut self.source])
    }

    /// Goes on with the first pass for about `slice`, or until about `quota` keys are copied.
    pub async fn scan(&mut self, slice: Duration, quota: usize) -> Result<Work, Fault> {
        let started = Instant::now();
        while let Some(page) = self.sweep.next(&mut self.source, quota.min(PAGE)).await? {
            let mut moving = Vec::new();
            for key in page.keys {
                match self.plan.fate(self.source.name(), page.db, &key) {
                    Fate::Leaves(target) => moving.push(Moving { outlet: self.outlet_for(target)?, key }),
                    Fate::Stray if !self.plan.force => {
                        return Err(Fault::Fatal(preflight::stray(self.source.name(), page.db, &key)));
                    }
                    _ => {}
                }
            }
            self.copy_page(page.db, moving).await?;
            if started.elapsed() >= slice || self.work.keys >= quota as u64 {
                break;
            }
        }
        self.finish().await
    }

    /// Copies again all that had changed at the tracker's last poll.
    pub async fn catch_up(&mut self) -> Result<Work, Fault> {
        let changed = self.changes.take();
        for db in self.changes.databases().clone() {
            let moving = self.moving(db, changed.iter())?;
            self.copy(db, moving).await?;
        }
        let bookkeeping = self.changes.vitals().stream_bookkeeping;
        if std::mem::replace(&mut self.streams_compared_at, bookkeeping) != bookkeeping {
            self.compare_streams().await?;
        }
        self.finish().await
    }

    async fn finish(&mut self) -> Result<Work, Fault> {
        self.settle().await?;
        Ok(std::mem::take(&mut self.work))
    }

    async fn settle(&mut self) -> Result<(), Fault> {
        for outlet in &mut self.outlets {
            outlet.settle().await?;
        }
        Ok(())
    }

    fn moving<'k>(&self, db: u32, keys: impl Iterator<Item = &'k Vec<u8>>) -> Result<Vec<Moving>, Fault> {
        let leaving = keys.filter_map(|key| match self.plan.fate(self.source.name(), db, key) {
            Fate::Leaves(target) => Some(self.outlet_for(target).map(|outlet| Moving { key: key.clone(), outlet })),
            _ => None,
        });
        leaving.collect()
    }

    fn outlet_for(&self, target: &str) -> Result<usize, Fault> {
        let outlet = self.outlets.iter().position(|outlet| outlet.wire.name() == target);
        outlet.ok_or_else(|| Fault::Fatal(format!("a key moves to node {target}, which was not checked as a target")))
    }

    /// Measuring keys first is a fifth of the nodes' work. SCAN goes in the order of a seeded hash, so each page is a
    /// fair sample of the next, and after one of small keys it is skipped.
    async fn copy_page(&mut self, db: u32, keys: Vec<Moving>) -> Result<(), Fault> {
        let (is_sample, memory) = (keys.len() >= BATCH_KEYS / 8, self.changes.vitals().used_memory);
        if self.small_keys_in == Some(db) && memory <= HOPELESS {
            for batch in keys.chunks(BATCH_KEYS) {
                self.carry(db, batch, memory.min(SURPRISE)).await?;
            }
        } else {
            self.copy(db, keys).await?;
        }
        self.small_keys_in = (is_sample && self.work.biggest.0 <= SMALL_KEY).then_some(db);
        Ok(())
    }

    async fn copy(&mut self, db: u32, keys: Vec<Moving>) -> Result<(), Fault> {
        for mut keys in keys.chunks(BATCH_KEYS) {
            self.source.select(db).await?;
            let sizes = sweep::sizes(&mut self.source, keys.iter().map(|moving| moving.key.as_slice())).await?;
            let mut sizes = sizes.as_slice();
            while !keys.is_empty() {
                let (count, bytes) = batch(sizes);
                if bytes > HOPELESS {
                    return Err(Fault::Fatal(format!("key {} is too big to copy: {bytes} bytes", quote(&keys[0].key))));
                }
                self.carry(db, &keys[..count], bytes).await?;
                (keys, sizes) = (&keys[count..], &sizes[count..]);
            }
        }
        Ok(())
    }

    /// DUMP and PTTL are not in a transaction, which a source at its `maxmemory` would refuse. They need not be: a key
    /// that changes between the two is reported by the tracker and copied again.
    async fn carry(&mut self, db: u32, keys: &[Moving], bytes: u64) -> Result<(), Fault> {
        for Moving { key, .. } in keys {
            self.source.queue([&b"DUMP"[..], key]);
            self.source.queue([&b"PTTL"[..], key]);
        }
        self.source.allow_for(bytes);
        self.source.flush().await?;
        self.settle().await?;

        let mut perhaps_streams = Vec::new();
        for Moving { key, outlet } in keys {
            let (dump, ttl) = (self.source.read("DUMP").await?, self.source.read("PTTL").await?);
            let outlet = &mut self.outlets[*outlet];
            if outlet.unsettled.is_empty() {
                outlet.wire.select(db).await?;
            }
            match dump.frame().bytes().zip(ttl.frame().int().and_then(restore_ttl)) {
                Some((payload, ttl)) => {
                    outlet.restore(key, ttl, payload).await?;
                    self.work.count(key, payload.len() as u64);
                    perhaps_streams.extend(streams::may_be_stream(payload).then_some(key));
                }
                None => outlet.delete(key),
            }
        }
        for outlet in self.outlets.iter_mut().filter(|outlet| !outlet.unsettled.is_empty()) {
            outlet.wire.flush().await?;
        }
        self.note_streams(db, perhaps_streams).await
    }

    async fn note_streams(&mut self, db: u32, keys: Vec<&Vec<u8>>) -> Result<(), Fault> {
        keys.iter().for_each(|key| self.source.queue([&b"TYPE"[..], key]));
        self.source.flush().await?;
        for key in keys {
            if self.source.read("TYPE").await?.frame().text() == Some("stream")
                && self.streams.insert((db, key.clone()))
            {
                self.stream_bytes += key.len() + ENTRY_OVERHEAD;
            }
        }
        if self.stream_bytes > STREAM_NAME_BYTES {
            let node = self.source.name();
            return Err(Fault::Fatal(format!(
                "node {node} has too many moving streams; move less of the ring at once"
            )));
        }
        Ok(())
    }

    /// Copies the streams that differ from their copies.
    async fn compare_streams(&mut self) -> Result<(), Fault> {
        self.settle().await?;
        self.work.streams_compared = self.streams.len();
        for db in self.changes.databases().clone() {
            let names = self.streams.range((db, Vec::new())..).take_while(|(of, _)| *of == db).map(|(_, key)| key);
            let mut streams = self.moving(db, names)?;
            streams.sort_by_key(|stream| stream.outlet);
            let mut stale = Vec::new();
            for batch in streams.chunk_by(|a, b| a.outlet == b.outlet).flat_map(|same| same.chunks(BATCH_KEYS / 8)) {
                let (outlet, keys) = (batch[0].outlet, Vec::from_iter(batch.iter().map(|it| it.key.as_slice())));
                let (originals, copies) = tokio::try_join!(
                    streams::describe(&mut self.source, db, &keys),
                    streams::describe(&mut self.outlets[outlet].wire, db, &keys),
                )?;
                for ((key, original), copy) in keys.into_iter().zip(originals).zip(copies) {
                    if !streams::agree(original.frame(), copy.frame()) {
                        // Copying notes it again, if it is still a stream.
                        self.streams.remove(&(db, key.into()));
                        self.stream_bytes -= key.len() + ENTRY_OVERHEAD;
                        stale.push(Moving { key: key.into(), outlet });
                    }
                }
            }
            self.copy(db, stale).await?;
            self.settle().await?;
        }
        Ok(())
    }
}

impl Outlet {
    async fn open(dial: &Dial, node: &Node) -> Result<Self, Fault> {
        let mut wire = dial.open(node).await?;
        let mut limit = async |name| Ok::<_, Fault>(wire.config(name).await?.and_then(|it| it.parse::<u64>().ok()));
        let bulk = limit("proto-max-bulk-len").await?.unwrap_or(USUAL_BULK_LIMIT);
        let bulk_limit = bulk.min(limit("client-query-buffer-limit").await?.unwrap_or(bulk));
        Ok(Self { wire, unsettled: Vec::new(), unsettled_bytes: 0, bulk_limit })
    }

    async fn restore(&mut self, key: &[u8], ttl: i64, payload: &[u8]) -> Result<(), Fault> {
        // The node would hang up rather than answer, which would look like a reason to try again.
        if payload.len() as u64 > self.bulk_limit {
            return Err(Fault::Fatal(format!(
                "key {} is too big to restore: it dumps to {} bytes, and node {} takes {}; raise proto-max-bulk-len \
                 and client-query-buffer-limit there",
                quote(key),
                payload.len(),
                self.wire.name(),
                self.bulk_limit,
            )));
        }
        self.wire.queue([b"RESTORE", key, itoa::Buffer::new().format(ttl).as_bytes(), payload, b"REPLACE"]);
        self.unsettled.push(key.into());
        self.unsettled_bytes += payload.len() as u64;
        if self.unsettled_bytes > BATCH_BYTES {
            self.wire.flush().await?;
        }
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) {
        self.wire.queue([b"UNLINK", key]);
        self.unsettled.push(key.into());
    }

    async fn settle(&mut self) -> Result<(), Fault> {
        // A payload is compressed, and far smaller than what the node has to build from it.
        self.wire.allow_for(std::mem::take(&mut self.unsettled_bytes) * 8);
        for key in self.unsettled.drain(..) {
            match self.wire.read("RESTORE").await {
                Err(Fault::Fatal(cause)) => return Err(Fault::Fatal(format!("copying key {}: {cause}", quote(&key)))),
                reply => drop(reply?),
            }
        }
        Ok(())
    }
}

impl Work {
    pub fn merge(self, other: Self) -> Self {
        Self {
            keys: self.keys + other.keys,
            bytes: self.bytes + other.bytes,
            streams_compared: self.streams_compared + other.streams_compared,
            biggest: self.biggest.max(other.biggest),
        }
    }

    fn count(&mut self, key: &[u8], bytes: u64) {
        self.keys += 1;
        self.bytes += bytes;
        if bytes > self.biggest.0 {
            self.biggest = (bytes, key.into());
        }
    }
}

/// How many of the keys with these sizes make the next batch, and their bytes. A key over the limit goes alone.
fn batch(sizes: &[u64]) -> (usize, u64) {
    let (mut count, mut bytes) = (0, 0);
    for size in sizes {
        if count > 0 && bytes + size > BATCH_BYTES {
            break;
        }
        (count, bytes) = (count + 1, bytes + size);
    }
    (count, bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_its_last_millisecond_does_not_become_permanent() {
        assert_eq!([-2, -1, 0, 1, 500].map(restore_ttl), [None, Some(0), Some(1), Some(1), Some(500)]);
    }

    #[test]
    fn batches_are_bounded_in_bytes_and_a_huge_key_goes_alone() {
        let third = BATCH_BYTES / 3;
        assert_eq!(batch(&[third; 10]), (3, third * 3));
        assert_eq!(batch(&[10, 10, BATCH_BYTES * 9, 10]), (2, 20));
        assert_eq!(batch(&[BATCH_BYTES * 9, 10]), (1, BATCH_BYTES * 9));
    }
}
