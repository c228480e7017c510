//! The command table: for each command its arity, its keys, its flags and how the proxy serves it.
//!
//! `rows` lists what Redis and Valkey know today, `learn` adds what the nodes know besides, and [`Table::find`] takes a
//! request to its [`Spec`]. `docs/commands.md` is generated from the same rows.

pub mod describe;
pub mod stream_writes;
pub mod subcommands;

mod invocation;
mod keys;
mod learn;
mod options;
mod rejection;
mod rows;
mod serve;
mod spec;
mod table;

#[cfg(test)]
pub mod tests;

pub use invocation::{Command, OwnedCommand};
pub use keys::{Begin, Find, Place};
pub use options::{StreamRead, is_option, restore_ttl};
pub use rejection::Rejection;
pub use rows::CONTAINER;
pub use serve::{
    Acl, Block, Client, Connection, Keyspace, Move, PubSub, Recipe, Report, Script, Serve, Server, Split, Transaction,
};
pub use spec::{Flags, Spec};
pub use table::Table;

/// Every [`Spec::id`] is below this, so a plain array can hold a counter for each command.
pub const MAX_IDS: usize = 1024;
