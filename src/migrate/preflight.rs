//! The checks that come before a change is stored. They leave every node as they found it.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::connection::{Connection, ConnectionFactory};
use super::copy::{self, NodeTarget, Source, Tracker};
use super::edit::{Refusal, Warning};
use super::error::Error;
use super::estimate::{self, BigKey, Estimate, Volume};
use super::functions::Libraries;
use super::key::quote;
use super::plan::Plan;
use super::{features, history, repoint, stale_links};
use crate::backend::{Eviction, NodeInfo};
use crate::net::unix_time;
use crate::own_keys;
use crate::topology::{Node, Primary, State};

/// How many keys of the sample are tried out at a time.
const MAX_REHEARSING: usize = 64;

/// Field TTLs, limiter windows and fences are in absolute time, so they shift by as much as the clocks differ.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

/// What a change would do.
#[derive(Debug, Default)]
pub struct Forecast {
    pub moves: Vec<Move>,
    pub big_keys: Vec<BigKey>,
    /// Whether the figures are scaled up from a sample.
    pub sampled: bool,
    /// Each node's share of the ring afterwards.
    pub shares: Vec<(String, f64)>,
    pub warnings: Vec<Warning>,
    /// What the server at a node's new address replicates, if it is to be promoted.
    pub promotion: Option<Primary>,
}

#[derive(Debug)]
pub struct Move {
    pub from: String,
    pub to: String,
    pub volume: Volume,
}

impl Forecast {
    pub fn total(&self) -> Volume {
        self.sum(|_| true)
    }

    fn sum(&self, counts: impl Fn(&Move) -> bool) -> Volume {
        let volumes = self.moves.iter().filter(|it| counts(it)).map(|it| it.volume);
        volumes.fold(Volume::default(), |a, b| Volume { keys: a.keys + b.keys, bytes: a.bytes + b.bytes })
    }
}

