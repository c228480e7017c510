//! The calls of a script that runs in the proxy. Each is routed like a client's command, under the script's marks.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::journal::{self, Journal, LastWrite, Past, Recalled};
use crate::command::{Command, Connection, PubSub, Serve};
use crate::error::{Error, Limit, Result};
use crate::exec::across::{self, Staged, Tape, first_error};
use crate::exec::cluster::Txn;
use crate::exec::nodes::Nodes;
use crate::exec::round::{Round, copies};
use crate::exec::scan;
use crate::exec::send::{Send, Steps};
use crate::exec::settings::Policy;
use crate::exec::work::Work;
use crate::own_keys;
use crate::plan::{self, Merge, Part, Plan};
use crate::pubsub::Census;
use crate::resp::{Protocol, Reply, Value};
use crate::session::{Session, SubscriptionKind as Kind};
use crate::txn::{Keep, NodeId};

/// The replies that a script may have been given since its last write, if it writes again.
const MAX_UNNOTED: usize = 256 << 20;

pub struct Calls<'a> {
    txn: &'a Txn<'a>,
    policy: &'a Policy,
    /// As the script's `SELECT` leaves it.
    pub db: u32,
    /// Turns a node's count of the links that got a message into one of clients.
    pub census: Option<&'a Arc<Census>>,
    past: Past,
    /// `None` for a script that cannot write, or that has been told too much to.
    journal: Option<Journal>,
    kept_fields: HashMap<NodeId, Vec<u8>>,
}

impl<'a> Calls<'a> {
    pub fn new(txn: &'a Txn<'a>, policy: &'a Policy, db: u32, past: Past, journal: Option<Journal>) -> Self {
        Self { txn, policy, db, census: None, past, journal, kept_fields: HashMap::new() }
    }

    /// Whether the script has made every call that it made before it was cut short.
    pub fn has_caught_up(&self) -> bool {
        self.past.is_over()
    }

    /// An error ends the transaction, and a command's own is a reply. `may_force` lets a first write into a full node.
    pub async fn call(&mut self, command: Command<'_>, protocol: Protocol, may_force: bool) -> Result<Reply> {
        if command.spec.serve == Serve::Connection(Connection::Select) {
            let db = self.policy.atomic_rules(&self.nodes().routes.topology).database(command, 1);
            let reply = db.map(|db| self.db = db).map_or_else(|error| Error::from(error).into(), |()| Value::OK);
            return Ok(reply.into_reply(protocol));
        }
        let digest = journal::digest(command.request);
        let last_write = match self.past.recall(digest) {
            Some(Recalled::Reply(reply)) => return Ok(reply),
            Some(Recalled::Different) => return Err(Error::ScriptDiverged),
            Some(Recalled::LastWrite(write)) => Some(write),
            None => None,
        };
        let tape = last_write.as_ref().map_or_else(Tape::default, |write| write.tape.clone());
        let clients = self.txn.cluster.protocol.replace(protocol);
        let result = match (self.stage(command, &tape).await, last_write) {
            (Ok(staged), Some(write)) => self.finish_again(staged, &write),
            (Ok(staged), None) if staged.sends.iter().any(|send| send.writes) => {
                self.write(Staged { may_force, ..staged }, digest, &tape, protocol).await
            }
            (Ok(staged), None) => self.read(staged, command).await,
            (Err(error), _) => Err(error),
        };
        self.txn.cluster.protocol.set(clients);
        let reply = match result {
            Err(error) if self.txn.has_failed() || error == Error::ScriptDiverged => return Err(error),
            result => result.unwrap_or_else(Value::from).into_reply(protocol),
        };
        self.journal.iter_mut().for_each(|journal| journal.add(digest, &reply));
        self.journal.take_if(|journal| journal.size() > MAX_UNNOTED.min(self.policy.bounds.bulk / 2));
        Ok(reply)
    }

