//! EXEC. Each node gets its share of the queue in one piece, and the replies are put back in the queue's order.

use super::cluster::{Placing, Transactions, Txn};
use super::footprint;
use super::nodes::Nodes;
use super::program::{self, Item, Output};
use super::round::{Round, all_succeeded};
use super::scripts::InProxy;
use super::send::{Send, Steps};
use super::settings::Bounds;
use super::vetting::vet;
use super::waiter::{Answer, Finish};
use super::watch::Guard;
use super::work::Work;
use crate::command::Command;
use crate::error::{Error, Limit, Result, Usage};
use crate::plan::{Across, Part, Plan};
use crate::resp::{Frame, Reply, Value};
use crate::session::Queue;
use crate::txn::{NodeId, Target};

/// How one queued command's reply is made.
enum Piece {
    Ready(Result),
    /// It is its item's.
    Passed,
    Merged(Finish),
    /// The proxy answers it itself, once the nodes have committed.
    Afterwards(Plan),
}

/// A queue with each command made ready to send.
#[derive(Default)]
pub struct Cut {
    items: Vec<Item>,
    pieces: Vec<Piece>,
    /// Those that it sends to without reading first.
    nodes: Vec<NodeId>,
    size: usize,
    /// What its scripts in the proxy must have to themselves.
    script_targets: Vec<Target>,
}

/// A queued command's reply, or the plan that is still to be carried out for it.
pub type Outstanding = Result<Value, Box<Plan>>;
/// Puts the nodes' replies back in the queue's order.
type Assemble = Box<dyn FnOnce(&[Frame]) -> Result<Vec<Outstanding>>>;

impl Cut {
    pub fn add(&mut self, work: Result<Work>, command: Command, nodes: &Nodes) {
        let send = |node: usize, request| Send::of(command, nodes.routes.nodes[node].id, request);
        let (sends, piece) = match work {
            Ok(Work::Done(value)) => (Vec::new(), Piece::Ready(Ok(value))),
            Ok(Work::Forward(node)) => (vec![send(node, command.request.bytes().to_vec())], Piece::Passed),
            Ok(Work::Round(Round { parts, finish })) => {
                (parts.into_iter().map(|part| send(part.node, part.requests)).collect(), Piece::Merged(finish))
            }
            Ok(_) => (Vec::new(), Piece::Ready(Err(Usage::NotInMulti.into()))),
            Err(error) => (Vec::new(), Piece::Ready(Err(error))),
        };
        for send in &sends {
            self.size += send.request.len();
            if !self.nodes.contains(&send.node) {
                self.nodes.push(send.node);
            }
        }
        self.push(Item::Blind(sends), piece);
    }

    pub fn add_across(&mut self, how: Across, command: Command) {
        self.push(Item::Across(how, command.to_owned()), Piece::Passed);
    }

    pub fn add_script(&mut self, script: InProxy, targets: Vec<Target>) {
        self.script_targets.extend(targets);
        if self.script_targets.len() > crate::txn::MAX_TARGETS {
            Target::widen_all(&mut self.script_targets);
        }
        self.push(Item::Script(script.into()), Piece::Passed);
    }

    pub fn add_afterwards(&mut self, plan: Plan) {
        self.push(Item::Blind(Vec::new()), Piece::Afterwards(plan));
    }

