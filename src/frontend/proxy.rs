//! The workers as the rest of the program sees them.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

use super::attendance::Attending;
use super::worker::{self, Worker};
use super::{connection, cutover, upkeep};
use crate::backend::{Connector, Fleet, Placement, Upstream};
use crate::exec::{Admin, Executor, Finding, Holder, Policy, Settings, Shared, Stats};
use crate::hotkeys::HotKeys;
use crate::mailbox::Mailboxes;
use crate::net::{Incoming, Moment, ServerTls};
use crate::session::{Ending, FailedLogins};
use crate::topology::{PausedKeys, Topology};
use crate::txn::{InDoubt, Verdict};

/// How long a cut-over waits for a node at a new address to be found up.
const NEW_ADDRESS_WAIT: Duration = Duration::from_millis(200);
/// How long a start waits for the moves in the journals, besides the time that the nodes get to answer.
const JOURNAL_WAIT: Duration = Duration::from_secs(2);

pub struct Proxy {
    /// Cancelled when [`Self::drain`] begins.
    pub draining: CancellationToken,
    shared: Shared,
    settings: ArcSwap<Settings>,
    fleet: Fleet,
    attending: Attending,
    workers: Mailboxes<Worker>,
    stop: CancellationToken,
}

impl Proxy {
    /// Starts the workers and the nodes' monitors, which run on the caller's runtime.
    pub async fn start(settings: Settings, topology: Arc<Topology>, connector: Connector) -> io::Result<Arc<Self>> {
        let shared = Shared::new(&settings);
        configure(&connector, &settings);
        let proxy = Arc::new(Self {
            draining: CancellationToken::new(),
            attending: Attending::new(shared.marks().clone()),
            shared,
            fleet: Fleet::new(connector, topology),
            workers: Mailboxes::new(settings.workers),
            stop: CancellationToken::new(),
            settings: ArcSwap::from_pointee(settings),
        });
        proxy.fleet.meet(&proxy.placement(), proxy.settings.load().connect_timeout).await;
        proxy.fleet.learn();
        for index in 0..proxy.workers.workers() {
            let this = proxy.clone();
            let start = move || {
                let worker = this.new_worker(index);
                tokio::task::spawn_local(upkeep::run(worker.clone()));
                this.workers.serve(index, worker);
            };
            worker::spawn(format!("worker-{index}"), proxy.stop.clone(), start).inspect_err(|_| proxy.halt())?;
        }
        tokio::spawn(proxy.stop.clone().run_until_cancelled_owned(proxy.clone().follow_nodes()));
        let this = proxy.clone();
        tokio::spawn(proxy.stop.clone().run_until_cancelled_owned(async move { this.fleet.log_differences().await }));
        proxy.attend();
        let (peers, attendance, limit) =
            (proxy.shared.peers(), proxy.attending.subscribe(), proxy.settings.load().connect_timeout);
        let start = move || drop(tokio::task::spawn_local(peers.run(attendance)));
        worker::spawn("peers".into(), proxy.stop.clone(), start).inspect_err(|_| proxy.halt())?;
        proxy.attending.join(proxy.placement().upstreams.iter(), limit).await;
        let journals =
            proxy.workers.await_some(|worker| worker == 0, |worker| worker.executor.recovery().finish_journals());
        // What takes longer is finished in the background.
        let _ = tokio::time::timeout(limit + JOURNAL_WAIT, journals).await;
        let this = proxy.clone();
        tokio::spawn(
            proxy.stop.clone().run_until_cancelled_owned(async move { this.shared.keeper.run(&this.fleet).await }),
        );
        Ok(proxy)
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.fleet.placement()
    }

    pub fn uptime(&self) -> Duration {
        self.shared.started.elapsed()
    }

    pub fn hot_keys(&self) -> &Arc<HotKeys> {
        &self.shared.hot_keys
    }

    pub fn failed_logins(&self) -> &FailedLogins {
        &self.shared.failed_logins
    }