/// A source or a target, as found.
struct Party {
    connection: Connection,
    info: NodeInfo,
    estimate: Estimate,
    /// How far its clock is ahead of this machine's, in seconds, at least and at most.
    clock: (f64, f64),
    durability: Durability,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Durability {
    None,
    Snapshots,
    Log,
    SyncedLog,
}

/// Checks `plan` against the nodes, looking at about `sample` keys in each database of each.
pub async fn run(
    connections: &ConnectionFactory,
    state: &State,
    plan: &Plan,
    sample: u64,
) -> Result<Forecast, Refusal> {
    let (targets, sources) = tokio::join!(
        join_all(plan.targets.iter().map(|node| Party::meet(connections, state, plan, node, sample))),
        join_all(plan.sources.iter().map(|node| Party::meet(connections, state, plan, node, sample))),
    );
    let mut forecast = Forecast::default();
    let mut targets = present_targets(plan, targets, &mut forecast.warnings)?;
    let mut sources = present_sources(plan, sources)?;
    check_identities(connections, plan, &targets).await?;
    if let Some(new) = targets.first_mut().filter(|_| plan.is_repoint()) {
        let old = sources.first_mut().map(|old| &mut old.connection);
        forecast.promotion = repoint::examine(old, &mut new.connection, plan).await?;
        if forecast.promotion.is_some() {
            repoint::rehearse(&mut new.connection).await?;
        }
    }

    forecast.shares = plan.to.nodes().iter().map(|node| node.name.clone()).zip(plan.to.ring().shares()).collect();
    for Party { connection, estimate, .. } in &sources {
        let from = connection.name();
        forecast.moves.extend(estimate.leaving.iter().map(|(to, &volume)| Move {
            from: from.into(),
            to: to.clone(),
            volume,
        }));
        forecast.big_keys.extend_from_slice(&estimate.big_keys);
        forecast.sampled |= estimate.sampled;
    }
    estimate::keep_biggest(&mut forecast.big_keys);

    // Without a copy, strays on a source play no part.
    for party in targets.iter().chain(sources.iter().filter(|_| plan.copy)) {
        forecast.warnings.extend(party.check_misplaced(plan)?);
    }
    if let (Some(source), Some(joiner)) =
        (sources.first_mut(), targets.iter_mut().find(|it| plan.joins(it.connection.node())))
    {
        forecast.warnings.extend(compare_libraries(&mut source.connection, &mut joiner.connection).await?);
    }
    if plan.copy {
        try_join_all(sources.iter_mut().map(|source| source.rehearse_giving(connections))).await?;
        let eviction = history::common_eviction(sources.iter().map(|source| &source.info));
        for target in &mut targets {
            target.rehearse_taking(&sources).await?;
            let incoming = forecast.sum(|it| it.to == target.connection.name()).bytes;
            forecast.warnings.extend(target.lacks_room(incoming, eviction));
            for source in &mut sources {
                forecast.warnings.extend(target.falls_short_of(source));
                if !source.estimate.leaving.contains_key(target.connection.name()) {
                    continue;
                }
                forecast.warnings.extend(compare_indexes(&mut source.connection, &mut target.connection).await?);
                rehearse_keys(connections, source, target).await?;
            }
        }
    }
    forecast.warnings.sort_by_cached_key(Warning::to_string);
    forecast.warnings.dedup();
    if !plan.force && !forecast.warnings.is_empty() {
        return Err(Refusal::NeedsForce(forecast.warnings));
    }
    Ok(forecast)
}

fn present_targets(
    plan: &Plan,
    found: Vec<Result<Party, Error>>,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Party>, Refusal> {
    let mut targets = Vec::new();
    for (node, party) in plan.targets.iter().zip(found) {
        match party {
            Ok(party) if party.info.is_cluster => return Err(Refusal::ClusterMode(node.clone().into())),
            Ok(party) if !party.info.is_primary && !plan.is_repoint() => {
                return Err(Refusal::TargetIsReplica(node.clone().into()));
            }
            Ok(party) => targets.push(party),
            Err(error @ Error::Unreachable { .. }) if !plan.copy && !plan.joins(node) && !plan.is_repoint() => {
                warnings.push(Warning::Node(error));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(targets)
}

fn present_sources(plan: &Plan, found: Vec<Result<Party, Error>>) -> Result<Vec<Party>, Refusal> {
    let mut sources = Vec::new();
    for party in found {
        match party {
            Ok(party) if plan.copy && !party.info.is_primary => {
                return Err(Refusal::SourceIsReplica(party.connection.name().into()));
            }
            Ok(party) => sources.push(party),
            Err(Error::Unreachable { .. }) if !plan.copy => {}
            Err(error @ Error::Unreachable { .. }) => return Err(Refusal::SourceIsDown(error)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(sources)
}

/// A server under two names would have its keys copied onto themselves, and then cleaned away.
async fn check_identities(connections: &ConnectionFactory, plan: &Plan, targets: &[Party]) -> Result<(), Refusal> {
    let identify = async |node| Some((node, connections.info(node).await.ok()?.history.run_id));
    // The address that a repointed node leaves is as likely as not to be dead.
    let others = plan.from.nodes().iter().filter(|node| plan.copy || !plan.leaves(node));
    let others = others.filter(|node| !plan.is_repoint() || !plan.sources.contains(node));
    for (node, run_id) in join_all(others.map(identify)).await.into_iter().flatten() {
        let is_twin = |target: &Party| target.info.history.run_id == run_id && target.connection.name() != node.name;
        if !run_id.is_empty() && targets.iter().any(is_twin) {
            return Err(Refusal::DuplicateServer(node.name.clone()));
        }
    }
    Ok(())
}

impl Party {
    async fn meet(
        connections: &ConnectionFactory,
        state: &State,
        plan: &Plan,
        node: &Node,
        sample: u64,
    ) -> Result<Self, Error> {
        let mut connection = connections.open(node).await?;
        let info = connection.info().await?;
        stale_links::own_links(&mut connection, state).await?;
        let estimate = match plan.is_repoint() || info.is_cluster {
            true => Estimate::default(),
            false => Estimate::take(&mut connection, &info, plan, sample).await?,
        };
        let clock = clock(&mut connection).await?;
        let durability = match info.append_only {
            true if connection.config("appendfsync").await?.as_deref() == Some("always") => Durability::SyncedLog,
            true => Durability::Log,
            false if connection.config("save").await?.is_some_and(|rules| !rules.is_empty()) => Durability::Snapshots,
            false => Durability::None,
        };
        connection.select(0).await?;
        Ok(Self { connection, info, estimate, clock, durability })
    }

    /// Tries the commands that a source will get, on a key that does not exist.
    async fn rehearse_giving(&mut self, connections: &ConnectionFactory) -> Result<(), Error> {
        for command in ["DUMP", "PTTL", "TYPE", "MEMORY USAGE", "UNLINK", "GET"] {
            self.connection.call(command, &[own_keys::PROBE]).await?;
        }
        self.connection.call("SCAN 0 COUNT 1", &[]).await?;
        stale_links::rehearse(&mut self.connection).await?;
        // The data path needs it to recall blocked commands for the hold.
        self.connection.call("CLIENT UNBLOCK", &[i64::MAX.to_string().as_bytes()]).await?;
        Tracker::start(connections, self.connection.node()).await.map(drop)
    }

    /// Tries the commands that a target will get, in forms that store nothing.
    async fn rehearse_taking(&mut self, sources: &[Party]) -> Result<(), Error> {
        let restored = self.connection.ask("RESTORE", &[own_keys::PROBE, b"0", b"no payload"]).await?;
        if !restored.frame().is_error("ERR DUMP payload") {
            self.connection.accept("RESTORE", restored)?;
        }
        self.connection.call("SET", &[own_keys::PROBE, b"", b"XX"]).await?;
        self.connection.call("UNLINK", &[own_keys::PROBE]).await?;
        self.connection.call("SCAN 0 COUNT 1", &[]).await?;
        stale_links::rehearse(&mut self.connection).await?;
        let highest = sources.iter().filter_map(|source| source.info.databases.keys().next_back()).max();
        self.connection.select(highest.copied().unwrap_or_default()).await?;
        self.connection.select(0).await
    }

    /// A stray has no other copy, so not even FORCE lets one be overwritten. Returns what FORCE does let pass.
    fn check_misplaced(&self, plan: &Plan) -> Result<Vec<Warning>, Error> {
        let (node, found) = (self.connection.node(), &self.estimate);
        if let Some(key) = &found.stray_in_the_way {
            return Err(plan.stray(node, key.clone()));
        }
        let aside = found.stray_aside.clone().map(|key| plan.stray(node, key));
        let leftover = found.leftover_in_the_way.clone().map(|key| Error::Leftover { node: node.name.clone(), key });
        match aside.into_iter().chain(leftover).collect::<Vec<_>>() {
            errors if !plan.force && !errors.is_empty() => Err(errors[0].clone()),
            errors => Ok(errors.into_iter().map(Warning::Node).collect()),
        }
    }

    /// A cache makes room. One that evicts only keys with a TTL is known to be one only once it has done so.
    fn lacks_room(&self, incoming: u64, sources: Eviction) -> Option<Warning> {
        let NodeInfo { max_memory, used_memory, eviction, .. } = self.info;
        let makes_room =
            history::is_cache(&self.info, sources) && (eviction == Eviction::AnyKey || self.info.history.evicted > 0);
        let free = max_memory.saturating_sub(used_memory);
        (max_memory > 0 && incoming > free && !makes_room).then(|| Warning::NoRoom {
            node: self.connection.name().into(),
            incoming,
            free,
        })
    }

    fn falls_short_of(&self, source: &Party) -> impl Iterator<Item = Warning> + use<> {
        let (node, other) = (self.connection.name().to_owned(), source.connection.name().to_owned());
        let seconds = (self.clock.0 - source.clock.1).max(source.clock.0 - self.clock.1);
        let clock = (seconds > CLOCK_TOLERANCE.as_secs_f64()).then(|| Warning::Clock {
            node: node.clone(),
            other: other.clone(),
            seconds,
        });
        let (weak, strong) = (self.durability.describe(), source.durability.describe());
        let persistence =
            (self.durability < source.durability).then_some(Warning::Persistence { node, other, weak, strong });
        clock.into_iter().chain(persistence)
    }
}

/// Fails if one of the sampled keys has what the target cannot take, or what no copy keeps. One that the sample missed
/// ends the change when its turn comes.
async fn rehearse_keys(connections: &ConnectionFactory, giver: &Party, taker: &Party) -> Result<(), Error> {
    let source = Source::open(connections, giver.connection.node()).await?;
    if giver.info.version == taker.info.version && !source.features.has(features::TIME_SERIES) {
        return Ok(());
    }
    let mut target = NodeTarget::open(connections, taker.connection.node()).await?;
    target.is_rehearsal = true;
    let target = target.into();
    let keys = giver.estimate.examples.get(taker.connection.name()).into_iter().flatten();
    let rehearsals = Vec::from_iter(keys.map(|(key, size)| copy::rehearse(&source, &target, key, *size)));
    copy::run_all(rehearsals, MAX_REHEARSING).await.map(drop)
}

async fn compare_libraries(source: &mut Connection, joiner: &mut Connection) -> Result<Vec<Warning>, Error> {
    let (fleets, own) = (Libraries::read(source).await?, Libraries::read(joiner).await?);
    Ok(own.beyond(&fleets).map(|it| Warning::OwnLibrary { node: joiner.name().into(), library: quote(it) }).collect())
}

/// A search index is no key, so nothing copies it.
async fn compare_indexes(source: &mut Connection, target: &mut Connection) -> Result<Vec<Warning>, Error> {
    let (theirs, own) = (source.ask("FT._LIST", &[]).await?, target.ask("FT._LIST", &[]).await?);
    let missing = theirs.frame().items().filter(|index| own.frame().items().all(|it| it.bytes() != index.bytes()));
    let (node, other) = (target.name(), source.name());
    let warn = |index: &[u8]| Warning::SearchIndex { node: node.into(), other: other.into(), index: quote(index) };
    Ok(missing.filter_map(|index| index.bytes()).map(warn).collect())
}

async fn clock(connection: &mut Connection) -> Result<(f64, f64), Error> {
    let here = || unix_time().as_secs_f64();
    let before = here();
    let reply = connection.call("TIME", &[]).await?;
    let part = |index| reply.frame().item(index).and_then(|part| part.int()).unwrap_or_default() as f64;
    let there = part(0) + part(1) / 1e6;
    Ok((there - here(), there - before))
}

impl Durability {
    fn describe(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Snapshots => "snapshots",
            Self::Log => "appendonly",
            Self::SyncedLog => "appendonly with appendfsync always",
        }
    }
}
