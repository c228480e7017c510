//! The hash that stands for a key.

use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::xxh3_64_with_secret;

/// XXH3 under a random secret. A seed alone would not do: it is mixed into XXH3's published secret too weakly to
/// hide which inputs collide.
#[derive(Clone)]
pub struct KeyHasher {
    secret: [u8; 192],
}

impl KeyHasher {
    pub fn random() -> Self {
        let source = RandomState::new();
        let mut secret = [0; 192];
        for (index, word) in secret.chunks_exact_mut(8).enumerate() {
            word.copy_from_slice(&source.hash_one(index).to_le_bytes());
        }
        KeyHasher { secret }
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        xxh3_64_with_secret(key, &self.secret)
    }
}
