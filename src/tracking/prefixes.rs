//! Who listens to each prefix. Finding a key's prefixes costs one lookup for each length in use.

use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Default)]
pub struct Prefixes {
    listeners: HashMap<Vec<u8>, BTreeSet<u64>>,
    /// How many prefixes there are of each length.
    lengths: BTreeMap<usize, usize>,
}

impl Prefixes {
    pub fn add(&mut self, prefix: &[u8], client: u64) {
        let listeners = self.listeners.entry(prefix.to_vec()).or_default();
        *self.lengths.entry(prefix.len()).or_default() += usize::from(listeners.is_empty());
        listeners.insert(client);
    }

    pub fn remove(&mut self, prefix: &[u8], client: u64) {
        if self.listeners.get_mut(prefix).is_some_and(|others| others.remove(&client) && others.is_empty()) {
            self.listeners.remove(prefix);
            if self.lengths.get_mut(&prefix.len()).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
                self.lengths.remove(&prefix.len());
            }
        }
    }

    /// The prefixes of the key that somebody listens to.
    pub fn of<'a>(&self, key: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.lengths.range(..=key.len()).map(|(&len, _)| &key[..len]).filter(|it| self.listeners.contains_key(*it))
    }

    pub fn listeners(&self, prefix: &[u8]) -> impl Iterator<Item = u64> {
        self.listeners.get(prefix).into_iter().flatten().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_found_for_as_long_as_somebody_listens() {
        let mut prefixes = Prefixes::default();
        [("", 1), ("ab", 1), ("ab", 2), ("ac", 3)].iter().for_each(|(it, client)| prefixes.add(it.as_bytes(), *client));
        assert_eq!(Vec::from_iter(prefixes.of(b"abc")), [&b""[..], b"ab"]);
        [("", 1), ("ab", 1), ("ac", 3)].iter().for_each(|(it, client)| prefixes.remove(it.as_bytes(), *client));
        assert_eq!((prefixes.of(b"ab").count(), prefixes.of(b"ac").count(), prefixes.of(b"a").count()), (1, 0, 0));
        assert_eq!(Vec::from_iter(prefixes.listeners(b"ab")), [2]);
    }
}
