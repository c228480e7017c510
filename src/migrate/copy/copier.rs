//! Copying the moving keys of one source to their targets.
//!
//! One key's copies are made one after another and sent down one link, so the latest always lands last.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use super::big::{Ends, Slice};
use super::changes::Changes;
use super::node_target::NodeTarget;
use super::pipeline::run_all;
use super::route::Route;
use super::source::{Source, Stop};
use super::stream_digest;
use super::target::Target;
use super::value::{KeyCopy, Kind, MAX_DUMP, MAX_RELATIVE_TTL};
use super::work::Work;
use crate::command::restore_ttl;
use crate::migrate::backup::Recorder;
use crate::migrate::connection::{Connection, ConnectionFactory};
use crate::migrate::error::Error;
use crate::migrate::key::Key;
use crate::migrate::leftovers::Leftovers;
use crate::migrate::plan::{Fate, Plan};
use crate::migrate::scan::{self, PAGE, Page, Scan};
use crate::topology::Node;

/// A batch keeps a node from its clients for a few milliseconds at most.
pub const BATCH_KEYS: usize = 384;
const BATCH_BYTES: u64 = MAX_DUMP;

/// Taken for the size of a key whose dump was rejected, as happens to one batch of a target.
const REJECTED_SIZE: u64 = BATCH_BYTES / 16;

/// A collection that changes is not copied whole each time if it is bigger than this; nor, once the writers outrun the
/// copy, if it is bigger than the second.
const MAX_BUSY_BYTES: u64 = 128 << 10;
const MAX_BUSY_BYTES_WHEN_OUTRUN: u64 = 8 << 10;

/// Why keys are copied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    First,
    /// They have changed, and may well do so again.
    Round,
    /// They have changed, or may have, and nothing says that they will again.
    Last,
}

pub struct Copier<'a> {
    plan: &'a Plan,
    pub changes: Changes<'a>,
    source: Source,
    targets: Vec<Target>,
    leftovers: Leftovers,
    scan: Scan,
    scan_pass: Pass,
    max_busy_bytes: u64,
    /// Keys of one database that have been measured, and wait for their batch.
    measured: VecDeque<Moving>,
    /// Small keys that need more care than a batch of dumps gives.
    singles: Vec<Moving>,
    work: Work,
}

struct Moving {
    key: Key,
    target: usize,
    /// About how much memory it takes.
    size: u64,
}

impl<'a> Copier<'a> {
    /// With a `backup`, that is the only target.
    pub async fn start(
        connections: &'a ConnectionFactory,
        plan: &'a Plan,
        node: &'a Node,
        backup: Option<Recorder>,
    ) -> Result<Self, Error> {
        let changes = Changes::start(connections, plan, node).await?;
        let mut source = Source::open(connections, node).await?;
        let targets = plan.targets.iter().filter(|target| target.name != node.name);
        let targets = try_join_all(Vec::from_iter(targets.map(|target| NodeTarget::open(connections, target)))).await?;
        Ok(Self {
            plan,
            targets: targets.into_iter().map(Target::from).chain(backup.map(Target::Backup)).collect(),
            leftovers: Leftovers::of(source.connection(), &plan.from, &plan.untidy).await?,
            source,
            scan: Scan::over(changes.databases().iter().copied()),
            scan_pass: Pass::First,
            max_busy_bytes: MAX_BUSY_BYTES,
            measured: VecDeque::new(),
            singles: Vec::new(),
            work: Work::default(),
            changes,
        })
    }

    /// Whether [`Self::advance`] has anything to do.
    pub fn has_work(&self) -> bool {
        self.is_scanning() || self.changes.big.has_work()
    }

    fn is_scanning(&self) -> bool {
        !self.scan.is_done() || !self.measured.is_empty()
    }

