//! Where the data path meets the hot-key tracker, the clamps and the cache.
//!
//! `admission` counts and clamps each command, `reads` answers from the cache and fills it, `changes` listens to the
//! nodes for writes that did not pass through this proxy, and `upkeep` hands a worker's counts on.

mod admission;
mod changes;
mod reads;
mod unanswered;
mod upkeep;

pub use admission::{Admission, Admitted, Freedom};
pub use changes::Heard;
pub use reads::{CacheReader, Cached};
pub use upkeep::HotUpkeep;
