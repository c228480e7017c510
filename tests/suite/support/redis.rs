//! Real Redis and Valkey servers.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

use super::process::{command, find, run};
use super::wait::eventually;
use super::{Client, Port, Process};

/// The server program that the tests run against.
pub struct Server {
    pub path: PathBuf,
    /// The Redis release whose commands it has, as (major, minor). Valkey forked from 7.2.
    pub version: (u32, u32),
    pub is_valkey: bool,
}

/// The program that `RINGWAY_TEST_SERVER` names, else `redis-server`, else `valkey-server`.
pub fn server() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let path = match env::var_os("RINGWAY_TEST_SERVER") {
            Some(name) => find(name).expect("RINGWAY_TEST_SERVER names a program"),
            None => find("redis-server").or_else(|| find("valkey-server")).expect("scripts/test installs a server"),
        };
        let mut ask = command(&path);
        ask.arg("--version");
        let banner = run(ask).success();
        let release = banner.split_once("v=").expect("a version").1;
        let mut numbers = release.split('.').map(|number| number.parse().expect("a version"));
        let version = numbers.next().zip(numbers.next()).expect("a version");
        let is_valkey = !banner.starts_with("Redis");
        Server { path, version: if is_valkey { (7, 2) } else { version }, is_valkey }
    });
    &SERVER
}

/// Whether the server has the commands of this Redis release.
pub fn at_least(major: u32, minor: u32) -> bool {
    server().version >= (major, minor)
}

/// One server on a port of its own, without persistence and with DEBUG allowed.
///
/// `kill`, `freeze`, `thaw` and `log` come from [`Process`].
pub struct Redis {
    process: Process,
    arguments: Vec<String>,
    port: Port,
    directory: TempDir,
}

impl Redis {
    #[track_caller]
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// A server with extra arguments, which win over the defaults: `["--maxmemory", "2mb"]`.
    #[track_caller]
    pub fn with(arguments: &[&str]) -> Self {
        let debug: &[&str] = if at_least(7, 0) { &["--enable-debug-command", "yes"] } else { &[] };
        let defaults = ["--save", "", "--appendonly", "no", "--repl-diskless-sync-delay", "0"];
        Self::launch("", &[&defaults, debug, arguments].concat())
    }

    /// A Sentinel with these lines in its configuration file.
    #[track_caller]
    pub fn sentinel(config: &str) -> Self {
        Self::launch(config, &["--sentinel"])
    }

    #[track_caller]
    fn launch(config: &str, arguments: &[&str]) -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().expect("a temporary directory"));
        fs::write(directory.path().join("redis.conf"), config).expect("the directory is writable");
        let common = ["./redis.conf", "--bind", "127.0.0.1", "--port", &port.to_string()];
        let arguments: Vec<String> = common.iter().chain(arguments).map(ToString::to_string).collect();
        let mut redis = Self { process: spawn(directory.path(), &arguments), arguments, port, directory };
        redis.wait_until_ready();
        redis
    }

    /// Kills it if it runs, and starts it on the same port, with whatever it saved.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(self.directory.path(), &self.arguments);
        self.wait_until_ready();
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// A direct connection, logged in if the server was given `--requirepass`.
    #[track_caller]
    pub fn client(&self) -> Client {
        let mut client = Client::connect(&self.address());
        if let Some(pair) = self.arguments.windows(2).find(|pair| pair[0] == "--requirepass") {
            client.ok(["AUTH", &pair[1]]);
        }
        client
    }

    /// The sorted names of the keys in a database, without the proxy's own.
    #[track_caller]
    pub fn keys(&self, database: u32) -> Vec<String> {
        let mut client = self.client();
        client.ok(format!("SELECT {database}"));
        let mut keys = client.call("KEYS *").texts();
        keys.retain(|key| !key.starts_with("__ringway:"));
        keys.sort();
        keys
    }

    /// How often it has run a command, named in lower case: `get`.
    #[track_caller]
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.client().info(&format!("cmdstat_{command}"));
        stats.map_or(0, |stats| stats.split(['=', ',']).nth(1).and_then(|calls| calls.parse().ok()).expect("calls=N"))
    }

    #[track_caller]
    fn wait_until_ready(&mut self) {
        eventually("the server answers", || {
            assert!(self.process.status().is_none(), "the server exited:\n{}", self.process.log());
            let pong = Client::try_connect(&self.address()).and_then(|mut client| client.try_call("PING"));
            pong.is_ok_and(|reply| !reply.is_error("LOADING"))
        });
    }
}

impl Deref for Redis {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Redis {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

fn spawn(directory: &Path, arguments: &[String]) -> Process {
    let mut redis = command(&server().path);
    redis.args(arguments).current_dir(directory);
    Process::spawn(redis)
}