    /// The links that only carry copies. Between calls none has a reply outstanding.
    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.targets
            .iter_mut()
            .filter_map(Target::node_mut)
            .map(NodeTarget::connection)
            .chain([self.source.connection()])
    }

    /// Learns of every write that was acknowledged before the call.
    pub async fn poll(&mut self) -> Result<(), Error> {
        self.changes.poll(!self.has_work()).await?;
        if std::mem::take(&mut self.changes.needs_rescan) {
            self.scan_pass = if self.is_scanning() { self.scan_pass } else { Pass::Last };
            self.scan = Scan::over(self.changes.databases().iter().copied());
        }
        Ok(())
    }

    /// The writers outrun the copy, so smaller keys are worth following.
    pub fn follow_more(&mut self) {
        self.max_busy_bytes = MAX_BUSY_BYTES_WHEN_OUTRUN;
    }

    /// Goes on with the scan, and after it with the big keys, for about `slice` or until about `quota` keys are copied.
    pub async fn advance(&mut self, slice: Duration, quota: usize, patience: Duration) -> Result<Work, Error> {
        let until = Instant::now() + slice;
        if !self.is_scanning() {
            let slice = Slice { until, sight: self.changes.sight, small: self.max_busy_bytes, patience };
            let ends = Ends { source: &self.source, targets: &self.targets };
            let (mut work, small) = self.changes.big.advance(ends, slice).await?;
            small.iter().for_each(|key| self.changes.insert(&key.name));
            work += self.changes.big.follow(ends, false).await?;
            return Ok(work);
        }
        while self.is_scanning() && Instant::now() < until && self.work.keys() < quota as u64 {
            if self.measured.is_empty() {
                let keys = self.next_page(quota.min(PAGE)).await?;
                self.measured = self.measure(keys).await?.into();
            }
            if !self.measured.is_empty() {
                let count = batch_length(self.measured.iter().map(|moving| moving.size));
                let batch = self.measured.drain(..count).collect();
                self.copy(batch, self.scan_pass).await?;
            }
        }
        self.conclude(self.scan_pass).await
    }

    /// Copies again all that had changed at the last poll.
    pub async fn catch_up(&mut self, pass: Pass) -> Result<Work, Error> {
        let suspects = self.changes.streams.take_suspects();
        self.work.streams_compared = suspects.len();
        let comparisons = Vec::from_iter(suspects.iter().map(|(key, digest)| differs(&self.source, key, *digest)));
        for key in run_all(comparisons, BATCH_KEYS / 8).await?.into_iter().flatten() {
            self.changes.insert(&key.name);
        }
        let changed = self.changes.take();
        for db in self.changes.databases().clone() {
            let mut moving = Vec::new();
            for name in &changed {
                moving.extend(self.moving(self.plan.fate(self.source.name(), db, name), Key::new(db, name))?);
            }
            while !moving.is_empty() {
                let mut keys = self.measure(moving.split_off(moving.len().saturating_sub(PAGE))).await?;
                while !keys.is_empty() {
                    let rest = keys.split_off(batch_length(keys.iter().map(|moving| moving.size)));
                    self.copy(std::mem::replace(&mut keys, rest), pass).await?;
                }
            }
        }
        let mut work = self.conclude(pass).await?;
        work += self.changes.big.follow(Ends { source: &self.source, targets: &self.targets }, false).await?;
        Ok(work)
    }

    /// In the hold, after the last changes: completes the copies of the keys that were followed.
    pub async fn finish(&mut self) -> Result<Work, Error> {
        let work = self.changes.big.follow(Ends { source: &self.source, targets: &self.targets }, true).await?;
        if let [Target::Backup(recorder)] = self.targets.as_slice() {
            recorder.flush().await?;
        }
        Ok(work)
    }

    /// In the hold, after the last changes: why the copies are not complete.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let key = self.changes.big.unsettled().cloned().or_else(|| Some(Key::new(0, self.changes.any_name()?)));
        key.map(Obstacle::Key).or_else(|| self.is_scanning().then(|| Obstacle::Bitfield(self.source.name().into())))
    }

    /// `None` for a key that stays, or that is copied as a big one.
    fn moving(&self, fate: Fate, key: Key) -> Result<Option<Moving>, Error> {
        let Some(destination) = self.plan.destination(fate, &key.name) else { return Ok(None) };
        let target = self.targets.iter().position(|target| target.name() == destination);
        let target = target.ok_or_else(|| Error::UncheckedTarget(destination.into()))?;
        Ok((!self.changes.big.contains(&key)).then_some(Moving { key, target, size: 0 }))
    }

    async fn next_page(&mut self, count: usize) -> Result<Vec<Moving>, Error> {
        let (page, mut moving) = (self.scan.next(self.source.connection(), count).await?, Vec::new());
        let Some(Page { db, keys }) = page else { return Ok(moving) };
        for name in keys {
            match self.plan.fate(self.source.name(), db, &name) {
                Fate::Stray if self.plan.minds_strays() && !self.leftovers.contains(db, &name) => {
                    return Err(self.plan.stray(self.source.connection().node(), Key { name, db }));
                }
                fate => moving.extend(self.moving(fate, Key { name, db })?),
            }
        }
        Ok(moving)
    }

    /// The keys are of one database.
    async fn measure(&mut self, keys: Vec<Moving>) -> Result<Vec<Moving>, Error> {
        let Some(first) = keys.first() else { return Ok(keys) };
        self.source.connection().select(first.key.db).await?;
        let names = Vec::from_iter(keys.iter().map(|moving| moving.key.name.as_slice()));
        let sizes = scan::sizes(self.source.connection(), &names).await?;
        Ok(keys.into_iter().zip(sizes).map(|(moving, size)| Moving { size, ..moving }).collect())
    }

    /// Sends each key of a batch its way.
    async fn copy(&mut self, batch: Vec<Moving>, pass: Pass) -> Result<(), Error> {
        let mut small = Vec::with_capacity(batch.len());
        for moving in batch {
            // It may have become big while it waited.
            if self.changes.big.contains(&moving.key) {
                continue;
            }
            self.source.connection().select(moving.key.db).await?;
            self.changes.streams.forget(&moving.key);
            let is_busy =
                moving.size > self.max_busy_bytes && (pass == Pass::Round || self.changes.has(&moving.key.name));
            let kind = match is_busy {
                true => Kind::of(&self.source.connection().call("TYPE", &[&moving.key.name]).await?),
                false => None,
            };
            // A string costs the nodes far less than a collection of its size.
            if moving.size > MAX_DUMP || kind.as_ref().is_some_and(|it| !matches!(it, Kind::String | Kind::Other(_))) {
                self.changes.big.add(moving.key, moving.target, kind, pass != Pass::First);
            } else if self.targets[moving.target].reads_dumps() {
                small.push(moving);
            } else {
                self.singles.push(moving);
            }
        }
        if !small.is_empty() {
            self.carry(small, pass).await?;
        }
        let waiting = self.singles.iter().map(|moving| moving.size);
        if batch_length(waiting) < self.singles.len() { self.copy_singles(pass).await } else { Ok(()) }
    }

    /// DUMP and PTTL are not in a transaction, which a source at its `maxmemory` would refuse. They need not be: a key
    /// that changes between the two is reported by the tracker and copied again.
    async fn carry(&mut self, batch: Vec<Moving>, pass: Pass) -> Result<(), Error> {
        let reads_ttls = batch.first().is_some_and(|moving| self.changes.may_have_ttls(moving.key.db));
        let source = self.source.connection();
        for Moving { key, .. } in &batch {
            source.queue([&b"DUMP"[..], &key.name]);
            if reads_ttls {
                source.queue([&b"PTTL"[..], &key.name]);
            }
        }
        source.flush().await?;
        self.settle(pass).await?;

        for moving in batch {
            let source = self.source.connection();
            let dump = source.read("DUMP").await?;
            let ttl = if reads_ttls { source.read("PTTL").await?.frame().int() } else { Some(-1) };
            let dump = ttl.and_then(restore_ttl).zip(dump.frame().bytes());
            let is_enough = dump.is_none_or(|(ttl, payload)| ttl <= MAX_RELATIVE_TTL && is_plain(payload));
            let Some(target) = self.targets[moving.target].node_mut().filter(|_| is_enough) else {
                self.singles.push(moving);
                continue;
            };
            if let Some((_, payload)) = dump {
                self.work.count(&moving.key, payload.len() as u64, pass != Pass::First);
            }
            target.queue(moving.key, dump).await?;
        }
        for target in self.targets.iter_mut().filter_map(Target::node_mut) {
            target.flush().await?;
        }
        Ok(())
    }

    async fn settle(&mut self, pass: Pass) -> Result<(), Error> {
        for (index, target) in self.targets.iter_mut().enumerate() {
            let Some(target) = target.node_mut() else { continue };
            for key in target.settle().await? {
                *(if pass == Pass::First { &mut self.work.copied } else { &mut self.work.recopied }) -= 1;
                self.singles.push(Moving { key, target: index, size: REJECTED_SIZE });
            }
        }
        Ok(())
    }

    async fn copy_singles(&mut self, pass: Pass) -> Result<(), Error> {
        self.settle(pass).await?;
        while !self.singles.is_empty() {
            let count = batch_length(self.singles.iter().rev().map(|moving| moving.size));
            let batch = self.singles.split_off(self.singles.len() - count);
            let ends = Ends { source: &self.source, targets: &self.targets };
            let copies = Vec::from_iter(batch.iter().map(|it| copy_single(ends.route(&it.key, it.target), it)));
            for (Moving { key, .. }, outcome) in run_all(copies, BATCH_KEYS).await? {
                match outcome {
                    Single::Copied { bytes, digest } => {
                        self.work.count(key, bytes, pass != Pass::First);
                        digest.into_iter().for_each(|digest| self.changes.streams.remember(key.clone(), digest));
                    }
                    Single::Changed => self.changes.insert(&key.name),
                    Single::Gone => {}
                }
            }
        }
        Ok(())
    }

    async fn conclude(&mut self, pass: Pass) -> Result<Work, Error> {
        self.copy_singles(pass).await?;
        Ok(std::mem::take(&mut self.work))
    }
}

