//! The checks that come before a change is stored. They leave every node as they found it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::{join_all, try_join_all};

use super::census::{self, BigKey, Census, Volume};
use super::functions::Libraries;
use super::plan::Plan;
use super::vitals::Vitals;
use super::wire::{Dial, Fault, Wire, quote};
use super::{Refusal, changes, fencing};
use crate::own_keys;
use crate::topology::{Node, State};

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
    /// What only `FORCE` lets pass.
    pub warnings: Vec<String>,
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
    wire: Wire,
    vitals: Vitals,
    census: Census,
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
pub async fn run(dial: &Dial, state: &State, plan: &Plan, sample: u64) -> Result<Forecast, Refusal> {
    let (targets, sources) = tokio::join!(
        join_all(plan.targets.iter().map(|node| Party::meet(dial, state, plan, node, sample))),
        join_all(plan.sources.iter().map(|node| Party::meet(dial, state, plan, node, sample))),
    );
    let mut forecast = Forecast::default();
    let mut targets = present_targets(plan, targets, &mut forecast.warnings)?;
    let mut sources = present_sources(plan, sources)?;
    check_identities(dial, plan, &targets).await?;

    forecast.shares = plan.to.nodes().iter().map(|node| node.name.clone()).zip(plan.to.ring().shares()).collect();
    for Party { wire, census, .. } in &sources {
        let moves =
            census.leaving.iter().map(|(to, &volume)| Move { from: wire.name().into(), to: to.clone(), volume });
        forecast.moves.extend(moves);
        forecast.big_keys.extend_from_slice(&census.big_keys);
        forecast.sampled |= census.sampled;
    }
    census::keep_biggest(&mut forecast.big_keys);

    // Without a copy, strays on a source play no part.
    for party in targets.iter().chain(sources.iter().filter(|_| plan.copy)) {
        forecast.warnings.extend(party.census.stray.as_ref().map(|(db, key)| stray(party.wire.name(), *db, key)));
    }
    if let (Some(source), Some(joiner)) =
        (sources.first_mut(), targets.iter_mut().find(|it| plan.joins(it.wire.node())))
    {
        forecast.warnings.extend(compare_libraries(&mut source.wire, &mut joiner.wire).await?);
    }
    if plan.copy {
        try_join_all(sources.iter_mut().map(|source| source.rehearse_giving(dial))).await?;
        for target in &mut targets {
            target.rehearse_taking(&sources).await?;
            let incoming = forecast.sum(|it| it.to == target.wire.name()).bytes;
            forecast.warnings.extend(target.lacks_room(incoming));
            for source in &mut sources {
                forecast.warnings.extend(target.falls_short_of(source));
                forecast.warnings.extend(compare_formats(source, target).await?);
            }
        }
    }
    forecast.warnings.sort();
    forecast.warnings.dedup();
    if !plan.force && !forecast.warnings.is_empty() {
        return Err(Refusal::NeedsForce(forecast.warnings));
    }
    Ok(forecast)
}

pub fn stray(node: &str, db: u32, key: &[u8]) -> String {
    format!(
        "node {node} holds stray keys, which the ring does not place there, such as {} in database {db} (FORCE \
         deletes those in the ranges that a node takes over, and leaves the rest)",
        quote(key)
    )
}

