//! Carrying a plan out. This is the only place where a client's command meets a node.
//!
//! Each worker has one [`Executor`], which puts the parts together and hands each kind of plan the few that it needs.
//! `routes` and `node_links` lead to the nodes, and `waiter` takes what they answer back to a `pending` command.

mod across;
mod admin;
mod attempts;
mod audit;
mod client_command;
mod client_list;
mod counters;
mod executor;
mod gate;
mod hot;
mod info;
mod login;
mod monitor;
mod multi;
mod node_links;
mod nodes;
mod pending;
mod publish;
mod recipes;
mod replication;
mod round;
mod routes;
mod scan;
mod script_memory;
mod scripts;
mod settings;
mod shared;
mod slowlog;
mod stats;
mod waiter;
mod watch;
mod work;

pub use admin::{Admin, AdminCall};
pub use audit::Finding;
pub use counters::{Counters, Event};
pub use executor::{Executor, Turn};
pub use gate::Holder;
pub use hot::Admitted;
pub use node_links::NodeLinks;
pub use pending::Pending;
pub use routes::Routes;
pub use settings::{Policy, Settings, SlowlogSettings};
pub use shared::Shared;
pub use stats::{Load, Meter, Stats};
