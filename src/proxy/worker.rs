//! A worker: one thread with its own runtime, clients and links.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::mpsc;

use super::access::Accounts;
use super::commands::{self, Local};
use super::feed::Feed;
use super::fleet::Knowledge;
use super::gate::Gate;
use super::handle::{Job, Mailbox, Proxy};
use super::routes::{Links, Routes};
use super::session::Session;
use super::stats::Counters;
use super::{access, audit, hot, upkeep};
use crate::backend::reply_wait;
use crate::config::Config;
use crate::resp::RequestLimits;

/// Room for what the proxy wraps a request in, such as a script's body.
const REQUEST_MARGIN: usize = 64 * 1024;

pub struct Worker {
    pub index: usize,
    pub proxy: Arc<Proxy>,
    pub sessions: RefCell<HashMap<u64, Rc<Session>>>,
    pub gate: Gate,
    pub counters: Counters,
    pub hot: hot::Local,
    pub hot_feed: Feed,
    pub audit: audit::Local,
    pub local: Local,
    pub draining: Cell<bool>,
    /// The entries that it may still add to the slow log before its next tick. Under overload every command is slow,
    /// and logging each would add to the load only to push out the one before.
    pub slow_allowance: Cell<usize>,
    pub(super) routes: RefCell<Rc<Routes>>,
    /// The routes of a change that has not cut over.
    pub(super) prepared: RefCell<Option<Rc<Routes>>>,
    pub(super) settings: RefCell<Rc<Settings>>,
    /// Microseconds since the proxy started, read once for each batch.
    now: Cell<u64>,
}

/// A worker's copy of all that can change besides the topology.
pub struct Settings {
    pub config: Arc<Config>,
    pub knowledge: Arc<Knowledge>,
    pub accounts: Accounts,
    pub request_limits: RequestLimits,
    /// These two are read for every reply.
    pub slow_micros: u64,
    pub output_limit: usize,
}

pub fn spawn(proxy: Arc<Proxy>, index: usize, mut inbox: mpsc::Receiver<Job>) -> io::Result<()> {
    let (started, start) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        // Every task yields when it has had its share, so the runtime need not look for I/O between them.
        let built = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .event_interval(1024)
            .on_thread_park(reply_wait::wait)
            .build_local(tokio::runtime::LocalOptions::default());
        let runtime = match built {
            Ok(runtime) => started.send(Ok(())).map(|()| runtime)?,
            Err(error) => return started.send(Err(error)),
        };
        runtime.block_on(proxy.stop.run_until_cancelled(async {
            let worker = Rc::new(Worker::new(proxy.clone(), index));
            tokio::task::spawn_local(upkeep::run(worker.clone()));
            commands::start(&worker);
            while let Some(job) = inbox.recv().await {
                job(&worker);
            }
        }));
        Ok(())
    })?;
    start.recv().map_err(io::Error::other)?
}

impl Worker {
    pub(super) fn new(proxy: Arc<Proxy>, index: usize) -> Self {
        Self {
            index,
            sessions: RefCell::default(),
            gate: Gate::default(),
            counters: Counters::default(),
            hot: hot::Local::new(&proxy.hot),
            hot_feed: Feed::new(&hot::LISTENER),
            audit: audit::Local::default(),
            local: Local::default(),
            draining: Cell::new(false),
            slow_allowance: Cell::new(proxy.config().slowlog.entries),
            routes: RefCell::new(Routes::new(&proxy.placement(), &[])),
            prepared: RefCell::default(),
            settings: RefCell::new(Settings::read(&proxy)),
            now: Cell::new(0),
            proxy,
        }
    }

    pub fn routes(&self) -> Rc<Routes> {
        self.routes.borrow().clone()
    }

    #[inline]
    pub fn settings(&self) -> Rc<Settings> {
        self.settings.borrow().clone()
    }

    /// The links to each node that serves now or is about to.
    pub fn nodes(&self) -> Vec<Rc<Links>> {
        let mut nodes = self.routes.borrow().nodes.clone();
        if let Some(prepared) = &*self.prepared.borrow() {
            let new = prepared.nodes.iter().filter(|node| self.routes.borrow().index_of(node).is_none());
            nodes.extend(new.cloned());
        }
        nodes
    }

    pub fn feeds(&self) -> [&Feed; 3] {
        [&self.local.pubsub.feed, &self.local.tracking.feed, &self.hot_feed]
    }

    /// A copy of the list, so that the caller may end some of them.
    pub fn sessions(&self) -> Vec<Rc<Session>> {
        self.sessions.borrow().values().cloned().collect()
    }

    pub fn session(&self, id: u64) -> Option<Rc<Session>> {
        self.sessions.borrow().get(&id).cloned()
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.proxy.workers[self.index]
    }

    /// Microseconds since the proxy started, as of this batch.
    #[inline]
    pub fn now(&self) -> u64 {
        self.now.get()
    }

    pub fn set_time(&self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.proxy.started);
        self.now.update(|last| last.max(elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())));
    }

    /// Takes up a new configuration, or news of the nodes.
    pub fn refresh(self: &Rc<Self>) {
        let old = self.settings.replace(Settings::read(&self.proxy));
        if old.config.users != self.settings().config.users {
            self.sessions().iter().for_each(|session| access::review(session));
        }
        hot::refresh(self);
        self.feeds().iter().for_each(|feed| feed.sync(self));
    }
}

impl Settings {
    fn read(proxy: &Proxy) -> Rc<Self> {
        let (config, knowledge) = (proxy.config(), proxy.fleet.knowledge.load_full());
        let size = config.limits.request_size.saturating_add(REQUEST_MARGIN);
        // A node hangs up on a request with more.
        let most_arguments = if knowledge.facts.version_numbers() < vec![7] { 1 << 20 } else { i32::MAX as usize };
        Rc::new(Self {
            accounts: Accounts::new(&config.users),
            request_limits: RequestLimits {
                arguments: config.limits.arguments.min(most_arguments),
                bulk: knowledge.facts.bulk_limit,
                size: size.min(knowledge.facts.request_limit).saturating_sub(REQUEST_MARGIN),
                inline: config.limits.inline_length,
            },
            slow_micros: u64::try_from(config.slowlog.slower_than.as_micros()).unwrap_or(u64::MAX),
            output_limit: config.limits.output_buffer,
            config,
            knowledge,
        })
    }
}
