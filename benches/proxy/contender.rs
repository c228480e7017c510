//! Starting each program that is measured, and reading its CPU time.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::cores::Cores;
use crate::load;
use crate::support::process::find;
use crate::support::redis::server;
use crate::support::{Client, Port, Process, eventually};
use crate::workload::{DEFAULTS, Variant, Workload};

pub enum Program {
    Ringway(PathBuf, Variant),
    Twemproxy,
    /// A shell command with placeholders.
    Peer(String),
    /// One server in the proxy's place, with no nodes behind it.
    Redis,
}

pub struct Contender {
    pub process: Process,
    pub port: Port,
    pub tls: bool,
    _stats_port: Port,
    _directory: TempDir,
}

impl Contender {
    pub fn start(program: &Program, workload: &Workload, nodes: &[String], cores: &Cores) -> Self {
        let (port, stats_port) = (Port::reserve(), Port::reserve());
        let directory = TempDir::new().expect("a temporary directory");
        let write = |name: &str, contents: String| {
            fs::write(directory.path().join(name), contents).expect("the directory is writable");
        };
        let variant = if let Program::Ringway(_, variant) = program { *variant } else { DEFAULTS };

        let mut command = cores.pinned(variant.workers);
        command.current_dir(directory.path());
        match program {
            Program::Ringway(path, _) => {
                let mut listen = port.address();
                if variant.tls {
                    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).expect("a certificate");
                    write("cert.pem", identity.cert.pem());
                    write("key.pem", identity.signing_key.serialize_pem());
                    listen = format!("tls://{listen}\ntls: {{cert: cert.pem, key: key.pem}}");
                }
                let (http, Variant { workers, yaml, .. }) = (stats_port.address(), variant);
                let nodes = nodes.iter().enumerate().map(|(i, node)| format!("- {{name: n{i}, address: '{node}'}}\n"));
                let nodes: String = nodes.collect();
                write(
                    "ringway.yaml",
                    format!("listen: {listen}\nhttp: {http}\nworkers: {workers}\n{SHARED_KEYS}\nnodes:\n{nodes}{yaml}"),
                );
                command.arg(absolute(path)).args(["serve", "--config", "ringway.yaml"]);
            }
            Program::Twemproxy => {
                let servers = nodes.iter().enumerate().map(|(i, node)| format!("    - {node}:1 n{i}\n"));
                let (listen, servers) = (port.address(), servers.collect::<String>());
                write("pool.yml", format!("pool:\n  listen: {listen}\n{TWEMPROXY_POOL}  servers:\n{servers}"));
                command.arg(find("nutcracker").expect("scripts/setup test installs nutcracker"));
                command.args(["-c", "pool.yml", "-a", "127.0.0.1", "-s", &stats_port.to_string()]);
            }
            Program::Peer(template) => {
                let line = template
                    .replace("{port}", &port.to_string())
                    .replace("{workers}", &variant.workers.to_string())
                    .replace("{dir}", &directory.path().to_string_lossy())
                    .replace("{nodes}", &nodes.join(" "));
                command.args(["sh", "-c", &format!("exec {line}")]);
            }
            Program::Redis => {
                command.arg(&server().path).args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
            }
        }

        let mut process = Process::spawn(command);
        eventually("the contender listens", || {
            assert!(process.status().is_none(), "the contender exited:\n{}", process.log());
            TcpStream::connect(port.address()).is_ok()
        });
        if let Program::Redis = program {
            load::populate(&mut Client::connect(&port.address()), workload);
        }
        Self { process, port, tls: variant.tls, _stats_port: stats_port, _directory: directory }
    }
}

/// Every node holds every key, so that each proxy's own placement finds them all.
const SHARED_KEYS: &str = "allow_misplaced: true";

const TWEMPROXY_POOL: &str =
    "  redis: true\n  hash: fnv1a_64\n  distribution: ketama\n  timeout: 5000\n  backlog: 1024\n";

fn absolute(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
