//! Commands that must read before they can write.
//!
//! Each reads under its transaction's marks, and is then left with only blind writes: `LMOVE` looks at the element and
//! at the destination's type, and becomes a pop here and a push there.

mod gather;
mod inputs;
mod moves;
mod pieces;
pub mod pops;
mod reader;
mod rebuild;
mod set_if;
mod sort;
pub mod streams;
mod tape;

pub use moves::{restore, try_restoring};
pub use reader::{Reader, Staged, first_error};
pub use tape::Tape;

use super::cluster::Txn;
use super::send::Steps;
use crate::command::Command;
use crate::error::Result;
use crate::exec::settings::Bounds;
use crate::plan::Across;

/// Does the reading. An error is the command's reply, unless the transaction has failed.
pub async fn stage(
    how: &Across,
    command: Command<'_>,
    txn: &Txn<'_>,
    limits: Bounds,
    tape: Option<&Tape>,
) -> Result<Staged> {
    let reader = Reader::new(txn, command, limits).await?.on_tape(tape);
    let staged = match how {
        Across::Gather => gather::stage(&reader).await,
        Across::Sort => sort::stage(&reader).await,
        Across::Copy { to_db } => moves::copy(&reader, *to_db).await,
        Across::Move(kind) => moves::stage(&reader, *kind).await,
        Across::MoveDb { to_db } => moves::to_database(&reader, *to_db).await,
        Across::Msetnx => set_if::msetnx(&reader).await,
        Across::Msetex => set_if::msetex(&reader).await,
        Across::Pop => pops::stage(&reader, None).await,
        Across::StreamRead => streams::Read::of(command)?.stage(&reader, None).await,
    }?;
    // A refusal of its step would come too late for the steps before it.
    let writer = staged.sends.iter().find(|send| send.writes).map(|send| send.node);
    let is_stored = staged.sends.iter().any(|send| send.writes && Some(send.node) != writer);
    let size = staged.sends.iter().map(|send| send.request.len()).sum();
    limits.check_storable(if is_stored { size } else { 0 }).map(|()| staged).map_err(|_| reader.too_large())
}

/// Runs a lone command's writes, and makes its reply.
pub async fn commit(txn: &Txn<'_>, staged: Staged, limits: Bounds) -> Result {
    let mut steps = Steps::new(txn.cluster.nodes.db);
    steps.add(&staged.sends);
    let (mut step, indexes) = steps.finish(limits)?;
    step.may_force = staged.may_force;
    let replies = txn.write(step).await?;
    (staged.finish)(&indexes.frames(&replies)?)
}
