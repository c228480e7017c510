//! One request's way from the command table to a link.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use crate::command::{Command, Flags, OwnedCommand, Rejection, Serve, Spec, Transaction};
use crate::error::{Error, Result};
use crate::exec::{Admitted, Event, Executor, PlainRun, Policy, Routes, Sequel, Turn, suits_a_replica};
use crate::own_keys;
use crate::plan::scripts::{Call, is_call};
use crate::plan::{self, Plan, Planned, Spread};
use crate::resp::{Protocol, Request, Value};
use crate::session::{self, Client, Ending, Pause};

/// How often a script that waits for a repair looks again.
const REPAIR_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dispatched {
    Now,
    /// Nothing was done. The client is woken when the request is worth offering again.
    Later,
}

/// The requests of one client that are at hand together.
pub struct Burst<'a> {
    executor: &'a Rc<Executor>,
    client: &'a Rc<Client>,
    routes: &'a Rc<Routes>,
    policy: &'a Policy,
    run: PlainRun<'a>,
    /// A copy of what a plain command needs of the session. Only other commands change it.
    mode: Mode,
}

#[derive(Clone, Copy)]
struct Mode {
    db: u32,
    protocol: Protocol,
    is_plain: bool,
    is_logged_in: bool,
}

impl Mode {
    #[inline]
    fn of(client: &Client) -> Self {
        let session = client.session.borrow();
        Self {
            db: session.next_db(),
            protocol: session.protocol,
            is_plain: session.is_plain(),
            is_logged_in: session.account.is_some(),
        }
    }
}

impl<'a> Burst<'a> {
    #[inline(always)]
    pub fn new(executor: &'a Rc<Executor>, client: &'a Rc<Client>, routes: &'a Rc<Routes>, policy: &'a Policy) -> Self {
        if client.in_flight() == 0 {
            client.writing.take();
        }
        Self { executor, client, routes, policy, run: PlainRun::new(executor, client, routes), mode: Mode::of(client) }
    }

    #[inline]
    pub fn is_logged_in(&self) -> bool {
        self.mode.is_logged_in
    }

    /// The requests that have been taken, and that the outbox does not know of yet.
    #[inline]
    pub fn unsent(&self) -> usize {
        self.run.len()
    }

    /// `request` was scanned at the start of `input`.
    #[inline(always)]
    pub fn dispatch(&mut self, request: Request, input: &'a [u8]) -> Dispatched {
        let spec = match self.policy.knowledge.table.find(request) {
            Ok(spec) => spec,
            Err(rejection) => return self.reject(request, rejection),
        };
        self.client.last_command.set(Some(spec));
        if self.take_plain(spec, request, input) {
            return Dispatched::Now;
        }
        self.flush();
        let dispatched = self.take(Command { spec, request, db: self.mode.db }, request.bytes().len() >= input.len());
        self.mode = Mode::of(self.client);
        dispatched
    }

    /// The short way, for a command with one key in which none of the phases below has an interest.
    #[inline(always)]
    fn take_plain(&mut self, spec: &'static Spec, request: Request, input: &'a [u8]) -> bool {
        let books = &*self.executor.books;
        let is_plain = self.mode.is_plain
            && spec.sole_key
            && !spec.flags.has(Flags::ADMIN)
            && !books.gate.is_guarded()
            && !self.executor.monitors.any();
        let Some((bytes, key)) = request.within(input, 1).filter(|(_, key)| is_plain && !own_keys::contains(key))
        else {
            return false;
        };
        if self.run.is_watched() {
            return self.take_watched(Command { spec, request, db: self.mode.db }, bytes, key);
        }
        if self.run.add(spec, bytes, key) {
            self.flush();
        }
        true
    }

