//! Making this proxy's data path do what the stored record says, and acknowledging each step.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::data_path::DataPath;
use super::transitions;
use crate::ring;
use crate::topology::{Job, Layout, Membership, Node, PausedKeys, Phase, Record, Topology};

/// How long past its budget a hold lasts while the store is asked how it ended. A store that works answers in time,
/// so clients see errors only when it does not.
pub const VERDICT_GRACE: Duration = Duration::from_secs(1);

/// A copy stores its progress all the time. If none is heard of for this long, its proxy or the store is in trouble, and
/// writers have nothing to wait for.
const MAX_SILENT_PAUSE: Duration = Duration::from_secs(10);

const CANCEL_RETRY: Duration = Duration::from_millis(100);

pub struct Follower {
    membership: Arc<Membership>,
    data_path: Arc<dyn DataPath>,
    serving: Arc<Topology>,
    prepared: Option<Arc<Topology>>,
    brake_ms: u64,
    paused: PausedKeys,
    hold: Option<Hold>,
    step: u64,
}

#[derive(Clone, Copy)]
struct Hold {
    since: Instant,
    budget: Duration,
}

impl Follower {
    pub fn new(membership: Arc<Membership>, data_path: Arc<dyn DataPath>, serving: Arc<Topology>) -> Self {
        Self {
            membership,
            data_path,
            serving,
            prepared: None,
            brake_ms: 0,
            paused: PausedKeys::default(),
            hold: None,
            step: 0,
        }
    }

    /// Never returns.
    pub async fn run(mut self) {
        loop {
            if let Some(hold) = self.hold {
                self.await_verdict(hold).await;
            }
            self.await_step(MAX_SILENT_PAUSE).await;
            self.catch_up().await;
        }
    }

    /// Carries out the record's present step, whichever steps came before.
    pub async fn catch_up(&mut self) {
        let record = self.membership.state().view().record.clone();
        self.step = record.step;
        if let Err(error) = self.obey(&record).await {
            // Unacknowledged, the change cannot commit while this proxy lives.
            tracing::error!("cannot follow the stored topology: {error}");
        }
    }

    async fn obey(&mut self, record: &Record) -> Result<(), ring::Error> {
        self.serve(&record.topology).await?;
        let open = record.change.as_ref().filter(|change| transitions::is_open(&change.phase));
        self.pause(paused_keys(record)).await;
        let mut drained = true;
        match open.map(|change| (&change.to, &change.phase)) {
            None => self.stand_down().await,
            Some((next, &Phase::Holding { budget_ms })) => {
                self.prepare(next).await?;
                drained = self.hold(Duration::from_millis(budget_ms)).await;
            }
            Some((next, phase)) => {
                let prepared = self.prepare(next).await?;
                let next = if open.is_some_and(|it| matches!(it.job, Job::Backup { .. })) {
                    all_away(next)?
                } else {
                    prepared
                };
                self.brake(if let Phase::Copying { brake_ms } = phase { *brake_ms } else { 0 }, Some(next)).await;
            }
        }
        self.membership.set_obeyed(record.step);
        if drained {
            self.membership.edit_note(|note| (note.step, note.epoch) = (record.step, self.serving.epoch()));
        }
        Ok(())
    }

    /// Ends any hold, and serves by `layout`.
    async fn serve(&mut self, layout: &Layout) -> Result<(), ring::Error> {
        let moved = self.serving.layout() != layout;
        if moved {
            let next = self.prepare(layout).await?;
            if self.hold.is_none() {
                // This proxy had no lease at the time. What it has in flight went down links that were killed.
                let _ = timeout(VERDICT_GRACE, self.data_path.hold()).await;
            }
            (self.serving, self.prepared) = (next, None);
            tracing::info!(epoch = layout.epoch, nodes = layout.nodes.len(), "serving a new topology");
        }
        if moved || self.hold.is_some() {
            self.data_path.release(self.serving.clone()).await;
        }
        if let Some(hold) = self.hold.take() {
            self.membership.edit_note(|note| note.hold_us = hold.since.elapsed().as_micros() as u64);
        }
        if moved {
            self.brake(0, None).await;
        }
        Ok(())
    }

