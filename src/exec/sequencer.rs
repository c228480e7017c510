//! When a command may go to its node.
//!
//! Nearly always at once. But one whose key is marked waits for that transaction, and one that can wake another client
//! waits for its own client's earlier writes on other nodes, so that a worker who pops a job finds the job's data. Such
//! a command is held back, with whatever follows it on the same token, and the rest of its burst goes first.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_util::future::LocalBoxFuture;

use super::cluster::Placing;
use super::footprint;
use super::nodes::Nodes;
use super::pending::{Books, Pending};
use super::round::Round;
use super::routes::Routes;
use super::slowlog::loggable;
use super::waiter::{Answer, Attempt, Next, Waiter};
use crate::command::{Command, Flags, PubSub, Serve};
use crate::error::Result;
use crate::plan::Part;
use crate::resp::Protocol;
use crate::session::{Activity, Client, Pause, Writing};
use crate::txn::{Marks, Scope, Target};

/// So many wake-ups that are held back together also keep their order among themselves. A longer run goes out in one
/// round, and its last in another: a bulk load must not cost a round trip for each command.
const MAX_ORDERED_WAKE_UPS: usize = 8;

pub enum Sending {
    Forward(usize),
    Round(Round),
    Attempt(Part, Box<dyn FnOnce(Answer) -> Next>),
    Transaction(LocalBoxFuture<'static, Result>, Placing),
}

/// A command that is ready to go.
pub struct Outgoing {
    pub sending: Sending,
    pub nodes: Nodes,
    pub pending: Pending,
    pub request: Vec<u8>,
    /// What it waits for if a transaction has marked it. For a transaction, only its place in the order.
    pub targets: Vec<Target>,
    pub order: Order,
}

/// What a command must come after, besides its client's earlier commands on its tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Nothing,
    /// It may wake somebody: the writes on other nodes.
    Writes,
    /// A message, or a script or a transaction that may write a job's data too: the same, however many are held back.
    AllWrites,
    /// It has no keys, so it sees them all: the client's transactions, and all that is held back.
    Everything,
}

impl Order {
    /// For a command, or all those of a transaction.
    pub fn of<'a>(commands: impl Iterator<Item = Command<'a>>) -> Self {
        let (mut order, mut writes) = (Self::Everything, 0);
        for command in commands {
            writes += usize::from(command.spec.flags.has(Flags::WRITE));
            let is_script = matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall);
            let is_message = matches!(command.spec.serve, Serve::PubSub(PubSub::Publish | PubSub::Spublish));
            if command.spec.flags.has(Flags::WAKES) {
                order = Self::Writes;
            } else if order == Self::Everything && command.keys().len() > 0 {
                order = Self::Nothing;
            }
            if is_message || (order == Self::Writes && (is_script || writes > 1)) {
                return Self::AllWrites;
            }
        }
        order
    }
}

#[derive(Default)]
struct Backlog {
    /// Each with whether it only adds to a wake-up on the same key.
    commands: VecDeque<(Outgoing, bool)>,
    tokens: HashSet<u64>,
    woken_keys: HashSet<u64>,
    wake_ups: usize,
    /// Something in it covers more than some tokens.
    is_wide: bool,
}

pub struct Sequencer {
    pub marks: Marks,
    books: Rc<Books>,
    /// By the client's id.
    backlogs: RefCell<HashMap<u64, Backlog>>,
}

impl Sending {
    /// Where it goes, as a client's unanswered writes are noted.
    pub fn destination(&self, nodes: &Nodes) -> Writing {
        let on = |node: usize| Writing::On(nodes.routes.nodes[node].id.0);
        match self {
            Self::Forward(node) | Self::Attempt(Part { node, .. }, _) => on(*node),
            Self::Round(round) => round.parts.iter().fold(Writing::Nowhere, |so_far, part| so_far.and(on(part.node))),
            Self::Transaction(..) => Writing::Several,
        }
    }
}

impl Sequencer {
    pub fn new(marks: Marks, books: Rc<Books>) -> Self {
        Self { marks, books, backlogs: RefCell::default() }
    }

