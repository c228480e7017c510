//! Commands that need one node's reply before they can go on at another.

mod gather;
pub mod journal;
mod moves;
pub mod pops;
mod set_if;
pub mod streams;

use super::nodes::Nodes;
use crate::command::Command;
use crate::error::Result;
use crate::plan::Across;
use crate::resp::{RequestLimits, Value};

pub async fn run(
    how: Across,
    command: Command<'_>,
    nodes: &Nodes,
    journal: &journal::Journal,
    limits: RequestLimits,
) -> Result {
    match how {
        Across::Gather => gather::gather(command, nodes, limits).await,
        Across::Copy { to_db } => gather::copy(command, nodes, to_db, limits).await,
        Across::Sort { patterns } => gather::sort(command, nodes, patterns, limits).await,
        Across::Move(kind) => moves::across_nodes(command, nodes, kind, journal, limits).await,
        Across::MoveDb { to_db } => moves::to_database(command, nodes, to_db, journal, limits).await,
        Across::Msetnx => set_if::msetnx(command, nodes).await,
        Across::Msetex => set_if::msetex(command, nodes).await,
        Across::Pop => Ok(pops::multi_pop(command, nodes, command.arg(0)).await?.unwrap_or(Value::NullArray)),
        Across::StreamRead => streams::read(command, nodes).await,
    }
}
