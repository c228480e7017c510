//! Changing the topology under load, and the stored state that it rests on.

mod cli;
mod copying;
mod cutover;
mod faults;
mod following;
pub mod history;
mod mismatch;
mod refusals;
pub mod rig;
mod state;
mod under_load;
