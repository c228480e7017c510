//! Answering reads from the cache, and filling it.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{batch_time, changes};
use crate::backend::Facts;
use crate::hotkeys::{Cache, Fill, Lookup, Read, Ticket};
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::Call;
use crate::proxy::dispatch;
use crate::proxy::session::Activity;
use crate::proxy::waiter::Pending;
use crate::resp::{Frame, Reply, Value};

/// A read of a whole hash is cached only after each field's TTL has been asked for, so there is a limit.
const MAX_FIELDS: i64 = 10_000;
/// What `PTTL` and `HPTTL` say of a key or a field that is not there. They say -1 of one with no TTL.
const MISSING: i64 = -2;

/// How many reads each client has in flight for each key that the cache covers, overstated where hashes collide.
///
/// A read on its way to the node may yet return a newer value than the cache has now. A later read of that key by the
/// same client must wait for it, or the client would see time go backwards.
#[derive(Default)]
pub struct Unanswered {
    hasher: foldhash::fast::RandomState,
    /// Allocated on first use.
    counts: Vec<u32>,
}

impl Unanswered {
    pub fn enter(&mut self, call: Call, key: &[u8]) -> u16 {
        self.counts.resize(1 << u16::BITS, 0);
        let place = self.hasher.hash_one((call.session.id, key)) as u16;
        self.counts[usize::from(place)] += 1;
        place
    }

    pub fn leave(&mut self, place: u16) {
        self.counts[usize::from(place)] -= 1;
    }

    fn is_alone(&self, place: u16) -> bool {
        self.counts[usize::from(place)] == 1
    }
}

/// Called before a request is forwarded as it is. Whoever keeps `pending` must finish it.
#[inline]
pub fn intercept(call: Call, node: usize, pending: Pending) -> Option<Pending> {
    match pending.admitted.cacheable {
        Some(place) => try_cache(call, node, place, pending),
        None => Some(pending),
    }
}

#[inline(never)]
fn try_cache(call: Call, node: usize, place: u16, pending: Pending) -> Option<Pending> {
    let (state, now, ticket) = (&call.session.state, batch_time(call.worker()), pending.admitted.ticket);
    let mut guard = call.worker().hot.desk.borrow_mut();
    let desk = &mut *guard;
    // A client that caches for itself could be told of a change before this cache is, and then keep the old value.
    let usable = |cache: &&Arc<Cache>| {
        !state.is_watching()
            && !state.is_tracking()
            && cache.warm(call.arg(1), now)
            && changes::are_heard(call, node, cache)
    };
    let Some(cache) = desk.checkpoint.cache().filter(usable) else { return Some(pending) };

    let read = read(call);
    if let Some(reply) = desk.unanswered.is_alone(place).then(|| cache.get(read, now)).flatten() {
        desk.tap.cached(ticket);
        drop(guard);
        pending.finish(call.request.bytes(), Frame::new(&reply));
        return None;
    }
    if cache.bypasses(read, now) {
        return Some(pending);
    }
    let cache = cache.clone();
    drop(guard);
    let Action::Steps(steps) = call.in_steps(async move |call| fetch(call, node, &cache, ticket).await) else {
        return Some(pending);
    };
    dispatch::spawn(call, Activity::Stepping, steps, pending);
    None
}

fn read(call: Call) -> Read {
    let key = call.arg(1);
    Read { db: call.db(), protocol: call.protocol(), key, token: call.token(key), request: call.request.bytes() }
}

/// Runs once the client's earlier commands have been answered.
async fn fetch(call: Call<'_>, node: usize, cache: &Arc<Cache>, ticket: Ticket) -> Outcome {
    let lookup = changes::are_heard(call, node, cache).then(|| cache.lookup(read(call), Instant::now()));
    let reply = match lookup.unwrap_or(Lookup::Bypass) {
        Lookup::Hit(reply) => Some(reply),
        Lookup::Wait(flight) => flight.reply().await.transpose().map_err(|error| Value::Raw(error.into()))?,
        Lookup::Miss(fill) => return refill(call, node, fill).await,
        Lookup::Bypass => None,
    };
    let Some(reply) = reply else { return forward(call, node).await.map(Value::from) };
    call.worker().hot.desk.borrow_mut().tap.cached(ticket);
    Ok(Value::Raw(reply.into()))
}

