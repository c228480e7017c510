//! One round on a client's shared links. It keeps its place in a pipeline, and can be part of a transaction.

use std::rc::Rc;

use futures_util::future::join_all;

use super::nodes::Nodes;
use super::pending::{Books, Pending};
use super::routes::Routes;
use super::slowlog::loggable;
use super::waiter::{Answer, Finish, Gathering, SharedLink, exchange};
use crate::error::{Error, Result};
use crate::plan::{Merge, Part, PerNode};
use crate::resp::{Frame, Reply, Request};

pub struct Round {
    pub parts: Vec<Part>,
    pub finish: Finish,
}

impl Round {
    /// `finish` sees the errors too.
    pub fn new(parts: Vec<Part>, finish: impl FnOnce(&[Answer]) -> Result + 'static) -> Self {
        Self { parts, finish: Box::new(finish) }
    }

    /// `finish` is called only if no part failed. The caller says whether the parts change anything.
    pub fn checked(
        routes: &Rc<Routes>,
        parts: Vec<Part>,
        writes: bool,
        finish: impl FnOnce(&[Frame], &Routes) -> Result + 'static,
    ) -> Self {
        let (routes, nodes): (_, PerNode<_>) = (routes.clone(), parts.iter().map(|part| part.node).collect());
        Self::new(parts, move |answers| finish(&all_succeeded(&routes, &nodes, answers, writes)?, &routes))
    }

    pub fn merged(routes: &Rc<Routes>, parts: Vec<Part>, writes: bool, merge: Merge) -> Self {
        Self::checked(routes, parts, writes, |replies, routes| merge.apply(replies, routes.ring()))
    }

    pub fn size(&self) -> usize {
        self.parts.iter().map(|part| part.requests.len()).sum()
    }

    /// Sends the parts, and finishes `pending` when the last has been answered.
    pub fn send(self, nodes: &Nodes, books: &Books, request: &[u8], pending: Pending) {
        let links = match links(&self.parts, nodes) {
            Ok(links) if !links.is_empty() => links,
            Ok(_) => return books.finish_with(pending, request, (self.finish)(&[])),
            Err(error) => return books.fail(pending, request, &error),
        };
        let waiters = Gathering::waiters(links.len(), loggable(request), self.finish, pending);
        for ((part, link), waiter) in self.parts.iter().zip(links).zip(waiters) {
            nodes.send_part(&link, part, waiter);
        }
    }

    /// Runs the round as one step of a longer command.
    pub async fn run(self, nodes: &Nodes) -> Result {
        (self.finish)(&answers(&send_all(&self.parts, nodes).await?))
    }
}

pub async fn send_all(parts: &[Part], nodes: &Nodes) -> Result<Vec<Result<Reply>>> {
    Ok(join_all(parts.iter().zip(links(parts, nodes)?).map(|(part, link)| exchange(&link, &part.requests, part.skip)))
        .await)
}

/// If a node is known to be down, no part is sent.
fn links(parts: &[Part], nodes: &Nodes) -> Result<PerNode<Rc<SharedLink>>> {
    parts.iter().map(|part| Ok(nodes.link(part.node, nodes.db)?)).collect()
}

/// The client's own request, for each of `nodes`.
pub fn copies(request: Request, nodes: impl IntoIterator<Item = usize>) -> Vec<Part> {
    nodes.into_iter().map(|node| Part::new(node, request.bytes().to_vec())).collect()
}

pub fn answers(replies: &[Result<Reply>]) -> PerNode<Answer<'_>> {
    replies.iter().map(|reply| reply.as_ref().map(Reply::frame)).collect()
}

/// The replies, or the client's error if a part failed. Writes that some nodes did and others did not are uncertain.
pub fn all_succeeded<'a>(
    routes: &Routes,
    nodes: &[usize],
    answers: &[Answer<'a>],
    writes: bool,
) -> Result<PerNode<Frame<'a>>> {
    let replies: PerNode<_> = answers.iter().flatten().filter(|reply| reply.error().is_none()).copied().collect();
    if replies.len() == answers.len() {
        return Ok(replies);
    }
    let error = |answer: &Answer| answer.map_or_else(|error| Some(error.clone()), Error::of_reply);
    let errors = nodes.iter().zip(answers).filter_map(|(node, answer)| Some((*node, error(answer)?)));
    let (node, cause) = errors.min_by_key(|(_, error)| !error.may_have_run()).ok_or(Error::OddReply("a command"))?;
    Err(match writes && !replies.is_empty() {
        true => Error::PartlyDone { node: routes.name(node), cause: cause.into() },
        false => cause,
    })
}
