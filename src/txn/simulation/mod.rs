//! The real protocol among one to three proxies and three model nodes, with faults at the worst moments.
//!
//! `RINGWAY_SEEDS=1000..5000` runs other seeds.

mod clients;
#[path = "../../../tests/suite/atomic/history.rs"]
mod history;
mod network;
mod node;
mod proxy;
mod world;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use self::clients::Client;
use self::history::{Ending, Operation};
use self::network::{Link, Network};
use self::proxy::Proxy;
use self::world::{MILLISECOND, Process, SECOND, World};
use super::Settled;

const CLIENTS: usize = 3;
const OPERATIONS: usize = 8;
const MAX_FAULTS: usize = 5;

/// A part of the protocol that is taken away, to show that the simulation would miss it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sabotage {
    None,
    /// `CLIENT KILL` spares the link.
    NoFence,
    /// Plain commands do not wait for marks.
    NoMarks,
}

/// A proxy, with the number of its clients that are still at work.
type Alive = (Rc<Proxy>, Rc<Cell<usize>>);

struct Run {
    network: Rc<Network>,
    sabotage: Sabotage,
    history: Rc<RefCell<Vec<Operation>>>,
    outcomes: Rc<RefCell<Vec<Settled>>>,
    proxies: RefCell<BTreeMap<Process, Alive>>,
    processes: Cell<Process>,
    faults: Cell<usize>,
}

impl Run {
    fn start_proxy(&self) {
        self.processes.update(|count| count + 1);
        let (world, proxy, working) =
            (&self.network.world, Proxy::start(&self.network, self.processes.get()), Rc::new(Cell::new(CLIENTS)));
        world.spawn(proxy.process, clients::recover(proxy.clone(), self.outcomes.clone()));
        for id in 1..=CLIENTS as u64 {
            let (is_careless, working) = (self.sabotage == Sabotage::NoMarks, working.clone());
            let client = Client { id, worker: proxy.any_worker(), history: self.history.clone(), is_careless };
            world.spawn(proxy.process, async move {
                client.work(OPERATIONS).await;
                working.update(|count| count - 1);
            });
        }
        self.proxies.borrow_mut().insert(proxy.process, (proxy, working));
    }

    /// `link` is about to deliver a request that prepares, applies or forgets a transaction.
    fn strike(&self, link: &Link) {
        let world = &self.network.world;
        if world.pick(..12) != 0 || self.faults.replace(self.faults.get() + 1) >= MAX_FAULTS {
            return;
        }
        let (until, links) =
            (world.now() + world.pick(100 * MILLISECOND..4 * SECOND), self.network.links.borrow().clone());
        let stall = |is_hit: &dyn Fn(&Link) -> bool| {
            links.iter().filter(|it| is_hit(it)).for_each(|it| it.stalled_until.set(until))
        };
        match world.pick(..9) {
            0 => world.freeze(link.process, until),
            1 => link.stalled_until.set(until),
            2 => stall(&|other| other.process == link.process),
            3 => stall(&|other| other.process == link.process && other.node == link.node),
            4 => stall(&|other| other.node == link.node),
            5 => {
                let victims = links.iter().filter(|other| other.process == link.process && world.pick(..2) == 0);
                victims.for_each(|victim| self.network.nodes[victim.node].borrow_mut().close(victim.id));
            }
            8 => {
                let (network, node) = (self.network.clone(), link.node);
                network.nodes[node].borrow_mut().is_refusing = true;
                world.spawn(0, async move {
                    network.world.sleep_until(&until.into()).await;
                    network.nodes[node].borrow_mut().is_refusing = false;
                });
            }
            // The process dies. What it had sent arrives late or never, and its machine may be gone too.
            kind if self.proxies.borrow_mut().remove(&link.process).is_some() => {
                world.freeze(link.process, u64::MAX);
                links.iter().filter(|other| other.process == link.process && kind == 6).for_each(|other| other.close());
                match world.pick(..2) {
                    0 => link.stalled_until.set(until),
                    _ => self.network.nodes[link.node].borrow_mut().close(link.id),
                }
                self.start_proxy();
            }
            _ => {}
        }
    }

    fn is_over(&self) -> bool {
        let is_quiet = |(proxy, working): &Alive| working.get() == 0 && !proxy.marks.any();
        let has_landed = |link: &Rc<Link>| link.stalled_until.get() + SECOND < self.network.world.now();
        self.proxies.borrow().values().all(is_quiet)
            && self.network.links.borrow().iter().all(has_landed)
            && self.network.nodes.iter().all(|node| node.borrow().records.is_empty())
    }
}

/// The history, and what recovery did.
fn simulate(seed: u64, sabotage: Sabotage) -> Result<(Vec<Operation>, Vec<Settled>), String> {
    let (nodes, on_record, links, history, outcomes, proxies, processes, faults) = Default::default();
    let network = Rc::new(Network { world: World::new(seed), nodes, on_record, links });
    network.nodes.iter().for_each(|node| node.borrow_mut().spared = (sabotage == Sabotage::NoFence).then(Vec::new));
    let run = Rc::new(Run { network: network.clone(), sabotage, history, outcomes, proxies, processes, faults });
    let striking = run.clone();
    network.on_record.replace(Some(Box::new(move |link| striking.strike(link))));
    (0..=seed % 3).for_each(|_| run.start_proxy());
    let has_ended = (0..120).any(|_| {
        network.world.run_for(SECOND);
        run.is_over()
    });
    let lists = network.nodes.iter().flat_map(|node| node.take().lists).collect();
    drop((network.on_record.take(), network.links.take()));
    network.world.end();
    history::check(&run.history.borrow(), &lists).map_err(|anomaly| format!("seed {seed}: {anomaly}"))?;
    has_ended.then(|| (run.history.take(), run.outcomes.take())).ok_or(format!("seed {seed}: it never came to rest"))
}

#[test]
fn every_history_is_one_that_a_single_redis_could_have_made() {
    let seeds = std::env::var("RINGWAY_SEEDS").unwrap_or("180..280".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let runs = (first.parse().unwrap()..end.parse().unwrap()).map(|seed| simulate(seed, Sabotage::None).unwrap());
    let (histories, outcomes): (Vec<_>, Vec<_>) = runs.unzip();
    let (history, outcomes) = (histories.concat(), outcomes.concat());
    let done = history.iter().filter(|operation| matches!(operation.ending, Ending::Done(_))).count();
    assert!(done * 2 > history.len(), "only {done} of {} operations were served", history.len());
    assert!(outcomes.contains(&Settled::Finished) && outcomes.contains(&Settled::Dropped));
}

#[test]
fn it_finds_an_anomaly_without_the_fence_or_without_the_marks() {
    for sabotage in [Sabotage::NoFence, Sabotage::NoMarks] {
        assert!((0..150).any(|seed| simulate(seed, sabotage).is_err_and(|failure| !failure.ends_with("came to rest"))));
    }
}
