//! A script that runs in the proxy, as one item of a transaction's program.

use std::rc::Rc;
use std::sync::Arc;

use super::calls::Calls;
use super::journal::{Journal, Past};
use crate::command::{Command, Flags};
use crate::error::{Error, Result};
use crate::exec::audit::Auditor;
use crate::exec::cluster::Txn;
use crate::exec::footprint;
use crate::exec::hot::Admitted;
use crate::exec::monitor::Monitors;
use crate::exec::pending::Books;
use crate::exec::routes::Routes;
use crate::exec::settings::Policy;
use crate::plan::holders;
use crate::plan::scripts::{Call, Way};
use crate::pubsub::Census;
use crate::resp::requests::request;
use crate::resp::{Frame, OwnedRequest, Protocol, Reply};
use crate::script::{self, Dialect, Digest, Engine, Extent, Invocation, Script, ScriptFlags};
use crate::session::Client;
use crate::tracking::Tracker;
use crate::txn::{MAX_TARGETS, Target};

pub struct InProxy {
    invocation: Invocation,
    flags: Option<ScriptFlags>,
    db: u32,
    pub writes: bool,
    engine: Arc<Engine>,
    policy: Rc<Policy>,
    /// What it did before it was cut short, if recovery is running it.
    pub past: Past,
    witnesses: Option<Witnesses>,
}

/// Those that are told of each key that a client's script touches.
pub struct Witnesses {
    pub client: Rc<Client>,
    pub books: Rc<Books>,
    pub tracker: Rc<Tracker>,
    pub auditor: Rc<Auditor>,
    pub census: Arc<Census>,
    pub monitors: Rc<Monitors>,
    pub probation: Option<Probation>,
}

/// A script that will run behind the guard, if it is seen to keep to the token of `key` on this ring.
pub struct Probation {
    pub script: Arc<Script>,
    pub key: Vec<u8>,
    pub ring: Digest,
}

impl InProxy {
    pub fn new(call: &Call, command: Command, engine: Arc<Engine>, policy: Rc<Policy>, witnesses: Witnesses) -> Self {
        let (script, facts) = (&call.script, &policy.knowledge.facts);
        // The body is kept apart, so the request need only name it.
        let arguments = [command.arg(0), script.name()].into_iter().chain(command.request.args().skip(2));
        let invocation = Invocation {
            body: script.source.body.clone(),
            digest: script.source.digest,
            request: OwnedRequest::new(arguments),
            is_function: script.function.is_some(),
            protocol: witnesses.client.session.borrow().protocol,
            dialect: Dialect::new(&facts.server, &facts.version),
            seed: fastrand::u64(..),
        };
        let flags = script.flags.clone().ok().flatten();
        let writes = command.spec.flags.has(Flags::WRITE)
            && !flags.is_some_and(ScriptFlags::no_writes)
            && script.footprint(&policy.knowledge.table).writes;
        Self {
            invocation,
            flags,
            db: command.db,
            writes,
            engine,
            policy,
            past: Past::default(),
            witnesses: Some(witnesses),
        }
    }

    /// What the call must have to itself.
    pub fn targets(&self, call: &Call, routes: &Routes) -> Vec<Target> {
        let (db, footprint) = (self.db, call.script.footprint(&self.policy.knowledge.table));
        let of_key = |key: &Vec<u8>| footprint::of_key(routes, db, key, routes.ring().locate(db, key), self.writes);
        match &call.extent {
            // A script that only publishes still needs a node.
            Some(Extent::Keys(keys)) if keys.is_empty() => {
                vec![Target::key(routes.nodes[routes.any_node()].id, 0, b"", b"", false)]
            }
            Some(Extent::Keys(keys)) if call.way == Way::Transaction && keys.len() <= MAX_TARGETS => {
                keys.iter().map(of_key).collect()
            }
            _ if footprint.leaves_database || footprint.commands.is_none() => {
                routes.nodes.iter().map(|node| Target::node(node.id)).collect()
            }
            _ => holders(&routes.topology, db)
                .map(|node| Target::database(routes.nodes[node].id, db, self.writes))
                .collect(),
        }
    }