    /// Whether nothing of its own client's can be in the way of a command that goes to `destination`.
    #[inline]
    pub fn is_in_order(client: &Client, order: Order, destination: impl FnOnce() -> Writing) -> bool {
        client.held_back.get() == 0
            && match order {
                Order::Nothing => true,
                Order::Writes | Order::AllWrites => client.writing.get().is_only(destination()),
                Order::Everything => client.transactions.get() == 0,
            }
    }

    /// Whether a command has nothing to do with those that its client has held back.
    pub fn may_overtake(&self, client: &Client, order: Order, targets: &[Target]) -> bool {
        order == Order::Nothing && self.backlogs.borrow().get(&client.id).is_some_and(|it| !it.covers(targets))
    }

    /// For a plain command with one key.
    #[inline(never)]
    pub fn forward(
        self: &Rc<Self>,
        pending: Pending,
        request: &[u8],
        key: &[u8],
        (routes, node): (&Rc<Routes>, usize),
        (protocol, db): (Protocol, u32),
    ) {
        let (flags, links) = (pending.spec.flags, &routes.nodes[node]);
        let (order, writes) =
            (if flags.has(Flags::WAKES) { Order::Writes } else { Order::Nothing }, flags.has(Flags::WRITE));
        let is_marked = self.marks.any() && self.marks.may_cover(db, key);
        if !is_marked && Self::is_in_order(&pending.client, order, || Writing::On(links.id.0)) {
            return links.forward(pending, request, protocol, db);
        }
        let nodes = Nodes { routes: routes.clone(), client: pending.client.clone(), protocol, db, writes };
        let targets = vec![footprint::of_key(routes, db, key, node, writes)];
        self.submit(Outgoing {
            sending: Sending::Forward(node),
            nodes,
            pending,
            request: request.to_vec(),
            targets,
            order,
        });
    }

    /// Sends the command if nothing is in its way, and holds it back if something is.
    #[inline(never)]
    pub fn submit(self: &Rc<Self>, outgoing: Outgoing) {
        let (client, order) = (outgoing.nodes.client.clone(), outgoing.order);
        let is_in_order = Self::is_in_order(&client, order, || outgoing.sending.destination(&outgoing.nodes));
        if is_in_order || self.may_overtake(&client, order, &outgoing.targets) {
            let pass = self.needs_pass(&outgoing).then(|| self.marks.enter(client.id, &outgoing.targets));
            // A transaction that passed would be waited for by those that it has passed.
            let is_transaction = matches!(outgoing.sending, Sending::Transaction(..)) && client.held_back.get() > 0;
            if let (Poll::Ready(turn), false) =
                (pass.as_ref().map_or(Poll::Ready(Ok(())), |it| it.poll(Waker::noop())), is_transaction)
            {
                return self.send_after(turn, outgoing);
            }
        }
        if client.held_back.replace(client.held_back.get() + 1) == 0 {
            tokio::task::spawn_local(self.clone().work_off(client.clone()));
        }
        self.backlogs.borrow_mut().entry(client.id).or_default().push(outgoing);
    }

    pub fn send(&self, sending: Sending, nodes: &Nodes, request: &[u8], pending: Pending) {
        match sending {
            Sending::Forward(node) => nodes.routes.nodes[node].forward(pending, request, nodes.protocol, nodes.db),
            Sending::Round(round) => round.send(nodes, &self.books, request, pending),
            Sending::Attempt(part, then) => match nodes.link(part.node, nodes.db) {
                Ok(link) => {
                    let attempt = Attempt { pause: Pause::new(&nodes.client), pending, then };
                    nodes.send_part(&link, &part, Waiter::Attempt(Box::new(attempt)));
                }
                Err(error) => self.books.fail(pending, request, &error.into()),
            },
            Sending::Transaction(transaction, placing) => self.launch(transaction, &placing, request, pending),
        }
    }

    fn needs_pass(&self, outgoing: &Outgoing) -> bool {
        self.marks.any() && !matches!(outgoing.sending, Sending::Transaction(..))
    }

    fn send_after(&self, turn: Result<()>, Outgoing { sending, nodes, pending, request, .. }: Outgoing) {
        match turn {
            Ok(()) => self.send(sending, &nodes, &request, pending),
            Err(error) => self.books.fail(pending, &request, &error),
        }
    }

