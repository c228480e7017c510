//! What the configuration and the nodes decide about serving clients.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::Knowledge;
use crate::hotkeys;
use crate::limits::Limits;
use crate::plan::{CrossNode, Rules};
use crate::resp::RequestLimits;
use crate::script::Catalogue;
use crate::session::{Accounts, User};
use crate::topology::Topology;

/// Room for what the proxy wraps a request in, such as a script's body.
const REQUEST_MARGIN: usize = 64 * 1024;

/// The part of the configuration that the workers need.
#[derive(Clone, Debug)]
pub struct Settings {
    pub workers: usize,
    pub database: u32,
    pub cross_node: CrossNode,
    pub timeout: Duration,
    pub connect_timeout: Duration,
    pub keepalive: Duration,
    pub protected_mode: bool,
    pub allow_misplaced: bool,
    /// Connections that send `READONLY` may read from replicas.
    pub replica_reads: bool,
    pub users: Vec<User>,
    pub slowlog: SlowlogSettings,
    pub hotkeys: hotkeys::Settings,
    pub limits: Limits,
    /// Links are opened ahead of need, because a proxy whose lease has lapsed may open none.
    pub has_lease: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlowlogSettings {
    pub slower_than: Duration,
    pub entries: usize,
}

impl Default for SlowlogSettings {
    fn default() -> Self {
        Self { slower_than: Duration::from_millis(10), entries: 128 }
    }
}

/// The bytes that the requests which the proxy makes up may have.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// As for a client's: in all, and in one argument.
    pub size: usize,
    pub bulk: usize,
    /// A node hangs up on more in one transaction.
    pub node_request: usize,
}

/// A worker's copy of all that can change besides the topology.
pub struct Policy {
    pub settings: Arc<Settings>,
    pub knowledge: Arc<Knowledge>,
    pub scripts: Arc<Catalogue>,
    pub accounts: Accounts,
    pub request_limits: RequestLimits,
    pub bounds: Bounds,
}

impl Policy {
    pub fn new(settings: Arc<Settings>, knowledge: Arc<Knowledge>, scripts: Arc<Catalogue>) -> Self {
        let (limits, facts) = (&settings.limits, &knowledge.facts);
        let size = limits.request_size.saturating_add(REQUEST_MARGIN);
        // A node hangs up on a request with more.
        let max_arguments = if facts.version_numbers() < vec![7] { 1 << 20 } else { i32::MAX as usize };
        let request_limits = RequestLimits {
            arguments: limits.arguments.min(max_arguments),
            bulk: facts.bulk_limit,
            size: size.min(facts.request_limit).saturating_sub(REQUEST_MARGIN),
            inline: limits.inline_length,
        };
        let bounds = Bounds { size: request_limits.size, bulk: facts.bulk_limit, node_request: facts.request_limit };
        Self {
            accounts: Accounts::new(&settings.users, settings.protected_mode),
            request_limits,
            bounds,
            settings,
            knowledge,
            scripts,
        }
    }

    #[inline]
    pub fn rules<'a>(&'a self, topology: &'a Topology) -> Rules<'a> {
        Rules {
            topology,
            cross_node: self.settings.cross_node,
            databases: self.knowledge.facts.databases,
            max_transaction: self.settings.limits.transaction_size,
            table: &self.knowledge.table,
            scripts: &self.scripts,
            script_memory: self.settings.limits.script_memory,
        }
    }

    /// For the commands inside a transaction, which has been allowed already.
    pub fn atomic_rules<'a>(&'a self, topology: &'a Topology) -> Rules<'a> {
        Rules { cross_node: CrossNode::Atomic, ..self.rules(topology) }
    }
}
