//! A worker that has run out of work with several batches in flight waits for the first reply, and not for its clients.
//!
//! A request that came meanwhile would mostly only gather behind a batch, yet waking for each one costs more than
//! serving it. So the worker reads them all when a reply is in. Any reply ends the wait, so one slow node costs the
//! others nothing; the clock only bounds what several at once can cost them.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A batch is waited for until so long after it went out.
const LONGEST: Duration = Duration::from_millis(5);
const FEWEST_AWAITED: usize = 2;
/// Each costs the kernel some work in every wait.
const MOST_AWAITED: usize = 8;

thread_local! {
    /// The latest batches, the oldest first.
    static AWAITED: RefCell<Vec<Rc<Batch>>> = const { RefCell::new(Vec::new()) };
}

struct Batch {
    socket: OwnedFd,
    due: Cell<Instant>,
}

/// A link's means of having its batch waited for.
pub(super) struct Flight(Rc<Batch>);

impl Flight {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Rc::new(Batch { socket, due: Cell::new(Instant::now()) }))
    }

    pub fn start(&self, sent: Instant) {
        self.end();
        self.0.due.set(sent + LONGEST);
        AWAITED.with_borrow_mut(|awaited| {
            if awaited.len() == MOST_AWAITED {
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

/// Blocks the thread until one of its batches has a reply or is overdue. For a runtime that is about to sleep.
pub fn wait() {
    AWAITED.with_borrow_mut(|awaited| {
        if awaited.len() < FEWEST_AWAITED {
            return;
        }
        let now = Instant::now();
        awaited.retain(|batch| batch.due.get() > now);
        if awaited.len() >= FEWEST_AWAITED
            && let Ok(left) = Timespec::try_from(awaited[0].due.get() - now)
        {
            let socket = |index: usize| PollFd::new(&awaited[index % awaited.len()].socket, PollFlags::IN);
            let mut sockets: [_; MOST_AWAITED] = std::array::from_fn(socket);
            // Whatever ended the wait, the runtime looks at every socket next.
            let _ = poll(&mut sockets[..awaited.len()], Some(&left));
        }
    });
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    /// A batch that is never overdue, so that a wait which is not ended by a reply hangs. Returns the node's end too.
    fn in_flight() -> (Flight, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let flight = Flight::new(ours.into());
        flight.start(Instant::now() + Duration::from_secs(86_400));
        (flight, theirs)
    }

    #[test]
    fn one_slow_node_is_never_waited_for() {
        let (_slow, _silent) = in_flight();
        wait();
        let (quick, mut node) = in_flight();
        node.write_all(b"+OK\r\n").unwrap();
        wait();
        quick.end();
        assert_eq!(AWAITED.with_borrow(Vec::len), 1);
    }

    #[test]
    fn overdue_batches_are_given_up() {
        let links = [in_flight(), in_flight()];
        links.iter().for_each(|(flight, _)| flight.start(Instant::now() - LONGEST));
        wait();
        assert_eq!(AWAITED.with_borrow(Vec::len), 0);
    }

    #[test]
    fn a_lost_link_is_not_kept_open() {
        let (flight, mut node) = in_flight();
        drop(flight);
        assert_eq!(node.read(&mut [0]).unwrap(), 0);
    }
}
