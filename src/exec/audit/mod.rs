//! The work whose keys share no token, and the scripts whose keys are unknown: what to group to make it fast.

mod family;
mod finding;

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use finding::MAX_FAMILIES;
pub use finding::{Advice, Finding};
use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::mailbox::Mailboxes;
use crate::plan::scripts::Way;
use crate::ring::Ring;

const MAX_SHAPES: usize = 1024;
/// When there are more, those that were called only once make room.
const MAX_SCRIPTS: usize = 256;

/// The whole process's.
pub struct Audit {
    logged: Mutex<HashSet<Vec<u8>>>,
    pub(super) workers: Mailboxes<Auditor>,
}

/// One worker's. Findings go by a hash, so that counting a known one allocates nothing.
pub struct Auditor {
    audit: Arc<Audit>,
    shapes: RefCell<HashMap<u64, Finding>>,
    scripts: RefCell<HashMap<u64, Finding>>,
}

impl Auditor {
    pub fn new(audit: Arc<Audit>) -> Self {
        Self { audit, shapes: RefCell::default(), scripts: RefCell::default() }
    }

    /// Counts one command or transaction whose keys have several tokens.
    pub fn record<'a>(
        &self,
        command: &'static str,
        db: u32,
        keys: impl Iterator<Item = &'a [u8]> + Clone,
        split: bool,
    ) {
        let mut stems = SmallVec::<[_; MAX_FAMILIES + 1]>::new();
        for stem in keys.clone().map(family::stem) {
            if stems.len() <= MAX_FAMILIES && !stems.contains(&stem) {
                stems.push(stem);
            }
        }
        stems.sort_unstable();
        let stems = (stems.len() <= MAX_FAMILIES).then_some(&stems[..]);
        let mut shapes = self.shapes.borrow_mut();
        let (id, has_room) = (shapes.hasher().hash_one((command, db, stems)), shapes.len() < MAX_SHAPES);
        let finding = match shapes.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) if has_room => {
                let finding = place.insert(Finding::new(command, db));
                keys.for_each(|key| finding.add_key(key));
                finding
            }
            Entry::Vacant(_) => return,
        };
        finding.count += 1;
        finding.split += u64::from(split);
        if split && finding.split == 1 && self.audit.is_news(finding.shape()) {
            let work = finding.shape().escape_ascii().to_string();
            tracing::info!(work, db, "work ran on several nodes, which is slower than on one; see PROXY AUDIT");
        }
    }

    /// Counts one call of a script, which needs `way` if there are several nodes. `in_proxy` is whether it ran there.
    pub fn record_script(&self, command: &'static str, name: &[u8], db: u32, way: Way, in_proxy: bool) {
        let mut scripts = self.scripts.borrow_mut();
        let id = scripts.hasher().hash_one((name, db));
        if scripts.len() == MAX_SCRIPTS && !scripts.contains_key(&id) {
            scripts.retain(|_, finding| finding.count > 1);
            if scripts.len() == MAX_SCRIPTS {
                return;
            }
        }
        let finding = scripts.entry(id).or_insert_with(|| Finding::new(command, db));
        finding.script.get_or_insert_with(|| (name.into(), way)).1 = way;
        finding.count += 1;
        finding.split += u64::from(in_proxy);
        if in_proxy && way == Way::Database && finding.split == 2 && self.audit.is_news(name.into()) {
            let script = name.escape_ascii().to_string();
            tracing::info!(script, db, "a script takes its whole database each time that it runs; see PROXY AUDIT");
        }
    }

    /// Notes keys that a recorded script has touched. `is_loose` says that no group could keep it to one node.
    pub fn observe_script<'a>(&self, name: &[u8], db: u32, keys: impl IntoIterator<Item = &'a [u8]>, is_loose: bool) {
        let mut scripts = self.scripts.borrow_mut();
        let id = scripts.hasher().hash_one((name, db));
        if let Some(finding) = scripts.get_mut(&id) {
            keys.into_iter().filter(|key| !key.is_empty()).for_each(|key| finding.add_key(key));
            finding.is_loose |= is_loose;
        }
    }

    fn findings(&self) -> Vec<Finding> {
        self.shapes.borrow().values().chain(self.scripts.borrow().values()).cloned().collect()
    }
}

impl Audit {
    pub fn new(workers: usize) -> Self {
        Self { logged: Mutex::default(), workers: Mailboxes::new(workers) }
    }

    /// What still holds on this ring, the most frequent first.
    pub async fn findings(&self, ring: &Ring) -> Vec<Finding> {
        let mut merged = BTreeMap::<_, Finding>::new();
        let findings = self.workers.on_each(|auditor| auditor.findings()).await.into_iter().flatten();
        for finding in findings.filter(|finding| !finding.is_mended(ring)) {
            let name = finding.script.as_ref().map_or_else(|| finding.shape(), |(name, _)| name.to_vec());
            merged
                .entry((name, finding.db))
                .or_insert_with(|| Finding::new(finding.command, finding.db))
                .merge(finding);
        }
        let mut findings: Vec<_> = merged.into_values().collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.count));
        findings
    }

    fn is_news(&self, work: Vec<u8>) -> bool {
        let mut logged = self.logged.lock();
        logged.len() < MAX_SHAPES && logged.insert(work)
    }
}