    async fn prepare(&mut self, layout: &Layout) -> Result<Arc<Topology>, ring::Error> {
        if let Some(prepared) = self.prepared.as_ref().filter(|prepared| prepared.layout() == layout) {
            return Ok(prepared.clone());
        }
        self.stand_down().await;
        let next = Arc::new(layout.build()?);
        self.data_path.prepare(next.clone()).await;
        Ok(self.prepared.insert(next).clone())
    }

    async fn stand_down(&mut self) {
        self.brake(0, None).await;
        if self.prepared.take().is_some() {
            self.data_path.forget_prepared().await;
        }
    }

    async fn brake(&mut self, brake_ms: u64, next: Option<Arc<Topology>>) {
        if std::mem::replace(&mut self.brake_ms, brake_ms) != brake_ms {
            let next = next.filter(|_| brake_ms > 0);
            self.data_path.brake(next.map(|next| (next, Duration::from_millis(brake_ms)))).await;
        }
    }

    async fn pause(&mut self, paused: PausedKeys) {
        if self.paused != paused {
            self.data_path.pause_writes((!paused.is_empty()).then(|| Arc::new(paused.clone()))).await;
            self.paused = paused;
        }
    }

    /// Whether the data path drained. Even if it did not it stays held, since a proxy that has only just joined cannot
    /// know that the commit waits for it.
    async fn hold(&mut self, budget: Duration) -> bool {
        self.hold = Some(Hold { since: Instant::now(), budget });
        tokio::select! {
            biased;
            () = self.data_path.hold() => true,
            () = self.next_step() => false,
            () = sleep(budget) => false,
        }
    }

    /// Returns once the hold is known to be committed or cancelled. No proxy depends on the elected one to end it.
    async fn await_verdict(&mut self, hold: Hold) {
        if timeout_at(hold.since + hold.budget, self.next_step()).await.is_ok() {
            return;
        }
        if timeout(VERDICT_GRACE, self.verdict()).await.is_err() {
            tracing::warn!("cannot learn whether the cut-over happened; moving keys fail until the store answers");
            if let Some(next) = &self.prepared {
                self.data_path.leave_undecided(next.clone()).await;
            }
            self.pause(PausedKeys::default()).await;
            self.verdict().await;
        }
    }

    async fn verdict(&self) {
        tokio::select! {
            () = self.next_step() => {}
            () = self.cancel() => {}
        }
    }

    /// Waits for the next step. Meanwhile writers wait only while the record has changed within `max_silence`.
    async fn await_step(&mut self, max_silence: Duration) {
        let membership = self.membership.clone();
        loop {
            let seen = membership.state().view().record.clone();
            if seen.step != self.step {
                return;
            }
            self.pause(paused_keys(&seen)).await;
            let mut news = std::pin::pin!(membership.state().until(|view| !Arc::ptr_eq(&view.record, &seen)));
            if timeout(max_silence, &mut news).await.is_err() {
                self.pause(PausedKeys::default()).await;
                news.await;
            }
        }
    }

    /// Never returns: only the view can tell how the hold ended.
    async fn cancel(&self) {
        loop {
            if let Err(error) =
                self.membership.state().update(None, |record| transitions::cancel(record, self.step)).await
            {
                tracing::debug!("cannot cancel the hold: {error}");
            }
            sleep(CANCEL_RETRY).await;
        }
    }

    async fn next_step(&self) {
        self.membership.state().until(|view| view.record.step != self.step).await;
    }
}

fn paused_keys(record: &Record) -> PausedKeys {
    record.change.as_ref().map(|change| change.paused.clone()).unwrap_or_default()
}

/// A topology that takes every key away from its node, as a backup does for the purposes of the brake.
fn all_away(layout: &Layout) -> Result<Arc<Topology>, ring::Error> {
    let elsewhere = layout.nodes.iter().take(1).map(|node| Node { name: "\nbackup".into(), weight: 1, ..node.clone() });
    Ok(Arc::new(Topology::new(layout.epoch, elsewhere.collect(), ring::Settings::default())?))
}
