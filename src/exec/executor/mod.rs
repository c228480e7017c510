//! One worker's parts, put together. They are handed out from here, and nothing is handed the whole.

mod exec;
mod execute;
mod scripts;
mod server;
mod start;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::audit::Auditor;
use super::bulletins::Bulletins;
use super::cluster::Transactions;
use super::counters::Counters;
use super::courier::Courier;
use super::drain::Drains;
use super::gate::Gate;
use super::hot::{Admission, CacheReader, HotUpkeep};
use super::monitor::Monitors;
use super::own_news::OwnNews;
use super::pending::Books;
use super::recovery::Recovery;
use super::replica_reads::ReplicaReads;
use super::routes::Router;
use super::sequencer::Sequencer;
use super::settings::Policy;
use super::shared::Shared;
use super::slowlog::SlowlogWriter;
use super::stats::Sources;
use super::watch::Watches;
use super::{Event, login};
use crate::backend::{Clock, Feed, Placement, Roster};
use crate::blocking::Alarms;
use crate::command::Command;
use crate::error::Error;
use crate::pubsub::Hub;
use crate::session::{Client, Clients, ReplyMode};
use crate::tracking::Tracker;

pub struct Executor {
    pub books: Rc<Books>,
    pub router: Rc<Router>,
    pub clients: Rc<Clients>,
    pub hub: Rc<Hub>,
    pub tracker: Rc<Tracker>,
    pub monitors: Rc<Monitors>,
    pub own_news: Rc<OwnNews>,
    pub watches: Rc<Watches>,
    pub hot: HotUpkeep,
    pub sequencer: Rc<Sequencer>,
    transactions: Transactions,
    alarms: Rc<Alarms>,
    auditor: Rc<Auditor>,
    cache: CacheReader,
    replica_reads: ReplicaReads,
    policy: RefCell<Rc<Policy>>,
    shared: Shared,
    is_first: bool,
}

/// A command's place among its client's others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// None is in flight, or waiting behind it.
    Alone,
    InPipeline,
    InTransaction,
}

impl Executor {
    /// Spawns its tasks on the current thread. The first worker also does what is done once for the process.
    pub fn new(shared: Shared, worker: usize, policy: Policy, placement: Arc<Placement>) -> Rc<Self> {
        let (roster, admission) = (Rc::new(Roster::new(placement)), Rc::new(Admission::new(&shared.hot_keys)));
        let counters = Rc::<Counters>::default();
        let books = Rc::new(Books {
            clock: Rc::new(Clock::new(shared.started)),
            gate: Rc::new(Gate::default()),
            courier: Courier::new(counters.clone()),
            counters,
            admission: admission.clone(),
            slowlog: SlowlogWriter::new(shared.slowlog.clone()),
        });
        let listening = (worker == 0).then(|| (roster.clone(), shared.heard.clone()));
        let router =
            Rc::new(Router::new(roster.clone(), books.clone(), shared.allowance.clone(), shared.fellowship.clone()));
        let drains = Rc::new(Drains::new(worker, shared.routers.clone(), router.clone()));
        let hub = Rc::new(Hub::new(roster.clone(), &shared.census, policy.settings.has_lease));
        let tracker = Tracker::new(roster.clone(), shared.clients.clone(), shared.tracked.clone());
        let monitors = Monitors::new(shared.monitor_lines.clone(), roster.clone(), worker == 0);
        let own_news = Rc::new(OwnNews {
            tracker: tracker.clone(),
            hub: hub.clone(),
            monitors: monitors.clone(),
            router: router.clone(),
            lines: shared.lines.clone(),
            states: RefCell::default(),
        });
        let executor = Rc::new(Self {
            router,
            sequencer: Rc::new(Sequencer::new(shared.marks().clone(), books.clone())),
            transactions: Transactions { marks: shared.marks().clone(), drains, counters: books.counters.clone() },
            alarms: Alarms::new(roster.clone(), shared.lines.clone()),
            replica_reads: ReplicaReads::new(books.clone(), roster),
            books,
            clients: Rc::default(),
            hub,
            tracker,
            monitors,
            own_news,
            watches: Rc::default(),
            hot: HotUpkeep::new(shared.hot_keys.clone(), admission.clone(), listening),
            auditor: Rc::new(Auditor::new(shared.audit.clone())),
            cache: CacheReader { admission, heard: shared.heard.clone() },
            policy: RefCell::new(Rc::new(policy)),
            shared,
            is_first: worker == 0,
        });
        executor.apply_limits();
        executor.spawn_tasks(worker);
        executor
    }

