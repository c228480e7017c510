//! BLPOP, BLMOVE, XREAD BLOCK and their like.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};

use super::across::streams::Read;
use super::across::{self, Reader, pops};
use super::attempts::Attempts;
use super::cluster::{Placing, Txn};
use super::footprint;
use super::nodes::Nodes;
use super::settings::Bounds;
use crate::blocking::{Alarms, Place, Wait, block_on_node};
use crate::command::{Block, Command, Flags, is_option};
use crate::error::{Error, Result};
use crate::plan::{Blocking, Spread};
use crate::resp::requests::{PING, request, transaction};
use crate::resp::{Reply, Value};

/// How often a waiter looks for itself where a node forbids `CLIENT TRACKING`.
const UNTRACKED_PAUSE: Duration = Duration::from_millis(32);

/// One client's blocking command.
struct Blocked<'a> {
    command: Command<'a>,
    what: Blocking,
    /// For a read of streams.
    read: RefCell<Option<Rc<Read>>>,
    /// The keys that it waits for. A move's destination is not among them.
    keys: Vec<&'a [u8]>,
    place: Place,
    /// It stands in line in the proxy.
    is_in_line: Cell<bool>,
    /// Nothing is sure to tell it of a change.
    must_look_again: Cell<bool>,
    /// One of its keys has come to hold another type. That does not end a wait, but a node would not let one begin.
    has_wrong_type: Cell<bool>,
    attempts: &'a Attempts,
    alarms: &'a Alarms,
    limits: Bounds,
}

pub async fn block(
    (what, timeout): (Blocking, Duration),
    command: Command<'_>,
    nodes: &Nodes,
    attempts: &Attempts,
    alarms: &Alarms,
    limits: Bounds,
) -> Result {
    let is_move = matches!(what, Blocking::Pop(Block::Blmove | Block::Brpoplpush, _));
    let keys = Vec::from_iter(command.keys().take(if is_move { 1 } else { usize::MAX }));
    let read = (what == Blocking::StreamRead).then(|| Read::of(command).map(Rc::new)).transpose()?.into();
    let place = alarms.lines.arrive(keys.iter().copied(), class(command, what).as_deref());
    let (is_in_line, must_look_again, has_wrong_type) = Default::default();
    let blocked = Blocked {
        command,
        what,
        read,
        keys,
        place,
        is_in_line,
        must_look_again,
        has_wrong_type,
        attempts,
        alarms,
        limits,
    };
    let epoch = Cell::new(nodes.routes.topology.epoch());
    let attempt = async |nodes: &Nodes, wait: &Wait<'_>| {
        if epoch.replace(nodes.routes.topology.epoch()) != nodes.routes.topology.epoch() {
            blocked.must_look_again.set(true);
        }
        let reply = blocked.attempt(nodes, wait).await;
        blocked.must_look_again.update(|must| must || reply.is_err());
        reply
    };
    attempts
        .repeat_when(command, nodes, timeout, Value::NullArray, attempt, async |pause| blocked.idle(pause).await)
        .await
}

/// What waiters compete for. Those that read a stream without a group take nothing from each other.
fn class(command: Command, what: Blocking) -> Option<Vec<u8>> {
    let kind: &[u8] = match what {
        Blocking::Pop(Block::Bzpopmin | Block::Bzpopmax | Block::Bzmpop, _) => b"z",
        Blocking::Pop(..) => b"l",
        Blocking::StreamRead if !command.spec.flags.has(Flags::WRITE) => return None,
        Blocking::StreamRead => {
            command.arg((1..command.request.len()).find(|&index| is_option(command.request, index, "GROUP"))? + 1)
        }
    };
    Some([&command.db.to_le_bytes()[..], &[u8::from(what == Blocking::StreamRead)], kind].concat())
}