/// Why a hold cannot end in a commit. It passes once the copy has gone on for a while.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("key {0} changed, and could not be copied within the hold")]
    Key(Key),
    #[error("BITFIELD ran on node {0}, whose keys have to be read again")]
    Bitfield(String),
}

enum Single {
    Copied { bytes: u64, digest: Option<u64> },
    Gone,
    Changed,
}

async fn copy_single<'m>(route: Route<'_>, moving: &'m Moving) -> Result<(&'m Moving, Single), Error> {
    let attempt = async {
        let Some(copy) = KeyCopy::begin(route, moving.size, true).await? else {
            route.write(vec![route.request("UNLINK", &[])]).await?;
            return Ok(Single::Gone);
        };
        let digest = match copy.kind {
            Kind::Stream => Some(stream_digest::read(route.source, route.key).await?),
            _ => None,
        };
        Ok(Single::Copied { bytes: complete(copy, route).await?, digest })
    };
    match attempt.await {
        Ok(outcome) => Ok((moving, outcome)),
        Err(Stop::Changed) => Ok((moving, Single::Changed)),
        Err(Stop::Failed(error)) => Err(error),
    }
}

/// Makes `name` on the target a copy of `key`, of about `size` bytes, and returns how many were written.
pub async fn copy_whole(source: &Source, target: &Target, key: &Key, name: &[u8], size: u64) -> Result<u64, Stop> {
    let route = Route { source, target, key, name };
    complete(KeyCopy::begin(route, size, true).await?.ok_or(Stop::Changed)?, route).await
}

