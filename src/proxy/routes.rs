//! A worker's links: for each node the shared ones, and a pool of those that are lent to one client at a time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::call::PING;
use super::fleet::Placement;
use super::stats::Tally;
use super::waiter::{Courier, Link, Waiter};
use super::worker::Worker;
use crate::backend::{LinkError, Purpose, Upstream};
use crate::resp::{Protocol, Value};
use crate::ring::Ring;
use crate::topology::Topology;

const MAX_IDLE: usize = 256;
const IDLE_FOR: Duration = Duration::from_secs(60);
/// The idle links that are kept however long nobody needs them.
const SPARE: usize = 4;

/// A topology with the links to each of its nodes, in the ring's order.
pub struct Routes {
    pub topology: Arc<Topology>,
    pub nodes: Vec<Rc<Links>>,
}

impl Routes {
    /// Nodes that are among `known` keep their links.
    pub fn new(placement: &Placement, known: &[Rc<Links>]) -> Rc<Self> {
        let links = |upstream: &Arc<Upstream>| {
            let kept = known.iter().find(|links| Arc::ptr_eq(&links.upstream, upstream));
            kept.cloned().unwrap_or_else(|| Links::new(upstream.clone()))
        };
        Rc::new(Self { topology: placement.topology.clone(), nodes: placement.upstreams.iter().map(links).collect() })
    }

    #[inline]
    pub fn ring(&self) -> &Ring {
        self.topology.ring()
    }

    pub fn index_of(&self, links: &Rc<Links>) -> Option<usize> {
        self.nodes.iter().position(|node| Rc::ptr_eq(node, links))
    }

    /// A node for work that any of them can do: the first that is up.
    pub fn any_node(&self) -> usize {
        self.nodes.iter().position(|node| node.upstream.is_up()).unwrap_or_default()
    }

    /// The nodes that are up. If none is, the first, to give the reason.
    pub fn live(&self) -> impl Iterator<Item = usize> {
        let first = self.any_node();
        (first..self.nodes.len()).filter(move |&node| node == first || self.nodes[node].upstream.is_up())
    }

    /// The nodes that hold keys of `db`.
    pub fn holders(&self, db: u32) -> std::ops::Range<usize> {
        self.ring().whole_database(db).map_or(0..self.nodes.len(), |node| node..node + 1)
    }
}

/// One worker's links to one node.
pub struct Links {
    pub upstream: Arc<Upstream>,
    pub tally: RefCell<Tally>,
    /// Stands for this node in a session's set of written nodes. Nodes may share a bit.
    pub bit: u64,
    /// One for each protocol and database in use.
    shared: RefCell<Vec<Rc<Link>>>,
    /// The most recently returned is last.
    idle: RefCell<Vec<(Rc<Link>, Instant)>>,
    retired: Cell<bool>,
}

impl Links {
    fn new(upstream: Arc<Upstream>) -> Rc<Self> {
        thread_local!(static NEXT_BIT: Cell<u64> = const { Cell::new(1) });
        Rc::new(Self {
            upstream,
            tally: RefCell::default(),
            bit: NEXT_BIT.replace(NEXT_BIT.get().rotate_left(1)),
            shared: RefCell::default(),
            idle: RefCell::default(),
            retired: Cell::new(false),
        })
    }

    #[inline]
    pub fn shared(self: &Rc<Self>, worker: &Rc<Worker>, protocol: Protocol, db: u32) -> Result<Rc<Link>, LinkError> {
        let open = self.shared.borrow().iter().find(|link| link.serves(protocol, db) && !link.is_closed()).cloned();
        open.map_or_else(|| self.open_shared(worker, protocol, db), Ok)
    }

    #[cold]
    fn open_shared(self: &Rc<Self>, worker: &Rc<Worker>, protocol: Protocol, db: u32) -> Result<Rc<Link>, LinkError> {
        let link = self.open(Courier::new(worker, self), Purpose::Shared, protocol, db)?;
        let mut shared = self.shared.borrow_mut();
        shared.retain(|link| !link.is_closed());
        shared.push(link.clone());
        Ok(link)
    }

