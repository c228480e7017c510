//! The real binary, run as `ringway serve --config FILE`.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use tempfile::TempDir;

use super::process::whole_lines;
use super::programs::ringway;
use super::wait::{eventually, eventually_some};
use super::{Client, Port, Process};

/// A proxy that has not started yet.
///
/// Its file sets `listen` (a reserved port), `http: off`, `workers: 2`, `state` and `nodes`, each unless the test's
/// own YAML has that key.
pub struct Setup {
    nodes: Vec<String>,
    yaml: String,
    environment: Vec<(String, String)>,
    arguments: Vec<String>,
    login: Option<(String, String)>,
    port: Port,
    directory: TempDir,
}

impl Setup {
    /// Adds top-level lines to the configuration file.
    pub fn yaml(mut self, yaml: &str) -> Self {
        self.yaml = format!("{}{yaml}\n", self.yaml);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Adds an argument after `serve --config FILE`.
    pub fn arg(mut self, argument: &str) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Makes [`Proxy::client`] log in.
    pub fn login(mut self, user: &str, password: &str) -> Self {
        self.login = Some((user.into(), password.into()));
        self
    }

    /// Starts it, and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Proxy {
        self.write_config();
        let mut proxy = Proxy { process: self.spawn(), setup: self, address: String::new() };
        proxy.wait_until_ready();
        proxy
    }

    /// Starts a proxy that must refuse to run, with exit status 1, and returns what it printed.
    #[track_caller]
    pub fn refusal(self) -> String {
        self.write_config();
        refusal(&mut self.spawn())
    }

    fn sets(&self, key: &str) -> bool {
        self.yaml.lines().any(|line| line.split_once(':').is_some_and(|(name, _)| name == key))
    }

    fn config_path(&self) -> PathBuf {
        self.directory.path().join("ringway.yaml")
    }

    fn state_path(&self) -> PathBuf {
        self.directory.path().join("ringway.state")
    }

    fn write_config(&self) {
        let node = |(index, address)| format!("{{name: n{index}, address: {address:?}}}");
        let nodes: Vec<String> = self.nodes.iter().enumerate().map(node).collect();
        let defaults = [
            ("listen", self.port.address()),
            ("http", "off".into()),
            ("workers", "2".into()),
            ("state", self.state_path().display().to_string()),
            ("nodes", format!("[{}]", nodes.join(", "))),
        ];
        // The test's lines come first, so that it knows their numbers.
        let mut config = self.yaml.clone();
        config
            .extend(defaults.iter().filter(|(key, _)| !self.sets(key)).map(|(key, value)| format!("{key}: {value}\n")));
        fs::write(self.config_path(), config).expect("the directory is writable");
    }

    fn spawn(&self) -> Process {
        let mut serve = ringway();
        serve.args(["serve", "--config"]).arg(self.config_path()).args(&self.arguments);
        serve.envs(self.environment.iter().cloned()).current_dir(self.directory.path());
        Process::spawn(serve)
    }
}

/// A running proxy. A panic in its log fails the test, and a failing test prints the log.
///
/// `kill`, `signal`, `wait`, `freeze`, `log`, `wait_for_line` and `peak_memory` come from [`Process`].
pub struct Proxy {
    process: Process,
    setup: Setup,
    address: String,
}

impl Proxy {
    /// Sets up a proxy over nodes at these addresses, named `n0`, `n1`, ...
    pub fn over(nodes: impl IntoIterator<Item = impl Into<String>>) -> Setup {
        Setup {
            nodes: nodes.into_iter().map(Into::into).collect(),
            yaml: String::new(),
            environment: Vec::new(),
            arguments: Vec::new(),
            login: None,
            port: Port::reserve(),
            directory: TempDir::new().expect("a temporary directory"),
        }
    }

    /// Sets up a proxy whose nodes are in `yaml`.
    pub fn configured(yaml: &str) -> Setup {
        Self::over(Vec::<String>::new()).yaml(yaml)
    }

