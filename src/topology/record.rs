//! The stored record, and the note that each proxy keeps beside it. Both are storage formats.

use serde::{Deserialize, Serialize};

use super::{Layout, StoreError};

const FORMAT: u64 = 1;

/// Everything that proxies must agree on. It only ever changes as a whole, by compare-and-swap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u64,
    /// Rises whenever proxies have something to do or to acknowledge. News of progress leaves it alone.
    pub step: u64,
    /// What requests are routed by.
    pub topology: Layout,
    pub change: Option<Change>,
    pub last: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Counts the fleet's changes, whatever became of them.
    pub id: u64,
    /// Such as `add node-4`.
    pub description: String,
    pub from: Layout,
    pub to: Layout,
    /// False when only the ring changes.
    pub copy: bool,
    pub force: bool,
    pub phase: Phase,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum Phase {
    /// No key has been written or deleted, so the change can simply be dropped.
    Preparing,
    /// Proxies delay each write to a moving key by `brake_ms`.
    Copying { brake_ms: u64 },
    /// Proxies hold their clients. Any of them may cancel the hold once it has lasted for `budget_ms`.
    Holding { budget_ms: u64 },
    /// Committed: the record's topology is the new one. `witness` was the last thing written to each target before.
    Cleaning { witness: String },
    /// Given up: the copies are being deleted.
    Undoing { cause: String },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// In milliseconds since 1970.
    pub started_at: u64,
    /// How many keys are expected to move.
    pub keys_total: u64,
    pub keys_copied: u64,
    /// Copies made again because the key had changed.
    pub keys_recopied: u64,
    pub bytes_copied: u64,
    pub keys_cleaned: u64,
    pub eta_ms: Option<u64>,
    pub rounds: u64,
    pub restarts: u64,
    pub holds: u64,
    /// How long clients waited in the latest hold.
    pub hold_us: u64,
    /// Why the copy or the hold last had to be tried again.
    pub retry: Option<String>,
}

/// How a change ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub id: u64,
    pub description: String,
    pub committed: bool,
    pub error: Option<String>,
    pub elapsed_ms: u64,
    pub progress: Progress,
    /// The change as it ended, if a node was away then and still has keys to delete.
    pub owed: Option<Change>,
}

/// What a proxy tells the others about itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    /// Where it listens.
    pub address: String,
    /// Of the topology that it serves.
    pub epoch: u64,
    /// The latest step of the record that it has carried out.
    pub step: u64,
    pub hold_us: u64,
    /// Whatever else it publishes, such as its hot keys.
    pub report: serde_json::Value,
}

impl Record {
    pub fn new(topology: Layout) -> Self {
        Self { format: FORMAT, step: 1, topology, change: None, last: None }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec_pretty(self).expect("a record's maps are keyed by strings");
        bytes.push(b'\n');
        bytes
    }

    /// `location` is for the error message.
    pub fn decode(bytes: &[u8], location: &str) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        let damaged = |cause: String| StoreError::Damaged { location: location.into(), cause };
        // serde's own message may quote a value, and values include passwords.
        let unreadable = |error: serde_json::Error| {
            damaged(format!("unreadable at line {}, column {}", error.line(), error.column()))
        };

        match serde_json::from_slice::<Header>(bytes).map_err(unreadable)?.format {
            FORMAT => {}
            0 => return Err(damaged("there is no format 0".into())),
            format => return Err(StoreError::Newer { location: location.into(), format }),
        }
        let record: Self = serde_json::from_slice(bytes).map_err(unreadable)?;
        let changing = record.change.iter().chain(record.owed()).flat_map(|change| [&change.from, &change.to]);
        if !changing.chain([&record.topology]).all(Layout::is_intact) {
            return Err(damaged("its nodes and ring settings do not match their digest".into()));
        }
        Ok(record)
    }

    /// The last change, if it has tidying left to do and no other has begun.
    pub fn owed(&self) -> Option<&Change> {
        self.last.as_ref()?.owed.as_ref().filter(|_| self.change.is_none())
    }

    pub fn phase(&self) -> Option<&Phase> {
        self.change.as_ref().map(|change| &change.phase)
    }
}
