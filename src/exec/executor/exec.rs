//! EXEC, and the lone commands that run as transactions.

use std::rc::Rc;

use super::{Executor, Turn};
use crate::command::{Command, Flags, Keyspace, OwnedCommand, Serve};
use crate::error::{Error, Result, Usage};
use crate::exec::across::{self, Staged};
use crate::exec::cluster::{Placing, Txn};
use crate::exec::multi::{self, Cut, Outstanding};
use crate::exec::nodes::Nodes;
use crate::exec::round::Round;
use crate::exec::send::{Send, Steps};
use crate::exec::work::Work;
use crate::exec::{footprint, publish};
use crate::plan::{Across, CrossNode, Plan, Spread, pubsub, scripts};
use crate::resp::Value;
use crate::session::{Queue, SubscriptionKind};
use crate::txn::Target;

impl Executor {
    /// A command that reads before it writes.
    pub(super) fn across(&self, how: Across, command: Command, nodes: &Nodes) -> Work {
        let limits = self.policy().bounds;
        self.transaction(command, nodes, async move |txn, command| {
            let staged: Staged = across::stage(&how, command, txn, limits, None).await?;
            across::commit(txn, staged, limits).await
        })
    }

    /// Makes a round a transaction if it writes on several nodes, or where transactions keep their records.
    pub(super) fn round(&self, round: Round, command: Command, nodes: &Nodes, turn: Turn) -> Work {
        let is_split = || round.parts.len() > 1 && self.policy().settings.cross_node != CrossNode::Split;
        let changes_keys = nodes.writes && matches!(command.spec.serve, Serve::Split(_) | Serve::Keyspace(_));
        let may_be_atomic = changes_keys && turn != Turn::InTransaction && nodes.routes.nodes.len() > 1;
        if may_be_atomic && (is_split() || footprint::wipes_records(command)) {
            self.atomic_round(round, command, nodes)
        } else {
            round.into()
        }
    }

    fn atomic_round(&self, Round { parts, finish }: Round, command: Command, nodes: &Nodes) -> Work {
        let sends = Vec::from_iter(
            parts.into_iter().map(|part| Send::of(command, nodes.routes.nodes[part.node].id, part.requests)),
        );
        let (limits, mut finish, is_mset) = (self.policy().bounds, Some(finish), command.spec.name == "mset");
        let is_plain_command = !matches!(command.spec.serve, Serve::Keyspace(Keyspace::Flush | Keyspace::Swapdb));
        let (books, id) = (self.books.clone(), command.spec.id);
        self.transaction(command, nodes, async move |txn, _| {
            let (mut steps, now) = (Steps::new(txn.cluster.nodes.db), books.clock.now());
            let used =
                || txn.cluster.nodes.routes.nodes.iter().filter(|node| sends.iter().any(|send| send.node == node.id));
            steps.add(&sends);
            let (mut step, indexes) = steps.finish(limits)?;
            (step.may_force, step.skip_rehearsal) =
                (!is_mset, is_plain_command && used().all(|node| node.has_taken(id, now)));
            let was_rehearsed = !step.skip_rehearsal;
            let replies = txn.write(step).await?;
            used().filter(|_| was_rehearsed).for_each(|node| node.note_taken(id, now));
            let answers = Vec::from_iter(indexes.frames(&replies)?.into_iter().map(Ok));
            finish.take().map_or(Err(Error::Stopped), |finish| finish(&answers))
        })
    }

    fn transaction(
        &self,
        command: Command,
        nodes: &Nodes,
        mut body: impl AsyncFnMut(&Txn, Command) -> Result + 'static,
    ) -> Work {
        let (transactions, command, nodes, placing) =
            (self.transactions.clone(), command.to_owned(), nodes.clone(), Placing::default());
        let own_placing = placing.clone();
        let transaction = async move {
            let (command, targets) = (command.view(), footprint::of_command(&nodes.routes, command.view()));
            let body = async |txn: &Txn<'_>| body(txn, command).await;
            transactions
                .run(&nodes, [command].into_iter(), targets, &own_placing, body)
                .await
                .map_err(Error::into_cause)
        };
        Work::Transaction(Box::pin(transaction), placing)
    }