    fn nodes(&self) -> &'a Nodes {
        &self.txn.cluster.nodes
    }

    async fn stage(&self, command: Command<'_>, tape: &Tape) -> Result<Staged> {
        let (routes, limits) = (&self.nodes().routes, self.policy.bounds);
        if command.keys().any(own_keys::contains) {
            return Err(Error::OwnName);
        }
        let sends = |parts: Vec<Part>| {
            Vec::from_iter(parts.into_iter().map(|part| Send::of(command, routes.nodes[part.node].id, part.requests)))
        };
        let merged = |parts, merge: Merge| {
            let routes = routes.clone();
            Staged::new(sends(parts), move |replies| {
                first_error(replies).map_or_else(|| merge.apply(replies, routes.ring()), Err)
            })
        };
        // What has no keys gets the answer that it would get in a script on a node.
        let at_home =
            || Staged::replying_as(vec![Send::of(command, self.txn.first_node(), command.request.bytes().into())], 0);
        if let (Serve::PubSub(which @ (PubSub::Publish | PubSub::Spublish)), Some(census)) =
            (command.spec.serve, self.census)
        {
            let (kind, channel) =
                (if which == PubSub::Publish { Kind::Channel } else { Kind::Shard }, command.arg(1).to_vec());
            let (census, before) = (census.clone(), census.audience(kind, &channel));
            return Ok(Staged::new(at_home().sends, move |replies| match replies[0].int() {
                Some(heard) => Ok(census.receivers(kind, &channel, before, heard).into()),
                None => Ok(replies[0].into()),
            }));
        }
        if command.keys().len() == 0 && !matches!(command.spec.serve, Serve::Keyspace(_) | Serve::NodeWide) {
            return Ok(at_home());
        }
        Ok(match plan::plan_queued(command, &Session::default(), &self.policy.atomic_rules(&routes.topology))? {
            Plan::Forward(node) => Staged::replying_as(sends(copies(command.request, [node])), 0),
            Plan::Scatter { parts, merge } => merged(parts, merge),
            Plan::Broadcast { to, merge } => merged(copies(command.request, routes.resolve(to)), merge),
            Plan::Across(how) => across::stage(&how, command, self.txn, limits, Some(tape)).await?,
            Plan::Scan(cursor) => match scan::start(cursor, command, self.nodes().clone(), true) {
                Work::Round(Round { parts, finish }) => {
                    Staged::new(sends(parts), |replies| finish(&Vec::from_iter(replies.iter().copied().map(Ok))))
                }
                _ => return Err(Error::OddReply("SCAN")),
            },
            Plan::Reply(value) => Staged::done(value),
            _ => at_home(),
        })
    }

    async fn read(&self, staged: Staged, command: Command<'_>) -> Result {
        // Scratch keys, and a read that could block, need a node's own transaction.
        if matches!(command.spec.serve, Serve::Gather | Serve::Sort | Serve::Xread) {
            return across::commit(self.txn, staged, self.policy.bounds).await;
        }
        let replies =
            try_join_all(staged.sends.into_iter().map(|send| self.txn.read(send.node, send.db, send.request))).await?;
        (staged.finish)(&Vec::from_iter(replies.iter().map(Reply::frame)))
    }

    async fn write(&mut self, staged: Staged, digest: u64, tape: &Tape, protocol: Protocol) -> Result {
        let mut steps = Steps::new(self.nodes().db);
        steps.add(&staged.sends);
        let (mut step, indexes) = steps.finish(self.policy.bounds)?;
        for part in step.parts.iter_mut().filter(|part| part.writes) {
            let field = self.kept_fields.entry(part.node);
            let field = field.or_insert_with(|| self.txn.note_field(part.node, &journal::kept_by(part.node))).clone();
            part.keep = Some(Keep { field, protocol });
        }
        let (progress, note) = self.journal.as_mut().ok_or(Limit::ScriptReplies)?.note(digest, tape);
        (step.progress, step.note, step.may_force) = (progress, Some(note), staged.may_force);
        // A command that the node refuses is the script's to deal with.
        step.skip_rehearsal = true;
        let replies = self.txn.write(step).await?;
        let unwrapped =
            |reply: &Reply| reply.frame().bytes().map_or_else(|| reply.clone(), |kept| Reply::new(kept.into()));
        (staged.finish)(&indexes.frames(&Vec::from_iter(replies.iter().map(unwrapped)))?)
    }

    /// Makes the reply to a write that was applied before the script was cut short.
    fn finish_again(&self, staged: Staged, write: &LastWrite) -> Result {
        let mut steps = Steps::new(self.nodes().db);
        steps.add(&staged.sends);
        let (step, indexes) = steps.finish(self.policy.bounds)?;
        let replies = step.parts.iter().map(|part| write.kept.get(&journal::kept_by(part.node)).cloned());
        let replies = replies.collect::<Option<Vec<_>>>().ok_or(Error::ScriptDiverged)?;
        (staged.finish)(&indexes.frames(&replies).map_err(|_| Error::ScriptDiverged)?)
    }
}
