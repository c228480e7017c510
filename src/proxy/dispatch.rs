//! One request's way from the command table to a link.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;

use super::action::{Action, Outcome};
use super::call::Call;
use super::commands::{self, Screened};
use super::routes::Routes;
use super::session::{Activity, Ending, Session};
use super::stats::Event;
use super::waiter::{Pending, Waiter};
use super::worker::Settings;
use super::{access, hot};
use crate::command::{Flags, Rejection, Serve};
use crate::resp::{Request, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dispatched {
    Now,
    /// Nothing was done. The session is woken when the request is worth offering again.
    Later,
}

#[inline]
pub fn dispatch(
    session: &Rc<Session>,
    routes: &Rc<Routes>,
    settings: &Settings,
    request: Request,
    alone: bool,
) -> Dispatched {
    let spec = match settings.knowledge.table.find(request) {
        Ok(spec) => spec,
        Err(rejection) => return reject(session, request, rejection),
    };
    session.last_command.set(Some(spec));
    let (call, worker) = (Call { session, routes, spec, request, queued: false, alone }, &session.worker);
    if session.is_plain()
        && !worker.gate.is_guarded()
        && !spec.flags.has(Flags::ADMIN)
        && !worker.proxy.registries.monitors.any()
    {
        run(call, false);
        return Dispatched::Now;
    }
    screen(call)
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

#[inline]
fn run(call: Call, muted: bool) {
    let admitted = match hot::admit(call) {
        Ok(admitted) => admitted,
        Err(error) => return refuse(call, muted, error),
    };
    if call.spec.sole_key {
        return forward(call, call.locate(call.arg(1)), Pending::new(call, admitted, muted, false));
    }
    perform(call, admitted, muted);
}

#[inline(never)]
fn perform(call: Call, admitted: hot::Admitted, muted: bool) {
    let action = commands::serve(call).unwrap_or_else(Action::Reply);
    let muted = commands::is_muted(call, muted);
    let pending = Pending::new(call, admitted, muted, matches!(action, Action::Block(_)));
    match action {
        Action::Reply(value) => pending.finish_with(call.request.bytes(), value),
        Action::Forward(node) => forward(call, node, pending),
        Action::Scatter(plan) => plan.scatter(call, pending),
        Action::Steps(steps) => spawn(call, Activity::Stepping, steps, pending),
        Action::Block(steps) => spawn(call, Activity::Blocked, steps, pending),
    }
}

#[inline]
fn forward(call: Call, node: usize, pending: Pending) {
    let Some(pending) = hot::intercept(call, node, pending) else { return };
    match call.link(node) {
        Ok(link) => link.send(call.request.bytes(), 0, Waiter::Client(pending)),
        Err(error) => pending.finish(call.request.bytes(), error.reply().frame()),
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
    Pending::new(call, hot::Admitted::default(), muted, false).finish_with(call.request.bytes(), value);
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
