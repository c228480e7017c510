//! From each kind of plan to its work.

use std::rc::Rc;

use super::{Executor, Turn};
use crate::command::{Command, Flags};
use crate::error::{Result, Usage};
use crate::exec::attempts::Attempts;
use crate::exec::login::{self, Logins};
use crate::exec::nodes::Nodes;
use crate::exec::quorum_locks::QuorumLocks;
use crate::exec::round::{Round, copies};
use crate::exec::work::Work;
use crate::exec::{block, client_command, publish, recipes, scan};
use crate::plan::Plan;
use crate::plan::connection::Change;
use crate::resp::Value;
use crate::session::Ending;

impl Executor {
    pub(super) fn start(self: &Rc<Self>, plan: Plan, command: Command, nodes: &Nodes, turn: Turn) -> Result<Work> {
        let (client, routes, shared) = (&nodes.client, &nodes.routes, &self.shared);
        let attempts = || Attempts {
            gate: self.books.gate.clone(),
            router: self.router.clone(),
            transactions: self.transactions.clone(),
        };
        Ok(match plan {
            Plan::Reply(value) => Work::Done(value),
            Plan::Forward(node) => Work::Forward(node),
            Plan::ForwardToAny => Work::Forward(routes.any_node()),
            Plan::Scatter { parts, merge } => {
                self.round(Round::merged(routes, parts, nodes.writes, merge), command, nodes, turn)
            }
            Plan::Broadcast { to, merge } => {
                // BGSAVE changes no data, but it too may be started on only some of the nodes.
                let acts = nodes.writes || command.spec.flags.has(Flags::ADMIN);
                self.round(
                    Round::merged(routes, copies(command.request, routes.resolve(to)), acts, merge),
                    command,
                    nodes,
                    turn,
                )
            }
            Plan::Scan(cursor) => scan::start(cursor, command, nodes.clone(), turn == Turn::InTransaction),
            Plan::Across(how) => self.across(how, command, nodes),
            Plan::Block { what, timeout } => {
                let (nodes, attempts, alarms, bounds) =
                    (nodes.clone(), attempts(), self.alarms.clone(), self.policy().bounds);
                Work::block(command, async move |command| {
                    block::block((what, timeout), command, &nodes, &attempts, &alarms, bounds).await
                })
            }
            Plan::Script(request) => self.script(request, command, nodes, turn)?,
            Plan::Recipe { recipe, node, call } => {
                let counters = self.books.counters.clone();
                recipes::start((recipe, node, call), command, nodes.clone(), attempts(), counters, turn == Turn::Alone)
            }
            Plan::Quorum { recipe, call } => {
                let (keeper, counters) = (shared.keeper.clone(), self.books.counters.clone());
                let locks =
                    QuorumLocks { keeper, counters, attempts: attempts(), timeout: self.policy().settings.timeout };
                locks.start(recipe, call, command, nodes.clone())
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
            Plan::Watch => {
                let (watches, nodes) = (self.watches.clone(), nodes.clone());
                Work::steps(command, async move |command| watches.watch(command, &nodes).await)
            }
            Plan::Unwatch => {
                self.watches.take(client);
                Value::OK.into()
            }
            Plan::Exec { .. } => return Err(Usage::NotInMulti.into()),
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
            denials: self.shared.denials.clone(),
            clock: self.books.clock.clone(),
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
            Change::Readonly(readonly) => Work::in_order(&nodes.client, command, move |_| {
                client.session.borrow_mut().readonly = Some(readonly);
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
}
