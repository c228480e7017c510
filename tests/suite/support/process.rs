//! Child processes that never outlive the test.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, fs, io, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, kill_process_group, setrlimit};
use tempfile::NamedTempFile;

use super::wait::{PATIENCE, poll};

/// How long a program may run to its end.
const RUN_LIMIT: Duration = Duration::from_secs(180);

/// Where `program` is, if it is a path or on `PATH`. Debian keeps some servers in `/usr/sbin`.
pub fn find(program: impl AsRef<OsStr>) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain([PathBuf::from("/usr/sbin")])
        .map(|directory| directory.join(program.as_ref()))
        .find(|candidate| candidate.is_file())
}

/// A command for [`Process::spawn`] or [`run`], with no standard input. Where `setpriv` exists, the kernel ends the
/// program even if the test process is killed.
#[track_caller]
pub fn command(program: impl AsRef<OsStr>) -> Command {
    static SETPRIV: LazyLock<Option<PathBuf>> = LazyLock::new(|| find("setpriv"));
    let Some(program) = find(&program) else {
        panic!("{} is missing; scripts/test installs it", program.as_ref().display());
    };
    let mut command = Command::new(SETPRIV.as_ref().unwrap_or(&program));
    if SETPRIV.is_some() {
        command.args(["--pdeathsig", "KILL"]).arg(program).process_group(0);
    }
    command.stdin(Stdio::null());
    command
}

/// Lets this process, and those that it starts, open thousands of connections.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(20_000)), maximum }).expect("a soft limit can rise");
}

/// Runs a program to its end.
#[track_caller]
pub fn run(mut command: Command) -> Output {
    let errors = NamedTempFile::new().expect("a temporary file");
    let log = NamedTempFile::new().expect("a temporary file");
    command.stdout(appender(&log)).stderr(appender(&errors));
    let mut process = Process { child: spawn(command), log };
    let status = poll(RUN_LIMIT, || process.status());
    let (stdout, stderr) = (process.log(), contents(&errors));
    let Some(status) = status else { panic!("the program did not end:\n{stdout}\n{stderr}") };
    Output { status, stdout, stderr }
}

/// What a finished program left.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "the program failed ({}):\n{}\n{}", self.status, self.stdout, self.stderr);
        self.stdout
    }
}

/// A running program, whose standard output and error go to one log. Dropping it kills it and its children.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    #[track_caller]
    pub fn spawn(mut command: Command) -> Self {
        let log = NamedTempFile::new().expect("a temporary file");
        command.stdout(appender(&log)).stderr(appender(&log));
        Self { child: spawn(command), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        contents(&self.log)
    }

    /// Waits for a line that contains `text`, and returns the first.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        let line = || whole_lines(&self.log()).find(|line| line.contains(text)).map(str::to_owned);
        let Some(line) = poll(PATIENCE, line) else { panic!("no line contains {text:?}:\n{}", self.log()) };
        line
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child can be waited for")
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let Some(status) = poll(PATIENCE, || self.status()) else { panic!("it did not exit:\n{}", self.log()) };
        status
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is running");
    }

    /// Stops it with SIGSTOP. Its sockets stay open and the kernel still accepts connections for it.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        // The signal is delivered later, and until then the process could answer one more request.
        poll(PATIENCE, || self.status_field("State").is_none_or(|state| state.starts_with('T')).then_some(()));
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Kills it with SIGKILL, and returns once it is gone.
    pub fn kill(&mut self) {
        if self.status().is_none() {
            // Fails, harmlessly, where the child leads no group.
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }

    /// Its resident memory, in bytes.
    pub fn memory(&self) -> usize {
        self.size_field("VmRSS")
    }

    /// The most resident memory that it has had, in bytes.
    pub fn peak_memory(&self) -> usize {
        self.size_field("VmHWM")
    }

    /// User and system time of all its threads. `schedstat` counts nanoseconds, where `stat` counts 10 ms ticks.
    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).expect("the process is running");
        threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok())
            .map(|stats| stats.split(' ').next().and_then(|time| time.parse().ok()).expect("a time in nanoseconds"))
            .map(Duration::from_nanos)
            .sum()
    }

    fn size_field(&self, name: &str) -> usize {
        let size = self.status_field(name).expect("memory is read from /proc, for a running process");
        size.trim_end_matches(" kB").parse::<usize>().expect("a size in kB") * 1024
    }

    fn status_field(&self, name: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The lines of a log, without one that is still being written.
pub fn whole_lines(log: &str) -> impl Iterator<Item = &str> {
    log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'))
}

/// The parent-death signal fires when the spawning *thread* ends, so one thread that never does spawns every child.
#[track_caller]
fn spawn(command: Command) -> Child {
    type Order = (Command, mpsc::SyncSender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::SyncSender<Order>> = LazyLock::new(|| {
        let (orders, inbox) = mpsc::sync_channel::<Order>(0);
        thread::spawn(move || {
            for (mut command, result) in inbox {
                let _ = result.send(command.spawn());
            }
        });
        orders
    });
    let (result, child) = mpsc::sync_channel(1);
    SPAWNER.send((command, result)).expect("the spawner runs");
    child.recv().expect("the spawner runs").expect("the program starts")
}

fn appender(file: &NamedTempFile) -> fs::File {
    fs::File::options().append(true).open(file.path()).expect("the log opens")
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).expect("the log is readable")).into_owned()
}
