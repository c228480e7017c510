//! The settings that decide where keys live.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

/// Everything but the nodes that decides where a key lives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How points and tokens are placed on the ring.
    pub hash: Hash,
    /// How [`Hash::Ketama`] and [`Hash::Modula`] hash a token. The other rings ignore it.
    pub key_hash: KeyHash,
    /// Points for each unit of a node's weight, for [`Hash::Md5`] and [`Hash::Xxh3`].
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
#[non_exhaustive]
pub enum Hash {
    /// Points at MD5(`"{name}:{i}"`), compared as 128-bit big-endian numbers.
    #[default]
    Md5,
    /// The same ring with the cheaper 128-bit XXH3.
    Xxh3,
    /// twemproxy 0.5's default placement.
    Ketama,
    /// twemproxy 0.5's hash modulo the total weight. Nearly any change of the nodes moves most keys.
    Modula,
}

/// twemproxy's `hash` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum KeyHash {
    /// twemproxy's default, which despite its name is computed in 32 bits.
    #[default]
    #[serde(rename = "fnv1a_64")]
    Fnv1a64,
    /// The first four bytes of MD5, little-endian.
    #[serde(rename = "md5")]
    Md5,
    /// FNV-1 in 64 bits, of which the low 32 count.
    #[serde(rename = "fnv1_64")]
    Fnv164,
    /// FNV-1 in 32 bits.
    #[serde(rename = "fnv1_32")]
    Fnv132,
    /// FNV-1a in 32 bits.
    #[serde(rename = "fnv1a_32")]
    Fnv1a32,
    /// CRC-16/XMODEM, with earlier remainders left in the top 16 bits.
    #[serde(rename = "crc16")]
    Crc16,
    /// 15 bits of CRC-32, as libmemcached takes them.
    #[serde(rename = "crc32")]
    Crc32,
    /// All of CRC-32.
    #[serde(rename = "crc32a")]
    Crc32a,
    /// SuperFastHash.
    #[serde(rename = "hsieh")]
    Hsieh,
    /// lookup3.
    #[serde(rename = "jenkins")]
    Jenkins,
    /// MurmurHash2.
    #[serde(rename = "murmur")]
    Murmur,
    /// Jenkins's one-at-a-time hash.
    #[serde(rename = "one_at_a_time")]
    OneAtATime,
}

impl Hash {
    /// Each with its name in the configuration.
    pub(crate) const NAMES: &[(&str, Hash)] =
        &[("md5", Hash::Md5), ("xxh3", Hash::Xxh3), ("ketama", Hash::Ketama), ("modula", Hash::Modula)];

    /// Whether it is one of twemproxy's, which have a [`KeyHash`] and no virtual nodes.
    pub(crate) fn is_twemproxys(self) -> bool {
        matches!(self, Hash::Ketama | Hash::Modula)
    }
}

impl KeyHash {
    /// Each with its name in the configuration, which is twemproxy's.
    pub(crate) const NAMES: &[(&str, KeyHash)] = &[
        ("fnv1a_64", KeyHash::Fnv1a64),
        ("md5", KeyHash::Md5),
        ("fnv1_64", KeyHash::Fnv164),
        ("fnv1_32", KeyHash::Fnv132),
        ("fnv1a_32", KeyHash::Fnv1a32),
        ("crc16", KeyHash::Crc16),
        ("crc32", KeyHash::Crc32),
        ("crc32a", KeyHash::Crc32a),
        ("hsieh", KeyHash::Hsieh),
        ("jenkins", KeyHash::Jenkins),
        ("murmur", KeyHash::Murmur),
        ("one_at_a_time", KeyHash::OneAtATime),
    ];
}

impl Settings {
    /// The defaults that go with `hash`. twemproxy's start with no tag and no groups, as it does.
    pub fn for_hash(hash: Hash) -> Settings {
        let mut settings = Settings {
            hash,
            key_hash: KeyHash::default(),
            vnodes: 150,
            hash_tag: String::new(),
            groups: BTreeMap::new(),
            whole_databases: BTreeSet::new(),
        };
        if !hash.is_twemproxys() {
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
        Self::NAMES.iter().filter(|(_, hash)| hash == self).try_for_each(|(name, _)| f.write_str(name))
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|(_, hash)| hash == self).try_for_each(|(name, _)| f.write_str(name))
    }
}
