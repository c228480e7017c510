//! A real server, for the tests of code that is not public.

use std::env;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::resp::{OwnedRequest, Reply, ReplyScanner};

const PATIENCE: Duration = Duration::from_secs(30);

/// The program that `RINGWAY_TEST_SERVER` names, else `redis-server`, else `valkey-server`, and a connection to it.
pub struct Server {
    stream: UnixStream,
    _process: Process,
    directory: TempDir,
}

struct Process(Child);

/// The request whose arguments are the pieces of `line` between single spaces.
pub fn request(line: &str) -> OwnedRequest {
    OwnedRequest::new(line.split(' '))
}

impl Server {
    pub fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let socket = directory.path().join("socket");
        let programs = match env::var_os("RINGWAY_TEST_SERVER") {
            Some(program) => vec![program],
            None => vec!["redis-server".into(), "valkey-server".into()],
        };
        let spawn = |program| {
            let mut command = Command::new(program);
            command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).arg("--dir").arg(directory.path());
            command.stdout(Stdio::null()).spawn().ok().map(Process)
        };
        let process = programs.iter().find_map(spawn).expect("scripts/test installs a server");
        let deadline = Instant::now() + PATIENCE;
        let stream = loop {
            match UnixStream::connect(&socket) {
                Ok(stream) => break stream,
                Err(error) => assert!(Instant::now() < deadline, "the server did not start: {error}"),
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream, _process: process, directory }
    }

    pub fn address(&self) -> String {
        format!("unix:{}", self.directory.path().join("socket").display())
    }

    pub fn call(&mut self, line: &str) -> Reply {
        self.exchange(request(line).view().bytes())
    }

    /// Sends one request in wire form, and reads its reply.
    pub fn exchange(&mut self, request: &[u8]) -> Reply {
        self.stream.write_all(request).unwrap();
        let (mut reply, mut scanner, mut chunk) = (Vec::new(), ReplyScanner::default(), [0; 16 << 10]);
        while scanner.scan(&reply).unwrap().is_none() {
            let length = self.stream.read(&mut chunk).unwrap();
            assert!(length > 0, "the server hung up");
            reply.extend_from_slice(&chunk[..length]);
        }
        Reply::new(reply)
    }

    /// Whether it is Redis 6, which words its errors differently and does not list subcommands.
    pub fn is_redis_6(&mut self) -> bool {
        self.call("INFO server").frame().text().unwrap().contains("redis_version:6.")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the server has already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
