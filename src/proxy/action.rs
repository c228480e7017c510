//! What serving a command comes to, and scatter/gather for those that go to several nodes at once.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, join_all};
use smallvec::{SmallVec, smallvec};

use super::call::Call;
use super::commands;
use super::routes::Routes;
use super::waiter::{Link, Pending, Waiter, exchange};
use crate::command::Flags;
use crate::resp::{Frame, Reply, Value};

/// The `Err` is an error reply.
pub type Outcome<T = Value> = Result<T, Value>;

/// One for each of a plan's parts, with no allocation while they are few.
pub type PerPart<T> = SmallVec<[T; 8]>;

pub enum Action {
    Reply(Value),
    /// The request goes to this node as it is, and the reply back to the client.
    Forward(usize),
    /// One round on the client's shared links. It keeps its place in a pipeline, and can be part of a transaction.
    Scatter(Plan),
    /// See [`Call::in_steps`].
    Steps(LocalBoxFuture<'static, Outcome>),
    /// See [`Call::blocking`].
    Block(LocalBoxFuture<'static, Outcome>),
}

pub struct Part {
    pub node: usize,
    pub requests: Vec<u8>,
    /// The replies before the one that counts.
    pub skip: usize,
}

impl Part {
    pub fn new(node: usize, request: Vec<u8>) -> Self {
        Self { node, requests: request, skip: 0 }
    }
}

pub struct Plan {
    pub parts: Vec<Part>,
    pub merge: Merge,
}

/// Makes the client's reply from the parts' replies, which it is given in the parts' order.
pub type Merge = Box<dyn FnOnce(&[Frame]) -> Value>;

impl Plan {
    /// `merge` is called only if no part failed.
    pub fn new(call: Call, parts: Vec<Part>, merge: impl FnOnce(&[Frame]) -> Value + 'static) -> Self {
        Self::checked(call, parts, call.spec.flags.has(Flags::WRITE), merge)
    }

    /// The same, where the caller says whether the parts change anything.
    pub fn checked(
        call: Call,
        parts: Vec<Part>,
        writes: bool,
        merge: impl FnOnce(&[Frame]) -> Value + 'static,
    ) -> Self {
        let (routes, nodes): (_, PerPart<_>) = (call.routes.clone(), parts.iter().map(|part| part.node).collect());
        Self::lenient(parts, move |replies| failure(&routes, &nodes, replies, writes).unwrap_or_else(|| merge(replies)))
    }

    /// `merge` sees the errors too.
    pub fn lenient(parts: Vec<Part>, merge: impl FnOnce(&[Frame]) -> Value + 'static) -> Self {
        Self { parts, merge: Box::new(merge) }
    }

    /// The client's own request, for each of `nodes`.
    pub fn copies(call: Call, nodes: impl IntoIterator<Item = usize>) -> Vec<Part> {
        nodes.into_iter().map(|node| Part::new(node, call.request.bytes().to_vec())).collect()
    }

    /// Sends the parts, and finishes `pending` when the last has been answered.
    pub fn scatter(self, call: Call, pending: Pending) {
        let request = call.request.bytes();
        let links = match self.links(call) {
            Ok(links) if !links.is_empty() => links,
            Ok(_) => return pending.finish_with(request, (self.merge)(&[])),
            Err(error) => return pending.finish_with(request, error),
        };
        let gathering = Rc::new(Gathering {
            replies: RefCell::new(smallvec![Reply::default(); links.len()]),
            request: commands::loggable(call.request),
            merge: self.merge,
            pending,
        });
        let references = std::iter::repeat_n(gathering, links.len()).enumerate();
        for ((part, link), (index, gathering)) in self.parts.iter().zip(links).zip(references) {
            link.send(&part.requests, part.skip, Waiter::Part(gathering, index));
        }
    }

    /// Runs the plan as one step of a longer command.
    pub async fn run(self, call: Call<'_>) -> Outcome {
        let links = self.links(call)?;
        let sent =
            self.parts.iter().zip(&links).map(|(part, link)| exchange(call.worker(), link, &part.requests, part.skip));
        let replies = join_all(sent).await;
        Ok((self.merge)(&replies.iter().map(Reply::frame).collect::<Vec<_>>()))
    }

    /// If a node is known to be down, no part is sent.
    fn links(&self, call: Call) -> Outcome<PerPart<Rc<Link>>> {
        self.parts.iter().map(|part| Ok(call.link(part.node)?)).collect()
    }
}

impl Action {
    /// Runs the action as one step of a longer command.
    pub async fn run(self, call: Call<'_>) -> Outcome {
        match self {
            Self::Reply(value) => Ok(value),
            Self::Forward(node) => call.send(node, call.db(), call.request.bytes(), 0).await.map(Value::from),
            Self::Scatter(plan) => plan.run(call).await,
            Self::Steps(steps) | Self::Block(steps) => steps.await,
        }
    }
}

impl From<Plan> for Action {
    fn from(plan: Plan) -> Self {
        Self::Scatter(plan)
    }
}

impl From<Value> for Action {
    fn from(value: Value) -> Self {
        Self::Reply(value)
    }
}

/// Each part's waiter holds one reference, so the last to be answered finds itself the only owner.
pub struct Gathering {
    replies: RefCell<PerPart<Reply>>,
    request: Vec<u8>,
    merge: Merge,
    pending: Pending,
}

impl Gathering {
    pub fn age(&self) -> u64 {
        self.pending.age()
    }

    pub fn take(self: Rc<Self>, index: usize, reply: Frame) {
        match Rc::try_unwrap(self) {
            Err(shared) => shared.replies.borrow_mut()[index] = reply.to_reply(),
            Ok(Self { replies, request, merge, pending }) => {
                let replies = replies.into_inner();
                let mut frames: PerPart<_> = replies.iter().map(Reply::frame).collect();
                frames[index] = reply;
                pending.finish_with(&request, merge(&frames));
            }
        }
    }
}

/// The client's error if a part failed. Writes that some nodes did and others did not are `UNCERTAIN`.
pub fn failure(routes: &Routes, nodes: &[usize], replies: &[Frame], writes: bool) -> Option<Value> {
    let (index, text) = replies.iter().enumerate().find_map(|(index, reply)| Some((index, reply.error()?)))?;
    if writes && replies.iter().any(|reply| reply.error().is_none()) {
        return Some(partly_done(routes.nodes[nodes[index]].upstream.name(), text));
    }
    Some(replies.iter().copied().find(|reply| reply.is_error("UNCERTAIN")).unwrap_or(replies[index]).into())
}

pub fn partly_done(node: &str, error: &[u8]) -> Value {
    Value::error([format!("UNCERTAIN only some nodes did their part; from node {node}: ").as_bytes(), error].concat())
}
