//! Carrying a plan out. This is the only place where a client's command meets a node.
//!
//! Each worker has one [`Executor`], which puts the parts together and hands each kind of plan the few that it needs.
//! `routes` and `node_links` lead to the nodes, and `waiter` takes what they answer back to a `pending` command.
//! The `sequencer` decides when a command may go. Work across nodes runs through `cluster`, as a `program` of commands
//! or as one that reads `across` them first.

mod acl;
mod across;
mod admin;
mod attempts;
mod audit;
mod block;
mod bulletins;
mod client_command;
mod client_list;
mod cluster;
mod config;
mod counters;
mod courier;
mod drain;
mod errands;
mod executor;
mod footprint;
mod gate;
mod hot;
mod info;
mod journal;
mod login;
mod monitor;
mod multi;
mod node_links;
mod nodes;
mod own_news;
mod peers;
mod pending;
mod plain;
mod program;
mod publish;
mod quorum_locks;
mod recipes;
mod recovery;
mod replica_reads;
mod replication;
mod reports;
mod round;
mod routes;
mod scan;
mod scripts;
mod send;
mod sequencer;
mod settings;
mod shared;
mod shared_links;
mod shield;
mod slow_keys;
mod slowlog;
mod sponsor;
mod stats;
mod vetting;
mod waiter;
mod watch;
mod work;

pub use admin::{Admin, AdminCall};
pub use audit::{Advice, Finding};
pub use counters::{Counters, Event};
pub use executor::{Executor, Turn};
pub use gate::Holder;
pub use hot::Admitted;
pub use node_links::NodeLinks;
pub use own_news::Sequel;
pub use peers::Attendance;
pub use plain::PlainRun;
pub use replica_reads::suits_a_replica;
pub use routes::Routes;
pub use settings::{Policy, Settings, SlowlogSettings};
pub use shared::Shared;
pub use stats::{Load, Meter, Stats};
