//! What a worker does about hot keys by the clock.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::admission::Admission;
use super::changes::{Changes, Heard};
use crate::backend::{Feed, Listener, Roster};
use crate::error::quote;
use crate::exec::routes::Routes;
use crate::hotkeys::{Event, HotKeys, Row, Verdict};

/// For each node, in one tick.
const NEW_SUSPECTS: usize = 2;

pub struct HotUpkeep {
    keys: Arc<HotKeys>,
    admission: Rc<Admission>,
    /// Only one worker has it. That one also does what is done once for the process.
    changes: Option<Rc<Changes>>,
    /// Each node's requests at the last flush.
    node_requests: RefCell<HashMap<Arc<str>, u64>>,
}

impl HotUpkeep {
    pub fn new(keys: Arc<HotKeys>, admission: Rc<Admission>, listening: Option<(Rc<Roster>, Arc<Heard>)>) -> Self {
        let changes = listening.map(|(roster, heard)| Changes::new(roster, heard));
        Self { keys, admission, changes, node_requests: RefCell::default() }
    }

    pub fn feed(&self) -> Option<&Feed> {
        self.changes.as_ref().map(|changes| &*changes.feed)
    }

    /// Called every 100 ms, and after a reload.
    pub fn tick(&self, routes: &Routes) {
        self.tend_shield(routes);
        self.flush(routes);
        if let Some(changes) = &self.changes {
            changes.follow(self.keys.cache());
            self.keys.tick(Instant::now()).into_iter().for_each(|event| log(routes, event));
        }
    }

    /// Passes on what the worker has seen of slow keys, and takes up the suspects of all workers.
    fn tend_shield(&self, routes: &Routes) {
        let (now, is_on, shield) = (Instant::now(), self.keys.is_shielding(), &self.keys.shield);
        let counter = &mut self.admission.0.borrow_mut().counter;
        counter.place_by(&routes.topology);
        for node in &routes.nodes {
            let accused = node.lanes.accuse(is_on).into_iter();
            accused.filter(|&check| shield.suspect(node.id.0, check, now)).take(NEW_SUSPECTS).for_each(drop);
            for (suspect, evidence) in node.lanes.testify() {
                if let Some(name) = suspect.name.get().is_none().then(|| counter.name_of(suspect.check)).flatten() {
                    suspect.name.get_or_init(|| name.to_vec());
                }
                self.keys.hear(&suspect, evidence, now);
            }
        }
        let suspects = shield.suspects();
        suspects.iter().for_each(|suspect| counter.favour(suspect.check));
        routes.nodes.iter().for_each(|node| node.lanes.follow(suspects.iter().filter(|it| it.node == node.id.0)));
    }

    /// Called when the worker has switched to a new topology, before it serves by it.
    pub fn cut_over(&self) {
        self.keys.cache().inspect(|cache| cache.invalidate_everything());
        self.changes.iter().for_each(|changes| changes.gap());
    }

    /// Hands the worker's counts to the tracker.
    pub fn flush(&self, routes: &Routes) {
        let now = Instant::now();
        self.admission.0.borrow_mut().counter.flush(now);

        let mut seen = self.node_requests.borrow_mut();
        if seen.len() > routes.nodes.len() {
            seen.retain(|name, _| routes.nodes.iter().any(|node| node.upstream.name() == name));
        }
        for node in &routes.nodes {
            let (name, requests) = (node.upstream.name(), node.tally.borrow().requests());
            // A node that has been given a new address counts from zero again.
            let new = requests.checked_sub(seen.insert(name.clone(), requests).unwrap_or(0)).unwrap_or(requests);
            if new > 0 {
                self.keys.count_requests(name, new, now);
            }
        }
    }
}

fn log(routes: &Routes, event: Event) {
    let node = |row: &Row| &**routes.nodes[row.node(routes.ring())].upstream.name();
    match event {
        Event::Hot(row) => tracing::info!(
            key = %quote(&row.key),
            db = row.db,
            node = node(&row),
            per_second = row.per_second,
            bytes_per_second = row.bytes_per_second,
            "key turned hot"
        ),
        Event::Cooled { row, peak_per_second, lasted } => tracing::info!(
            key = %quote(&row.key),
            db = row.db,
            node = node(&row),
            peak_per_second,
            seconds = lasted.as_secs(),
            "key cooled"
        ),
        Event::Shield(row, Verdict::Started { cost, queue }) => tracing::warn!(
            key = %quote(&row.key),
            db = row.db,
            node = node(&row),
            ?cost,
            ?queue,
            "the shield has started on a key that crowds its node"
        ),
        Event::Shield(row, Verdict::Stopped { lasted }) => tracing::info!(
            key = %quote(&row.key),
            db = row.db,
            node = node(&row),
            seconds = lasted.as_secs(),
            "the shield has stopped on a key"
        ),
    }
}
