//! Answering reads from the cache, and filling it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::admission::{Admission, Admitted};
use super::changes::Heard;
use crate::backend::Facts;
use crate::command::Command;
use crate::error::{Error, Result};
use crate::exec::nodes::Nodes;
use crate::hotkeys::{Cache, Fill, Lookup, Read, Ticket};
use crate::resp::{Frame, Reply, Value};

/// A read of a whole hash is cached only after each field's TTL has been asked for, so there is a limit.
const MAX_FIELDS: i64 = 10_000;
/// What `PTTL` and `HPTTL` say of a key or a field that is not there. They say -1 of one with no TTL.
const MISSING: i64 = -2;

pub enum Cached {
    Hit(Bytes),
    /// Steps that fill the cache, or wait for another client's fill.
    Fetch(LocalBoxFuture<'static, Result>),
}

#[derive(Clone)]
pub struct CacheReader {
    pub admission: Rc<Admission>,
    pub heard: Arc<Heard>,
}

impl CacheReader {
    /// What the cache has for a request that would be forwarded to `node`, if anything.
    #[inline(never)]
    pub fn consult(
        &self,
        command: Command,
        nodes: &Nodes,
        node: usize,
        admitted: &Admitted,
        now: Instant,
    ) -> Option<Cached> {
        let (session, state) = (nodes.client.session.borrow(), &mut *self.admission.0.borrow_mut());
        let (place, ticket) = (admitted.cacheable?, admitted.ticket);
        // A client that caches for itself could be told of a change before this cache is, and then keep the old value.
        let is_usable = |cache: &&Arc<Cache>| {
            session.watched.is_none()
                && session.tracking.is_none()
                && nodes.routes.nodes[node].may_use_cache()
                && cache.warm(command.arg(1), now)
                && self.heard.covers(cache, &nodes.routes.nodes[node].upstream)
        };
        let (cache, read) = (state.policy.cache().filter(is_usable)?, read(command, nodes));
        if let Some(reply) = state.unanswered.is_alone(place).then(|| cache.get(read, now)).flatten() {
            state.counter.cached(ticket);
            return Some(Cached::Hit(reply));
        }
        if cache.bypasses(read, now) {
            return None;
        }
        let (reader, command, nodes, cache) = (self.clone(), command.to_owned(), nodes.clone(), cache.clone());
        Some(Cached::Fetch(Box::pin(async move { reader.fetch(command.view(), &nodes, node, &cache, ticket).await })))
    }

