//! Commands about all the keys of a database.
//!
//! A node may hold keys that it does not own, during a resize, and keys of the proxy's own. Clients see neither.

use std::rc::Rc;

use super::database;
use super::placing::REMEDY;
use crate::command::{Keyspace, is_option};
use crate::own_keys;
use crate::proxy::action::{Action, Outcome, Part, Plan};
use crate::proxy::call::{Call, request};
use crate::proxy::routes::Routes;
use crate::resp::{Frame, Value};

/// A cursor is `(the node's cursor × nodes + node) × STAMPS + stamp`. The stamp stands for the epoch and is never 0.
const STAMPS: u64 = 64;

pub fn serve(call: Call, command: Keyspace) -> Outcome<Action> {
    let (holders, view) = (call.routes.holders(call.db()), View::of(call));
    let each = |requests: &[Vec<u8>]| -> Vec<Part> {
        holders.clone().flat_map(|node| requests.iter().map(move |request| Part::new(node, request.clone()))).collect()
    };
    let first = holders.start;
    let plan = match command {
        Keyspace::Scan => return scan(call),
        Keyspace::Keys => Plan::new(call, Plan::copies(call, holders), move |replies| {
            Value::array(replies.iter().zip(first..).flat_map(|(keys, node)| view.visible(node, *keys)))
        }),
        Keyspace::Dbsize => Plan::new(call, each(&[request(&[b"DBSIZE"]), count_own_keys()]), |replies| {
            let count = |reply: &Frame| reply.int().unwrap_or_default();
            replies.chunks(2).map(|node| (count(&node[0]) - count(&node[1])).max(0)).sum::<i64>().into()
        }),
        Keyspace::Randomkey => {
            let samples = [request(&[b"DBSIZE"]), request(&[b"RANDOMKEY"]), request(&[b"SCAN", b"0", b"COUNT", b"32"])];
            Plan::new(call, each(&samples), move |replies| view.pick(first, replies))
        }
        Keyspace::Flush | Keyspace::Swapdb => {
            check_swap(call, command)?;
            let nodes = if call.spec.name == "flushdb" { holders } else { 0..call.routes.nodes.len() };
            Plan::new(call, Plan::copies(call, nodes), |_| Value::OK)
        }
    };
    Ok(plan.into())
}

/// Counts the keys of the proxy's own that can outlast a command.
pub fn count_own_keys() -> Vec<u8> {
    request(&[b"EXISTS", own_keys::JOURNAL, own_keys::FENCE.as_bytes(), own_keys::TOPOLOGY.as_bytes()])
}

fn check_swap(call: Call, command: Keyspace) -> Outcome<()> {
    let home = |index| database(call, index).map(|db| call.routes.holders(db));
    match (command, home(1), home(2)) {
        (Keyspace::Swapdb, Ok(one), Ok(other)) if one != other => Err(Value::error(format!(
            "CROSSSLOT a database that is kept whole can be swapped only with one on the same node; to move single keys, {REMEDY}"
        ))),
        _ => Ok(()),
    }
}

/// Decides which of a node's keys a client sees.
#[derive(Clone)]
struct View {
    routes: Rc<Routes>,
    db: u32,
}

impl View {
    fn of(call: Call) -> Self {
        Self { routes: call.routes.clone(), db: call.db() }
    }

    fn shows(&self, node: usize, key: &Frame) -> bool {
        key.bytes().is_some_and(|key| !own_keys::contains(key) && self.routes.ring().locate(self.db, key) == node)
    }

    fn visible<'a>(&'a self, node: usize, keys: Frame<'a>) -> impl Iterator<Item = Value> + 'a {
        keys.items().filter(move |key| self.shows(node, key)).map(Value::from)
    }

