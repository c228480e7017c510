//! A busy worker that has run out of work waits for the next reply from a node, and not for its clients.
//!
//! Waking for a request costs more than serving it. So requests gather in their sockets meanwhile, and are read and sent
//! on together. Any reply ends the wait; the clock only bounds what a slow node can cost the others.
//!
//! While requests queue at the nodes anyway, it also leaves a part of that time between two turns.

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
/// Two turns are this part of the time in the nodes' queues apart, and at most so long.
const PACE: (u32, Duration) = (3, Duration::from_micros(400));
/// A sleep lasts this much longer than was asked.
const TIMER_SLACK: Duration = Duration::from_micros(50);
/// Each costs the kernel some work in every wait.
const MAX_AWAITED: usize = 8;

thread_local! {
    /// A moving average over all links, to which the quick ones give the most samples.
    static ROUND_TRIP: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// The same for how much longer than at best a link takes to answer a whole batch.
    static QUEUEING: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static TURNED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    static BUSY: Cell<bool> = const { Cell::new(false) };
    /// The latest batches, the oldest first.
    static AWAITED: RefCell<Vec<Rc<Batch>>> = const { RefCell::new(Vec::new()) };
}

struct Batch {
    socket: OwnedFd,
    sent: Cell<Instant>,
}

/// A link's means of having its batch waited for.
pub(super) struct Flight(Rc<Batch>);

impl Flight {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Rc::new(Batch { socket, sent: Cell::new(Instant::now()) }))
    }

    pub fn start(&self, sent: Instant) {
        self.end();
        if !BUSY.get() {
            return;
        }
        self.0.sent.set(sent);
        AWAITED.with_borrow_mut(|awaited| {
            if awaited.len() == MAX_AWAITED {
                awaited.remove(0);
            }
            awaited.push(self.0.clone());
        });
    }

    pub fn end(&self) {
        // A thread that is ending may have dropped the list already.
        let _ = AWAITED.try_with(|awaited| awaited.borrow_mut().retain(|batch| !Rc::ptr_eq(batch, &self.0)));
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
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

/// How long to rest after a turn of this length. A worker that is itself the cause of the queues never does.
fn rest_after(turn: Duration) -> Option<Duration> {
    (QUEUEING.get() / PACE.0).min(PACE.1).checked_sub(turn + TIMER_SLACK)
}

fn pace() {
    if BUSY.get() {
        TURNED_AT.get().and_then(|start| rest_after(start.elapsed())).into_iter().for_each(std::thread::sleep);
        TURNED_AT.set(Some(Instant::now()));
    }
}

/// Says whether this thread has so many active clients that their requests come during a round trip.
pub fn set_busy(busy: bool) {
    // Elsewhere `poll` counts in whole milliseconds.
    BUSY.set(busy && cfg!(target_os = "linux"));
}

/// Blocks the thread until one of its batches has a reply. For a runtime that is about to sleep.
pub fn wait() {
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
    fn a_silent_node_ends_a_wait_and_is_soon_given_up() {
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
        take(20 * millisecond);
        assert_eq!(rest_after(Duration::ZERO), None, "a distant node");
        take(30 * millisecond);
        assert_eq!(rest_after(Duration::ZERO), Some(PACE.1 - TIMER_SLACK));
        assert_eq!(rest_after(PACE.1), None, "a worker with enough to do");
    }

    #[test]
    fn a_lost_link_is_not_kept_open() {
        let (flight, mut node) = in_flight(true, Instant::now());
        drop(flight);
        assert_eq!(node.read(&mut [0]).unwrap(), 0);
    }
}