    /// The short way while there is a clamp or a cache.
    #[inline(never)]
    fn take_watched(&mut self, command: Command, bytes: &'a [u8], key: &'a [u8]) -> bool {
        match self.admit(command) {
            Ok(admitted) if admitted.is_cacheable() => {
                self.flush();
                let plan = Plan::Forward(self.routes.ring().locate(command.db, key));
                self.executor.execute(Ok(plan), command, (self.client, self.routes), admitted, Turn::InPipeline, false);
            }
            Ok(admitted) => {
                self.run.admit(admitted);
                if self.run.add(command.spec, bytes, key) {
                    self.flush();
                }
            }
            Err(error) => {
                self.flush();
                self.refuse(command, false, error);
            }
        }
        true
    }

    /// The whole way.
    #[inline(never)]
    fn take(&self, command: Command, ends_burst: bool) -> Dispatched {
        if self.is_held(command) || (self.client.replica_reads.get() > 0 && !suits_a_replica(command.spec)) {
            return Dispatched::Later;
        }
        let ControlFlow::Continue(planned) = self.plan_scripts(command) else { return Dispatched::Later };
        let ControlFlow::Continue(sequel) = self.prepare_news(command, planned.as_ref(), ends_burst) else {
            return Dispatched::Later;
        };
        let turn = if ends_burst && self.client.in_flight() == 0 { Turn::Alone } else { Turn::InPipeline };
        let muted = self.client.session.borrow_mut().take_muted();
        sequel.iter().for_each(|sequel| self.executor.tracker.note(self.client, command, &sequel.accesses));
        if let Err(error) = self.run_phases(command, planned, turn, muted) {
            self.refuse(command, muted, error);
        }
        sequel.into_iter().for_each(|sequel| self.executor.own_news.follow(self.client, sequel));
        Dispatched::Now
    }

    fn prepare_news(
        &self,
        command: Command,
        planned: Option<&Planned>,
        ends_burst: bool,
    ) -> ControlFlow<(), Option<Sequel>> {
        let (news, knowledge) = (&self.executor.own_news, &self.policy.knowledge);
        if !news.may_concern(self.client, command) || self.authorize(command).is_err() {
            return ControlFlow::Continue(None);
        }
        let call = lone_call(planned, command);
        let touching = call.and_then(|call| call.stand_in.as_ref()).map_or(command, OwnedCommand::view);
        let script = call.map(|call| call.script.footprint(&knowledge.table)).map(|it| (it.reads, it.writes));
        news.prepare(self.client, (touching, script), (self.routes, &knowledge.facts), ends_burst).map_continue(Some)
    }

    fn run_phases(&self, command: Command, planned: Option<Planned>, turn: Turn, muted: bool) -> Result<()> {
        self.authorize(command)?;
        if self.queue(command)? {
            self.answer(command, muted, Ok(Value::status("QUEUED")));
            return Ok(());
        }
        let call = lone_call(planned.as_ref(), command);
        let touching = call.and_then(|call| call.stand_in.as_ref()).map_or(command, OwnedCommand::view);
        self.executor.monitors.show(self.client, command);
        let braking = self.pass_gate(command, call)?;
        // A script in the proxy is admitted call by call.
        let admitted =
            if call.is_some_and(|call| call.way.is_in_proxy()) { Admitted::default() } else { self.admit(touching)? };
        let plan = self.plan(command, planned);
        self.executor.execute(plan, command, (self.client, self.routes), admitted, turn, muted);
        braking.into_iter().for_each(|delay| pause(self.client, delay));
        Ok(())
    }

