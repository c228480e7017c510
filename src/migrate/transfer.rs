//! One attempt to bring the targets level with the sources. Any error spoils it, and the next starts from nothing.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::backup::Recorder;
use super::connection::{Connection, ConnectionFactory};
use super::copy::{Copier, Obstacle, Pass, Work};
use super::error::{Disturbance, Error};
use super::functions::Libraries;
use super::key::Key;
use super::marker::{Marker, Receipt};
use super::pacer::Round;
use super::plan::Plan;
use super::settings::Settings;
use super::{cleanup, fence, history, repoint, stale_links};
use crate::backend::tuning::NOTIFICATIONS;
use crate::backend::{Eviction, NodeInfo};
use crate::net::NodeAddress;
use crate::own_keys;
use crate::resp::OwnedRequest;
use crate::topology::{Job, Node, PausedKeys, State};

/// How long the copy runs between looks at the nodes' health, the backlog and the settings.
const SLICE: Duration = Duration::from_millis(50);

/// Well under a second, the shortest `timeout` after which a node hangs up on a quiet link.
const KEEP_ALIVE: Duration = Duration::from_millis(300);

pub struct Transfer<'a> {
    plan: &'a Plan,
    connections: &'a ConnectionFactory,
    sources: Vec<Party>,
    targets: Vec<Party>,
    /// What all the sources may evict.
    eviction: Eviction,
    /// None when the change copies nothing.
    copiers: Vec<Copier<'a>>,
    backup: Option<Recorder>,
    paused: PausedKeys,
    /// What the nodes that join were last given.
    libraries: Option<Libraries>,
    pinged: Instant,
}

/// The keys of each source whose writers have to wait.
pub struct Stuck(Vec<Vec<Key>>);

/// A source or a target, and how it was before anything was copied.
struct Party {
    connection: Connection,
    first: NodeInfo,
}

impl<'a> Transfer<'a> {
    /// With `purge`, first deletes what the targets have in the ranges that they take over.
    pub async fn start(
        connections: &'a ConnectionFactory,
        plan: &'a Plan,
        purge: bool,
        backup: Option<Recorder>,
    ) -> Result<Self, Error> {
        let promotes = matches!(plan.job, Job::Promote { .. });
        let (sources, mut targets) = tokio::try_join!(
            Party::meet_all(connections, &plan.sources, plan.is_repoint() && !promotes, |_| !plan.copy && !promotes),
            Party::meet_all(connections, &plan.targets, promotes, |target| plan.can_spare(target)),
        )?;
        for (source, target) in sources.iter().flat_map(|source| targets.iter().map(move |target| (source, target))) {
            cleanup::ensure_distinct((source.name(), &source.first), (target.name(), &target.first))?;
        }
        // After the histories were read, so that nothing can bring the purged keys back unseen.
        let purges =
            targets.iter_mut().filter(|_| purge).map(|it| cleanup::purge(connections, &mut it.connection, plan));
        try_join_all(purges).await?;
        if let Some(backup) = &backup {
            backup.restart().await?;
        }
        let copiers = plan
            .sources
            .iter()
            .filter(|_| plan.copy)
            .map(|source| Copier::start(connections, plan, source, backup.as_ref().map(Recorder::another)));
        let mut transfer = Self {
            plan,
            connections,
            eviction: history::common_eviction(sources.iter().map(|source| &source.first)),
            sources,
            targets,
            copiers: try_join_all(copiers).await?,
            backup,
            paused: PausedKeys::default(),
            libraries: None,
            pinged: Instant::now(),
        };
        transfer.equip_joiner().await?;
        Ok(transfer)
    }

    /// Whether [`Self::advance`] has anything to do.
    pub fn has_work(&self) -> bool {
        self.copiers.iter().any(Copier::has_work)
    }

    /// Whether so many keys have changed that they should not wait for the end of the first pass.
    pub fn is_behind(&self) -> bool {
        self.copiers.iter().any(|copier| copier.changes.is_behind())
    }

