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
//! A request goes one way through the private modules, and each knows only those listed before it:
//!
//! | Module | Its job |
//! |---|---|
//! | `buffer`, `glob`, `net` | pooled byte queues; Redis's patterns; addresses, sockets and TLS |
//! | `own_keys` | the names of the keys that the proxy keeps for itself |
//! | `resp` | finds where requests and replies end, and writes small replies |
//! | `command` | the command table: arity, keys, flags, and how each command is served |
//! | `backend` | connections to nodes, and their health |
//! | `topology` | the versioned list of nodes, and its stores |
//! | `hotkeys` | the hot-key report, clamps and the cache |
//! | `recipes` | the limiter's and the locks' scripts |
//! | `migrate` | copies keys, cuts over and cleans up |
//! | `config` | the configuration file |
//! | `proxy` | workers, sessions, and what each command comes to |
//! | `admin`, `web` | `PROXY ...`, and HTTP |
//! | `server`, `cli` | putting it all together, and the command line |

pub mod hotring;
pub mod ring;

mod admin;
mod backend;
mod buffer;
mod cli;
mod command;
mod config;
mod glob;
mod hotkeys;
mod migrate;
mod net;
mod own_keys;
mod proxy;
mod recipes;
mod resp;
mod server;
mod topology;
mod web;

#[doc(hidden)]
pub use cli::main;
pub use config::{Config, ConfigError};
pub use server::{Reloader, Server, StartError};
