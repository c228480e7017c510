//! Which keys are crowding their nodes.
//!
//! A key that recurs among slow replies becomes a [`Suspect`]. The workers then time some of its commands on the node,
//! and it is shielded for as long as much of its work is queueing there.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// While one turn runs on the node, the next is on its way there.
const TURNS: usize = 2;
/// A turn is this part of the key's queue, within these bounds. A shorter one would leave the node idle between two.
const TURNS_PER_QUEUE: u32 = 32;
const TURN_BOUNDS: (Duration, Duration) = (Duration::from_micros(150), Duration::from_millis(2));
/// Where the way to the node is slow, a turn grows to this part of a lap. With a half it would not stop.
const LAP_SHARE: f32 = 0.25;
/// A key is shielded when it takes this share of its node's time, with so much work and so many commands queueing.
const MIN_LOAD: f64 = 0.1;
const MIN_QUEUE: Duration = Duration::from_millis(1);
const MIN_QUEUED_COMMANDS: f64 = 3.0;
/// The shield stays until the queue has been under this part of that for `CALM`.
const CALM_SHARE: u32 = 4;
const CALM: Duration = Duration::from_secs(2);
/// A hearing takes at least so long and so many timings, unless those do not come within the patience.
const HEARING: Duration = Duration::from_millis(300);
const MIN_TIMINGS: u64 = 4;
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a key that was cleared is not suspected again.
const REST: Duration = Duration::from_secs(1);
const MAX_UNSHIELDED: usize = 8;
const MAX_SUSPECTS: usize = 64;

#[derive(Default)]
pub struct Shield {
    cases: Mutex<Vec<Case>>,
    /// The commands that have waited, and the reads that have joined another.
    totals: [AtomicU64; 2],
}

struct Case {
    suspect: Arc<Suspect>,
    stage: Stage,
    heard_at: Instant,
}

#[derive(Clone, Copy)]
enum Stage {
    Suspected,
    Shielded { since: Instant, crowded_at: Instant },
    Cleared,
}

/// One key on one node.
pub struct Suspect {
    pub node: u64,
    /// As in the tickets of its commands.
    pub check: u32,
    /// As the tracker knows it, once a worker has seen it.
    pub name: OnceLock<Vec<u8>>,
    /// While it is shielded, a worker needs one of these to send a few of its commands.
    pub turns: Arc<Semaphore>,
    is_shielded: AtomicBool,
    /// In nanoseconds.
    cost: AtomicU64,
    queue: AtomicU64,
    evidence: Mutex<Evidence>,
}

/// What a worker has seen of a suspect since it last told.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub commands: u64,
    pub waited: u64,
    pub shared: u64,
    timings: u64,
    /// Sums over the timings.
    cost: Duration,
    delay: Duration,
    highest_cost: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Started { cost: Duration, queue: Duration },
    Stopped { lasted: Duration },
}

impl Evidence {
    /// One command took `cost` of the node's time, and its reply `delay` more than an idle node's would.
    pub fn add_timing(&mut self, cost: Duration, delay: Duration) {
        self.merge(Self { timings: 1, cost, delay, highest_cost: cost, ..Self::default() });
    }

    fn merge(&mut self, other: Self) {
        self.commands += other.commands;
        self.shared += other.shared;
        self.timings += other.timings;
        self.cost += other.cost;
        self.delay += other.delay;
        self.highest_cost = self.highest_cost.max(other.highest_cost);
    }

    /// The highest is left out, since a node may have been interrupted.
    fn mean_cost(&self) -> Duration {
        match self.timings {
            0 | 1 => self.cost,
            timings => (self.cost - self.highest_cost).div_f64((timings - 1) as f64),
        }
    }
}

impl Suspect {
    pub fn is_shielded(&self) -> bool {
        self.is_shielded.load(Relaxed)
    }

    /// The node's time for one of its commands.
    pub fn cost(&self) -> Duration {
        Duration::from_nanos(self.cost.load(Relaxed))
    }

