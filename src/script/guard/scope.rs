//! The token that a guarded script must stay inside, as Lua patterns.

use crate::glob::{self, Glob};
use crate::resp::write;
use crate::ring::Settings;
use crate::script::digest::Digest;

/// A pattern that nothing matches.
const NOTHING: &[u8] = b"^%f[%z]";

/// The guard's last arguments, ready for the wire.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(super) wire: Vec<u8>,
    /// Whether no other token can claim one of its keys, so that the guard can let `KEYS` through.
    pub is_by_prefix: bool,
}

/// The ring's rules for tokens, translated once.
#[derive(Debug)]
pub struct Scopes {
    /// By token.
    groups: Vec<(Vec<u8>, Scope)>,
    /// Every group's globs with their patterns, since a group comes before a hash tag.
    grouped: Vec<(Glob, Vec<u8>)>,
    hash_tag: Option<(u8, u8)>,
    /// Differs between rings whose groups or hash tags do.
    pub fingerprint: Digest,
}

impl Scopes {
    pub fn new(settings: &Settings) -> Self {
        let (mut groups, mut earlier) = (Vec::new(), Vec::<(Glob, Vec<u8>)>::new());
        for (name, globs) in &settings.groups {
            let own = Vec::from_iter(
                globs.iter().map(|glob| Glob::new(glob.as_bytes())).map(|glob| (glob.clone(), pattern(&glob))),
            );
            let is_rival = |rival: &Glob| own.iter().any(|(glob, _)| may_overlap(glob.literal_prefix(), rival));
            let rivals = Vec::from_iter(earlier.iter().filter(|(glob, _)| is_rival(glob)).map(|rival| &rival.1[..]));
            let patterns = Vec::from_iter(own.iter().map(|own| &own.1[..]));
            let quick = patterns.first().filter(|_| rivals.is_empty()).unwrap_or(&NOTHING);
            groups.push((format!("group:{name}").into_bytes(), Scope::new(&rivals, &patterns, quick)));
            earlier.extend(own);
        }
        let hash_tag = <[u8; 2]>::try_from(settings.hash_tag.as_bytes()).ok().map(Into::into);
        let mut rules = settings.hash_tag.clone().into_bytes();
        groups.iter().for_each(|(token, scope)| rules.extend(token.iter().chain(&scope.wire)));
        Self { groups, grouped: earlier, hash_tag, fingerprint: Digest::of(&rules) }
    }

    /// The scope of a group's token, or of a hash tag. `key` is one that has the token.
    pub fn of(&self, token: &[u8], key: &[u8]) -> Option<Scope> {
        if let Some((_, scope)) = self.groups.iter().find(|group| group.0 == token) {
            return Some(scope.clone());
        }
        let (opener, closer) = self.hash_tag.filter(|(_, closer)| !token.is_empty() && !token.contains(closer))?;
        let tag = escaped(&[&[opener], token, &[closer]].concat());
        let anywhere = [b"[^", &escaped(&[opener])[..], b"]*", &tag].concat();

        // No group has a key that starts with none of their first bytes, or with something unlike all their prefixes.
        let first_bytes = self.grouped.iter().map(|(glob, _)| glob.literal_prefix().first().copied());
        let start = &key[..memchr::memchr(opener, key).unwrap_or(0)];
        let whole_start = [start, &[opener], token, &[closer]].concat();
        let quick = match first_bytes.collect::<Option<Vec<_>>>() {
            Some(bytes) if key.first().is_some_and(|byte| !bytes.contains(byte)) => {
                [b"^%f[^%z", &escaped(&bytes)[..], b"]", &anywhere].concat()
            }
            _ if self.grouped.iter().any(|(glob, _)| may_overlap(&whole_start, glob)) => NOTHING.into(),
            _ => [b"^", &escaped(start)[..], &tag].concat(),
        };
        // A key without a tag is its own token.
        let (tagged, bare) = ([b"^", &anywhere[..]].concat(), [b"^", &escaped(token)[..], b"$"].concat());
        Some(Scope::new(&Vec::from_iter(self.grouped.iter().map(|rival| &rival.1[..])), &[&tagged, &bare], &quick))
    }
}

impl Scope {
    pub(super) const ARGUMENTS: usize = 2;

    /// For an observer, which must look at every key.
    pub fn none() -> Self {
        Self::new(&[], &[], NOTHING)
    }

    /// A key is inside if it matches one of `own` and none of `rivals`, as all that match `quick` do.
    fn new(rivals: &[&[u8]], own: &[&[u8]], quick: &[u8]) -> Self {
        let (mut list, mut wire) = (Vec::new(), Vec::new());
        for (mark, patterns) in [(b"-", rivals), (b"+", own)] {
            patterns.iter().for_each(|pattern| list.extend(mark.iter().chain(*pattern).chain(b"\0")));
        }
        write::bulk(&mut wire, &list);
        write::bulk(&mut wire, quick);
        Self { wire, is_by_prefix: rivals.is_empty() }
    }
}

/// Whether a key that starts in this way may match the glob.
fn may_overlap(start: &[u8], glob: &Glob) -> bool {
    start.iter().zip(glob.literal_prefix()).all(|(one, other)| one == other)
}

fn pattern(glob: &Glob) -> Vec<u8> {
    let (mut pattern, mut rest) = (b"^".to_vec(), glob.as_bytes());
    loop {
        let (piece, after) = match rest {
            [] => return [&pattern[..], b"$"].concat(),
            [b'*'] => return pattern,
            [b'*', after @ ..] if after.starts_with(b"*") => (Vec::new(), after),
            [b'*', after @ ..] => (b".-".to_vec(), after),
            [b'?', after @ ..] => (b".".to_vec(), after),
            [b'[', ..] => {
                let (class, after) = rest.split_at(class_length(rest));
                let members = Vec::from_iter((0..=u8::MAX).filter(|&byte| glob::matches(class, &[byte])));
                let set = if members.is_empty() { b"^%s%S".to_vec() } else { escaped(&members) };
                ([b"[", &set[..], b"]"].concat(), after)
            }
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (escaped(&[*byte]), after),
        };
        pattern.extend(piece);
        rest = after;
    }
}

/// The length of the class that starts `glob`, with its brackets.
fn class_length(glob: &[u8]) -> usize {
    let mut length = if glob.starts_with(b"[^") { 2 } else { 1 };
    loop {
        length += match glob[length..] {
            [] => return length,
            [b']', ..] => return length + 1,
            [b'\\', _, ..] => 2,
            [_, b'-', _, ..] => 3,
            _ => 1,
        };
    }
}

fn escaped(text: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::with_capacity(text.len());
    for &byte in text {
        match byte {
            0 => pattern.extend(b"%z"),
            _ if byte.is_ascii_punctuation() => pattern.extend([b'%', byte]),
            _ => pattern.push(byte),
        }
    }
    pattern
}
