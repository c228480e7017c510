//! Sending a client's reads to replicas, and to the primary whenever one does not answer them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::nodes::Nodes;
use super::pending::{Books, Pending};
use super::round::{Round, answers};
use super::slowlog::loggable;
use super::waiter::exchange;
use crate::backend::{Link, Purpose, Roster, SideLink, Upstream};
use crate::command::{Flags, Serve, Spec};
use crate::error::{Error, Result};
use crate::plan::Part;
use crate::resp::{Reply, Value};

/// One worker's.
pub struct ReplicaReads {
    books: Rc<Books>,
    roster: Rc<Roster>,
    /// One for each replica, protocol and database in use. A replica's links close when it is no longer read.
    links: RefCell<Vec<(Arc<Upstream>, Rc<SideLink>)>>,
}

/// Whether any server with the data would give the same answer. A cursor means nothing to another server, and `TOUCH`
/// and `OBJECT` are about what the primary evicts.
pub fn suits_a_replica(spec: &Spec) -> bool {
    spec.flags.has(Flags::READ)
        && matches!(spec.serve, Serve::Keyed | Serve::Split(_) | Serve::Gather | Serve::Xread)
        && !(spec.name.contains("scan") || spec.name == "touch" || spec.name.starts_with("object|"))
}

impl ReplicaReads {
    pub fn new(books: Rc<Books>, roster: Rc<Roster>) -> Self {
        Self { books, roster, links: RefCell::default() }
    }

    /// As [`Round::send`]. Until it is answered, the client's count of such reads keeps its other commands back: a
    /// write could otherwise reach the replica, or the primary that the read falls back on, before the read does.
    pub fn send(&self, round: Round, nodes: Nodes, request: &[u8], pending: Pending) {
        let placement = self.roster.serving();
        let on_replica = |part: &Part| {
            let replica = placement.replicas.get(part.node)?.for_reads(nodes.client.id)?;
            Some(self.link(replica, &nodes).exchange(&part.requests, part.skip))
        };
        let sent: Vec<_> = round.parts.iter().map(on_replica).collect();
        if sent.iter().all(Option::is_none) {
            return round.send(&nodes, &self.books, request, pending);
        }
        let (books, request) = (self.books.clone(), loggable(request));
        nodes.client.replica_reads.update(|reads| reads + 1);
        tokio::task::spawn_local(async move {
            let replies = join_all(round.parts.iter().zip(sent).map(|(part, sent)| answer(&nodes, part, sent))).await;
            books.clock.set(Instant::now());
            books.finish_with(pending, &request, (round.finish)(&answers(&replies)));
            nodes.client.replica_reads.update(|reads| reads - 1);
            nodes.client.wake();
        });
    }

    fn link(&self, replica: Arc<Upstream>, nodes: &Nodes) -> Rc<SideLink> {
        let mut links = self.links.borrow_mut();
        links.retain(|(_, link)| !link.is_closed());
        let open = links.iter().find(|(to, link)| Arc::ptr_eq(to, &replica) && link.serves(nodes.protocol, nodes.db));
        open.map(|(_, link)| link.clone()).unwrap_or_else(|| {
            let link = Link::open(replica.clone(), Purpose::Shared, nodes.protocol, nodes.db, Default::default());
            links.push((replica, link.clone()));
            link
        })
    }
}

/// The client's own request as a round.
pub fn forwarding(node: usize, request: &[u8]) -> Round {
    Round::new(vec![Part::new(node, request.into())], |answers| answers[0].map(Value::from).map_err(Error::clone))
}

/// Any error may be the replica's own, such as `LOADING` or `MASTERDOWN`, so only the primary's are passed on.
async fn answer(nodes: &Nodes, part: &Part, sent: Option<impl Future<Output = Result<Reply>>>) -> Result<Reply> {
    if let Some(sent) = sent
        && let Ok(reply) = sent.await
        && reply.frame().error().is_none()
    {
        return Ok(reply);
    }
    exchange(&*nodes.link(part.node, nodes.db)?, &part.requests, part.skip).await
}