    /// How much of the node's time one turn may take. `lap` is how long turns have lately taken to come back.
    pub fn turn(&self, round_trip: Duration, lap: Duration) -> Duration {
        let queue = Duration::from_nanos(self.queue.load(Relaxed));
        (queue / TURNS_PER_QUEUE)
            .clamp(TURN_BOUNDS.0, TURN_BOUNDS.1)
            .max(round_trip)
            .max(lap.mul_f32(LAP_SHARE).min(TURN_BOUNDS.1))
    }
}

impl Shield {
    /// Does nothing if the key is a suspect already or has just been cleared. Returns whether it was taken up.
    pub fn suspect(&self, node: u64, check: u32, now: Instant) -> bool {
        let mut cases = self.cases.lock();
        let unshielded = cases.iter().filter(|case| matches!(case.stage, Stage::Suspected)).count();
        let is_known = cases.iter().any(|case| (case.suspect.node, case.suspect.check) == (node, check));
        if is_known || unshielded >= MAX_UNSHIELDED || cases.len() >= MAX_SUSPECTS {
            return false;
        }
        let (name, is_shielded, cost, queue, evidence) = Default::default();
        let turns = Arc::new(Semaphore::new(TURNS));
        let suspect = Arc::new(Suspect { node, check, name, turns, is_shielded, cost, queue, evidence });
        cases.push(Case { suspect, stage: Stage::Suspected, heard_at: now });
        true
    }

    pub fn suspects(&self) -> Vec<Arc<Suspect>> {
        let cases = self.cases.lock();
        cases.iter().filter(|case| !matches!(case.stage, Stage::Cleared)).map(|case| case.suspect.clone()).collect()
    }

    pub fn hear(&self, suspect: &Suspect, evidence: Evidence) {
        suspect.evidence.lock().merge(evidence);
        self.totals[0].fetch_add(evidence.waited, Relaxed);
        self.totals[1].fetch_add(evidence.shared, Relaxed);
    }

    /// The commands that have waited, and the reads that have joined another.
    pub fn totals(&self) -> [u64; 2] {
        self.totals.each_ref().map(|total| total.load(Relaxed))
    }

    /// Weighs the evidence. With the shield off, every key is let go.
    pub(super) fn judge(&self, is_on: bool, now: Instant) -> Vec<(Arc<Suspect>, Verdict)> {
        let mut cases = self.cases.lock();
        cases.retain(|case| !matches!(case.stage, Stage::Cleared) || now < case.heard_at + REST);
        cases.iter_mut().filter_map(|case| Some((case.suspect.clone(), case.judge(is_on, now)?))).collect()
    }
}

