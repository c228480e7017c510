//! Real client libraries and frameworks. The programs that they run are in `tests/clients`.

mod frameworks;
mod javascript;
mod python;
mod redis_tools;

use std::process::Command;

use crate::support::Fleet;
use crate::support::process::run;

/// Runs a program, which checks its own results, with the proxy's port and then `arguments`.
#[track_caller]
fn passes(fleet: &Fleet, mut program: Command, arguments: &[&str]) {
    program.arg(fleet.proxy.port().to_string()).args(arguments);
    run(program).success();
}