impl Blocked<'_> {
    /// Its short steps are boxed, so that thousands of waiters do not each keep room for them.
    async fn attempt(&self, nodes: &Nodes, wait: &Wait<'_>) -> Result<Option<Value>> {
        let node = Spread::of_command(nodes.routes.ring(), self.command).node();
        let mut has_news = self.place.take_news() | self.must_look_again.take();
        if wait.is_first.get() {
            if let Some(reply) = Box::pin(self.try_first(nodes, node)).await? {
                return Ok(Some(reply.into()));
            }
            has_news = true;
        }
        let firsts = self.place.firsts();
        let reply = match node.filter(|_| !firsts.contains(&false) && !self.has_wrong_type.get()) {
            Some(node) => match self.wait_on_node(nodes, node, wait).await {
                Err(error) if error.node_said("WRONGTYPE") && !wait.is_first.get() && !self.reads_group() => {
                    self.has_wrong_type.set(true);
                    self.must_look_again.set(true);
                    None
                }
                Err(error) if !wait.is_first.get() => return Err(self.as_for_a_waiter(error, nodes).await),
                reply => reply?,
            },
            None => {
                self.stand_in_line();
                let keys =
                    Vec::from_iter(self.keys.iter().zip(firsts).filter(|(_, is_first)| *is_first).map(|(key, _)| *key));
                // A group's reader must learn that its stream is gone.
                if has_news
                    && (Box::pin(self.set_alarms(nodes, &keys)).await || self.reads_group())
                    && !wait.is_interrupted()
                {
                    match Box::pin(self.take(nodes, Some(&keys))).await {
                        Err(error) => return Err(self.as_for_a_waiter(error, nodes).await),
                        reply => reply?,
                    }
                } else {
                    None
                }
            }
        };
        if let (Some(popped), Blocking::Pop(kind, _), true) = (&reply, self.what, nodes.client.hung_up.get()) {
            Box::pin(self.put_back(nodes, kind, popped)).await;
            return Ok(None);
        }
        Ok(reply.map(Value::from))
    }

    fn reads_group(&self) -> bool {
        self.what == Blocking::StreamRead && self.command.spec.flags.has(Flags::WRITE)
    }

    /// Redis 7.0 has other words for a waiter whose stream or group is gone than for a client that has just come.
    async fn as_for_a_waiter(&self, error: Error, nodes: &Nodes) -> Error {
        let facts = nodes.routes.nodes[nodes.locate(self.keys[0])].upstream.facts();
        let is_old = facts.is_some_and(|facts| facts.version_numbers() < vec![7, 2]);
        if !(is_old && self.reads_group() && (error.node_said("NOGROUP No such") || error.node_said("WRONGTYPE"))) {
            return error;
        }
        let types = join_all(self.keys.iter().map(|key| nodes.ask(nodes.locate(key), &[b"TYPE", key]))).await;
        let text: &[u8] = if types.iter().flatten().all(|kind| kind.frame().text() == Some("stream")) {
            b"NOGROUP the consumer group this client was blocked on no longer exists"
        } else {
            b"UNBLOCKED the stream key no longer exists"
        };
        Error::Node(text.into())
    }

    async fn idle(&self, pause: Duration) {
        if self.must_look_again.get() {
            tokio::time::sleep(pause.min(UNTRACKED_PAUSE)).await;
        } else {
            self.place.signalled().await;
        }
    }

    /// Takes what is there already. That needs no dedicated link, and shows any mistake in the request.
    async fn try_first(&self, nodes: &Nodes, node: Option<usize>) -> Result<Option<Reply>> {
        self.pin_ends(nodes).await?;
        let Some(node) = node else { return Box::pin(self.take(nodes, None)).await };
        let _errand =
            self.attempts.transactions.errand(nodes, &footprint::of_command(&nodes.routes, self.command)).await?;
        let reply = match self.read() {
            Some(read) => nodes.ask(node, &read.args(&read.streams)).await?,
            // In a transaction the command does not block. A node that is out of memory refuses transactions.
            None => match nodes.send(node, nodes.db, &transaction(&[self.command.request.bytes().to_vec()]), 2).await {
                Ok(replies) => replies.frame().item(0).map(|reply| reply.to_reply()).unwrap_or_default(),
                Err(error) if error.node_said("OOM") => return Ok(None),
                Err(error) => return Err(error),
            },
        };
        Ok(Some(reply).filter(|reply| !reply.frame().is_null()))
    }

    async fn wait_on_node(&self, nodes: &Nodes, node: usize, wait: &Wait<'_>) -> Result<Option<Reply>> {
        let (gate, targets) = (&self.attempts.gate, footprint::of_command(&nodes.routes, self.command));
        let pass = self.attempts.transactions.marks.enter(nodes.client.id, &targets);
        let mut reply = None;
        pass.turn().await?;
        if !wait.is_over() && !gate.is_held() && !self.place.firsts().contains(&false) {
            let loan = nodes.routes.nodes[node].pool.lend(nodes.protocol, nodes.db)?;
            // The node reads the two together, so the reply to the first says that the second has taken its place.
            let has_blocked = self.is_in_line.take().then(|| loan.link.exchange(PING, 0));
            let recall = async {
                let follow = async {
                    if let Some(has_blocked) = has_blocked {
                        drop(has_blocked.await);
                        self.place.leave_line();
                    }
                    self.place.recalled().await;
                };
                tokio::select! {
                    () = follow => {}
                    () = pass.wanted() => {}
                    () = gate.until(|| gate.is_held()) => {}
                }
                self.stand_in_line();
            };
            let unblock = async |id: i64| nodes.ask(node, &[b"CLIENT", b"UNBLOCK", id.to_string().as_bytes()]).await;
            reply = block_on_node(
                wait,
                loan,
                |millis| self.with_timeout(millis),
                recall,
                || pass.wanted().now_or_never().is_some(),
                unblock,
            )
            .await?;
        }
        if reply.is_none() {
            self.stand_in_line();
            self.place.signal_self();
        }
        Ok(reply)
    }

    fn stand_in_line(&self) {
        self.is_in_line.set(true);
        self.place.stand_in_line();
    }

    /// Returns whether one of the keys may have something now.
    async fn set_alarms(&self, nodes: &Nodes, keys: &[&[u8]]) -> bool {
        let mut by_node = std::collections::BTreeMap::<usize, Vec<&[u8]>>::new();
        keys.iter().for_each(|key| by_node.entry(nodes.locate(key)).or_default().push(key));
        let set =
            by_node.iter().map(|(&node, keys)| self.alarms.set(&nodes.routes.nodes[node].upstream, nodes.db, keys));
        let existing = join_all(set).await;
        self.must_look_again.set(existing.contains(&None));
        existing.iter().any(|exists| *exists != Some(false))
    }

    /// Tries the form that does not block, as a transaction.
    async fn take(&self, nodes: &Nodes, keys: Option<&[&[u8]]>) -> Result<Option<Reply>> {
        let body = async |txn: &Txn<'_>| {
            let reader = Reader::new(txn, self.command, self.limits).await?;
            let staged = match self.read() {
                Some(read) => read.stage(&reader, keys).await?,
                None => pops::stage(&reader, keys).await?,
            };
            across::commit(txn, staged, self.limits).await
        };
        let (targets, commands) = (footprint::of_command(&nodes.routes, self.command), [self.command].into_iter());
        let reply = self.attempts.transactions.run(nodes, commands, targets, &Placing::default(), body).await;
        Ok(Some(reply.map_err(|error| error.into_cause())?.into_reply(nodes.protocol))
            .filter(|reply| !reply.frame().is_null()))
    }

    async fn put_back(&self, nodes: &Nodes, kind: Block, popped: &Reply) {
        let Some(args) = pops::put_back(self.command, kind, popped.frame()) else { return };
        let errand =
            self.attempts.transactions.errand(nodes, &footprint::of_command(&nodes.routes, self.command)).await;
        if errand.is_err() || nodes.ask(nodes.locate(args[1]), &args).await.is_err() {
            tracing::warn!(key = %args[1].escape_ascii(), "an element that was popped for a client that had left is lost");
        }
    }

    /// Replaces each `$` by the last ID, so that an entry added between two attempts is not missed.
    async fn pin_ends(&self, nodes: &Nodes) -> Result<()> {
        let Some(read) = self.read().filter(|_| !self.command.spec.flags.has(Flags::WRITE)) else { return Ok(()) };
        let pin = async |(key, id): &(Vec<u8>, Vec<u8>)| {
            if id != b"$" {
                return Ok((key.clone(), id.clone()));
            }
            let target = footprint::of_key(&nodes.routes, nodes.db, key, nodes.locate(key), false);
            let _errand = self.attempts.transactions.errand(nodes, &[target]).await?;
            let last = nodes.ask(nodes.locate(key), &[b"XREVRANGE", key, b"+", b"-", b"COUNT", b"1"]).await?;
            Result::<_>::Ok((
                key.clone(),
                last.frame().item(0).and_then(|entry| entry.item(0)?.bytes()).unwrap_or(b"0-0").to_vec(),
            ))
        };
        let streams = try_join_all(read.streams.iter().map(pin)).await?;
        self.read.replace(Some(Rc::new(Read { head: read.head.clone(), streams })));
        Ok(())
    }

    fn read(&self) -> Option<Rc<Read>> {
        self.read.borrow().clone()
    }

    /// The request with a timeout in milliseconds, 0 for none.
    fn with_timeout(&self, millis: u128) -> Vec<u8> {
        if let Some(read) = self.read() {
            let (mut args, millis, streams) = (read.args(&read.streams), millis.to_string(), read.head.len() - 1);
            args.splice(streams..streams, [b"BLOCK", millis.as_bytes()]);
            return request(&args);
        }
        // The last digit keeps a server that truncates from reading 0.001 as no timeout at all.
        let seconds = if millis == 0 { "0".into() } else { format!("{}.{:03}1", millis / 1000, millis % 1000) };
        let mut args: Vec<_> = self.command.request.args().collect();
        if let Blocking::Pop(_, at) = self.what {
            args[at] = seconds.as_bytes();
        }
        request(&args)
    }
}
