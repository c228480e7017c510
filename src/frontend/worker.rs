//! A worker: one thread with its own runtime, clients and links.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::bustle::Bustle;
use super::memory::MemoryGuard;
use crate::backend::pace;
use crate::exec::{Executor, Load, Meter};
use crate::resp::RequestScanner;

pub struct Worker {
    pub executor: Rc<Executor>,
    pub memory: MemoryGuard,
    pub bustle: Bustle,
    pub is_draining: Cell<bool>,
    /// A client keeps a scanner only while it is in the middle of a request.
    pub spare_scanner: Cell<Option<Box<RequestScanner>>>,
    pub stop: CancellationToken,
    index: usize,
    meter: Arc<Meter>,
}

impl Worker {
    pub fn new(index: usize, executor: Rc<Executor>, meter: Arc<Meter>, stop: CancellationToken) -> Rc<Self> {
        let memory = MemoryGuard::new(index, meter.clone());
        Rc::new(Self {
            executor,
            memory,
            bustle: Bustle::default(),
            is_draining: Cell::new(false),
            spare_scanner: Cell::new(None),
            stop,
            index,
            meter,
        })
    }

    pub fn load(&self) -> &Load {
        &self.meter.loads[self.index]
    }
}

/// Starts a thread whose runtime runs the tasks that `start` spawns, until `stop`.
pub fn spawn(name: String, stop: CancellationToken, start: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (started, starting) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().name(name).spawn(move || {
        // Every task yields when it has had its share, so the runtime need not look for I/O between them.
        let built = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .event_interval(1024)
            .on_thread_park(pace::rest)
            .on_thread_unpark(pace::wake)
            .build_local(tokio::runtime::LocalOptions::default());
        let runtime = match built {
            Ok(runtime) => started.send(Ok(())).map(|()| runtime)?,
            Err(error) => return started.send(Err(error)),
        };
        runtime.block_on(async {
            start();
            stop.cancelled().await;
        });
        Ok(())
    })?;
    starting.recv().map_err(io::Error::other)?
}