/// Fails if the start of `key` shows that `target`, which is a rehearsal, could not take it.
pub async fn rehearse(source: &Source, target: &Target, key: &Key, size: u64) -> Result<(), Error> {
    let route = Route { source, target, key, name: crate::own_keys::PROBE };
    let attempt = async {
        let Some(mut copy) = KeyCopy::begin(route, size, false).await? else { return Ok(()) };
        let may_not_fit = matches!(copy.kind, Kind::Hash | Kind::Stream | Kind::Other(_));
        if may_not_fit && (size <= MAX_DUMP || copy.can_be_followed()) && copy.step(route).await? {
            copy.finish(route).await?;
        }
        Ok(())
    };
    if let Err(Stop::Failed(error)) = attempt.await { Err(error) } else { Ok(()) }
}

async fn complete(mut copy: KeyCopy, route: Route<'_>) -> Result<u64, Stop> {
    while !copy.step(route).await? {}
    copy.finish(route).await?;
    Ok(copy.bytes)
}

async fn differs<'k>(source: &Source, key: &'k Key, digest: u64) -> Result<Option<&'k Key>, Error> {
    match stream_digest::read(source, key).await {
        Ok(now) if now == digest => Ok(None),
        Err(Stop::Failed(error)) => Err(error),
        _ => Ok(Some(key)),
    }
}

/// Whether a DUMP payload is surely neither a stream's nor a module's. The first byte is the RDB type, and servers
/// number new types differently.
fn is_plain(payload: &[u8]) -> bool {
    !matches!(payload.first(), Some(6 | 7 | 15 | 19 | 21..))
}

/// How many of the keys with these sizes make the next batch. A key over the limit goes alone.
pub fn batch_length(sizes: impl Iterator<Item = u64>) -> usize {
    let totals = sizes.take(BATCH_KEYS).scan(0, |total: &mut u64, size| {
        *total = total.saturating_add(size);
        Some(*total)
    });
    totals.take_while(|total| *total <= BATCH_BYTES).count().max(1)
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
        let length = |sizes: &[u64]| batch_length(sizes.iter().copied());
        assert_eq!(length(&[BATCH_BYTES / 3; 10]), 3);
        assert_eq!(length(&[10, 10, BATCH_BYTES * 9, 10]), 2);
        assert_eq!(length(&[BATCH_BYTES * 9, 10]), 1);
        assert_eq!(length(&[1; 1000]), BATCH_KEYS);
    }
}
