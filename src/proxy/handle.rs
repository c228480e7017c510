//! What the whole process shares, and the way to reach its workers.

use std::future::ready;
use std::io;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::commands::Registries;
use super::fleet::{Fleet, Placement};
use super::session::Ending;
use super::worker::{self, Worker};
use super::{audit, connection, hot};
use crate::backend::Connector;
use crate::config::Config;
use crate::net::{Incoming, ServerTls};
use crate::resp::{OwnedRequest, Value};
use crate::topology::Topology;

const MAILBOX: usize = 64 * 1024;

pub(super) type Job = Box<dyn FnOnce(&Rc<Worker>) + Send>;

/// Answers `PROXY ...`, on the main runtime.
pub trait Admin: Send + Sync {
    fn run(self: Arc<Self>, call: AdminCall) -> BoxFuture<'static, Value>;
}

pub struct AdminCall {
    pub request: OwnedRequest,
    /// The client's database.
    pub db: u32,
    pub is_admin: bool,
    /// Its user may touch only some keys, and must not learn the names of others.
    pub is_confined: bool,
}

/// A worker as the other threads see it.
pub(super) struct Mailbox {
    jobs: mpsc::Sender<Job>,
    pub clients: AtomicUsize,
    /// The bytes in its buffers at its last tick, and those of its largest client.
    pub buffered: AtomicUsize,
    pub largest_client: AtomicUsize,
}

pub struct Proxy {
    pub(super) config: ArcSwap<Config>,
    pub(super) fleet: Fleet,
    pub(super) workers: Vec<Mailbox>,
    pub(super) admin: OnceLock<Weak<dyn Admin>>,
    pub(super) main: tokio::runtime::Handle,
    pub(super) registries: Registries,
    pub(super) audit: audit::Shared,
    pub hot: hot::Shared,
    pub(super) dedicated_links: AtomicUsize,
    pub(super) started: Instant,
    pub(super) run_id: String,
    /// Cancelled when [`Self::drain`] begins.
    pub draining: CancellationToken,
    pub(super) stop: CancellationToken,
    accepted: AtomicU64,
}

impl Proxy {
    /// Starts the workers and the nodes' monitors, which run on the caller's runtime.
    pub async fn start(config: Arc<Config>, topology: Arc<Topology>, connector: Connector) -> io::Result<Arc<Self>> {
        let (workers, inboxes): (_, Vec<_>) = (0..config.workers).map(|_| Mailbox::new()).unzip();
        let proxy = Arc::new(Self {
            fleet: Fleet::new(connector, topology),
            workers,
            admin: OnceLock::new(),
            main: tokio::runtime::Handle::current(),
            registries: Registries::default(),
            audit: audit::Shared::default(),
            hot: hot::Shared::new(&config),
            dedicated_links: AtomicUsize::new(0),
            started: Instant::now(),
            run_id: format!("{:032x}{:08x}", fastrand::u128(..), fastrand::u32(..)),
            draining: CancellationToken::new(),
            stop: CancellationToken::new(),
            accepted: AtomicU64::new(0),
            config: ArcSwap::new(config),
        });
        proxy.fleet.meet(&proxy.placement(), proxy.config().connect_timeout).await;
        proxy.fleet.learn();
        for (index, inbox) in inboxes.into_iter().enumerate() {
            worker::spawn(proxy.clone(), index, inbox).inspect_err(|_| proxy.halt())?;
        }
        tokio::spawn(proxy.stop.clone().run_until_cancelled_owned(proxy.clone().follow_nodes()));
        Ok(proxy)
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.fleet.placement()
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn set_admin(&self, admin: Weak<dyn Admin>) {
        self.admin.get_or_init(|| admin);
    }

    /// Gives a new client to the worker that has the fewest.
    pub async fn adopt(&self, incoming: Incoming, tls: Option<ServerTls>) {
        let number = self.accepted.fetch_add(1, Relaxed) + 1;
        let count = self.workers.len();
        let in_turn = (0..count).map(|offset| (number as usize + offset) % count);
        let Some(index) = in_turn.min_by_key(|&index| self.workers[index].clients.load(Relaxed)) else { return };
        let over_limit = self.clients() >= self.config.load().limits.clients;
        let id = number * count as u64 + index as u64;
        self.workers[index].clients.fetch_add(1, Relaxed);
        let job: Job = Box::new(move |worker| connection::spawn(worker, id, incoming, tls, over_limit));
        // A worker that has stopped drops the client, which is all that is left to do with it.
        let _ = self.workers[index].jobs.send(job).await;
    }

    pub fn clients(&self) -> usize {
        self.workers.iter().map(|worker| worker.clients.load(Relaxed)).sum()
    }

    pub(super) fn accepted(&self) -> u64 {
        self.accepted.load(Relaxed)
    }

    pub async fn reconfigure(&self, config: Arc<Config>) {
        self.hot.reconfigure(&config);
        self.config.store(config);
        self.on_workers(Worker::refresh).await;
    }

    /// Lets each client finish what it has begun, for at most `limit`.
    pub async fn drain(&self, limit: Duration) {
        self.draining.cancel();
        let drained = self.await_workers(|worker| {
            let worker = worker.clone();
            worker.draining.set(true);
            worker.sessions().iter().for_each(|session| session.notify());
            async move { worker.gate.until(|| worker.sessions.borrow().is_empty() && worker.gate.is_idle()).await }
        });
        if tokio::time::timeout(limit, drained).await.is_err() {
            tracing::warn!(clients = self.clients(), "shutdown_timeout has passed; closing the remaining clients");
            self.on_workers(|worker| worker.sessions().iter().for_each(|session| session.end(Ending::Now))).await;
        }
    }

    /// Stops the workers and the monitors at once.
    pub fn halt(&self) {
        self.stop.cancel();
        self.fleet.halt();
    }

    /// Calls `work` on every worker, in the order of such calls, and waits for the futures that it returns.
    pub(super) async fn await_workers<T, F>(&self, work: impl Fn(&Rc<Worker>) -> F + Clone + Send + 'static) -> Vec<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let mut results = Vec::new();
        for worker in &self.workers {
            let (work, (sender, result)) = (work.clone(), oneshot::channel());
            let job: Job = Box::new(move |worker| {
                let working = work(worker);
                tokio::task::spawn_local(async move { sender.send(working.await).is_ok() });
            });
            if worker.jobs.send(job).await.is_ok() {
                results.push(result);
            }
        }
        join_all(results).await.into_iter().flatten().collect()
    }

    pub(super) async fn on_workers<T>(&self, work: impl Fn(&Rc<Worker>) -> T + Clone + Send + 'static) -> Vec<T>
    where
        T: Send + 'static,
    {
        self.await_workers(move |worker| ready(work(worker))).await
    }

    /// Posts a job to the worker that serves a client. Returns false if that worker is too far behind to take it.
    pub(super) fn post(&self, client: u64, job: Job) -> bool {
        self.workers[(client % self.workers.len() as u64) as usize].jobs.try_send(job).is_ok()
    }

    async fn follow_nodes(self: Arc<Self>) {
        loop {
            self.fleet.changed().await;
            self.fleet.learn();
            self.on_workers(Worker::refresh).await;
        }
    }
}

impl Mailbox {
    fn new() -> (Self, mpsc::Receiver<Job>) {
        let (jobs, inbox) = mpsc::channel(MAILBOX);
        (Self { jobs, clients: 0.into(), buffered: 0.into(), largest_client: 0.into() }, inbox)
    }
}