impl Case {
    fn judge(&mut self, is_on: bool, now: Instant) -> Option<Verdict> {
        let (suspect, period) = (&self.suspect, now.saturating_duration_since(self.heard_at));
        let mut heard = suspect.evidence.lock();
        let is_ripe = period >= HEARING && (heard.timings >= MIN_TIMINGS || heard.commands == 0 || period >= PATIENCE);
        if matches!(self.stage, Stage::Cleared) || (is_on && !is_ripe) {
            return None;
        }
        let evidence = std::mem::take(&mut *heard);
        let (period, run) = (period.max(HEARING), evidence.commands.saturating_sub(evidence.shared));
        // The timings of a cheap command are too high, and the node cannot have spent more time than there was.
        let cost = evidence.mean_cost().min(period.div_f64(run.max(1) as f64));
        let rate = evidence.commands as f64 / period.as_secs_f64();
        // Little's law.
        let queued_commands = rate * evidence.delay.as_secs_f64() / evidence.timings.max(1) as f64;
        let queue = Duration::try_from_secs_f64(cost.as_secs_f64() * queued_commands).unwrap_or_default();
        if evidence.timings > 0 {
            suspect.cost.store(cost.as_nanos() as u64, Relaxed);
            suspect.queue.store(queue.as_nanos() as u64, Relaxed);
        }

        let crowds = |share: u32| {
            let has_load = rate * cost.as_secs_f64() * f64::from(share) >= MIN_LOAD;
            is_on && has_load && queue * share >= MIN_QUEUE && queued_commands >= MIN_QUEUED_COMMANDS
        };
        let (stage, verdict) = match self.stage {
            Stage::Suspected if crowds(1) => {
                (Stage::Shielded { since: now, crowded_at: now }, Some(Verdict::Started { cost, queue }))
            }
            Stage::Shielded { since, .. } if crowds(CALM_SHARE) => (Stage::Shielded { since, crowded_at: now }, None),
            Stage::Shielded { crowded_at, .. } if is_on && now < crowded_at + CALM => (self.stage, None),
            Stage::Shielded { since, .. } => (Stage::Cleared, Some(Verdict::Stopped { lasted: now - since })),
            _ => (Stage::Cleared, None),
        };
        suspect.is_shielded.store(matches!(stage, Stage::Shielded { .. }), Relaxed);
        (self.stage, self.heard_at) = (stage, now);
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: Duration = Duration::from_micros(1);

    /// One hearing of the only suspect, with so many commands a second, each with this cost and delay in microseconds.
    fn hear(shield: &Shield, now: &mut Instant, [rate, cost, delay]: [u32; 3]) -> Option<Verdict> {
        let mut evidence = Evidence { commands: (rate / 2).into(), ..Evidence::default() };
        (0..rate.min(8)).for_each(|_| evidence.add_timing(cost * MICROSECOND, delay * MICROSECOND));
        shield.hear(&shield.suspects()[0], evidence);
        *now += Duration::from_millis(500);
        shield.judge(true, *now).pop().map(|(_, verdict)| verdict)
    }

    fn with_a_suspect() -> (Shield, Instant) {
        let (shield, now) = (Shield::default(), Instant::now());
        assert!(shield.suspect(1, 7, now) && !shield.suspect(1, 7, now));
        (shield, now)
    }

    #[test]
    fn a_key_is_shielded_only_if_its_own_work_is_what_queues() {
        for (figures, is_shielded, what) in [
            ([1000, 1000, 40_000], true, "costly"),
            ([900_000, 1, 8000], true, "cheap, at a very high rate"),
            ([2000, 1, 40_000], false, "a victim of another"),
            ([1000, 1000, 1000], false, "one client, with nothing queueing"),
            ([300_000, 1, 1000], false, "busy, with a short queue"),
            ([1_500_000, 3, 750], false, "the same, and timed too high"),
            ([2_000_000, 1, 1900], true, "a fast node, whose queue is never longer"),
        ] {
            let (shield, mut now) = with_a_suspect();
            assert_eq!(hear(&shield, &mut now, figures).is_some(), is_shielded, "{what}");
            assert_eq!(shield.suspects().len(), usize::from(is_shielded), "{what}");
        }
    }

    #[test]
    fn one_interrupted_command_is_no_evidence() {
        let (shield, mut now) = with_a_suspect();
        let mut evidence = Evidence::default();
        evidence.add_timing(50_000 * MICROSECOND, 50_000 * MICROSECOND);
        shield.hear(&shield.suspects()[0], evidence);
        assert_eq!(hear(&shield, &mut now, [2000, 1, 5000]), None);
    }

    #[test]
    fn the_shield_outlasts_a_pause_and_ends_after_a_calm() {
        let (shield, mut now) = with_a_suspect();
        let (busy, idle) = ([1000, 1000, 40_000], [0; 3]);
        let queue = Duration::from_millis(40);
        assert_eq!(hear(&shield, &mut now, busy), Some(Verdict::Started { cost: 1000 * MICROSECOND, queue }));
        for figures in [idle, idle, busy, idle, idle, idle] {
            assert_eq!(hear(&shield, &mut now, figures), None);
        }
        assert_eq!(hear(&shield, &mut now, idle), Some(Verdict::Stopped { lasted: Duration::from_millis(3500) }));
        assert!(!shield.suspect(1, 7, now));
        shield.judge(true, now + REST);
        assert!(shield.suspect(1, 7, now + REST));
    }
}
