//! The handle by which the rest of the proxy asks for changes and learns of them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::backup::{Channel, Chunk, restore};
use super::connection::ConnectionFactory;
use super::data_path::DataPath;
use super::edit::{Edit, Options, Refusal};
use super::features::Features;
use super::follower::Follower;
use super::plan::Plan;
use super::preflight::{self, Forecast};
use super::repair::{self, Findings};
use super::settings::Settings;
use super::startup::Opened;
use super::status::Status;
use super::{coordinator, stale_links, transitions};
use crate::net::Dialer;
use crate::topology::{Change, HeldLease, Job, Membership, Phase, Progress, Record, State, View};

/// How many keys of each database are looked at before a change starts, and for a dry run.
const SAMPLE: u64 = 10_000;
const DRY_RUN_SAMPLE: u64 = 250_000;

/// How long a command waits for work that is usually instant, so that the operator's next command finds it done.
const COURTESY: Duration = Duration::from_secs(2);

/// How long a read of a backup waits for records, so that its reader can show progress meanwhile.
const BACKUP_POLL: Duration = Duration::from_millis(200);

const REPAIR_RETRY: Duration = Duration::from_secs(1);

/// Its methods may be called from any thread and runtime.
pub struct Resizer {
    membership: Arc<Membership>,
    dialer: Dialer,
    /// For a node's reply.
    timeout: Duration,
    settings: watch::Sender<Settings>,
    /// Of the last backup that this proxy was asked for, until that has been read to its end.
    backup: Arc<Mutex<Option<Arc<Channel>>>>,
    tasks: Mutex<JoinSet<()>>,
    /// Checks are costly, and only one of them could start its change.
    checking: tokio::sync::Mutex<()>,
}

impl Resizer {
    /// Spawns its tasks on the current runtime. Clients must not be served before it returns, since the fleet may be
    /// in a hold. `address` is how other proxies list this one.
    pub async fn start(opened: Opened, data_path: Arc<dyn DataPath>, settings: Settings, address: String) -> Self {
        let Opened { membership, topology, dialer, timeout } = opened;
        membership.edit_note(|note| (note.address, note.epoch) = (address, topology.epoch()));
        let (mut tasks, settings) = (JoinSet::new(), watch::Sender::new(settings));
        let (member, path) = (membership.clone(), data_path.clone());
        name_links(&member, &*path, member.lease()).await;
        tasks.spawn(async move {
            tokio::join!(member.state().follow(), member.run(|lease| name_links(&member, &*path, lease)));
        });
        // A process that waits for a state file's lock is no member, and only its links tell of it. They exist by now,
        // so a later hold sees them, and an earlier one shows here.
        if let Err(error) = membership.state().refresh().await {
            tracing::debug!("cannot read the state again: {error}");
        }
        let mut follower = Follower::new(membership.clone(), data_path, topology);
        follower.catch_up().await;
        tasks.spawn(follower.run());
        let (member, node_dialer, current) = (membership.clone(), dialer.clone(), settings.subscribe());
        let backup = Arc::<Mutex<_>>::default();
        let channel = backup.clone();
        tasks.spawn(async move {
            let connections = |lease| ConnectionFactory::new(node_dialer.clone(), timeout, &member, lease);
            coordinator::run(&member, &current, &channel, connections).await;
        });
        Self { membership, dialer, timeout, settings, backup, tasks: Mutex::new(tasks), checking: Default::default() }
    }

    /// Checks a change and stores it for the elected proxy to run.
    pub async fn submit(&self, edit: &Edit, options: Options) -> Result<(), Refusal> {
        let _alone = self.checking.lock().await;
        let (record, mut plan, forecast) = self.examine(edit, options, SAMPLE).await?;
        let keys_total = if plan.copy { forecast.total().keys } else { 0 };
        plan.job = forecast.promotion.map_or(Job::Resize, |primary| Job::Promote { primary });
        let id = self.begin(&record, &plan, edit.to_string(), keys_total).await?;
        if plan.is_repoint() {
            self.linger(id).await;
        }
        Ok(())
    }

    /// Checks a change as [`Self::submit`] would, and says what it would move.
    pub async fn dry_run(&self, edit: &Edit, options: Options) -> Result<Forecast, Refusal> {
        let _alone = self.checking.lock().await;
        Ok(self.examine(edit, options, DRY_RUN_SAMPLE).await?.2)
    }