    pub fn open(&self, courier: Courier, purpose: Purpose, protocol: Protocol, db: u32) -> Result<Rc<Link>, LinkError> {
        match self.upstream.down().or_else(|| self.retired.get().then(|| "it has left the ring".into())) {
            Some(cause) => {
                self.tally.borrow_mut().errors += 1;
                Err(self.upstream.not_sent(cause))
            }
            None => Ok(Link::open(self.upstream.clone(), purpose, protocol, db, courier)),
        }
    }

    pub fn borrow_link(self: &Rc<Self>, worker: &Rc<Worker>, protocol: Protocol, db: u32) -> Result<Loan, Value> {
        let limit = worker.settings().config.limits.dedicated_links;
        let lent = &worker.proxy.dedicated_links;
        if lent.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).is_err() {
            return Err(Value::error(format!(
                "ERR all {limit} dedicated links are in use by blocking commands and WATCH; raise limits.dedicated_links"
            )));
        }
        let mut idle = self.idle.borrow_mut();
        let link = match idle.iter().rposition(|(link, _)| link.serves(protocol, db) && !link.is_closed()) {
            Some(index) => idle.remove(index).0,
            None => self.open(Courier::new(worker, self), Purpose::Dedicated, protocol, db).inspect_err(|_| {
                lent.fetch_sub(1, Relaxed);
            })?,
        };
        Ok(Loan { link, node: self.clone(), worker: worker.clone(), clean: false })
    }

    /// Opens the links that clients of `db` will need, and with `pool` some to lend.
    pub fn warm(self: &Rc<Self>, worker: &Rc<Worker>, db: u32, pool: bool) {
        if !self.upstream.is_up() {
            return;
        }
        for protocol in [Protocol::Resp2, Protocol::Resp3] {
            drop(self.shared(worker, protocol, db));
            let mut idle = self.idle.borrow_mut();
            let have = idle.iter().filter(|(link, _)| link.serves(protocol, db) && !link.is_closed()).count();
            for _ in have..if pool { SPARE / 2 } else { 0 } {
                let link = self.open(Courier::new(worker, self), Purpose::Dedicated, protocol, db);
                idle.extend(link.map(|link| (link, Instant::now())));
            }
        }
    }

    /// Closes pooled links that nobody needs.
    pub fn trim(&self) {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(link, _)| !link.is_closed());
        let stale = idle.iter().take_while(|(_, since)| since.elapsed() > IDLE_FOR).count();
        let surplus = stale.min(idle.len().saturating_sub(SPARE));
        idle.drain(..surplus).for_each(|(link, _)| link.close("it was idle"));
    }

    /// Keeps a node with a `timeout` from hanging up on a quiet link just as a command goes out on it.
    pub fn keep_alive(&self) {
        for link in self.links().iter().filter(|link| link.backlog() == 0) {
            link.send(PING, 0, Waiter::Nobody);
        }
    }

    /// The shared and the idle links.
    pub fn links(&self) -> Vec<Rc<Link>> {
        let (shared, idle) = (self.shared.borrow(), self.idle.borrow());
        shared.iter().chain(idle.iter().map(|(link, _)| link)).filter(|link| !link.is_closed()).cloned().collect()
    }

    pub fn close(&self, cause: &str) {
        self.links().iter().for_each(|link| link.close(cause));
        self.shared.take();
        self.idle.take();
    }

    pub fn retire(&self) {
        self.retired.set(true);
        self.close("it has left the ring");
    }
}

/// A dedicated link in one client's hands. Unless it is given back, it is closed: nobody knows what state it is in.
pub struct Loan {
    pub link: Rc<Link>,
    pub node: Rc<Links>,
    worker: Rc<Worker>,
    clean: bool,
}

impl Loan {
    /// Returns a link that is in the state it was lent in, or will be when its queue has run.
    pub fn give_back(mut self) {
        self.clean = true;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.worker.proxy.dedicated_links.fetch_sub(1, Relaxed);
        let mut idle = self.node.idle.borrow_mut();
        if self.clean && idle.len() < MAX_IDLE && !self.node.retired.get() {
            self.link.set_patience(Some(Duration::ZERO));
            idle.push((self.link.clone(), Instant::now()));
        } else {
            self.link.close("its client is done with it");
        }
    }
}
