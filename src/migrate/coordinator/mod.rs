//! The elected proxy's part: taking a stored change to its end, from whichever phase it is found in.

mod advance;
mod conclude;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::context::Context;
use super::plan::Plan;
use super::wire::{Dial, Fault, Wire};
use super::{fencing, transitions};
use crate::topology::{Change, LeaseId, Node, Phase, Progress, Record, View};

/// How often progress is stored, which is what makes the status the same on every proxy.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

const STORE_RETRY: Duration = Duration::from_millis(200);

/// Never returns.
pub async fn run(context: &Context) {
    let (mut views, mut seats) = (context.state.subscribe(), context.seat.subscribe());
    loop {
        let (view, lease) = (views.borrow_and_update().clone(), seats.borrow_and_update().lease);
        match duty(&view, lease).map(|change| (change, Plan::of(change))) {
            Some((change, Ok(plan))) => {
                let coordinator = Coordinator::new(context, lease, change, plan);
                let running = view.record.change.is_some();
                let over = |now: &View| {
                    duty(now, lease).is_none_or(|it| it.id != change.id) || now.record.change.is_some() != running
                };
                tokio::select! {
                    biased;
                    _ = context.state.until(over) => {}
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
            _ = seats.changed() => {}
        }
    }
}

/// The change that the holder of `lease` has work to do for.
fn duty(view: &View, lease: LeaseId) -> Option<&Change> {
    view.record.change.as_ref().or(view.record.owed()).filter(|_| view.elected() == Some(lease))
}

/// One change, under one lease.
struct Coordinator<'a> {
    context: &'a Context,
    lease: LeaseId,
    id: u64,
    description: String,
    plan: Plan,
    dial: Dial,
    progress: Mutex<Progress>,
}

impl<'a> Coordinator<'a> {
    fn new(context: &'a Context, lease: LeaseId, change: &Change, plan: Plan) -> Self {
        let (dial, progress) = (context.dial(lease, fencing::WORK_SUFFIX), Mutex::new(change.progress.clone()));
        Self { context, lease, id: change.id, description: change.description.clone(), plan, dial, progress }
    }

    async fn conduct(&self) {
        let state = &self.context.state;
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
            if let Err(error) = self.context.state.update(Some(self.lease), news).await {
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
        let state = &self.context.state;
        loop {
            match state.update(Some(self.lease), |record| transition(&self.with_progress(record)?)).await {
                Ok(stored) => {
                    let step = stored?.step;
                    state.until(|view| view.record.step >= step).await;
                    return Some(step);
                }
                Err(error) => {
                    self.retrying(error.to_string());
                    sleep(STORE_RETRY).await;
                }
            }
        }
    }

    /// Waits until every proxy that has a lease has carried out the record's present step.
    async fn acknowledged(&self) {
        self.context.state.until(|view| view.laggards().next().is_none()).await;
    }

    /// A link to `node`, on which nothing is left of an earlier coordinator or an earlier attempt.
    async fn sole_wire(&self, node: &Node) -> Result<Wire, Fault> {
        let mut wire = self.dial.open(node).await?;
        fencing::evict_predecessors(&mut wire, &self.context.state, self.lease).await?;
        Ok(wire)
    }

    fn retrying(&self, cause: String) {
        let mut progress = self.progress.lock();
        if progress.retry.as_ref() != Some(&cause) {
            tracing::info!(change = self.description, "trying again: {cause}");
            progress.retry = Some(cause);
        }
    }
}
