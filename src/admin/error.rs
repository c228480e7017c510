//! Why a `PROXY` subcommand was not carried out.

use std::sync::Arc;

use crate::command::subcommands::Subcommand;
use crate::config::ConfigError;
use crate::hotkeys::Scope;
use crate::migrate::Refusal;
use crate::net::AddressError;
use crate::resp::Value;
use crate::topology::StoreError;

/// None of these quotes an argument, which may be an address with a password.
#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("unknown subcommand '{0}'. Try PROXY HELP.")]
    Unknown(String),
    #[error("PROXY {} takes a user with `admin: true`", .0.name)]
    NotAdmin(&'static Subcommand),
    #[error("PROXY {} reaches every key, and this user may touch only some", .0.name)]
    Confined(&'static Subcommand),
    #[error("node {node} is down ({cause}), and a backup needs every node")]
    NodeDown { node: Arc<str>, cause: Arc<str> },
    #[error("wrong number of arguments for 'proxy|{}' command", .0.name.to_lowercase())]
    Arity(&'static Subcommand),
    #[error("syntax error; the form is PROXY {}", .0.form())]
    Syntax(&'static Subcommand),
    #[error("the arguments of PROXY {} must be UTF-8", .0.name)]
    NotText(&'static Subcommand),
    #[error("invalid address: {0}")]
    Address(#[from] AddressError),
    #[error("a weight is a whole number from 1 up")]
    Weight,
    #[error("a database is a number from 0 up")]
    Database,
    #[error("the limit must be a whole number from 0 to {}", u32::MAX)]
    Limit,
    #[error("the glob must be UTF-8 of at most {0} bytes; ? matches any other byte")]
    Glob(usize),
    #[error("{0}")]
    Scope(<Scope as std::str::FromStr>::Err),
    #[error(transparent)]
    ClampRefused(Box<dyn std::error::Error + Send + Sync>),
    #[error("the clamps cannot be stored: {0}; edit hotkeys.clamp in the file and use PROXY RELOAD instead")]
    ClampsNotStored(StoreError),
    #[error("no transaction with that id is in doubt; PROXY TRANSACTIONS lists those that are")]
    NotInDoubt,
    #[error("the verdict is noted, but a node has yet to take it; PROXY TRANSACTIONS shows why")]
    NotResolvedYet,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Reload(#[from] ReloadError),
}

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("there is no file to reload: the proxy was started without --config")]
    NoFile,
    /// In the words of the embedding program's [`crate::Reloader`].
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl From<AdminError> for Value {
    fn from(error: AdminError) -> Self {
        let code = if matches!(error, AdminError::NotAdmin(_) | AdminError::Confined(_)) { "NOPERM" } else { "ERR" };
        Value::error(format!("{code} {error}"))
    }
}