    /// Runs once the client's earlier commands have been answered.
    async fn fetch(
        &self,
        command: Command<'_>,
        nodes: &Nodes,
        node: usize,
        cache: &Arc<Cache>,
        ticket: Ticket,
    ) -> Result {
        let is_heard = self.heard.covers(cache, &nodes.routes.nodes[node].upstream);
        let reply = match if is_heard { cache.lookup(read(command, nodes), Instant::now()) } else { Lookup::Bypass } {
            Lookup::Hit(reply) => Some(reply),
            Lookup::Wait(flight) => match flight.reply().await {
                Some(Err(failure)) => return Ok(Value::Raw(failure.into())),
                reply => reply.and_then(Result::ok),
            },
            Lookup::Miss(fill) => return refill(command, nodes, node, fill).await,
            Lookup::Bypass => None,
        };
        let Some(reply) = reply else { return forward(command, nodes, node).await.map(Value::from) };
        self.admission.0.borrow_mut().counter.cached(ticket);
        Ok(Value::Raw(reply.into()))
    }
}

fn read<'a>(command: Command<'a>, nodes: &'a Nodes) -> Read<'a> {
    let (key, db) = (command.arg(1), command.db);
    Read {
        db,
        protocol: nodes.protocol,
        key,
        token: nodes.routes.ring().token(db, key),
        request: command.request.bytes(),
    }
}

fn forward(command: Command, nodes: &Nodes, node: usize) -> impl Future<Output = Result<Reply>> + use<> {
    nodes.send(node, command.db, command.request.bytes(), 0)
}

async fn refill(command: Command<'_>, nodes: &Nodes, node: usize, fill: Fill) -> Result {
    match ask(command, nodes, node).await {
        Ok((reply, Life::Unknown)) => Ok(reply.into()),
        Ok((reply, Life::Until(ttl))) => {
            fill.finish(reply.frame().raw(), ttl);
            Ok(reply.into())
        }
        Err(error) => {
            if let Error::Link(_) = error {
                fill.fail(&nodes.client.encode(&error.clone().into()));
            }
            Err(error)
        }
    }
}

/// How long a reply stays true if nobody writes the key.
enum Life {
    /// `None` is for ever.
    Until(Option<Duration>),
    Unknown,
}

/// The TTLs are asked for before the value. Asked after it, one that had just run out would read as no TTL at all.
async fn ask(command: Command<'_>, nodes: &Nodes, node: usize) -> Result<(Reply, Life)> {
    let fields = match fields(command, nodes, node).await {
        Ok(Some(fields)) => fields,
        Err(error @ Error::Link(_)) => return Err(error),
        Ok(None) | Err(_) => return Ok((forward(command, nodes, node).await?, Life::Unknown)),
    };
    let (key, count) = (command.arg(1), fields.len().to_string());
    let mut asked = vec![nodes.ask(node, &[b"PTTL", key])];
    if !fields.is_empty() {
        let mut hpttl = vec![b"HPTTL", key, b"FIELDS", count.as_bytes()];
        hpttl.extend(fields.iter().map(Vec::as_slice));
        asked.push(nodes.ask(node, &hpttl));
    }
    let reply = forward(command, nodes, node).await?;

    let mut ttls = Vec::new();
    for answer in asked {
        let Ok(answer) = answer.await else { return Ok((reply, Life::Unknown)) };
        match answer.frame().int() {
            Some(ttl) => ttls.push(ttl),
            None => ttls.extend(answer.frame().items().filter_map(|ttl| ttl.int())),
        }
    }
    if shows_a_missing_field(command.spec.name, reply.frame(), ttls.get(1..).unwrap_or_default()) {
        return Ok((reply, Life::Unknown));
    }
    let shortest = ttls.into_iter().filter_map(|ttl| u64::try_from(ttl).ok()).min();
    Ok((reply, Life::Until(shortest.map(Duration::from_millis))))
}

/// In a field's last millisecond `HPTTL` calls it missing, while reads still return it.
fn shows_a_missing_field(command: &str, reply: Frame, field_ttls: &[i64]) -> bool {
    let shown = |value: Frame| !value.is_null() && value.raw() != b":0\r\n";
    match command {
        "hmget" => reply.items().zip(field_ttls).any(|(value, &ttl)| ttl == MISSING && shown(value)),
        _ => field_ttls.contains(&MISSING) && shown(reply),
    }
}

/// The hash fields whose expiry would change the reply, or `None` if they cannot be known.
async fn fields(command: Command<'_>, nodes: &Nodes, node: usize) -> Result<Option<Vec<Vec<u8>>>> {
    if !nodes.routes.nodes[node].upstream.facts().is_none_or(|facts| expires_fields(&facts)) {
        return Ok(Some(Vec::new()));
    }
    match command.spec.name {
        "hget" | "hmget" | "hexists" | "hstrlen" => {
            Ok(Some(command.request.args().skip(2).map(<[u8]>::to_vec).collect()))
        }
        // A hash ends with its last field, which changes its type.
        name if name.starts_with('h') || name == "type" => match nodes.ask(node, &[b"HLEN", command.arg(1)]).await {
            Ok(len) if len.frame().int().is_some_and(|len| len <= MAX_FIELDS) => {
                let names = nodes.ask(node, &[b"HKEYS", command.arg(1)]).await?;
                let names: Vec<_> = names.frame().items().filter_map(|name| name.bytes().map(<[u8]>::to_vec)).collect();
                // HLEN and TYPE count a field that has expired until the node reclaims it; HKEYS does not.
                Ok((len.frame().int() == Some(names.len() as i64)).then_some(names))
            }
            Ok(_) => Ok(None),
            Err(error) if error.node_said("WRONGTYPE") => Ok(Some(Vec::new())),
            Err(error) => Err(error),
        },
        _ => Ok(Some(Vec::new())),
    }
}

fn expires_fields(facts: &Facts) -> bool {
    let since: &[u32] = if facts.server == "valkey" { &[9] } else { &[7, 4] };
    facts.version_numbers().as_slice() >= since
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_in_its_last_millisecond_is_told_from_one_that_is_gone() {
        for (command, reply, ttls, shown) in [
            ("hget", "$1\r\n0\r\n", &[MISSING][..], true),
            ("hget", "$1\r\nv\r\n", &[-1], false),
            ("hget", "_\r\n", &[MISSING], false),
            ("hexists", ":1\r\n", &[MISSING], true),
            ("hexists", ":0\r\n", &[MISSING], false),
            ("hmget", "*2\r\n$-1\r\n$1\r\nv\r\n", &[MISSING, MISSING], true),
            ("hmget", "*2\r\n$-1\r\n$1\r\nv\r\n", &[MISSING, 400], false),
            ("hkeys", "*2\r\n$1\r\na\r\n$1\r\nb\r\n", &[-1, MISSING], true),
            ("get", "$1\r\nv\r\n", &[], false),
        ] {
            assert_eq!(
                shows_a_missing_field(command, Frame::new(reply.as_bytes()), ttls),
                shown,
                "{command} {reply:?}"
            );
        }
    }
}
