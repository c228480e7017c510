//! Running a quorum lock's command over a worker's links.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::attempts::Attempts;
use super::counters::Counters;
use super::nodes::Nodes;
use super::recipes::count;
use super::work::Work;
use crate::blocking::Wait;
use crate::command::{Command, Recipe};
use crate::error::{Error, LinkError, NoMajority, RecipeError, Result};
use crate::recipes::QuorumCall;
use crate::recipes::quorum::{Decision, Keeper, Operation, Proposal, QuorumError, Voters, propose};
use crate::resp::{Reply, Value};
use crate::topology::Topology;

pub struct QuorumLocks {
    pub keeper: Arc<Keeper>,
    pub counters: Rc<Counters>,
    pub attempts: Attempts,
    /// For one decision.
    pub timeout: Duration,
}

impl QuorumLocks {
    pub fn start(self, recipe: Recipe, call: QuorumCall, command: Command, nodes: Nodes) -> Work {
        let QuorumCall { proposal, wait } = call;
        let Some(patience) = wait else {
            return Work::steps(command, async move |command| {
                count(&self.counters, recipe, nodes.protocol, self.decide(&proposal, command, &nodes).await)
            });
        };
        Work::block(command, async move |command| {
            let attempt = async |nodes: &Nodes, wait: &Wait<'_>| match self.decide(&proposal, command, nodes).await? {
                Value::Null => Ok(None),
                _ if !wait.is_first.get() && nodes.client.hung_up.get() => {
                    let release = Proposal { operation: Operation::Release, ..proposal.clone() };
                    self.decide(&release, command, nodes).await.map(|_| None)
                }
                granted => Ok(Some(granted)),
            };
            let idle = async |pause| tokio::time::sleep(pause).await;
            let result = self.attempts.repeat_when(command, &nodes, patience, Value::Null, attempt, idle).await;
            count(&self.counters, recipe, nodes.protocol, result)
        })
    }

    async fn decide(&self, proposal: &Proposal, command: Command<'_>, nodes: &Nodes) -> Result {
        let voters = Links { nodes, keeper: &self.keeper };
        let decision = propose(&voters, (command.db, command.arg(1)), proposal, self.timeout).await.map_err(explain)?;
        Ok(match (proposal.operation, decision) {
            (Operation::Acquire { .. }, Decision::Done { ballot }) => {
                Value::Array(vec![proposal.token.as_slice().into(), ballot.into()])
            }
            (Operation::Acquire { .. }, Decision::Refused) => Value::Null,
            (_, decision) => i64::from(decision != Decision::Refused).into(),
        })
    }
}

fn explain(error: QuorumError<Error>) -> Error {
    let (may_have_run, cause) = match error {
        QuorumError::TooFewNodes(nodes) => return RecipeError::TooFewNodes(nodes).into(),
        // Such as OOM or NOPERM, which say more than that there is no majority.
        QuorumError::NoMajority { may_have_run: false, cause: Some(error @ Error::Node(_)) } => return error,
        QuorumError::NoMajority { may_have_run, cause } => (may_have_run, cause),
    };
    let describe = |cause| match cause {
        Error::Link(LinkError::NotSent { node, cause } | LinkError::MaybeRan { node, cause }) => {
            format!("node {node}: {cause}").into()
        }
        other => other.to_string().into(),
    };
    NoMajority { may_have_run, cause: cause.map(describe) }.into()
}

struct Links<'a> {
    nodes: &'a Nodes,
    keeper: &'a Keeper,
}

impl Voters for Links<'_> {
    type Error = Error;

    fn topology(&self) -> &Topology {
        &self.nodes.routes.topology
    }

    fn incarnation(&self, node: usize) -> u64 {
        self.nodes.routes.nodes[node].upstream.incarnation()
    }

    fn call(&self, node: usize, request: Vec<u8>) -> impl Future<Output = Result<Reply>> {
        self.nodes.send(node, 0, &request, 0)
    }

    fn request_recovery(&self) {
        self.keeper.request_recovery();
    }
}
