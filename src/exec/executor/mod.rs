//! One worker's parts, put together. They are handed out from here, and nothing is handed the whole.

mod start;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::across::journal;
use super::audit::Auditor;
use super::gate::Gate;
use super::hot::{Admission, Admitted, CacheReader, Cached, HotUpkeep};
use super::monitor::Monitors;
use super::nodes::Nodes;
use super::pending::{Books, Pending};
use super::routes::{Router, Routes};
use super::settings::Policy;
use super::shared::Shared;
use super::slowlog::SlowlogWriter;
use super::stats::Sources;
use super::watch::Watches;
use super::work::{self, Work};
use super::{Event, login, scripts};
use crate::backend::{Clock, Feed, Placement, Roster};
use crate::command::{self, Command, Connection, Serve};
use crate::error::Result;
use crate::plan::Plan;
use crate::pubsub::Hub;
use crate::resp::Frame;
use crate::session::{Activity, Client, Clients, ReplyMode};
use crate::tracking::Tracker;

pub struct Executor {
    pub books: Rc<Books>,
    pub router: Rc<Router>,
    pub clients: Rc<Clients>,
    pub hub: Rc<Hub>,
    pub tracker: Rc<Tracker>,
    pub monitors: Rc<Monitors>,
    pub watches: Rc<Watches>,
    pub hot: HotUpkeep,
    auditor: Rc<Auditor>,
    cache: CacheReader,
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
        let books = Rc::new(Books {
            clock: Rc::new(Clock::new(shared.started)),
            gate: Rc::new(Gate::default()),
            counters: Rc::default(),
            admission: admission.clone(),
            slowlog: SlowlogWriter::new(shared.slowlog.clone()),
        });
        let listening = (worker == 0).then(|| (roster.clone(), shared.heard.clone()));
        let executor = Rc::new(Self {
            router: Rc::new(Router::new(roster.clone(), books.clone(), shared.allowance.clone())),
            books,
            clients: Rc::default(),
            hub: Rc::new(Hub::new(roster.clone(), &shared.census, policy.settings.has_lease)),
            tracker: Tracker::new(roster, shared.clients.clone()),
            monitors: Rc::new(Monitors::new(shared.monitor_lines.clone())),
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
        self.router.all_links().iter().for_each(|links| links.follow_facts());
        self.hot.tick(&self.router.routes());
        self.feeds().for_each(Feed::sync);
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.hub.feeds().chain([&*self.tracker.feed]).chain(self.hot.feed())
    }

    /// Gets the nodes of a change that has not cut over ready to serve.
    pub async fn prepare(&self, next: Arc<Placement>) {
        self.router.switch(self.router.roster.serving(), Some(next));
        self.feeds().for_each(Feed::sync);
        for links in &self.router.all_links()[self.router.routes().nodes.len()..] {
            links.warm(self.policy().settings.database, false);
            if self.is_first {
                scripts::load_on(&self.shared.scripts, links).await;
            }
        }
        // A node cannot leave while its journal has an entry.
        journal::hasten(&self.shared.journal);
        futures_util::future::join_all(self.feeds().map(Feed::settle)).await;
    }

    /// Ends everything that the client has entered into, as `RESET` and a disconnection do.
    pub fn leave_modes(&self, client: &Client) {
        self.discard(client);
        self.hub.leave_all(client);
        self.tracker.stop(client);
        self.monitors.stop(client);
        client.session.borrow_mut().replies = ReplyMode::On;
    }

    pub fn discard(&self, client: &Client) {
        client.session.borrow_mut().queue = None;
        self.watches.unwatch(client);
    }

    /// Counts work whose keys have several tokens, under the name `command`.
    pub fn audit<'a>(&self, command: &'static str, db: u32, keys: impl Iterator<Item = &'a [u8]> + Clone, split: bool) {
        self.auditor.record(command, db, keys, split);
        self.books.counters.add(Event::Split, usize::from(split));
    }

    /// Carries out the plan, or answers with the error that took its place. `muted` is as `CLIENT REPLY` had it.
    pub fn execute(
        self: &Rc<Self>,
        plan: Result<Plan>,
        command: Command,
        (client, routes): (&Rc<Client>, &Rc<Routes>),
        admitted: Admitted,
        turn: Turn,
        muted: bool,
    ) {
        let (books, request, nodes) = (&self.books, command.request, Nodes::new(routes.clone(), client, command));
        let work = plan.and_then(|plan| self.start(plan, command, &nodes, turn));
        let size = match &work {
            Ok(Work::Block(_)) => None,
            // Far more than the request if it has gained a script's body.
            Ok(Work::Round(round)) => Some(round.size()),
            _ => Some(request.bytes().len()),
        };
        let mut pending = books.begin(client, command.spec, admitted, size);
        pending.muted = match command.spec.serve {
            Serve::Client(command::Client::Reply) => client.session.borrow().replies != ReplyMode::On,
            Serve::Connection(Connection::Reset) => false,
            _ => muted,
        };
        match work {
            Err(error) => books.fail(pending, request.bytes(), &error),
            Ok(Work::Done(value)) => books.finish_with(pending, request.bytes(), Ok(value)),
            Ok(Work::Forward(node)) => self.forward(command, &nodes, node, pending),
            Ok(Work::Round(round)) => round.send(&nodes, books, request, pending),
            Ok(Work::Steps(steps)) => work::spawn(books, request, Activity::Stepping, steps, pending),
            Ok(Work::Block(steps)) => work::spawn(books, request, Activity::Blocked, steps, pending),
        }
    }

    fn forward(&self, command: Command, nodes: &Nodes, node: usize, pending: Pending) {
        let (books, request) = (&self.books, command.request);
        let consult = || self.cache.consult(command, nodes, node, &pending.admitted, books.clock.instant());
        match pending.admitted.is_cacheable().then(consult).flatten() {
            None => nodes.routes.nodes[node].forward(pending, request.bytes(), nodes.protocol, command.db),
            Some(Cached::Hit(reply)) => books.finish(pending, request.bytes(), Frame::new(&reply)),
            Some(Cached::Fetch(steps)) => work::spawn(books, request, Activity::Stepping, steps, pending),
        }
    }

    fn apply_limits(&self) {
        let settings = &self.policy().settings;
        self.shared.allowance.limit.store(settings.limits.dedicated_links, Relaxed);
        self.tracker.max_keys.set(settings.limits.tracked_keys);
        self.books.slowlog.renew(settings.slowlog);
    }

    fn spawn_tasks(&self, worker: usize) {
        let (counters, router, clients) = (self.books.counters.clone(), self.router.clone(), self.clients.clone());
        self.shared.meter.sources.serve(worker, Rc::new(Sources { counters, router, clients }));
        self.shared.clients.serve(worker, self.clients.clone());
        self.shared.audit.workers.serve(worker, self.auditor.clone());
        if self.is_first {
            let (entries, router, books) = (self.shared.journal.clone(), self.router.clone(), self.books.clone());
            tokio::task::spawn_local(async move {
                journal::keep_sweeping(&entries, &router, &books.gate, &books.counters).await
            });
        }
    }
}
