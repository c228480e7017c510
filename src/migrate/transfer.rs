//! One attempt to bring the targets level with the sources. Any fault spoils it, and the next starts from nothing.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::copier::{Copier, Work};
use super::functions::Libraries;
use super::marker::{Marker, Receipt};
use super::pacer::Round;
use super::plan::Plan;
use super::vitals::{History, Vitals};
use super::wire::{Dial, Fault, Wire};
use super::{aftermath, fencing};
use crate::net::NodeAddress;
use crate::own_keys;
use crate::topology::{Node, State};

/// How long the first pass runs between looks at the nodes' health, the backlog and the settings.
const SLICE: Duration = Duration::from_millis(50);

/// Well under a second, the shortest `timeout` after which a node hangs up on a quiet link.
const KEEP_ALIVE: Duration = Duration::from_millis(300);

/// A script, because a cancelled hold lets clients take locks at any moment. Fences are below 2^53, so Lua compares
/// them exactly.
const RAISE_FENCE: &[u8] = b"if (tonumber(redis.call('GET', KEYS[1])) or 0) < tonumber(ARGV[1]) then \
    redis.call('SET', KEYS[1], ARGV[1]) end";

pub struct Transfer<'a> {
    plan: &'a Plan,
    dial: &'a Dial,
    sources: Vec<Party>,
    targets: Vec<Party>,
    /// None when the change copies nothing.
    copiers: Vec<Copier<'a>>,
    /// What the nodes that join were last given.
    libraries: Option<Libraries>,
    pinged: Instant,
}

/// A node, and what it had been through before anything was copied.
struct Party {
    wire: Wire,
    history: History,
}

impl<'a> Transfer<'a> {
    /// With `purge`, first deletes what the targets have in the ranges that they take over.
    pub async fn start(dial: &'a Dial, plan: &'a Plan, purge: bool) -> Result<Self, Fault> {
        let (sources, mut targets) = tokio::try_join!(
            Party::meet_all(dial, &plan.sources, |_| !plan.copy),
            Party::meet_all(dial, &plan.targets, |target| plan.can_spare(target)),
        )?;
        // After the histories were read, so that nothing can bring the purged keys back unseen.
        try_join_all(targets.iter_mut().filter(|_| purge).map(|it| aftermath::purge(&mut it.wire, plan))).await?;
        let copiers = plan.sources.iter().filter(|_| plan.copy).map(|source| Copier::start(dial, plan, source));
        let copiers = try_join_all(copiers).await?;
        let mut transfer = Self { plan, dial, sources, targets, copiers, libraries: None, pinged: Instant::now() };
        transfer.share_libraries().await?;
        Ok(transfer)
    }

    pub fn has_scanned_all(&self) -> bool {
        self.copiers.iter().all(Copier::has_scanned_all)
    }

    /// Whether so many keys have changed that they should not wait for the end of the first pass.
    pub fn is_behind(&self) -> bool {
        self.copiers.iter().any(|copier| copier.changes.is_behind())
    }

    /// One slice of the first pass, sized for `rate` keys a second.
    pub async fn scan(&mut self, rate: u64) -> Result<Work, Fault> {
        let share = rate as f64 * SLICE.as_secs_f64() / self.copiers.len() as f64;
        let quota = if rate == 0 { usize::MAX } else { share.ceil() as usize };
        let work = try_join_all(self.copiers.iter_mut().map(|copier| copier.scan(SLICE, quota))).await?;
        self.poll().await?;
        Ok(work.into_iter().fold(Work::default(), Work::merge))
    }

    /// Copies the keys that had changed at the last poll, and polls again.
    pub async fn round(&mut self) -> Result<(Round, Work), Fault> {
        let (started, keys) = (Instant::now(), self.backlog());
        let work = self.catch_up().await?;
        self.poll().await?;
        Ok((Round { keys, elapsed: started.elapsed(), left: self.backlog() }, work))
    }

    /// Learns which keys have changed, and fails if anything has happened to a node that spoils the copy.
    pub async fn poll(&mut self) -> Result<(), Fault> {
        self.keep_alive().await?;
        let plan = self.plan;
        tokio::try_join!(
            try_join_all(self.copiers.iter_mut().map(|copier| copier.changes.poll(plan))),
            try_join_all(self.targets.iter_mut().filter(|_| plan.copy).map(Party::kept_all)),
        )?;
        Ok(())
    }

    /// The name of a target whose replicas lack some of the copies. A failover there would lose keys that the source's
    /// replicas have long had.
    pub async fn unreplicated(&mut self) -> Result<Option<String>, Fault> {
        let (plan, marker) = (self.plan, &Marker::new(self.plan.from.layout(), None));
        let lagging = self.targets.iter_mut().filter(|_| plan.copy).map(|Party { wire, .. }| async move {
            let replicas = Vitals::read(wire).await?.replicas;
            let level = aftermath::await_replicas(wire, marker, replicas).await?;
            Ok::<_, Fault>((!level).then(|| wire.name().to_owned()))
        });
        Ok(try_join_all(lagging).await?.into_iter().flatten().next())
    }

    /// With every proxy holding: shuts out those that have no lease, and copies the last changes.
    pub async fn drain(&mut self, state: &State) -> Result<Work, Fault> {
        try_join_all(self.sources.iter_mut().map(|source| fencing::evict(&mut source.wire, state))).await?;
        let plan = self.plan;
        try_join_all(self.copiers.iter_mut().map(|copier| copier.changes.poll(plan))).await?;
        self.catch_up().await
    }