    #[inline]
    pub fn policy(&self) -> Rc<Policy> {
        self.policy.borrow().clone()
    }

    /// Takes up a new configuration, or news of the nodes.
    pub fn set_policy(&self, policy: Policy) {
        let (old, new) = (self.policy.replace(Rc::new(policy)), self.policy());
        if old.settings.users != new.settings.users {
            self.clients.for_each(|client| login::review(client, &new));
        }
        if old.settings.limits != new.settings.limits {
            self.clients.for_each(|client| client.set_limits(&new.settings.limits));
        }
        self.apply_limits();
        self.router.all_links().iter().for_each(|links| links.shared.follow_facts());
        self.hot.tick(&self.router.routes());
        self.feeds().for_each(Feed::sync);
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        let others = [&*self.tracker.feed, self.tracker.witness(), &*self.alarms.feed, &*self.monitors.feed];
        self.hub.feeds().chain(others).chain(self.hot.feed())
    }

    /// Gets the nodes of a change that has not cut over ready to serve.
    pub async fn prepare(&self, next: Arc<Placement>) {
        self.router.switch(self.router.roster.serving(), Some(next));
        self.feeds().for_each(Feed::sync);
        for links in &self.router.all_links()[self.router.routes().nodes.len()..] {
            links.warm(self.policy().settings.database, false);
        }
        futures_util::future::join_all(self.feeds().map(Feed::settle)).await;
    }

    /// Ends everything that the client has entered into, as `RESET` and a disconnection do.
    pub fn leave_modes(&self, client: &Client) {
        self.discard(client);
        self.hub.leave_all(client);
        self.tracker.stop(client);
        self.own_news.forget(client);
        self.monitors.stop(client);
        client.session.borrow_mut().replies = ReplyMode::On;
    }

    /// Enters a refusal for lack of rights in the `ACL LOG`.
    pub fn note_refusal(&self, client: &Client, command: Command, error: &Error) {
        self.shared.denials.note(client, command, error, self.books.clock.now());
    }

    pub fn discard(&self, client: &Client) {
        client.session.borrow_mut().queue = None;
        self.watches.take(client);
    }

    /// Counts work whose keys have several tokens, under the name `command`.
    pub fn audit<'a>(&self, command: &'static str, db: u32, keys: impl Iterator<Item = &'a [u8]> + Clone, split: bool) {
        self.auditor.record(command, db, keys, split);
        self.books.counters.add(Event::Split, usize::from(split));
    }

    pub fn recovery(self: &Rc<Self>) -> Recovery {
        let (this, hot_keys) = (self.clone(), self.shared.hot_keys.clone());
        Recovery {
            transactions: self.transactions.clone(),
            router: self.router.clone(),
            hot_keys,
            engine: self.shared.engine.clone(),
            policy: Rc::new(move || this.policy()),
        }
    }

    fn apply_limits(&self) {
        let settings = &self.policy().settings;
        self.shared.allowance.limit.store(settings.limits.dedicated_links, Relaxed);
        self.tracker.max_keys.set(settings.limits.tracked_keys);
        self.shared.slowlog.configure(settings.slowlog);
        self.books.slowlog.renew();
    }

    fn spawn_tasks(self: &Rc<Self>, worker: usize) {
        let (counters, router, clients) = (self.books.counters.clone(), self.router.clone(), self.clients.clone());
        self.shared
            .meter
            .sources
            .serve(worker, Rc::new(Sources { counters, router, clients, tracker: self.tracker.clone() }));
        self.shared.gates.serve(worker, self.books.gate.clone());
        self.shared.clients.serve(worker, self.clients.clone());
        self.shared.audit.workers.serve(worker, self.auditor.clone());
        if self.is_first {
            let (Shared { census, hot_keys, .. }, marks) = (self.shared.clone(), self.shared.marks().clone());
            tokio::task::spawn_local(Bulletins::new(self.router.roster.clone(), marks, census, hot_keys).run());
            tokio::task::spawn_local(self.recovery().run());
        }
    }
}
