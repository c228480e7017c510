//! A wait as a series of attempts, each routed afresh.
//!
//! A resize's hold recalls the attempt that is blocked on a node, and the next one goes to the key's new owner with
//! the time that is left.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::cluster::Transactions;
use super::footprint;
use super::gate::Gate;
use super::nodes::Nodes;
use super::routes::Router;
use crate::blocking::Wait;
use crate::command::{Command, Flags};
use crate::error::{Error, LinkError, Result};
use crate::net::NodeAddress;
use crate::resp::Value;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(32);
/// Sentinel cuts off the old primary's clients at about the time that it announces the new one.
const ANNOUNCEMENT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Attempts {
    pub gate: Rc<Gate>,
    pub router: Rc<Router>,
    pub transactions: Transactions,
}

impl Attempts {
    /// Makes attempts until one has a reply. `nothing` is the reply when the time is up.
    pub async fn repeat(
        &self,
        command: Command<'_>,
        nodes: &Nodes,
        limit: Duration,
        nothing: Value,
        mut attempt: impl AsyncFnMut(&Nodes, &Wait) -> Result<Option<Value>>,
    ) -> Result {
        let in_turn = async |nodes: &Nodes, wait: &Wait<'_>| {
            let _errand = self.transactions.errand(nodes, &footprint::of_command(&nodes.routes, command)).await?;
            attempt(nodes, wait).await
        };
        self.repeat_when(command, nodes, limit, nothing, in_turn, async |pause| sleep(pause).await).await
    }

    /// The same for attempts that take their own turns, each after `idle` has resolved. That is given a growing pause.
    pub async fn repeat_when(
        &self,
        command: Command<'_>,
        nodes: &Nodes,
        limit: Duration,
        nothing: Value,
        mut attempt: impl AsyncFnMut(&Nodes, &Wait) -> Result<Option<Value>>,
        idle: impl AsyncFn(Duration),
    ) -> Result {
        let (wait, mut pause) = (Wait::begin(&nodes.client, limit), FIRST_PAUSE);
        loop {
            let pass = self.gate.pass().await;
            let nodes = Nodes { routes: self.router.routes(), ..nodes.clone() };
            let (primaries, mut doubt) = (primaries(command, &nodes), None);
            let is_placed = self.gate.check_owners([command].into_iter(), &nodes.routes.topology).is_ok();
            if (wait.is_first.get() || !wait.is_interrupted()) && is_placed {
                match attempt(&nodes, &wait).await {
                    Ok(Some(reply)) => return Ok(reply),
                    Ok(None) => {}
                    Err(error) if wait.has_waited.get() && may_fail_over(command, &nodes, &error) => {
                        doubt = Some(error)
                    }
                    Err(error) => return Err(error),
                }
                wait.is_first.set(false);
                wait.has_waited.set(true);
            }
            drop(pass);
            if let Some(error) = doubt.filter(|error| error.may_have_run() && command.spec.flags.has(Flags::WRITE)) {
                await_failover(command, &nodes, &wait, primaries).await.then_some(()).ok_or(error)?;
            }
            if !self.gate.is_held() {
                tokio::select! {
                    () = idle(pause) => {}
                    () = self.gate.until(|| self.gate.is_held()) => {}
                    _ = timeout(wait.remaining().unwrap_or(Duration::MAX), wait.interruption()) => {}
                    () = sleep(pause), if !is_placed => {}
                }
            }
            if wait.is_over() {
                return wait.give_up(nothing);
            }
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }
}

/// Whether the primary that may have popped for this wait gets replaced. What it did is then as lost as its other
/// unreplicated writes. If it stays, the client must be told: the command may have run.
async fn await_failover(command: Command<'_>, nodes: &Nodes, wait: &Wait<'_>, before: u64) -> bool {
    while primaries(command, nodes) == before && !wait.is_over() {
        let answers = join_all(command.keys().map(|key| nodes.ask(nodes.locate(key), &[b"PING"]))).await;
        if answers.iter().all(Result::is_ok) {
            sleep(ANNOUNCEMENT).await;
            break;
        }
        sleep(MAX_PAUSE).await;
    }
    primaries(command, nodes) != before
}

/// Changes when a node of the command's keys gets a new primary.
fn primaries(command: Command, nodes: &Nodes) -> u64 {
    command.keys().map(|key| nodes.routes.nodes[nodes.locate(key)].upstream.generation()).sum()
}

/// Whether the error only says that a primary is gone which Sentinel may replace.
fn may_fail_over(command: Command, nodes: &Nodes, error: &Error) -> bool {
    let has_sentinels =
        |key| matches!(nodes.routes.nodes[nodes.locate(key)].upstream.address(), NodeAddress::Sentinel(_));
    let is_gone = matches!(error, Error::Link(LinkError::NotSent { .. } | LinkError::MaybeRan { .. }));
    (is_gone || error.node_said("READONLY") || error.node_said("UNBLOCKED force")) && command.keys().all(has_sentinels)
}