    /// The name of a leaving node whose journal still has a value to deliver, which nobody would look for afterwards.
    pub async fn undelivered(&mut self) -> Result<Option<String>, Fault> {
        for (Party { wire, .. }, copier) in self.sources.iter_mut().zip(&self.copiers) {
            let leaves = self.plan.leaves(wire.node());
            for &db in copier.changes.databases().iter().filter(|_| leaves) {
                wire.select(db).await?;
                if wire.call("EXISTS", &[own_keys::JOURNAL]).await?.frame().int() != Some(0) {
                    return Ok(Some(wire.name().into()));
                }
            }
        }
        Ok(None)
    }

    /// After [`Self::drain`]: hands over what is not a client's key, and has each target sign for all that it got.
    pub async fn seal(&mut self, witness: &str) -> Result<(), Fault> {
        self.share_libraries().await?;
        let fences = try_join_all(self.sources.iter_mut().map(Party::fence)).await?;
        let (plan, dial, fence) = (self.plan, self.dial, fences.into_iter().flatten().max());
        try_join_all(self.targets.iter_mut().map(|target| target.seal(plan, fence, witness))).await?;
        try_join_all(self.sources.iter().chain(&self.targets).filter(|_| plan.copy).map(|it| it.is_current(dial)))
            .await
            .map(drop)
    }

    /// Some links have nothing to do until the hold, where finding one closed would spoil the whole copy.
    async fn keep_alive(&mut self) -> Result<(), Fault> {
        if self.pinged.elapsed() > KEEP_ALIVE {
            self.pinged = Instant::now();
            let mut wires = Vec::from_iter(self.sources.iter_mut().chain(&mut self.targets).map(|it| &mut it.wire));
            self.copiers.iter_mut().for_each(|copier| wires.extend(copier.wires()));
            try_join_all(wires.into_iter().map(|wire| wire.call("PING", &[]))).await?;
        }
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.copiers.iter().map(|copier| copier.changes.backlog()).sum()
    }

    async fn catch_up(&mut self) -> Result<Work, Fault> {
        let work = try_join_all(self.copiers.iter_mut().map(Copier::catch_up)).await?;
        Ok(work.into_iter().fold(Work::default(), Work::merge))
    }

    async fn share_libraries(&mut self) -> Result<(), Fault> {
        let joiner = self.targets.iter_mut().find(|target| self.plan.joins(target.wire.node()));
        let (Some(source), Some(joiner)) = (self.sources.first_mut(), joiner) else { return Ok(()) };
        let libraries = Libraries::read(&mut source.wire).await?;
        if self.libraries.as_ref() != Some(&libraries) {
            libraries.install(&mut joiner.wire).await?;
            self.libraries = Some(libraries);
        }
        Ok(())
    }
}

impl Party {
    async fn meet_all(dial: &Dial, nodes: &[Node], can_spare: impl Fn(&Node) -> bool) -> Result<Vec<Self>, Fault> {
        let met = join_all(nodes.iter().map(|node| Self::meet(dial, node))).await;
        let needed = nodes.iter().zip(met).filter(|(node, party)| party.is_ok() || !can_spare(node));
        needed.map(|(_, party)| party).collect()
    }

    async fn meet(dial: &Dial, node: &Node) -> Result<Self, Fault> {
        let mut wire = dial.open(node).await?;
        let vitals = Vitals::read(&mut wire).await?;
        if !vitals.is_primary {
            return Err(Fault::Unreachable { node: node.name.clone(), cause: "it has become a replica".into() });
        }
        // INFO answers while a node is still loading its data, and nothing else does.
        wire.call("PING", &[]).await?;
        Ok(Self { wire, history: vitals.history })
    }

    async fn kept_all(&mut self) -> Result<(), Fault> {
        Vitals::read(&mut self.wire).await?.kept_all_since(&self.history, self.wire.name())
    }

    async fn fence(&mut self) -> Result<Option<i64>, Fault> {
        self.wire.select(0).await?;
        Ok(self.wire.call("GET", &[own_keys::FENCE.as_bytes()]).await?.frame().int())
    }

    async fn seal(&mut self, plan: &Plan, fence: Option<i64>, witness: &str) -> Result<(), Fault> {
        if let Some(fence) = fence {
            self.wire
                .call("EVAL", &[RAISE_FENCE, b"1", own_keys::FENCE.as_bytes(), fence.to_string().as_bytes()])
                .await?;
        }
        if plan.copy {
            let receipt = Receipt { witness: witness.into(), history: self.history.clone() };
            Marker::new(plan.from.layout(), Some(receipt)).write(&mut self.wire).await?;
            self.kept_all().await?;
        } else if plan.joins(self.wire.node()) {
            // It may have served another fleet, whose marker would pass for news of a lost state.
            Marker::erase(&mut self.wire).await?;
        }
        Ok(())
    }

    /// After a failover the old primary may go on answering for a while, though clients write to the new one.
    async fn is_current(&self, dial: &Dial) -> Result<(), Fault> {
        let node = self.wire.node();
        if matches!(node.address, NodeAddress::Sentinel(_))
            && Vitals::read(&mut dial.open(node).await?).await?.history.run_id != self.history.run_id
        {
            return Err(Fault::Disturbed(format!("node {} has failed over", node.name)));
        }
        Ok(())
    }
}
