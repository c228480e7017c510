//! What a command comes to: a request, a session and a ring in, a [`Plan`] out.
//!
//! Nothing here does I/O, counts anything or changes the session. `exec` carries a plan out.

pub mod client;
mod command_info;
pub mod connection;
pub mod cursor;
mod keyed;
mod keyspace;
mod merge;
pub mod pubsub;
mod recipes;
mod rules;
pub mod scripts;
pub mod server;
pub mod sort;
mod split;
mod spread;
#[cfg(test)]
mod tests;
mod transaction;
mod view;

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;

pub use keyed::copy_database;
pub use merge::Merge;
pub use rules::{CrossNode, Rules, holders};
pub use split::Shares;
pub use spread::Spread;
pub use transaction::{check_queueable, selected_by};
pub use view::View;

use crate::command::{self, Command, Recipe, Serve};
use crate::error::{Error, Result};
use crate::recipes::{Call, QuorumCall};
use crate::resp::Value;
use crate::session::Session;

/// One for each node that a command goes to, with no allocation while they are few.
pub type PerNode<T> = SmallVec<[T; 8]>;

/// A node is its index in the ring.
#[derive(Debug)]
pub enum Plan {
    Reply(Value),
    /// The request goes to this node as it is, and the reply back to the client.
    Forward(usize),
    /// The same, to any node that is up.
    ForwardToAny,
    /// Requests for several nodes, in one round.
    Scatter {
        parts: Vec<Part>,
        merge: Merge,
    },
    /// The client's own request for several nodes, in one round.
    Broadcast {
        to: Audience,
        merge: Merge,
    },
    /// A page of `SCAN`, from the client's cursor.
    Scan(u64),
    /// A command that needs one node's reply before it can go on at another.
    Across(Across),
    /// A command that waits for its keys. A timeout of zero is for ever.
    Block {
        what: Blocking,
        timeout: Duration,
    },
    Script(scripts::Request),
    Recipe {
        recipe: Recipe,
        node: usize,
        call: Call,
    },
    /// A lock that is kept on several nodes.
    Quorum {
        recipe: Recipe,
        call: QuorumCall,
    },
    Connection(connection::Change),
    Client(client::Request),
    PubSub(pubsub::Request),
    Server(server::Request),
    Multi,
    Discard,
    Watch,
    Unwatch,
    /// A plan for each queued command. `home` is the node of all their keys, if they have one.
    Exec {
        plans: Vec<Result<Plan>>,
        home: Spread,
    },
    /// `PROXY ...`
    Admin,
}

/// A request for one node.
#[derive(Debug, PartialEq, Eq)]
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

#[derive(Debug, PartialEq, Eq)]
pub enum Audience {
    /// One node that is up.
    Any,
    /// Those that are up.
    Live,
    Nodes(Range<usize>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Across {
    /// Reads several keys and writes at most one.
    Gather,
    Copy {
        to_db: u32,
    },
    Sort,
    Move(command::Move),
    MoveDb {
        to_db: u32,
    },
    Msetnx,
    Msetex,
    /// `LMPOP` and `ZMPOP`.
    Pop,
    StreamRead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// With the index of its timeout.
    Pop(command::Block, usize),
    StreamRead,
}

pub struct Planned {
    pub plan: Result<Plan>,
    /// How the command's keys lie, for the audit.
    pub spread: Spread,
}

pub fn plan(command: Command, session: &Session, rules: &Rules) -> Planned {
    match command.spec.serve {
        Serve::Transaction(which) => transaction::plan(command, which, session, rules),
        _ => plan_one(command, session, rules, false),
    }
}

/// For a command inside `MULTI`.
pub fn plan_queued(command: Command, session: &Session, rules: &Rules) -> Result<Plan> {
    plan_one(command, session, rules, true).plan
}

/// A command that is `queued` by `MULTI` does not block.
fn plan_one(command: Command, session: &Session, rules: &Rules, queued: bool) -> Planned {
    let plan = match command.spec.serve {
        Serve::Split(split) => return split::plan(command, split, rules),
        Serve::Keyed
        | Serve::Msetnx
        | Serve::Msetex
        | Serve::Gather
        | Serve::Copy
        | Serve::Sort
        | Serve::Move(_)
        | Serve::MoveDb
        | Serve::Pop
        | Serve::Block(_)
        | Serve::Xread => return keyed::plan(command, rules, queued),
        Serve::Eval | Serve::Evalsha | Serve::Fcall => return scripts::plan_call(command, session, rules),
        Serve::Script(which) => Ok(scripts::plan_upkeep(command, which, queued)),
        Serve::Recipe(recipe) => recipes::plan(command, recipe, rules),
        Serve::AnyNode => Ok(Plan::ForwardToAny),
        Serve::NodeWide => keyspace::plan_node_wide(command, rules),
        Serve::Keyspace(which) => keyspace::plan(command, which, rules),
        Serve::Connection(which) => connection::plan(command, which, session, rules),
        Serve::Client(which) => client::plan(command, which),
        Serve::PubSub(which) => pubsub::plan(command, which, rules),
        Serve::Server(which) => server::plan(command, which, rules),
        // The only one that is ever queued.
        Serve::Transaction(_) => Ok(Plan::Unwatch),
        Serve::Proxy => Ok(Plan::Admin),
        Serve::Refused(reason) => Err(Error::NotServed { command: command.spec.name, reason }),
    };
    Planned { plan, spread: Spread::Keyless }
}
