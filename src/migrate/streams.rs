//! Comparing a stream with its copy. Client tracking reports new entries, but nothing that consumer groups do.

use super::wire::{Fault, Wire};
use crate::resp::{Frame, Reply};

/// Enough pending entries for most groups, so that most streams take one round trip.
const USUAL_PENDING: i64 = 32;

/// Whether a DUMP payload could be a stream's. The first byte is the RDB type, and servers number new types differently.
pub fn may_be_stream(payload: &[u8]) -> bool {
    matches!(payload.first(), Some(15 | 19 | 21..))
}

/// Each stream's groups, consumers and pending entries; an error reply for a key that is no longer a stream.
pub async fn describe(wire: &mut Wire, db: u32, keys: &[&[u8]]) -> Result<Vec<Reply>, Fault> {
    let request = |wire: &mut Wire, key: &[u8], count: i64| {
        wire.queue([&b"XINFO"[..], b"STREAM", key, b"FULL", b"COUNT", count.to_string().as_bytes()]);
    };
    wire.select(db).await?;
    keys.iter().for_each(|key| request(wire, key, USUAL_PENDING));
    wire.flush().await?;
    let mut replies = Vec::new();
    for _ in keys {
        replies.push(read(wire).await?);
    }
    for (key, reply) in keys.iter().zip(&mut replies) {
        let pending = longest_pending_list(reply.frame());
        if pending > USUAL_PENDING {
            request(wire, key, pending);
            wire.flush().await?;
            *reply = read(wire).await?;
        }
    }
    Ok(replies)
}

/// Whether two descriptions agree. When a consumer was last seen is left out, or one that merely polls would have its
/// stream copied again in every hold.
pub fn agree(a: Frame, b: Frame) -> bool {
    let consumers = |a: Frame, b: Frame| same(a, b, &["name"]);
    let groups = |a: Frame, b: Frame| {
        same(a, b, &["name", "last-delivered-id", "entries-read", "pel-count", "pending"])
            && pairwise(a, b, "consumers", consumers)
    };
    a.error().or(b.error()).is_none()
        && same(a, b, &["length", "last-generated-id", "max-deleted-entry-id", "entries-added"])
        && pairwise(a, b, "groups", groups)
}

/// A field that only one side has, because the versions differ, does not count.
fn same(a: Frame, b: Frame, fields: &[&str]) -> bool {
    fields.iter().all(|name| a.field(name).zip(b.field(name)).is_none_or(|(a, b)| a == b))
}

fn pairwise(a: Frame, b: Frame, list: &str, agree: impl Fn(Frame, Frame) -> bool) -> bool {
    let (Some(a), Some(b)) = (a.field(list), b.field(list)) else { return false };
    a.items().count() == b.items().count() && a.items().zip(b.items()).all(|(a, b)| agree(a, b))
}

fn longest_pending_list(stream: Frame) -> i64 {
    let groups = stream.field("groups").into_iter().flat_map(|groups| groups.items());
    groups.filter_map(|group| group.field("pel-count")?.int()).max().unwrap_or_default()
}

async fn read(wire: &mut Wire) -> Result<Reply, Fault> {
    let reply = wire.read_any().await?;
    let gone = reply.frame().is_error("ERR no such key") || reply.frame().is_error("WRONGTYPE");
    if gone { Ok(reply) } else { wire.accept("XINFO", reply) }
}
