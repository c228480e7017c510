//! The commands that make a stream anew, from what `XINFO` says of it.
//!
//! `XCLAIM` can only make a pending entry for an entry that exists, and a group may well wait for one that has been
//! trimmed or deleted. So a copy gets a placeholder for each such entry, keeps every entry until its groups have been
//! written, and only then deletes what the original has lost.

use crate::resp::requests::keyed;
use crate::resp::{Frame, OwnedRequest, Request};

/// What `XCFGSET`'s two settings are unless somebody changes them.
const USUAL_IDMP_SETTING: i64 = 100;

/// A command's name, and its arguments after the key.
pub struct Write(&'static str, Vec<Vec<u8>>);

impl Write {
    pub fn new(name: &'static str, rest: &[&[u8]]) -> Self {
        Self(name, rest.iter().map(|word| word.to_vec()).collect())
    }

    pub fn words<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        keyed(self.0, key, self.1.iter().map(Vec::as_slice))
    }

    pub fn on(&self, key: &[u8]) -> OwnedRequest {
        OwnedRequest::new(self.words(key))
    }
}

pub fn empty_stream() -> [Write; 2] {
    [Write::new("XGROUP CREATE", &[b"", b"0", b"MKSTREAM"]), Write::new("XGROUP DESTROY", &[b""])]
}

/// Without fields it is a placeholder.
pub fn entry(id: &[u8], fields: Option<&[&[u8]]>) -> Write {
    Write::new("XADD", &[&[id], fields.unwrap_or(&[b"", b""])].concat())
}

pub fn group<'a>(name: &[u8], consumers: impl Iterator<Item = Frame<'a>>) -> Vec<Write> {
    let consumers = consumers.map(|it| Write::new("XGROUP CREATECONSUMER", &[name, text(it, "name")]));
    [Write::new("XGROUP CREATE", &[name, b"0"])].into_iter().chain(consumers).collect()
}

/// `claim` is the entry's consumer and the time of its delivery, unless `XNACK` has released it.
pub fn pending(group: &[u8], id: &[u8], claim: Option<(&[u8], i64)>, deliveries: i64) -> Write {
    let count = deliveries.to_string();
    let count: [&[u8]; 3] = [b"RETRYCOUNT", count.as_bytes(), b"FORCE"];
    match claim.map(|(consumer, time)| (consumer, time.to_string())) {
        Some((consumer, time)) => {
            let claim: [&[u8]; 7] = [group, consumer, b"0", id, b"TIME", time.as_bytes(), b"JUSTID"];
            Write::new("XCLAIM", &[&claim[..], &count].concat())
        }
        None => Write::new("XNACK", &[&[group, b"FAIL", b"IDS", b"1", id], &count[..]].concat()),
    }
}

/// Deletes the entries before `first`, or all.
pub fn trim(first: Option<&[u8]>) -> Write {
    Write::new("XTRIM", &first.map_or([&b"MAXLEN"[..], b"0"], |first| [b"MINID", first]))
}

/// Sets the last ids of the stream and its groups and, `with_counters`, those that came with Redis 7.0.
pub fn last_ids<'a>(info: Frame, groups: impl Iterator<Item = Frame<'a>>, with_counters: bool) -> Vec<Write> {
    let (last, deleted) = (text(info, "last-generated-id"), text(info, "max-deleted-entry-id"));
    let mut writes = vec![match digits(info, "entries-added").filter(|_| with_counters) {
        Some(added) => Write::new("XSETID", &[last, b"ENTRIESADDED", added.as_bytes(), b"MAXDELETEDID", deleted]),
        None => Write::new("XSETID", &[last]),
    }];
    for group in groups {
        let read = digits(group, "entries-read").filter(|_| with_counters);
        let mut rest = vec![text(group, "name"), text(group, "last-delivered-id")];
        rest.extend(read.iter().flat_map(|read| [b"ENTRIESREAD", read.as_bytes()]));
        writes.push(Write::new("XGROUP SETID", &rest));
    }
    writes
}

/// The settings for idempotent producers, where the server has those.
pub fn idmp_settings(info: Frame) -> Option<Write> {
    let (duration, size) = digits(info, "idmp-duration").zip(digits(info, "idmp-maxsize"))?;
    Some(Write::new("XCFGSET", &[b"IDMP-DURATION", duration.as_bytes(), b"IDMP-MAXSIZE", size.as_bytes()]))
}

/// Whether a server without `XCFGSET` loses nothing by missing this one.
pub fn is_usual_idmp(request: Request) -> bool {
    [3, 5].into_iter().all(|index| request.int(index) == Some(USUAL_IDMP_SETTING))
}

/// Whether the stream remembers what idempotent producers have added. No command but `DUMP` reads that.
pub fn has_producers(info: Frame) -> bool {
    info.field("pids-tracked").and_then(|count| count.int()).is_some_and(|count| count > 0)
}

pub fn text<'a>(map: Frame<'a>, field: &str) -> &'a [u8] {
    map.field(field).and_then(|value| value.bytes()).unwrap_or_default()
}

fn digits(map: Frame, field: &str) -> Option<String> {
    Some(map.field(field)?.int()?.to_string())
}
