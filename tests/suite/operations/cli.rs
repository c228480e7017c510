//! Flags, exit statuses, signals and the demo.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use tempfile::TempDir;

use super::{failure, run_on_file};
use crate::support::process::{command, run};
use crate::support::programs::ringway;
use crate::support::{Client, Fleet, Port, Process, Proxy, Redis, Signal, eventually};

#[track_caller]
fn listen_address(process: &Process) -> String {
    process.wait_for_line("listening").rsplit("address=").next().unwrap().to_owned()
}

#[test]
fn help_has_examples_and_completions_know_the_flags() {
    for subcommand in ["", "serve", "demo", "check", "import twemproxy", "completions"] {
        assert!(run_on_file(&format!("{subcommand} --help"), "").success().contains("Example"), "{subcommand}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(run_on_file(&format!("completions {shell}"), "").success().contains("allow-misplaced"), "{shell}");
    }
    assert_eq!(run_on_file("--version", "").success(), concat!("ringway ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn wrong_usage_exits_with_2_and_repeats_no_password() {
    let cases = [
        ("", "Usage"),
        ("serve", "--node"),
        ("check", "--config"),
        ("demo --nodes 0", "--nodes"),
        ("serve --node 127.0.0.1:1 --workers 0", "--workers"),
        ("serve --node 127.0.0.1:1 --http unix:/x", "or off"),
        ("serve --node redis://:hunter2@127.0.0.1:port", "bad port"),
        ("serve --node 127.0.0.1:1 --state etcd://root:hunter2", "bad port"),
    ];
    for (arguments, words) in cases {
        let message = failure(run_on_file(arguments, ""), 2);
        assert!(message.contains(words) && !message.contains("hunter2"), "{arguments}: {message}");
    }
}

#[test]
fn flags_alone_start_a_proxy() {
    let (nodes, directory) = ([Redis::start(), Redis::with(&["--requirepass", "hunter2"])], TempDir::new().unwrap());
    let mut serve = ringway();
    serve.args(["serve", "--listen", "127.0.0.1:0", "--http", "off", "--workers", "1"]).current_dir(&directory);
    serve.args(["--node", &nodes[0].address(), "--node", &format!("b=redis://:hunter2@{}", nodes[1].address())]);
    let proxy = Process::spawn(serve);

    let mut client = Client::connect(&listen_address(&proxy));
    (0..50).for_each(|i| client.ok(format!("SET key:{i} value")));
    let names: Vec<_> = client.call("PROXY NODES").items().iter().map(|node| node.field("name").text()).collect();
    assert_eq!(names, [nodes[0].address(), "b".to_owned()]);
    assert!(nodes.iter().all(|node| !node.keys(0).is_empty()));
    assert!(directory.path().join("ringway.state").exists());
    assert!(!proxy.log().contains("hunter2"));
}

#[test]
fn flags_win_over_the_file_even_after_a_reload() {
    let (node, unused) = (Redis::start(), Port::reserve());
    let proxy = Proxy::over([unused.address()])
        .yaml(&format!("listen: {}", unused.address()))
        .arg("--listen=unix:proxy.sock")
        .arg(&format!("--node=flag={}", node.address()))
        .arg("--state=flag.state")
        .start();

    let mut client = Client::connect(&format!("unix:{}/proxy.sock", proxy.directory().display()));
    client.ok("PROXY RELOAD");
    assert_eq!(client.call("PROXY LOCATE key").field("node").text(), "flag");
    assert!(TcpStream::connect(unused.address()).is_err());
    assert!(proxy.directory().join("flag.state").exists() && !proxy.state_path().exists());
}

#[test]
fn an_address_in_use_is_named() {
    let node = Redis::start();
    let log = Proxy::over([node.address()]).yaml(&format!("listen: {}", node.address())).refusal();
    assert!(log.lines().any(|line| line.starts_with("error: ") && line.contains(&node.address())), "{log}");
}

#[test]
fn sigterm_and_sigint_exit_with_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut fleet = Fleet::start(1);
        let _idle = fleet.client();
        fleet.proxy.signal(signal);
        assert_eq!(fleet.proxy.wait().code(), Some(0));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_limit_on_open_files_is_raised() {
    let (node, directory) = (Redis::start(), TempDir::new().unwrap());
    let mut shell = command("sh");
    shell.args(["-c", r#"ulimit -Sn 100 && ulimit -Hn 900 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_ringway")]);
    shell.args(["serve", "--listen", "127.0.0.1:0", "--http", "off", "--workers", "1", "--node", &node.address()]);
    shell.current_dir(&directory);
    let proxy = Process::spawn(shell);
    proxy.wait_for_line("listening");

    let limits = fs::read_to_string(format!("/proc/{}/limits", proxy.id())).unwrap();
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(open_files.split_whitespace().next(), Some("900"));
}

struct Demo {
    process: Process,
    address: String,
    temporary: TempDir,
}

impl Demo {
    fn start(arguments: &[&str]) -> Demo {
        let temporary = TempDir::new().unwrap();
        let mut demo = ringway();
        demo.args(["demo", "--listen", "127.0.0.1:0", "--http", "off"]).args(arguments).env("TMPDIR", temporary.path());
        let process = Process::spawn(demo);
        process.wait_for_line("Ctrl-C stops everything");
        Demo { address: listen_address(&process), process, temporary }
    }

    /// The addresses of the nodes in use, and last that of the spare.
    fn nodes(&self) -> Vec<String> {
        let nodes = Client::connect(&self.address).call("PROXY NODES");
        let hint = self.process.wait_for_line("node add");
        let spare = hint.split_whitespace().skip_while(|&word| word != "add").nth(1).unwrap();
        nodes.items().iter().map(|node| node.field("address").text()).chain([spare.to_owned()]).collect()
    }
}

fn is_empty(directory: impl AsRef<Path>) -> bool {
    fs::read_dir(directory).unwrap().next().is_none()
}

#[test]
fn the_demo_serves_and_leaves_nothing_behind_however_it_ends() {
    for (signal, status) in [(Signal::INT, Some(0)), (Signal::TERM, Some(0)), (Signal::KILL, None)] {
        let mut demo = Demo::start(&["--nodes", "2"]);
        Client::connect(&demo.address).ok("MSET apple 1 pear 2 plum 3");
        let mut nodes: Vec<_> = demo.nodes().iter().map(|address| Client::connect(address)).collect();
        assert_eq!(nodes.len(), 3);
        assert!(nodes.iter_mut().all(|node| node.call("PING") == "PONG"));

        demo.process.signal(signal);
        assert_eq!(demo.process.wait().code(), status);
        eventually("the nodes are gone", || nodes.iter_mut().all(|node| node.try_call("PING").is_err()));
        eventually("their files are gone", || is_empty(&demo.temporary));
    }
}

#[test]
fn the_traffic_of_the_demo_makes_a_product_the_hottest_key() {
    let demo = Demo::start(&["--traffic"]);
    let mut client = Client::connect(&demo.address);
    eventually("a product is hottest", || {
        client.call("PROXY HOTKEYS 1").items().iter().any(|hot| hot.field("key").text().starts_with("product:"))
    });
}

#[test]
fn the_demo_says_what_to_install() {
    let nowhere = TempDir::new().unwrap();
    let mut demo = ringway();
    demo.args(["demo", "--listen", "127.0.0.1:0", "--http", "off"]).env("PATH", nowhere.path());
    assert!(failure(run(demo), 1).contains("redis-server or valkey-server"));
}
