//! A busy worker that has run out of work waits for the next reply from a node, and not for its clients.
//!
//! Waking for a request costs more than serving it. So requests gather in their sockets meanwhile, and are read and sent
//! on together. Any reply ends the wait; the clock only bounds what a slow node can cost the others.
//!
//! While requests queue at the nodes anyway, it also leaves up to that time between two turns.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// One wait ends after the usual round trip, within these bounds. Any longer, and the nodes can run out of work while
/// requests lie unread.
const BOUNDS: (Duration, Duration) = (Duration::from_micros(350), Duration::from_millis(2));
/// A link that has been silent for so long is no longer waited for.
const OVERDUE: Duration = Duration::from_millis(5);
/// Two turns are as far apart as requests queue at the nodes, but no more than this time and this part of the queueing.
const PACE: (Duration, u32) = (Duration::from_micros(200), 4);
const MAX_PACE: Duration = Duration::from_micros(600);
/// A sleep lasts this much longer than was asked.
const TIMER_SLACK: Duration = Duration::from_micros(50);
/// About as many requests come during a round trip as are in flight. Fewer than these are not worth gathering.
const MANY_REQUESTS: usize = 8;
/// Each costs the kernel some work in every wait.
const MAX_AWAITED: usize = 8;

thread_local! {
    /// A moving average over all links, to which the quick ones give the most samples.
    static ROUND_TRIP: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// The same for how much longer than at best a link takes to answer a whole batch.
    static QUEUEING: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// And for the length of a turn.
    static WORK: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// And for the requests in flight when the worker runs out of work, in eighths.
    static CROWD: Cell<usize> = const { Cell::new(0) };
    static IN_FLIGHT: Cell<usize> = const { Cell::new(0) };
    static WOKE_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    static RESTED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    static BUSY: Cell<bool> = const { Cell::new(false) };
    /// The latest batches, the oldest first.
    static AWAITED: RefCell<Vec<Rc<Batch>>> = const { RefCell::new(Vec::new()) };
}

struct Batch {
    socket: OwnedFd,
    sent: Cell<Instant>,
}

/// A link's means of having its batch waited for.
pub(super) struct Flight {
    batch: Rc<Batch>,
    requests: usize,
}

impl Flight {
    pub fn new(socket: OwnedFd) -> Self {
        Self { batch: Rc::new(Batch { socket, sent: Cell::new(Instant::now()) }), requests: 0 }
    }

    pub fn set_requests(&mut self, requests: usize) {
        IN_FLIGHT.set(IN_FLIGHT.get() + requests - std::mem::replace(&mut self.requests, requests));
    }

    pub fn start(&self, sent: Instant) {
        self.end();
        if !BUSY.get() {
            return;
        }
        self.batch.sent.set(sent);
        AWAITED.with_borrow_mut(|awaited| {
            if awaited.len() == MAX_AWAITED {
                awaited.remove(0);
            }
            awaited.push(self.batch.clone());
        });
    }

    pub fn end(&self) {
        // A thread that is ending may have dropped the list already.
        let _ = AWAITED.try_with(|awaited| awaited.borrow_mut().retain(|batch| !Rc::ptr_eq(batch, &self.batch)));
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.set_requests(0);
        self.end();
    }
}

/// Notes how long a batch took to get its first reply.
pub(super) fn note_round_trip(time: Duration) {
    ROUND_TRIP.set((ROUND_TRIP.get() * 7 + time.min(OVERDUE)) / 8);
}

/// Times one batch of a shared link after another.
#[derive(Default)]
pub(super) struct Stopwatch {
    /// When it was sent, and how many requests the link had sent with it.
    running: Option<(Instant, u64)>,
    best: Option<Duration>,
}

impl Stopwatch {
    pub fn sent(&mut self, count: u64, now: impl FnOnce() -> Instant) {
        self.running.get_or_insert_with(|| (now(), count));
    }

    pub fn answered(&mut self, count: u64, now: Instant) {
        let Some((sent, _)) = self.running.take_if(|(_, awaited)| *awaited <= count) else { return };
        let best = *self.best.insert(self.best.unwrap_or(Duration::MAX).min(now - sent));
        QUEUEING.set((QUEUEING.get() * 7 + (now - sent - best).min(OVERDUE)) / 8);
    }
}

/// How long to rest, so long after the last rest. A worker that is itself the cause of the queues never does, and nor
/// does one with little to do: it would save nothing worth its clients' time.
fn rest_after(since: Duration) -> Option<Duration> {
    let queueing = QUEUEING.get();
    let pace = queueing.min(PACE.0 + queueing / PACE.1).min(MAX_PACE);
    pace.checked_sub(since)?.min(WORK.get()).checked_sub(TIMER_SLACK)
}

