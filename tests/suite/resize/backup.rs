//! `ringway backup` and `ringway restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::rig::{DATABASES, Rig, assert_failed, assert_placed, contents, every_kind, settle};
use crate::support::process::run;
use crate::support::redis::at_least;
use crate::support::relay::Action;
use crate::support::{Client, Fleet, Process, Redis, Relay, Signal, eventually, programs};

fn ringway(action: &str, file: &Path, url: &str) -> Command {
    let mut command = programs::ringway();
    command.arg(action).arg(file).args(["--url", url]);
    command
}

fn file(rig: &Rig) -> PathBuf {
    let directory = rig.proxy.directory().join("backups");
    fs::create_dir_all(&directory).unwrap();
    directory.join("fleet")
}

fn files(rig: &Rig) -> usize {
    fs::read_dir(file(rig).parent().unwrap()).unwrap().count()
}

fn back_up(rig: &Rig) -> Command {
    ringway("backup", &file(rig), &rig.proxy.url())
}

/// Starts a backup, and stops it at `step`.
fn back_up_until(rig: &Rig, step: &str) -> Process {
    rig.points.arm(step);
    let backup = Process::spawn(back_up(rig));
    rig.points.wait(step);
    backup
}

/// A new fleet with the backup in it.
fn restored(rig: &Rig, nodes: usize) -> Fleet {
    let fleet = Fleet::start(nodes);
    run(ringway("restore", &file(rig), &fleet.proxy.url())).success();
    fleet
}

#[track_caller]
fn assert_fails(command: Command, cause: &str) {
    let output = run(command);
    assert!(output.status.code() == Some(1) && output.stderr.contains(cause), "{output:?}");
}

fn all_contents(mut client: Client, keys: &[String]) -> Vec<Vec<String>> {
    keys.iter().map(|key| contents(&mut client, key)).collect()
}

#[test]
fn a_fleet_of_another_shape_gets_every_key_with_ttls_functions_and_fences() {
    let rig = Rig::start(2).fill(300);
    let mut client = rig.client();
    let keys = [every_kind(&mut client, "{a}small", 5), every_kind(&mut client, "{b}big", 12_000)].concat();
    let library = "#!lua name=lib\nredis.register_function('answer', function() return 42 end)";
    assert!(!at_least(7, 0) || client.call(["FUNCTION", "LOAD", library]) == "lib");
    client.ok("SET brief v PX 100000");
    rig.nodes[1].client().ok("SET __ringway:fence 9000000000000000");
    rig.nodes[1].client().ok(["SET", &rig.proxy.key_on(0, "stray"), "v"]);

    assert!(run(back_up(&rig)).success().starts_with("Done: "));
    assert_eq!((fs::metadata(file(&rig)).unwrap().permissions().mode() & 0o777, files(&rig)), (0o600, 1));
    rig.assert_readable(rig.client());
    let fleet = restored(&rig, 3);
    rig.assert_readable(fleet.client());
    assert_placed(&fleet.proxy, &fleet.nodes, &DATABASES);
    assert!(all_contents(fleet.client(), &keys) == all_contents(rig.client(), &keys));
    let mut client = fleet.client();
    assert_eq!(client.call("DBSIZE"), 300 + keys.len() as i64 + 1);
    assert!((1..=100_000).contains(&client.call("PTTL brief").int()));
    assert!(!at_least(7, 0) || client.call("FCALL answer 0") == 42);
    assert!(client.call("LOCK.ACQUIRE in0 1000")[1].int() > 9_000_000_000_000_000);
}

#[test]
fn under_load_it_shows_one_instant() {
    let rig = Rig::with(3, "resize: {copy_rate: 3000}").fill(300);
    let big = every_kind(&mut rig.client(), "{in1}", 12_000);
    let (stop, [list, hash]) = (AtomicBool::new(false), [&big[1], &big[4]]);
    let steps = ["INCR in0".into(), format!("HINCRBY {hash} turns 1"), "INCR in2".into(), format!("RPUSH {list} x")];
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = rig.client();
            for step in steps.iter().cycle().take(400_000).take_while(|_| !stop.load(SeqCst)) {
                assert!(client.call(step).int() > 0);
            }
        });
        eventually("the writer is at work", || rig.client().call("EXISTS in2") == 1);
        let output = run(back_up(&rig));
        stop.store(true, SeqCst);
        output.success();
    });
    let fleet = restored(&rig, 1);
    let reads = ["GET in0".into(), format!("HGET {hash} turns"), "GET in2".into(), format!("LLEN {list}")];
    let mut counts = Vec::from_iter(fleet.client().pipeline(reads).iter().map(|count| count.float() as i64));
    counts[3] -= 12_000;
    assert!(counts.is_sorted_by(|a, b| a >= b) && counts[0] - counts[3] <= 1, "{counts:?}");
}

