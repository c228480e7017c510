//! Who has read each key. As on Redis, databases are not told apart.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One worker's.
pub struct Readers {
    /// The ids are sorted, since thousands of clients may keep reading one key.
    by_key: HashMap<Box<[u8]>, Vec<u64>>,
    /// The table's size, in entries of an ordinary size, and the sum of all workers'.
    weight: usize,
    total: Arc<AtomicUsize>,
}

impl Readers {
    pub fn new(total: Arc<AtomicUsize>) -> Self {
        Self { by_key: HashMap::new(), weight: 0, total }
    }

    /// By how much it must shrink. While all workers together are over the limit, those over an equal share give way.
    pub fn excess(&self, limit: usize, workers: usize) -> usize {
        self.total.load(Relaxed).saturating_sub(limit).min(self.weight.saturating_sub(limit / workers))
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.by_key.keys().map(|key| &**key)
    }

    pub fn has_any(&self, key: &[u8]) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn has(&self, key: &[u8], client: u64) -> bool {
        self.by_key.get(key).is_some_and(|readers| readers.binary_search(&client).is_ok())
    }

    pub fn add(&mut self, key: &[u8], client: u64) {
        let readers = self.by_key.entry(key.into()).or_default();
        if let Err(place) = readers.binary_search(&client) {
            let added = if readers.is_empty() { weight(key, 1) } else { 1 };
            readers.insert(place, client);
            self.weight += added;
            self.total.fetch_add(added, Relaxed);
        }
    }

    pub fn take(&mut self, key: &[u8]) -> Vec<u64> {
        let Some(readers) = self.by_key.remove(key) else { return Vec::new() };
        self.weight -= weight(key, readers.len());
        self.total.fetch_sub(weight(key, readers.len()), Relaxed);
        readers
    }

    pub fn clear(&mut self) {
        self.by_key = HashMap::new();
        self.total.fetch_sub(std::mem::take(&mut self.weight), Relaxed);
    }
}

fn weight(key: &[u8], readers: usize) -> usize {
    key.len() / 64 + readers
}
