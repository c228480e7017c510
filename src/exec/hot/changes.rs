//! Hearing from the nodes which keys changed. One worker listens for the whole process.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::backend::{Feed, Listener, Roster, Upstream};
use crate::hotkeys::Cache;
use crate::resp::{Frame, OwnedRequest};

/// A link that has died silently is found out by a PING that times out.
const PING_EVERY: Duration = Duration::from_secs(1);

/// The nodes whose changes are reaching a cache. Other nodes' keys are neither served from it nor put in it.
#[derive(Default)]
pub struct Heard(ArcSwapOption<(Arc<Cache>, Vec<Arc<Upstream>>)>);

impl Heard {
    pub fn covers(&self, cache: &Arc<Cache>, node: &Arc<Upstream>) -> bool {
        let heard = self.0.load();
        heard
            .as_deref()
            .is_some_and(|(of, nodes)| Arc::ptr_eq(of, cache) && nodes.iter().any(|it| Arc::ptr_eq(it, node)))
    }
}

pub struct Changes {
    pub feed: Rc<Feed>,
    roster: Rc<Roster>,
    heard: Arc<Heard>,
    /// The cache whose prefixes the feed's links were opened with.
    cache: RefCell<Option<Arc<Cache>>>,
    is_pinging: Cell<bool>,
}

impl Changes {
    pub fn new(roster: Rc<Roster>, heard: Arc<Heard>) -> Rc<Self> {
        let (cache, is_pinging) = Default::default();
        Rc::new_cyclic(|me: &Weak<Self>| Self {
            feed: Feed::new(roster.clone(), me.clone()),
            roster,
            heard,
            cache,
            is_pinging,
        })
    }

    /// Listens for the cache that the settings now call for.
    pub fn follow(self: &Rc<Self>, cache: Option<Arc<Cache>>) {
        if self.cache.borrow().as_ref().map(Arc::as_ptr) == cache.as_ref().map(Arc::as_ptr) {
            return;
        }
        self.heard.0.store(None);
        // With no cache the feed closes its links, so none with the old prefixes can vouch for the new one.
        self.cache.take();
        self.feed.sync();
        self.cache.replace(cache);
        self.feed.sync();
        if !self.is_pinging.replace(true) {
            tokio::task::spawn_local(self.clone().keep_pinging());
        }
    }

    async fn keep_pinging(self: Rc<Self>) {
        let mut was_refused = false;
        while self.is_wanted() {
            let refusal = self.feed.settle().await.err();
            if let Some(error) = refusal.as_ref().filter(|_| !was_refused) {
                tracing::warn!(error = %error.text().escape_ascii(), "a node refuses CLIENT TRACKING, so its keys are not cached");
            }
            was_refused = refusal.is_some();
            tokio::time::sleep(PING_EVERY).await;
        }
        self.is_pinging.set(false);
    }
}

impl Listener for Changes {
    fn is_wanted(&self) -> bool {
        self.cache.borrow().is_some()
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        let cache = self.cache.borrow();
        let prefixes = cache.iter().flat_map(|cache| cache.prefixes()).filter(|prefix| !prefix.is_empty());
        let command = ["CLIENT", "TRACKING", "ON", "BCAST"].map(str::as_bytes);
        vec![OwnedRequest::new(command.into_iter().chain(prefixes.flat_map(|prefix| [b"PREFIX", prefix])))]
    }

    fn push(&self, _: &Arc<Upstream>, push: Frame) {
        let Some(cache) = &*self.cache.borrow() else { return };
        match push.item(1).filter(|keys| !keys.is_null()) {
            Some(keys) => keys.items().filter_map(|key| key.bytes()).for_each(|key| cache.invalidate(key)),
            None => cache.invalidate_everything(),
        }
    }

    /// A node counts as heard only after everything from before its link was opened has been dropped.
    fn gap(&self) {
        let Some(cache) = self.cache.borrow().clone() else { return };
        cache.invalidate_everything();
        let nodes = self.roster.serving().upstreams.iter().filter(|node| self.feed.hears(node)).cloned().collect();
        self.heard.0.store(Some(Arc::new((cache.clone(), nodes))));
        // Another worker may have begun a fill in between, trusting a link that was already lost.
        cache.invalidate_everything();
    }
}