    pub fn follow_more(&mut self) {
        self.copiers.iter_mut().for_each(Copier::follow_more);
    }

    /// One slice of the first pass, or of the big keys.
    pub async fn advance(&mut self, settings: &Settings) -> Result<Work, Error> {
        let share = settings.copy_rate as f64 * SLICE.as_secs_f64() / self.copiers.len() as f64;
        let quota = if settings.copy_rate == 0 { usize::MAX } else { share.ceil() as usize };
        let work = try_join_all(self.copiers.iter_mut().map(|it| it.advance(SLICE, quota, settings.patience))).await?;
        self.poll().await?;
        Ok(work.into_iter().sum())
    }

    /// Copies what had changed at the last poll, and polls again.
    pub async fn round(&mut self) -> Result<(Round, Work), Error> {
        let (started, keys) = (Instant::now(), self.backlog());
        let work = self.catch_up(Pass::Round).await?;
        self.poll().await?;
        Ok((Round { keys, elapsed: started.elapsed(), left: self.backlog() }, work))
    }

    /// Learns which keys have changed, and fails if anything has happened to a node that spoils the copy.
    pub async fn poll(&mut self) -> Result<(), Error> {
        self.keep_alive().await?;
        let (plan, eviction) = (self.plan, self.eviction);
        tokio::try_join!(
            try_join_all(self.copiers.iter_mut().map(Copier::poll)),
            try_join_all(self.targets.iter_mut().filter(|_| plan.copy).map(|target| target.kept_copies(eviction))),
        )?;
        Ok(())
    }

    /// The keys that cannot be copied unless their writers wait, and all the keys whose writers then do.
    pub fn stuck(&mut self) -> Option<(PausedKeys, Stuck)> {
        let stuck = Vec::from_iter(self.copiers.iter().map(|it| Vec::from_iter(it.changes.big.stuck().cloned())));
        for Key { name, db } in stuck.iter().flatten() {
            self.paused.add(name, self.plan.from.ring().token(*db, name));
        }
        stuck.iter().any(|keys| !keys.is_empty()).then(|| (self.paused.clone(), Stuck(stuck)))
    }

    /// Every proxy has paused the keys that [`Self::stuck`] gave.
    pub async fn writers_wait(&mut self, Stuck(stuck): Stuck) -> Result<(), Error> {
        self.poll().await?;
        for (copier, keys) in self.copiers.iter_mut().zip(stuck) {
            keys.iter().for_each(|key| copier.changes.big.pause(key));
        }
        Ok(())
    }

    pub fn resume_writers(&mut self) {
        self.paused = PausedKeys::default();
        self.copiers.iter_mut().for_each(|copier| copier.changes.big.resume_all());
    }

    /// The name of a node whose replicas lack some of the copies, since a failover there would lose keys that the
    /// source's replicas have long had. Or that of the node whose replica is to be promoted, if that lags.
    pub async fn unreplicated(&mut self) -> Result<Option<String>, Error> {
        if let (Job::Promote { primary }, [old], [new]) = (&self.plan.job, &mut *self.sources, &mut *self.targets) {
            repoint::reattach(&mut new.connection, primary).await?;
            let is_level = repoint::catch_up(&mut old.connection, &mut new.connection, SLICE).await?;
            return Ok((!is_level).then(|| old.name().into()));
        }
        if let Some(backup) = &self.backup {
            backup.await_reader().await?;
        }
        let plan = self.plan;
        let lagging = self.targets.iter_mut().filter(|_| plan.copy).map(|Party { connection, .. }| async move {
            let replicas = connection.info().await?.replicas;
            let is_level = cleanup::await_replicas(connection, replicas).await?;
            Ok::<_, Error>((!is_level).then(|| connection.name().to_owned()))
        });
        Ok(try_join_all(lagging).await?.into_iter().flatten().next())
    }

    /// With every proxy holding: shuts out those that have no lease.
    pub async fn close_stale_links(&mut self, state: &State) -> Result<(), Error> {
        try_join_all(self.sources.iter_mut().map(|it| stale_links::close(&mut it.connection, state))).await.map(drop)
    }

