//! Who has read each key. As on Redis, databases are not told apart.

use std::collections::HashMap;

#[derive(Default)]
pub struct Readers {
    /// The ids are sorted, since thousands of clients may keep reading one key.
    by_key: HashMap<Box<[u8]>, Vec<u64>>,
    /// The table's size, in entries of an ordinary size.
    weight: usize,
}

impl Readers {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn add(&mut self, key: &[u8], client: u64) {
        let readers = self.by_key.entry(key.into()).or_default();
        if let Err(place) = readers.binary_search(&client) {
            self.weight += if readers.is_empty() { weight(key, 1) } else { 1 };
            readers.insert(place, client);
        }
    }

    pub fn take(&mut self, key: &[u8]) -> Vec<u64> {
        let Some(readers) = self.by_key.remove(key) else { return Vec::new() };
        self.weight -= weight(key, readers.len());
        readers
    }

    pub fn some_keys(&self, count: usize) -> Vec<Box<[u8]>> {
        self.by_key.keys().take(count).cloned().collect()
    }
}

fn weight(key: &[u8], readers: usize) -> usize {
    key.len() / 64 + readers
}
