//! The elected proxy's part, or for a backup that of the proxy that was asked: taking a stored change to its end, from whichever phase it is found in.

mod advance;
mod conclude;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::backup::Channel;
use super::connection::{Connection, ConnectionFactory};
use super::error::Error;
use super::plan::Plan;
use super::settings::Settings;
use super::{stale_links, transitions};
use crate::topology::{Change, Job, LeaseId, Membership, Node, Phase, Progress, Record, State, View};

/// How often progress is stored, which is what makes the status the same on every proxy.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

const STORE_RETRY: Duration = Duration::from_millis(200);

/// `connections` gives a factory for a lease, and `backup` has the channel of the last that this proxy was asked for.
/// Never returns.
pub async fn run(
    membership: &Membership,
    settings: &watch::Receiver<Settings>,
    backup: &Mutex<Option<Arc<Channel>>>,
    connections: impl Fn(LeaseId) -> ConnectionFactory,
) {
    let state = membership.state();
    let (mut views, mut leases) = (state.subscribe(), membership.watch_lease());
    loop {
        let (view, lease) = (views.borrow_and_update().clone(), leases.borrow_and_update().id);
        match duty(&view, lease).map(|change| (change, Plan::of(change, view.record.untidy_layouts()))) {
            Some((change, Ok(plan))) => {
                let readers = connections(lease);
                let coordinator = Coordinator {
                    state,
                    settings,
                    lease,
                    id: change.id,
                    description: change.description.clone(),
                    backup: backup
                        .lock()
                        .clone()
                        .filter(|channel| channel.id == change.id && change.job == Job::Backup { lease }),
                    plan,
                    connections: readers.with_suffix(stale_links::WORK_SUFFIX),
                    readers,
                    progress: Mutex::new(change.progress.clone()),
                };
                let running = view.record.change.is_some();
                let over = |now: &View| {
                    duty(now, lease).is_none_or(|it| it.id != change.id) || now.record.change.is_some() != running
                };
                tokio::select! {
                    biased;
                    _ = state.until(over) => {}
                    () = coordinator.conduct(), if running => {}
                    () = coordinator.report(), if running => {}
                    () = coordinator.make_good(&change.phase), if !running => {}
                }
                continue;
            }
            Some((_, Err(error))) => tracing::error!("cannot run the stored change: {error}"),
            None => {}
        }
        tokio::select! {
            _ = views.changed() => {}
            _ = leases.changed() => {}
        }
    }
}

/// The change that the holder of `lease` has work to do for.
fn duty(view: &View, lease: LeaseId) -> Option<&Change> {
    let change = view.record.change.as_ref().or(view.record.owed())?;
    let runner = match change.job {
        Job::Backup { lease } if view.has_peer(lease) => Some(lease),
        _ => view.elected(),
    };
    (runner == Some(lease)).then_some(change)
}

/// One change, under one lease.
struct Coordinator<'a> {
    state: &'a State,
    settings: &'a watch::Receiver<Settings>,
    lease: LeaseId,
    id: u64,
    description: String,
    plan: Plan,
    backup: Option<Arc<Channel>>,
    connections: ConnectionFactory,
    /// For connections that write nothing, and so are not closed when work on their node starts afresh.
    readers: ConnectionFactory,
    progress: Mutex<Progress>,
}

impl Coordinator<'_> {
    fn settings(&self) -> Settings {
        self.settings.borrow().clone()
    }

    async fn conduct(&self) {
        let state = self.state;
        while let Some(phase) = self.phase(&state.view()) {
            match phase {
                Phase::Cleaning { .. } | Phase::Undoing { .. } => self.conclude(&phase).await,
                open => tokio::select! {
                    biased;
                    _ = state.until(|view| !self.phase(view).as_ref().is_some_and(transitions::is_open)) => {}
                    () = self.advance(open) => {}
                },
            }
        }
    }

    /// Never returns.
    async fn report(&self) {
        loop {
            sleep(REPORT_INTERVAL).await;
            // A write in a hold would stand in the way of its verdict.
            let news = |record: &Record| {
                let holding = matches!(record.phase(), Some(Phase::Holding { .. }));
                self.with_progress(record).filter(|next| !holding && next != record)
            };
            if let Err(error) = self.state.update(Some(self.lease), news).await {
                tracing::debug!("cannot store the progress of the change: {error}");
            }
        }
    }

    fn phase(&self, view: &View) -> Option<Phase> {
        view.record.change.as_ref().filter(|change| change.id == self.id).map(|change| change.phase.clone())
    }

    fn with_progress(&self, record: &Record) -> Option<Record> {
        transitions::with_progress(record, self.id, self.progress.lock().clone())
    }

    /// Makes a transition, however long the store takes, and returns its step. `None` if it is not open.
    async fn store(&self, transition: impl Fn(&Record) -> Option<Record>) -> Option<u64> {
        let state = self.state;
        loop {
            match state.update(Some(self.lease), |record| transition(&self.with_progress(record)?)).await {
                Ok(stored) => {
                    let step = stored?.step;
                    state.until(|view| view.record.step >= step).await;
                    return Some(step);
                }
                Err(error) => {
                    self.retrying(error);
                    sleep(STORE_RETRY).await;
                }
            }
        }
    }

    /// Waits until every proxy that has a lease has carried out the record's present step.
    async fn acknowledged(&self) {
        self.state.until(|view| view.laggards().next().is_none()).await;
    }

    /// A link to `node`, on which nothing is left of an earlier coordinator or an earlier attempt.
    async fn sole_connection(&self, node: &Node) -> Result<Connection, Error> {
        let mut connection = self.connections.open(node).await?;
        stale_links::close_predecessors(&mut connection, self.state, self.lease).await?;
        Ok(connection)
    }

    fn retrying(&self, cause: impl ToString) {
        let (mut progress, cause) = (self.progress.lock(), cause.to_string());
        if progress.retry.as_ref() != Some(&cause) {
            tracing::info!(change = self.description, "trying again: {cause}");
            progress.retry = Some(cause);
        }
    }
}
