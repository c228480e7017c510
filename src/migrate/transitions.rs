//! The moves that the stored record can make. Each gives the next record, or `None` if the move is not open.
//!
//! They are stored by compare-and-swap, so of two that compete, such as a commit and a cancel, exactly one happens.

use crate::net::unix_time;
use crate::topology::{Change, Job, Layout, Outcome, PausedKeys, Phase, Progress, Record};

/// What came of tidying up after a change.
#[derive(Debug, Default)]
pub struct Ending {
    pub error: Option<String>,
    /// A node was away, and is to be tidied when it comes back.
    pub is_owed: bool,
    /// The record's new list, if it changes.
    pub untidy: Option<Vec<Layout>>,
}

/// Milliseconds since 1970.
pub fn now() -> u64 {
    unix_time().as_millis() as u64
}

pub fn next_id(record: &Record) -> u64 {
    record.last.as_ref().map_or(1, |last| last.id + 1)
}

/// Whether the change can still go either way.
pub fn is_open(phase: &Phase) -> bool {
    matches!(phase, Phase::Preparing | Phase::Copying { .. } | Phase::Holding { .. })
}

/// Whether change `id`, which is the one that runs or the last, has taken effect.
pub fn is_committed(record: &Record, id: u64) -> bool {
    let is_cleaning = |change: &Change| change.id == id && matches!(change.phase, Phase::Cleaning { .. });
    record.change.as_ref().is_some_and(is_cleaning)
        || record.last.as_ref().is_some_and(|it| it.id == id && it.committed)
}

pub fn begin(record: &Record, change: &Change) -> Option<Record> {
    let checked_against_this = record.topology == change.from && next_id(record) == change.id;
    let start = |next: &mut Record| {
        (next.change, next.untidy) = (Some(change.clone()), record.untidy_layouts());
        next.is_repaired = !record.needs_repair();
    };
    (record.change.is_none() && checked_against_this).then(|| step(record, start))
}

/// Moves an open change to `Copying` or `Holding`.
pub fn enter(record: &Record, phase: &Phase) -> Option<Record> {
    record.phase().is_some_and(is_open).then(|| with_phase(record, phase.clone()))
}

/// Changes whose writers wait.
pub fn pause(record: &Record, paused: &PausedKeys) -> Option<Record> {
    record.change.as_ref().filter(|change| is_open(&change.phase) && change.paused != *paused)?;
    Some(step(record, |next| next.change.iter_mut().for_each(|change| change.paused = paused.clone())))
}

pub fn cancel(record: &Record, hold: u64) -> Option<Record> {
    is_at(record, hold).then(|| with_phase(record, Phase::Copying { brake_ms: 0 }))
}

pub fn commit(record: &Record, hold: u64, receipt: &str) -> Option<Record> {
    let change = record.change.as_ref().filter(|_| is_at(record, hold))?;
    let mut next = with_phase(record, Phase::Cleaning { receipt: receipt.into() });
    next.topology = change.to.clone();
    Some(next)
}

/// A repair has no hold: it has taken effect key by key.
pub fn commit_repair(record: &Record) -> Option<Record> {
    record.change.as_ref().filter(|change| change.job == Job::Repair && is_open(&change.phase))?;
    Some(with_phase(record, Phase::Cleaning { receipt: String::new() }))
}

pub fn give_up(record: &Record, cause: &str, now: u64) -> Option<Record> {
    match record.phase().filter(|phase| is_open(phase))? {
        Phase::Preparing => finish(record, &Ending { error: Some(cause.into()), ..Ending::default() }, now),
        _ => Some(with_phase(record, Phase::Undoing { cause: cause.into() })),
    }
}

pub fn finish(record: &Record, ending: &Ending, now: u64) -> Option<Record> {
    let change = record.change.as_ref()?;
    // A job that leaves the topology alone does not stand in the way of what is owed for an earlier one.
    let earlier = record.last.as_ref().and_then(|last| last.owed.clone()).filter(|_| change.from == change.to);
    let outcome = Outcome {
        id: change.id,
        description: change.description.clone(),
        committed: matches!(change.phase, Phase::Cleaning { .. }),
        error: ending.error.clone(),
        elapsed_ms: now.saturating_sub(change.progress.started_at),
        progress: Progress { eta_ms: None, ..change.progress.clone() },
        owed: ending.is_owed.then(|| change.clone()).or(earlier),
    };
    let untidy = ending.untidy.clone().unwrap_or_else(|| record.untidy.clone());
    Some(step(record, |next| {
        (next.change, next.last, next.untidy) = (None, Some(outcome), untidy);
        next.is_repaired |= change.job == Job::Repair;
    }))
}

