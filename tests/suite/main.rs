//! End-to-end tests: the real binary in front of real servers, with one plain Redis as the oracle.

mod atomic;
mod availability;
mod clients;
mod commands;
mod data_path;
mod hot_keys;
mod operations;
mod recipes;
mod resize;
mod safety;
mod scripts;
mod support;
