//! The stored record, and the note that each proxy keeps beside it. Both are storage formats.

use serde::{Deserialize, Serialize};

use super::{Layout, LeaseId, PausedKeys, StoreError};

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
    /// The rings by which a change placed keys that it then failed to delete. Such keys are out of date, not strays.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untidy: Vec<Layout>,
    /// False in a record of ringway 0.1, whose scripts wrote undeclared keys to whichever node they ran on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repaired: bool,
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
    #[serde(default, skip_serializing_if = "Job::is_resize")]
    pub job: Job,
    /// Proxies make the writers of these keys wait, for as long as the change can go either way.
    #[serde(default, skip_serializing_if = "PausedKeys::is_empty")]
    pub paused: PausedKeys,
}

/// What a change does. Only one runs at a time, whatever its job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum Job {
    /// Goes from one topology to the next.
    #[default]
    Resize,
    /// The same, where a node's new address is that of its replica, which follows `primary` until the hold.
    Promote { primary: Primary },
    /// Moves strays to their owners. The topology stays.
    Repair,
    /// Copies every key to a client of the proxy with this lease. The topology stays.
    Backup { lease: LeaseId },
}

/// Where a replica finds its primary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Primary {
    pub host: String,
    pub port: u16,
}

impl Change {
    /// Once it is decided: the ring that placed the keys which it has to delete.
    pub fn abandoned_layout(&self) -> &Layout {
        if matches!(self.phase, Phase::Cleaning { .. }) { &self.from } else { &self.to }
    }
}

impl Job {
    fn is_resize(&self) -> bool {
        *self == Self::Resize
    }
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
    /// Committed: the record's topology is the new one. A receipt with this id was the last thing written to each target.
    Cleaning {
        #[serde(rename = "witness")]
        receipt: String,
    },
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
    /// The strays that a repair has left where they were, and the out-of-date keys of earlier changes that it found.
    #[serde(skip_serializing_if = "is_zero")]
    pub conflicts: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub leftovers: u64,
    pub eta_ms: Option<u64>,
    pub rounds: u64,
    pub restarts: u64,
    pub holds: u64,
    /// How long clients waited in the latest hold.
    pub hold_us: u64,
    /// Why the copy or the hold last had to be tried again.
    pub retry: Option<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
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
        Self { format: FORMAT, step: 1, topology, change: None, last: None, untidy: Vec::new(), is_repaired: true }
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
        if !changing.chain([&record.topology]).chain(&record.untidy).all(Layout::is_intact) {
            return Err(damaged("its nodes and ring settings do not match their digest".into()));
        }
        Ok(record)
    }

    /// The last change, if it has tidying left to do and no other has begun.
    pub fn owed(&self) -> Option<&Change> {
        self.last.as_ref()?.owed.as_ref().filter(|_| self.change.is_none())
    }

    /// [`Self::untidy`], which a record that was written without that list still implies for the change that is owed.
    pub fn untidy_layouts(&self) -> Vec<Layout> {
        let owed = self.last.as_ref().and_then(|last| last.owed.as_ref()).map(Change::abandoned_layout);
        self.untidy.iter().chain(owed.filter(|layout| !self.untidy.contains(layout))).cloned().collect()
    }

    /// Whether a repair is still to look for the keys that ringway 0.1 misplaced. The elected proxy starts one.
    pub fn needs_repair(&self) -> bool {
        !self.is_repaired && self.topology.nodes.len() > 1
    }

    pub fn phase(&self) -> Option<&Phase> {
        self.change.as_ref().map(|change| &change.phase)
    }
}
