//! Changing the topology under load: copy, then cut over.
//!
//! A key's old owner stays the only truth until one compare-and-swap of the stored record, so the data path has no
//! migrating state, and whatever goes wrong before that instant is mended by deleting the copies.
//!
//! ```text
//! preflight ─► Preparing ─► Copying ─► Holding ─► Cleaning
//!                            │   ▲        │
//!                            │   └────────┤ over budget, or disturbed
//!                            └─► Undoing ◄┘
//! ```
//!
//! Every proxy carries out each step of the record (`follower`). The elected one also moves the record on
//! (`coordinator`), and does the work on the nodes (`transfer` with `copy`, then `cleanup`). A proxy with a state file
//! is a fleet of one. `edit`, `plan`, `pacer` and `transitions` make the decisions, and touch no socket. A `repair` and a
//! `backup` are changes too, so that neither runs beside a resize.

mod backup;
mod cleanup;
mod connection;
mod coordinator;
mod copy;
mod data_path;
mod edit;
mod error;
mod estimate;
mod failpoint;
mod features;
mod fence;
mod follower;
mod functions;
mod history;
mod key;
mod leftovers;
mod marker;
mod pacer;
mod plan;
mod preflight;
mod repair;
mod repoint;
mod resizer;
mod scan;
mod serving;
mod settings;
mod stale_links;
mod startup;
mod status;
mod transfer;
mod transitions;

pub use backup::{BackupReader, BackupWriter, Chunk, FileError, Record as BackupRecord};
pub use edit::{Edit, Options, Refusal};
pub use error::Unsupported;
pub use features::Features;
pub use key::Key;
pub use preflight::Forecast;
pub use repair::Findings;
pub use resizer::Resizer;
pub use settings::Settings;
pub use startup::{Startup, check, open};
pub use status::Status;
