//! The links that one worker's clients share to one node, and which of them carries a client's next request.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::slow_keys::SlowKeys;
use super::waiter::{Answer, ReplyRouter, SharedLink, Waiter};
use crate::backend::{Link, Pool, Purpose, Upstream};
use crate::error::{Error, LinkError};
use crate::plan::PerNode;
use crate::resp::Protocol;
use crate::session::{Client, Pause};

/// Past so many, clients of a node that limits its replies share links after all.
const MAX_UNSHARED: usize = 256;
/// Past so many, a link that another client has had is reserved before a new one is opened.
const ENOUGH_TO_RESERVE: usize = 16;
/// A request of this size gets a link of its own, so that other clients' need not wait until it has been sent.
const HUGE: usize = 8 << 20;
/// In microseconds.
const MAX_IDLE_TIME: u64 = 60_000_000;

pub struct SharedLinks {
    pub upstream: Arc<Upstream>,
    pool: Rc<Pool>,
    router: ReplyRouter,
    /// One for each protocol and database in use, unless clients are kept apart.
    links: RefCell<Vec<Shared>>,
    /// The node hangs up on a connection for the size of its replies, which must cost only the client that asked for
    /// them. So a link carries one client's requests until they are answered.
    keeps_clients_apart: Cell<bool>,
    /// How many of the links are reserved.
    reserved: Cell<usize>,
}

struct Shared {
    link: Rc<SharedLink>,
    users: Users,
    used_at: u64,
}

#[derive(PartialEq)]
enum Users {
    All,
    /// The clients that may have requests on it.
    Some(Vec<u64>),
    /// Everything that this client sends goes on it, and nothing else.
    Reserved(u64),
}

/// A link that is one client's for as long as this lives.
pub struct Reservation {
    pub link: Rc<SharedLink>,
    client: u64,
    links: Rc<SharedLinks>,
}

impl SharedLinks {
    pub fn new(upstream: Arc<Upstream>, pool: Rc<Pool>, router: ReplyRouter) -> Self {
        let (links, keeps_clients_apart, reserved) = Default::default();
        Self { upstream, pool, router, links, keeps_clients_apart, reserved }
    }

    /// Sends on the link of the waiter's client.
    pub fn send(self: &Rc<Self>, waiter: Waiter, requests: &[u8], skip: usize, (protocol, db): (Protocol, u32)) {
        let client = waiter.pending().map(|pending| &pending.client);
        let id = client.map_or(0, |client| client.id);
        let is_alone = |client: &&Rc<Client>| requests.len() >= HUGE && client.in_flight() == 1;
        let has_link = || self.links.borrow().iter().any(|it| it.users == Users::Reserved(id));
        if let Some(client) = client.filter(|client| is_alone(client) && !has_link())
            && let Some(reservation) = self.reserve(id, protocol, db)
        {
            let (link, held) = (reservation.link.clone(), (reservation, Pause::new(client)));
            let tap = move |router: &ReplyRouter, request: &[u8], answer: Answer| {
                drop(held);
                router.pass_on(waiter, request, answer);
            };
            return link.send(requests, skip, Waiter::Tap(Box::new(tap)));
        }
        match self.link(id, protocol, db) {
            Ok(link) => link.send(requests, skip, waiter),
            Err(error) => self.fail(waiter, requests, &error.into()),
        }
    }

