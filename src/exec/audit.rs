//! The multi-key work whose keys share no token, by shape: what to group so that it stays atomic.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::mailbox::Mailboxes;

const MAX_SHAPES: usize = 1024;
/// More families of keys than this in one command count as `*`.
const MAX_FAMILIES: usize = 8;
const MAX_STEM_LEN: usize = 64;

/// A command with the families of its keys.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    pub command: &'static str,
    /// Globs that together cover the keys.
    pub globs: Vec<Vec<u8>>,
    pub db: u32,
}

pub struct Finding {
    pub shape: Shape,
    pub count: u64,
    /// How many of those really ran on several nodes.
    pub split: u64,
    pub example: Vec<Vec<u8>>,
}

/// The whole process's.
pub struct Audit {
    logged: Mutex<HashSet<Shape>>,
    pub(super) workers: Mailboxes<Auditor>,
}

/// One worker's.
pub struct Auditor {
    audit: Arc<Audit>,
    /// By a hash of their shape, so that counting a known one allocates nothing.
    findings: RefCell<HashMap<u64, Finding>>,
}

impl Auditor {
    pub fn new(audit: Arc<Audit>) -> Self {
        Self { audit, findings: RefCell::default() }
    }

    /// Counts one command or transaction whose keys have several tokens.
    pub fn record<'a>(
        &self,
        command: &'static str,
        db: u32,
        keys: impl Iterator<Item = &'a [u8]> + Clone,
        split: bool,
    ) {
        let (mut stems, mut count) = ([&[][..]; MAX_FAMILIES], 0);
        for stem in keys.clone().map(stem) {
            if stems[..count].contains(&stem) {
                continue;
            }
            if count == MAX_FAMILIES {
                (stems[0], count) = (b"", 1);
                break;
            }
            stems[count] = stem;
            count += 1;
        }
        let stems = &mut stems[..count];
        stems.sort_unstable();
        let mut findings = self.findings.borrow_mut();
        let id = std::hash::BuildHasher::hash_one(findings.hasher(), (command, db, &*stems));
        if findings.len() < MAX_SHAPES {
            findings.entry(id).or_insert_with(|| Finding {
                shape: Shape { command, globs: stems.iter().map(|stem| glob(stem)).collect(), db },
                count: 0,
                split: 0,
                example: keys.take(4).map(|key| key[..key.len().min(128)].to_vec()).collect(),
            });
        }
        let Some(finding) = findings.get_mut(&id) else { return };
        finding.count += 1;
        finding.split += u64::from(split);
        if split && finding.split == 1 && self.audit.logged.lock().insert(finding.shape.clone()) {
            let keys = finding.shape.globs.join(&b' ').escape_ascii().to_string();
            tracing::info!(command, db, keys, "work was split over nodes, so it is not atomic; see PROXY AUDIT");
        }
    }
}

/// What a key shares with its family: all up to its first colon or digit, leading ones aside.
fn stem(key: &[u8]) -> &[u8] {
    let key = &key[..key.len().min(MAX_STEM_LEN)];
    let lead = key.iter().take_while(|byte| !byte.is_ascii_alphabetic()).count();
    match key[lead..].iter().position(|&byte| byte == b':' || byte.is_ascii_digit()) {
        Some(end) => &key[..lead + end + usize::from(key[lead + end] == b':')],
        None if lead == key.len() => &[],
        None => key,
    }
}

fn glob(stem: &[u8]) -> Vec<u8> {
    let escaped = stem.iter().flat_map(|&byte| b"*?[]\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    escaped.chain([b'*']).collect()
}

impl Audit {
    pub fn new(workers: usize) -> Self {
        Self { logged: Mutex::default(), workers: Mailboxes::new(workers) }
    }

    /// The most frequent first.
    pub async fn findings(&self) -> Vec<Finding> {
        let copy =
            |finding: &Finding| Finding { shape: finding.shape.clone(), example: finding.example.clone(), ..*finding };
        let by_worker =
            self.workers.on_each(move |auditor| auditor.findings.borrow().values().map(copy).collect::<Vec<_>>());
        let mut merged = BTreeMap::<Shape, Finding>::new();
        for finding in by_worker.await.into_iter().flatten() {
            let (count, split) = (finding.count, finding.split);
            let sum = merged.entry(finding.shape.clone()).or_insert(Finding { count: 0, split: 0, ..finding });
            sum.count += count;
            sum.split += split;
        }
        let mut findings: Vec<_> = merged.into_values().collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.count));
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_covered_by_the_glob_of_its_family() {
        for (key, family) in [
            ("user:7:name", "user:*"),
            ("job42", "job*"),
            (":1:page:7", ":1:page:*"),
            ("queue", "queue*"),
            ("17", "*"),
            ("a[b:c", "a\\[b:*"),
        ] {
            assert_eq!(glob(stem(key.as_bytes())), family.as_bytes());
            assert!(crate::glob::matches(family.as_bytes(), key.as_bytes()));
        }
    }
}
