//! A busy worker that has run out of work waits for the replies to its batches, and not for its clients.
//!
//! A request that came meanwhile would only gather behind a batch, yet waking for each one costs more than serving
//! it. So the worker reads them all when the replies are in. A reply ends the wait; the clock only bounds what a slow
//! node can cost the others.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A batch is waited for until so long after it went out.
const LONGEST: Duration = Duration::from_micros(600);
/// Each takes a system call, and by the time the last few have replied, the earlier ones mostly have too.
const MOST_AWAITED: usize = 4;

thread_local! {
    static BUSY: Cell<bool> = const { Cell::new(false) };
    /// The most recent last.
    static AWAITED: RefCell<Vec<Weak<Flight>>> = const { RefCell::new(Vec::new()) };
}

/// A link's batch in flight, if it has one that is worth waiting for.
pub(super) struct Flight {
    socket: OwnedFd,
    until: Cell<Option<Instant>>,
}

impl Flight {
    pub fn new(socket: OwnedFd) -> Rc<Self> {
        Rc::new(Self { socket, until: Cell::new(None) })
    }

    pub fn start(self: &Rc<Self>, sent: Instant) {
        if BUSY.get() {
            self.until.set(Some(sent + LONGEST));
            AWAITED.with_borrow_mut(|awaited| {
                if awaited.len() == MOST_AWAITED {
                    awaited.remove(0);
                }
                awaited.push(Rc::downgrade(self));
            });
        }
    }

    pub fn end(&self) {
        self.until.set(None);
    }
}

/// Says whether this thread has so many active clients that their requests come during a round trip.
pub fn set_busy(busy: bool) {
    // Elsewhere `poll` counts in whole milliseconds.
    BUSY.set(busy && cfg!(target_os = "linux"));
}

/// Blocks the thread until its latest batches have replies or are overdue. For a runtime that is about to sleep.
pub fn wait() {
    while let Some(flight) = AWAITED.with_borrow_mut(Vec::pop) {
        if let Some(flight) = flight.upgrade()
            && let Some(left) = flight.until.take().and_then(|until| until.checked_duration_since(Instant::now()))
            && let Ok(left) = Timespec::try_from(left)
        {
            // Whatever ended the wait, the runtime looks at every socket next.
            let _ = poll(&mut [PollFd::new(&flight.socket, PollFlags::IN)], Some(&left));
        }
    }
}
