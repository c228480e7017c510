//! From a stored change to its commit, or to the decision to give it up.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::Coordinator;
use crate::migrate::cleanup::{self, RETRY_PAUSE};
use crate::migrate::copy::{Obstacle, Work};
use crate::migrate::error::Error;
use crate::migrate::follower::VERDICT_GRACE;
use crate::migrate::pacer::{self, Pacer};
use crate::migrate::transfer::Transfer;
use crate::migrate::{failpoint, repair, transitions};
use crate::topology::{Job, Node, PausedKeys, Phase, View};

/// A change that is disturbed this often is not going to finish.
const MAX_RESTARTS: u64 = 10;

/// How often big keys may turn up after the rounds, and have to be copied, before their writers are slowed.
const MAX_UNBRAKED_DETOURS: u32 = 8;

/// How often the trackers are emptied while the change waits for something else.
const IDLE_POLL: Duration = Duration::from_millis(50);

/// A proxy that keeps a change waiting for this long is named in the status.
const SLOW_PEER: Duration = Duration::from_secs(1);

/// A key is named as the cause of a long hold from this size on.
const NOTABLE_KEY: u64 = 64 << 10;

/// Why a hold ended without a commit.
#[derive(Debug, thiserror::Error)]
enum Cancel {
    #[error("aborted")]
    Aborted,
    #[error("the hold passed its budget of {budget_ms} ms: proxy {proxies} still had commands in flight")]
    NotDrained { budget_ms: u64, proxies: String },
    #[error(
        "the hold passed its budget of {budget_ms} ms: {}; to allow a longer hold, raise resize.hold_budget and run \
         PROXY RELOAD",
        blame(work)
    )]
    TooMuchWork { budget_ms: u64, work: Work },
    #[error(transparent)]
    Incomplete(Obstacle),
    #[error("node {0} has yet to deliver a value that is moving between keys")]
    Undelivered(String),
    #[error("the replica that is to take over node {0} did not catch up within the hold")]
    ReplicaBehind(String),
}

