//! An executor with a clock of its own, whose every choice comes from a seed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;

/// Times are in microseconds.
pub const MILLISECOND: u64 = 1000;
pub const SECOND: u64 = 1000 * MILLISECOND;

/// Tasks stop and die by process. Those of process 0, the nodes and the network, never do.
pub type Process = usize;

type Task = (Process, LocalBoxFuture<'static, ()>);

pub struct World {
    now: Cell<u64>,
    random: RefCell<fastrand::Rng>,
    tasks: RefCell<Vec<Option<Task>>>,
    ready: Arc<Mutex<BTreeSet<usize>>>,
    timers: RefCell<BTreeMap<u64, Vec<Waker>>>,
    /// Until when each process is frozen, which for a dead one is for ever.
    frozen: RefCell<BTreeMap<Process, u64>>,
}

struct Alarm(usize, Arc<Mutex<BTreeSet<usize>>>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.1.lock().insert(self.0);
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (now, tasks, ready, timers, frozen) = Default::default();
        Self { now, random: fastrand::Rng::with_seed(seed).into(), tasks, ready, timers, frozen }
    }

    pub fn now(&self) -> u64 {
        self.now.get()
    }

    pub fn pick(&self, range: impl RangeBounds<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub fn spawn(&self, process: Process, task: impl Future<Output = ()> + 'static) {
        self.ready.lock().insert(self.tasks.borrow().len());
        self.tasks.borrow_mut().push(Some((process, Box::pin(task))));
    }

    pub fn freeze(&self, process: Process, until: u64) {
        self.frozen.borrow_mut().entry(process).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }

    pub async fn sleep(&self, time: u64) {
        let (until, mut is_set) = (self.now() + time, false);
        poll_fn(|cx| {
            if self.now() >= until {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut is_set, true) {
                self.timers.borrow_mut().entry(until).or_default().push(cx.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    pub async fn sleep_until(&self, until: &Cell<u64>) {
        while self.now() < until.get() {
            self.sleep(until.get() - self.now()).await;
        }
    }

    pub fn run_for(&self, time: u64) {
        let end = self.now() + time;
        loop {
            while let Some(task) = self.next_ready() {
                self.poll(task);
            }
            let due =
                self.timers.borrow_mut().first_entry().filter(|due| *due.key() <= end).map(|due| due.remove_entry());
            let Some((time, wakers)) = due else { return self.now.set(end) };
            self.now.set(time);
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    /// The tasks hold the world, so it lives until they are dropped.
    pub fn end(&self) {
        self.tasks.take();
    }

    fn next_ready(&self) -> Option<usize> {
        let mut ready = self.ready.lock();
        let task = *ready.iter().nth(self.pick(..ready.len().max(1) as u64) as usize)?;
        ready.take(&task)
    }

    fn poll(&self, index: usize) {
        let Some((process, mut task)) = self.tasks.borrow_mut()[index].take() else { return };
        let (waker, thaw) =
            (Waker::from(Arc::new(Alarm(index, self.ready.clone()))), self.frozen.borrow().get(&process).copied());
        match thaw.filter(|thaw| *thaw > self.now()) {
            Some(thaw) => self.timers.borrow_mut().entry(thaw).or_default().push(waker),
            None if task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() => return,
            None => {}
        }
        self.tasks.borrow_mut()[index] = Some((process, task));
    }
}
