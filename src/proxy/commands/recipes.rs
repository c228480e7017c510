//! Running the limiter's and the locks' scripts.

use super::blocking::Wait;
use super::scripts;
use crate::command::Recipe;
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::Call;
use crate::recipes;
use crate::resp::{Frame, Reply, Value};

pub fn serve(call: Call, recipe: Recipe) -> Outcome<Action> {
    let script = recipes::prepare(recipe, call.request).map_err(Value::error)?;
    let worker = call.worker().clone();
    let count = move |reply: Frame| {
        worker.counters.outcome(recipes::outcome(recipe, reply));
        reply.into()
    };
    let Some(patience) = script.wait else {
        let by_sha = call.alone.then(|| write(&script, true));
        return Ok(scripts::run(call, call.locate(call.arg(1)), by_sha, move |_| write(&script, false), count));
    };
    Ok(call.blocking(async move |call| {
        let attempt = async |call: Call<'_>, wait: &Wait<'_>| {
            let node = call.locate(call.arg(1));
            let reply = call.send(node, call.db(), &write(&script, false), 0).await?;
            if reply.frame().is_null() {
                return Ok(None);
            }
            if !wait.is_first && call.session.hung_up.get() {
                let mut release = Vec::new();
                script.write_release(&mut release);
                return call.send(node, call.db(), &release, 0).await.map(|_| None);
            }
            Ok(Some(reply.into()))
        };
        let outcome = Wait::begin(call.session, patience).retry(call, Value::Null, attempt).await;
        let reply = Reply::of(&outcome.unwrap_or_else(|error| error), call.protocol());
        Ok(if reply.frame().raw().is_empty() { reply.into() } else { count(reply.frame()) })
    }))
}

/// Whether the command would wait, which it cannot inside MULTI.
pub fn waits(call: Call, recipe: Recipe) -> bool {
    recipe == Recipe::LockAcquire && recipes::prepare(recipe, call.request).is_ok_and(|script| script.wait.is_some())
}

fn write(script: &recipes::Call, by_sha: bool) -> Vec<u8> {
    let mut request = Vec::new();
    script.write(&mut request, by_sha);
    request
}