    /// Stores a change that moves the strays of all nodes to their owners.
    pub async fn repair(&self) -> Result<(), Refusal> {
        let _alone = self.checking.lock().await;
        let (record, plan) = self.plan_in_place(Job::Repair).await?;
        self.begin(&record, &plan, "repair".into(), 0).await.map(drop)
    }

    /// What a repair would find, by the name of each node.
    pub async fn survey(&self) -> Result<Vec<(String, Findings)>, Refusal> {
        let _alone = self.checking.lock().await;
        let ((_, plan), connections) = (self.plan_in_place(Job::Repair).await?, self.connections());
        let found =
            try_join_all(plan.from.nodes().iter().map(|node| repair::survey(&connections, &plan, node))).await?;
        Ok(plan.from.nodes().iter().map(|node| node.name.clone()).zip(found).collect())
    }

    /// Starts the repair that a state of ringway 0.1 needs, if this proxy is the elected one. Returns once none is needed.
    pub async fn repair_after_upgrade(&self) {
        let is_due = |view: &View| view.record.change.is_none() && view.elected() == Some(self.membership.lease().id);
        loop {
            let record = self.state().until(|view| !view.record.needs_repair() || is_due(view)).await.record.clone();
            if !record.needs_repair() {
                return;
            }
            // That version kept no account of the originals that it gave up cleaning, so they would pass for strays.
            let left_originals =
                record.last.as_ref().is_some_and(|it| it.committed && it.error.is_some() && it.owed.is_none());
            match if left_originals && record.untidy.is_empty() {
                Err(Refusal::UnknownLeftovers)
            } else {
                self.repair().await
            } {
                Ok(()) | Err(Refusal::Running(_) | Refusal::Overtaken | Refusal::Store(_)) => {}
                Err(Refusal::Node(error)) if !error.is_fatal() => {}
                Err(refusal) => {
                    tracing::warn!("keys that an earlier ringway misplaced are left to PROXY REPAIR: {refusal}");
                    let _ = self.state().update(None, transitions::waive_repair).await;
                }
            }
            sleep(REPAIR_RETRY).await;
        }
    }

    /// Starts a backup, and returns the id to read it by.
    pub async fn back_up(&self) -> Result<u64, Refusal> {
        let _alone = self.checking.lock().await;
        let (record, plan) = self.plan_in_place(Job::Backup { lease: self.membership.lease().id }).await?;
        let connections = self.connections();
        let nodes = try_join_all(plan.sources.iter().map(|node| connections.info(node))).await?;
        *self.backup.lock() = Some(Arc::new(Channel::new(transitions::next_id(&record))));
        self.begin(&record, &plan, "backup".into(), nodes.iter().flat_map(|node| node.databases.values()).sum()).await
    }

    /// The next chunk, which is empty if none is ready. `None` once the backup is complete and has been read.
    pub async fn read_backup(&self, id: u64) -> Result<Option<Chunk>, Refusal> {
        let channel = self.backup.lock().clone().filter(|channel| channel.id == id).ok_or(Refusal::NoBackup)?;
        let ended = tokio::select! {
            biased;
            chunk = channel.next() => return Ok(chunk),
            view = self.state().until(|view| transitions::next_id(&view.record) > id) => view,
            () = sleep(BACKUP_POLL) => return Ok(Some(Chunk::Records(Vec::new()))),
        };
        // Its last chunks were sent before its end was stored.
        if let Some(chunk) = channel.next_now().await {
            return Ok(Some(chunk));
        }
        self.backup.lock().take_if(|channel| channel.id == id);
        match ended.record.last.as_ref().filter(|last| last.id == id) {
            Some(last) if last.committed => Ok(None),
            Some(last) => Err(Refusal::BackupFailed(last.error.clone().unwrap_or_default())),
            None => Err(Refusal::NoBackup),
        }
    }

    /// Fails unless the backup with this checksum may be restored here. Returns what every node can hold.
    pub async fn check_restore(&self, checksum: &[u8]) -> Result<Features, Refusal> {
        Ok(restore::check(&self.connections(), &self.idle_record().await?.topology.nodes, checksum).await?)
    }

    pub async fn begin_restore(&self, checksum: &[u8], fence: u64) -> Result<(), Refusal> {
        let _alone = self.checking.lock().await;
        self.check_restore(checksum).await?;
        Ok(restore::begin(&self.connections(), &self.idle_record().await?.topology.nodes, checksum, fence).await?)
    }

