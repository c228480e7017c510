//! Real etcd clusters.

use std::ops::{Deref, DerefMut};

use tempfile::TempDir;

use crate::support::process::{command, run};
use crate::support::{Port, Process, eventually};

/// One member. `kill`, `freeze` and `thaw` come from [`Process`].
pub struct Etcd {
    process: Process,
    arguments: Vec<String>,
    port: Port,
    _peer_port: Port,
    directory: TempDir,
}

impl Etcd {
    #[track_caller]
    pub fn start() -> Self {
        Self::with("http", &[])
    }

    /// A cluster of one, which serves clients by this scheme.
    #[track_caller]
    pub fn with(scheme: &str, arguments: &[&str]) -> Self {
        Self::launch(1, scheme, arguments).remove(0)
    }

    #[track_caller]
    pub fn cluster(size: usize) -> Vec<Self> {
        Self::launch(size, "http", &[])
    }

    #[track_caller]
    fn launch(size: usize, scheme: &str, extra: &[&str]) -> Vec<Self> {
        let peer_ports = Vec::from_iter((0..size).map(|_| Port::reserve()));
        let peers =
            Vec::from_iter(peer_ports.iter().map(|port| format!("m{port}=http://{}", port.address()))).join(",");
        let member = |peer_port: Port| {
            let (port, directory) = (Port::reserve(), TempDir::new().expect("a temporary directory"));
            let (clients, peer) = (format!("{scheme}://{}", port.address()), format!("http://{}", peer_port.address()));
            // The election timeout sets the shortest lease that etcd grants, and this one allows a second.
            let flags = format!(
                "--name m{peer_port} --initial-cluster {peers} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer} --listen-client-urls {clients} --advertise-client-urls {clients} \
                 --heartbeat-interval 30 --election-timeout 300 --pre-vote --bcrypt-cost 4 --logger zap"
            );
            let arguments = Vec::from_iter(flags.split(' ').chain(extra.iter().copied()).map(String::from));
            Self { process: spawn(&directory, &arguments), arguments, port, _peer_port: peer_port, directory }
        };
        let members = Vec::from_iter(peer_ports.into_iter().map(member));
        members.iter().for_each(Self::wait_until_ready);
        members
    }

    /// Kills it if it runs, and starts it again with its data.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(&self.directory, &self.arguments);
        self.wait_until_ready();
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// The value of `state` for proxies that use this member alone.
    pub fn url(&self) -> String {
        url([self.address()])
    }

    /// Runs `etcdctl` with the words of `line`, and returns what it printed.
    #[track_caller]
    pub fn ctl(&self, line: &str) -> String {
        let mut etcdctl = command("etcdctl");
        etcdctl.args(["--endpoints", &self.address(), "--command-timeout", "30s"]).args(line.split(' '));
        run(etcdctl).success()
    }

    #[track_caller]
    pub fn is_leader(&self) -> bool {
        let status = self.status();
        status["leader"] == status["header"]["member_id"]
    }

    /// Discards all history but the present revision.
    #[track_caller]
    pub fn compact(&self) {
        self.ctl(&format!("compaction --physical {}", self.status()["header"]["revision"]));
    }

    #[track_caller]
    fn status(&self) -> serde_json::Value {
        let members: serde_json::Value = serde_json::from_str(&self.ctl("endpoint status -w json")).expect("JSON");
        members[0]["Status"].clone()
    }

    #[track_caller]
    fn wait_until_ready(&self) {
        eventually("etcd serves", || self.log().contains("serving client traffic"));
    }
}

impl Deref for Etcd {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Etcd {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The value of `state` for proxies that reach etcd at these addresses.
pub fn url(addresses: impl IntoIterator<Item = String>) -> String {
    format!("etcd://{}/fleet", Vec::from_iter(addresses).join(","))
}

fn spawn(directory: &TempDir, arguments: &[String]) -> Process {
    let mut etcd = command("etcd");
    etcd.args(arguments).current_dir(directory.path());
    Process::spawn(etcd)
}
