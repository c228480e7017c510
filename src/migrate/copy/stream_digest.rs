//! Noticing what consumer groups have done to a stream since it was copied.

use xxhash_rust::xxh3::Xxh3;

use super::pipeline::request;
use super::source::{Source, Stop};
use crate::migrate::key::Key;
use crate::resp::Frame;

/// Enough pending entries for most groups, so that most streams take one round trip.
const USUAL_PENDING: i64 = 32;

/// More would keep the node busy for too long, so such a stream is taken to have changed.
const MAX_PENDING: i64 = 10_000;

/// Client tracking reports entries. When a consumer was last seen is left out, or one that merely polls would have its
/// stream copied again in every hold.
const IGNORED: [&[u8]; 3] = [b"entries", b"seen-time", b"active-time"];

/// Stands for the stream's counters, settings, groups, consumers and pending entries.
pub async fn read(source: &Source, key: &Key) -> Result<u64, Stop> {
    let describe =
        |count: i64| [request("XINFO STREAM", &key.name, &[b"FULL", b"COUNT", count.to_string().as_bytes()])];
    let [mut stream] = source.read(key, describe(USUAL_PENDING)).await?;
    let pending = list(stream.frame(), "groups").filter_map(|group| group.field("pel-count")?.int()).max();
    if pending > Some(MAX_PENDING) {
        return Ok(fastrand::u64(..));
    }
    if let Some(pending) = pending.filter(|pending| *pending > USUAL_PENDING) {
        [stream] = source.read(key, describe(pending)).await?;
    }
    let mut digest = Xxh3::new();
    absorb(&mut digest, stream.frame(), &["groups", "consumers"]);
    Ok(digest.digest())
}

/// `lists` names the field that holds the next level of maps, and so on downwards.
fn absorb(digest: &mut Xxh3, map: Frame, lists: &[&str]) {
    for (name, value) in map.pairs().filter(|(name, _)| !IGNORED.contains(&name.bytes().unwrap_or_default())) {
        digest.update(name.raw());
        match lists.split_first() {
            Some((list, deeper)) if name.text() == Some(list) => {
                value.items().for_each(|it| absorb(digest, it, deeper))
            }
            _ => digest.update(value.raw()),
        }
    }
}

fn list<'a>(map: Frame<'a>, field: &str) -> impl Iterator<Item = Frame<'a>> + use<'a> {
    map.field(field).into_iter().flat_map(|list| list.items())
}
