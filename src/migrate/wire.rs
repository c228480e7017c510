//! A connection for the work of a change, whose failures name the node and say whether to try again.

use std::time::Duration;

use tokio::sync::watch;

use super::membership::Seat;
use crate::backend::{Control, ControlError, Handshake};
use crate::net::Dialer;
use crate::resp::{Protocol, Reply};
use crate::topology::{LeaseId, Node};

/// A node is given a second more for each so many bytes that it has to dump or restore.
const SLOWEST_BYTES_PER_SECOND: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It may come back.
    #[error("node {node} cannot be reached: {cause}")]
    Unreachable { node: String, cause: String },
    /// What has been copied can no longer be trusted, but a fresh copy may do.
    #[error("{0}")]
    Disturbed(String),
    #[error("{0}")]
    Fatal(String),
}

/// Opens wires.
#[derive(Clone)]
pub struct Dial {
    pub dialer: Dialer,
    pub timeout: Duration,
    pub link_name: String,
    /// The lease that the name stands for, and where to see whether it is still good.
    pub lease: Option<(LeaseId, watch::Receiver<Seat>)>,
}

impl Dial {
    pub async fn open(&self, node: &Node) -> Result<Wire, Fault> {
        self.open_as(node, Protocol::Resp2).await
    }

    pub async fn open_as(&self, node: &Node, protocol: Protocol) -> Result<Wire, Fault> {
        let unreachable = |cause: String| Fault::Unreachable { node: node.name.clone(), cause };
        let handshake = Handshake { protocol, db: 0, name: self.link_name.clone() };
        let connected = Control::connect(&self.dialer, &node.address, &handshake, self.timeout).await;
        let control = connected.map_err(|error| unreachable(error.to_string()))?;
        // Checked after naming: whoever takes over once the lease has lapsed then finds this link, and kills it.
        if self.lease.as_ref().is_some_and(|(lease, seat)| !seat.borrow().holds(*lease)) {
            return Err(unreachable("this proxy's lease has lapsed".into()));
        }
        Ok(Wire { control, node: node.clone(), db: 0, timeout: self.timeout })
    }
}

pub struct Wire {
    control: Control,
    node: Node,
    db: u32,
    timeout: Duration,
}

impl Wire {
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
    pub async fn select(&mut self, db: u32) -> Result<(), Fault> {
        if self.db != db {
            self.queue(["SELECT", &db.to_string()]);
            self.flush().await?;
            self.read(&format!("SELECT {db}")).await?;
            self.db = db;
        }
        Ok(())
    }

    /// Runs the command that is spelled by the words of `command` and then `args`.
    pub async fn call(&mut self, command: &str, args: &[&[u8]]) -> Result<Reply, Fault> {
        let reply = self.ask(command, args).await?;
        self.accept(command, reply)
    }

    /// Like [`Self::call`], but an error reply is a reply.
    pub async fn ask(&mut self, command: &str, args: &[&[u8]]) -> Result<Reply, Fault> {
        self.queue(command.split(' ').map(str::as_bytes).chain(args.iter().copied()));
        self.flush().await?;
        self.read_any().await
    }

    /// A setting of the node; `None` where CONFIG is forbidden, as it is on most hosted services.
    pub async fn config(&mut self, name: &str) -> Result<Option<String>, Fault> {
        let reply = self.ask("CONFIG GET", &[name.as_bytes()]).await?;
        Ok(reply.frame().item(1).and_then(|value| value.text()).map(String::from))
    }

    pub fn queue<A: AsRef<[u8]>>(&mut self, args: impl IntoIterator<Item = A>) {
        self.control.queue(args);
    }

    pub async fn flush(&mut self) -> Result<(), Fault> {
        self.control.flush().await.map_err(|error| self.broken(error))
    }

    /// The reply to a queued `command`.
    pub async fn read(&mut self, command: &str) -> Result<Reply, Fault> {
        let reply = self.read_any().await?;
        self.accept(command, reply)
    }

    pub async fn read_any(&mut self) -> Result<Reply, Fault> {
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

    /// Turns an error reply to `command` into a fault.
    pub fn accept(&self, command: &str, reply: Reply) -> Result<Reply, Fault> {
        let Some(error) = reply.frame().error() else { return Ok(reply) };
        let (node, error) = (self.name(), String::from_utf8_lossy(error));
        Err(match error.split(' ').next() {
            Some("LOADING" | "BUSY" | "MASTERDOWN" | "READONLY" | "NOREPLICAS") => {
                Fault::Unreachable { node: node.into(), cause: error.into() }
            }
            Some("OOM") => Fault::Fatal(format!("node {node} is out of memory ({error}); raise its maxmemory")),
            Some("NOPERM") => Fault::Fatal(format!("node {node} forbids {command}, which a change needs: {error}")),
            // The node's text would quote the arguments, which may be a client's data.
            _ if error.starts_with("ERR unknown command") => {
                Fault::Fatal(format!("node {node} forbids {command}, which a change needs: it is unknown there"))
            }
            _ => Fault::Fatal(format!("node {node} refused {command}: {error}")),
        })
    }

    fn broken(&self, error: ControlError) -> Fault {
        Fault::Unreachable { node: self.node.name.clone(), cause: error.to_string() }
    }
}

/// A key's name as it goes into a message: escaped, and cut short if it is long.
pub fn quote(key: &[u8]) -> String {
    const LONGEST: usize = 200;
    let ellipsis = if key.len() > LONGEST { "..." } else { "" };
    format!("\"{}{ellipsis}\"", key[..key.len().min(LONGEST)].escape_ascii())
}