    /// A random key, each node's chance going by its size. The start of a scan stands in for a pick that is hidden.
    fn pick(&self, first: usize, replies: &[Frame]) -> Value {
        let (mut chosen, mut total) = (Value::Null, 0);
        for (sample, node) in replies.chunks(3).zip(first..) {
            let fallback = || fastrand::choice(self.visible(node, sample[2].item(1)?).collect::<Vec<_>>());
            let Some(key) = self.shows(node, &sample[1]).then(|| sample[1].into()).or_else(fallback) else { continue };
            let size = sample[0].int().unwrap_or_default().max(1);
            total += size;
            if fastrand::i64(0..total) < size {
                chosen = key;
            }
        }
        chosen
    }

    fn stamp(&self) -> u64 {
        self.routes.topology.epoch() % (STAMPS - 1) + 1
    }

    /// A cursor from before a cut-over starts again: duplicates are legal, and gaps are not.
    fn resume(&self, cursor: u64) -> (usize, u64) {
        let (nodes, holders) = (self.routes.nodes.len() as u64, self.routes.holders(self.db));
        let node = (cursor / STAMPS % nodes) as usize;
        if cursor % STAMPS == self.stamp() && holders.contains(&node) {
            (node, cursor / STAMPS / nodes)
        } else {
            (holders.start, 0)
        }
    }

    /// Adds the keys in a node's reply to `keys`, and returns where the scan goes on.
    fn advance(&self, node: usize, reply: Frame, keys: &mut Vec<Value>) -> Option<(usize, u64)> {
        keys.extend(self.visible(node, reply.item(1)?));
        match reply.item(0)?.text()?.parse().ok()? {
            0 => self.routes.holders(self.db).contains(&(node + 1)).then_some((node + 1, 0)),
            inner => Some((node, inner)),
        }
    }

    fn page(&self, next: Option<(usize, u64)>, keys: Vec<Value>) -> Value {
        let encode = |(node, inner): (usize, u64)| {
            inner
                .checked_mul(self.routes.nodes.len() as u64)?
                .checked_add(node as u64)?
                .checked_mul(STAMPS)?
                .checked_add(self.stamp())
        };
        match next.map_or(Some(0), encode) {
            Some(cursor) => Value::Array(vec![cursor.to_string().into(), Value::Array(keys)]),
            None => Value::error("ERR a node's cursor is too large to be combined with others"),
        }
    }
}

fn scan(call: Call) -> Outcome<Action> {
    let cursor = str::from_utf8(call.arg(1)).ok().and_then(|text| text.parse().ok());
    let view = View::of(call);
    let (node, inner) = view.resume(cursor.ok_or_else(|| Value::error("ERR invalid cursor"))?);
    let page_of = |call: Call, inner: u64, count: Option<usize>| {
        let (mut args, inner): (Vec<_>, _) = (call.request.args().collect(), inner.to_string());
        args[1] = inner.as_bytes();
        let count = count.map(|count| count.to_string());
        args.extend(count.iter().flat_map(|count| [b"COUNT", count.as_bytes()]));
        request(&args)
    };
    if call.queued {
        let merge = move |replies: &[Frame]| {
            let mut keys = Vec::new();
            view.page(view.advance(node, replies[0], &mut keys), keys)
        };
        return Ok(Plan::new(call, vec![Part::new(node, page_of(call, inner, None))], merge).into());
    }
    Ok(call.in_steps(async move |call| {
        let count = (2..call.request.len()).step_by(2).rfind(|&index| is_option(call.request, index, "COUNT"));
        let count = count.and_then(|index| call.request.int(index + 1)).unwrap_or(10) as usize;
        let (mut keys, mut at, mut left) = (Vec::new(), (node, inner), None);
        loop {
            let reply = call.send(at.0, call.db(), &page_of(call, at.1, left), 0).await?;
            match view.advance(at.0, reply.frame(), &mut keys) {
                Some((next, 0)) if keys.len() < count => (at, left) = ((next, 0), Some(count - keys.len())),
                next => return Ok(view.page(next, keys)),
            }
        }
    }))
}
