//! While requests queue at the nodes anyway, a busy worker rests between two turns.
//!
//! Waking for a request, and a write for it alone, cost more than serving it. During a rest requests and replies gather
//! in their sockets, and are then passed on together.

use std::cell::RefCell;
use std::time::{Duration, Instant};

/// With fewer clients, or fewer requests in flight, too little comes during a rest to pay for it.
const MANY: usize = 8;
/// Two turns are as far apart as requests queue at the nodes, but no more than this. Longer rests cost throughput.
const MAX_PACE: Duration = Duration::from_micros(250);
/// One stall of a node counts for no more than this.
const MAX_QUEUEING: Duration = Duration::from_millis(5);
/// A sleep lasts this much longer than was asked.
const TIMER_SLACK: Duration = Duration::from_micros(50);

thread_local! {
    static WORKER: RefCell<Pace> = const { RefCell::new(Pace::IDLE) };
}

struct Pace {
    clients: usize,
    in_flight: usize,
    /// A moving average of the requests in flight at the end of a turn, in eighths.
    crowd: usize,
    /// The same for how much longer than at best a link takes to answer a whole batch.
    queueing: Duration,
    /// And for the length of a turn.
    work: Duration,
    woke_at: Option<Instant>,
    rested_at: Option<Instant>,
}

impl Pace {
    const IDLE: Self = Self {
        clients: 0,
        in_flight: 0,
        crowd: 0,
        queueing: Duration::ZERO,
        work: Duration::ZERO,
        woke_at: None,
        rested_at: None,
    };

    fn note_turn(&mut self, length: Duration) {
        self.work = (self.work * 7 + length.min(MAX_PACE)) / 8;
        // One burst, however long its pipeline, does not make a crowd.
        self.crowd = self.crowd * 7 / 8 + self.in_flight.min(4 * self.crowd / 8 + MANY);
    }

    fn note_queueing(&mut self, time: Duration) {
        self.queueing = (self.queueing * 7 + time.min(MAX_QUEUEING)) / 8;
    }

    /// How long to rest, so long after the last rest. A worker that is itself the cause of the queues never does, and
    /// nor does one with little to do: it would save nothing worth its clients' time.
    fn rest_after(&self, since: Duration) -> Option<Duration> {
        if self.crowd < 8 * MANY {
            return None;
        }
        // Pipelines come gathered, so they gain less, and the nodes run dry sooner.
        let is_pipelined = self.crowd > 8 * self.clients;
        let longest = if is_pipelined { self.work } else { 2 * self.work };
        self.queueing.min(MAX_PACE).checked_sub(since)?.min(longest).checked_sub(TIMER_SLACK)
    }
}

/// Says how many clients are sending.
#[inline]
pub fn set_clients(clients: usize) {
    WORKER.with_borrow_mut(|pace| pace.clients = clients);
}

/// For a runtime that has slept.
pub fn wake() {
    // Elsewhere a sleep is too coarse.
    WORKER
        .with_borrow_mut(|pace| pace.woke_at = (pace.clients >= MANY && cfg!(target_os = "linux")).then(Instant::now));
}

/// May block the thread. For a runtime that is about to sleep.
pub fn rest() {
    WORKER.with_borrow_mut(|pace| {
        let Some(woke_at) = pace.woke_at.take() else { return };
        let now = Instant::now();
        pace.note_turn(now - woke_at);
        let rest = pace.rested_at.and_then(|last| pace.rest_after(now - last));
        rest.into_iter().for_each(std::thread::sleep);
        pace.rested_at = Some(rest.map_or(now, |_| Instant::now()));
    });
}

/// Tells the worker of a shared link's requests, and times one batch of them after another.
#[derive(Default)]
pub(super) struct Stopwatch {
    /// When it was sent, and how many requests the link had sent with it.
    running: Option<(Instant, u64)>,
    best: Option<Duration>,
    in_flight: usize,
}