    /// Has every worker hand its counts to the hot-key tracker.
    pub async fn flush_hot_keys(&self) {
        self.workers.on_each(|worker| worker.executor.hot.flush(&worker.executor.router.routes())).await;
    }

    pub async fn stats(&self) -> Stats {
        self.shared.meter.read().await
    }

    pub async fn audit(&self) -> Vec<Finding> {
        self.shared.audit.findings(self.placement().topology.clone().ring()).await
    }

    /// While this is so, the scripts that release 0.1 could have run on the wrong node wait.
    pub fn set_unrepaired(&self, is_unrepaired: bool) {
        self.shared.is_unrepaired.store(is_unrepaired, std::sync::atomic::Ordering::Relaxed);
    }

    /// The transactions that wait for a node, the oldest first.
    pub fn in_doubt(&self) -> Vec<InDoubt> {
        self.shared.marks().in_doubt()
    }

    /// Returns false if no such transaction is unfinished.
    pub fn resolve(&self, transaction: u64, verdict: Verdict) -> bool {
        self.shared.marks().resolve(transaction, verdict)
    }

    pub fn set_admin(&self, admin: Weak<dyn Admin>) {
        self.shared.admin.admin.get_or_init(|| admin);
    }

    /// Gives a new client to the worker that has the fewest.
    pub async fn adopt(&self, incoming: Incoming, tls: Option<ServerTls>) {
        let (loads, number) = (&self.shared.meter.loads, self.shared.meter.accepted.fetch_add(1, Relaxed) + 1);
        let in_turn = (0..loads.len()).map(|offset| (number as usize + offset) % loads.len());
        let Some(index) = in_turn.min_by_key(|&index| loads[index].clients.load(Relaxed)) else { return };
        let over_limit = self.clients() >= self.settings.load().limits.clients;
        let id = number * loads.len() as u64 + index as u64;
        loads[index].clients.fetch_add(1, Relaxed);
        // A worker that has stopped drops the client, which is all that is left to do with it.
        self.workers.post(index, move |worker| connection::spawn(worker, id, incoming, tls, over_limit)).await;
    }

    pub fn clients(&self) -> usize {
        self.shared.meter.loads.iter().map(|load| load.clients.load(Relaxed)).sum()
    }

    pub fn lent_links(&self) -> usize {
        self.shared.meter.lent_links()
    }

    pub async fn reconfigure(self: &Arc<Self>, settings: Settings) {
        self.shared.hot_keys.reconfigure(&settings.hotkeys, Instant::now());
        configure(&self.fleet.connector, &settings);
        self.settings.store(Arc::new(settings));
        self.refresh().await;
    }

    /// Lets each client finish what it has begun, for at most `limit`.
    pub async fn drain(&self, limit: Duration) {
        self.draining.cancel();
        let drained = self.workers.await_each(|worker| {
            let (clients, gate) = (worker.executor.clients.clone(), worker.executor.books.gate.clone());
            worker.is_draining.set(true);
            clients.for_each(|client| {
                client.draining.set(true);
                client.notify();
            });
            async move { gate.until(|| clients.is_empty() && gate.is_idle()).await }
        });
        if tokio::time::timeout(limit, drained).await.is_err() {
            tracing::warn!(clients = self.clients(), "shutdown_timeout has passed; closing the remaining clients");
            self.workers.on_each(|worker| worker.executor.clients.for_each(|client| client.end(Ending::Now))).await;
        }
    }

    /// Stops the workers and the monitors at once.
    pub fn halt(&self) {
        self.stop.cancel();
        self.fleet.halt();
    }

    pub(super) fn new_worker(&self, index: usize) -> Rc<Worker> {
        let executor = Executor::new(self.shared.clone(), index, self.policy(), self.placement());
        Worker::new(index, executor, self.shared.meter.clone(), self.stop.clone())
    }

    fn attend(&self) {
        self.attending.follow(self.fleet.connector.name(), &self.placement());
    }

