//! The subcommands of `SCRIPT` and `FUNCTION` that concern the proxy too.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use super::store;
use crate::backend::Upstream;
use crate::command::{Command, Script as Subcommand, Serve};
use crate::error::{Error, Result};
use crate::exec::nodes::Nodes;
use crate::exec::round::{Round, all_succeeded, copies};
use crate::exec::routes::Routes;
use crate::exec::waiter::Answer;
use crate::exec::work::Work;
use crate::plan::{Audience, Merge, Part};
use crate::resp::{Frame, Protocol, Reply, Value};
use crate::script::{Catalogue, Digest, Engine, Kill};

/// How a node's errors start when it could not load a script at all.
const REJECTED: [&str; 6] = [
    "ERR Error compiling",
    "ERR Invalid script shebang",
    "ERR Unexpected engine in",
    "ERR Unexpected flag in",
    "ERR Unknown lua shebang",
    "ERR Could not find scripting engine",
];

/// A script is remembered at once, for an EVALSHA behind it in a pipeline, and forgotten if this is its reply.
pub fn is_rejection(reply: Frame) -> bool {
    REJECTED.iter().any(|start| reply.is_error(start))
}

/// A node that is down gets the script when it needs it.
pub fn load(command: Command, nodes: &Nodes, catalogue: &Arc<Catalogue>, limit: usize) -> Work {
    let (script, catalogue, live) =
        (catalogue.learn(command.arg(2), limit), catalogue.clone(), nodes.routes.resolve(Audience::Live));
    script.begin_storing();
    store::put(nodes, &script, live.clone());
    let finish = move |answers: &[Answer]| {
        if answers.iter().flatten().copied().any(is_rejection) {
            catalogue.forget(&script.source.digest);
        }
        let failed = answers.iter().find(|answer| !answer.is_ok_and(|reply| reply.error().is_none()));
        failed.unwrap_or(&answers[0]).map(Value::from).map_err(Error::clone)
    };
    Round::new(copies(command.request, live), finish).into()
}

/// Whether EVALSHA would find each script. Only a sole node may be sent a digest whose body the proxy lacks.
pub fn exists(command: Command, routes: &Rc<Routes>, catalogue: &Catalogue) -> Work {
    let digests = || command.request.args().skip(2);
    let known =
        Vec::from_iter(digests().map(|digest| Digest::parse(digest).and_then(|it| catalogue.script(&it)).is_some()));
    let stores = routes.resolve(Audience::Live).into_iter().map(|node| Part::new(node, store::exists(digests())));
    let parts = stores.chain(copies(command.request, (routes.nodes.len() == 1).then_some(0))).collect();
    let finish = move |replies: &[Frame], _: &Routes| {
        let mut answers: Vec<_> = replies.iter().map(Frame::items).collect();
        let mut on_any = || answers.iter_mut().filter_map(|node| node.next()?.int()).max() == Some(1);
        Ok(Value::array(known.into_iter().map(|known| on_any() || known)))
    };
    Round::checked(routes, parts, false, finish).into()
}

pub fn show(command: Command, routes: &Routes, catalogue: &Catalogue) -> Work {
    match Digest::parse(command.arg(2)).and_then(|digest| catalogue.script(&digest)) {
        Some(script) => Value::from(&*script.source.body).into(),
        None => Work::Forward(routes.any_node()),
    }
}

pub fn flush(command: Command, nodes: &Nodes, catalogue: &Catalogue, is_valid: bool) -> Work {
    if is_valid {
        catalogue.forget_scripts();
        store::clear(nodes);
    }
    Round::merged(&nodes.routes, copies(command.request, 0..nodes.routes.nodes.len()), true, Merge::First).into()
}

/// An FCALL behind it must not be planned by the old code, so outside a transaction the client's later commands wait.
pub fn change_functions(command: Command, nodes: &Nodes, catalogue: &Arc<Catalogue>, queued: bool) -> Work {
    let (nodes, catalogue, all) = (nodes.clone(), catalogue.clone(), Vec::from_iter(0..nodes.routes.nodes.len()));
    catalogue.functions_changed();
    let routes = nodes.routes.clone();
    let round = Round::new(copies(command.request, all.clone()), move |answers| {
        catalogue.functions_changed();
        Ok(all_succeeded(&routes, &all, answers, true)?[0].into())
    });
    if queued { round.into() } else { Work::steps(command, async move |_| round.run(&nodes).await) }
}

/// The shared link to a busy node may be the very one that waits for the script, so this opens others.
pub async fn kill(command: Command<'_>, routes: &Routes, engine: &Engine) -> Result {
    let ask = async |node: &Upstream| node.interrupt(command.request.bytes()).await.ok();
    let on_nodes = join_all(routes.resolve(Audience::Live).into_iter().map(|node| ask(&routes.nodes[node].upstream)));
    let (on_nodes, here) =
        tokio::join!(on_nodes, engine.kill(command.spec.serve == Serve::Script(Subcommand::FunctionKill)));
    let here = match here {
        Kill::Killed => Value::OK,
        Kill::Unkillable => {
            Value::error("UNKILLABLE The script has written, so it runs until it ends or reaches a limit.")
        }
        Kill::NotBusy => Value::error("NOTBUSY No scripts in execution right now."),
    };
    let rank = |reply: &Reply| (reply.frame().error().is_some(), reply.frame().is_error("NOTBUSY"));
    Ok(on_nodes.into_iter().flatten().chain([here.into_reply(Protocol::Resp2)]).min_by_key(rank).into())
}
