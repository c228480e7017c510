//! The analysis, the guard and the engine, each checked against a real server.

mod analysis;
mod generator;
mod guard;
mod libraries;
mod limits;
mod lua;
mod rig;
