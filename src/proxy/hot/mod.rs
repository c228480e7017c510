//! Where the data path meets the hot-key tracker, the clamps and the cache.
//!
//! `admission` counts and clamps each command, `reads` answers from the cache and fills it, and `changes` listens to
//! the nodes for writes that did not pass through this proxy.

mod admission;
mod changes;
mod reads;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

pub use admission::{Admitted, admit, admit_freely, finished};
pub use changes::{LISTENER, cut_over};
pub use reads::intercept;

use super::Proxy;
use super::worker::Worker;
use crate::config::Config;
use crate::hotkeys::{Event, HotKeys, Row};

/// The worker that does what is done once for the process.
const STEWARD: usize = 0;

pub struct Shared {
    pub keys: Arc<HotKeys>,
    heard: ArcSwapOption<changes::Heard>,
}

impl Shared {
    pub fn new(config: &Config) -> Self {
        Self { keys: HotKeys::new(&config.hotkeys, Instant::now()), heard: ArcSwapOption::empty() }
    }

    pub fn reconfigure(&self, config: &Config) {
        self.keys.reconfigure(&config.hotkeys, Instant::now());
    }
}

pub struct Local {
    desk: RefCell<admission::Desk>,
    listening: changes::Listening,
    /// Each node's requests at the last flush.
    node_requests: RefCell<HashMap<Arc<str>, u64>>,
}

impl Local {
    pub fn new(shared: &Shared) -> Self {
        Self {
            desk: RefCell::new(admission::Desk::new(&shared.keys)),
            listening: changes::Listening::default(),
            node_requests: RefCell::default(),
        }
    }
}

/// Called every 100 ms.
pub fn tick(worker: &Rc<Worker>) {
    flush(worker);
    if worker.index == STEWARD {
        changes::follow_settings(worker);
        worker.proxy.hot.keys.tick(Instant::now()).into_iter().for_each(|event| log(worker, event));
    }
}

/// Called after a reload, or news of a node.
pub fn refresh(worker: &Rc<Worker>) {
    tick(worker);
}

impl Proxy {
    /// Has every worker hand its counts to the tracker.
    pub async fn flush_taps(&self) {
        self.on_workers(flush).await;
    }
}

fn flush(worker: &Rc<Worker>) {
    let (now, routes) = (Instant::now(), worker.routes());
    worker.hot.desk.borrow_mut().tap.flush(now);

    let mut seen = worker.hot.node_requests.borrow_mut();
    if seen.len() > routes.nodes.len() {
        seen.retain(|name, _| routes.nodes.iter().any(|node| node.upstream.name() == name));
    }
    for node in &routes.nodes {
        let (name, requests) = (node.upstream.name(), node.tally.borrow().requests());
        // A node that has been given a new address counts from zero again.
        let new = requests.checked_sub(seen.insert(name.clone(), requests).unwrap_or(0)).unwrap_or(requests);
        if new > 0 {
            worker.proxy.hot.keys.count_requests(name, new, now);
        }
    }
}

/// The time of the batch, which is after its requests arrived.
fn batch_time(worker: &Worker) -> Instant {
    worker.proxy.started + Duration::from_micros(worker.now())
}

fn log(worker: &Worker, event: Event) {
    let routes = worker.routes();
    let node = |row: &Row| Some(&**routes.nodes[routes.ring().locate(row.db, row.whole_key()?)].upstream.name());
    match event {
        Event::Hot(row) => tracing::info!(
            key = %quoted(&row.key),
            db = row.db,
            node = node(&row),
            per_second = row.per_second,
            bytes_per_second = row.bytes_per_second,
            "key turned hot"
        ),
        Event::Cooled { row, peak_per_second, lasted } => tracing::info!(
            key = %quoted(&row.key),
            db = row.db,
            node = node(&row),
            peak_per_second,
            seconds = lasted.as_secs(),
            "key cooled"
        ),
    }
}

/// A key as one line of plain ASCII, for a log or an error.
fn quoted(key: &[u8]) -> String {
    const LONGEST: usize = 200;
    let ellipsis = if key.len() > LONGEST { "..." } else { "" };
    format!("'{}{ellipsis}'", key[..key.len().min(LONGEST)].escape_ascii())
}