    /// The first poll is made here: it mostly gets the marks, and the client's next command then need not wait a turn.
    fn launch(
        &self,
        mut transaction: LocalBoxFuture<'static, Result>,
        placing: &Placing,
        request: &[u8],
        pending: Pending,
    ) {
        let (books, client, placing) = (self.books.clone(), pending.client.clone(), placing.clone());
        placing.set(Some(Pause::new(&client)));
        if let Poll::Ready(result) = transaction.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            placing.take();
            return books.finish_with(pending, request, result);
        }
        let request = loggable(request);
        client.transactions.update(|count| count + 1);
        client.writing.set(Writing::Several);
        tokio::task::spawn_local(async move {
            let result = transaction.await;
            placing.take();
            client.transactions.update(|count| count - 1);
            books.clock.set(Instant::now());
            books.finish_with(pending, &request, result);
        });
    }

    /// Starts when the burst has ended. The client's next one waits for it.
    async fn work_off(self: Rc<Self>, client: Rc<Client>) {
        let (_pause, mut is_in_run) = (Pause::new(&client), false);
        loop {
            let next = self.backlogs.borrow_mut().get_mut(&client.id).and_then(Backlog::pop);
            let Some((outgoing, is_addition, wake_ups)) = next else { break };
            let (is_wake_up, destination) =
                (outgoing.order == Order::Writes, outgoing.sending.destination(&outgoing.nodes));
            is_in_run &= if is_wake_up { wake_ups > 1 } else { is_addition || !outgoing.nodes.writes };
            let must_wait = match outgoing.order {
                Order::Nothing => false,
                Order::Writes if is_in_run => false,
                Order::Writes | Order::AllWrites => !client.writing.get().is_only(destination),
                Order::Everything => client.transactions.get() > 0,
            };
            if must_wait {
                let unsent = || client.held_back.get() + usize::from(client.activity.get() == Activity::Stepping);
                client.until(|| client.in_flight() <= unsent()).await;
                client.writing.take();
                is_in_run = is_wake_up && wake_ups > MAX_ORDERED_WAKE_UPS;
            }
            let pass = self.needs_pass(&outgoing).then(|| self.marks.enter(client.id, &outgoing.targets));
            let turn = if let Some(pass) = &pass { pass.turn().await } else { Ok(()) };
            let placing =
                if let Sending::Transaction(_, placing) = &outgoing.sending { Some(placing.clone()) } else { None };
            client.held_back.update(|count| count - 1);
            self.send_after(turn, outgoing);
            drop(pass);
            if let Some(placing) = placing {
                client.until(|| is_placed(&placing)).await;
            }
        }
        self.backlogs.borrow_mut().remove(&client.id);
    }
}

fn is_placed(placing: &Placing) -> bool {
    let pause = placing.take();
    let is_placed = pause.is_none();
    placing.set(pause);
    is_placed
}

impl Backlog {
    fn covers(&self, targets: &[Target]) -> bool {
        self.is_wide || targets.iter().any(|target| target.scope > Scope::Token || self.tokens.contains(&target.token))
    }

    fn push(&mut self, outgoing: Outgoing) {
        let (targets, is_wake_up) = (&outgoing.targets, outgoing.order == Order::Writes);
        let is_addition =
            targets.iter().all(|target| target.scope == Scope::Key && self.woken_keys.contains(&target.key));
        self.is_wide |= outgoing.order == Order::Everything || targets.iter().any(|target| target.scope > Scope::Token);
        self.tokens.extend(targets.iter().map(|target| target.token));
        self.woken_keys.extend(targets.iter().filter(|_| is_wake_up).map(|target| target.key));
        self.wake_ups += usize::from(is_wake_up);
        self.commands.push_back((outgoing, is_addition));
    }

    /// With the number of wake-ups from this command on.
    fn pop(&mut self) -> Option<(Outgoing, bool, usize)> {
        let ((outgoing, is_addition), wake_ups) = (self.commands.pop_front()?, self.wake_ups);
        self.wake_ups -= usize::from(outgoing.order == Order::Writes);
        Some((outgoing, is_addition, wake_ups))
    }
}
