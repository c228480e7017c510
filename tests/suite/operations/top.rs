//! `ringway hotkeys`, and `ringway top` in a real terminal.

use serde_json::Value;
use tempfile::TempDir;

use super::failure;
use super::web::{HOSTILE, HOSTILE_SHOWN, USERS, WATCHED};
use crate::support::process::{Output, command, run};
use crate::support::programs::ringway;
use crate::support::wait::poll;
use crate::support::{Fleet, PATIENCE, Port, Process, eventually};

fn run_against(url: &str, arguments: &str) -> Output {
    let mut command = ringway();
    command.args(arguments.split(' ')).args(["--url", url]);
    run(command)
}

/// A tmux server of the test's own, with one window.
struct Terminal {
    _server: Process,
    directory: TempDir,
}

impl Terminal {
    fn run(script: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let mut server = command("tmux");
        server.args(["-D", "-f", "/dev/null", "-S", "socket"]).current_dir(&directory).env("SHELL", "/bin/sh");
        let terminal = Self { _server: Process::spawn(server), directory };
        eventually("tmux listens", || terminal.tmux(&["list-sessions"]).status.success());
        terminal.tmux(&["new-session", "-d", "-x", "140", "-y", "24", script]).success();
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> Output {
        let mut tmux = command("tmux");
        tmux.args(["-u", "-N", "-S", "socket"]).args(arguments).current_dir(&self.directory);
        run(tmux)
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]).success();
    }

    /// Returns the screen.
    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let screen = || self.tmux(&["capture-pane", "-p"]).success();
        poll(PATIENCE, || Some(screen()).filter(|screen| screen.contains(text)))
            .unwrap_or_else(|| panic!("no {text:?} on the screen:\n{}", screen()))
    }
}

#[test]
fn hotkeys_prints_the_hottest_first_and_names_as_text() {
    let fleet = Fleet::with(1, WATCHED);
    let url = fleet.proxy.url();
    assert_eq!(run_against(&url, "hotkeys").success(), "");
    assert_eq!(run_against(&url, "hotkeys --json").success(), "[]\n");

    let mut client = fleet.client();
    client.pipeline([[b"GET", HOSTILE]; 300]);
    client.ok(["SET", "big", &"x".repeat(200_000)]);
    client.call("GET big");
    let table = run_against(&url, "hotkeys").success();
    let names: Vec<_> = table.lines().map(|line| line.split("  ").next().unwrap()).collect();
    assert_eq!(names, ["KEY", HOSTILE_SHOWN, "big"]);

    let report: Value =
        serde_json::from_str(&run_against(&url, "hotkeys --json -n 1 --by bytes --all").success()).unwrap();
    assert!(report[0]["key"] == "big" && report[0]["writes"] == 1 && report[1].is_null(), "{report}");
}

#[test]
fn they_say_why_they_cannot_run() {
    let nobody = Port::reserve();
    assert!(failure(run_against(&nobody.address(), "hotkeys"), 1).contains("cannot reach a proxy"));
    assert!(failure(run_against(&nobody.address(), "top"), 1).contains("needs a terminal"));
    assert!(failure(run_against(&nobody.address(), "hotkeys -n 0"), 2).contains("--count"));

    let fleet = Fleet::with(1, USERS);
    let url = format!("redis://default:app-secret@{}", fleet.proxy.address());
    assert!(failure(run_against(&url, "hotkeys"), 1).contains("admin: true"));
}

#[test]
fn top_follows_the_proxy_through_a_restart_and_gives_the_terminal_back() {
    let mut fleet = Fleet::with(2, WATCHED);
    let (program, url) = (env!("CARGO_BIN_EXE_ringway"), fleet.proxy.url());
    let terminal = Terminal::run(&format!("'{program}' top --url {url}; echo status $?; read line"));
    assert!(terminal.wait_for("No key has been used").contains("2 of 2 nodes up"));

    fleet.client().call([b"GET", HOSTILE]);
    terminal.wait_for(HOSTILE_SHOWN);
    let mut client = fleet.client();
    client.ok("PROXY CLAMP xff 0 READS");
    client.pipeline([[&b"GET"[..], b"\xff"], [b"GET", br"\xff"], [b"GET", b"xff"]]);
    assert!(terminal.wait_for(r" \\xff ").contains(r" \xff "));
    terminal.wait_for("clamp 0 reads/s");
    terminal.press("s");
    terminal.wait_for("by bytes");

    fleet.proxy.kill();
    terminal.wait_for("no answer");
    fleet.proxy.restart();
    terminal.wait_for("2 of 2 nodes up");

    terminal.press("q");
    assert_eq!(terminal.wait_for("status").trim(), "status 0");
}
