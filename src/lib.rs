//! A transparent Redis sharding proxy.
//!
//! The library has three public parts: [`ring`] places keys on nodes, [`hotring`] finds the most frequent keys in a
//! stream, and [`Server`] runs a proxy.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let config = ringway::Config::parse("nodes: [127.0.0.1:7001, 127.0.0.1:7002]")?;
//! let server = ringway::Server::start(config, None).await?;
//! tokio::signal::ctrl_c().await?;
//! server.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! The private modules are layers. Each imports only from those above it here, and a test holds them to that.
//!
//! | Module | Its job |
//! |---|---|
//! | `buffer`, `glob`, `text`, `net`, `resp`, `mailbox` | bytes, patterns, printable names, sockets, the wire protocol, and messages between threads |
//! | `own_keys`, `limits` | the names of the proxy's own keys; the bounds on what clients make it hold |
//! | [`ring`], [`hotring`] | the two public libraries |
//! | `error` | every failure as a type, and the words that a client gets for it |
//! | `command` | the command table: arity, keys, flags, and how each command is served |
//! | `topology` | the versioned list of nodes, its stores, and the proxies that share it |
//! | `backend` | links, pools, feeds and health; what a node says of itself |
//! | `hotkeys` | counting, clamps and the cache |
//! | `recipes` | the limiter's and the locks' scripts |
//! | `session` | what a client has set, and its outbox: data, with no way to a worker |
//! | `txn` | work across nodes as one step: marks, records, recovery and the other proxies; no I/O |
//! | `plan` | a request, a session and a ring in, a plan out; no I/O |
//! | `pubsub`, `tracking`, `blocking` | each owns its state, and is handed the links that it needs |
//! | `exec` | carries a plan out |
//! | `frontend` | workers, connections, and the phases of a request |
//! | `migrate` | copies keys, cuts over and cleans up |
//! | `config`, `admin`, `web`, `server`, `cli` | the outside: the file, `PROXY ...`, HTTP, starting up, the command line |

pub mod hotring;
pub mod ring;

mod admin;
mod backend;
mod blocking;
mod buffer;
mod cli;
mod command;
mod config;
mod error;
mod exec;
mod frontend;
mod glob;
mod hotkeys;
mod limits;
mod mailbox;
mod migrate;
mod net;
mod own_keys;
mod plan;
mod pubsub;
mod recipes;
mod resp;
mod script;
mod server;
mod session;
mod text;
mod topology;
mod tracking;
mod txn;
mod web;

#[doc(hidden)]
pub use cli::main;
pub use config::{Config, ConfigError};
pub use server::{Reloader, Server, StartError};