/// Leaves the repair after an upgrade to the operator.
pub fn waive_repair(record: &Record) -> Option<Record> {
    let mut next = record.clone();
    (!std::mem::replace(&mut next.is_repaired, true)).then_some(next)
}

/// Notes that nothing more is owed for change `id`.
pub fn settle(record: &Record, id: u64, ending: &Ending) -> Option<Record> {
    record.owed().filter(|owed| owed.id == id)?;
    let mut next = record.clone();
    next.untidy = ending.untidy.clone().unwrap_or_else(|| record.untidy_layouts());
    let last = next.last.as_mut()?;
    last.owed = None;
    if last.id == id {
        last.error = ending.error.clone();
    }
    Some(next)
}

/// The same record with fresh figures, if it is still about change `id`.
pub fn with_progress(record: &Record, id: u64, progress: Progress) -> Option<Record> {
    let mut next = record.clone();
    next.change.as_mut().filter(|change| change.id == id)?.progress = progress;
    Some(next)
}

fn is_at(record: &Record, hold: u64) -> bool {
    record.step == hold && matches!(record.phase(), Some(Phase::Holding { .. }))
}

fn with_phase(record: &Record, phase: Phase) -> Record {
    step(record, |next| {
        if let Some(change) = &mut next.change {
            if !is_open(&phase) {
                change.paused = PausedKeys::default();
            }
            change.phase = phase;
        }
    })
}

fn step(record: &Record, edit: impl FnOnce(&mut Record)) -> Record {
    let mut next = record.clone();
    next.step += 1;
    edit(&mut next);
    next
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::migrate::Edit;
    use crate::topology::{Node, Topology};

    const HOLDING: Phase = Phase::Holding { budget_ms: 250 };

    fn idle_and_change() -> (Record, Change) {
        let node = |name: &str| Node { name: name.into(), address: format!("{name}:1").parse().unwrap(), weight: 1 };
        let from = Topology::new(1, vec![node("a")], Default::default()).unwrap().layout().clone();
        let to = Edit::Add(node("b")).apply(&from).unwrap().layout().clone();
        let (description, phase, progress) = ("add b".into(), Phase::Preparing, Progress::default());
        let (job, paused, record) = (Job::Resize, PausedKeys::default(), Record::new(from.clone()));
        (record, Change { id: 1, description, from, to, copy: true, force: false, phase, progress, job, paused })
    }

    fn holding() -> Record {
        let (idle, change) = idle_and_change();
        enter(&begin(&idle, &change).unwrap(), &HOLDING).unwrap()
    }

    #[test]
    fn one_change_runs_at_a_time_and_only_from_the_record_it_was_checked_against() {
        let (idle, change) = idle_and_change();
        let running = begin(&idle, &change).unwrap();
        assert_eq!(begin(&running, &change), None);
        assert_eq!(begin(&give_up(&running, "aborted", 0).unwrap(), &change), None);
    }

    #[test]
    fn a_hold_is_either_committed_or_cancelled() {
        let record = holding();
        let (committed, cancelled) =
            (commit(&record, record.step, "w").unwrap(), cancel(&record, record.step).unwrap());
        assert_eq!((committed.topology.epoch, cancelled.topology.epoch), (2, 1));
        assert_eq!(cancel(&committed, record.step), None);
        assert_eq!(commit(&cancelled, record.step, "w"), None);
    }

    #[test]
    fn the_verdict_on_one_hold_cannot_settle_the_next() {
        let first = holding();
        let second = enter(&cancel(&first, first.step).unwrap(), &HOLDING).unwrap();
        assert_eq!((commit(&second, first.step, "w"), cancel(&second, first.step)), (None, None));
    }

    #[test]
    fn a_committed_change_cannot_be_given_up_and_an_abandoned_one_cannot_go_on() {
        let record = holding();
        let committed = commit(&record, record.step, "w").unwrap();
        assert_eq!(give_up(&committed, "aborted", 0), None);
        assert!(finish(&committed, &Ending::default(), 0).unwrap().last.unwrap().committed);

        let undoing = give_up(&record, "aborted", 0).unwrap();
        assert_eq!((enter(&undoing, &HOLDING), commit(&undoing, record.step, "w")), (None, None));
        assert!(!finish(&undoing, &Ending::default(), 0).unwrap().last.unwrap().committed);
    }

    #[test]
    fn a_change_that_wrote_nothing_ends_without_an_undo() {
        let (idle, change) = idle_and_change();
        let ended = give_up(&begin(&idle, &change).unwrap(), "stray keys", 0).unwrap();
        assert_eq!((ended.change, ended.last.unwrap().error.as_deref()), (None, Some("stray keys")));
    }
}
