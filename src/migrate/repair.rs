//! Moving stray keys to their owners, which serve clients all the while.
//!
//! A stray is copied to a scratch key on its owner. One script then renames that, unless the owner has the key, and
//! adds the name to a set of receipts. The stray is deleted only on the strength of its receipt, so after a crash it is
//! neither lost nor moved a second time.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::try_join_all;

use super::connection::{Connection, ConnectionFactory};
use super::copy::{self, BATCH_KEYS, NodeTarget, Source, Stop, Target, Tracker};
use super::error::Error;
use super::key::Key;
use super::leftovers::Leftovers;
use super::plan::{Fate, Plan};
use super::scan::{self, PAGE, Page, Scan};
use super::{cleanup, failpoint};
use crate::own_keys;
use crate::topology::Node;

const MAX_EXAMPLES: usize = 10;

/// Takes the set of receipts, and then pairs of a scratch key and a key. Answers with how many keys it made.
const ADOPT: &[u8] = b"local made = 0 \
    for i = 2, #KEYS, 2 do \
      if redis.call('EXISTS', KEYS[i]) == 1 and redis.call('EXISTS', KEYS[i + 1]) == 0 then \
        redis.call('SADD', KEYS[1], KEYS[i + 1]) redis.call('RENAME', KEYS[i], KEYS[i + 1]) made = made + 1 \
      end \
    end \
    return made";

/// The keys that one node holds and does not own.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// Strays that their owner lacks.
    pub movable: u64,
    pub bytes: u64,
    /// Strays that stay, because their owner has the key too or something still writes to them.
    pub conflicts: u64,
    pub conflict_examples: Vec<Key>,
    pub leftovers: u64,
    /// Why the first stray that cannot be copied cannot.
    pub obstacle: Option<Error>,
}

/// The strays of one page that go to one owner, with their sizes.
type Movable = Vec<(Key, u64)>;

/// Looks at every key of `node`, and changes nothing.
pub async fn survey(connections: &ConnectionFactory, plan: &Plan, node: &Node) -> Result<Findings, Error> {
    let mut search = Search::start(connections, plan, node).await?;
    while let Some(found) = search.next().await? {
        for (_, size) in found.into_values().flatten() {
            search.findings.movable += 1;
            search.findings.bytes += size;
        }
    }
    Ok(search.findings)
}

/// Moves the strays of `node`, and tells `moved` how many keys and bytes as it goes.
pub async fn run(
    connections: &ConnectionFactory,
    plan: &Plan,
    node: &Node,
    moved: impl Fn(u64, u64),
) -> Result<Findings, Error> {
    tidy(connections, plan, node).await?;
    let (mut search, mut tracker) =
        (Search::start(connections, plan, node).await?, Tracker::start(connections, node).await?);
    while let Some(found) = search.next().await? {
        tracker.poll(|_| ()).await?;
        for (owner, strays) in found {
            let mut strays = strays.as_slice();
            while !strays.is_empty() {
                let batch;
                (batch, strays) = strays.split_at(copy::batch_length(strays.iter().map(|(_, size)| *size)));
                let (keys, bytes) = search.hand_over(owner, batch, &mut tracker).await?;
                moved(keys, bytes);
            }
        }
    }
    Ok(search.findings)
}

/// Finishes the moves from `node` that an interrupted repair had made on the owners, and drops the others.
pub async fn tidy(connections: &ConnectionFactory, plan: &Plan, node: &Node) -> Result<(), Error> {
    let mut source = connections.open(node).await?;
    for owner in plan.from.nodes().iter().filter(|owner| owner.name != node.name) {
        let mut owner = connections.open(owner).await?;
        let (ours, theirs) = (source.info().await?, owner.info().await?);
        cleanup::ensure_distinct((source.name(), &ours), (owner.name(), &theirs))?;
        for db in theirs.databases.into_keys() {
            settle(&mut source, &mut owner, db).await?;
        }
    }
    Ok(())
}

/// Deletes the strays that `owner` has receipts for, then the receipts and the scratch keys.
async fn settle(source: &mut Connection, owner: &mut Connection, db: u32) -> Result<(), Error> {
    let receipts = receipts(source.name());
    owner.select(db).await?;
    let adopted = owner.call("SMEMBERS", &[&receipts]).await?;
    let adopted = Vec::from_iter(adopted.frame().items().filter_map(|key| key.bytes()));
    if !adopted.is_empty() {
        let replicas = owner.info().await?.replicas;
        if !cleanup::await_replicas(owner, replicas).await? {
            return Err(Error::Unreachable { node: owner.name().into(), cause: "its replicas lag".into() });
        }
        source.select(db).await?;
        source.call("UNLINK", &adopted).await?;
        failpoint::reach("repair-deleted").await;
    }
    let own = Vec::from_iter((0..BATCH_KEYS).map(|slot| scratch(source.name(), slot)).chain([receipts]));
    owner.call("UNLINK", &Vec::from_iter(own.iter().map(Vec::as_slice))).await.map(drop)
}

fn receipts(source: &str) -> Vec<u8> {
    [own_keys::PREFIX, b"repaired:", source.as_bytes()].concat()
}

