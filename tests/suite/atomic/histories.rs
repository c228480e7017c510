//! Histories of real clients under kills, freezes and resizes. `RINGWAY_ROUNDS=200` makes a long run of them.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::history::{Ending, Operation, check};
use super::{three_nodes, wait_until_no_records, when_served};
use crate::availability::etcd::Etcd;
use crate::support::command::Command;
use crate::support::wait::eventually_some;
use crate::support::{Client, Proxy, Redis, Reply, eventually};

const CLIENTS: u64 = 6;
/// So many keys are in use at a time, and one is replaced after so many operations, which keeps the lists short.
const KEYS: usize = 6;
const KEY_LIFE: usize = 30;

/// Reads the first `ARGV[1]` of `keys`, and appends `ARGV[2]` to the others.
const APPEND: &str = "local replies = {}
    for i, key in ipairs(keys) do
        replies[i] = i <= tonumber(ARGV[1]) and redis.call('lrange', key, 0, -1) or redis.call('rpush', key, ARGV[2])
    end
    return replies";
/// With the first the script's keys are known, and with the second it takes its whole database.
const SCRIPTS: [&str; 2] = ["KEYS", "{unpack(KEYS)}"];
/// A busy machine must not keep a resize from cutting over.
const PATIENT: &str = "resize: {hold_budget: 2s}";

#[derive(Default)]
struct Recorder {
    history: Mutex<Vec<Operation>>,
    time: AtomicU64,
    served: AtomicU64,
    stop: AtomicBool,
}