/// Takes a sample. One burst, however long its pipeline, does not make a crowd.
fn is_crowded() -> bool {
    CROWD.set(CROWD.get() * 7 / 8 + IN_FLIGHT.get().min(4 * MANY_REQUESTS));
    CROWD.get() >= 8 * MANY_REQUESTS
}

fn pace() {
    let Some(woke_at) = WOKE_AT.take() else { return };
    let now = Instant::now();
    WORK.set((WORK.get() * 7 + (now - woke_at).min(MAX_PACE)) / 8);
    let rest = RESTED_AT.get().and_then(|last| rest_after(now - last));
    rest.into_iter().for_each(std::thread::sleep);
    RESTED_AT.set(Some(rest.map_or(now, |_| Instant::now())));
}

/// For a runtime that has slept.
pub fn wake() {
    WOKE_AT.set(BUSY.get().then(Instant::now));
}

/// Says whether more requests are likely to come during a round trip, and are worth gathering.
#[inline]
pub fn set_busy(busy: bool) {
    // Elsewhere `poll` counts in whole milliseconds.
    BUSY.set(busy && cfg!(target_os = "linux"));
}

/// Blocks the thread until one of its batches has a reply. For a runtime that is about to sleep.
pub fn wait() {
    if !is_crowded() {
        return;
    }
    pace();
    AWAITED.with_borrow_mut(|awaited| {
        awaited.retain(|batch| batch.sent.get().elapsed() < OVERDUE);
        if !awaited.is_empty()
            && let Ok(longest) = Timespec::try_from(ROUND_TRIP.get().clamp(BOUNDS.0, BOUNDS.1))
        {
            let socket = |index: usize| PollFd::new(&awaited[index % awaited.len()].socket, PollFlags::IN);
            let mut sockets: [_; MAX_AWAITED] = std::array::from_fn(socket);
            // Whatever ended the wait, the runtime looks at every socket next.
            let _ = poll(&mut sockets[..awaited.len()], Some(&longest));
        }
    });
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Returns the node's end too.
    fn in_flight(busy: bool, sent: Instant) -> (Flight, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let flight = Flight::new(ours.into());
        BUSY.set(busy);
        flight.start(sent);
        (flight, theirs)
    }

    #[test]
    fn a_worker_with_few_clients_waits_for_nothing() {
        let _link = in_flight(false, Instant::now());
        assert_eq!(AWAITED.with_borrow(Vec::len), 0);
    }

    #[test]
    fn it_takes_many_requests_in_flight_for_a_while() {
        let mut links = [(); 2].map(|()| in_flight(true, Instant::now()).0);
        let crowded_turns = || (0..100).filter(|_| is_crowded()).count();
        links[0].set_requests(MANY_REQUESTS - 1);
        assert_eq!(crowded_turns(), 0);
        links[1].set_requests(1000);
        assert_eq!(crowded_turns(), 100);
        drop(links);
        assert!(crowded_turns() < 16);
        IN_FLIGHT.set(1000);
        assert!(!is_crowded());
    }

    #[test]
    fn a_silent_node_ends_a_wait_and_is_soon_given_up() {
        CROWD.set(16 * MANY_REQUESTS);
        let _links =
            [Instant::now() - OVERDUE, Instant::now() + Duration::from_secs(3600)].map(|it| in_flight(true, it));
        wait();
        assert_eq!(AWAITED.with_borrow(Vec::len), 1);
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
        WORK.set(MAX_PACE);
        take(20 * millisecond);
        assert_eq!(rest_after(Duration::ZERO), None, "a distant node");
        take(30 * millisecond);
        assert_eq!(rest_after(Duration::ZERO), Some(MAX_PACE - TIMER_SLACK));
        assert_eq!(rest_after(MAX_PACE), None, "a worker with enough to do");
        WORK.set(TIMER_SLACK / 2);
        assert_eq!(rest_after(Duration::ZERO), None, "a worker with little to do");
    }

    #[test]
    fn its_own_rest_does_not_keep_a_worker_resting() {
        let (mut watch, start, round_trip) = (Stopwatch::default(), Instant::now(), Duration::from_micros(40));
        QUEUEING.set(OVERDUE);
        WORK.set(MAX_PACE);
        watch.best = Some(round_trip);
        for count in 1..500 {
            watch.sent(count, || start);
            let rest = rest_after(Duration::ZERO).map_or(Duration::ZERO, |rest| rest + TIMER_SLACK);
            watch.answered(count, start + round_trip.max(rest));
        }
        assert_eq!(rest_after(Duration::ZERO), None);
    }

    #[test]
    fn a_lost_link_is_not_kept_open() {
        let (flight, mut node) = in_flight(true, Instant::now());
        drop(flight);
        assert_eq!(node.read(&mut [0]).unwrap(), 0);
    }
}
