//! Hearing from the nodes which keys changed. One worker listens for the whole process.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::STEWARD;
use crate::backend::Upstream;
use crate::hotkeys::Cache;
use crate::proxy::call::Call;
use crate::proxy::feed::Listener;
use crate::proxy::routes::Links;
use crate::proxy::worker::Worker;
use crate::resp::{Frame, OwnedRequest};

/// A link that has died silently is found out by a PING that times out.
const PING_EVERY: Duration = Duration::from_secs(1);

/// For `worker.hot_feed`.
pub static LISTENER: Listener = Listener {
    feed: |worker| &worker.hot_feed,
    wanted: |worker| worker.hot.listening.cache.borrow().is_some(),
    opening,
    push: hear,
    gap: start_afresh,
};

/// The nodes whose changes are reaching a cache. Other nodes' keys are neither served from it nor put in it.
pub struct Heard {
    cache: Arc<Cache>,
    nodes: Vec<Arc<Upstream>>,
}

#[derive(Default)]
pub struct Listening {
    /// The cache whose prefixes the feed's links were opened with.
    cache: RefCell<Option<Arc<Cache>>>,
    pinging: Cell<bool>,
}

pub fn are_heard(call: Call, node: usize, cache: &Arc<Cache>) -> bool {
    let upstream = &call.routes.nodes[node].upstream;
    call.worker().proxy.hot.heard.load().as_ref().is_some_and(|heard| {
        Arc::ptr_eq(&heard.cache, cache) && heard.nodes.iter().any(|node| Arc::ptr_eq(node, upstream))
    })
}

/// Listens for the cache that the settings now call for.
pub fn follow_settings(worker: &Rc<Worker>) {
    let (listening, cache) = (&worker.hot.listening, worker.proxy.hot.keys.cache());
    if listening.cache.borrow().as_ref().map(Arc::as_ptr) == cache.as_ref().map(Arc::as_ptr) {
        return;
    }
    worker.proxy.hot.heard.store(None);
    // With no cache the feed closes its links, so none with the old prefixes can vouch for the new one.
    listening.cache.take();
    worker.hot_feed.sync(worker);
    listening.cache.replace(cache);
    worker.hot_feed.sync(worker);
    if !listening.pinging.replace(true) {
        tokio::task::spawn_local(keep_pinging(worker.clone()));
    }
}

/// Called when the worker has switched to a new topology, before it serves by it.
pub fn cut_over(worker: &Rc<Worker>) {
    if worker.index == STEWARD {
        start_afresh(worker);
    } else if let Some(cache) = worker.proxy.hot.keys.cache() {
        cache.invalidate_everything();
    }
}

fn opening(worker: &Worker) -> Vec<OwnedRequest> {
    let cache = worker.hot.listening.cache.borrow();
    let prefixes = cache.iter().flat_map(|cache| cache.prefixes()).filter(|prefix| !prefix.is_empty());
    let command = ["CLIENT", "TRACKING", "ON", "BCAST"].map(str::as_bytes);
    vec![OwnedRequest::new(command.into_iter().chain(prefixes.flat_map(|prefix| [b"PREFIX", prefix])))]
}

fn hear(worker: &Rc<Worker>, _: &Rc<Links>, push: Frame) {
    let Some(cache) = &*worker.hot.listening.cache.borrow() else { return };
    match push.item(1).filter(|keys| !keys.is_null()) {
        Some(keys) => keys.items().filter_map(|key| key.bytes()).for_each(|key| cache.invalidate(key)),
        None => cache.invalidate_everything(),
    }
}

/// A node counts as heard only after everything from before its link was opened has been dropped.
fn start_afresh(worker: &Rc<Worker>) {
    let Some(cache) = worker.hot.listening.cache.borrow().clone() else { return };
    cache.invalidate_everything();
    let routes = worker.routes();
    let nodes = routes.nodes.iter().filter(|node| worker.hot_feed.hears(node)).map(|node| node.upstream.clone());
    worker.proxy.hot.heard.store(Some(Arc::new(Heard { cache: cache.clone(), nodes: nodes.collect() })));
    // Another worker may have begun a fill in between, trusting a link that was already lost.
    cache.invalidate_everything();
}

async fn keep_pinging(worker: Rc<Worker>) {
    let mut refused = false;
    while worker.hot.listening.cache.borrow().is_some() {
        let refusal = worker.hot_feed.settle(&worker).await.err();
        if let Some(error) = refusal.as_ref().and_then(|refusal| refusal.error_text()).filter(|_| !refused) {
            tracing::warn!(error = %error.escape_ascii(), "a node refuses CLIENT TRACKING, so its keys are not cached");
        }
        refused = refusal.is_some();
        tokio::time::sleep(PING_EVERY).await;
    }
    worker.hot.listening.pinging.set(false);
}
