//! The work that is given to the simulated proxies, and recovery's share in it.

use std::cell::RefCell;
use std::rc::Rc;

use super::history::{Ending, Operation};
use super::proxy::{Proxy, Worker, id_of};
use super::world::{MILLISECOND, SECOND};
use crate::error::{Error, Result};
use crate::resp::requests::request;
use crate::resp::{Frame, Protocol, Reply};
use crate::txn::{self, Claim, Keep, NodeId, Part, Resumption, Settled, Step, Subject, Target, Transaction};

/// A key is on the node of its remainder by three.
const KEYS: u64 = 6;

type Reads = Vec<(String, Vec<usize>)>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    PlainRead,
    PlainAppend,
    /// Reads the first key and appends to the others, in one step.
    Blind,
    ReadsOnly,
    /// Reads all its keys, and then appends to them.
    ReadsFirst,
    /// Appends to the first key, and in a second step to the others.
    Program,
    /// Appends to each key in a step of its own, and needs the replies to those before it.
    Script,
}

pub struct Client {
    pub id: u64,
    pub worker: Worker,
    pub history: Rc<RefCell<Vec<Operation>>>,
    /// Its plain commands pay no heed to marks.
    pub is_careless: bool,
}

struct Nameless;

impl Subject for Nameless {
    fn keys(&self) -> impl Iterator<Item = impl AsRef<[u8]>> {
        std::iter::empty::<&[u8]>()
    }

    fn written(&self, _: NodeId) -> Option<Vec<Vec<u8>>> {
        None
    }
}

impl Client {
    pub async fn work(self, operations: usize) {
        use Shape::*;
        let world = &self.worker.0.network.world;
        for _ in 0..operations {
            world.sleep(world.pick(..[1, MILLISECOND, MILLISECOND, SECOND][world.pick(..4) as usize])).await;
            let shape = [PlainRead, PlainRead, PlainAppend, Blind, Blind, ReadsOnly, ReadsFirst, Program, Script]
                [world.pick(..9) as usize];
            let first = world.pick(..KEYS);
            let keys = [0, 1, 2].map(|offset| ((first + offset) % KEYS) as u8);
            let appended = match shape {
                PlainRead | ReadsOnly => &[][..],
                PlainAppend => &keys[..1],
                Blind => &keys[1..],
                ReadsFirst | Program | Script => &keys,
            };
            let (number, appends) = (self.history.borrow().len(), appended.iter().map(u8::to_string).collect());
            self.history.borrow_mut().push(Operation {
                started: world.now(),
                ending: Ending::Unknown,
                appends,
                reads: Vec::new(),
            });
            let targets = keys.map(|key| Target::key(node_of(key), 0, &[key], &[key], appended.contains(&key)));
            let result = match shape {
                PlainRead | PlainAppend => self.plain(keys[0], targets[0], number).await,
                _ => {
                    let body = async |txn: &Transaction<'_, Worker>| run(txn, shape, keys, number).await;
                    txn::run(&self.worker, Claim::new(&self.worker.0.marks, self.id, targets.into()), &Nameless, body)
                        .await
                }
            };
            let operation = &mut self.history.borrow_mut()[number];
            match result {
                Ok(reads) => (operation.ending, operation.reads) = (Ending::Done(world.now()), reads),
                Err(error) if error.may_have_run() => {}
                Err(_) => operation.ending = Ending::DidNotRun,
            }
        }
    }

    async fn plain(&self, key: u8, target: Target, number: usize) -> Result<Reads> {
        let marks = &self.worker.0.marks;
        let pass = (marks.may_cover(0, &[key]) && !self.is_careless).then(|| marks.enter(self.id, &[target]));
        if let Some(pass) = &pass {
            pass.turn().await?;
        }
        let reply =
            self.worker.send_now(usize::from(key % 3), &if target.writes { append(key, number) } else { read(key) });
        drop(pass);
        let reply = reply.await?;
        Error::of_reply(reply.frame()).map_or(Ok(()), Err)?;
        Ok(Vec::from_iter((!target.writes).then(|| seen(key, reply.frame()))))
    }
}

