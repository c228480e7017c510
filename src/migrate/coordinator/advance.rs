//! From a stored change to its commit, or to the decision to give it up.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::Coordinator;
use crate::migrate::aftermath::{self, RETRY_PAUSE};
use crate::migrate::copier::Work;
use crate::migrate::follower::VERDICT_GRACE;
use crate::migrate::pacer::{self, Pacer};
use crate::migrate::plan::Fate;
use crate::migrate::transfer::Transfer;
use crate::migrate::wire::{Fault, quote};
use crate::migrate::{failpoint, preflight, sweep, transitions};
use crate::topology::{Node, Phase, View};

/// A change that is disturbed this often is not going to finish.
const MAX_RESTARTS: u64 = 10;

/// How often the trackers are emptied while the change waits for something else.
const IDLE_POLL: Duration = Duration::from_millis(50);

/// A proxy that keeps a change waiting for this long is named in the status.
const SLOW_PEER: Duration = Duration::from_secs(1);

/// A key is named as the cause of a long hold from this size on.
const NOTABLE_KEY: u64 = 64 << 10;

impl Coordinator<'_> {
    pub(super) async fn advance(&self, found: Phase) {
        tracing::info!(change = self.description, "running a change");
        if let Err(fault) = self.copy_and_commit(found).await {
            let cause = fault.to_string();
            tracing::warn!(change = self.description, "giving the change up: {cause}");
            self.store(|record| transitions::give_up(record, &cause, transitions::now())).await;
        }
    }

    async fn copy_and_commit(&self, found: Phase) -> Result<(), Fault> {
        let mut purge = self.plan.force;
        if found == Phase::Preparing {
            failpoint::reach("prepare").await;
            aftermath::persist(Vec::from_iter(&self.plan.targets), self.context.settings().patience, |it| {
                self.vacant(it)
            })
            .await?;
        } else {
            purge |= self.plan.copy;
            self.restarting("the proxy that ran the change stopped".into())?;
        }
        let mut failing_since = None;
        loop {
            self.enter(Phase::Copying { brake_ms: 0 }).await;
            let fault = match self.begin_transfer(purge).await {
                Ok(transfer) => {
                    failing_since = None;
                    match self.complete(transfer).await {
                        Ok(()) => return Ok(()),
                        Err(fault @ Fault::Fatal(_)) => return Err(fault),
                        Err(fault) => self.restarting(fault.to_string()).map(|()| fault)?,
                    }
                }
                Err(fault) => fault,
            };
            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            if matches!(fault, Fault::Fatal(_)) || failing_for > self.context.settings().patience {
                return Err(fault);
            }
            self.retrying(fault.to_string());
            purge |= self.plan.copy;
            sleep(RETRY_PAUSE.min(failing_for)).await;
        }
    }

    /// The check saw only a sample, and from here on whatever lies in a target's new ranges is deleted without asking.
    async fn vacant(&self, target: &Node) -> Result<(), Fault> {
        if self.plan.force || self.plan.is_repoint() {
            return Ok(());
        }
        let in_the_way = |db, key: &[u8]| self.plan.fate(&target.name, db, key) == Fate::Arrives;
        match sweep::find(&mut self.sole_wire(target).await?, in_the_way).await? {
            Some((db, key)) => Err(Fault::Fatal(preflight::stray(&target.name, db, &key))),
            None => Ok(()),
        }
    }

    fn restarting(&self, cause: String) -> Result<(), Fault> {
        let mut progress = self.progress.lock();
        if progress.restarts == MAX_RESTARTS {
            return Err(Fault::Fatal(format!("{cause}, after {MAX_RESTARTS} fresh starts of the copy")));
        }
        progress.restarts += 1;
        (progress.keys_copied, progress.keys_recopied, progress.bytes_copied, progress.eta_ms) = (0, 0, 0, None);
        drop(progress);
        self.retrying(cause);
        Ok(())
    }

    async fn begin_transfer(&self, purge: bool) -> Result<Transfer<'_>, Fault> {
        let plan = &self.plan;
        let parties =
            plan.targets.iter().chain(plan.sources.iter().filter(|it| plan.copy && !plan.targets.contains(it)));
        let cleared = join_all(parties.map(|node| async move { (node, self.sole_wire(node).await) })).await;
        cleared.into_iter().filter(|(node, _)| !plan.can_spare(node)).try_for_each(|(_, wire)| wire.map(drop))?;
        Transfer::start(&self.dial, plan, purge).await
    }

    async fn complete(&self, mut transfer: Transfer<'_>) -> Result<(), Fault> {
        let mut pacer = Pacer::default();
        self.first_pass(&mut transfer, &mut pacer).await?;
        failpoint::reach("scanned").await;
        loop {
            self.converge(&mut transfer, &mut pacer).await?;
            let (started, budget) = (Instant::now(), self.context.settings().hold_budget);
            let Some(cause) = self.cut_over(&mut transfer, budget).await? else { return Ok(()) };
            self.retrying(cause);
            let (cancelled, rest) = (Instant::now(), pacer.cancelled(started.elapsed().min(budget)));
            while cancelled.elapsed() < rest.max(IDLE_POLL) && self.context.settings().hold_budget == budget {
                self.idle(&mut transfer).await?;
            }
        }
    }

    async fn first_pass(&self, transfer: &mut Transfer<'_>, pacer: &mut Pacer) -> Result<(), Fault> {
        let started = Instant::now();
        while !transfer.has_scanned_all() {
            let (slice, rate) = (Instant::now(), self.context.settings().copy_rate);
            let work = transfer.scan(rate).await?;
            {
                let mut progress = self.progress.lock();
                progress.keys_copied += work.keys;
                progress.bytes_copied += work.bytes;
                progress.keys_total = progress.keys_total.max(progress.keys_copied);
                // The wait that the rate asks for is part of these keys' time, though it is still to come.
                let spent = started.elapsed() + pacer::throttle(work.keys, slice.elapsed(), rate);
                progress.eta_ms = pacer::eta_ms(progress.keys_copied, progress.keys_total, spent);
            }
            failpoint::reach("scan").await;
            if transfer.is_behind() {
                self.count(&transfer.round().await?.1);
            }
            pacer.scanned(transfer.is_behind());
            self.brake(pacer).await;
            let wait = pacer::throttle(work.keys, slice.elapsed(), rate);
            if !wait.is_zero() {
                sleep(wait).await;
            }
        }
        let mut progress = self.progress.lock();
        (progress.keys_total, progress.eta_ms) = (progress.keys_copied, Some(0));
        Ok(())
    }

    /// Copies round after round until few keys are left and every proxy has just been heard from. So a dead proxy
    /// delays the hold until its lease lapses, and does not make the others hold in vain.
    async fn converge(&self, transfer: &mut Transfer<'_>, pacer: &mut Pacer) -> Result<(), Fault> {
        let state = &self.context.state;
        while let Some(node) = transfer.unreplicated().await? {
            self.retrying(format!("waiting for the replicas of node {node} to catch up"));
            self.idle(transfer).await?;
        }
        self.rounds(transfer, pacer).await?;
        let called = Instant::now();
        if state.view().peers.len() > 1 {
            self.enter(Phase::Copying { brake_ms: pacer.brake_ms() }).await;
        }
        while timeout(IDLE_POLL, self.acknowledged()).await.is_err() {
            if called.elapsed() > SLOW_PEER {
                self.retrying(format!("waiting for proxy {} to answer or lose its lease", laggards(&state.view())));
            }
            self.idle(transfer).await?;
        }
        if called.elapsed() > IDLE_POLL {
            self.rounds(transfer, pacer).await?;
        }
        Ok(())
    }

    async fn rounds(&self, transfer: &mut Transfer<'_>, pacer: &mut Pacer) -> Result<(), Fault> {
        transfer.poll().await?;
        loop {
            let (round, work) = transfer.round().await?;
            self.count(&work);
            if pacer.caught_up(round, self.context.settings().hold_budget) {
                return Ok(());
            }
            self.brake(pacer).await;
        }
    }

    /// Holds the clients, and commits if all goes well. Otherwise returns why the hold was cancelled.
    async fn cut_over(&self, transfer: &mut Transfer<'_>, budget: Duration) -> Result<Option<String>, Fault> {
        let (state, budget_ms) = (&self.context.state, budget.as_millis() as u64);
        let over_budget = |why| Some(format!("the hold passed its budget of {budget_ms} ms: {why}"));
        failpoint::reach("caught-up").await;
        self.progress.lock().holds += 1;
        let Some(hold) = self.enter(Phase::Holding { budget_ms }).await else { return Ok(Some("aborted".into())) };
        let (started, mut waiting_for) = (Instant::now(), String::new());
        let view = state.until(|view| {
            if view.record.step == hold {
                waiting_for = laggards(view);
            }
            view.record.step != hold || view.laggards().next().is_none()
        });
        if view.await.record.step != hold {
            return Ok(over_budget(format!("proxy {waiting_for} still had commands in flight")));
        }
        failpoint::reach("held").await;

        let work = transfer.drain(state).await?;
        self.count(&work);
        if let Some(node) = transfer.undelivered().await? {
            self.store(|record| transitions::cancel(record, hold)).await;
            return Ok(Some(format!("node {node} has yet to deliver a value that is moving between keys")));
        }
        failpoint::reach("drained").await;
        let witness = format!("{:016x}", fastrand::u64(..));
        transfer.seal(&witness).await?;
        failpoint::reach("sealed").await;
        self.progress.lock().hold_us = started.elapsed().as_micros() as u64;
        // After a long wait for the store the targets may have lost anything, and a cancel costs nothing.
        let is_fresh = || started.elapsed() < budget + VERDICT_GRACE;
        let committed = self.store(|record| transitions::commit(record, hold, &witness).filter(|_| is_fresh())).await;
        if committed.is_some() {
            return Ok(None);
        }
        // The commit may have been stored and only its answer lost, and then the targets are live. So nothing more is
        // copied until the outcome has been read, which drops this task if it was a commit.
        state.until(|view| view.record.step != hold).await;
        Ok(over_budget(blame(&work)))
    }

    /// Passes a little time without letting the backlog grow.
    async fn idle(&self, transfer: &mut Transfer<'_>) -> Result<(), Fault> {
        sleep(IDLE_POLL).await;
        transfer.poll().await?;
        if transfer.is_behind() {
            self.count(&transfer.round().await?.1);
        }
        Ok(())
    }

    async fn brake(&self, pacer: &Pacer) {
        let phase = Phase::Copying { brake_ms: pacer.brake_ms() };
        if self.phase(&self.context.state.view()).as_ref() != Some(&phase) {
            self.enter(phase).await;
        }
    }

    async fn enter(&self, phase: Phase) -> Option<u64> {
        self.store(|record| transitions::enter(record, &phase)).await
    }

    fn count(&self, round: &Work) {
        let mut progress = self.progress.lock();
        progress.rounds += 1;
        progress.keys_recopied += round.keys;
        progress.bytes_copied += round.bytes;
    }
}

fn laggards(view: &View) -> String {
    view.laggards().map(|peer| peer.address.as_str()).collect::<Vec<_>>().join(", ")
}

fn blame(work: &Work) -> String {
    let what = match &work.biggest {
        (bytes @ NOTABLE_KEY.., key) => format!("key {} ({bytes} bytes) keeps changing", quote(key)),
        _ => format!("{} keys had to be copied and {} streams compared", work.keys, work.streams_compared),
    };
    format!("{what}; to allow a longer hold, raise resize.hold_budget and run PROXY RELOAD")
}