fn present_targets(
    plan: &Plan,
    found: Vec<Result<Party, Fault>>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Party>, Refusal> {
    let mut targets = Vec::new();
    for (node, party) in plan.targets.iter().zip(found) {
        let unfit = |what| Err(Refusal::Unfit(format!("node {} at {} {what}", node.name, node.address)));
        match party {
            Ok(party) if party.vitals.is_cluster => return unfit("is in cluster mode; a node is a standalone server"),
            Ok(party) if !party.vitals.is_primary => return unfit("is a replica; a node must be a primary"),
            Ok(party) => targets.push(party),
            Err(fault @ Fault::Unreachable { .. }) if !plan.copy && !plan.joins(node) && !plan.is_repoint() => {
                warnings.push(fault.to_string());
            }
            Err(fault) => return Err(fault.into()),
        }
    }
    Ok(targets)
}

fn present_sources(plan: &Plan, found: Vec<Result<Party, Fault>>) -> Result<Vec<Party>, Refusal> {
    let mut sources = Vec::new();
    for party in found {
        match party {
            Ok(party) if plan.copy && !party.vitals.is_primary => {
                let name = party.wire.name();
                return Err(Refusal::Unfit(format!("node {name} is a replica; PROXY REPOINT it to its primary first")));
            }
            Ok(party) => sources.push(party),
            Err(Fault::Unreachable { .. }) if !plan.copy => {}
            Err(fault @ Fault::Unreachable { .. }) => {
                return Err(Refusal::Unfit(format!("{fault}; if it is gone for good, remove it with NOCOPY")));
            }
            Err(fault) => return Err(fault.into()),
        }
    }
    Ok(sources)
}

/// A server under two names would have its keys copied onto themselves, and then cleaned away.
async fn check_identities(dial: &Dial, plan: &Plan, targets: &[Party]) -> Result<(), Refusal> {
    let identify = async |node| Some((node, Vitals::read(&mut dial.open(node).await.ok()?).await.ok()?.history.run_id));
    // The address that a repointed node leaves is as likely as not to be dead.
    let others = plan.from.nodes().iter().filter(|node| plan.copy || !plan.leaves(node));
    let others = others.filter(|node| !plan.is_repoint() || !plan.sources.contains(node));
    for (node, run_id) in join_all(others.map(identify)).await.into_iter().flatten() {
        let is_twin = |target: &Party| target.vitals.history.run_id == run_id && target.wire.name() != node.name;
        if !run_id.is_empty() && targets.iter().any(is_twin) {
            return Err(Refusal::DuplicateServer(node.name.clone()));
        }
    }
    Ok(())
}

impl Party {
    async fn meet(dial: &Dial, state: &State, plan: &Plan, node: &Node, sample: u64) -> Result<Self, Fault> {
        let mut wire = dial.open(node).await?;
        let vitals = Vitals::read(&mut wire).await?;
        fencing::own_links(&mut wire, state).await?;
        let census = match plan.is_repoint() || vitals.is_cluster {
            true => Census::default(),
            false => Census::take(&mut wire, &vitals, plan, sample).await?,
        };
        let clock = clock(&mut wire).await?;
        let durability = match vitals.append_only {
            true if wire.config("appendfsync").await?.as_deref() == Some("always") => Durability::SyncedLog,
            true => Durability::Log,
            false if wire.config("save").await?.is_some_and(|rules| !rules.is_empty()) => Durability::Snapshots,
            false => Durability::None,
        };
        wire.select(0).await?;
        Ok(Self { wire, vitals, census, clock, durability })
    }

    /// Tries the commands that a source will get, on a key that does not exist.
    async fn rehearse_giving(&mut self, dial: &Dial) -> Result<(), Fault> {
        for command in ["DUMP", "PTTL", "TYPE", "MEMORY USAGE", "UNLINK", "GET"] {
            self.wire.call(command, &[own_keys::PROBE]).await?;
        }
        self.wire.call("SCAN 0 COUNT 1", &[]).await?;
        fencing::rehearse(&mut self.wire).await?;
        // The data path needs it to recall blocked commands for the hold.
        self.wire.call("CLIENT UNBLOCK", &[i64::MAX.to_string().as_bytes()]).await?;
        changes::listen(dial, self.wire.node()).await.map(drop)
    }

    /// Tries the commands that a target will get, in forms that store nothing.
    async fn rehearse_taking(&mut self, sources: &[Party]) -> Result<(), Fault> {
        let restored = self.wire.ask("RESTORE", &[own_keys::PROBE, b"0", b"no payload"]).await?;
        if !restored.frame().is_error("ERR DUMP payload") {
            self.wire.accept("RESTORE", restored)?;
        }
        self.wire.call("SET", &[own_keys::PROBE, b"", b"XX"]).await?;
        self.wire.call("UNLINK", &[own_keys::PROBE]).await?;
        self.wire.call("SCAN 0 COUNT 1", &[]).await?;
        fencing::rehearse(&mut self.wire).await?;
        let highest = sources.iter().filter_map(|source| source.vitals.databases.keys().next_back()).max();
        self.wire.select(highest.copied().unwrap_or_default()).await?;
        self.wire.select(0).await
    }

    fn lacks_room(&self, incoming: u64) -> Option<String> {
        let free = self.vitals.max_memory.saturating_sub(self.vitals.used_memory);
        let name = self.wire.name();
        (self.vitals.max_memory > 0 && incoming > free)
            .then(|| format!("node {name} has no room: about {incoming} bytes would move, and maxmemory leaves {free}"))
    }

    fn falls_short_of(&self, source: &Party) -> impl Iterator<Item = String> + use<> {
        let (name, other) = (self.wire.name(), source.wire.name());
        let skew = (self.clock.0 - source.clock.1).max(source.clock.0 - self.clock.1);
        let clock = (skew > CLOCK_TOLERANCE.as_secs_f64())
            .then(|| format!("the clock of node {name} is {skew:.1} s away from that of node {other}"));
        let persistence = (self.durability < source.durability).then(|| {
            let (weak, strong) = (self.durability.describe(), source.durability.describe());
            format!("node {name} has weaker persistence ({weak}) than node {other} ({strong})")
        });
        clock.into_iter().chain(persistence)
    }

    /// A value in this node's DUMP format. `None` if it is too full to make one, as a source may well be.
    async fn specimen(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let stored = self.wire.ask("SET", &[own_keys::PROBE, b"1", b"PX", b"10000"]).await?;
        if stored.frame().is_error("OOM") {
            return Ok(None);
        }
        let payload = self.wire.call("DUMP", &[own_keys::PROBE]).await?;
        self.wire.call("UNLINK", &[own_keys::PROBE]).await?;
        Ok(payload.frame().bytes().map(Vec::from))
    }

    async fn rejects_format_of(&mut self, other: &mut Party) -> Result<bool, Fault> {
        let Some(payload) = other.specimen().await? else { return Ok(false) };
        let restored = self.wire.ask("RESTORE", &[own_keys::PROBE, b"10000", &payload, b"REPLACE"]).await?;
        self.wire.call("UNLINK", &[own_keys::PROBE]).await?;
        Ok(restored.frame().is_error("ERR DUMP payload"))
    }
}

/// Fails if keys cannot go to the target, and warns if they could never come back.
async fn compare_formats(source: &mut Party, target: &mut Party) -> Result<Option<String>, Refusal> {
    if source.vitals.version == target.vitals.version {
        return Ok(None);
    }
    let [giver, taker] = [&*source, &*target].map(|it| format!("node {} ({})", it.wire.name(), it.vitals.version));
    if target.rejects_format_of(source).await? {
        return Err(Refusal::Unfit(format!("{taker} cannot restore the DUMP format of {giver}; use the same version")));
    }
    let one_way = source.rejects_format_of(target).await?;
    Ok(one_way.then(|| format!("{giver} cannot restore the DUMP format of {taker}, so keys can move one way only")))
}

async fn compare_libraries(source: &mut Wire, joiner: &mut Wire) -> Result<Option<String>, Fault> {
    let (fleets, own) = (Libraries::read(source).await?, Libraries::read(joiner).await?);
    let name = joiner.name();
    Ok(own.beyond(&fleets).map(|it| format!("node {name} has a function library of its own, {}, to delete", quote(it))))
}

async fn clock(wire: &mut Wire) -> Result<(f64, f64), Fault> {
    let here = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let before = here();
    let reply = wire.call("TIME", &[]).await?;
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
