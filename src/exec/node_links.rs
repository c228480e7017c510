//! One worker's links to one node.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;

use super::errands::Errands;
use super::pending::{Books, Pending};
use super::shared_links::SharedLinks;
use super::shield::{Lanes, Outbound};
use super::sponsor::{DataSponsor, Fellowship};
use super::waiter::{ReplyRouter, Waiter};
use crate::backend::{Allowance, Pool, Tally, Upstream};
use crate::command::Flags;
use crate::resp::Protocol;
use crate::resp::requests::PING;
use crate::session::{Client, Writing};
use crate::txn::NodeId;

/// For so many microseconds after a node has taken a command, it is not asked beforehand whether it will again.
const TRUST_TIME: u64 = 1_000_000;

pub struct NodeLinks {
    pub id: NodeId,
    pub upstream: Arc<Upstream>,
    pub pool: Rc<Pool>,
    pub tally: Rc<RefCell<Tally>>,
    /// Stands for this node in a client's set of written nodes. Nodes may share a bit.
    pub bit: u64,
    pub errands: Rc<Errands>,
    pub shared: Rc<SharedLinks>,
    pub lanes: Lanes,
    books: Rc<Books>,
    cache_lease: Arc<AtomicU64>,
    /// The ids of the commands that it has lately taken in a transaction, each with the time.
    taken: RefCell<Vec<(u16, u64)>>,
}

impl NodeLinks {
    pub fn new(
        upstream: Arc<Upstream>,
        books: Rc<Books>,
        allowance: Arc<Allowance>,
        fellowship: &Fellowship,
    ) -> Rc<Self> {
        thread_local!(static NEXT_BIT: Cell<u64> = const { Cell::new(1) });
        let id = NodeId::named(upstream.name());
        let sponsor = Rc::new(DataSponsor { marks: fellowship.marks.clone(), node: id });
        let (pool, tally) = (Pool::new(upstream.clone(), allowance, sponsor.clone()), Rc::<RefCell<Tally>>::default());
        let router = ReplyRouter { books: books.clone(), tally: tally.clone(), slow_keys: Rc::default(), sponsor };
        let shared = Rc::new(SharedLinks::new(upstream.clone(), pool.clone(), router));
        shared.follow_facts();
        Rc::new(Self {
            id,
            pool,
            errands: Rc::default(),
            cache_lease: fellowship.leases.of(id),
            taken: RefCell::default(),
            upstream,
            tally,
            bit: NEXT_BIT.replace(NEXT_BIT.get().rotate_left(1)),
            books,
            lanes: Lanes::new(shared.clone(), fellowship.marks.clone()),
            shared,
        })
    }

    /// Sends the request on the client's link, and the reply back as it is.
    pub fn forward(&self, pending: Pending, request: &[u8], protocol: Protocol, db: u32) {
        if pending.spec.flags.has(Flags::WRITE) {
            self.note_write(&pending.client);
        }
        let outbound = Outbound { waiter: Waiter::Client(pending), requests: request, skip: 0, protocol, db };
        self.lanes.pass(outbound, |outbound| outbound.send(&self.shared));
    }

    #[inline(always)]
    pub fn note_write(&self, client: &Client) {
        client.wrote_to.update(|nodes| nodes | self.bit);
        client.writing.update(|writing| writing.and(Writing::On(self.id.0)));
    }

    /// Resolves when nothing that this worker has let in so far, and that a transaction may have marked, can still run.
    pub fn earlier_work(&self) -> impl Future<Output = ()> + use<> {
        let waiting = self.lanes.barrier().map(|barrier| (barrier, self.shared.clone()));
        let (mut barriers, errands) = (self.shared.barriers(), self.errands.earlier());
        async move {
            if let Some((waiting, links)) = waiting {
                waiting.await;
                barriers = links.barriers();
            }
            join_all(barriers).await;
            errands.await;
        }
    }

    pub fn has_taken(&self, command: u16, now: u64) -> bool {
        self.taken.borrow().iter().any(|&(id, at)| id == command && now.saturating_sub(at) < TRUST_TIME)
    }

    pub fn note_taken(&self, command: u16, now: u64) {
        self.taken.borrow_mut().retain(|(id, _)| *id != command);
        self.taken.borrow_mut().push((command, now));
    }

    /// Whether this proxy would have heard of another's transaction on the node.
    pub fn may_use_cache(&self) -> bool {
        self.books.clock.now() < self.cache_lease.load(Relaxed)
    }

    /// Opens the links that clients of `db` will need, and `with_pool` some to lend.
    pub fn warm(&self, db: u32, with_pool: bool) {
        for protocol in [Protocol::Resp2, Protocol::Resp3].into_iter().filter(|_| self.upstream.is_up()) {
            drop(self.shared.link(0, protocol, db));
            if with_pool {
                self.pool.warm(protocol, db);
            }
        }
    }

    /// Closes links that nobody needs, and keeps a node with a `timeout` from hanging up on a quiet link just as a
    /// command goes out on it.
    pub fn tend(&self) {
        self.pool.trim();
        self.shared.close_unused();
        if self.upstream.facts().is_some_and(|facts| facts.idle_limit.is_some()) {
            let (shared, idle) = (self.shared.all(), self.pool.idle_links());
            shared.iter().filter(|link| link.backlog() == 0).for_each(|link| link.send(PING, 0, Waiter::Nobody));
            idle.iter().filter(|link| link.backlog() == 0).for_each(|link| link.send(PING, 0, None));
        }
    }

    pub fn close(&self, cause: &str) {
        self.shared.close(cause);
        self.pool.close_idle(cause);
    }
}