    fn policy(&self) -> Policy {
        Policy::new(self.settings.load_full(), self.fleet.knowledge.load_full(), self.shared.scripts.clone())
    }

    async fn refresh(self: &Arc<Self>) {
        let this = self.clone();
        self.workers.on_each(move |worker| worker.executor.set_policy(this.policy())).await;
    }

    async fn follow_nodes(self: Arc<Self>) {
        loop {
            self.fleet.changed().await;
            self.fleet.learn();
            self.refresh().await;
        }
    }
}

/// What a resize asks of the workers. Each method resolves once all of them have complied.
impl Proxy {
    pub async fn prepare(&self, next: Arc<Topology>) {
        let next = self.fleet.place(next);
        self.fleet.meet(&next, self.settings.load().connect_timeout).await;
        self.attending.set_prepared(Some(next.clone()));
        self.attend();
        let prepare = move |worker: &Rc<Worker>| {
            let (executor, next) = (worker.executor.clone(), next.clone());
            async move { executor.prepare(next).await }
        };
        self.workers.await_each(prepare).await;
    }

    pub async fn forget_prepared(&self) {
        self.workers
            .on_each(|worker| cutover::serve_by(&worker.executor, worker.executor.router.roster.serving()))
            .await;
        self.attending.set_prepared(None);
        self.attend();
        self.fleet.forget_others();
    }

    pub async fn brake(&self, brake: Option<(Arc<Topology>, Duration)>) {
        self.workers.on_each(move |worker| worker.executor.books.gate.set_brake(brake.clone())).await;
    }

    /// Makes the writers of these keys wait before they are dispatched.
    pub async fn pause_writes(&self, paused: Option<Arc<PausedKeys>>) {
        let pause = move |worker: &Rc<Worker>| {
            worker.executor.books.gate.set_paused(paused.clone());
            cutover::wake_held(&worker.executor);
        };
        self.workers.on_each(pause).await;
    }

    pub async fn hold(&self) {
        self.workers.await_each(|worker| cutover::hold(&worker.executor, Holder::Cutover)).await;
        self.attending.settle(&self.placement()).await;
    }

    /// Serves again, except for the keys that `next` moves.
    pub async fn leave_undecided(&self, next: Arc<Topology>) {
        let leave = move |worker: &Rc<Worker>| {
            worker.executor.tracker.forget_moved(&next);
            worker.executor.books.gate.set_undecided(Some(next.clone()));
            cutover::let_go(&worker.executor, Holder::Cutover);
        };
        self.workers.on_each(leave).await;
    }

    pub async fn release(&self, topology: Arc<Topology>) {
        let changed = topology.layout() != self.placement().topology.layout();
        let next = changed.then(|| self.fleet.place(topology));
        if let Some(next) = &next {
            let before = self.placement();
            self.fleet.adopt(next.clone());
            self.attending.set_prepared(None);
            self.attend();
            let is_new = |node: &&Arc<Upstream>| !before.upstreams.iter().any(|known| Arc::ptr_eq(known, node));
            self.fleet.until_up(next.upstreams.iter().filter(is_new), NEW_ADDRESS_WAIT).await;
        }
        self.workers.await_each(move |worker| cutover::release(worker.executor.clone(), next.clone())).await;
        if changed {
            self.fleet.forget_others();
        }
    }

    pub async fn set_link_name(&self, name: String, valid_until: Option<Moment>) {
        let renamed = self.fleet.connector.name() != name;
        self.fleet.connector.set_identity(name, valid_until);
        if renamed {
            self.attend();
            self.workers.await_each(|worker| cutover::drop_links(worker.executor.clone())).await;
            self.placement().upstreams.iter().for_each(|upstream| upstream.suspect());
        }
    }
}

fn configure(connector: &Connector, settings: &Settings) {
    connector.allow_misplaced(settings.allow_misplaced);
    connector.allow_replica_reads(settings.replica_reads || settings.users.iter().any(|user| user.replica_reads));
}
