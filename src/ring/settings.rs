//! The settings that decide where keys live.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

/// Everything but the nodes that decides where a key lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How points and tokens are placed on the ring.
    pub hash: Hash,
    /// How [`Hash::Ketama`] hashes a token. The other rings ignore it.
    pub key_hash: KeyHash,
    /// Points for each unit of a node's weight. [`Hash::Ketama`] ignores it.
    pub vnodes: u32,
    /// The opener and the closer of a hash tag, or empty for no tags.
    pub hash_tag: String,
    /// Globs by group name. Keys that match a group's globs live together.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Databases that each live whole on one node.
    pub whole_databases: BTreeSet<u32>,
}

/// How points and tokens are placed on the ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hash {
    /// Points at MD5(`"{name}:{i}"`), compared as 128-bit big-endian numbers.
    #[default]
    Md5,
    /// The same ring with the cheaper 128-bit XXH3.
    Xxh3,
    /// The placement of twemproxy 0.5.
    Ketama,
}

/// twemproxy's `hash` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyHash {
    /// twemproxy's default, which despite its name is computed in 32 bits.
    #[default]
    #[serde(rename = "fnv1a_64")]
    Fnv1a64,
    /// The first four bytes of MD5, little-endian.
    #[serde(rename = "md5")]
    Md5,
}

impl Settings {
    /// The defaults that go with `hash`. Ketama starts with no tag and no groups, as twemproxy does.
    pub fn for_hash(hash: Hash) -> Settings {
        let mut settings = Settings {
            hash,
            key_hash: KeyHash::default(),
            vnodes: 150,
            hash_tag: String::new(),
            groups: BTreeMap::new(),
            whole_databases: BTreeSet::new(),
        };
        if hash != Hash::Ketama {
            settings.hash_tag = "{}".to_owned();
            settings.groups.insert("bullmq".to_owned(), vec!["bull:*".to_owned()]);
            settings.groups.insert("rq".to_owned(), vec!["rq:*".to_owned()]);
        }
        settings
    }
}

impl Default for Settings {
    fn default() -> Settings {
        Settings::for_hash(Hash::default())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Hash::Md5 => "md5",
            Hash::Xxh3 => "xxh3",
            Hash::Ketama => "ketama",
        })
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            KeyHash::Fnv1a64 => "fnv1a_64",
            KeyHash::Md5 => "md5",
        })
    }
}
