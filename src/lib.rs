//! A transparent Redis sharding proxy.

pub mod hotring;
pub mod ring;

mod buffer;
mod command;
mod config;
mod glob;
mod hot;
mod link;
mod net;
mod recipes;
mod resize;
mod resp;
mod topology;
