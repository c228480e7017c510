//! Scripts and functions, each in the way that its plan chose.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Executor, Turn};
use crate::command::{self, Command, OwnedCommand, Serve};
use crate::error::{Error, Result};
use crate::exec::cluster::{Placing, Txn};
use crate::exec::footprint;
use crate::exec::nodes::Nodes;
use crate::exec::program::{self, Item};
use crate::exec::round::{Round, copies};
use crate::exec::routes::Routes;
use crate::exec::scripts::on_node::{self, Guarded, Outcome};
use crate::exec::scripts::{InProxy, Probation, ScriptTurn, Witnesses, lookup, store, upkeep};
use crate::exec::waiter::{Answer, Next};
use crate::exec::work::{Work, with_own_copy};
use crate::plan::scripts::{Call, Request, Way};
use crate::plan::{Plan, Spread};
use crate::resp::{Frame, Value};
use crate::script::{self, Extent, Params, Trip};
use crate::session::{Client, Pause};

impl Executor {
    /// Whether the scripts that a command calls can be planned now. If not, the nodes are asked for them, once, and the
    /// client is woken afterwards.
    pub fn has_scripts_for(&self, command: Command, client: &Rc<Client>, routes: &Rc<Routes>) -> bool {
        if client.has_looked_up.take() {
            return true;
        }
        let (catalogue, limit) = (&self.shared.scripts, self.policy().settings.limits.script_memory);
        let mut wanted = Vec::new();
        for each in client.session.borrow().expand(command) {
            // An EVALSHA may name what comes before it in its transaction.
            match each.spec.serve {
                Serve::Eval if command.is_exec() => drop(catalogue.learn(each.arg(1), limit)),
                Serve::Script(command::Script::Load) => drop(catalogue.learn(each.arg(2), limit)),
                _ => wanted.extend(lookup::wanted(each, catalogue, || self.books.clock.instant())),
            }
        }
        if wanted.is_empty() {
            return true;
        }
        wanted.sort_unstable();
        wanted.dedup();
        let (catalogue, pause) = (catalogue.clone(), Pause::new(client));
        let nodes = Nodes { writes: false, ..Nodes::new(routes.clone(), client, command) };
        tokio::task::spawn_local(async move {
            for wanted in wanted {
                lookup::fetch(wanted, &nodes, &catalogue, limit).await;
            }
            nodes.client.has_looked_up.set(true);
            drop(pause);
        });
        false
    }

    /// Whether the plan has a script that must not run until the strays of release 0.1 are back with their owners.
    pub fn awaits_repair(&self, plan: &Plan, command: Command, client: &Client, routes: &Routes) -> bool {
        if !self.shared.needs_repair() {
            return false;
        }
        let (policy, session) = (self.policy(), client.session.borrow());
        let queued = |index: usize| session.queue.as_ref().map_or(command, |queue| queue.commands[index].view());
        plan.calls().any(|(index, call)| call.may_have_strayed(queued(index), &policy.rules(&routes.topology)))
    }

    pub(super) fn script(
        self: &Rc<Self>,
        request: Request,
        command: Command,
        nodes: &Nodes,
        turn: Turn,
    ) -> Result<Work> {
        let (catalogue, routes) = (&self.shared.scripts, &nodes.routes);
        Ok(match request {
            Request::Call(call) => return self.call(*call, command, nodes, turn),
            Request::Missing => {
                nodes.link(routes.any_node(), nodes.db)?;
                return Err(if command.spec.serve == Serve::Fcall { Error::NoFunction } else { Error::NoScript });
            }
            Request::Load => upkeep::load(command, nodes, catalogue, self.policy().settings.limits.script_memory),
            Request::Exists => upkeep::exists(command, routes, catalogue),
            Request::Show => upkeep::show(command, routes, catalogue),
            Request::Flush { is_valid } => upkeep::flush(command, nodes, catalogue, is_valid),
            Request::ChangeFunctions => {
                upkeep::change_functions(command, nodes, catalogue, turn == Turn::InTransaction)
            }
            Request::Kill => {
                let (routes, engine) = (routes.clone(), self.shared.engine.clone());
                Work::steps(command, async move |command| upkeep::kill(command, &routes, &engine).await)
            }
        })
    }

    /// For a script that is one item of a transaction.
    pub(super) fn queued_in_proxy(&self, call: &Call, command: Command, nodes: &Nodes) -> InProxy {
        self.note_call(call, command, nodes);
        self.in_proxy(call, command, nodes)
    }

