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
//! Every proxy keeps a lease (`membership`) and carries out each step of the record (`follower`). The elected one also
//! moves the record on (`coordinator`), and does the work on the nodes (`transfer`, `aftermath`). A proxy with a state
//! file is a fleet of one. `edit`, `plan`, `pacer` and `transitions` make the decisions, and touch no socket.

mod aftermath;
mod census;
mod changes;
mod context;
mod coordinator;
mod copier;
mod data_path;
mod edit;
mod failpoint;
mod fencing;
mod follower;
mod functions;
mod marker;
mod membership;
mod pacer;
mod plan;
mod preflight;
mod resizer;
mod serving;
mod settings;
mod startup;
mod status;
mod streams;
mod sweep;
mod transfer;
mod transitions;
mod vitals;
mod wire;

pub use data_path::DataPath;
pub use edit::{Edit, Options, Refusal};
pub use preflight::Forecast;
pub use resizer::Resizer;
pub use settings::Settings;
pub use startup::{Opened, Startup, check, open};
pub use status::{PeerStatus, Status};