    /// Once nobody writes: copies the last changes, unless something turns up that would take too long.
    pub async fn drain(&mut self) -> Result<(Work, Option<Obstacle>), Error> {
        try_join_all(self.copiers.iter_mut().map(Copier::poll)).await?;
        let mut work = self.catch_up(Pass::Last).await?;
        if self.obstacle().is_none() {
            work += try_join_all(self.copiers.iter_mut().map(Copier::finish)).await?.into_iter().sum();
        }
        Ok((work, self.obstacle()))
    }

    /// The name of a leaving node whose journal still has a value to deliver, which nobody would look for afterwards.
    pub async fn undelivered(&mut self) -> Result<Option<String>, Error> {
        for Party { connection, .. } in &mut self.sources {
            if !self.plan.copy || !(self.plan.leaves(connection.node()) || self.plan.is_backup()) {
                continue;
            }
            for db in connection.info().await?.databases.into_keys() {
                connection.select(db).await?;
                if connection.call("EXISTS", &[own_keys::JOURNAL]).await?.frame().int() != Some(0) {
                    return Ok(Some(connection.name().into()));
                }
            }
        }
        Ok(None)
    }

    /// For a new address, after [`Self::drain`]: makes sure that the server there has every write, and is a primary.
    /// Returns the node's name if its replica does not catch up within `limit`.
    pub async fn hand_over(&mut self, limit: Duration) -> Result<Option<String>, Error> {
        let (old, Some(new)) = (self.sources.first_mut(), self.targets.first_mut().filter(|_| self.plan.is_repoint()))
        else {
            return Ok(None);
        };
        match (&self.plan.job, old) {
            (Job::Promote { .. }, Some(old)) => {
                if !repoint::catch_up(&mut old.connection, &mut new.connection, limit).await? {
                    return Ok(Some(old.name().into()));
                }
                repoint::promote(&mut new.connection).await?;
            }
            (_, old) => {
                if repoint::examine(old.map(|old| &mut old.connection), &mut new.connection, self.plan).await?.is_some()
                {
                    return Err(Error::Disturbed(new.name().into(), Disturbance::Demoted));
                }
            }
        }
        Ok(None)
    }

    /// The last step of a hold: hands over what is not a client's key, and has each target sign for all that it got.
    pub async fn seal(&mut self, receipt: &str) -> Result<(), Error> {
        self.equip_joiner().await?;
        let fences = try_join_all(self.sources.iter_mut().map(|source| fence::read(&mut source.connection))).await?;
        let (plan, connections, eviction) = (self.plan, self.connections, self.eviction);
        let fence = fences.into_iter().flatten().max();
        if let (Some(backup), Some(source)) = (&self.backup, self.sources.first_mut()) {
            let libraries = Libraries::read(&mut source.connection).await?;
            let libraries = OwnedRequest::new([&b"LIBRARIES"[..]].into_iter().chain(libraries.code()));
            backup
                .record(0, &[libraries, OwnedRequest::new(["FENCE", &fence.unwrap_or_default().to_string()])])
                .await?;
            backup.flush().await?;
        }
        try_join_all(self.targets.iter_mut().map(|target| target.seal(plan, fence, receipt, eviction))).await?;
        let parties = self.sources.iter().chain(&self.targets).filter(|_| plan.copy);
        try_join_all(parties.map(|party| party.is_current(connections))).await.map(drop)
    }

    /// Some links have nothing to do until the hold, where finding one closed would spoil the whole copy.
    async fn keep_alive(&mut self) -> Result<(), Error> {
        if self.pinged.elapsed() > KEEP_ALIVE {
            self.pinged = Instant::now();
            let mut all = Vec::from_iter(self.sources.iter_mut().chain(&mut self.targets).map(|it| &mut it.connection));
            self.copiers.iter_mut().for_each(|copier| all.extend(copier.connections()));
            try_join_all(all.into_iter().map(|connection| connection.call("PING", &[]))).await?;
        }
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.copiers.iter().map(|copier| copier.changes.backlog()).sum()
    }