    /// `item` is its index in the program.
    pub async fn run(&self, txn: &Txn<'_>, item: usize) -> Result<Reply> {
        txn.seal().await?;
        let (table, journal) = (&self.policy.knowledge.table, self.writes.then(|| Journal::new(item, &self.past)));
        let mut calls = Calls::new(txn, &self.policy, self.db, self.past.clone(), journal);
        calls.census = self.witnesses.as_ref().map(|witnesses| &witnesses.census);
        let call = async |spec, request: OwnedRequest, protocol| {
            let command = Command { spec, request: request.view(), db: calls.db };
            let may_force = script::takes_no_memory(spec) || self.flags.is_some_and(ScriptFlags::allow_oom);
            let reply = calls.call(command, protocol, may_force);
            match &self.witnesses {
                Some(witnesses) => witnesses.attend(command, self.invocation.request.view().arg(1), txn, reply).await,
                None => reply.await,
            }
        };
        let reply = self.engine.run(self.invocation.clone(), self.flags, table, call).await?;
        if calls.has_caught_up() { Ok(reply) } else { Err(Error::ScriptDiverged) }
    }

    /// As an item of a stored program.
    pub fn encode(&self) -> Vec<u8> {
        let Invocation { body, request: call, is_function, protocol, dialect, seed, .. } = &self.invocation;
        let numbers =
            [self.db.into(), u64::from(*is_function), protocol.number() as u64, *seed].map(|it| it.to_string());
        let (shebang, (server, version)) =
            (self.flags.map(ScriptFlags::shebang).unwrap_or_default() + "\n", dialect.names());
        let texts =
            [b"script", &**body, call.view().bytes(), shebang.as_bytes(), server.as_bytes(), version.as_bytes()];
        request(&Vec::from_iter(texts.into_iter().chain(numbers.iter().map(String::as_bytes))))
    }

    pub fn decode(item: Frame, engine: Arc<Engine>, policy: Rc<Policy>) -> Option<Self> {
        let fields = item.items().map(|field| field.bytes()).collect::<Option<Vec<_>>>()?;
        let [_, body, call, shebang, server, version, db, is_function, protocol, seed] = fields[..] else {
            return None;
        };
        let (text, number) =
            (|field| str::from_utf8(field).ok(), |field| str::from_utf8(field).ok()?.parse::<u64>().ok());
        let invocation = Invocation {
            body: body.into(),
            digest: Digest::of(body),
            request: OwnedRequest::new(Frame::new(call).items().filter_map(|argument| argument.bytes())),
            is_function: number(is_function)? == 1,
            protocol: if number(protocol)? == 3 { Protocol::Resp3 } else { Protocol::Resp2 },
            dialect: Dialect::new(text(server)?, text(version)?),
            seed: number(seed)?,
        };
        let (flags, db) = (ScriptFlags::of_script(shebang).ok()?, number(db)?.try_into().ok()?);
        Some(Self { invocation, flags, db, writes: true, engine, policy, past: Past::default(), witnesses: None })
    }
}

impl Witnesses {
    /// A clamp refuses a script only until it has written.
    async fn attend(
        &self,
        command: Command<'_>,
        script: &[u8],
        txn: &Txn<'_>,
        reply: impl Future<Output = Result<Reply>>,
    ) -> Result<Reply> {
        let (nodes, admission) = (&txn.cluster.nodes, &self.books.admission);
        self.auditor.observe_script(script, nodes.db, command.keys(), false);
        self.tracker.note_read(&self.client, command);
        self.monitors.show_call(command);
        if let Some(Probation { script, key, ring }) = &self.probation {
            let token = |key| nodes.routes.ring().token(nodes.db, key);
            if command.db != nodes.db || command.keys().any(|touched| token(touched) != token(key)) {
                script.note_straying_on(*ring);
            }
        }
        let may_refuse = !txn.is_committed();
        let admitted =
            admission.admit_call(&self.client, command, nodes.routes.ring(), &self.books.clock, may_refuse)?;
        // The transaction may drop this future when it lets go, and what was admitted must be finished even then.
        let mut unfinished = Unfinished { books: &self.books, admitted: Some(admitted) };
        let reply = reply.await?;
        unfinished.finish(Some((if command.spec.sole_key { command.request.bytes().len() } else { 0 }, reply.frame())));
        Ok(reply)
    }
}

struct Unfinished<'a> {
    books: &'a Books,
    admitted: Option<Admitted>,
}

impl Unfinished<'_> {
    fn finish(&mut self, traffic: Option<(usize, Frame)>) {
        self.admitted.take().into_iter().for_each(|mut admitted| self.books.admission.finished(&mut admitted, traffic));
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.finish(None);
    }
}
