//! The recipes that people write by hand share their keys with the commands.

use crate::support::process::run;
use crate::support::{Fleet, programs};

/// Runs one function of `hand_written.py`.
fn check(function: &str) {
    let fleet = Fleet::start(3);
    let mut python = programs::python(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/recipes/hand_written.py"));
    python.args([&fleet.proxy.url(), function]);
    run(python).success();
}

#[test]
fn a_pipelined_sliding_window_shares_its_log() {
    check("pipelined_window");
}

#[test]
fn a_sliding_window_in_separate_calls_shares_its_log() {
    check("stepwise_window");
}

#[test]
fn set_nx_with_compare_and_delete_shares_its_lock() {
    check("set_nx_lock");
}

#[test]
fn the_lock_of_redis_py_shares_its_lock() {
    check("library_lock");
}