impl Recorder {
    /// Runs `faults` while clients work through the proxies at `addresses`.
    fn record(&self, addresses: &[String], faults: impl FnOnce()) {
        std::thread::scope(|threads| {
            for seed in 0..CLIENTS {
                threads.spawn(move || {
                    self.work(&addresses[seed as usize % addresses.len()], fastrand::Rng::with_seed(seed))
                });
            }
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(faults));
            self.stop.store(true, SeqCst);
            ended.unwrap();
        });
    }

    fn let_work(&self, operations: u64) {
        let goal = self.served.load(SeqCst) + operations;
        eventually("the clients are served", || self.served.load(SeqCst) >= goal);
    }

    fn work(&self, address: &str, mut random: fastrand::Rng) {
        while !self.stop.load(SeqCst) {
            let mut client = eventually_some("the proxy listens", || Client::try_connect(address).ok());
            while !self.stop.load(SeqCst) {
                if self.operate(&mut client, &mut random).is_err() {
                    break;
                }
            }
        }
    }

    /// One plain command, or a transaction or a script that reads some lists and appends to some.
    fn operate(&self, client: &mut Client, random: &mut fastrand::Rng) -> io::Result<()> {
        let mut history = self.history.lock();
        let (number, count) = (history.len(), random.usize(1..=3));
        let keys = random.choose_multiple((0..KEYS).map(|key| format!("list:{}", number / KEY_LIFE + key)), count);
        let (reads, appends) = keys.split_at(random.usize(..=count));
        let started = self.time.fetch_add(1, SeqCst);
        history.push(Operation { started, ending: Ending::Unknown, appends: appends.into(), reads: Vec::new() });
        drop(history);

        let commands = reads.iter().map(|key| format!("LRANGE {key} 0 -1\r\n"));
        let commands = String::from_iter(commands.chain(appends.iter().map(|key| format!("RPUSH {key} {number}\r\n"))));
        let script = SCRIPTS.get(random.usize(..2 * SCRIPTS.len())).filter(|_| count > 1);
        client.try_write(match script {
            Some(keys_of) => {
                let script = format!("local keys = {keys_of} {APPEND}");
                let words = ["EVAL".into(), script, count.to_string()].into_iter().chain(keys.iter().cloned());
                Vec::from_iter(words.chain([reads.len(), number].map(|it| it.to_string()))).wire()
            }
            None if count == 1 => commands.into_bytes(),
            None => format!("MULTI\r\n{commands}EXEC\r\n").into_bytes(),
        })?;
        (0..if count == 1 || script.is_some() { 0 } else { count + 1 })
            .try_for_each(|_| client.try_read().map(drop))?;
        let reply = client.try_read()?;
        let operation = &mut self.history.lock()[number];
        if reply.is_error("NODEDOWN") {
            operation.ending = Ending::DidNotRun;
        } else if !reply.is_error("UNCERTAIN") {
            let replies = if count == 1 { std::slice::from_ref(&reply) } else { reply.items() };
            operation.reads = reads.iter().cloned().zip(replies.iter().map(numbers)).collect();
            operation.ending = Ending::Done(self.time.fetch_add(1, SeqCst));
            self.served.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    fn check(self, proxy: &Proxy) -> Result<(), String> {
        let (history, mut client) = (self.history.into_inner(), proxy.client());
        let keys = (0..history.len() / KEY_LIFE + KEYS).map(|key| format!("list:{key}"));
        let lists = keys.map(|key| (numbers(&when_served(&mut client, &format!("LRANGE {key} 0 -1"))), key));
        eprintln!("{} of {} operations were served", self.served.into_inner(), history.len());
        check(&history, &BTreeMap::from_iter(lists.map(|(list, key)| (key, list))))
    }
}

fn numbers(list: &Reply) -> Vec<usize> {
    list.texts().iter().map(|number| number.parse().unwrap()).collect()
}

fn rounds() -> usize {
    std::env::var("RINGWAY_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap())
}

/// Adds the spare node in even rounds, and removes it in odd ones. A change may be refused while a proxy is missed.
fn resize(proxy: &Proxy, spare: &Redis, round: usize) {
    let mut admin = proxy.client();
    let change = if round.is_multiple_of(2) {
        format!("PROXY ADD {} NAME spare", spare.address())
    } else {
        "PROXY REMOVE spare".into()
    };
    eventually("the resize has ended", || {
        let is_idle = *admin.call("PROXY STATUS").field("state") == "idle";
        let is_there = admin.call("PROXY NODES").items().len() == 4 - round % 2;
        (is_idle && !is_there).then(|| admin.call(&change));
        is_idle && is_there
    });
}

fn through_one_proxy(yaml: &str) -> Result<(), String> {
    let (nodes, spare, recorder) = (three_nodes(), Redis::start(), Recorder::default());
    let mut proxy = Proxy::over(nodes.iter().map(Redis::address)).yaml(&format!("{yaml}\n{PATIENT}")).start();
    recorder.record(&[proxy.address()], || {
        for round in 0..rounds() {
            for node in &nodes {
                recorder.let_work(150);
                node.client().call("CLIENT KILL TYPE normal");
                recorder.let_work(150);
                proxy.restart();
            }
            resize(&proxy, &spare, round);
        }
    });
    recorder.check(&proxy).map(|()| wait_until_no_records(&nodes))
}

#[test]
fn one_proxy_is_serialisable_in_real_time_under_kills_and_resizes() {
    through_one_proxy("workers: 2").unwrap();
}

#[test]
fn the_checker_finds_fault_with_split() {
    through_one_proxy("workers: 2\ncross_node: split").unwrap_err();
}

#[test]
fn three_proxies_are_serialisable_in_real_time_under_kills_freezes_and_resizes() {
    let (nodes, spare, recorder, etcd) = (three_nodes(), Redis::start(), Recorder::default(), Etcd::start());
    let start = || {
        Proxy::over(nodes.iter().map(Redis::address))
            .yaml(&format!("state: {}\netcd: {{lease: 4s}}\n{PATIENT}", etcd.url()))
            .start()
    };
    let mut proxies = [start(), start(), start()];
    recorder.record(&proxies.each_ref().map(Proxy::address), || {
        for round in 0..rounds() {
            recorder.let_work(200);
            resize(&proxies[0], &spare, round);
            proxies[round % 3].freeze();
            recorder.let_work(200);
            proxies[round % 3].thaw();
            recorder.let_work(200);
            nodes[round % 3].client().call("CLIENT KILL TYPE pubsub");
            recorder.let_work(200);
            proxies[(round + 1) % 3].restart();
        }
        recorder.let_work(200);
    });
    recorder.check(&proxies[0]).unwrap();
    wait_until_no_records(&nodes);
}
