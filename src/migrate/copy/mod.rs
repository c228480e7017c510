//! The one copier, for resizes, repairs and backups.
//!
//! | Keys | How they are copied | After a write |
//! |---|---|---|
//! | small | `DUMP` and `RESTORE`, in batches (`copier`) | again, whole |
//! | small, to a server that cannot read the dump | by their type's commands (`value`, `stream`) | again, whole |
//! | big | the same, a piece at a time (`big`) | the parts that it `touched`; or again while their writers wait |
//!
//! `changes` finds out what was written, from client tracking (`tracker`) and where that is not enough from `monitor`.

mod big;
mod changes;
mod copier;
mod monitor;
mod node_target;
mod pipeline;
mod route;
mod source;
mod stream;
mod stream_digest;
mod target;
mod touched;
mod tracker;
mod value;
mod work;

pub use copier::{BATCH_KEYS, Copier, Obstacle, Pass, batch_length, copy_whole, rehearse};
pub use node_target::NodeTarget;
pub use pipeline::run_all;
pub use source::{Source, Stop};
pub use target::Target;
pub use tracker::Tracker;
pub use value::MAX_DUMP;
pub use work::Work;