    /// A command that calls scripts is planned ahead of the other phases, since they go by the keys that those can touch.
    /// It may have to wait for a body, for a resize or for a repair.
    fn plan_scripts(&self, command: Command) -> ControlFlow<(), Option<Planned>> {
        let (executor, client) = (self.executor, self.client);
        let is_run = command.is_exec() || client.session.borrow().queue.is_none();
        if !is_run || !client.session.borrow().expand(command).any(is_call) || self.authorize(command).is_err() {
            return ControlFlow::Continue(None);
        }
        if !executor.has_scripts_for(command, client, self.routes) {
            return ControlFlow::Break(());
        }
        let mut planned = plan::plan(command, &client.session.borrow(), &self.policy.rules(&self.routes.topology));
        let Ok(plan) = &planned.plan else { return ControlFlow::Continue(Some(planned)) };
        if executor.awaits_repair(plan, command, client, self.routes) {
            let Some(down) = self.routes.nodes.iter().position(|node| !node.upstream.is_up()) else {
                pause(client, REPAIR_POLL);
                return ControlFlow::Break(());
            };
            planned.plan = Err(Error::RepairPending { node: self.routes.name(down) });
            return ControlFlow::Continue(Some(planned));
        }
        self.set_stand_ins(plan.calls().filter_map(|(index, call)| Some((index, call.stand_in.clone()?))));
        let call = lone_call(Some(&planned), command).filter(|_| executor.books.gate.is_guarded());
        let stand_in = call.and_then(|call| call.stand_in_for_resize(command));
        if self.is_held(stand_in.as_ref().map_or(command, OwnedCommand::view)) {
            self.set_stand_ins([]);
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(Some(planned))
    }

    fn set_stand_ins(&self, stand_ins: impl IntoIterator<Item = (usize, OwnedCommand)>) {
        if let Some(queue) = &mut self.client.session.borrow_mut().queue {
            queue.stand_ins = stand_ins.into_iter().collect();
        }
    }

    /// During a hold, only commands that need no node go on. A copy may also pause the writers of some keys, and
    /// `CLIENT PAUSE` everybody.
    fn is_held(&self, command: Command) -> bool {
        let needs_node = || !matches!(command.spec.serve, Serve::Proxy | Serve::Connection(_) | Serve::Client(_));
        let (gate, session) = (&self.executor.books.gate, self.client.session.borrow());
        if gate.is_guarded() && gate.stops(session.expand(command)) {
            let (gate, pause) = (gate.clone(), Pause::new(self.client));
            tokio::task::spawn_local(async move {
                gate.stop_lifted().await;
                drop(pause);
            });
            return true;
        }
        let is_held = (gate.is_held() && needs_node()) || gate.pauses(session.expand(command), self.routes.ring());
        self.client.held.update(|held| held || is_held);
        is_held
    }

    fn authorize(&self, command: Command) -> Result<()> {
        let session = self.client.session.borrow();
        session::authorize(&session, command)?;
        Ok(session::check_mode(&session, command)?)
    }

    /// Returns whether the command has joined an open transaction.
    fn queue(&self, command: Command) -> Result<bool> {
        let rules = self.policy.rules(&self.routes.topology);
        let is_nested = matches!(command.spec.serve, Serve::Transaction(Transaction::Multi | Transaction::Watch))
            && self.client.session.borrow().queue.is_some();
        if let Some(refusal) =
            is_nested.then(|| self.policy.knowledge.facts.refusal_in_multi(command.spec.name)).flatten()
        {
            return Err(refusal.into());
        }
        let joins = plan::check_queueable(command, &self.client.session.borrow(), &rules);
        if !joins.inspect_err(|error| self.audit_refusal(command, error))? {
            return Ok(false);
        }
        if let Some(queue) = &mut self.client.session.borrow_mut().queue {
            queue.push(command);
            queue.db = plan::selected_by(command, &rules).or(queue.db);
        }
        Ok(true)
    }

    /// Returns how long the resize's brake stops the client after this command.
    fn pass_gate(&self, command: Command, call: Option<&Call>) -> Result<Option<Duration>> {
        let (gate, session, topology) =
            (&self.executor.books.gate, self.client.session.borrow(), &self.routes.topology);
        if !gate.is_guarded() {
            return Ok(None);
        }
        let stand_in = call.and_then(|call| call.stand_in_for_resize(command));
        let command = stand_in.as_ref().map_or(command, OwnedCommand::view);
        gate.check_owners(session.expand(command), topology)?;
        Ok(gate.braking(session.expand(command), topology))
    }

    /// Counts the keys, and charges them to their clamps.
    fn admit(&self, command: Command) -> Result<Admitted> {
        let books = &self.executor.books;
        books.admission.admit(self.client, command, self.routes.ring(), &books.clock)
    }

    fn plan(&self, command: Command, planned: Option<Planned>) -> Result<Plan> {
        let session = self.client.session.borrow();
        let Planned { plan, spread } =
            planned.unwrap_or_else(|| plan::plan(command, &session, &self.policy.rules(&self.routes.topology)));
        let is_split = spread == Spread::Nodes && plan.is_ok();
        match (spread.has_several_tokens(), command.is_exec()) {
            (false, _) => {}
            (true, false) => self.executor.audit(command.spec.name, command.db, command.keys(), is_split),
            (true, true) => {
                self.executor.audit("multi", command.db, session.keys_of(command).map(|(_, key)| key), is_split)
            }
        }
        if plan.is_err() && command.is_exec() && session.queue.is_some() {
            drop(session);
            self.executor.discard(self.client);
        }
        plan
    }

    /// The audit also lists what could not be queued for the spread of its keys.
    fn audit_refusal(&self, command: Command, error: &Error) {
        let session = self.client.session.borrow();
        let queued = session.queue.iter().flat_map(|queue| &queue.commands).flat_map(|queued| queued.view().keys());
        match error {
            Error::Strict { command: "multi" } => {
                let first = session.watched_keys().map(|(_, key)| key).chain(queued).take(1);
                self.executor.audit("multi", command.db, first.chain(command.keys()), false);
            }
            Error::Strict { .. } | Error::CrossNode { .. } => {
                self.executor.audit(command.spec.name, command.db, command.keys(), false);
            }
            _ => {}
        }
    }

    fn answer(&self, command: Command, muted: bool, result: Result) {
        let mut pending = self.executor.books.begin(self.client, command.spec, Admitted::default(), Some(0));
        pending.muted = muted;
        self.executor.books.finish_with(pending, command.request.bytes(), result);
    }

    #[cold]
    fn refuse(&self, command: Command, muted: bool, error: Error) {
        self.executor.note_refusal(self.client, command, &error);
        self.answer(command, muted, Err(self.abort_transaction(command.is_exec(), error)));
    }

    /// A refused command aborts the open transaction. Returns the error as the client should get it.
    fn abort_transaction(&self, is_exec: bool, error: Error) -> Error {
        if !is_exec {
            self.client.session.borrow_mut().queue.iter_mut().for_each(|queue| queue.abort());
            return error;
        }
        self.executor.discard(self.client);
        // A client can retry after these two, if it is told.
        if matches!(error, Error::Throttled { .. } | Error::CutOverUndecided) {
            error
        } else {
            Error::Aborted(error.into())
        }
    }

    #[cold]
    fn reject(&mut self, request: Request, rejection: Rejection) -> Dispatched {
        self.flush();
        self.executor.books.counters.count(Event::Rejected);
        if rejection == Rejection::Http {
            // A web page can make a browser post commands to a local port.
            tracing::warn!(client = %self.client.peer, "closing a client that speaks HTTP");
            self.client.end(Ending::AfterReplies);
            return Dispatched::Now;
        }
        let error = self.abort_transaction(request.is(0, "EXEC"), rejection.error(request));
        if !self.client.session.borrow_mut().take_muted() {
            self.client.push(&self.client.encode(&error.into()));
        }
        self.mode = Mode::of(self.client);
        Dispatched::Now
    }

    #[inline]
    pub fn flush(&mut self) {
        self.run.flush((self.mode.protocol, self.mode.db));
    }
}

impl Drop for Burst<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}

fn lone_call<'a>(planned: Option<&'a Planned>, command: Command) -> Option<&'a Call> {
    let plan = planned.filter(|_| !command.is_exec())?.plan.as_ref().ok()?;
    plan.calls().next().map(|(_, call)| call)
}

fn pause(client: &Rc<Client>, delay: Duration) {
    let pause = Pause::new(client);
    tokio::task::spawn_local(async move {
        tokio::time::sleep(delay).await;
        drop(pause);
    });
}