#[test]
fn changes_during_a_backup_are_in_it_and_a_node_that_restarts_only_delays_it() {
    for (step, restart) in [("scan", false), ("caught-up", false), ("scanned", true), ("drained", true)] {
        let mut rig = Rig::start(2).fill(100);
        let mut backup = back_up_until(&rig, step);
        if step != "drained" {
            rig.churn(rig.client());
        }
        if restart {
            rig.nodes[0].client().ok("SAVE");
            rig.nodes[0].restart();
        }
        rig.points.clear(step);
        assert!(backup.wait().success(), "{step}: {}", backup.log());
        rig.assert_readable(restored(&rig, 1).client());
    }
}

#[test]
fn a_backup_that_does_not_finish_leaves_no_file_and_harms_no_key() {
    for step in ["scan", "held", "sealed"] {
        let mut rig = Rig::start(2).fill(50);
        let mut backup = back_up_until(&rig, step);
        backup.signal(Signal::INT);
        assert_eq!((backup.wait().code(), files(&rig)), (Some(1), 0));
        assert_failed(&rig.resume(step), "undone", "aborted");

        let mut backup = back_up_until(&rig, step);
        rig.proxy.restart();
        assert_eq!((backup.wait().code(), files(&rig)), (Some(1), 0));
        assert_failed(&rig.resume(step), "undone", "stopped");
        rig.assert_intact();
    }
}

#[test]
fn a_backup_that_nobody_reads_ends_by_itself() {
    let rig = Rig::start(1).fill(50);
    let mut client = rig.client();
    let id = client.call("PROXY BACKUP START").int();
    assert_failed(&settle(&mut client), "undone", "stopped reading");
    client.fails(format!("PROXY BACKUP READ {}", id + 1), "ERR");
}

#[test]
fn a_backup_needs_every_node_and_a_user_who_may_see_every_key() {
    let users = "users: [{name: ops, password: a, admin: true}, {name: half, password: b, admin: true, keys: ['t:*']}]";
    let mut fleet = Fleet::over(vec![Redis::start(), Redis::start()], |setup| setup.yaml(users).login("ops", "a"));
    let (file, address) = (fleet.proxy.directory().join("backup"), fleet.proxy.address());
    assert_fails(ringway("backup", &file, &format!("redis://half:b@{address}")), "NOPERM");
    assert_fails(ringway("backup", &file.join("nowhere"), &format!("redis://ops:a@{address}")), "cannot write");
    fleet.take_down(1);
    assert_fails(ringway("backup", &file, &format!("redis://ops:a@{address}")), "node n1 is down");
    assert!(!file.exists());
}

#[test]
fn a_restore_writes_nothing_unless_the_file_is_whole_and_the_fleet_can_take_it() {
    let rig = Rig::start(1).fill(50);
    run(back_up(&rig)).success();
    let (whole, fleet) = (fs::read(file(&rig)).unwrap(), Fleet::start(2));
    let restore = |fleet: &Fleet| ringway("restore", &file(&rig), &fleet.proxy.url());
    let mut flipped = whole.clone();
    flipped[whole.len() - 60] ^= 1;
    for (bytes, cause) in
        [(&whole[..whole.len() - 1], "cut short"), (&flipped, "damaged"), (b"REDIS0011", "not a ringway")]
    {
        fs::write(file(&rig), bytes).unwrap();
        assert_fails(restore(&fleet), cause);
    }
    fs::write(file(&rig), whole).unwrap();
    let narrow = Fleet::over(vec![Redis::with(&["--databases", "2"])], |setup| setup);
    assert_fails(restore(&narrow), "database 3");
    assert!(fleet.nodes.iter().chain(&narrow.nodes).all(|node| node.client().call("DBSIZE") == 0));

    fleet.client().pipeline(["SELECT 7", "SET mine v"]);
    assert_fails(restore(&fleet), "not empty");
    fleet.client().ok("FLUSHALL");
    run(restore(&fleet)).success();
    assert_fails(restore(&fleet), "not empty");
}

#[test]
fn a_restore_that_was_interrupted_can_be_run_again() {
    let rig = Rig::start(1).fill(1500);
    let keys = every_kind(&mut rig.client(), "{a}", 50);
    run(back_up(&rig)).success();
    let fleet = Fleet::start(2);
    let relay = Relay::to(&fleet.proxy.address());
    let end = relay.on_request("\r\nEND\r\n", Action::Stall);
    let mut restore = Process::spawn(ringway("restore", &file(&rig), &format!("redis://{}", relay.address())));
    end.wait();
    restore.kill();
    fleet.client().call("DEL key:7");

    run(ringway("restore", &file(&rig), &fleet.proxy.url())).success();
    rig.assert_readable(fleet.client());
    assert_eq!(all_contents(fleet.client(), &keys), all_contents(rig.client(), &keys));
}

#[test]
fn a_file_of_the_first_format_is_restored() {
    let (fleet, file) = (Fleet::start(2), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vectors/backup-v1"));
    run(ringway("restore", &file, &fleet.proxy.url())).success();
    let oracle = Redis::start();
    let keys = every_kind(&mut oracle.client(), "{a}", 3);
    let without_times = |client| {
        let lines = all_contents(client, &keys).concat().into_iter();
        Vec::from_iter(lines.map(|line| line.replace(" true ", " false ")).filter(|line| !line.starts_with("a TTL")))
    };
    assert_eq!(without_times(fleet.client()), without_times(oracle.client()));
}
