//! Scripts and functions.
//!
//! A node can lose its scripts at any time, and a retry after NOSCRIPT would let later commands overtake. So a script
//! that the proxy knows goes by its digest only when nothing else of its client is under way, and otherwise by its body.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use super::node_links::NodeLinks;
use super::nodes::Nodes;
use super::round::{Round, copies};
use super::routes::Routes;
use super::script_memory::ScriptMemory;
use super::settings::Policy;
use super::waiter::{Answer, exchange};
use super::work::Work;
use crate::command::Command;
use crate::error::{Error, Result};
use crate::plan::scripts::Script;
use crate::plan::{Audience, Merge, Part};
use crate::resp::requests::request;
use crate::resp::{Frame, Protocol, Reply, Value, write};

/// How a node's errors start when it could not load a script at all.
const REJECTED: [&str; 6] = [
    "ERR Error compiling",
    "ERR Invalid script shebang",
    "ERR Unexpected engine in",
    "ERR Unexpected flag in",
    "ERR Unknown lua shebang",
    "ERR Could not find scripting engine",
];

/// `alone` says that no other command of the client is in flight or waiting behind this one.
pub fn start(
    script: Script,
    command: Command,
    nodes: Nodes,
    memory: &Arc<ScriptMemory>,
    policy: &Policy,
    alone: bool,
) -> Work {
    let routes = &nodes.routes;
    // A node that is down gets a script when it needs it.
    let to_live = || copies(command.request, routes.resolve(Audience::Live));
    let learn = |body| learn(memory, body, policy.settings.limits.script_memory);
    match script {
        Script::Eval(node) => match learn(command.arg(1)) {
            Some(check) => Round::new(copies(command.request, [node]), check).into(),
            None => Work::Forward(node),
        },
        Script::Evalsha(node) => {
            let room = policy.request_limits.size.saturating_sub(command.request.bytes().len());
            match memory.get(command.arg(1)).filter(|body| body.len() <= room) {
                Some(body) => evalsha(command, node, body, nodes, alone),
                None => Work::Forward(node),
            }
        }
        Script::Load => match learn(command.arg(2)) {
            Some(check) => Round::new(to_live(), check).into(),
            None => Round::merged(routes, to_live(), false, Merge::First).into(),
        },
        Script::Exists => {
            let known: Vec<_> = command.request.args().skip(2).map(|sha| memory.get(sha).is_some()).collect();
            let finish = move |replies: &[Frame], _: &Routes| {
                let mut answers: Vec<_> = replies.iter().map(Frame::items).collect();
                let mut on_all = || answers.iter_mut().filter_map(|node| node.next()?.int()).min() == Some(1);
                Ok(Value::array(known.into_iter().map(|known| on_all() || known)))
            };
            Round::checked(routes, to_live(), false, finish).into()
        }
        Script::Show => match memory.get(command.arg(2)) {
            Some(body) => Value::from(&*body).into(),
            None => Work::Forward(routes.any_node()),
        },
        Script::Flush { is_valid } => {
            if is_valid {
                memory.clear();
            }
            Round::merged(routes, copies(command.request, 0..routes.nodes.len()), true, Merge::First).into()
        }
        Script::Kill => Work::steps(command, async move |command| kill(command, &nodes.routes).await),
    }
}

/// Runs a script on a node, by its digest if that is given. `finish` makes the client's reply.
pub fn run(
    command: Command,
    node: usize,
    nodes: Nodes,
    by_sha: Option<Vec<u8>>,
    with_body: impl FnOnce(Command) -> Vec<u8> + 'static,
    finish: impl FnOnce(Answer) -> Result + 'static,
) -> Work {
    let Some(by_sha) = by_sha else {
        return Round::new(vec![Part::new(node, with_body(command))], |answers| finish(answers[0])).into();
    };
    Work::steps(command, async move |command| {
        let mut reply = nodes.send(node, nodes.db, &by_sha, 0).await;
        if reply.as_ref().is_err_and(|error| error.node_said("NOSCRIPT No matching script")) {
            reply = nodes.send(node, nodes.db, &with_body(command), 0).await;
        }
        finish(reply.as_ref().map(Reply::frame))
    })
}

/// Gives a node that is joining the scripts that the others have.
pub async fn load_on(memory: &ScriptMemory, node: &Rc<NodeLinks>) {
    let Ok(link) = node.link(0, Protocol::Resp2, 0) else { return };
    join_all(memory.bodies().iter().map(|body| exchange(&link, &request(&[b"SCRIPT", b"LOAD", body]), 0))).await;
}

/// Remembers a script at once, for an EVALSHA behind it in a pipeline. If it is new, this returns what finishes the
/// command, and forgets the script again should it not compile.
fn learn(memory: &Arc<ScriptMemory>, body: &[u8], limit: usize) -> Option<impl FnOnce(&[Answer]) -> Result + use<>> {
    let (sha, memory) = (memory.remember(body, limit)?, memory.clone());
    Some(move |answers: &[Answer]| {
        if answers.iter().flatten().any(|reply| REJECTED.iter().any(|start| reply.is_error(start))) {
            memory.forget(&sha);
        }
        let failed = answers.iter().find(|answer| !answer.is_ok_and(|reply| reply.error().is_none()));
        failed.unwrap_or(&answers[0]).map(Value::from).map_err(Error::clone)
    })
}

fn evalsha(command: Command, node: usize, body: Arc<[u8]>, nodes: Nodes, alone: bool) -> Work {
    // A script that can answer NOSCRIPT itself must not be taken for one that did not run.
    let may_retry = alone && memchr::memmem::find(&body, b"NOSCRIPT").is_none();
    let with_body = move |command: Command| {
        let mut bytes = Vec::with_capacity(body.len() + command.request.bytes().len());
        write::array(&mut bytes, command.request.len());
        write::bulk(&mut bytes, if command.spec.name == "evalsha" { b"EVAL" } else { b"EVAL_RO" });
        write::bulk(&mut bytes, &body);
        bytes.extend_from_slice(command.request.wire(2, command.request.len() - 2));
        bytes
    };
    let by_sha = may_retry.then(|| command.request.bytes().to_vec());
    run(command, node, nodes, by_sha, with_body, |answer| answer.map(Value::from).map_err(Error::clone))
}

/// The shared link to a busy node may be the very one that waits for the script, and it takes no new link while
/// one that timed out is alive.
async fn kill(command: Command<'_>, routes: &Routes) -> Result {
    let ask = async |node: usize| Ok(routes.nodes[node].upstream.interrupt(command.request.bytes()).await?);
    let replies = join_all(routes.resolve(Audience::Live).into_iter().map(ask)).await;
    let rank = |reply: &Result<Reply>| reply.as_ref().err().map(|error| error.node_said("NOTBUSY"));
    let best = replies.into_iter().map(crate::backend::success).min_by_key(rank);
    best.map_or(Ok(Value::Null), |reply| reply.map(Value::from))
}