    fn obstacle(&self) -> Option<Obstacle> {
        self.copiers.iter().find_map(Copier::obstacle)
    }

    async fn catch_up(&mut self, pass: Pass) -> Result<Work, Error> {
        Ok(try_join_all(self.copiers.iter_mut().map(|copier| copier.catch_up(pass))).await?.into_iter().sum())
    }

    /// Gives a node that joins the fleet's functions, and its setting for keyspace events.
    async fn equip_joiner(&mut self) -> Result<(), Error> {
        let joiner = self.targets.iter_mut().find(|target| self.plan.joins(target.connection.node()));
        let (Some(source), Some(joiner)) = (self.sources.first_mut(), joiner) else { return Ok(()) };
        if let Some(events) = source.connection.config(NOTIFICATIONS).await? {
            // Where CONFIG SET is forbidden, the difference is reported.
            joiner.connection.ask("CONFIG SET", &[NOTIFICATIONS.as_bytes(), events.as_bytes()]).await?;
        }
        let libraries = Libraries::read(&mut source.connection).await?;
        if self.libraries.as_ref() != Some(&libraries) {
            libraries.install(&mut joiner.connection).await?;
            self.libraries = Some(libraries);
        }
        Ok(())
    }
}

impl Party {
    async fn meet_all(
        connections: &ConnectionFactory,
        nodes: &[Node],
        may_be_replica: bool,
        can_spare: impl Fn(&Node) -> bool,
    ) -> Result<Vec<Self>, Error> {
        let met = join_all(nodes.iter().map(|node| Self::meet(connections, node, may_be_replica))).await;
        let needed = nodes.iter().zip(met).filter(|(node, party)| party.is_ok() || !can_spare(node));
        needed.map(|(_, party)| party).collect()
    }

    async fn meet(connections: &ConnectionFactory, node: &Node, may_be_replica: bool) -> Result<Self, Error> {
        let mut connection = connections.open(node).await?;
        let first = connection.info().await?;
        if !first.is_primary && !may_be_replica {
            return Err(Error::Unreachable { node: node.name.clone(), cause: "it has become a replica".into() });
        }
        // INFO answers while a node is still loading its data, and nothing else does.
        connection.call("PING", &[]).await?;
        Ok(Self { connection, first })
    }

    fn name(&self) -> &str {
        self.connection.name()
    }

    async fn kept_copies(&mut self, sources: Eviction) -> Result<(), Error> {
        let now = self.connection.info().await?;
        history::kept_copies(self.name(), &self.first.history, &now, sources)
    }

    async fn seal(&mut self, plan: &Plan, fence: Option<u64>, receipt: &str, sources: Eviction) -> Result<(), Error> {
        if let Some(fence) = fence {
            fence::raise(&mut self.connection, fence).await?;
        }
        if plan.copy {
            let mut marker = Marker::updated(&mut self.connection, plan.from.layout()).await?;
            marker.receipt = Some(Receipt { id: receipt.into(), history: self.first.history.clone() });
            marker.write(&mut self.connection).await?;
            self.kept_copies(sources).await?;
        } else if plan.joins(self.connection.node()) {
            // It may have served another fleet, whose marker would pass for news of a lost state.
            let marker = Marker::updated(&mut self.connection, plan.from.layout()).await?;
            marker.write(&mut self.connection).await?;
        }
        Ok(())
    }

    /// After a failover the old primary may go on answering for a while, though clients write to the new one.
    async fn is_current(&self, connections: &ConnectionFactory) -> Result<(), Error> {
        let node = self.connection.node();
        if matches!(node.address, NodeAddress::Sentinel(_))
            && connections.info(node).await?.history.run_id != self.first.history.run_id
        {
            return Err(Error::Disturbed(node.name.clone(), Disturbance::FailedOver));
        }
        Ok(())
    }
}
