//! From each kind of plan to its work.

use std::rc::Rc;

use super::{Executor, Turn};
use crate::command::{Command, Flags, OwnedCommand, Serve};
use crate::error::Result;
use crate::exec::across::{self, pops, streams};
use crate::exec::attempts::Attempts;
use crate::exec::login::{self, Logins};
use crate::exec::multi::Cut;
use crate::exec::nodes::Nodes;
use crate::exec::round::{Round, copies};
use crate::exec::work::Work;
use crate::exec::{client_command, publish, recipes, replication, scan, scripts};
use crate::plan::connection::Change;
use crate::plan::{Blocking, Plan, Spread, pubsub, server};
use crate::resp::Value;
use crate::session::Ending;

impl Executor {
    pub(super) fn start(self: &Rc<Self>, plan: Plan, command: Command, nodes: &Nodes, turn: Turn) -> Result<Work> {
        let (client, routes, shared) = (&nodes.client, &nodes.routes, &self.shared);
        let attempts = || Attempts { gate: self.books.gate.clone(), router: self.router.clone() };
        Ok(match plan {
            Plan::Reply(value) => Work::Done(value),
            Plan::Forward(node) => Work::Forward(node),
            Plan::ForwardToAny => Work::Forward(routes.any_node()),
            Plan::Scatter { parts, merge } => Round::merged(routes, parts, nodes.writes, merge).into(),
            Plan::Broadcast { to, merge } => {
                // BGSAVE changes no data, but it too may be started on only some of the nodes.
                let acts = nodes.writes || command.spec.flags.has(Flags::ADMIN);
                Round::merged(routes, copies(command.request, routes.resolve(to)), acts, merge).into()
            }
            Plan::Scan(cursor) => scan::start(cursor, command, nodes.clone(), turn == Turn::InTransaction),
            Plan::Across(how) => {
                let (nodes, journal, limits) = (nodes.clone(), shared.journal.clone(), self.policy().request_limits);
                Work::steps(command, async move |command| across::run(how, command, &nodes, &journal, limits).await)
            }
            Plan::Block { what, timeout } => {
                let (nodes, attempts) = (nodes.clone(), attempts());
                let (journal, limits) = (shared.journal.clone(), self.policy().request_limits);
                Work::block(command, async move |command| match what {
                    Blocking::Pop(kind, at) => {
                        pops::block(command, &nodes, (kind, at, timeout), &attempts, &journal, limits).await
                    }
                    Blocking::StreamRead => streams::block(command, &nodes, timeout, &attempts).await,
                })
            }
            Plan::Script(script) => {
                scripts::start(script, command, nodes.clone(), &shared.scripts, &self.policy(), turn == Turn::Alone)
            }
            Plan::Recipe { recipe, node, call } => {
                let counters = self.books.counters.clone();
                recipes::start((recipe, node, call), command, nodes.clone(), attempts(), counters, turn == Turn::Alone)
            }
            Plan::Connection(change) => self.change_connection(change, command, nodes)?,
            Plan::Client(request) => {
                let (accounts, now) = (&self.policy().accounts, self.books.clock.now());
                client_command::start(request, client, &self.tracker, &shared.clients, accounts, now)?
            }
            Plan::PubSub(request) => publish::start(request, command, nodes.clone(), &self.hub, &shared.census)?,
            Plan::Server(request) => self.ask_server(request, command, nodes, turn)?,
            Plan::Multi => {
                client.session.borrow_mut().queue = Some(Box::default());
                Value::OK.into()
            }
            Plan::Discard => {
                self.discard(client);
                Value::OK.into()
            }
            Plan::Watch(node) => {
                let (watches, nodes) = (self.watches.clone(), nodes.clone());
                Work::steps(command, async move |command| watches.watch(command, node, &nodes).await)
            }
            Plan::Unwatch => {
                self.watches.unwatch(client);
                Value::OK.into()
            }
            Plan::Exec { plans, home } => self.exec(plans, home, nodes).inspect_err(|_| self.discard(client))?,
            // It is not in flight as a hold counts it: `STATUS` and `ABORT` are needed most during one.
            Plan::Admin => {
                let (admin, account) = (shared.admin.clone(), client.session.borrow().account.clone());
                Work::block(command, async move |command| admin.ask(command, account.as_deref()).await)
            }
        })
    }

    /// These change the client's links, and what was sent on the old ones must not be overtaken.
    fn change_connection(&self, change: Change, command: Command, nodes: &Nodes) -> Result<Work> {
        let (client, policy) = (nodes.client.clone(), self.policy());
        let logins = || Logins {
            policy: self.policy(),
            failures: self.shared.failed_logins.clone(),
            counters: self.books.counters.clone(),
        };
        match change {
            Change::Auth(login) => {
                let logins = logins();
                Ok(Work::block(command, async move |command| logins.auth(&client, command, login).await))
            }
            Change::Hello { protocol, login: Some(login), name } => {
                let logins = logins();
                Ok(Work::block(command, async move |command| {
                    logins.auth(&client, command, login).await?;
                    logins.hello(&client, protocol, name)
                }))
            }
            Change::Hello { protocol, login: None, name } => {
                let logins = logins();
                Work::in_order(&nodes.client, command, move |_| logins.hello(&client, protocol, name))
            }
            Change::Select(db) => Work::in_order(&nodes.client, command, move |_| {
                client.session.borrow_mut().db = db;
                Ok(Value::OK)
            }),
            Change::Reset => {
                // At once, so that no push can come behind the reply.
                self.leave_modes(&client);
                Work::in_order(&nodes.client, command, move |_| Ok(login::reset(&client, &policy)))
            }
            Change::Quit => {
                client.end(Ending::AfterReplies);
                Ok(Value::OK.into())
            }
        }
    }

