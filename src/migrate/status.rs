//! The record, as operators see it.

use serde::Serialize;

use super::transitions;
use crate::topology::{Phase, Progress, State};

/// The change in progress, or else the last one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Status {
    /// `idle`, `copying`, `cutover` or `cleaning`. Deleting the copies of an abandoned change is cleaning too.
    pub state: &'static str,
    pub epoch: u64,
    /// Counts the fleet's changes; zero before the first.
    pub id: u64,
    pub change: Option<String>,
    /// `committed` or `undone`, once that is decided.
    pub outcome: Option<&'static str>,
    /// Why the change failed or, while it runs, why it last had to try again.
    pub error: Option<String>,
    /// Why the state cannot be followed at present.
    pub store_error: Option<String>,
    pub elapsed_ms: u64,
    pub brake_ms: u64,
    pub hold_ms: u64,
    #[serde(flatten)]
    pub progress: Progress,
}

impl Status {
    /// For a user who may touch only some keys. Any cause may quote a key, and a group's globs may spell one.
    pub fn without_key_names(mut self) -> Self {
        for cause in [&mut self.error, &mut self.progress.retry].into_iter().flatten() {
            *cause = "hidden, since it may name a key; ask a user who is not confined".into();
        }
        self.change = self.change.map(|change| if change.starts_with("group ") { "group".into() } else { change });
        self
    }

    pub(super) fn of(state: &State) -> Self {
        let record = &state.view().record;
        let mut status = Self {
            state: "idle",
            epoch: record.topology.epoch,
            id: 0,
            change: None,
            outcome: None,
            error: None,
            store_error: state.failure(),
            elapsed_ms: 0,
            brake_ms: 0,
            hold_ms: 0,
            progress: Progress::default(),
        };
        if let Some(change) = &record.change {
            (status.id, status.change) = (change.id, Some(change.description.clone()));
            status.progress = change.progress.clone();
            status.elapsed_ms = transitions::now().saturating_sub(change.progress.started_at);
            let retry = change.progress.retry.clone();
            (status.state, status.outcome, status.error) = match &change.phase {
                Phase::Preparing | Phase::Copying { .. } => ("copying", None, retry),
                Phase::Holding { .. } => ("cutover", None, retry),
                Phase::Cleaning { .. } => ("cleaning", Some("committed"), None),
                Phase::Undoing { cause } => ("cleaning", Some("undone"), Some(cause.clone())),
            };
            if let Phase::Copying { brake_ms } = change.phase {
                status.brake_ms = brake_ms;
            }
        } else if let Some(last) = &record.last {
            (status.id, status.change) = (last.id, Some(last.description.clone()));
            status.outcome = Some(if last.committed { "committed" } else { "undone" });
            (status.error, status.elapsed_ms) = (last.error.clone(), last.elapsed_ms);
            status.progress = last.progress.clone();
        }
        status.hold_ms = status.progress.hold_us.div_ceil(1000);
        status
    }
}