    fn call(self: &Rc<Self>, call: Call, command: Command, nodes: &Nodes, turn: Turn) -> Result<Work> {
        let is_new = self.note_call(&call, command, nodes);
        match call.way {
            Way::Direct => Ok(self.direct(call, command, nodes, turn, is_new)),
            Way::Guarded => self.guarded(call, command, nodes, turn),
            Way::Transaction => {
                let (this, command, nodes, placing) =
                    (self.clone(), command.to_owned(), nodes.clone(), Placing::default());
                let own_placing = placing.clone();
                let run = async move { this.run_in_proxy(&call, command.view(), &nodes, &own_placing, None).await };
                Ok(Work::Transaction(Box::pin(run), placing))
            }
            // While it waits for its turn it is not in flight, or a resize's hold would have to outlast the whole line.
            Way::Database => {
                let (this, nodes) = (self.clone(), nodes.clone());
                Ok(Work::block(command, async move |command| {
                    let turn = this.shared.turns.take(command.db).await;
                    let _pass = this.books.gate.pass().await;
                    if this.books.gate.is_undecided() {
                        return Err(Error::CutOverUndecided);
                    }
                    let nodes = Nodes { routes: this.router.routes(), ..nodes };
                    this.run_in_proxy(&call, command, &nodes, &Placing::default(), Some(turn)).await
                }))
            }
        }
    }

    /// Counts the call, and has its node keep a script that is new. Returns whether it is.
    fn note_call(&self, call: &Call, command: Command, nodes: &Nodes) -> bool {
        self.books.counters.script(call.way);
        self.audit_call(call, command, &nodes.routes);
        let is_new = call.script.begin_storing();
        if is_new {
            store::put(nodes, &call.script, [call.node]);
        }
        is_new
    }

    fn audit_call(&self, call: &Call, command: Command, routes: &Routes) {
        let (name, db, ring, policy) = (call.script.name(), command.db, routes.ring(), self.policy());
        let record = |way| self.auditor.record_script(command.spec.name, name, db, way, call.way.is_in_proxy());
        match (&call.extent, Params::of(command.request)) {
            (Some(Extent::Keys(keys)), _) => {
                let keys = || keys.iter().map(Vec::as_slice);
                if Spread::of(ring, keys().map(|key| (db, key))).has_several_tokens() {
                    record(Way::Transaction);
                    self.auditor.observe_script(name, db, keys(), false);
                }
            }
            (Some(Extent::Token { key, .. }), _) => {
                record(Way::Guarded);
                self.auditor.observe_script(name, db, [key.as_slice()], false);
            }
            (Some(Extent::Database), Some(params)) => {
                record(Way::Database);
                let (table, mut has_signs) = (&policy.knowledge.table, false);
                script::signs(
                    &call.script,
                    params,
                    table,
                    |key| ring.token(db, key) != key,
                    |key| {
                        has_signs = true;
                        self.auditor.observe_script(name, db, [key], false);
                    },
                );
                self.auditor.observe_script(name, db, [], !(has_signs && call.script.footprint(table).guardable));
            }
            _ => {}
        }
    }

    fn direct(&self, call: Call, command: Command, nodes: &Nodes, turn: Turn, is_new: bool) -> Work {
        let has_unknown_keys = matches!(call.extent, Some(Extent::Token { .. } | Extent::Database));
        let is_watched = has_unknown_keys && call.script.is_due_for_watching(self.books.clock.instant());
        let work = is_watched.then(|| self.observed(&call, command, nodes)).flatten().unwrap_or_else(|| {
            on_node::unchanged(call.script.clone(), command, call.node, nodes, &self.policy(), turn == Turn::Alone)
        });
        let Round { parts, finish } = match work {
            Work::Round(round) if is_new => round,
            Work::Forward(node) if is_new => {
                Round::new(copies(command.request, [node]), |answers| answers[0].map(Value::from).map_err(Error::clone))
            }
            work => return work,
        };
        let catalogue = self.shared.scripts.clone();
        let finish = move |answers: &[Answer]| {
            if answers[0].is_ok_and(upkeep::is_rejection) {
                catalogue.forget(&call.script.source.digest);
            }
            finish(answers)
        };
        Round::new(parts, finish).into()
    }

    /// On a sole node, so that what a script will need is known before the fleet grows.
    fn observed(&self, call: &Call, command: Command, nodes: &Nodes) -> Option<Work> {
        let (script, auditor, nodes, node) = (call.script.clone(), self.auditor.clone(), nodes.clone(), call.node);
        let sign = if let Some(Extent::Token { key, .. }) = &call.extent { Some(key.clone()) } else { None };
        let fingerprint = self.shared.scripts.scopes(nodes.routes.topology.settings()).fingerprint;
        let seen = move |keys: &[&[u8]], is_loose| {
            auditor.observe_script(script.name(), nodes.db, keys.iter().copied(), is_loose);
            let token = |key| nodes.routes.ring().token(nodes.db, key);
            if sign.as_ref().is_some_and(|sign| is_loose || keys.iter().any(|key| token(key) != token(sign))) {
                script.note_straying_on(fingerprint);
                drop(store::put_straying(&nodes, &script, fingerprint, node));
            }
        };
        on_node::observed(&call.script, Params::of(command.request)?, command, node, &self.policy(), seen)
    }

