//! The nodes as a transaction reaches them: on its client's shared links, so that it batches like everything else.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::counters::{Counters, Event};
use super::drain::Drains;
use super::errands::Errand;
use super::nodes::Nodes;
use super::waiter::{Waiter, exchange};
use crate::command::{Command, Flags, Serve};
use crate::error::{Error, LinkError, Result};
use crate::net::unix_time;
use crate::plan::PerNode;
use crate::resp::{Protocol, Reply};
use crate::session::Pause;
use crate::txn::{self, Claim, Cluster, Marks, NodeId, Subject, Target, Transaction, Wire};

/// Keys with more bytes than this are not named to the other proxies, which then drop their whole caches.
const MAX_NAMED_BYTES: usize = 64 * 1024;

pub type Txn<'a> = Transaction<'a, TxnNodes>;

/// One worker's means of running transactions, and of keeping plain commands out of their way.
#[derive(Clone)]
pub struct Transactions {
    pub marks: Marks,
    pub drains: Rc<Drains>,
    pub counters: Rc<Counters>,
}

/// Keeps a client's next command back until its transaction has its place.
pub type Placing = Rc<Cell<Option<Pause>>>;

impl Transactions {
    /// Runs `body` with the targets to itself. `commands` are what it is about.
    pub async fn run<'a, T>(
        &self,
        nodes: &Nodes,
        commands: impl Iterator<Item = Command<'a>> + Clone,
        targets: Vec<Target>,
        placing: &Placing,
        body: impl AsyncFnMut(&Txn) -> Result<T>,
    ) -> Result<T> {
        self.counters.count(Event::Transaction);
        let claim = Claim::new(&self.marks, nodes.client.id, targets);
        txn::run(&self.cluster(nodes), claim, &About { commands, nodes, placing }, body).await
    }

    pub fn cluster(&self, nodes: &Nodes) -> TxnNodes {
        TxnNodes { nodes: nodes.clone(), protocol: nodes.protocol.into(), drains: self.drains.clone() }
    }

    /// Waits for the turn of a plain command that takes several steps. Transactions on its nodes then wait for it.
    pub async fn errand(&self, nodes: &Nodes, targets: &[Target]) -> Result<PerNode<Errand>> {
        let pass = self.marks.any().then(|| self.marks.enter(nodes.client.id, targets));
        if let Some(pass) = &pass {
            pass.turn().await?;
        }
        let touched = nodes.routes.nodes.iter().filter(|node| targets.iter().any(|target| target.node == node.id));
        Ok(touched.map(|node| node.errands.begin()).collect())
    }
}

pub struct TxnNodes {
    pub nodes: Nodes,
    /// That of the replies. A script chooses its own.
    pub protocol: Cell<Protocol>,
    drains: Rc<Drains>,
}

impl TxnNodes {
    fn index(&self, node: NodeId) -> Result<usize> {
        let gone = || LinkError::NotSent { node: "?".into(), cause: "it has left the ring".into() }.into();
        self.nodes.routes.nodes.iter().position(|links| links.id == node).ok_or_else::<Error, _>(gone)
    }
}

impl Cluster for TxnNodes {
    async fn send(&self, node: NodeId, db: u32, wire: &Wire) -> Result<Reply> {
        exchange(&*self.nodes.link_in(self.protocol.get(), self.index(node)?, db)?, &wire.requests, wire.skip).await
    }

    fn post(&self, node: NodeId, request: &[u8]) {
        if let Ok(Ok(link)) = self.index(node).map(|node| self.nodes.link(node, 0)) {
            link.send(request, 0, Waiter::Nobody);
        }
    }

    async fn drain(&self, node: NodeId) -> Result<()> {
        self.drains.drain(node, &self.nodes.routes.nodes[self.index(node)?].upstream).await
    }

    fn name(&self, node: NodeId) -> Option<Arc<str>> {
        self.index(node).ok().map(|node| self.nodes.routes.name(node))
    }

    fn check_up(&self, node: NodeId) -> Result<()> {
        let links = &self.nodes.routes.nodes[self.index(node)?];
        if links.upstream.facts().is_some_and(|facts| facts.forbids_multi) {
            return Err(links
                .upstream
                .not_sent("work across nodes needs +multi, +exec and +discard for its user".into())
                .into());
        }
        Ok(links.pool.check_reachable()?)
    }

    fn speaks_resp3(&self) -> bool {
        self.protocol.get() == Protocol::Resp3
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    fn unix_millis(&self) -> u64 {
        unix_time().as_millis() as u64
    }

    fn random(&self) -> u64 {
        fastrand::u64(1..)
    }
}

struct About<'a, I> {
    commands: I,
    nodes: &'a Nodes,
    placing: &'a Placing,
}

impl<'c, I: Iterator<Item = Command<'c>> + Clone> Subject for About<'_, I> {
    fn keys(&self) -> impl Iterator<Item = impl AsRef<[u8]>> {
        self.commands.clone().flat_map(|command| command.keys())
    }

    fn written(&self, node: NodeId) -> Option<Vec<Vec<u8>>> {
        let (routes, mut keys, mut bytes) = (&self.nodes.routes, Vec::new(), 0);
        for command in self.commands.clone().filter(|command| command.spec.flags.has(Flags::WRITE)) {
            if command.keys().len() == 0 || matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall) {
                return None;
            }
            // These two may name a key in another database, and so on another node.
            let is_here = |key: &&[u8]| {
                matches!(command.spec.serve, Serve::Copy | Serve::MoveDb)
                    || routes.nodes[routes.ring().locate(command.db, key)].id == node
            };
            for key in command.keys().filter(is_here) {
                bytes += key.len() + 16;
                keys.push((bytes <= MAX_NAMED_BYTES).then(|| key.to_vec())?);
            }
        }
        Some(keys)
    }

    fn is_placed(&self) {
        self.placing.take();
    }
}
