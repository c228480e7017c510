//! The keys whose writers wait, because they change faster than they can be copied.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Keeps the record far below the size that etcd takes.
const MAX_HASHES: usize = 16_384;

const KEY_SEED: u64 = 0;
const TOKEN_SEED: u64 = 1;

/// A set of hashes, so that its size is bounded and the record holds no key's name. It is a storage format.
///
/// It never misses a key that was added. Past [`MAX_HASHES`] the hashes are shortened, and ever more others match too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PausedKeys {
    /// How many low bits each hash has lost.
    shift: u32,
    hashes: BTreeSet<u64>,
}

impl PausedKeys {
    pub fn add(&mut self, key: &[u8], token: &[u8]) {
        self.hashes.extend([self.hash(key, KEY_SEED), self.hash(token, TOKEN_SEED)]);
        while self.hashes.len() > MAX_HASHES {
            self.shift += 1;
            self.hashes = self.hashes.iter().map(|hash| hash >> 1).collect();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Whether a command that may write this key, in any database, has to wait.
    pub fn has_key(&self, key: &[u8]) -> bool {
        self.hashes.contains(&self.hash(key, KEY_SEED))
    }

    /// Whether a script that declares a key with this token has to wait. It may write the token's other keys too.
    pub fn has_token(&self, token: &[u8]) -> bool {
        self.hashes.contains(&self.hash(token, TOKEN_SEED))
    }

    fn hash(&self, name: &[u8], seed: u64) -> u64 {
        xxh3_64_with_seed(name, seed).checked_shr(self.shift).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_pauses_its_own_writers_and_the_scripts_of_its_token() {
        let mut paused = PausedKeys::default();
        paused.add(b"{q}:jobs", b"q");
        assert!(paused.has_key(b"{q}:jobs") && paused.has_token(b"q"));
        assert!(!paused.has_key(b"{q}:other") && !paused.has_key(b"q") && !paused.has_token(b"r"));
    }

    #[test]
    fn any_number_of_keys_fits_and_none_is_forgotten() {
        let (mut paused, keys) = (PausedKeys::default(), (0..MAX_HASHES as u32).map(u32::to_be_bytes));
        keys.clone().for_each(|key| paused.add(&key, &key));
        assert!(paused.hashes.len() <= MAX_HASHES);
        assert!(keys.into_iter().all(|key| paused.has_key(&key) && paused.has_token(&key)));
    }
}
