//! A connection for the work of a change, whose failures name the node and say whether to try again.

use std::time::Duration;

use tokio::sync::watch;

use super::error::Error;
use crate::backend::{Control, ControlError, Handshake, Info, NodeInfo};
use crate::net::Dialer;
use crate::resp::{Protocol, Reply};
use crate::topology::{HeldLease, LeaseId, Membership, Node};

/// A node is given a second more for each so many bytes that it has to dump or restore.
const SLOWEST_BYTES_PER_SECOND: u64 = 4 << 20;

/// Opens connections under one lease, for as long as that is good.
#[derive(Clone)]
pub struct ConnectionFactory {
    dialer: Dialer,
    /// For a node's reply.
    timeout: Duration,
    link_name: String,
    lease: LeaseId,
    held: watch::Receiver<HeldLease>,
}

impl ConnectionFactory {
    pub fn new(dialer: Dialer, timeout: Duration, membership: &Membership, lease: LeaseId) -> Self {
        Self { dialer, timeout, link_name: membership.link_name(lease), lease, held: membership.watch_lease() }
    }

    /// One whose connections have `suffix` after their names.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self { link_name: self.link_name.clone() + suffix, ..self.clone() }
    }

    pub async fn open(&self, node: &Node) -> Result<Connection, Error> {
        self.open_as(node, Protocol::Resp2).await
    }

    pub async fn open_as(&self, node: &Node, protocol: Protocol) -> Result<Connection, Error> {
        let unreachable = |cause: String| Error::Unreachable { node: node.name.clone(), cause };
        let handshake = Handshake { protocol, db: 0, name: self.link_name.clone() };
        let connected = Control::connect(&self.dialer, &node.address, &handshake, self.timeout).await;
        let control = connected.map_err(|error| unreachable(error.to_string()))?;
        // Checked after naming: whoever takes over once the lease has lapsed then finds this link, and kills it.
        if !self.held.borrow().is_good_for(self.lease) {
            return Err(unreachable("this proxy's lease has lapsed".into()));
        }
        Ok(Connection { control, node: node.clone(), db: 0, timeout: self.timeout })
    }

    pub async fn info(&self, node: &Node) -> Result<NodeInfo, Error> {
        self.open(node).await?.info().await
    }
}

pub struct Connection {
    control: Control,
    node: Node,
    db: u32,
    timeout: Duration,
}

impl Connection {
    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn name(&self) -> &str {
        &self.node.name
    }

    pub fn id(&self) -> i64 {
        self.control.id()
    }

    /// No reply may be outstanding.
    pub async fn select(&mut self, db: u32) -> Result<(), Error> {
        if self.queue_select(db) {
            self.flush().await?;
            self.read(&format!("SELECT {db}")).await?;
        }
        Ok(())
    }

    /// Says whether a SELECT was needed, in which case its reply has to be read.
    pub fn queue_select(&mut self, db: u32) -> bool {
        let differs = std::mem::replace(&mut self.db, db) != db;
        if differs {
            self.queue(["SELECT", &db.to_string()]);
        }
        differs
    }

    /// Runs the command that is spelled by the words of `command` and then `args`.
    pub async fn call(&mut self, command: &str, args: &[&[u8]]) -> Result<Reply, Error> {
        let reply = self.ask(command, args).await?;
        self.accept(command, reply)
    }

    /// Like [`Self::call`], but an error reply is a reply.
    pub async fn ask(&mut self, command: &str, args: &[&[u8]]) -> Result<Reply, Error> {
        self.queue(command.split(' ').map(str::as_bytes).chain(args.iter().copied()));
        self.flush().await?;
        self.read_any().await
    }

    pub async fn info(&mut self) -> Result<NodeInfo, Error> {
        NodeInfo::SECTIONS.iter().for_each(|section| self.queue(["INFO", section]));
        self.flush().await?;
        let mut info = Info::default();
        for _ in NodeInfo::SECTIONS {
            info.append(self.read("INFO").await?.frame().bytes().unwrap_or_default());
        }
        Ok(NodeInfo::new(&info))
    }

    /// A setting of the node; `None` where CONFIG is forbidden, as it is on most hosted services.
    pub async fn config(&mut self, name: &str) -> Result<Option<String>, Error> {
        let reply = self.ask("CONFIG GET", &[name.as_bytes()]).await?;
        Ok(reply.frame().item(1).and_then(|value| value.text()).map(String::from))
    }

    pub fn queue<A: AsRef<[u8]>>(&mut self, args: impl IntoIterator<Item = A>) {
        self.control.queue(args);
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        self.control.flush().await.map_err(|error| self.broken(error))
    }

    /// The reply to a queued `command`.
    pub async fn read(&mut self, command: &str) -> Result<Reply, Error> {
        let reply = self.read_any().await?;
        self.accept(command, reply)
    }

    pub async fn read_any(&mut self) -> Result<Reply, Error> {
        self.control.read().await.map_err(|error| self.broken(error))
    }

    pub fn take_pushes(&mut self) -> Vec<Reply> {
        self.control.take_pushes()
    }

    /// Stretches the timeout for work on values of this size, until the next call.
    pub fn allow_for(&mut self, bytes: u64) {
        self.allow(Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND));
    }

    /// Stretches the timeout by this much, until the next call.
    pub fn allow(&mut self, more: Duration) {
        self.control.set_timeout(self.timeout + more);
    }

    /// Turns an error reply to `command` into an error.
    pub fn accept(&self, command: &str, reply: Reply) -> Result<Reply, Error> {
        match reply.frame().error() {
            Some(error) => Err(Error::of_reply(self.name(), command, error)),
            None => Ok(reply),
        }
    }

    fn broken(&self, error: ControlError) -> Error {
        Error::Unreachable { node: self.node.name.clone(), cause: error.to_string() }
    }
}
