//! From a key to its token.

use memchr::memchr;

use super::{Error, Settings};
use crate::glob::Glob;

#[derive(Clone, Debug)]
pub struct Tokens {
    /// Sorted by database.
    whole_databases: Box<[(u32, Box<[u8]>)]>,
    /// Each glob with its group's token, in the order of the groups' names.
    groups: Box<[(Glob, Box<[u8]>)]>,
    /// The bytes that a key of some group can start with, which spares most keys every glob.
    group_starts: [bool; 256],
    hash_tag: Option<(u8, u8)>,
}

impl Tokens {
    pub fn new(settings: &Settings) -> Result<Tokens, Error> {
        let hash_tag = match *settings.hash_tag.as_bytes() {
            [] => None,
            [opener, closer] if settings.hash_tag.is_ascii() => Some((opener, closer)),
            _ => return Err(Error::BadHashTag),
        };
        let mut groups = Vec::new();
        let mut group_starts = [false; 256];
        for (name, globs) in &settings.groups {
            for glob in globs.iter().map(|glob| Glob::new(glob.as_bytes())) {
                match glob.literal_prefix().first() {
                    Some(&byte) => group_starts[usize::from(byte)] = true,
                    None => group_starts.fill(true),
                }
                groups.push((glob, format!("group:{name}").into_bytes().into()));
            }
        }
        let whole_databases =
            settings.whole_databases.iter().map(|&db| (db, format!("db:{db}").into_bytes().into())).collect();
        Ok(Tokens { whole_databases, groups: groups.into(), group_starts, hash_tag })
    }

    #[inline(always)]
    pub fn of<'a>(&'a self, db: u32, key: &'a [u8]) -> &'a [u8] {
        self.of_database(db).or_else(|| self.of_group(key)).or_else(|| self.tag_of(key)).unwrap_or(key)
    }

    #[inline]
    pub fn of_database(&self, db: u32) -> Option<&[u8]> {
        let index = self.whole_databases.binary_search_by_key(&db, |&(db, _)| db).ok()?;
        Some(&self.whole_databases[index].1)
    }

    #[inline]
    fn of_group(&self, key: &[u8]) -> Option<&[u8]> {
        if key.first().is_some_and(|&byte| !self.group_starts[usize::from(byte)]) {
            return None;
        }
        self.groups.iter().find(|(glob, _)| glob.matches(key)).map(|(_, token)| &**token)
    }

    /// Redis Cluster's rule: only the first opener counts, and an empty tag is no tag.
    #[inline]
    fn tag_of<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        let (opener, closer) = self.hash_tag?;
        // Most keys are short and have no tag, which two comparisons show sooner than a call could.
        if let (Some(head), Some(tail), ..=32) = (key.first_chunk::<16>(), key.last_chunk::<16>(), key.len())
            && !head.iter().zip(tail).fold(false, |found, (&one, &other)| found | (one == opener) | (other == opener))
        {
            return None;
        }
        let rest = &key[memchr(opener, key)? + 1..];
        Some(&rest[..memchr(closer, rest)?]).filter(|tag| !tag.is_empty())
    }
}
