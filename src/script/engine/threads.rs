//! The threads that scripts run on. Lua 5.1 cannot yield across `pcall`, so each running script takes one.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::control::{Control, Stop};
use super::machine::{Invocation, Machine};
use super::redis::Ask;
use crate::resp::Reply;

/// Further scripts wait for one of these to end.
const MAX_RUNNING: usize = 16;
/// Enough for the deepest nesting that Lua and the libraries allow. Only what is used takes memory.
const STACK_SIZE: usize = 64 << 20;

/// What a script's thread tells the worker.
pub enum Event {
    Asks(Ask),
    Ended(Result<Reply, Stop>),
}

/// The worker's end of a running script. Dropping it stops the script.
pub struct Running {
    pub events: mpsc::Receiver<Event>,
    pub replies: SyncSender<Reply>,
    control: Arc<Control>,
}

pub struct Threads {
    idle: Arc<Idle>,
    permits: Arc<Semaphore>,
    memory: usize,
}

/// A thread ends when its sender is dropped.
type Idle = Mutex<Vec<SyncSender<Job>>>;

struct Job {
    invocation: Invocation,
    control: Arc<Control>,
    events: mpsc::Sender<Event>,
    replies: Receiver<Reply>,
    thread: SyncSender<Job>,
    permit: OwnedSemaphorePermit,
}

impl Threads {
    pub fn new(memory: usize) -> Self {
        Self { idle: Arc::default(), permits: Arc::new(Semaphore::new(MAX_RUNNING)), memory }
    }

    /// `None` if the system has no thread to give.
    pub async fn start(&self, invocation: Invocation, control: &Arc<Control>) -> Option<Running> {
        let permit = self.permits.clone().acquire_owned().await.ok()?;
        let idle = self.idle.lock().pop();
        let thread = idle.or_else(|| self.spawn())?;
        let ((tell, events), (replies, hear)) = (mpsc::channel(1), sync_channel(1));
        let job =
            Job { invocation, control: control.clone(), events: tell, replies: hear, thread: thread.clone(), permit };
        thread.try_send(job).ok()?;
        Some(Running { events, replies, control: control.clone() })
    }

    fn spawn(&self) -> Option<SyncSender<Job>> {
        let ((thread, jobs), idle, memory) = (sync_channel(1), Arc::downgrade(&self.idle), self.memory);
        let builder = std::thread::Builder::new().name("ringway-script".into()).stack_size(STACK_SIZE);
        let spawned = builder.spawn(move || serve(&jobs, &idle, memory));
        spawned.inspect_err(|error| tracing::warn!(%error, "no thread could be started for a script")).ok()?;
        Some(thread)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.control.stop(Stop::Abandoned);
    }
}

fn serve(jobs: &Receiver<Job>, idle: &Weak<Idle>, memory: usize) {
    let mut machine = None::<Machine>;
    for Job { invocation, control, events, replies, thread, permit } in jobs {
        let (dialect, asks) = (invocation.dialect, events.clone());
        let caller = move |ask| asks.try_send(Event::Asks(ask)).ok().and_then(|()| replies.recv().ok());
        machine = machine.filter(|machine| machine.suits(dialect)).or_else(|| Machine::new(dialect, memory).ok());
        let ending = match &mut machine {
            Some(machine) => machine.run(&invocation, &control, Box::new(caller)),
            None => Err(Stop::Abandoned),
        };
        machine.take_if(|machine| !machine.suits(dialect));
        if let Some(idle) = idle.upgrade() {
            idle.lock().push(thread);
        }
        drop(permit);
        // This fails only if the worker has stopped waiting.
        _ = events.try_send(Event::Ended(ending));
    }
}