impl Coordinator<'_> {
    pub(super) async fn advance(&self, found: Phase) {
        tracing::info!(change = self.description, "running a change");
        let outcome = match self.plan.job {
            Job::Backup { .. } if self.backup.is_none() => Err(Error::CoordinatorStopped),
            Job::Repair => self.repair().await,
            _ => self.copy_and_commit(found).await,
        };
        if let Err(error) = outcome {
            let cause = error.to_string();
            tracing::warn!(change = self.description, "giving the change up: {cause}");
            self.store(|record| transitions::give_up(record, &cause, transitions::now())).await;
        }
    }

    async fn repair(&self) -> Result<(), Error> {
        self.enter(Phase::Copying { brake_ms: 0 }).await;
        let (nodes, mut obstacle) = (self.plan.from.nodes(), None);
        let moved = |keys, bytes| {
            let mut progress = self.progress.lock();
            (progress.keys_copied, progress.bytes_copied) =
                (progress.keys_copied + keys, progress.bytes_copied + bytes);
            progress.keys_total = progress.keys_copied;
        };
        let (mut conflicts, mut leftovers) = (0, 0);
        for node in nodes {
            let found = parking_lot::Mutex::new(repair::Findings::default());
            let attempt = |node| {
                let (found, moved) = (&found, &moved);
                async move {
                    join_all(nodes.iter().map(|it| self.sole_connection(it)))
                        .await
                        .into_iter()
                        .try_for_each(|it| it.map(drop))?;
                    let findings = repair::run(&self.connections, &self.plan, node, moved).await?;
                    *found.lock() = findings;
                    Ok::<_, Error>(())
                }
            };
            cleanup::persist(vec![node], self.settings().patience, attempt).await?;
            let found = found.into_inner();
            (conflicts, leftovers) = (conflicts + found.conflicts, leftovers + found.leftovers);
            obstacle = obstacle.or(found.obstacle);
            let mut progress = self.progress.lock();
            (progress.conflicts, progress.leftovers) = (conflicts, leftovers);
        }
        obstacle.map_or(Ok(()), Err)?;
        self.store(transitions::commit_repair).await;
        Ok(())
    }

    async fn copy_and_commit(&self, found: Phase) -> Result<(), Error> {
        // FORCE gives up the leftovers that are in the way.
        let mut purge = self.plan.force;
        if found == Phase::Preparing {
            failpoint::reach("prepare").await;
            let targets = Vec::from_iter(self.plan.targets.iter().filter(|_| !self.plan.is_repoint()));
            cleanup::persist(targets, self.settings().patience, |it| self.ensure_vacant(it)).await?;
        } else {
            purge |= self.plan.copy;
            self.restarting(Error::CoordinatorStopped)?;
        }
        let mut failing_since = None;
        loop {
            self.enter(Phase::Copying { brake_ms: 0 }).await;
            self.pause(&PausedKeys::default()).await;
            let error = match self.begin_transfer(purge).await {
                Ok(transfer) => {
                    failing_since = None;
                    match self.complete(transfer).await {
                        Ok(()) => return Ok(()),
                        Err(error) if error.is_fatal() => return Err(error),
                        Err(error) => self.restarting(error.clone()).map(|()| error)?,
                    }
                }
                Err(error) => error,
            };
            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            if error.is_fatal() || failing_for > self.settings().patience {
                return Err(error);
            }
            self.retrying(error);
            purge |= self.plan.copy;
            sleep(RETRY_PAUSE.min(failing_for)).await;
        }
    }

    /// The check saw only a sample.
    async fn ensure_vacant(&self, target: &Node) -> Result<(), Error> {
        match self.sole_connection(target).await {
            Err(_) if self.plan.can_spare(target) => Ok(()),
            connection => cleanup::ensure_vacant(&mut connection?, &self.plan).await,
        }
    }

    fn restarting(&self, cause: Error) -> Result<(), Error> {
        let mut progress = self.progress.lock();
        if progress.restarts == MAX_RESTARTS {
            return Err(Error::TooManyRestarts(Box::new(cause), MAX_RESTARTS));
        }
        progress.restarts += 1;
        (progress.keys_copied, progress.keys_recopied, progress.bytes_copied, progress.eta_ms) = (0, 0, 0, None);
        drop(progress);
        self.retrying(cause);
        Ok(())
    }

    async fn begin_transfer(&self, purge: bool) -> Result<Transfer<'_>, Error> {
        let plan = &self.plan;
        // Two at once on one node would close each other.
        let is_target = |source: &Node| plan.targets.iter().any(|target| target.name == source.name);
        let parties = plan.targets.iter().chain(plan.sources.iter().filter(|it| plan.copy && !is_target(it)));
        let cleared = join_all(parties.map(|node| async move { (node, self.sole_connection(node).await) })).await;
        cleared.into_iter().filter(|(node, _)| !plan.can_spare(node)).try_for_each(|(_, opened)| opened.map(drop))?;
        let backup = self.backup.as_ref().map(|channel| channel.recorder(self.settings().patience));
        Transfer::start(&self.connections, plan, purge && !plan.is_repoint(), backup).await
    }

    async fn complete(&self, mut transfer: Transfer<'_>) -> Result<(), Error> {
        let mut pacer = Pacer::default();
        self.copy_keys(&mut transfer, &mut pacer).await?;
        {
            let mut progress = self.progress.lock();
            (progress.keys_total, progress.eta_ms) = (progress.keys_copied, Some(0));
        }
        failpoint::reach("scanned").await;
        loop {
            self.converge(&mut transfer, &mut pacer).await?;
            let (started, budget) = (Instant::now(), self.settings().hold_budget);
            let Some(cause) = self.cut_over(&mut transfer, budget).await? else { return Ok(()) };
            self.retrying(&cause);
            if matches!(cause, Cancel::Incomplete(_)) {
                continue;
            }
            // The next try may be a long way off.
            self.resume_writers(&mut transfer).await;
            let (cancelled, rest) = (Instant::now(), pacer.cancelled(started.elapsed().min(budget)));
            while cancelled.elapsed() < rest.max(IDLE_POLL) && self.settings().hold_budget == budget {
                self.idle(&mut transfer).await?;
            }
        }
    }

    /// The pass over all keys, and the copies of the big ones.
    async fn copy_keys(&self, transfer: &mut Transfer<'_>, pacer: &mut Pacer) -> Result<(), Error> {
        let (started, brake_ms) = (Instant::now(), pacer.brake_ms());
        while transfer.has_work() {
            let (slice, settings) = (Instant::now(), self.settings());
            let work = transfer.advance(&settings).await?;
            self.count(&work);
            if work.copied > 0 {
                let mut progress = self.progress.lock();
                // The wait that the rate asks for is part of these keys' time, though it is still to come.
                let spent = started.elapsed() + pacer::throttle(work.keys(), slice.elapsed(), settings.copy_rate);
                progress.eta_ms = pacer::eta_ms(progress.keys_copied, progress.keys_total, spent);
            }
            failpoint::reach("scan").await;
            if transfer.is_behind() {
                self.count_round(&transfer.round().await?.1);
            }
            if brake_ms == 0 {
                pacer.scanned(transfer.is_behind());
            }
            self.brake(pacer).await;
            let wait = pacer::throttle(work.keys(), slice.elapsed(), settings.copy_rate);
            if !wait.is_zero() {
                sleep(wait).await;
            }
        }
        Ok(())
    }

    /// Copies until little is left and every proxy has just been heard from. So a dead proxy delays the hold until its
    /// lease lapses, and does not make the others hold in vain. The keys that will not settle come last, since their
    /// writers wait from then on.
    async fn converge(&self, transfer: &mut Transfer<'_>, pacer: &mut Pacer) -> Result<(), Error> {
        for detours in 0.. {
            if detours > MAX_UNBRAKED_DETOURS {
                pacer.outrun();
            }
            self.copy_keys(transfer, pacer).await?;
            let lagging_since = Instant::now();
            while let Some(node) = transfer.unreplicated().await? {
                self.retrying(format_args!("waiting for the replicas of node {node} to catch up"));
                if lagging_since.elapsed() > self.settings().patience {
                    self.resume_writers(transfer).await;
                }
                self.idle(transfer).await?;
            }
            self.rounds(transfer, pacer).await?;
            if self.state.view().peers.len() > 1 {
                self.enter(Phase::Copying { brake_ms: pacer.brake_ms() }).await;
            }
            if self.await_peers(transfer).await? > IDLE_POLL {
                self.rounds(transfer, pacer).await?;
            }
            if transfer.has_work() {
                continue;
            }
            let Some((paused, stuck)) = transfer.stuck() else { break };
            self.pause(&paused).await;
            self.await_peers(transfer).await?;
            failpoint::reach("paused").await;
            transfer.writers_wait(stuck).await?;
        }
        Ok(())
    }

    /// Waits until every proxy has carried out the record's step, and says how long that took.
    async fn await_peers(&self, transfer: &mut Transfer<'_>) -> Result<Duration, Error> {
        let called = Instant::now();
        while timeout(IDLE_POLL, self.acknowledged()).await.is_err() {
            if called.elapsed() > SLOW_PEER {
                self.retrying(format!(
                    "waiting for proxy {} to answer or lose its lease",
                    laggards(&self.state.view())
                ));
            }
            self.idle(transfer).await?;
        }
        Ok(called.elapsed())
    }

    async fn rounds(&self, transfer: &mut Transfer<'_>, pacer: &mut Pacer) -> Result<(), Error> {
        transfer.poll().await?;
        loop {
            let (round, work) = transfer.round().await?;
            self.count_round(&work);
            if pacer.caught_up(round, self.settings().hold_budget) || transfer.has_work() {
                return Ok(());
            }
            if pacer.is_outrun() {
                transfer.follow_more();
            }
            self.brake(pacer).await;
        }
    }

    /// Holds the clients, and commits if all goes well. Otherwise returns why not.
    async fn cut_over(&self, transfer: &mut Transfer<'_>, budget: Duration) -> Result<Option<Cancel>, Error> {
        let (state, budget_ms) = (self.state, budget.as_millis() as u64);
        failpoint::reach("caught-up").await;
        self.progress.lock().holds += 1;
        let Some(hold) = self.enter(Phase::Holding { budget_ms }).await else { return Ok(Some(Cancel::Aborted)) };
        let (started, mut proxies) = (Instant::now(), String::new());
        let view = state.until(|view| {
            if view.record.step == hold {
                proxies = laggards(view);
            }
            view.record.step != hold || view.laggards().next().is_none()
        });
        if view.await.record.step != hold {
            return Ok(Some(Cancel::NotDrained { budget_ms, proxies }));
        }
        failpoint::reach("held").await;

        transfer.close_stale_links(state).await?;
        let (work, mut cancel) = match transfer.undelivered().await? {
            Some(node) => (Work::default(), Some(Cancel::Undelivered(node))),
            None => transfer.drain().await.map(|(work, obstacle)| (work, obstacle.map(Cancel::Incomplete)))?,
        };
        self.count_round(&work);
        if cancel.is_none() {
            cancel = transfer.hand_over(budget.saturating_sub(started.elapsed()) / 2).await?.map(Cancel::ReplicaBehind);
        }
        if cancel.is_some() {
            self.store(|record| transitions::cancel(record, hold)).await;
            return Ok(cancel);
        }
        failpoint::reach("drained").await;
        let receipt = format!("{:016x}", fastrand::u64(..));
        transfer.seal(&receipt).await?;
        failpoint::reach("sealed").await;
        self.progress.lock().hold_us = started.elapsed().as_micros() as u64;
        // After a long wait for the store the targets may have lost anything, and a cancel costs nothing.
        let is_fresh = || started.elapsed() < budget + VERDICT_GRACE;
        let committed = self.store(|record| transitions::commit(record, hold, &receipt).filter(|_| is_fresh())).await;
        if committed.is_some() {
            return Ok(None);
        }
        // The commit may have been stored and only its answer lost, and then the targets are live. So nothing more is
        // copied until the outcome has been read, which drops this task if it was a commit.
        state.until(|view| view.record.step != hold).await;
        Ok(Some(Cancel::TooMuchWork { budget_ms, work }))
    }

    /// Passes a little time without letting the backlog grow.
    async fn idle(&self, transfer: &mut Transfer<'_>) -> Result<(), Error> {
        sleep(IDLE_POLL).await;
        transfer.poll().await?;
        if transfer.is_behind() {
            self.count_round(&transfer.round().await?.1);
        }
        Ok(())
    }

    async fn brake(&self, pacer: &Pacer) {
        let phase = Phase::Copying { brake_ms: pacer.brake_ms() };
        if self.phase(&self.state.view()).as_ref() != Some(&phase) {
            self.enter(phase).await;
        }
    }

    async fn pause(&self, paused: &PausedKeys) {
        self.store(|record| transitions::pause(record, paused)).await;
    }

    async fn resume_writers(&self, transfer: &mut Transfer<'_>) {
        transfer.resume_writers();
        self.pause(&PausedKeys::default()).await;
    }

    async fn enter(&self, phase: Phase) -> Option<u64> {
        self.store(|record| transitions::enter(record, &phase)).await
    }

    fn count_round(&self, work: &Work) {
        self.progress.lock().rounds += 1;
        self.count(work);
    }

    fn count(&self, work: &Work) {
        let mut progress = self.progress.lock();
        progress.keys_copied += work.copied;
        progress.keys_recopied += work.recopied;
        progress.bytes_copied += work.bytes;
        progress.keys_total = progress.keys_total.max(progress.keys_copied);
    }
}

fn laggards(view: &View) -> String {
    view.laggards().map(|peer| peer.address.as_str()).collect::<Vec<_>>().join(", ")
}

fn blame(work: &Work) -> String {
    match &work.biggest {
        (bytes @ NOTABLE_KEY.., key) => format!("key {key} ({bytes} bytes) keeps changing"),
        _ => format!("{} keys had to be copied and {} streams compared", work.keys(), work.streams_compared),
    }
}
