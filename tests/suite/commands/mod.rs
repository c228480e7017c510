//! Every family of commands, beside one plain Redis.

mod audit;
mod blocking;
mod clients;
mod connection;
mod cross_node;
mod differential;
mod keyspace;
mod moves;
mod one_server;
mod own_news;
mod pubsub;
mod scripts;
mod server;
mod table;
mod tracking;
mod transactions;
