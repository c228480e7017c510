//! Scripts and functions.
//!
//! A node can lose its scripts at any time, and a retry after NOSCRIPT would let later commands overtake. So a script
//! that the proxy knows goes by its digest only when nothing else of its client is under way, and otherwise by its body.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::RwLock;

use super::placing;
use crate::command::Script;
use crate::proxy::action::{Action, Outcome, Part, Plan};
use crate::proxy::call::{Call, request};
use crate::proxy::routes::Links;
use crate::proxy::waiter::exchange;
use crate::proxy::worker::Worker;
use crate::resp::{Frame, Protocol, Value, write};

type Sha = [u8; 40];

/// What a remembered script costs besides its body.
const OVERHEAD: usize = 160;

/// The bodies of the scripts that clients have sent. When it is full, the oldest go.
#[derive(Default)]
pub struct Memory(RwLock<Bodies>);

#[derive(Default)]
struct Bodies {
    by_sha: HashMap<Sha, Arc<[u8]>>,
    order: VecDeque<Sha>,
    size: usize,
}

impl Memory {
    fn get(&self, sha: &[u8]) -> Option<Arc<[u8]>> {
        let mut sha = Sha::try_from(sha).ok()?;
        sha.make_ascii_lowercase();
        self.0.read().by_sha.get(&sha).cloned()
    }

    /// Returns the digest if the script is new.
    fn remember(&self, body: &[u8], limit: usize) -> Option<Sha> {
        let sha = Sha::try_from(sha1_smol::Sha1::from(body).digest().to_string().as_bytes()).ok()?;
        if body.len() + OVERHEAD > limit || self.0.read().by_sha.contains_key(&sha) {
            return None;
        }
        let mut bodies = self.0.write();
        if bodies.by_sha.insert(sha, body.into()).is_none() {
            bodies.order.push_back(sha);
            bodies.size += body.len() + OVERHEAD;
        }
        while bodies.size > limit {
            let oldest = bodies.order.pop_front()?;
            bodies.size -= bodies.by_sha.remove(&oldest).map_or(0, |body| body.len() + OVERHEAD);
        }
        Some(sha)
    }

    fn forget(&self, sha: &Sha) {
        let mut bodies = self.0.write();
        if let Some(body) = bodies.by_sha.remove(sha) {
            bodies.size -= body.len() + OVERHEAD;
            if let Some(index) = bodies.order.iter().rposition(|known| known == sha) {
                bodies.order.remove(index);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.read().by_sha.len()
    }
}

fn memory<'a>(call: Call<'a>) -> &'a Memory {
    &call.worker().proxy.registries.scripts
}

/// The node that runs a script or a function.
pub fn node(call: Call) -> Outcome<usize> {
    if call.keys().len() == 0 { Ok(call.routes.holders(call.db()).start) } else { placing::one_node(call) }
}

pub fn eval(call: Call) -> Outcome<Action> {
    let node = node(call)?;
    Ok(match learn(call, call.arg(1)) {
        None => Action::Forward(node),
        Some(check) => Plan::lenient(Plan::copies(call, [node]), check).into(),
    })
}

/// Remembers a script at once, for an EVALSHA behind it in a pipeline. If it is new, this returns the merge that
/// forgets it again should it not compile.
fn learn(call: Call, body: &[u8]) -> Option<impl FnOnce(&[Frame]) -> Value + use<>> {
    let sha = memory(call).remember(body, call.worker().settings().config.limits.script_memory)?;
    let worker = call.worker().clone();
    Some(move |replies: &[Frame]| {
        let rejected = [
            "ERR Error compiling",
            "ERR Invalid script shebang",
            "ERR Unexpected engine in",
            "ERR Unexpected flag in",
            "ERR Unknown lua shebang",
            "ERR Could not find scripting engine",
        ];
        if replies.iter().any(|reply| rejected.iter().any(|start| reply.is_error(start))) {
            worker.proxy.registries.scripts.forget(&sha);
        }
        replies.iter().copied().find(|reply| reply.error().is_some()).or(replies.first().copied()).into()
    })
}

