//! etcd's replies, as its gateway words them: bytes in base64, 64-bit numbers in strings, and zero values left out.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Header {
    #[serde(deserialize_with = "number")]
    pub revision: u64,
    #[serde(deserialize_with = "number")]
    pub raft_term: u64,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(deserialize_with = "bytes")]
    pub key: Arc<[u8]>,
    #[serde(deserialize_with = "bytes")]
    pub value: Arc<[u8]>,
    #[serde(deserialize_with = "number")]
    pub create_revision: u64,
    #[serde(deserialize_with = "number")]
    pub mod_revision: u64,
    #[serde(deserialize_with = "number")]
    pub lease: u64,
}

#[derive(Deserialize)]
pub struct Range {
    pub header: Header,
    #[serde(default)]
    pub kvs: Vec<Entry>,
}

#[derive(Deserialize)]
pub struct Transaction {
    #[serde(default)]
    pub succeeded: bool,
}

/// A lease that was granted or renewed. One that has lapsed has no time to live.
#[derive(Deserialize)]
pub struct Granted {
    pub header: Header,
    #[serde(rename = "ID", deserialize_with = "number")]
    pub id: u64,
    #[serde(default, rename = "TTL", deserialize_with = "number")]
    pub ttl: u64,
}

#[derive(Deserialize)]
pub struct Login {
    pub token: String,
}

/// One message of a streaming method.
#[derive(Deserialize)]
pub struct Streamed<T> {
    pub result: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Watched {
    /// Among other causes, because the revisions that it had yet to deliver were compacted.
    pub canceled: bool,
    /// All those of one revision come together.
    pub events: Vec<Event>,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(default, rename = "type")]
    pub kind: EventKind,
    pub kv: Entry,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventKind {
    #[default]
    Put,
    Delete,
}

/// A gRPC error. Streams wrap it in another object.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Refusal {
    Plain {
        #[serde(alias = "grpc_code")]
        code: u32,
        message: String,
    },
    Streamed {
        error: Box<Refusal>,
    },
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<[u8]>, D::Error> {
    STANDARD.decode(String::deserialize(from)?).map(Arc::from).map_err(D::Error::custom)
}

fn number<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    String::deserialize(from)?.parse().map_err(D::Error::custom)
}