    fn ask_server(&self, request: server::Request, command: Command, nodes: &Nodes, turn: Turn) -> Result<Work> {
        let (client, slowlog) = (nodes.client.clone(), self.shared.slowlog.clone());
        match request {
            server::Request::Info => {
                let (reporter, nodes, limit) =
                    (self.shared.reporter.clone(), nodes.clone(), self.policy().settings.limits.clients);
                Ok(Work::steps(command, async move |command| reporter.info(command, &nodes, limit).await))
            }
            server::Request::Wait(timeout) => {
                let (router, queued) = (self.router.clone(), turn == Turn::InTransaction);
                Ok(Work::block(command, async move |command| {
                    replication::wait(command, timeout, &client, &router, queued).await
                }))
            }
            server::Request::Monitor => {
                let monitors = self.monitors.clone();
                Work::in_order(&nodes.client, command, move |_| {
                    monitors.start(&client);
                    Ok(Value::OK)
                })
            }
            server::Request::SlowlogGet(count) => Work::in_order(&client, command, move |_| Ok(slowlog.get(count))),
            server::Request::SlowlogLen => Work::in_order(&client, command, move |_| Ok(slowlog.len().into())),
            server::Request::SlowlogReset => Work::in_order(&client, command, move |_| {
                slowlog.reset();
                Ok(Value::OK)
            }),
            server::Request::Whoami => {
                Ok(Work::Done(client.session.borrow().account.as_ref().map(|account| account.name.clone()).into()))
            }
        }
    }

    fn exec(self: &Rc<Self>, plans: Vec<Result<Plan>>, home: Spread, nodes: &Nodes) -> Result<Work> {
        let (queue, policy) = (nodes.client.session.borrow_mut().queue.take().unwrap_or_default(), self.policy());
        let writes = queue.commands.iter().any(|command| command.spec.flags.has(Flags::WRITE));
        let (nodes, mut cut, mut publishes) = (Nodes { writes, ..nodes.clone() }, Cut::default(), false);
        // A subscriber must find the transaction's writes, so a message goes out with them or after all of them.
        let home = if home == Spread::Keyless { Some(nodes.routes.any_node()) } else { home.node() };
        for (plan, command) in plans.into_iter().zip(queue.commands.iter().map(OwnedCommand::view)) {
            publishes |= matches!(plan, Ok(Plan::PubSub(pubsub::Request::Publish(..))));
            let own = Nodes::new(nodes.routes.clone(), &nodes.client, command);
            match (plan, home) {
                (Ok(Plan::PubSub(pubsub::Request::Publish(kind, _))), Some(node)) => {
                    cut.add(Ok(publish::on_node(command, kind, node, &nodes.routes, &self.shared.census).into()), &[]);
                }
                (Ok(plan), _) if is_the_proxys(&plan) => cut.add_afterwards(plan),
                (plan, _) => {
                    cut.add(
                        plan.and_then(|plan| self.start(plan, command, &own, Turn::InTransaction)),
                        command.request.bytes(),
                    );
                }
            }
            cut.check_size(queue.size, policy.knowledge.facts.request_limit, policy.settings.limits.transaction_size)?;
        }
        let watch = self.watches.take(&nodes.client);
        // A message must not overtake the client's earlier writes, which may be on other nodes.
        if watch.is_none() && !cut.has_afterwards() && !(publishes && nodes.client.in_flight() > 0) {
            return Ok(cut.into_round(&nodes).into());
        }
        let executor = self.clone();
        Ok(Work::Steps(Box::pin(async move {
            let Some(outstanding) = cut.commit(&nodes, watch).await? else { return Ok(Value::NullArray) };
            let (commands, mut replies) = (queue.commands.iter().map(OwnedCommand::view), Vec::new());
            for (reply, command) in outstanding.into_iter().zip(commands.clone()) {
                let run = async |plan| {
                    executor.start(plan, command, &nodes, Turn::InTransaction)?.run(&nodes, command.request).await
                };
                replies.push(match reply {
                    Ok(reply) => reply,
                    Err(plan) => run(plan).await.unwrap_or_else(Value::from),
                });
            }
            if commands.clone().any(|command| matches!(command.spec.serve, Serve::Client(_))) {
                executor.tracker.end_transaction(&nodes.client, commands);
            }
            Ok(Value::Array(replies))
        })))
    }
}

/// Whether it acts on the proxy, and so must wait until the nodes have committed its transaction.
fn is_the_proxys(plan: &Plan) -> bool {
    matches!(
        plan,
        Plan::Connection(_) | Plan::Client(_) | Plan::PubSub(_) | Plan::Server(_) | Plan::Unwatch | Plan::Admin
    )
}
