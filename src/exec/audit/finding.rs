//! One kind of work whose keys share no token, and what would give them one.

use std::collections::BTreeMap;

use super::family::{glob, stem};
use crate::plan::scripts::Way;
use crate::ring::{Ring, Settings};

/// Work with more families of keys than this is not worth a group.
pub const MAX_FAMILIES: usize = 8;
const MAX_EXAMPLES: usize = 4;
const MAX_EXAMPLE_LEN: usize = 128;

#[derive(Clone, Default)]
pub struct Finding {
    pub command: &'static str,
    pub db: u32,
    /// A script's digest or a function's name, and the slowest way that its calls need on several nodes.
    pub script: Option<(Box<[u8]>, Way)>,
    pub count: u64,
    /// How many of those really ran on several nodes, or in the proxy.
    pub split: u64,
    pub example: Vec<Vec<u8>>,
    /// One key for each stem.
    families: BTreeMap<Vec<u8>, Vec<u8>>,
    /// No group can gather its keys.
    pub(super) is_loose: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Advice {
    /// The work is as fast as it can be, or only other names for its keys would help.
    None,
    Group {
        name: String,
        globs: Vec<Vec<u8>>,
    },
    WholeDatabase,
}

impl Finding {
    pub(super) fn new(command: &'static str, db: u32) -> Self {
        Self { command, db, ..Self::default() }
    }

    /// The command and the globs that cover its keys.
    pub fn shape(&self) -> Vec<u8> {
        let globs = self.globs().into_iter().chain(self.is_loose.then(|| b"*".into()));
        Vec::from_iter([self.command.into()].into_iter().chain(globs)).join(&b' ')
    }

    pub fn way(&self) -> Option<Way> {
        self.script.as_ref().map(|script| script.1)
    }

    pub fn advice(&self, ring: &Ring, settings: &Settings) -> Advice {
        if self.way() == Some(Way::Guarded) {
            return Advice::None;
        }
        if self.is_loose || self.families.is_empty() {
            return if self.way() == Some(Way::Database) { Advice::WholeDatabase } else { Advice::None };
        }
        let mut globs = self.globs();
        // A key cannot be in two groups, so one that has some of the keys takes the others too.
        let name = match self.groups(ring).flatten().find_map(|name| settings.groups.get_key_value(name)) {
            Some((name, present)) => {
                globs.extend(present.iter().map(|glob| glob.as_bytes().to_vec()));
                name.clone()
            }
            None => {
                let words = globs[0].split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
                let name = Vec::from_iter(words.map(String::from_utf8_lossy)).join("-");
                let mut names = (1..).map(|number| if number == 1 { name.clone() } else { format!("{name}-{number}") });
                names.find(|name| !settings.groups.contains_key(name)).unwrap_or_default()
            }
        };
        globs.sort_unstable();
        globs.dedup();
        Advice::Group { name, globs }
    }

    /// Whether a change to the ring has gathered its keys since.
    pub(super) fn is_mended(&self, ring: &Ring) -> bool {
        let mut groups = self.groups(ring);
        let is_grouped = groups.next().flatten().is_some_and(|first| groups.all(|group| group == Some(first)));
        ring.whole_database(self.db).is_some() || (is_grouped && !self.is_loose && self.way() != Some(Way::Guarded))
    }

    pub(super) fn add_key(&mut self, key: &[u8]) {
        let shown = &key[..key.len().min(MAX_EXAMPLE_LEN)];
        if self.example.len() < MAX_EXAMPLES && !self.example.iter().any(|known| known == shown) {
            self.example.push(shown.into());
        }
        match stem(key) {
            Some(stem) if self.families.contains_key(stem) => {}
            Some(stem) if self.families.len() < MAX_FAMILIES => _ = self.families.insert(stem.into(), shown.into()),
            _ => self.is_loose = true,
        }
    }

    /// Adds what another worker has seen of the same work.
    pub(super) fn merge(&mut self, other: Self) {
        other.example.iter().chain(other.families.values()).for_each(|key| self.add_key(key));
        (self.count, self.split) = (self.count + other.count, self.split + other.split);
        (self.script, self.is_loose) = (self.script.take().max(other.script), self.is_loose || other.is_loose);
    }

    /// None of them covers another.
    fn globs(&self) -> Vec<Vec<u8>> {
        let mut stems = Vec::from_iter(self.families.keys());
        stems.dedup_by(|later, earlier| later.starts_with(earlier));
        stems.into_iter().map(|stem| glob(stem)).collect()
    }

    /// The group of each key that it has kept.
    fn groups<'a>(&'a self, ring: &'a Ring) -> impl Iterator<Item = Option<&'a str>> {
        let keys = self.example.iter().chain(self.families.values());
        keys.map(|key| str::from_utf8(ring.token(self.db, key).strip_prefix(b"group:")?).ok())
    }
}
