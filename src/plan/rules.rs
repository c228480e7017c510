//! What a plan depends on besides the request and the session, and the arguments that many commands share.

use std::ops::Range;
use std::time::Duration;

use crate::command::{Command, Table};
use crate::error::Usage;
use crate::ring::Ring;
use crate::script::Catalogue;
use crate::topology::Topology;

/// What happens to a command whose keys share no token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrossNode {
    /// It runs as one step, which nobody sees half of.
    Atomic,
    /// What needs no node's reply first is served in parts, each atomic on its node.
    Split,
    /// It is refused, unless it is one of the commands that split without changing their meaning.
    Strict,
}

pub struct Rules<'a> {
    pub topology: &'a Topology,
    pub cross_node: CrossNode,
    /// The fewest that any node has.
    pub databases: u32,
    /// `limits.transaction_size`
    pub max_transaction: usize,
    pub table: &'a Table,
    pub scripts: &'a Catalogue,
    /// `limits.script_memory`
    pub script_memory: usize,
}

impl<'a> Rules<'a> {
    pub fn ring(&self) -> &'a Ring {
        self.topology.ring()
    }

    pub fn all_nodes(&self) -> Range<usize> {
        0..self.topology.nodes().len()
    }

    pub fn holders(&self, db: u32) -> Range<usize> {
        holders(self.topology, db)
    }

    /// The database that an argument names.
    pub fn database(&self, command: Command, index: usize) -> Result<u32, Usage> {
        database(command, index, self.databases)
    }
}

pub fn database(command: Command, index: usize, databases: u32) -> Result<u32, Usage> {
    let db = command.request.int(index).filter(|&db| i32::try_from(db).is_ok()).ok_or(Usage::NotAnInteger)?;
    u32::try_from(db).ok().filter(|&db| db < databases).ok_or(Usage::NoSuchDatabase)
}

/// The nodes that hold keys of `db`.
pub fn holders(topology: &Topology, db: u32) -> Range<usize> {
    topology.ring().whole_database(db).map_or(0..topology.nodes().len(), |node| node..node + 1)
}

pub fn timeout_in_seconds(command: Command, index: usize) -> Result<Duration, Usage> {
    let seconds = str::from_utf8(command.arg(index)).ok().and_then(|text| text.parse::<f64>().ok());
    match seconds.filter(|seconds| !seconds.is_nan()).ok_or(Usage::TimeoutNotAFloat)? {
        seconds if seconds < 0.0 => Err(Usage::TimeoutNegative),
        seconds if seconds * 1000.0 > (i64::MAX / 2) as f64 => Err(Usage::TimeoutTooLong),
        seconds => Ok(Duration::from_millis((seconds * 1000.0).ceil() as u64)),
    }
}

pub fn timeout_in_millis(command: Command, index: usize) -> Result<Duration, Usage> {
    match command.request.int(index).ok_or(Usage::TimeoutNotAnInteger)? {
        ..0 => Err(Usage::TimeoutNegative),
        millis if millis > i64::MAX / 2 => Err(Usage::TimeoutTooLong),
        millis => Ok(Duration::from_millis(millis as u64)),
    }
}

/// Redis's error for a subcommand that has more arguments than its arity can rule out.
pub fn surplus_arguments(command: Command) -> Usage {
    let (command, subcommand) = (Usage::quoted(&command.arg(0).to_ascii_uppercase()), Usage::quoted(command.arg(1)));
    Usage::SurplusArguments { command, subcommand }
}