    pub async fn end_restore(&self) -> Result<(), Refusal> {
        Ok(restore::end(&self.connections(), &self.state().view().record.topology.nodes).await?)
    }

    pub async fn abort(&self) -> Result<(), Refusal> {
        let view = self.state().refresh().await?;
        let Change { id, .. } = view.record.change.as_ref().ok_or(Refusal::NothingToAbort)?;
        let aborted = self.state().update(None, |record| {
            record.change.as_ref().filter(|change| change.id == *id)?;
            transitions::give_up(record, "aborted by PROXY ABORT", transitions::now())
        });
        if aborted.await?.is_none() && transitions::is_committed(&self.state().view().record, *id) {
            return Err(Refusal::TooLate);
        }
        self.linger(*id).await;
        Ok(())
    }

    pub fn status(&self) -> Status {
        Status::of(self.state())
    }

    pub fn reconfigure(&self, settings: Settings) {
        self.settings.send_replace(settings);
    }

    /// Leaves the fleet and frees the state file. Call it once the last client has been served, since no hold waits
    /// for this proxy afterwards. A change that it was running is left to the next one.
    pub async fn shutdown(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        // A lease that cannot be given back runs out by itself.
        let _ = timeout(COURTESY, self.membership.leave()).await;
    }

    async fn examine(
        &self,
        edit: &Edit,
        options: Options,
        sample: u64,
    ) -> Result<(Arc<Record>, Plan, Forecast), Refusal> {
        let record = self.idle_record().await?;
        let (from, to) = (record.topology.build()?, edit.apply(&record.topology)?);
        let plan = Plan::new(from, to, options, Job::Resize, record.untidy_layouts());
        let forecast = preflight::run(&self.connections(), self.state(), &plan, sample).await?;
        Ok((record, plan, forecast))
    }

    /// The plan of a job that leaves the topology as it is, and needs every node.
    async fn plan_in_place(&self, job: Job) -> Result<(Arc<Record>, Plan), Refusal> {
        let (record, connections) = (self.idle_record().await?, &self.connections());
        let (from, to) = (record.topology.build()?, record.topology.build()?);
        let check =
            |node| async move { stale_links::own_links(&mut connections.open(node).await?, self.state()).await };
        try_join_all(from.nodes().iter().map(check)).await?;
        let untidy = record.untidy_layouts();
        Ok((record, Plan::new(from, to, Options::default(), job, untidy)))
    }

    async fn idle_record(&self) -> Result<Arc<Record>, Refusal> {
        let view = self.state().refresh().await?;
        running(&view).map_or_else(|| Ok(view.record.clone()), Err)
    }

    /// Stores the change, unless the record has moved on from the one that it was checked against. Returns its id.
    async fn begin(&self, checked: &Record, plan: &Plan, description: String, keys_total: u64) -> Result<u64, Refusal> {
        let change = Change {
            id: transitions::next_id(checked),
            description,
            from: plan.from.layout().clone(),
            to: plan.to.layout().clone(),
            copy: plan.copy,
            force: plan.force,
            phase: Phase::Preparing,
            progress: Progress { started_at: transitions::now(), keys_total, ..Progress::default() },
            job: plan.job.clone(),
            paused: Default::default(),
        };
        match self.state().update(None, |record| transitions::begin(record, &change)).await? {
            Some(_) => Ok(change.id),
            None => Err(running(&self.state().view()).unwrap_or(Refusal::Overtaken)),
        }
    }

    fn state(&self) -> &State {
        self.membership.state()
    }

    fn connections(&self) -> ConnectionFactory {
        ConnectionFactory::new(self.dialer.clone(), self.timeout, &self.membership, self.membership.lease().id)
    }

    async fn linger(&self, id: u64) {
        let _ = timeout(COURTESY, self.state().until(|view| transitions::next_id(&view.record) > id)).await;
    }
}

async fn name_links(membership: &Membership, data_path: &dyn DataPath, lease: HeldLease) {
    data_path.set_link_name(membership.link_name(lease.id), lease.valid_until).await;
}

fn running(view: &View) -> Option<Refusal> {
    view.record.change.as_ref().map(|change| Refusal::Running(change.description.clone()))
}
