//! Dedicated links, which are lent to one client at a time for what blocks or watches.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::callback::{Callbacks, SideLink};
use super::link::{Link, Purpose, Sponsor};
use super::upstream::Upstream;
use crate::error::{Limit, LinkError, Result};
use crate::resp::Protocol;

const MAX_IDLE: usize = 256;
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
/// The idle links that are kept however long nobody needs them.
const SPARE: usize = 4;

/// How many dedicated links the whole process has lent out, and may.
#[derive(Default)]
pub struct Allowance {
    pub lent: AtomicUsize,
    pub limit: AtomicUsize,
}

/// One worker's, for one node.
pub struct Pool {
    upstream: Arc<Upstream>,
    allowance: Arc<Allowance>,
    sponsor: Rc<dyn Sponsor>,
    /// The most recently returned is last.
    idle: RefCell<Vec<(Rc<SideLink>, Instant)>>,
    retired: Cell<bool>,
}

impl Pool {
    pub fn new(upstream: Arc<Upstream>, allowance: Arc<Allowance>, sponsor: Rc<dyn Sponsor>) -> Rc<Self> {
        Rc::new(Self { upstream, allowance, sponsor, idle: RefCell::default(), retired: Cell::new(false) })
    }

    /// Fails if no new link to the node should be tried.
    pub fn check_reachable(&self) -> Result<(), LinkError> {
        let cause = self.upstream.down().or_else(|| self.retired.get().then(|| "it has left the ring".into()));
        cause.map_or(Ok(()), |cause| Err(self.upstream.not_sent(cause)))
    }

    pub fn lend(self: &Rc<Self>, protocol: Protocol, db: u32) -> Result<Loan> {
        let limit = self.allowance.limit.load(Relaxed);
        let counted = self.allowance.lent.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1));
        counted.map_err(|_| Limit::DedicatedLinks(limit))?;
        let mut idle = self.idle.borrow_mut();
        let link = match idle.iter().rposition(|(link, _)| link.serves(protocol, db) && !link.is_closed()) {
            Some(index) => idle.remove(index).0,
            None => self.open(protocol, db).inspect_err(|_| _ = self.allowance.lent.fetch_sub(1, Relaxed))?,
        };
        Ok(Loan { link, pool: self.clone(), is_clean: false })
    }

    /// Opens a few links ahead of need.
    pub fn warm(&self, protocol: Protocol, db: u32) {
        let mut idle = self.idle.borrow_mut();
        let have = idle.iter().filter(|(link, _)| link.serves(protocol, db) && !link.is_closed()).count();
        idle.extend((have..SPARE / 2).filter_map(|_| Some((self.open(protocol, db).ok()?, Instant::now()))));
    }

    /// Closes the links that nobody needs.
    pub fn trim(&self) {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(link, _)| !link.is_closed());
        let stale = idle.iter().take_while(|(_, since)| since.elapsed() > MAX_IDLE_TIME).count();
        let surplus = stale.min(idle.len().saturating_sub(SPARE));
        idle.drain(..surplus).for_each(|(link, _)| link.close("it was idle"));
    }

    pub fn idle_links(&self) -> Vec<Rc<SideLink>> {
        self.idle.borrow().iter().map(|(link, _)| link).filter(|link| !link.is_closed()).cloned().collect()
    }

    pub fn close_idle(&self, cause: &str) {
        self.idle.take().iter().for_each(|(link, _)| link.close(cause));
    }

    /// From now on it opens no link, and keeps none that is given back.
    pub fn retire(&self) {
        self.retired.set(true);
    }

    fn open(&self, protocol: Protocol, db: u32) -> Result<Rc<SideLink>, LinkError> {
        self.check_reachable()?;
        let callbacks = Callbacks { sponsor: Some(self.sponsor.clone()), ..Callbacks::default() };
        Ok(Link::open(self.upstream.clone(), Purpose::Dedicated, protocol, db, callbacks))
    }
}

/// A dedicated link in one client's hands. Unless it is given back, it is closed: nobody knows what state it is in.
pub struct Loan {
    pub link: Rc<SideLink>,
    pool: Rc<Pool>,
    is_clean: bool,
}

impl Loan {
    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.pool.upstream
    }

    /// Returns a link that is in the state it was lent in, or will be when its queue has run.
    pub fn give_back(mut self) {
        self.is_clean = true;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.allowance.lent.fetch_sub(1, Relaxed);
        let mut idle = self.pool.idle.borrow_mut();
        if self.is_clean && idle.len() < MAX_IDLE && !self.pool.retired.get() {
            self.link.set_patience(Some(Duration::ZERO));
            idle.push((self.link.clone(), Instant::now()));
        } else {
            self.link.disown();
        }
    }
}