fn scratch(source: &str, slot: usize) -> Vec<u8> {
    [own_keys::PREFIX, format!("repairing:{slot}:{source}").as_bytes()].concat()
}

/// A pass over one node.
struct Search<'a> {
    plan: &'a Plan,
    source: Source,
    /// Each other node, as a target and for all else.
    owners: Vec<(Target, Connection)>,
    leftovers: Leftovers,
    scan: Scan,
    findings: Findings,
}

impl<'a> Search<'a> {
    async fn start(connections: &ConnectionFactory, plan: &'a Plan, node: &Node) -> Result<Self, Error> {
        let mut source = Source::open(connections, node).await?;
        let others = plan.from.nodes().iter().filter(|owner| owner.name != node.name);
        let open = |owner| async move {
            Ok::<_, Error>((NodeTarget::open(connections, owner).await?.into(), connections.open(owner).await?))
        };
        let owners = try_join_all(Vec::from_iter(others.map(open))).await?;
        let leftovers = Leftovers::of(source.connection(), &plan.from, &plan.untidy).await?;
        let scan = Scan::of(source.connection()).await?;
        Ok(Self { plan, source, owners, leftovers, scan, findings: Findings::default() })
    }

    /// The movable strays of the next page, by the index of their owner.
    async fn next(&mut self) -> Result<Option<BTreeMap<usize, Movable>>, Error> {
        let Some(Page { db, keys }) = self.scan.next(self.source.connection(), PAGE).await? else { return Ok(None) };
        let mut strays = BTreeMap::<usize, Vec<&[u8]>>::new();
        for key in keys.iter().filter(|key| self.plan.fate(self.source.name(), db, key) == Fate::Stray) {
            let owner = &self.plan.from.owner(db, key).name;
            match self.owners.iter().position(|(it, _)| it.name() == owner) {
                Some(owner) if !self.leftovers.contains(db, key) => strays.entry(owner).or_default().push(key),
                _ => self.findings.leftovers += 1,
            }
        }
        let mut found = BTreeMap::new();
        for (owner, strays) in strays {
            let sizes = scan::sizes(self.source.connection(), &strays).await?;
            let connection = &mut self.owners[owner].1;
            connection.select(db).await?;
            let (taken, mut movable) = (scan::sizes(connection, &strays).await?, Vec::new());
            for ((name, size), taken) in strays.into_iter().zip(sizes).zip(taken) {
                match taken {
                    0 => movable.push((Key::new(db, name), size)),
                    _ => self.findings.conflict(Key::new(db, name)),
                }
            }
            found.insert(owner, movable);
        }
        Ok(Some(found))
    }

    /// Returns how many keys moved, and about how many bytes.
    async fn hand_over(
        &mut self,
        owner: usize,
        strays: &[(Key, u64)],
        tracker: &mut Tracker,
    ) -> Result<(u64, u64), Error> {
        let (source, target, db) = (&self.source, &self.owners[owner].0, strays.first().map_or(0, |(key, _)| key.db));
        let slots = Vec::from_iter((0..strays.len()).map(|slot| scratch(source.name(), slot)));
        let copies = strays.iter().zip(&slots).map(|((key, size), slot)| copy_aside(source, target, key, slot, *size));
        let copied = try_join_all(Vec::from_iter(copies)).await?;
        failpoint::reach("repair-copied").await;
        let mut written = HashSet::new();
        tracker.poll(|name| _ = written.insert(name.to_vec())).await?;

        let (receipts, mut bytes) = (receipts(source.name()), 0);
        let mut keys = vec![receipts.as_slice()];
        for (((key, _), slot), copied) in strays.iter().zip(&slots).zip(copied) {
            match copied {
                Ok(size) if !written.contains(&key.name) => {
                    keys.extend([slot.as_slice(), &key.name]);
                    bytes += size;
                }
                Ok(_) | Err(Stop::Changed) => self.findings.conflict(key.clone()),
                Err(Stop::Failed(obstacle)) => _ = self.findings.obstacle.get_or_insert(obstacle),
            }
        }
        let (owner, count) = (&mut self.owners[owner].1, keys.len().to_string());
        owner.select(db).await?;
        let made = owner.call("EVAL", &[&[ADOPT, count.as_bytes()], keys.as_slice()].concat()).await?;
        let made = made.frame().int().unwrap_or_default().unsigned_abs();
        self.findings.conflicts += (keys.len() as u64 / 2).saturating_sub(made);
        failpoint::reach("repair-adopted").await;
        settle(self.source.connection(), owner, db).await?;
        Ok((made, bytes))
    }
}

/// A key that cannot be copied does not keep the others from it.
async fn copy_aside(
    source: &Source,
    target: &Target,
    key: &Key,
    slot: &[u8],
    size: u64,
) -> Result<Result<u64, Stop>, Error> {
    match copy::copy_whole(source, target, key, slot, size).await {
        Err(Stop::Failed(error)) if !error.is_about_one_key() => Err(error),
        outcome => Ok(outcome),
    }
}

impl Findings {
    fn conflict(&mut self, key: Key) {
        self.conflicts += 1;
        if self.conflict_examples.len() < MAX_EXAMPLES {
            self.conflict_examples.push(key);
        }
    }
}