async fn run(txn: &Transaction<'_, Worker>, shape: Shape, keys: [u8; 3], number: usize) -> Result<Reads> {
    let read_from = |replies: &[Reply], count| {
        keys.iter().zip(replies).take(count).map(|(&key, it)| seen(key, it.frame().item(0).unwrap())).collect()
    };
    match shape {
        Shape::Blind => Ok(read_from(&txn.write(step(&keys[..1], &keys[1..], number)).await?, 1)),
        Shape::ReadsOnly => Ok(read_from(&txn.write(step(&keys, &[], number)).await?, 3)),
        Shape::ReadsFirst => {
            txn.seal().await?;
            let mut reads = Vec::new();
            for key in keys {
                reads.push(seen(key, txn.read(node_of(key), 0, read(key)).await?.frame()));
            }
            txn.write(step(&[], &keys, number)).await.map(|_| reads)
        }
        Shape::Script => {
            txn.set_program([&keys[..], &number.to_le_bytes(), b"script"].concat());
            run_script(txn, &keys, number, Vec::new()).await.map(|()| Vec::new())
        }
        _ => {
            txn.set_program([&keys[..], &number.to_le_bytes()].concat());
            run_program(txn, &keys, number, 0).await.map(|()| Vec::new())
        }
    }
}

async fn run_program(txn: &Transaction<'_, Worker>, keys: &[u8], number: usize, done: u64) -> Result<()> {
    for (keys, index) in [&keys[..1], &keys[1..]].into_iter().zip(0..).skip(done as usize) {
        txn.write(Step { progress: [index, index + 1], ..step(&[], keys, number) }).await?;
    }
    Ok(())
}

/// `lengths` are the replies to the calls that it has made already.
async fn run_script(txn: &Transaction<'_, Worker>, keys: &[u8], number: usize, mut lengths: Vec<u8>) -> Result<()> {
    for (call, &key) in keys.iter().enumerate().skip(lengths.len()) {
        let (progress, note) = ([call as u64, call as u64 + 1], Some((format!("call {call}"), lengths.clone())));
        let mut step = Step { progress, note, ..step(&[], &[key], number) };
        step.parts[0].keep =
            Some(Keep { field: txn.note_field(node_of(key), &format!("kept {call}")), protocol: Protocol::Resp2 });
        lengths.push(kept_length(txn.write(step).await?[0].frame().bytes().unwrap()));
    }
    for (&key, length) in keys.iter().zip(lengths) {
        let (_, list) = seen(key, txn.read(node_of(key), 0, read(key)).await?.frame());
        let is_its_own = list.get(usize::from(length) - 1) == Some(&number);
        assert!(is_its_own, "{number} was told that it is at {length} in {list:?}");
    }
    Ok(())
}

async fn resume(txn: &Transaction<'_, Worker>, Resumption { program, progress, notes }: Resumption<'_>) -> Result<()> {
    let (keys, number) = (&program[..3], usize::from_le_bytes(*program[3..].first_chunk().unwrap()));
    if !program.ends_with(b"script") {
        return run_program(txn, keys, number, progress).await;
    }
    let note = |name: &str| notes[format!("{name} {}", progress - 1).as_str()];
    run_script(txn, keys, number, [note("call"), &[kept_length(note("kept"))]].concat()).await
}

fn kept_length(replies: &[u8]) -> u8 {
    Frame::new(replies).item(0).unwrap().int().unwrap().try_into().unwrap()
}

/// Settles each case that the proxy comes to know of, and counts how.
pub async fn recover(proxy: Rc<Proxy>, outcomes: Rc<RefCell<Vec<Settled>>>) {
    loop {
        let (id, worker, outcomes) = (proxy.marks.next_case().await, proxy.any_worker(), outcomes.clone());
        proxy.network.world.spawn(proxy.process, async move {
            loop {
                match txn::recover(&worker, &worker.0.marks, id, resume).await {
                    Settled::NotYet(_) => worker.0.network.world.sleep(50 * MILLISECOND).await,
                    settled => return outcomes.borrow_mut().push(settled),
                }
            }
        });
    }
}

fn step(reads: &[u8], appends: &[u8], number: usize) -> Step {
    let part = |key: u8, request: Vec<u8>, writes| {
        let mut part = Part::new(node_of(key), 0);
        part.push(0, &request, writes);
        part
    };
    let appends = appends.iter().map(|&key| part(key, append(key, number), true));
    Step { parts: reads.iter().map(|&key| part(key, read(key), false)).chain(appends).collect(), ..Step::default() }
}

fn node_of(key: u8) -> NodeId {
    id_of(usize::from(key % 3))
}

fn read(key: u8) -> Vec<u8> {
    request(&[b"LRANGE", key.to_string().as_bytes()])
}

fn append(key: u8, number: usize) -> Vec<u8> {
    request(&[b"RPUSH", key.to_string().as_bytes(), number.to_string().as_bytes()])
}

fn seen(key: u8, list: Frame) -> (String, Vec<usize>) {
    (key.to_string(), list.items().map(|number| number.int().unwrap() as usize).collect())
}
