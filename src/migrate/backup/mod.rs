//! A backup is a copy whose target is a file: a pass over all keys, rounds of those that changed, and a hold.
//!
//! The proxy that is asked for one runs it, and hands the records to the client that reads them (`channel`). That client
//! keeps the `file`. It also restores one, by sending the file's commands through a proxy like any others, so they find
//! their nodes in a fleet of any shape. Only what no client may do is left to `restore`.

mod channel;
mod file;
pub mod restore;

pub use channel::{Channel, Chunk, Recorder};
pub use file::{BackupReader, BackupWriter, FileError, Record};
