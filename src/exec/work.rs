//! A plan that has been given what it needs, and is ready to run.

use std::rc::Rc;
use std::time::Instant;

use futures_util::future::LocalBoxFuture;

use super::cluster::Placing;
use super::nodes::Nodes;
use super::pending::{Books, Pending};
use super::round::{Round, send_all};
use super::slowlog::loggable;
use super::waiter::{Answer, Next};
use crate::command::Command;
use crate::error::Result;
use crate::plan::Part;
use crate::resp::{Reply, Request, Value};
use crate::session::{Activity, Client};

pub enum Work {
    Done(Value),
    /// The request goes to this node as it is, and the reply back to the client.
    Forward(usize),
    Round(Round),
    /// One request, for a client that has no other under way. Its later ones wait, in case the reply calls for more.
    Attempt(Part, Then),
    /// Work across nodes. It keeps its place in a pipeline: the client's next command waits only until it is placed.
    Transaction(LocalBoxFuture<'static, Result>, Placing),
    /// They start when the client's earlier commands are done, its later ones wait for them, and they run to their
    /// end even if the client leaves.
    Steps(LocalBoxFuture<'static, Result>),
    /// The same for a command that may wait for long. It does not count as in flight, so it must route anew, under a
    /// pass of the gate, for each attempt.
    Block(LocalBoxFuture<'static, Result>),
}

pub type Then = Box<dyn FnOnce(Command, Answer) -> Next>;

impl Work {
    pub fn steps(command: Command, steps: impl AsyncFnOnce(Command) -> Result + 'static) -> Self {
        Self::Steps(with_own_copy(command, steps))
    }

    pub fn block(command: Command, steps: impl AsyncFnOnce(Command) -> Result + 'static) -> Self {
        Self::Block(with_own_copy(command, steps))
    }

    /// Runs `effect` once the client's earlier commands are done.
    pub fn in_order(
        client: &Client,
        command: Command,
        effect: impl FnOnce(Command) -> Result + 'static,
    ) -> Result<Self> {
        match client.in_flight() {
            0 => effect(command).map(Self::Done),
            _ => Ok(Self::steps(command, async |command| effect(command))),
        }
    }

    /// Runs it as one step of a longer command.
    pub async fn run(self, nodes: &Nodes, command: Command<'_>) -> Result {
        match self {
            Self::Done(value) => Ok(value),
            Self::Forward(node) => nodes.send(node, nodes.db, command.request.bytes(), 0).await.map(Value::from),
            Self::Round(round) => round.run(nodes).await,
            Self::Attempt(part, then) => {
                let reply = send_all(&[part], nodes).await?.swap_remove(0);
                match then(command, reply.as_ref().map(Reply::frame)) {
                    Next::Reply(result) => result,
                    Next::Steps(steps) => steps.await,
                }
            }
            Self::Steps(steps) | Self::Block(steps) | Self::Transaction(steps, _) => steps.await,
        }
    }
}

impl From<Value> for Work {
    fn from(value: Value) -> Self {
        Self::Done(value)
    }
}

impl From<Round> for Work {
    fn from(round: Round) -> Self {
        Self::Round(round)
    }
}

pub fn with_own_copy(
    command: Command,
    steps: impl AsyncFnOnce(Command) -> Result + 'static,
) -> LocalBoxFuture<'static, Result> {
    let command = command.to_owned();
    Box::pin(async move { steps(command.view()).await })
}

/// Runs steps in a task of their own, while the client's later commands wait.
pub fn spawn(
    books: &Rc<Books>,
    request: Request,
    activity: Activity,
    steps: LocalBoxFuture<'static, Result>,
    pending: Pending,
) {
    let (books, client, request) = (books.clone(), pending.client.clone(), loggable(request.bytes()));
    client.activity.set(activity);
    let own_slots = usize::from(activity == Activity::Stepping);
    tokio::task::spawn_local(async move {
        client.until(|| client.in_flight() <= own_slots).await;
        let result = steps.await;
        client.activity.set(Activity::Pipelining);
        client.stuck_since.set(None);
        books.clock.set(Instant::now());
        books.finish_with(pending, &request, result);
        client.notify();
    });
}