pub fn evalsha(call: Call) -> Outcome<Action> {
    let node = node(call)?;
    let room = call.worker().settings().request_limits.size.saturating_sub(call.request.bytes().len());
    let Some(body) = memory(call).get(call.arg(1)).filter(|body| body.len() <= room) else {
        return Ok(Action::Forward(node));
    };
    // A script that can answer NOSCRIPT itself must not be taken for one that did not run.
    let may_retry = memchr::memmem::find(&body, b"NOSCRIPT").is_none();
    let with_body = move |call: Call| {
        let mut bytes = Vec::with_capacity(body.len() + call.request.bytes().len());
        write::array(&mut bytes, call.request.len());
        write::bulk(&mut bytes, if call.spec.name == "evalsha" { b"EVAL" } else { b"EVAL_RO" });
        write::bulk(&mut bytes, &body);
        bytes.extend_from_slice(call.request.wire(2, call.request.len() - 2));
        bytes
    };
    Ok(run(call, node, may_retry.then(|| call.request.bytes().to_vec()), with_body, |reply| reply.into()))
}

/// Runs a script on a node, by its digest if that is given and safe. `finish` makes the client's reply.
pub fn run(
    call: Call,
    node: usize,
    by_sha: Option<Vec<u8>>,
    with_body: impl FnOnce(Call) -> Vec<u8> + 'static,
    finish: impl FnOnce(Frame) -> Value + 'static,
) -> Action {
    match by_sha.filter(|_| call.alone) {
        Some(by_sha) => call.in_steps(async move |call| {
            let send = |request: &[u8]| call.link(node).map(|link| exchange(call.worker(), &link, request, 0));
            let mut reply = send(&by_sha)?.await;
            if reply.frame().is_error("NOSCRIPT No matching script") {
                reply = send(&with_body(call))?.await;
            }
            Ok(finish(reply.frame()))
        }),
        None => Plan::lenient(vec![Part::new(node, with_body(call))], |replies| finish(replies[0])).into(),
    }
}

pub fn manage(call: Call, command: Script) -> Outcome<Action> {
    let all = 0..call.routes.nodes.len();
    // A node that is down gets a script when it needs it.
    let live = || Plan::copies(call, call.routes.live());
    let plan = match command {
        Script::Load => match learn(call, call.arg(2)) {
            Some(check) => Plan::lenient(live(), check),
            None => Plan::checked(call, live(), false, |replies| replies[0].into()),
        },
        Script::Exists => {
            let known: Vec<_> = call.request.args().skip(2).map(|sha| memory(call).get(sha).is_some()).collect();
            Plan::checked(call, live(), false, move |replies| {
                let mut answers: Vec<_> = replies.iter().map(Frame::items).collect();
                let mut on_all = || answers.iter_mut().filter_map(|node| node.next()?.int()).min() == Some(1);
                Value::array(known.into_iter().map(|known| on_all() || known))
            })
        }
        Script::Show => match memory(call).get(call.arg(2)) {
            Some(body) => return Ok(Value::from(&*body).into()),
            None => return Ok(Action::Forward(call.routes.any_node())),
        },
        Script::Flush => {
            if call.request.len() == 2
                || (call.request.len() == 3 && ["SYNC", "ASYNC"].iter().any(|mode| call.request.is(2, mode)))
            {
                *memory(call).0.write() = Bodies::default();
            }
            Plan::new(call, Plan::copies(call, all), |replies| replies[0].into())
        }
        Script::FunctionChange => Plan::new(call, Plan::copies(call, all), |replies| replies[0].into()),
        Script::Kill | Script::FunctionKill if call.queued => Plan::checked(call, live(), false, |_| Value::OK),
        Script::Kill | Script::FunctionKill => return Ok(call.in_steps(kill)),
    };
    Ok(plan.into())
}

/// The shared link to a busy node may be the very one that waits for the script, so this borrows others.
async fn kill(call: Call<'_>) -> Outcome {
    let worker = call.worker();
    let borrow = |node: usize| call.routes.nodes[node].borrow_link(worker, Protocol::Resp2, 0);
    let loans = call.routes.live().map(borrow).collect::<Outcome<Vec<_>>>()?;
    let replies = join_all(loans.iter().map(|loan| exchange(worker, &loan.link, call.request.bytes(), 0))).await;
    loans.into_iter().for_each(|loan| loan.give_back());
    let mut replies: Vec<_> = replies.iter().map(|reply| reply.frame()).collect();
    replies.sort_by_key(|reply| (reply.error().is_some(), reply.is_error("NOTBUSY")));
    Ok(replies.first().copied().into())
}

/// Gives a node that is joining the scripts that the others have.
pub async fn load_on(worker: &Rc<Worker>, node: &Rc<Links>) {
    let bodies: Vec<_> = worker.proxy.registries.scripts.0.read().by_sha.values().cloned().collect();
    let Ok(link) = node.shared(worker, Protocol::Resp2, 0) else { return };
    join_all(bodies.iter().map(|body| exchange(worker, &link, &request(&[b"SCRIPT", b"LOAD", body]), 0))).await;
}
