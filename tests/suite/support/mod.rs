//! Servers, proxies and clients for the tests.
//!
//! | To get | Use |
//! |---|---|
//! | a proxy beside one plain Redis, whose replies must match | [`Pair`] |
//! | a proxy over nodes named `n0`, `n1`, ... | [`Fleet`] |
//! | one server, or one proxy set up by hand | [`Redis`], [`Proxy`] |
//! | a connection and its replies | [`Client`], [`Reply`] |
//! | a network that misbehaves on cue | [`Relay`] |
//! | files for TLS | [`Certificates`] |
//! | any other program | [`process`], [`programs`] |
//!
//! Over three nodes, the keys `in0`, `in1` and `in2` live on the node of that number, and so does any key with one
//! of them as its hash tag.
//!
//! Everything blocks, gives up after [`PATIENCE`], and stops what it started when it is dropped. Methods panic on
//! failure, except those named `try_*`.

pub mod certificates;
pub mod client;
pub mod command;
pub mod fleet;
pub mod pair;
pub mod port;
pub mod process;
pub mod programs;
pub mod proxy;
pub mod redis;
pub mod relay;
pub mod reply;
pub mod wait;

pub use certificates::Certificates;
pub use client::Client;
pub use fleet::Fleet;
pub use pair::Pair;
pub use port::Port;
pub use process::{Process, Signal};
pub use proxy::Proxy;
pub use redis::Redis;
pub use relay::Relay;
pub use reply::Reply;
pub use wait::{PATIENCE, eventually};
