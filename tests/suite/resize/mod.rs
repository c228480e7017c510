//! Changing the topology under load, and the stored state that it rests on.

mod backup;
mod big_keys;
mod cli;
mod copying;
mod cutover;
mod faults;
mod following;
pub mod history;
mod losses;
mod mismatch;
mod mixed;
mod refusals;
mod repair;
mod repoint;
pub mod rig;
mod state;
mod under_load;