    /// The first address that it listens on.
    pub fn address(&self) -> String {
        self.address.clone()
    }

    #[track_caller]
    pub fn port(&self) -> u16 {
        self.address.rsplit(':').next().and_then(|port| port.parse().ok()).expect("the proxy listens on TCP")
    }

    /// `redis://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// The bound form of entry `index` of `listen`.
    #[track_caller]
    pub fn listen_address(&self, index: usize) -> String {
        eventually_some("the address is bound", || self.logged_address("listening", index))
    }

    /// The dashboard's `host:port`, given `http: 127.0.0.1:0`.
    #[track_caller]
    pub fn http_address(&self) -> String {
        let address = eventually_some("the dashboard is bound", || self.logged_address("dashboard", 0));
        address.trim_start_matches("http://").trim_end_matches('/').to_owned()
    }

    /// A new RESP2 connection.
    #[track_caller]
    pub fn client(&self) -> Client {
        let mut client = Client::connect(&self.address);
        if let Some((user, password)) = &self.setup.login {
            client.ok(["AUTH", user, password]);
        }
        client
    }

    /// Its working directory, which is removed with it.
    pub fn directory(&self) -> &Path {
        self.setup.directory.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.setup.config_path()
    }

    pub fn state_path(&self) -> PathBuf {
        self.setup.state_path()
    }

    /// Replaces the test's own lines in the configuration file, for a reload or a restart to find.
    pub fn rewrite(&mut self, yaml: &str) {
        self.setup.yaml = format!("{yaml}\n");
        self.setup.write_config();
    }

    /// Drops an environment variable from later starts.
    pub fn unset_env(&mut self, name: &str) {
        self.setup.environment.retain(|(set, _)| set != name);
    }

    /// Kills it if it runs, and starts it with the same port and state, and a new log.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_until_ready();
    }

    /// Like `restart`, for a start that must be refused. Returns what it printed.
    #[track_caller]
    pub fn restart_refusal(&mut self) -> String {
        self.respawn();
        refusal(&mut self.process)
    }

    #[track_caller]
    fn respawn(&mut self) {
        self.process.kill();
        assert_no_panic(&self.log());
        self.process = self.setup.spawn();
    }

    #[track_caller]
    fn wait_until_ready(&mut self) {
        // A quiet log level hides the line that announces the address.
        let may_be_quiet = self.setup.sets("log") && !self.setup.sets("listen");
        eventually("the proxy listens", || {
            assert!(self.process.status().is_none(), "the proxy exited");
            let probe =
                || Some(self.setup.port.address()).filter(|port| may_be_quiet && Client::try_connect(port).is_ok());
            self.address = self.logged_address("listening", 0).or_else(probe).unwrap_or_default();
            !self.address.is_empty()
        });
    }

    /// The `address` field of a line with this message, in a text or a JSON log.
    fn logged_address(&self, message: &str, index: usize) -> Option<String> {
        let address = |line: &str| {
            let (_, rest) = line.split_once("address=").or_else(|| line.split_once("\"address\":"))?;
            rest.trim_start_matches('"').split([' ', '"']).next().map(str::to_owned)
        };
        whole_lines(&self.log()).filter(|line| line.contains(message)).filter_map(address).nth(index)
    }
}

impl Deref for Proxy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Proxy {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill();
        let log = self.log();
        if thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- the log of {} ends:\n{}", self.address, lines[lines.len().saturating_sub(60)..].join("\n"));
        } else {
            assert_no_panic(&log);
        }
    }
}

#[track_caller]
fn refusal(process: &mut Process) -> String {
    let (status, log) = (process.wait(), process.log());
    assert_eq!(status.code(), Some(1), "{log}");
    assert_no_panic(&log);
    log
}

#[track_caller]
fn assert_no_panic(log: &str) {
    assert!(!log.contains("panicked at"), "the proxy panicked:\n{log}");
}
