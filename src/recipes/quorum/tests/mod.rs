//! The protocol and its scripts on a virtual clock. Each simulated node is a database of one real server.

mod faults;
mod scenarios;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::sync::oneshot;

use super::recover::{Recovery, recover};
use super::{Decision, Operation, Proposal, Voters, propose};
use crate::command::tests::Server;
use crate::resp::{Reply, write};
use crate::topology::{Node, Topology};

const MS: i64 = 1000;
const NODES: usize = 7;
const LIMIT: Duration = Duration::from_millis(800);
const PATIENCE: Duration = Duration::from_millis(250);

enum Event {
    Wake(oneshot::Sender<()>),
    /// With the process that the link was opened to, if it is never opened again.
    Request {
        node: usize,
        process: Option<u64>,
        request: Vec<u8>,
        reply: oneshot::Sender<Reply>,
    },
    Reply(Reply, oneshot::Sender<Reply>),
}

#[derive(Clone, Copy, Default)]
struct Machine {
    incarnation: u64,
    is_dead: bool,
    frozen_until: i64,
    skew: i64,
}

struct World {
    server: RefCell<Server>,
    now: Cell<i64>,
    events: RefCell<BTreeMap<(i64, u64), Event>>,
    machines: RefCell<[Machine; NODES]>,
    topology: RefCell<Rc<Topology>>,
    wants_recovery: Cell<bool>,
}

fn ring(nodes: impl Iterator<Item = usize>) -> Rc<Topology> {
    let node = |index: usize| Node { name: index.to_string(), address: "localhost:1".parse().unwrap(), weight: 1 };
    let settings = crate::ring::Settings { vnodes: 2, ..Default::default() };
    Rc::new(Topology::new(1, nodes.map(node).collect(), settings).unwrap())
}

/// A proxy's view of the world, for one command or one recovery.
struct View<'a> {
    world: &'a World,
    topology: Rc<Topology>,
    skew: i64,
    pinned: Option<[Machine; NODES]>,
}

impl View<'_> {
    fn machine(&self, node: usize) -> usize {
        self.topology.nodes()[node].name.parse().unwrap()
    }
}

impl Voters for View<'_> {
    type Error = ();

    fn topology(&self) -> &Topology {
        &self.topology
    }

    fn incarnation(&self, node: usize) -> u64 {
        self.pinned.unwrap_or(*self.world.machines.borrow())[self.machine(node)].incarnation
    }

    fn call(&self, node: usize, request: Vec<u8>) -> impl Future<Output = Result<Reply, ()>> {
        let ((reply, answer), process) = (oneshot::channel(), self.pinned.map(|_| self.incarnation(node)));
        self.world.schedule(latency(), Event::Request { node: self.machine(node), process, request, reply });
        async { answer.await.map_err(drop) }
    }

    fn request_recovery(&self) {
        self.world.wants_recovery.set(true);
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        self.world.sleep(duration.as_micros() as i64)
    }

    fn now(&self) -> i64 {
        self.world.now.get() + self.skew
    }
}

/// Mostly short, but any message may be overtaken.
fn latency() -> i64 {
    if fastrand::u8(..10) == 0 { fastrand::i64(0..100 * MS) } else { fastrand::i64(100..3 * MS) }
}

impl World {
    fn new(mut server: Server, nodes: usize, seed: u64) -> Self {
        fastrand::seed(seed);
        server.call("FLUSHALL");
        Self {
            server: server.into(),
            now: Cell::new(1_800_000_000_000 * MS),
            events: RefCell::default(),
            machines: [(); NODES].map(|()| Machine { skew: fastrand::i64(0..9000 * MS), ..Machine::default() }).into(),
            topology: ring(0..nodes).into(),
            wants_recovery: Cell::new(false),
        }
    }

    fn schedule(&self, delay: i64, event: Event) {
        self.events.borrow_mut().insert((self.now.get() + delay, fastrand::u64(..)), event);
    }

    async fn sleep(&self, micros: i64) {
        let (wake, woken) = oneshot::channel();
        self.schedule(micros, Event::Wake(wake));
        woken.await.unwrap();
    }

    fn view(&self, skew: i64, pins: bool) -> View<'_> {
        let pinned = pins.then(|| *self.machines.borrow());
        View { world: self, topology: self.topology.borrow().clone(), skew, pinned }
    }

    fn run(&self, scenario: impl Future<Output = ()>) {
        struct Flag(AtomicBool);
        impl Wake for Flag {
            fn wake(self: Arc<Self>) {
                self.0.store(true, Relaxed);
            }
        }
        let (mut scenario, woken) = (pin!(scenario), Arc::new(Flag(true.into())));
        let waker = Waker::from(woken.clone());
        loop {
            while woken.0.swap(false, Relaxed) {
                if scenario.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                    return;
                }
            }
            let ((time, _), event) = self.events.borrow_mut().pop_first().expect("somebody waits for something");
            self.now.set(time);
            self.happen(event);
        }
    }

    fn happen(&self, event: Event) {
        match event {
            Event::Wake(wake) => drop(wake.send(())),
            Event::Reply(reply, to) => drop(to.send(reply)),
            Event::Request { node, process, request, reply } => {
                let (machine, now) = (self.machines.borrow()[node], self.now.get());
                if machine.frozen_until > now {
                    self.schedule(
                        machine.frozen_until - now + latency(),
                        Event::Request { node, process, request, reply },
                    );
                } else if !machine.is_dead && process.is_none_or(|process| process == machine.incarnation) {
                    self.schedule(latency(), Event::Reply(self.execute(node, now + machine.skew, request), reply));
                }
            }
        }
    }

    /// Runs the request in the node's database, at the node's time.
    fn execute(&self, node: usize, now: i64, request: Vec<u8>) -> Reply {
        let mut words: Vec<String> = Reply::new(request).frame().items().map(|it| it.text().unwrap().into()).collect();
        if words[0] != "EVAL" {
            words.splice(..0, ["EVAL", "return redis.call(unpack(ARGV))", "0"].map(String::from));
        }
        let prelude = "redis.call('SELECT', table.remove(ARGV)) local clock = {table.remove(ARGV), table.remove(ARGV)}";
        words[1] = format!("{prelude} {}", words[1].replace("call('TIME')", "clock"));
        words.extend([now % 1_000_000, now / 1_000_000, node as i64].map(|number| number.to_string()));
        let mut wire = Vec::new();
        write::request(&mut wire, words);
        let reply = self.server.borrow_mut().exchange(&wire);
        assert!(reply.frame().error().is_none(), "{reply:?}");
        reply
    }

    fn tell(&self, node: usize, line: &str) -> Reply {
        let mut request = Vec::new();
        write::request(&mut request, line.split(' '));
        self.execute(node, 0, request)
    }

    async fn attempt(&self, skew: i64, token: &[u8], operation: Operation) -> Option<Decision> {
        let proposal = Proposal { operation, token: token.into() };
        propose(&self.view(skew, false), (0, b"lock"), &proposal, LIMIT).await.ok()
    }

    /// Waits until every node votes.
    async fn heal(&self) {
        while recover(&self.view(0, true), true, PATIENCE).await != Ok(Recovery::Needless { silent: 0 }) {
            self.sleep(fastrand::i64(0..100 * MS)).await;
        }
    }
}
