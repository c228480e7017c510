//! No single point of failure: several proxies on etcd, nodes behind Sentinel, and restarts that nobody notices.

mod copying;
mod deployment;
pub mod etcd;
mod failover;
mod faults;
pub mod group;
mod late_writes;
mod replica_reads;
mod restart;
mod returning;
mod rights;
mod sentinels;
mod shard;
mod sharing;
mod state_move;
mod store;
pub mod upgrade;
