//! Running a script on a node: as it is, behind the guard, or under observation.
//!
//! A node can lose its scripts at any time, and a retry after NOSCRIPT would let later commands overtake. So a script
//! goes by its digest only when nothing else of its client is under way, and otherwise by its body.

use std::rc::Rc;
use std::sync::Arc;

use super::store;
use crate::command::{Command, Flags, Serve};
use crate::error::{Error, Result};
use crate::exec::nodes::Nodes;
use crate::exec::round::{Round, answers, send_all};
use crate::exec::settings::Policy;
use crate::exec::waiter::{Answer, Next};
use crate::exec::work::Work;
use crate::plan::Part;
use crate::resp::{Frame, Reply, Value, write};
use crate::script::{Digest, Guard, Params, Scope, Script, Trip};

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
    let then = move |command: Command, answer: Answer| {
        if !is_unknown_script(answer) {
            return Next::Reply(finish(answer));
        }
        let request = with_body(command);
        Next::Steps(Box::pin(async move {
            finish(nodes.send(node, nodes.db, &request, 0).await.as_ref().map(Reply::frame))
        }))
    };
    Work::Attempt(Part::new(node, by_sha), Box::new(then))
}

/// `alone` says that no other command of the client is in flight or waiting behind this one.
pub fn unchanged(
    script: Arc<Script>,
    command: Command,
    node: usize,
    nodes: &Nodes,
    policy: &Policy,
    alone: bool,
) -> Work {
    let room = policy.request_limits.size.saturating_sub(command.request.bytes().len());
    if command.spec.serve != Serve::Evalsha || script.source.body.len() > room {
        return Work::Forward(node);
    }
    let by_sha = (alone && !script.source.says_noscript).then(|| command.request.bytes().to_vec());
    let with_body = move |command: Command| {
        let mut bytes = Vec::with_capacity(script.source.body.len() + command.request.bytes().len());
        write::array(&mut bytes, command.request.len());
        write::bulk(&mut bytes, names(command).0.as_bytes());
        write::bulk(&mut bytes, &script.source.body);
        bytes.extend_from_slice(command.request.wire(2, command.request.len() - 2));
        bytes
    };
    run(command, node, nodes.clone(), by_sha, with_body, |answer| answer.map(Value::from).map_err(Error::clone))
}

/// Runs a script so that `seen` is told its keys, and whether it could have touched any others. `None` if the observer
/// cannot take it.
pub fn observed(
    script: &Script,
    params: Params,
    command: Command,
    node: usize,
    policy: &Policy,
    seen: impl FnOnce(&[&[u8]], bool) + 'static,
) -> Option<Work> {
    let observer = script.observer(&policy.knowledge.table)?;
    let request = Guard::request(names(command).0, &observer.body, params, &Scope::none());
    (request.len() <= policy.request_limits.size).then_some(())?;
    let finish = move |answers: &[Answer]| {
        let reply = answers[0].map_err(Error::clone)?;
        let Some(observation) = Guard::observed(reply) else { return Ok(reworded(&observer, reply)) };
        seen(&observation.keys, observation.is_loose);
        Ok(observation.reply.into())
    };
    Some(Round::new(vec![Part::new(node, request)], finish).into())
}

/// One call behind the guard.
pub struct Guarded {
    pub script: Arc<Script>,
    pub scope: Scope,
    pub node: usize,
    pub nodes: Nodes,
    pub policy: Rc<Policy>,
    /// The ring's fingerprint.
    pub ring: Digest,
}

pub enum Outcome {
    Ended(Result),
    Stopped(Trip),
}

impl Guarded {
    /// One round that keeps its place in a pipeline or a transaction. It is then too late to start again if the guard
    /// trips, since what follows it may have run.
    pub fn round(self, command: Command, params: Params) -> Round {
        let request = self.request(command, params, false);
        Round::new(vec![Part::new(self.node, request)], move |answers| {
            let reply = answers[0].map_err(Error::clone)?;
            let Some(trip) = self.guard().trip(reply) else { return Ok(reworded(self.guard(), reply)) };
            drop(self.note_straying());
            Err(self.stopped(trip))
        })
    }

    /// Its first request, for a client that has no other under way.
    pub fn first_part(&self, command: Command, params: Params) -> Part {
        Part::new(self.node, self.request(command, params, !self.script.source.says_noscript))
    }

    /// `None` if the node has to be sent the body.
    pub fn outcome(&self, answer: Answer) -> Option<Outcome> {
        let reply = match answer {
            _ if is_unknown_script(answer) && !self.script.source.says_noscript => return None,
            Ok(reply) => reply,
            Err(error) => return Some(Outcome::Ended(Err(error.clone()))),
        };
        Some(
            self.guard()
                .trip(reply)
                .map_or_else(|| Outcome::Ended(Ok(reworded(self.guard(), reply))), Outcome::Stopped),
        )
    }

    /// The node is first asked whether the script has strayed through another proxy.
    pub async fn run(&self, command: Command<'_>, params: Params<'_>) -> Result<Outcome> {
        if store::has_strayed(&self.nodes, &self.script, self.ring, self.node).await {
            return Ok(Outcome::Stopped(Trip::Early));
        }
        for by_digest in [!self.script.source.says_noscript, false] {
            let part = Part::new(self.node, self.request(command, params, by_digest));
            if let Some(outcome) = self.outcome(answers(&send_all(&[part], &self.nodes).await?)[0]) {
                return Ok(outcome);
            }
        }
        Err(Error::NoScript)
    }

    fn request(&self, command: Command, params: Params, by_digest: bool) -> Vec<u8> {
        let (guard, (eval, evalsha)) = (self.guard(), names(command));
        let (name, script) = if by_digest { (evalsha, guard.digest.as_bytes()) } else { (eval, &guard.body[..]) };
        Guard::request(name, script, params, &self.scope)
    }

    pub fn stopped(&self, trip: Trip) -> Error {
        Error::ScriptStrayed {
            script: self.script.name().escape_ascii().to_string().into(),
            has_written: trip == Trip::Late,
        }
    }

    fn guard(&self) -> &Guard {
        self.script.guard(&self.policy.knowledge.table)
    }

    pub fn note_straying(&self) -> impl Future<Output = ()> + use<> {
        self.script.note_straying_on(self.ring);
        let script = self.script.name().escape_ascii().to_string();
        tracing::info!(script, "a script left its token, so from now on it runs in the proxy; see PROXY AUDIT");
        store::put_straying(&self.nodes, &self.script, self.ring, self.node)
    }
}

fn is_unknown_script(answer: Answer) -> bool {
    answer.is_ok_and(|reply| reply.is_error("NOSCRIPT No matching script"))
}

/// The commands that run a body and a digest with the same right to write.
fn names(command: Command) -> (&'static str, &'static str) {
    if command.spec.flags.has(Flags::WRITE) { ("EVAL", "EVALSHA") } else { ("EVAL_RO", "EVALSHA_RO") }
}

fn reworded(guard: &Guard, reply: Frame) -> Value {
    reply.error().map_or_else(|| reply.into(), |error| Value::Error(guard.reword(error)))
}