    pub(super) fn exec(
        self: &Rc<Self>,
        plans: Vec<Result<Plan>>,
        home: Spread,
        queue: Rc<Queue>,
        nodes: &Nodes,
    ) -> Result<Work> {
        let (policy, guard) = (self.policy(), self.watches.take(&nodes.client));
        let (cut, limits) = (self.cut(plans, home, &queue, nodes)?, policy.bounds);
        let watching = match guard.as_ref().map(|guard| guard.nodes(&nodes.routes)) {
            Some(None) => return Ok(Value::NullArray.into()),
            watching => watching.flatten().unwrap_or_default(),
        };
        let may_split = policy.settings.cross_node == CrossNode::Split && guard.is_none() && !cut.reads_first();
        let is_plain = may_split || cut.is_on_one_node(watching.iter().map(|&node| nodes.routes.nodes[node].id));
        let is_pipelined = guard.is_none() && !cut.has_afterwards();
        if is_plain && is_pipelined {
            return Ok(cut.into_round(nodes, limits)?.into());
        }
        let (executor, nodes, placing) = (self.clone(), nodes.clone(), Placing::default());
        let own_placing = placing.clone();
        let steps = Box::pin(async move {
            let outstanding = if is_plain {
                let targets: Vec<Target> = multi::targets(&nodes, queue.touching(), guard.as_ref());
                let _errand = executor.transactions.errand(&nodes, &targets).await?;
                cut.run_round(&nodes, guard, limits).await?
            } else {
                cut.run_atomically((&executor.transactions, &own_placing), &nodes, &queue, guard, limits).await?
            };
            let Some(outstanding) = outstanding else { return Ok(Value::NullArray) };
            Ok(executor.finish_queue(outstanding, &queue, &nodes).await)
        });
        Ok(if is_pipelined { Work::Transaction(steps, placing) } else { Work::Steps(steps) })
    }

    fn cut(self: &Rc<Self>, plans: Vec<Result<Plan>>, home: Spread, queue: &Queue, nodes: &Nodes) -> Result<Cut> {
        let (policy, mut cut, commands) =
            (self.policy(), Cut::default(), queue.commands.iter().map(OwnedCommand::view));
        // A subscriber must find the transaction's writes, so a message goes out with them.
        let first_keyed = || commands.clone().find_map(|it| Some(nodes.routes.ring().locate(it.db, it.keys().next()?)));
        let mut home = home.node();
        for (plan, command) in plans.into_iter().zip(commands.clone()) {
            let own = Nodes { db: command.db, writes: command.spec.flags.has(Flags::WRITE), ..nodes.clone() };
            match plan {
                Ok(Plan::PubSub(pubsub::Request::Publish(kind, _))) => {
                    let node = *home.get_or_insert_with(|| first_keyed().unwrap_or_else(|| nodes.routes.any_node()));
                    cut.add(
                        publish::on_node(command, kind, node, &own, &self.shared.census).map(Work::from),
                        command,
                        nodes,
                    );
                }
                Ok(Plan::PubSub(pubsub::Request::Subscribe(SubscriptionKind::Shard))) => {
                    cut.add(Err(Usage::ShardSubscribeInMulti.into()), command, nodes);
                }
                Ok(Plan::Across(how)) => cut.add_across(how, command),
                Ok(Plan::Script(scripts::Request::Call(call))) if call.way.is_in_proxy() => {
                    let script = self.queued_in_proxy(&call, command, &own);
                    let targets = script.targets(&call, &nodes.routes);
                    cut.add_script(script, targets);
                }
                Ok(plan) if is_the_proxys(&plan) => cut.add_afterwards(plan),
                plan => {
                    cut.add(plan.and_then(|plan| self.start(plan, command, &own, Turn::InTransaction)), command, nodes)
                }
            }
            cut.check_size(queue.size, policy.knowledge.facts.request_limit, policy.settings.limits.transaction_size)?;
        }
        Ok(cut)
    }

    /// Carries out the commands that act on the proxy, now that the nodes have committed.
    async fn finish_queue(self: &Rc<Self>, outstanding: Vec<Outstanding>, queue: &Queue, nodes: &Nodes) -> Value {
        let (commands, mut replies) = (queue.commands.iter().map(OwnedCommand::view), Vec::new());
        for (reply, command) in outstanding.into_iter().zip(commands) {
            let run = async |plan| self.start(plan, command, nodes, Turn::InTransaction)?.run(nodes, command).await;
            replies.push(match reply {
                Ok(reply) => reply,
                Err(plan) => run(*plan).await.unwrap_or_else(Value::from),
            });
        }
        nodes.client.session.borrow_mut().tracking.iter_mut().for_each(|options| options.exception = false);
        Value::Array(replies)
    }
}

/// Whether it acts on the proxy, and so must wait until the nodes have committed its transaction.
fn is_the_proxys(plan: &Plan) -> bool {
    matches!(
        plan,
        Plan::Connection(_) | Plan::Client(_) | Plan::PubSub(_) | Plan::Server(_) | Plan::Unwatch | Plan::Admin
    )
}
