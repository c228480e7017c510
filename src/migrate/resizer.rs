//! The handle by which the rest of the proxy asks for changes and learns of them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::context::Context;
use super::follower::Follower;
use super::plan::Plan;
use super::{DataPath, Edit, Forecast, Opened, Options, PeerStatus, Refusal, Settings, Status};
use super::{coordinator, membership, preflight, transitions};
use crate::topology::{Change, Peer, Phase, Progress, State, View};

/// How many keys of each database are looked at before a change starts, and for a dry run.
const SAMPLE: u64 = 10_000;
const DRY_RUN_SAMPLE: u64 = 250_000;

/// How long a command waits for work that is usually instant, so that the operator's next command finds it done.
const COURTESY: Duration = Duration::from_secs(2);

/// Its methods may be called from any thread and runtime.
pub struct Resizer {
    context: Arc<Context>,
    tasks: Mutex<JoinSet<()>>,
    /// Checks are costly, and only one of them could start its change.
    checking: tokio::sync::Mutex<()>,
}

impl Resizer {
    /// Spawns its tasks on the current runtime. Clients must not be served before it returns, since the fleet may be
    /// in a hold. `address` is how other proxies list this one.
    pub async fn start(opened: Opened, data_path: Arc<dyn DataPath>, settings: Settings, address: String) -> Self {
        let Opened { state, topology, seat, dialer, timeout } = opened;
        let context = Arc::new(Context {
            state,
            data_path,
            dialer,
            timeout,
            settings: watch::Sender::new(settings),
            seat: watch::Sender::new(seat),
            note: watch::Sender::new(Peer { address, epoch: topology.epoch(), ..Peer::default() }),
            obeyed: watch::Sender::new(0),
        });
        membership::adopt(&context, seat).await;
        let mut tasks = JoinSet::new();
        let shared = context.clone();
        tasks.spawn(async move { _ = tokio::join!(shared.state.follow(), membership::run(&shared)) });
        // A process that waits for a state file's lock is no member, and only its links tell of it. They exist by now,
        // so a later hold sees them, and an earlier one shows here.
        if let Err(error) = context.state.refresh().await {
            tracing::debug!("cannot read the state again: {error}");
        }
        let mut follower = Follower::new(context.clone(), topology);
        follower.catch_up().await;
        tasks.spawn(follower.run());
        let shared = context.clone();
        tasks.spawn(async move { coordinator::run(&shared).await });
        Self { context, tasks: Mutex::new(tasks), checking: tokio::sync::Mutex::default() }
    }

    /// Checks a change and stores it for the elected proxy to run.
    pub async fn submit(&self, edit: &Edit, options: Options) -> Result<(), Refusal> {
        let _alone = self.checking.lock().await;
        let (view, plan, forecast) = self.examine(edit, options, SAMPLE).await?;
        let keys_total = if plan.copy { forecast.total().keys } else { 0 };
        let change = Change {
            id: transitions::next_id(&view.record),
            description: edit.to_string(),
            from: plan.from.layout().clone(),
            to: plan.to.layout().clone(),
            copy: plan.copy,
            force: plan.force,
            phase: Phase::Preparing,
            progress: Progress { started_at: transitions::now(), keys_total, ..Progress::default() },
        };
        if self.state().update(None, |record| transitions::begin(record, &change)).await?.is_none() {
            return Err(running(&self.state().view()).unwrap_or(Refusal::Overtaken));
        }
        if plan.is_repoint() {
            self.linger(change.id).await;
        }
        Ok(())
    }

    /// Checks a change as [`Self::submit`] would, and says what it would move.
    pub async fn dry_run(&self, edit: &Edit, options: Options) -> Result<Forecast, Refusal> {
        let _alone = self.checking.lock().await;
        Ok(self.examine(edit, options, DRY_RUN_SAMPLE).await?.2)
    }

    pub async fn abort(&self) -> Result<(), Refusal> {
        let view = self.state().refresh().await?;
        let Change { id, to, .. } = view.record.change.as_ref().ok_or(Refusal::NothingToAbort)?;
        let aborted = self.state().update(None, |record| {
            record.change.as_ref().filter(|change| change.id == *id)?;
            transitions::give_up(record, "aborted by PROXY ABORT", transitions::now())
        });
        if aborted.await?.is_none() && self.state().view().record.topology.epoch >= to.epoch {
            return Err(Refusal::TooLate);
        }
        self.linger(*id).await;
        Ok(())
    }

    pub fn status(&self) -> Status {
        Status::of(&self.state().view().record)
    }

    /// The proxies that share this state, the elected one first.
    pub fn peers(&self) -> Vec<PeerStatus> {
        let (view, own) = (self.state().view(), self.context.lease());
        let peers = view.peers.iter().map(|(lease, peer)| PeerStatus {
            link_name: self.context.link_name(*lease),
            is_elected: view.elected() == Some(*lease),
            is_self: *lease == own,
            peer: if *lease == own { self.context.note.borrow().clone() } else { peer.clone() },
        });
        peers.collect()
    }

    /// Sets what the other proxies see as this one's [`Peer::report`]. Each new value is a write to the store.
    pub fn publish(&self, report: serde_json::Value) {
        self.context.note.send_if_modified(|note| std::mem::replace(&mut note.report, report) != note.report);
    }

    /// For the clamp rules: [`State::subscribe`] to follow them, and [`State::update_clamps`].
    pub fn state(&self) -> &State {
        &self.context.state
    }

    pub fn reconfigure(&self, settings: Settings) {
        self.context.settings.send_replace(settings);
    }

    /// Leaves the fleet and frees the state file. Call it once the last client has been served, since no hold waits
    /// for this proxy afterwards. A change that it was running is left to the next one.
    pub async fn shutdown(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        // A lease that cannot be given back runs out by itself.
        let _ = timeout(COURTESY, self.state().store().revoke(self.context.lease())).await;
    }

    async fn examine(
        &self,
        edit: &Edit,
        options: Options,
        sample: u64,
    ) -> Result<(Arc<View>, Plan, Forecast), Refusal> {
        let view = self.state().refresh().await?;
        running(&view).map_or(Ok(()), Err)?;
        let current = &view.record.topology;
        let plan = Plan::new(current.build()?, edit.apply(current)?, options);
        let dial = self.context.dial(self.context.lease(), "");
        let forecast = preflight::run(&dial, self.state(), &plan, sample).await?;
        Ok((view, plan, forecast))
    }

    async fn linger(&self, id: u64) {
        let _ = timeout(COURTESY, self.state().until(|view| transitions::next_id(&view.record) > id)).await;
    }
}

fn running(view: &View) -> Option<Refusal> {
    view.record.change.as_ref().map(|change| Refusal::Running(change.description.clone()))
}
