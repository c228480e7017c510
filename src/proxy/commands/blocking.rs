//! What all waiting commands share: a deadline, the ways to be interrupted, and waiting on a dedicated link.
//!
//! A wait is a series of attempts, each routed afresh. A resize's hold recalls the attempt that is blocked on a
//! node, and the next one goes to the key's new owner with the time that is left.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::command::Flags;
use crate::net::NodeAddress;
use crate::proxy::action::Outcome;
use crate::proxy::call::{Call, success};
use crate::proxy::session::{Ending, Session};
use crate::proxy::waiter::exchange;
use crate::resp::{Reply, Value};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const ANNOUNCEMENT: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Blockage {
    #[default]
    None,
    Waiting,
    /// `CLIENT UNBLOCK` has asked for it to end, as on a timeout or with an error.
    TimedOut,
    Failed,
}

/// Marks a session as blocked while it lives.
pub struct Wait<'a> {
    session: &'a Session,
    deadline: Option<Instant>,
    /// No attempt has come back empty yet.
    pub is_first: bool,
    has_waited: Cell<bool>,
}

impl<'a> Wait<'a> {
    /// A timeout of zero is for ever.
    pub fn begin(session: &'a Session, timeout: Duration) -> Self {
        session.state.blockage.set(Blockage::Waiting);
        let deadline = Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero());
        Self { session, deadline, is_first: true, has_waited: Cell::new(false) }
    }

    /// Makes attempts until one has a reply. `nothing` is the reply when the time is up.
    pub async fn retry(
        mut self,
        call: Call<'_>,
        nothing: Value,
        mut attempt: impl AsyncFnMut(Call, &Wait) -> Outcome<Option<Value>>,
    ) -> Outcome {
        let (worker, mut pause) = (call.worker(), FIRST_PAUSE);
        loop {
            let pass = worker.gate.pass().await;
            let routes = worker.routes();
            let call = Call { routes: &routes, ..call };
            let (primaries, mut doubt) = (primaries(call), None);
            if (self.is_first || !self.is_interrupted()) && worker.gate.check_fence(call).is_ok() {
                match attempt(call, &self).await {
                    Ok(Some(reply)) => return Ok(reply),
                    Ok(None) => {}
                    Err(error) if self.has_waited.get() && may_fail_over(call, &error) => doubt = Some(error),
                    Err(error) => return Err(error),
                }
                self.is_first = false;
                self.has_waited.set(true);
            }
            drop(pass);
            if let Some(error) = doubt.filter(|error| error.is_error("UNCERTAIN") && call.spec.flags.has(Flags::WRITE))
            {
                self.await_failover(call, primaries).await.then_some(()).ok_or(error)?;
            }
            if !worker.gate.is_held() {
                let pause = self.remaining().map_or(pause, |left| left.min(pause));
                // Whichever ends the pause, the check below comes next.
                let _ = timeout(pause, self.interruption()).await;
            }
            if self.is_interrupted() || self.remaining() == Some(Duration::ZERO) {
                return self.give_up(nothing);
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Whether the primary that may have popped for this wait gets replaced. What it did is then as lost as its other
    /// unreplicated writes. If it stays, the client must be told: the command may have run.
    async fn await_failover(&self, call: Call<'_>, before: u64) -> bool {
        while primaries(call) == before && !self.is_interrupted() && self.remaining() != Some(Duration::ZERO) {
            let answers = join_all(call.keys().map(|key| call.ask(call.locate(key), &[b"PING"]))).await;
            if answers.iter().all(Result::is_ok) {
                // Sentinel cuts off the old primary's clients at about the time that it announces the new one.
                sleep(ANNOUNCEMENT).await;
                break;
            }
            sleep(LONGEST_PAUSE).await;
        }
        primaries(call) != before
    }

    /// The reply to a wait that has ended without a result. A client that has left gets none, as on Redis.
    pub fn give_up(&self, nothing: Value) -> Outcome {
        match self.session.state.blockage.get() {
            Blockage::Failed => Err(Value::error("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
            Blockage::Waiting if self.is_interrupted() => {
                self.session.end(Ending::AfterReplies);
                Ok(Value::Raw(Vec::new()))
            }
            _ => Ok(nothing),
        }
    }

    pub async fn interruption(&self) {
        self.session.until(|| self.is_interrupted()).await;
    }

    fn is_interrupted(&self) -> bool {
        let session = self.session;
        session.hung_up.get() || session.worker.draining.get() || session.state.blockage.get() != Blockage::Waiting
    }

    fn remaining(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Blocks on a dedicated link. `command` is given the timeout in milliseconds, 0 for none.
    pub async fn on_node(
        &self,
        call: Call<'_>,
        node: usize,
        command: impl FnOnce(u128) -> Vec<u8>,
    ) -> Outcome<Option<Reply>> {
        let (worker, remaining) = (call.worker(), self.remaining());
        if self.is_interrupted() || worker.gate.is_held() || remaining == Some(Duration::ZERO) {
            return Ok(None);
        }
        let loan = call.routes.nodes[node].borrow_link(worker, call.protocol(), call.db())?;
        loan.link.set_patience(remaining);
        self.has_waited.set(true);
        let command = command(remaining.map_or(0, |left| left.as_millis() + 1));
        let mut reply = pin!(exchange(worker, &loan.link, &command, 0));
        let mut answer = tokio::select! {
            biased;
            reply = &mut reply => Some(reply),
            () = self.interruption() => None,
            () = worker.gate.until(|| worker.gate.is_held()) => None,
        };
        // Closing the link could lose an element that is already on its way. The command may not have blocked yet,
        // so it is recalled until the link replies.
        let reply = loop {
            if let Some(reply) = answer {
                break reply;
            }
            // Nothing is written before the link has an id, and a client that has left is owed nothing.
            let Some(id) = loan.link.id().filter(|_| !loan.link.is_closed()) else { return Ok(None) };
            if call.ask(node, &[b"CLIENT", b"UNBLOCK", id.to_string().as_bytes()]).await.is_err() {
                if self.is_interrupted() {
                    return Ok(None);
                }
                sleep(LONGEST_PAUSE).await;
            }
            answer = timeout(FIRST_PAUSE, &mut reply).await.ok();
            if loan.link.is_closed() && answer.is_none() {
                answer = Some(reply.as_mut().await);
            }
        };
        loan.give_back();
        success(reply).map(|reply| Some(reply).filter(|reply| !reply.frame().is_null()))
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.session.state.blockage.take();
    }
}

/// Changes when a node of the command's keys gets a new primary.
fn primaries(call: Call) -> u64 {
    call.keys().map(|key| call.routes.nodes[call.locate(key)].upstream.generation()).sum()
}

/// Whether the error only says that a primary is gone which Sentinel may replace.
fn may_fail_over(call: Call, error: &Value) -> bool {
    let watched = |key| matches!(call.routes.nodes[call.locate(key)].upstream.address(), NodeAddress::Sentinel(_));
    ["NODEDOWN", "UNCERTAIN node", "READONLY", "UNBLOCKED force"].iter().any(|code| error.is_error(code))
        && call.keys().all(watched)
}