    fn guarded(self: &Rc<Self>, mut call: Call, command: Command, nodes: &Nodes, turn: Turn) -> Result<Work> {
        let Some(Extent::Token { key, scope }) = call.extent.replace(Extent::Database) else {
            return Err(Error::NoScript);
        };
        let (script, ring) =
            (call.script.clone(), self.shared.scripts.scopes(nodes.routes.topology.settings()).fingerprint);
        let guarded = Guarded { script, scope, node: call.node, nodes: nodes.clone(), policy: self.policy(), ring };
        let is_watched = turn != Turn::InTransaction && call.script.is_due_for_watching(self.books.clock.instant());
        if !is_watched && turn != Turn::Alone {
            return Ok(guarded.round(command, Params::of(command.request).ok_or(Error::NoScript)?).into());
        }
        let this = self.clone();
        if is_watched {
            return Ok(Work::steps(command, async move |command| this.go_on(guarded, call, command, key, None).await));
        }
        let part = guarded.first_part(command, Params::of(command.request).ok_or(Error::NoScript)?);
        let then = move |command: Command, answer: Answer| {
            let trip = match guarded.outcome(answer) {
                Some(Outcome::Ended(result)) => return Next::Reply(result),
                Some(Outcome::Stopped(trip)) => Some(trip),
                None => None,
            };
            Next::Steps(with_own_copy(command, async move |command| {
                this.go_on(guarded, call, command, key, trip).await
            }))
        };
        Ok(Work::Attempt(part, Box::new(then)))
    }

    /// Runs a guarded script on its node, unless it has been stopped there already, and then in the proxy if it must.
    async fn go_on(
        &self,
        guarded: Guarded,
        mut call: Call,
        command: Command<'_>,
        key: Vec<u8>,
        trip: Option<Trip>,
    ) -> Result {
        let (nodes, params) = (&guarded.nodes, Params::of(command.request).ok_or(Error::NoScript)?);
        let on_node = async {
            let token = footprint::of_token(&nodes.routes, command.db, &key, nodes.writes);
            let _errand = self.transactions.errand(nodes, &[token]).await?;
            guarded.run(command, params).await
        };
        let trip = match if let Some(trip) = trip { Outcome::Stopped(trip) } else { on_node.await? } {
            Outcome::Ended(result) => return result,
            Outcome::Stopped(trip) => trip,
        };
        // The client may go to another proxy as soon as it has its reply.
        guarded.note_straying().await;
        // It was let past a resize and a repair as a script with one token.
        if trip == Trip::Late || self.shared.needs_repair() || self.books.gate.is_undecided() {
            return Err(guarded.stopped(trip));
        }
        call.way = Way::Database;
        self.note_call(&call, command, nodes);
        self.run_in_proxy(&call, command, nodes, &Placing::default(), None).await
    }

    fn in_proxy(&self, call: &Call, command: Command, nodes: &Nodes) -> InProxy {
        let (books, tracker, auditor) = (self.books.clone(), self.tracker.clone(), self.auditor.clone());
        let probation = match &call.extent {
            Some(Extent::Token { key, .. }) if call.way.is_in_proxy() => {
                call.script.is_due_for_watching(self.books.clock.instant());
                let ring = self.shared.scripts.scopes(nodes.routes.topology.settings()).fingerprint;
                Some(Probation { script: call.script.clone(), key: key.clone(), ring })
            }
            _ => None,
        };
        let (client, census, monitors) = (nodes.client.clone(), self.shared.census.clone(), self.monitors.clone());
        let witnesses = Witnesses { client, books, tracker, auditor, census, monitors, probation };
        InProxy::new(call, command, Arc::clone(&self.shared.engine), self.policy(), witnesses)
    }

    async fn run_in_proxy(
        &self,
        call: &Call,
        command: Command<'_>,
        nodes: &Nodes,
        placing: &Placing,
        turn: Option<ScriptTurn<'_>>,
    ) -> Result {
        let script = self.in_proxy(call, command, nodes);
        let (targets, limits) = (script.targets(call, &nodes.routes), self.policy().bounds);
        let (items, mut kept_waiting) = ([Item::Script(script.into())], Duration::ZERO);
        let body = async |txn: &Txn<'_>| {
            let started = Instant::now();
            let outputs = program::run(txn, &items, 0, limits, async || Ok(true)).await;
            kept_waiting += if txn.is_wanted() { started.elapsed() } else { Duration::ZERO };
            outputs
        };
        let about = call.stand_in.as_ref().map_or(command, OwnedCommand::view);
        let outputs = self.transactions.run(nodes, [about].into_iter(), targets, placing, body).await;
        turn.into_iter().for_each(|mut turn| turn.kept_others_waiting(kept_waiting));
        let reply =
            outputs.map_err(Error::into_cause)?.into_iter().flatten().next().map_or(Value::Null, |it| it.into_value());
        if matches!(&reply, Value::Raw(raw) if upkeep::is_rejection(Frame::new(raw))) {
            self.shared.scripts.forget(&call.script.source.digest);
        }
        Ok(reply)
    }
}
