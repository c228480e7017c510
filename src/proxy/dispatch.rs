//! One request's way from the command table to a link.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;

use super::action::{Action, Outcome};
use super::call::Call;
use super::commands::{self, Screened};
use super::lineup::Lineup;
use super::routes::Routes;
use super::session::{Activity, Ending, Session};
use super::stats::Event;
use super::waiter::Pending;
use super::{access, hot};
use crate::command::{Flags, Rejection, Serve, Table};
use crate::resp::{Request, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dispatched {
    Now,
    /// Nothing was done. The session is woken when the request is worth offering again.
    Later,
}

/// The requests of one client that are at hand together.
pub struct Burst<'a> {
    session: &'a Rc<Session>,
    routes: &'a Rc<Routes>,
    table: &'a Table,
    lineup: Lineup<'a>,
}

impl<'a> Burst<'a> {
    #[inline]
    pub fn new(session: &'a Rc<Session>, routes: &'a Rc<Routes>, table: &'a Table) -> Self {
        Self { session, routes, table, lineup: Lineup::new(routes) }
    }

    /// `request` was scanned at the start of `input`.
    #[inline]
    pub fn dispatch(&mut self, request: Request, input: &'a [u8]) -> Dispatched {
        let (session, worker) = (self.session, &self.session.worker);
        let spec = match self.table.find(request) {
            Ok(spec) => spec,
            Err(rejection) => return reject(session, request, rejection),
        };
        session.last_command.set(Some(spec));
        let mut call = Call { session, routes: self.routes, spec, request, queued: false, alone: false };
        let plain = session.is_plain()
            && !worker.gate.is_guarded()
            && !spec.flags.has(Flags::ADMIN)
            && !worker.proxy.registries.monitors.any();
        if plain
            && spec.sole_key
            && let Some((bytes, key)) = request.within(input, 1)
        {
            match hot::admit_freely(call) {
                Some(admitted) => self.lineup.add(bytes, key, Pending::new(call, admitted, false, Some(bytes.len()))),
                None => self.dispatch_watched(call, bytes, key),
            }
            return Dispatched::Now;
        }
        self.lineup.flush();
        call.alone = request.bytes().len() >= input.len() && session.in_flight() == 0;
        if !plain {
            return screen(call);
        }
        run(call, false);
        Dispatched::Now
    }

    /// A plain command, while there is a clamp or a cache.
    #[inline(never)]
    fn dispatch_watched(&mut self, call: Call, bytes: &'a [u8], key: &'a [u8]) {
        match hot::admit(call).map(|admitted| Pending::new(call, admitted, false, Some(bytes.len()))) {
            Ok(pending) if !pending.admitted.is_cacheable() => self.lineup.add(bytes, key, pending),
            Ok(pending) => {
                self.lineup.flush();
                forward(call, call.locate(key), pending);
            }
            Err(error) => refuse(call, false, error),
        }
    }
}

impl Drop for Burst<'_> {
    fn drop(&mut self) {
        self.lineup.flush();
    }
}

/// The way of a request that somebody has an interest in: the gate, the user's rights, or a mode of the session.
#[inline(never)]
fn screen(call: Call) -> Dispatched {
    let (session, gate) = (call.session, &call.worker().gate);
    let needs_no_node = matches!(call.spec.serve, Serve::Proxy | Serve::Connection(_) | Serve::Client(_));
    if gate.is_held() && !needs_no_node {
        session.held.set(true);
        return Dispatched::Later;
    }
    let muted = session.state.take_muted();
    match access::check(call).and_then(|()| commands::screen(call)) {
        Ok(Screened::Queued) => reply(call, muted, Value::status("QUEUED")),
        Ok(Screened::Run) => match gate.check_fence(call) {
            Ok(()) => {
                let braking = gate.braking(call);
                run(call, muted);
                braking.into_iter().for_each(|delay| pause(session, delay));
            }
            Err(error) => refuse(call, muted, error),
        },
        Err(error) => refuse(call, muted, error),
    }
    session.reconsider();
    Dispatched::Now
}

#[inline(never)]
fn run(call: Call, muted: bool) {
    let admitted = match hot::admit(call) {
        Ok(admitted) => admitted,
        Err(error) => return refuse(call, muted, error),
    };
    let action = commands::serve(call).unwrap_or_else(Action::Reply);
    let muted = commands::is_muted(call, muted);
    let size = match &action {
        Action::Block(_) => None,
        // Far more than the request if it has gained a script's body.
        Action::Scatter(plan) => Some(plan.parts.iter().map(|part| part.requests.len()).sum()),
        _ => Some(call.request.bytes().len()),
    };
    let pending = Pending::new(call, admitted, muted, size);
    match action {
        Action::Reply(value) => pending.finish_with(call.request.bytes(), value),
        Action::Forward(node) => forward(call, node, pending),
        Action::Scatter(plan) => plan.scatter(call, pending),
        Action::Steps(steps) => spawn(call, Activity::Stepping, steps, pending),
        Action::Block(steps) => spawn(call, Activity::Blocked, steps, pending),
    }
}

fn forward(call: Call, node: usize, pending: Pending) {
    if let Some(pending) = hot::intercept(call, node, pending) {
        pending.forward(&call.routes.nodes[node], call.request.bytes());
    }
}

pub fn spawn(call: Call, activity: Activity, steps: LocalBoxFuture<'static, Outcome>, pending: Pending) {
    let (session, request) = (call.session.clone(), commands::loggable(call.request));
    session.activity.set(activity);
    let own_slots = usize::from(activity == Activity::Stepping);
    tokio::task::spawn_local(async move {
        session.until(|| session.in_flight() <= own_slots).await;
        let outcome = steps.await;
        session.activity.set(Activity::Pipelining);
        session.stuck_since.set(None);
        session.worker.set_time(Instant::now());
        pending.finish_with(&request, outcome.unwrap_or_else(|error| error));
        session.wake();
    });
}

fn pause(session: &Rc<Session>, delay: Duration) {
    let session = session.clone();
    session.paused.set(true);
    tokio::task::spawn_local(async move {
        tokio::time::sleep(delay).await;
        session.paused.set(false);
        session.wake();
    });
}

fn reply(call: Call, muted: bool, value: Value) {
    Pending::new(call, hot::Admitted::default(), muted, Some(0)).finish_with(call.request.bytes(), value);
}

#[cold]
fn refuse(call: Call, muted: bool, error: Value) {
    reply(call, muted, commands::refused(call.session, Some(call.spec), error));
}

#[cold]
fn reject(session: &Rc<Session>, request: Request, rejection: Rejection) -> Dispatched {
    session.worker.counters.count(Event::Rejected);
    if rejection == Rejection::Http {
        // A web page can make a browser post commands to a local port.
        tracing::warn!(client = %session.peer, "closing a client that speaks HTTP");
        session.end(Ending::AfterReplies);
        return Dispatched::Now;
    }
    let spec = request.is(0, "EXEC").then(|| session.worker.settings().knowledge.table.named("exec")).flatten();
    let error = commands::refused(session, spec, Value::error(rejection.message(request)));
    if !session.state.take_muted() {
        session.push_value(&error);
    }
    session.reconsider();
    Dispatched::Now
}
