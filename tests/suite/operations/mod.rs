//! The command line, the dashboard and the metrics.

mod browser;
mod cli;
mod config;
mod import;
mod metrics;
mod packaging;
mod top;
pub mod web;

use std::fs;

use tempfile::TempDir;

use crate::support::process::{Output, run};
use crate::support::programs::ringway;

/// Runs `ringway ARGUMENTS` to its end, in a new directory where the file `input.yaml` holds `contents`.
#[track_caller]
fn run_on_file(arguments: &str, contents: impl AsRef<[u8]>) -> Output {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("input.yaml"), contents).unwrap();
    let mut command = ringway();
    command.args(arguments.split_whitespace()).current_dir(directory.path());
    run(command)
}

/// The standard error of a run that must have ended with `status`, and printed no result.
#[track_caller]
fn failure(output: Output, status: i32) -> String {
    assert_eq!((output.status.code(), output.stdout.as_str()), (Some(status), ""), "{}", output.stderr);
    output.stderr
}