    pub fn has_afterwards(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Afterwards(_)))
    }

    pub fn reads_first(&self) -> bool {
        self.items.iter().any(Item::reads_first)
    }

    /// Whether it and its watches are on one node at most.
    pub fn is_on_one_node(&self, watched: impl Iterator<Item = NodeId>) -> bool {
        let mut nodes = self.nodes.iter().copied().chain(watched);
        !self.reads_first() && nodes.next().is_none_or(|first| nodes.all(|node| node == first))
    }

    /// Scripts grow by their bodies, and a node hangs up on a transaction that is too large for it.
    pub fn check_size(&self, queued: usize, max_request: usize, max_transaction: usize) -> Result<()> {
        let limit = if queued >= max_request {
            Limit::NodeRequest
        } else if self.size > max_transaction.saturating_add(queued) {
            Limit::TransactionWithScripts
        } else {
            return Ok(());
        };
        Err(Error::Aborted(Box::new(limit.into())))
    }

    /// One round, which is atomic on each node. For a queue that has nothing to do afterwards.
    pub fn into_round(self, nodes: &Nodes, limits: Bounds) -> Result<Round> {
        let (parts, assemble) = self.cut_by_node(nodes, limits)?;
        let (routes, writes, places) =
            (nodes.routes.clone(), nodes.writes, Vec::from_iter(parts.iter().map(|part| part.node)));
        Ok(Round::new(parts, move |answers: &[Answer]| {
            Ok(Value::array(assemble(&all_succeeded(&routes, &places, answers, writes)?)?.into_iter().flatten()))
        }))
    }

    /// The same as one step of a longer command, on the watching link if there is one. `None` if a watch is broken.
    pub async fn run_round(
        self,
        nodes: &Nodes,
        guard: Option<Guard>,
        limits: Bounds,
    ) -> Result<Option<Vec<Outstanding>>> {
        let (parts, assemble) = self.cut_by_node(nodes, limits)?;
        let replies = match (guard, &parts[..]) {
            (Some(mut guard), []) => return guard.is_unbroken(nodes).await?.then(|| assemble(&[])).transpose(),
            (Some(guard), [part, ..]) => {
                let reply =
                    guard.exec(nodes, &crate::txn::Wire { requests: part.requests.clone(), skip: part.skip }).await?;
                if reply.frame().is_null() {
                    return Ok(None);
                }
                vec![Ok(reply)]
            }
            (None, _) => super::round::send_all(&parts, nodes).await?,
        };
        let places = Vec::from_iter(parts.iter().map(|part| part.node));
        assemble(&all_succeeded(&nodes.routes, &places, &super::round::answers(&replies), nodes.writes)?).map(Some)
    }

    /// Runs it as one transaction across nodes. `None` if a watch is broken.
    pub async fn run_atomically(
        self,
        (transactions, placing): (&Transactions, &Placing),
        nodes: &Nodes,
        queue: &Queue,
        mut guard: Option<Guard>,
        limits: Bounds,
    ) -> Result<Option<Vec<Outstanding>>> {
        let commands = queue.touching();
        let mut targets = targets(nodes, commands.clone(), guard.as_ref());
        targets.extend(&self.script_targets);
        // A node that only gets a command with no keys must be marked all the same, so that its record is.
        targets.extend(self.nodes.iter().map(|&node| Target::key(node, 0, b"", b"", false)));
        let body = async |txn: &Txn<'_>| {
            let is_unbroken =
                async || if let Some(guard) = &mut guard { guard.is_unbroken(nodes).await } else { Ok(true) };
            if self.items.len() > 1 && self.reads_first() {
                vet(txn, &self.items, limits).await?;
            }
            program::run(txn, &self.items, 0, limits, is_unbroken).await
        };
        let outputs = transactions.run(nodes, commands, targets, placing, body).await?;
        Ok(outputs.map(|outputs| assemble(self.pieces, outputs)))
    }

    fn push(&mut self, item: Item, piece: Piece) {
        self.items.push(item);
        self.pieces.push(piece);
    }

    fn cut_by_node(self, nodes: &Nodes, limits: Bounds) -> Result<(Vec<Part>, Assemble)> {
        let mut steps = Steps::new(nodes.db);
        let places = Vec::from_iter(
            self.items.iter().map(|item| steps.add(if let Item::Blind(sends) = item { sends } else { &[] })),
        );
        let (parts, indexes) = steps.into_parts();
        let part = |part: &crate::txn::Part| {
            let (wire, node) = (part.to_run(None), nodes.routes.nodes.iter().position(|node| node.id == part.node)?);
            (wire.requests.len() < limits.node_request).then_some(Part {
                node,
                requests: wire.requests,
                skip: wire.skip,
            })
        };
        let parts = parts
            .iter()
            .map(part)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::Aborted(Box::new(Limit::NodeRequest.into())))?;
        let finish = move |replies: &[Frame]| {
            let frames = indexes.frames_of(replies.iter().copied())?;
            let output = |place: std::ops::Range<usize>| {
                Output::Replies(frames[place].iter().map(|frame| frame.to_reply()).collect())
            };
            Ok(assemble(self.pieces, places.into_iter().map(output).collect()))
        };
        Ok((parts, Box::new(finish)))
    }
}

/// What a queue and its watches can touch.
pub fn targets<'a>(nodes: &Nodes, commands: impl Iterator<Item = Command<'a>>, guard: Option<&Guard>) -> Vec<Target> {
    let (routes, watched) = (&nodes.routes, guard.into_iter().flat_map(|guard| &guard.watched.keys));
    let mut targets = footprint::of_commands(routes, commands, true);
    targets.extend(watched.map(|(db, key)| footprint::of_key(routes, *db, key, routes.ring().locate(*db, key), false)));
    if targets.len() > crate::txn::MAX_TARGETS {
        Target::widen_all(&mut targets);
    }
    targets
}

fn assemble(pieces: Vec<Piece>, outputs: Vec<Output>) -> Vec<Outstanding> {
    let value = |(piece, output)| {
        let result = match (piece, output) {
            (Piece::Afterwards(plan), _) => return Err(Box::new(plan)),
            (Piece::Ready(result), _) => result,
            (Piece::Merged(finish), Output::Replies(replies)) => {
                finish(&Vec::from_iter(replies.iter().map(Reply::frame).map(Ok)))
            }
            (_, output) => Ok(output.into_value()),
        };
        Ok(result.unwrap_or_else(Value::from))
    };
    pieces.into_iter().zip(outputs).map(value).collect()
}