fn forward(call: Call, node: usize) -> impl Future<Output = Outcome<Reply>> + use<> {
    call.send(node, call.db(), call.request.bytes(), 0)
}

async fn refill(call: Call<'_>, node: usize, fill: Fill) -> Outcome {
    match ask(call, node).await {
        Ok((reply, Life::Unknown)) => Ok(reply.into()),
        Ok((reply, Life::Until(ttl))) => {
            fill.finish(reply.frame().raw(), ttl);
            Ok(reply.into())
        }
        Err(error) => {
            if is_link_failure(&error) {
                fill.fail(Reply::of(&error, call.protocol()).frame().raw());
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
async fn ask(call: Call<'_>, node: usize) -> Outcome<(Reply, Life)> {
    let fields = match fields(call, node).await {
        Ok(Some(fields)) => fields,
        Err(error) if is_link_failure(&error) => return Err(error),
        Ok(None) | Err(_) => return Ok((forward(call, node).await?, Life::Unknown)),
    };
    let (key, count) = (call.arg(1), fields.len().to_string());
    let mut asked = vec![call.ask(node, &[b"PTTL", key])];
    if !fields.is_empty() {
        let mut hpttl = vec![b"HPTTL", key, b"FIELDS", count.as_bytes()];
        hpttl.extend(fields.iter().map(Vec::as_slice));
        asked.push(call.ask(node, &hpttl));
    }
    let reply = forward(call, node).await?;

    let mut ttls = Vec::new();
    for answer in asked {
        let Ok(answer) = answer.await else { return Ok((reply, Life::Unknown)) };
        match answer.frame().int() {
            Some(ttl) => ttls.push(ttl),
            None => ttls.extend(answer.frame().items().filter_map(|ttl| ttl.int())),
        }
    }
    if shows_a_missing_field(call.spec.name, reply.frame(), ttls.get(1..).unwrap_or_default()) {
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
async fn fields(call: Call<'_>, node: usize) -> Outcome<Option<Vec<Vec<u8>>>> {
    if !call.routes.nodes[node].upstream.facts().is_none_or(|facts| expires_fields(&facts)) {
        return Ok(Some(Vec::new()));
    }
    match call.spec.name {
        "hget" | "hmget" | "hexists" | "hstrlen" => Ok(Some(call.request.args().skip(2).map(<[u8]>::to_vec).collect())),
        // A hash ends with its last field, which changes its type.
        name if name.starts_with('h') || name == "type" => match call.ask(node, &[b"HLEN", call.arg(1)]).await {
            Ok(len) if len.frame().int().is_some_and(|len| len <= MAX_FIELDS) => {
                let names = call.ask(node, &[b"HKEYS", call.arg(1)]).await?;
                let names: Vec<_> = names.frame().items().filter_map(|name| name.bytes().map(<[u8]>::to_vec)).collect();
                // HLEN and TYPE count a field that has expired until the node reclaims it; HKEYS does not.
                Ok((len.frame().int() == Some(names.len() as i64)).then_some(names))
            }
            Ok(_) => Ok(None),
            Err(error) if error.is_error("WRONGTYPE") => Ok(Some(Vec::new())),
            Err(error) => Err(error),
        },
        _ => Ok(Some(Vec::new())),
    }
}

fn expires_fields(facts: &Facts) -> bool {
    let since: &[u32] = if facts.server == "valkey" { &[9] } else { &[7, 4] };
    facts.version_numbers().as_slice() >= since
}

fn is_link_failure(error: &Value) -> bool {
    error.is_error("NODEDOWN") || error.is_error("UNCERTAIN")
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
