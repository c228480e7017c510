//! Each scenario returns what happened, and whether that is within its bound.

use std::io::{BufWriter, Read, Seek, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::rig::{MB, Rig, megabytes};
use crate::support::command::Command;
use crate::support::programs::redis_tool;
use crate::support::{PATIENCE, Process, Redis, eventually};

type Outcome = (String, bool);
type Scenario = fn(&mut Rig) -> Outcome;

pub const ALL: [(&str, Scenario); 12] = [
    ("Nothing else", nothing),
    ("1,000 GETs of 1 MB, never read", never_reads),
    ("200,000 commands written before any reply is read", writes_first),
    ("1,000,000 SETs through `redis-cli --pipe`, two nodes stalled for 3 s", pipe_into_a_stall),
    ("10,000,000 INCRs through `redis-cli --pipe`", long_pipe),
    ("A 100 MB value", large_value),
    ("MGET of many keys", long_mget),
    ("10,000 idle connections", idle_connections),
    ("Five bursts of 4,000 blocked clients", blocked_clients),
    ("8,000 idle tracking clients", idle_trackers),
    ("A node killed under load, 5 times", killed_node),
    ("A node frozen for 7 s under load", frozen_node),
];

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn nothing(_: &mut Rig) -> Outcome {
    sleep(Duration::from_secs(1));
    (String::new(), true)
}

fn never_reads(rig: &mut Rig) -> Outcome {
    let mut client = rig.client();
    client.call(format!("SETRANGE in0 {} x", MB - 1));
    client.write("GET in0".wire().repeat(1000));
    sleep(Duration::from_secs(2));
    (format!("paused after {} replies", rig.nodes[0].calls("get")), rig.proxy.peak_memory() < 512 * MB)
}

/// Half of them are GETs, so that the replies too are far more than the sockets hold.
fn writes_first(rig: &mut Rig) -> Outcome {
    let (mut client, value) = (rig.client(), "v".repeat(290));
    let pair = |key: String| [["SET", &key, &value].wire(), ["GET", &key].wire()].concat();
    let requests: Vec<u8> = (0..100_000).flat_map(|number| pair(format!("key:{number}"))).collect();
    let took = timed(|| {
        client.write(&requests);
        (0..100_000).for_each(|_| assert!(client.read() == "OK" && client.read() == value.as_str()));
    });
    (format!("{} done in {took:.1?}", megabytes(requests.len())), true)
}

fn pipe_into_a_stall(rig: &mut Rig) -> Outcome {
    let value = "v".repeat(128);
    pipe(rig, 1_000_000, &|number| ["SET", &format!("key:{number}"), &value].wire(), |nodes| {
        sleep(Duration::from_millis(100));
        nodes[1..].iter().for_each(|node| node.freeze());
        sleep(Duration::from_secs(3));
        nodes[1..].iter().for_each(|node| node.thaw());
    })
}

fn long_pipe(rig: &mut Rig) -> Outcome {
    let requests: Vec<_> = (0..1000).map(|number| format!("INCR key:{number}").wire()).collect();
    pipe(rig, 10_000_000, &|number| requests[number % requests.len()].clone(), |_| {})
}

fn pipe(rig: &Rig, count: usize, request: &dyn Fn(usize) -> Vec<u8>, meanwhile: fn(&[Redis])) -> Outcome {
    let mut file = BufWriter::new(tempfile::tempfile().expect("a temporary file"));
    (0..count).try_for_each(|number| file.write_all(&request(number))).expect("room for the commands");
    let mut file = file.into_inner().expect("room for the commands");
    let size = file.stream_position().and_then(|size| file.rewind().map(|()| size)).expect("the file can be rewound");
    let mut cli = redis_tool("cli", rig.port.number());
    cli.arg("--pipe").stdin(file);
    let took = timed(|| {
        let mut cli = Process::spawn(cli);
        meanwhile(&rig.nodes);
        assert!(cli.wait().success() && cli.log().contains(&format!("errors: 0, replies: {count}")), "{}", cli.log());
    });
    (format!("{} done in {took:.1?}", megabytes(size as usize)), rig.proxy.peak_memory() < 128 * MB)
}

/// On a node other than the bystander's, whose own time for it no proxy can hide.
fn large_value(rig: &mut Rig) -> Outcome {
    let (mut client, value) = (rig.client(), "0123456789".repeat(10 * MB));
    let request = ["SET", "in1", &value].wire();
    let set = timed(|| {
        client.write(&request);
        assert_eq!(client.read(), "OK");
    });
    let get = timed(|| assert!(client.call("GET in1").bytes() == value.as_bytes()));
    (format!("SET in {set:.0?}, GET in {get:.0?}"), rig.proxy.peak_memory() < 150 * MB)
}

fn long_mget(rig: &mut Rig) -> Outcome {
    let (mut client, keys) = (rig.client(), (0..100_000).map(|number| format!("key:{number}")).collect::<Vec<_>>());
    for some in keys.chunks(100) {
        client.pipeline(some.iter().map(|key| ["SET", key, key]));
    }
    let [few, many] = [10_000, 100_000].map(|count| {
        let request = [&["MGET".into()], &keys[..count]].concat().wire();
        let mut mget = || {
            client.write(&request);
            assert!(client.read()[count - 1] == keys[count - 1].as_str());
        };
        (0..5).map(|_| timed(&mut mget)).min().unwrap_or_default()
    });
    (format!("10,000 in {few:.1?}, 100,000 in {many:.0?}"), many < 30 * few)
}

fn idle_connections(rig: &mut Rig) -> Outcome {
    const COUNT: usize = 10_000;
    let connect = |_| {
        let mut stream = TcpStream::connect(rig.port.address()).expect("ulimit -n allows 10,000 connections");
        let mut reply = [0; 5];
        stream.write_all(&"GET missing".wire()).and_then(|()| stream.read_exact(&mut reply)).expect("it is served");
        assert_eq!(&reply, b"$-1\r\n");
        stream
    };
    let before = rig.proxy.memory();
    let _idle: Vec<_> = (0..COUNT).map(connect).collect();
    let each = (rig.settled_memory() - before) / COUNT;
    (format!("{:.1} KB each", each as f64 / 1024.0), each < 4096)
}

fn blocked_clients(rig: &mut Rig) -> Outcome {
    const COUNT: usize = 4000;
    let (mut pusher, mut node) = (rig.client(), rig.nodes[1].client());
    for _ in 0..5 {
        let mut blocked = Vec::from_iter((0..COUNT).map(|_| rig.client()));
        blocked.iter_mut().for_each(|client| client.send("BLPOP in1 0"));
        eventually("all are blocked", || node.counter("blocked_clients") == COUNT as u64);
        pusher.call(format!("RPUSH in1{}", " job".repeat(COUNT)));
        blocked.iter_mut().for_each(|client| assert_eq!(client.read()[1], "job"));
    }
    ("all served".into(), rig.proxy.peak_memory() < 96 * MB && rig.settled_memory() < 48 * MB)
}

fn idle_trackers(rig: &mut Rig) -> Outcome {
    let mut writer = rig.client();
    let mut cost = || {
        let before = rig.proxy.cpu_time();
        (0..10_000).for_each(|number| writer.ok(format!("SET other:{number} v")));
        (rig.proxy.cpu_time() - before).as_secs_f64()
    };
    let track = |number| {
        let mut client = rig.client().resp3();
        client.pipeline(["CLIENT TRACKING ON".into(), format!("GET key:{number}")]);
        client
    };
    let (_one, beside_one) = (track(0), cost());
    let (_many, beside_many) = (Vec::from_iter((1..8000).map(track)), cost());
    let ratio = beside_many / beside_one;
    (format!("an unrelated SET costs {ratio:.2} times as much as beside one"), ratio < 1.5)
}

fn killed_node(rig: &mut Rig) -> Outcome {
    outages(rig, 5, |node| {
        node.kill();
        sleep(Duration::from_millis(1000 + fastrand::u64(..500)));
        node.restart();
    })
}

fn frozen_node(rig: &mut Rig) -> Outcome {
    outages(rig, 1, |node| {
        node.freeze();
        sleep(Duration::from_secs(7));
        node.thaw();
    })
}

/// Times how long after each `outage` of node 1 its keys are served, while four clients pipeline to every node.
fn outages(rig: &mut Rig, count: usize, outage: fn(&mut Redis)) -> Outcome {
    let (mut probe, clients, over) = (rig.client(), [(); 4].map(|()| rig.client()), &AtomicBool::new(false));
    let deadline = Instant::now() + PATIENCE;
    let slowest = thread::scope(|scope| {
        for mut client in clients {
            scope.spawn(move || {
                while !over.load(Relaxed) && Instant::now() < deadline {
                    let replies = client.pipeline(["INCR in0", "INCR in1", "INCR in2"].repeat(10));
                    assert!(replies.chunks(3).all(|round| round[0].error().or(round[2].error()).is_none()));
                    sleep(Duration::from_millis(2));
                }
            });
        }
        let recovery = |_| {
            sleep(Duration::from_millis(100));
            outage(&mut rig.nodes[1]);
            timed(|| {
                while probe.call("INCR in1").error().is_some() && Instant::now() < deadline {
                    sleep(Duration::from_millis(1));
                }
            })
        };
        let slowest = (0..count).map(recovery).max().unwrap_or_default();
        over.store(true, Relaxed);
        slowest
    });
    (format!("served again within {slowest:.0?}"), slowest < Duration::from_secs(2))
}