impl Stopwatch {
    pub fn sent(&mut self, count: u64, now: impl FnOnce() -> Instant) {
        self.running.get_or_insert_with(|| (now(), count));
    }

    pub fn answered(&mut self, count: u64, now: Instant) {
        let Some((sent, _)) = self.running.take_if(|(_, awaited)| *awaited <= count) else { return };
        let best = *self.best.insert(self.best.unwrap_or(Duration::MAX).min(now - sent));
        WORKER.with_borrow_mut(|pace| pace.note_queueing(now - sent - best));
    }

    pub fn set_in_flight(&mut self, requests: usize) {
        let before = std::mem::replace(&mut self.in_flight, requests);
        WORKER.with_borrow_mut(|pace| pace.in_flight = pace.in_flight + requests - before);
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.set_in_flight(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: Pace = Pace { clients: 50, crowd: 8 * 50, queueing: MAX_QUEUEING, work: MAX_PACE, ..Pace::IDLE };

    fn rest_at_once() -> Option<Duration> {
        WORKER.with_borrow(|pace| pace.rest_after(Duration::ZERO))
    }

    #[test]
    fn only_time_in_a_queue_makes_a_worker_rest() {
        let (mut watch, start, millisecond) = (Stopwatch::default(), Instant::now(), Duration::from_millis(1));
        let mut take = |time| {
            for count in 1..50 {
                watch.sent(count, || start);
                watch.answered(count - 1, start);
                watch.answered(count, start + time);
            }
        };
        WORKER.set(Pace { queueing: Duration::ZERO, ..BUSY });
        take(20 * millisecond);
        assert_eq!(rest_at_once(), None, "a distant node");
        take(30 * millisecond);
        assert_eq!(rest_at_once(), Some(MAX_PACE - TIMER_SLACK));
    }

    #[test]
    fn a_rest_is_in_proportion_to_the_work() {
        let rest = |work, clients| Pace { work, clients, ..BUSY }.rest_after(Duration::ZERO);
        assert_eq!(rest(TIMER_SLACK / 4, 50), None, "a worker with little to do");
        assert_eq!(rest(2 * TIMER_SLACK, 50), Some(3 * TIMER_SLACK));
        assert_eq!(rest(2 * TIMER_SLACK, 10), Some(TIMER_SLACK), "pipelines");
        assert_eq!(BUSY.rest_after(MAX_PACE), None, "a worker with enough to do");
    }

    #[test]
    fn it_takes_many_requests_in_flight_for_a_while() {
        let rests_in = |turns| {
            let turn = |_| {
                WORKER.with_borrow_mut(|pace| pace.note_turn(MAX_PACE));
                rest_at_once()
            };
            (0..turns).filter_map(turn).count()
        };
        WORKER.set(Pace { crowd: 0, ..BUSY });
        let mut links = [(); 2].map(|()| Stopwatch::default());
        links[0].set_in_flight(1000);
        assert_eq!(rests_in(1), 0);
        links[0].set_in_flight(MANY - 1);
        assert_eq!(rests_in(100), 0);
        links[1].set_in_flight(MANY);
        assert!(rests_in(100) > 90);
        drop(links);
        assert!(rests_in(100) < 10);
    }

    #[test]
    fn a_worker_with_few_clients_does_not_even_read_the_clock() {
        set_clients(MANY - 1);
        wake();
        assert_eq!(WORKER.with_borrow(|pace| pace.woke_at), None);
    }

    #[test]
    fn its_own_rest_does_not_keep_a_worker_resting() {
        let (mut watch, start, round_trip) = (Stopwatch::default(), Instant::now(), Duration::from_micros(40));
        WORKER.set(BUSY);
        watch.best = Some(round_trip);
        for count in 1..500 {
            watch.sent(count, || start);
            let rest = rest_at_once().map_or(Duration::ZERO, |rest| rest + TIMER_SLACK);
            watch.answered(count, start + round_trip.max(rest));
        }
        assert_eq!(rest_at_once(), None);
    }
}
