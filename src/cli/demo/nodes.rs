//! Redis servers that cannot outlive this process.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use tempfile::TempDir;

use crate::backend::{Control, ControlError, Handshake};
use crate::cli::Result;
use crate::net::{Dialer, Endpoint};

/// Each server program, with its command-line client.
const PROGRAMS: [(&str, &str); 2] = [("redis-server", "redis-cli"), ("valkey-server", "valkey-cli")];
const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs `"$@"` beside a watcher of standard input, which is a pipe from this process. However this process ends,
/// SIGKILL included, the pipe closes; the watcher then removes the directory `$0` and kills its own process group.
const WATCHED: &str = r#"exec 3<&0; (read -r _ <&3; rm -rf -- "$0"; kill -s KILL 0) & exec "$@" 3<&- </dev/null"#;

/// Running servers with their files in one temporary directory. Dropping this stops them and removes it.
pub struct Nodes {
    servers: Vec<Server>,
    directory: TempDir,
    client_program: &'static str,
}

struct Server {
    process: Child,
    address: SocketAddr,
    log: PathBuf,
}

impl Nodes {
    /// Starts `count` servers on free loopback ports, and waits until they answer.
    pub async fn start(count: usize) -> Result<Nodes> {
        let (program, client_program) = find_program().ok_or(
            "the demo needs redis-server or valkey-server on PATH; install one, \
             as with `apt install redis-server` or `brew install redis`",
        )?;
        let directory = TempDir::with_prefix("ringway-demo-")?;
        // Holding all the ports at once keeps them distinct.
        let reserved =
            (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<io::Result<Vec<_>>>()?;
        let addresses = reserved.into_iter().map(|port| port.local_addr()).collect::<io::Result<Vec<_>>>()?;
        let servers = addresses.into_iter().map(|address| Server::spawn(&program, address, directory.path()));
        let servers = servers.collect::<io::Result<_>>().map_err(|error| format!("cannot start a node: {error}"))?;

        let mut nodes = Nodes { servers, directory, client_program };
        for server in &mut nodes.servers {
            server.wait_until_ready().await.map_err(|cause| format!("{} did not start: {cause}", program.display()))?;
        }
        Ok(nodes)
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.servers.iter().map(|server| server.address.into())
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn client_program(&self) -> &'static str {
        self.client_program
    }
}

fn find_program() -> Option<(PathBuf, &'static str)> {
    let path = env::var_os("PATH")?;
    PROGRAMS.into_iter().find_map(|(server, client)| {
        let found = env::split_paths(&path).map(|directory| directory.join(server)).find(|file| file.is_file());
        Some((found?, client))
    })
}

impl Server {
    fn spawn(program: &Path, address: SocketAddr, directory: &Path) -> io::Result<Server> {
        let port = address.port().to_string();
        let log = directory.join(format!("{port}.log"));
        let output = File::create(&log)?;
        let process = Command::new("/bin/sh")
            .args(["-c", WATCHED])
            .args([directory, program])
            .args([
                "--bind",
                "127.0.0.1",
                "--port",
                &port,
                "--save",
                "",
                "--dbfilename",
                &format!("{port}.rdb"),
                "--dir",
            ])
            .arg(directory)
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            // The watcher kills this group. It also keeps the terminal's Ctrl-C from a node while the proxy drains.
            .process_group(0)
            .spawn()?;
        Ok(Server { process, address, log })
    }

    async fn wait_until_ready(&mut self) -> Result {
        let deadline = Instant::now() + START_TIMEOUT;
        let (dialer, endpoint, handshake) = (Dialer::default(), self.address.into(), Handshake::default());
        while self.process.try_wait()?.is_none() && Instant::now() < deadline {
            match Control::connect_to(&dialer, &endpoint, &handshake, START_TIMEOUT).await {
                Ok(_) => return Ok(()),
                Err(ControlError::Refused(cause)) => return Err(cause.into()),
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        Err(format!("its log says:\n{}", fs::read_to_string(&self.log)?.trim_end()).into())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It has nothing to save. If this fails, the watcher still gets it.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
