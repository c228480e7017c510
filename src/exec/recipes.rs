//! Running the limiter's and the locks' scripts.

use std::rc::Rc;

use super::attempts::Attempts;
use super::counters::Counters;
use super::nodes::Nodes;
use super::scripts;
use super::waiter::Answer;
use super::work::Work;
use crate::blocking::Wait;
use crate::command::{Command, Recipe};
use crate::error::{Error, Result};
use crate::recipes::{self, Call, RecipeResult};
use crate::resp::{Protocol, Value};

/// `alone` says that no other command of the client is in flight or waiting behind this one.
pub fn start(
    (recipe, node, call): (Recipe, usize, Call),
    command: Command,
    nodes: Nodes,
    attempts: Attempts,
    counters: Rc<Counters>,
    alone: bool,
) -> Work {
    let protocol = nodes.protocol;
    let Some(patience) = call.wait else {
        let finish = move |answer: Answer| {
            counters.recipe(answer.map_or(RecipeResult::Failed, |reply| recipes::result_of(recipe, reply)));
            answer.map(Value::from).map_err(Error::clone)
        };
        let by_sha = alone.then(|| write(&call, true));
        return scripts::run(command, node, nodes, by_sha, move |_| write(&call, false), finish);
    };
    Work::block(command, async move |command| {
        let attempt = async |nodes: &Nodes, wait: &Wait<'_>| try_to_acquire(&call, command, nodes, wait).await;
        count(&counters, recipe, protocol, attempts.repeat(command, &nodes, patience, Value::Null, attempt).await)
    })
}

/// Counts how the command ended, unless its client has left and gets no reply.
pub fn count(counters: &Counters, recipe: Recipe, protocol: Protocol, result: Result) -> Result {
    let reply = result.inspect_err(|_| counters.recipe(RecipeResult::Failed))?.into_reply(protocol);
    if !reply.frame().raw().is_empty() {
        counters.recipe(recipes::result_of(recipe, reply.frame()));
    }
    Ok(reply.into())
}

async fn try_to_acquire(call: &Call, command: Command<'_>, nodes: &Nodes, wait: &Wait<'_>) -> Result<Option<Value>> {
    let node = nodes.locate(command.arg(1));
    let reply = nodes.send(node, nodes.db, &write(call, false), 0).await?;
    if reply.frame().is_null() {
        return Ok(None);
    }
    if !wait.is_first.get() && nodes.client.hung_up.get() {
        let mut release = Vec::new();
        call.write_release(&mut release);
        return nodes.send(node, nodes.db, &release, 0).await.map(|_| None);
    }
    Ok(Some(reply.into()))
}

fn write(call: &Call, by_sha: bool) -> Vec<u8> {
    let mut request = Vec::new();
    call.write(&mut request, by_sha);
    request
}