    /// The link that [`Self::send`] would use for anybody's request of this size, if that is one which is open.
    #[inline(always)]
    pub fn common(&self, size: usize, (protocol, db): (Protocol, u32)) -> Option<Ref<'_, SharedLink>> {
        if self.keeps_clients_apart.get() || self.reserved.get() > 0 || size >= HUGE {
            return None;
        }
        let is_common = |it: &&Shared| matches!(it.users, Users::All) && it.fits(protocol, db);
        Ref::filter_map(self.links.borrow(), |links| links.iter().find(is_common).map(|it| &*it.link)).ok()
    }

    #[cold]
    pub fn fail(&self, waiter: Waiter, request: &[u8], error: &Error) {
        match waiter {
            Waiter::Client(pending) => self.router.books.fail(pending, request, error),
            waiter => self.router.pass_on(waiter, request, Err(error)),
        }
    }

    /// The link for a client's next request, which keeps its order with that client's earlier ones.
    #[inline]
    pub fn link(&self, client: u64, protocol: Protocol, db: u32) -> Result<Rc<SharedLink>, LinkError> {
        let find = |users: Users| {
            self.links.borrow().iter().find(|it| it.fits(protocol, db) && it.users == users).map(|it| it.link.clone())
        };
        if let Some(reserved) = (self.reserved.get() > 0).then(|| find(Users::Reserved(client))).flatten() {
            return Ok(reserved);
        }
        if self.keeps_clients_apart.get() {
            return self.unshared_link(client, protocol, db);
        }
        find(Users::All).map_or_else(|| self.open(protocol, db, Users::All), Ok)
    }

    /// For a client that has nothing in flight. `None` if too many are. It gets the link that it had last if it can,
    /// since the node may still be tracking keys there for another.
    pub fn reserve(self: &Rc<Self>, client: u64, protocol: Protocol, db: u32) -> Option<Reservation> {
        let is_free = |it: &&mut Shared| matches!(it.users, Users::Some(_)) && it.link.backlog() == 0;
        let take = |is_wanted: &dyn Fn(&Users) -> bool| {
            let mut links = self.links.borrow_mut();
            let free = links.iter_mut().filter(is_free).find(|it| it.fits(protocol, db) && is_wanted(&it.users))?;
            (free.users, free.used_at) = (Users::Reserved(client), self.router.books.clock.now());
            Some(free.link.clone())
        };
        let has_enough = self.links.borrow().len() >= ENOUGH_TO_RESERVE || !self.may_open();
        let free = take(&|users| matches!(users, Users::Some(last) if *last == [client]));
        let free = free.or_else(|| take(&|_| has_enough));
        let link =
            free.or_else(|| self.may_open().then(|| self.open(protocol, db, Users::Reserved(client)).ok())?)?;
        self.reserved.update(|count| count + 1);
        Some(Reservation { link, client, links: self.clone() })
    }

    pub fn all(&self) -> Vec<Rc<SharedLink>> {
        self.links.borrow().iter().map(|it| &it.link).filter(|link| !link.is_closed()).cloned().collect()
    }

    /// Each resolves when what has been sent on a link so far has been answered.
    pub fn barriers(&self) -> PerNode<oneshot::Receiver<()>> {
        self.links.borrow().iter().filter_map(|it| it.link.barrier()).collect()
    }

    pub fn slow_keys(&self) -> &SlowKeys {
        &self.router.slow_keys
    }

    pub fn follow_facts(&self) {
        self.keeps_clients_apart.update(|apart| apart || self.upstream.facts().is_some_and(|it| it.limits_replies));
    }

    pub fn close_unused(&self) {
        let now = self.router.books.clock.now();
        let is_unused = |it: &&Shared| {
            matches!(it.users, Users::Some(_)) && it.link.backlog() == 0 && now - it.used_at > MAX_IDLE_TIME
        };
        self.links.borrow().iter().skip(1).filter(is_unused).for_each(|it| it.link.close("it was idle"));
    }

    pub fn close(&self, cause: &str) {
        self.links.take().iter().for_each(|it| it.link.close(cause));
    }

    fn may_open(&self) -> bool {
        self.links.borrow().len() < MAX_UNSHARED && self.upstream.may_open_links()
    }

    #[inline(never)]
    fn unshared_link(&self, client: u64, protocol: Protocol, db: u32) -> Result<Rc<SharedLink>, LinkError> {
        let (may_open, mut links) = (self.may_open(), self.links.borrow_mut());
        let rank = |it: &Shared| match (it.link.backlog(), &it.users) {
            (0, _) => 1,
            (backlog, Users::Some(users)) if !users.contains(&client) => 1 + backlog,
            _ => 0,
        };
        let usable = links.iter_mut().filter(|it| it.fits(protocol, db) && !matches!(it.users, Users::Reserved(_)));
        let Some(best) = usable.min_by_key(|it| rank(it)).filter(|it| rank(it) <= 1 || !may_open) else {
            drop(links);
            return self.open(protocol, db, Users::Some(vec![client]));
        };
        match (rank(best), &mut best.users) {
            (1, users) => *users = Users::Some(vec![client]),
            (2.., Users::Some(users)) => users.push(client),
            _ => {}
        }
        best.used_at = self.router.books.clock.now();
        Ok(best.link.clone())
    }

    #[cold]
    fn open(&self, protocol: Protocol, db: u32, users: Users) -> Result<Rc<SharedLink>, LinkError> {
        self.pool.check_reachable().inspect_err(|_| self.router.tally.borrow_mut().errors += 1)?;
        let link = Link::open(self.upstream.clone(), Purpose::Shared, protocol, db, self.router.clone());
        let mut links = self.links.borrow_mut();
        links.retain(|it| !it.link.is_closed() || it.link.backlog() > 0);
        links.push(Shared { link: link.clone(), users, used_at: self.router.books.clock.now() });
        Ok(link)
    }
}

impl Shared {
    #[inline]
    fn fits(&self, protocol: Protocol, db: u32) -> bool {
        self.link.serves(protocol, db) && !self.link.is_closed()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.links.reserved.update(|count| count - 1);
        let mut links = self.links.links.borrow_mut();
        for it in links.iter_mut().filter(|it| Rc::ptr_eq(&it.link, &self.link)) {
            it.users = Users::Some(vec![self.client]);
        }
    }
}
