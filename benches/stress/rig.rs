//! A fresh proxy over three nodes, and the well-behaved client that is timed beside each scenario.

use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tempfile::TempDir;

use crate::support::process::command;
use crate::support::{Client, Port, Process, Redis};

pub const MB: usize = 1 << 20;

const BYSTANDER_PAUSE: Duration = Duration::from_millis(1);
/// The proxy frees pooled buffers within a second of their last use.
const SETTLING: Duration = Duration::from_millis(1500);

pub struct Rig {
    pub proxy: Process,
    pub nodes: Vec<Redis>,
    pub port: Port,
    _directory: TempDir,
}

impl Rig {
    /// Default settings, but one worker: every client then shares a thread and its links with the bystander.
    pub fn start(program: &Path) -> Self {
        let nodes: Vec<_> = (0..3).map(|_| Redis::start()).collect();
        let (port, directory) = (Port::reserve(), TempDir::new().expect("a temporary directory"));
        let mut serve = command(program);
        serve.args(["serve", "--workers", "1", "--http", "off", "--listen", &port.address()]);
        for (index, node) in nodes.iter().enumerate() {
            serve.args(["--node", &format!("n{index}={}", node.address())]);
        }
        serve.current_dir(directory.path());
        let proxy = Process::spawn(serve);
        proxy.wait_for_line("listening");
        Self { proxy, nodes, port, _directory: directory }
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.port.address())
    }

    pub fn settled_memory(&self) -> usize {
        thread::sleep(SETTLING);
        self.proxy.memory()
    }
}

/// Counts on node 0, one command at a time. A wrong reply, an error or a lost connection ends the benchmark.
pub struct Bystander {
    stop: mpsc::SyncSender<()>,
    thread: JoinHandle<Histogram<u64>>,
}

impl Bystander {
    pub fn start(mut client: Client) -> Self {
        let (stop, stopped) = mpsc::sync_channel(0);
        client.ok("SET {in0}bystander 0");
        let thread = thread::spawn(move || {
            let mut micros = Histogram::new(3).expect("three digits are supported");
            while stopped.recv_timeout(BYSTANDER_PAUSE) == Err(mpsc::RecvTimeoutError::Timeout) {
                let sent = Instant::now();
                assert_eq!(client.call("INCR {in0}bystander"), micros.len() as i64 + 1);
                micros.record(sent.elapsed().as_micros() as u64).expect("the histogram grows");
            }
            micros
        });
        Self { stop, thread }
    }

    /// Its latencies in microseconds.
    pub fn stop(self) -> Histogram<u64> {
        drop(self.stop);
        self.thread.join().expect("the bystander was served")
    }
}

pub fn megabytes(bytes: usize) -> String {
    format!("{:.0} MB", bytes as f64 / MB as f64)
}
