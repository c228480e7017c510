//! One worker's links to one node.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::oneshot;

use super::errands::Errands;
use super::pending::{Books, Pending};
use super::sponsor::{DataSponsor, Fellowship};
use super::waiter::{ReplyRouter, SharedLink, Waiter};
use crate::backend::{Allowance, Link, Pool, Purpose, Sponsor, Tally, Upstream};
use crate::command::Flags;
use crate::error::LinkError;
use crate::plan::PerNode;
use crate::resp::Protocol;
use crate::resp::requests::PING;
use crate::session::{Client, Writing};
use crate::txn::NodeId;

/// Past so many, clients of a node that limits its replies share links after all.
const MAX_UNSHARED: usize = 256;
/// In microseconds.
const MAX_IDLE_TIME: u64 = 60_000_000;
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
    books: Rc<Books>,
    sponsor: Rc<dyn Sponsor>,
    cache_lease: Arc<AtomicU64>,
    /// The ids of the commands that it has lately taken in a transaction, each with the time.
    taken: RefCell<Vec<(u16, u64)>>,
    /// One for each protocol and database in use, unless clients are kept apart.
    shared: RefCell<Vec<Shared>>,
    /// The node hangs up on a connection for the size of its replies, which must cost only the client that asked for
    /// them. So a link carries one client's requests until they are answered.
    keeps_clients_apart: Cell<bool>,
}

struct Shared {
    link: Rc<SharedLink>,
    /// The clients that may have requests on it. `None` stands for all.
    users: Option<Vec<u64>>,
    used_at: u64,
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
        let links = Self {
            id,
            pool: Pool::new(upstream.clone(), allowance, sponsor.clone()),
            sponsor,
            errands: Rc::default(),
            cache_lease: fellowship.leases.of(id),
            taken: RefCell::default(),
            upstream,
            tally: Rc::default(),
            bit: NEXT_BIT.replace(NEXT_BIT.get().rotate_left(1)),
            books,
            shared: RefCell::default(),
            keeps_clients_apart: Cell::new(false),
        };
        links.follow_facts();
        Rc::new(links)
    }

    /// Sends the request on the client's link, and the reply back as it is.
    #[inline(always)]
    pub fn forward(&self, pending: Pending, request: &[u8], protocol: Protocol, db: u32) {
        if pending.spec.flags.has(Flags::WRITE) {
            self.note_write(&pending.client);
        }
        match self.link(pending.client.id, protocol, db) {
            Ok(link) => link.send(request, 0, Waiter::Client(pending)),
            Err(error) => self.books.fail(pending, request, &error.into()),
        }
    }

    #[inline(always)]
    pub fn note_write(&self, client: &Client) {
        client.wrote_to.update(|nodes| nodes | self.bit);
        client.writing.update(|writing| writing.and(Writing::On(self.id.0)));
    }

    /// The link for a client's next request, which keeps its order with that client's earlier ones.
    #[inline]
    pub fn link(&self, client: u64, protocol: Protocol, db: u32) -> Result<Rc<SharedLink>, LinkError> {
        if self.keeps_clients_apart.get() {
            return self.unshared_link(client, protocol, db);
        }
        let open = self.shared.borrow().iter().find(|it| it.fits(protocol, db)).map(|it| it.link.clone());
        open.map_or_else(|| self.open(protocol, db, None), Ok)
    }

    pub fn shared_links(&self) -> Vec<Rc<SharedLink>> {
        self.shared.borrow().iter().map(|it| &it.link).filter(|link| !link.is_closed()).cloned().collect()
    }

    /// What must end before nothing that this worker has let in so far can still run on the node.
    pub fn earlier_work(&self) -> (PerNode<oneshot::Receiver<()>>, impl Future<Output = ()> + use<>) {
        (self.shared.borrow().iter().filter_map(|it| it.link.barrier()).collect(), self.errands.earlier())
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
            drop(self.link(0, protocol, db));
            if with_pool {
                self.pool.warm(protocol, db);
            }
        }
    }

    pub fn follow_facts(&self) {
        self.keeps_clients_apart.update(|apart| apart || self.upstream.facts().is_some_and(|it| it.limits_replies));
    }

    /// Closes links that nobody needs, and keeps a node with a `timeout` from hanging up on a quiet link just as a
    /// command goes out on it.
    pub fn tend(&self) {
        self.pool.trim();
        let now = self.books.clock.now();
        let is_unused = |it: &&Shared| it.users.is_some() && it.link.backlog() == 0 && now - it.used_at > MAX_IDLE_TIME;
        self.shared.borrow().iter().skip(1).filter(is_unused).for_each(|it| it.link.close("it was idle"));
        if self.upstream.facts().is_some_and(|facts| facts.idle_limit.is_some()) {
            let (shared, idle) = (self.shared_links(), self.pool.idle_links());
            shared.iter().filter(|link| link.backlog() == 0).for_each(|link| link.send(PING, 0, Waiter::Nobody));
            idle.iter().filter(|link| link.backlog() == 0).for_each(|link| link.send(PING, 0, None));
        }
    }

    pub fn close(&self, cause: &str) {
        self.shared.take().iter().for_each(|it| it.link.close(cause));
        self.pool.close_idle(cause);
    }

    #[inline(never)]
    fn unshared_link(&self, client: u64, protocol: Protocol, db: u32) -> Result<Rc<SharedLink>, LinkError> {
        let mut shared = self.shared.borrow_mut();
        let rank = |it: &Shared| match it.link.backlog() {
            0 => 1,
            _ if it.users.as_ref().is_none_or(|users| users.contains(&client)) => 0,
            backlog => 1 + backlog,
        };
        let may_open = shared.len() < MAX_UNSHARED && self.upstream.may_open_links();
        let best = shared.iter_mut().filter(|it| it.fits(protocol, db)).min_by_key(|it| rank(it));
        let Some(best) = best.filter(|it| rank(it) <= 1 || !may_open) else {
            drop(shared);
            return self.open(protocol, db, Some(vec![client]));
        };
        match (rank(best), &mut best.users) {
            (0, _) | (2.., None) => {}
            (1, users) => *users = Some(vec![client]),
            (_, Some(users)) => users.push(client),
        }
        best.used_at = self.books.clock.now();
        Ok(best.link.clone())
    }

    #[cold]
    fn open(&self, protocol: Protocol, db: u32, users: Option<Vec<u64>>) -> Result<Rc<SharedLink>, LinkError> {
        self.pool.check_reachable().inspect_err(|_| self.tally.borrow_mut().errors += 1)?;
        let owner = ReplyRouter { books: self.books.clone(), tally: self.tally.clone(), sponsor: self.sponsor.clone() };
        let link = Link::open(self.upstream.clone(), Purpose::Shared, protocol, db, owner);
        let mut shared = self.shared.borrow_mut();
        shared.retain(|it| !it.link.is_closed() || it.link.backlog() > 0);
        shared.push(Shared { link: link.clone(), users, used_at: self.books.clock.now() });
        Ok(link)
    }
}

impl Shared {
    #[inline]
    fn fits(&self, protocol: Protocol, db: u32) -> bool {
        self.link.serves(protocol, db) && !self.link.is_closed()
    }
}
