//! A planned command's way to its nodes, in its turn.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::{Executor, Turn};
use crate::command::{self, Command, Connection, Flags, OwnedCommand, Serve};
use crate::error::Result;
use crate::exec::footprint;
use crate::exec::hot::{Admitted, Cached};
use crate::exec::nodes::Nodes;
use crate::exec::pending::Pending;
use crate::exec::replica_reads::{forwarding, suits_a_replica};
use crate::exec::routes::Routes;
use crate::exec::sequencer::{Order, Outgoing, Sending, Sequencer};
use crate::exec::waiter::{Answer, Next};
use crate::exec::work::{self, Work};
use crate::plan::Plan;
use crate::plan::scripts::Way;
use crate::resp::Frame;
use crate::session::{Activity, Client, Queue, ReplyMode};

type Steps = LocalBoxFuture<'static, Result>;

impl Executor {
    /// Carries out the plan, or answers with the error that took its place. `muted` is as `CLIENT REPLY` had it.
    pub fn execute(
        self: &Rc<Self>,
        plan: Result<Plan>,
        command: Command,
        (client, routes): (&Rc<Client>, &Rc<Routes>),
        admitted: Admitted,
        turn: Turn,
        muted: bool,
    ) {
        let (books, request, mut nodes) = (&self.books, command.request, Nodes::new(routes.clone(), client, command));
        // A quorum lock is no key, so no transaction on its name holds it up.
        let (mut queue, is_quorum) = (None, matches!(plan, Ok(Plan::Quorum { .. })));
        let call =
            plan.as_ref().ok().filter(|_| !command.is_exec()).and_then(|plan| plan.calls().next()).map(|it| it.1);
        // The other ways of running a script wait for their turn themselves.
        let is_errand = call.map_or_else(|| uses_keys_in_steps(command) && !is_quorum, |call| call.way == Way::Direct);
        let wakes_nobody = call.is_some_and(|call| !call.script.footprint(&self.policy().knowledge.table).wakes);
        let stand_in = call.and_then(|call| call.stand_in.clone());
        let touching = stand_in.as_ref().map_or(command, OwnedCommand::view);
        let work = match plan {
            Ok(Plan::Exec { plans, home }) => {
                let queue =
                    queue.insert(Rc::<Queue>::from(client.session.borrow_mut().queue.take().unwrap_or_default()));
                nodes.writes = queue.commands.iter().any(|command| command.spec.flags.has(Flags::WRITE));
                self.exec(plans, home, queue.clone(), &nodes)
            }
            plan => plan.and_then(|plan| self.start(plan, command, &nodes, turn)),
        };
        let size = match &work {
            Ok(Work::Block(_)) => None,
            // Far more than the request if it has gained a script's body.
            Ok(Work::Round(round)) => Some(round.size()),
            _ => Some(request.bytes().len() + queue.as_ref().map_or(0, |queue| queue.size)),
        };
        let mut pending = books.begin(client, command.spec, admitted, size);
        pending.muted = match command.spec.serve {
            Serve::Client(command::Client::Reply) => client.session.borrow().replies != ReplyMode::On,
            Serve::Connection(Connection::Reset) => false,
            // Their confirmations are pushes.
            Serve::PubSub(_) if command.spec.flags.has(Flags::PUBSUB_OK) => muted && work.is_err(),
            _ => muted,
        };
        let sending = match work {
            Err(error) => return books.fail(pending, request.bytes(), &error),
            Ok(Work::Done(value)) => return books.finish_with(pending, request.bytes(), Ok(value)),
            Ok(Work::Steps(steps)) => return work::spawn(books, request, Activity::Stepping, steps, pending),
            Ok(Work::Block(steps)) => return work::spawn(books, request, Activity::Blocked, steps, pending),
            Ok(Work::Forward(node)) => Sending::Forward(node),
            Ok(Work::Round(round)) => Sending::Round(round),
            Ok(Work::Attempt(part, then)) => {
                let (this, command, stand_in, nodes) =
                    (self.clone(), command.to_owned(), stand_in.clone(), nodes.clone());
                let then = move |answer: Answer| match then(command.view(), answer) {
                    Next::Steps(steps) if is_errand => {
                        Next::Steps(this.errand(steps, stand_in.as_ref().unwrap_or(&command).view(), nodes))
                    }
                    next => next,
                };
                Sending::Attempt(part, Box::new(then))
            }
            Ok(Work::Transaction(transaction, placing)) => Sending::Transaction(transaction, placing),
        };
        let queued = queue.iter().flat_map(|queue| queue.touching());
        let commands = queue.is_none().then_some(touching).into_iter().chain(queued);
        let (marks, order) = (&self.sequencer.marks, Order::of(commands.clone()));
        let order = if wakes_nobody && touching.keys().len() > 0 { Order::Nothing } else { order };
        let is_plain = !matches!(sending, Sending::Transaction(..));
        let is_marked =
            is_plain && marks.any() && commands.clone().any(|command| footprint::may_be_marked(marks, command));
        if is_marked || !Sequencer::is_in_order(client, order, || sending.destination(&nodes)) {
            let targets = footprint::of_commands(routes, commands, queue.is_some());
            if is_marked || !is_plain || !self.sequencer.may_overtake(client, order, &targets) {
                let request = request.bytes().to_vec();
                return self.sequencer.submit(Outgoing { sending, nodes, pending, request, targets, order });
            }
        }
        let cached = match sending {
            Sending::Forward(node) if pending.admitted.is_cacheable() => {
                self.cache.consult(command, &nodes, node, &pending.admitted, books.clock.instant())
            }
            _ => None,
        };
        match cached {
            None if client.session.borrow().wants_replicas() => self.read_anywhere(sending, command, nodes, pending),
            None => self.sequencer.send(sending, &nodes, request.bytes(), pending),
            Some(Cached::Hit(reply)) => books.finish(pending, request.bytes(), Frame::new(&reply)),
            Some(Cached::Fetch(steps)) => {
                work::spawn(books, request, Activity::Stepping, self.errand(steps, command, nodes), pending)
            }
        }
    }

    /// For a client that would rather read from replicas.
    fn read_anywhere(&self, sending: Sending, command: Command, nodes: Nodes, pending: Pending) {
        let is_allowed = nodes.client.session.borrow().may_read_replicas(self.policy().settings.replica_reads);
        let (request, suits) = (command.request.bytes(), is_allowed && suits_a_replica(command.spec));
        match sending {
            Sending::Forward(node) if suits => {
                self.replica_reads.send(forwarding(node, request), nodes, request, pending)
            }
            Sending::Round(round) if suits => self.replica_reads.send(round, nodes, request, pending),
            sending => self.sequencer.send(sending, &nodes, request, pending),
        }
    }

    /// Steps that wait for their turn on the command's keys.
    fn errand(&self, steps: Steps, touching: Command, nodes: Nodes) -> Steps {
        let (transactions, targets) = (self.transactions.clone(), footprint::of_command(&nodes.routes, touching));
        Box::pin(async move {
            let _errand = transactions.errand(&nodes, &targets).await?;
            steps.await
        })
    }
}

fn uses_keys_in_steps(command: Command) -> bool {
    matches!(command.spec.serve, Serve::Recipe(_))
}
