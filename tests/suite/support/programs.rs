//! Commands for the binary under test, Redis's tools, and the programs in `tests/clients`.
//!
//! Add arguments, then pass the command to [`run`](super::process::run) or [`Process::spawn`](super::Process::spawn).

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::{command, find};
use super::redis::server;

/// The `ringway` binary.
pub fn ringway() -> Command {
    let mut ringway = command(env!("CARGO_BIN_EXE_ringway"));
    ringway.env("NO_COLOR", "1");
    ringway
}

/// Python with the test packages, about to run `tests/clients/{program}`.
#[track_caller]
pub fn python(program: impl AsRef<Path>) -> Command {
    let mut python = command(tools().join("venv/bin/python"));
    python.arg(clients().join(program)).env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONUNBUFFERED", "1");
    python
}

/// Node.js about to run `tests/clients/{program}`, which finds the test packages with `require`.
#[track_caller]
pub fn node(program: impl AsRef<Path>) -> Command {
    let mut node = command("node");
    node.arg(clients().join(program)).env("NODE_PATH", tools().join("node/node_modules"));
    node
}

/// PHP about to run `tests/clients/{program}`.
#[track_caller]
pub fn php(program: impl AsRef<Path>) -> Command {
    let mut php = command("php");
    php.arg(clients().join(program));
    php
}

/// `redis-cli` or `redis-benchmark` (name it `cli` or `benchmark`), of the server under test, aimed at a local port.
#[track_caller]
pub fn redis_tool(name: &str, port: u16) -> Command {
    let names = [format!("redis-{name}"), format!("valkey-{name}")];
    let beside_server = names.iter().map(|name| server().path.with_file_name(name));
    let path = beside_server.chain(names.iter().map(PathBuf::from)).find_map(find);
    let mut tool = command(path.unwrap_or_else(|| PathBuf::from(&names[0])));
    tool.args(["-h", "127.0.0.1", "-p", &port.to_string()]);
    tool
}

fn clients() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients")
}

/// Where `scripts/setup` puts the Python and npm packages.
fn tools() -> PathBuf {
    env::var_os("RINGWAY_TEST_TOOLS").map(PathBuf::from).unwrap_or_else(|| {
        let home_cache = || env::home_dir().expect("a home directory").join(".cache");
        env::var_os("XDG_CACHE_HOME").map_or_else(home_cache, PathBuf::from).join("ringway")
    })
}
