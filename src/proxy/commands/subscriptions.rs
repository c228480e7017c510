//! Who listens to which channel. A worker subscribes once on every node and hands each message to its own clients.
//!
//! Every node, because a script or a transaction publishes where it runs, and so does a keyspace notification.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use parking_lot::RwLock;

use super::notification;
use crate::config::StateLocation;
use crate::glob;
use crate::own_keys;
use crate::proxy::action::Outcome;
use crate::proxy::call::Call;
use crate::proxy::feed::{Feed, Listener};
use crate::proxy::routes::Links;
use crate::proxy::session::Session;
use crate::proxy::worker::Worker;
use crate::resp::{Frame, OwnedRequest, Protocol, Value};

/// What a subscription costs besides the three copies of its name.
const OVERHEAD: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Channel,
    Pattern,
    Shard,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    /// The name of this kind's variant of `subscribe`, `unsubscribe` or `message`.
    fn word(self, stem: &str) -> String {
        format!("{}{stem}", ["", "p", "s"][self as usize])
    }

    fn command(self, stem: &str, name: &[u8]) -> OwnedRequest {
        OwnedRequest::new([self.word(stem).as_bytes(), name])
    }
}

/// One client's.
#[derive(Default)]
pub struct Subscriptions {
    names: [BTreeSet<Vec<u8>>; 3],
    pub size: usize,
}

/// One worker's.
pub struct Hub {
    pub feed: Feed,
    used: Cell<bool>,
    listeners: RefCell<[HashMap<Vec<u8>, Listeners>; 3]>,
}

/// By the client's id.
type Listeners = BTreeMap<u64, Rc<Session>>;

/// The whole process's.
#[derive(Default)]
pub struct Census(RwLock<[HashMap<Vec<u8>, Audience>; 3]>);

#[derive(Clone, Copy, Default)]
pub struct Audience {
    pub clients: i64,
    /// The workers' subscriptions, which a node counts in the clients' stead.
    pub feeds: i64,
}

static LISTENER: Listener = Listener {
    feed: |worker| &worker.local.pubsub.feed,
    // A proxy that has lost etcd may open no links, so it has these ready.
    wanted: |worker| worker.local.pubsub.used.get() || matches!(worker.settings().config.state, StateLocation::Etcd(_)),
    opening: |worker| {
        let listeners = worker.local.pubsub.listeners.borrow();
        let of_kind = |kind: Kind| listeners[kind as usize].keys().map(move |name| kind.command("subscribe", name));
        Kind::ALL.into_iter().flat_map(of_kind).collect()
    },
    push: deliver,
    gap: |_| {},
};

impl Default for Hub {
    fn default() -> Self {
        Self { feed: Feed::new(&LISTENER), used: Cell::new(false), listeners: RefCell::default() }
    }
}

impl Census {
    fn add(&self, kind: Kind, name: &[u8], clients: i64, feeds: i64) {
        let audiences = &mut self.0.write()[kind as usize];
        let audience = audiences.entry(name.to_vec()).or_default();
        audience.clients += clients;
        audience.feeds += feeds;
        if audience.clients == 0 && audience.feeds == 0 {
            audiences.remove(name);
        }
    }

    pub fn subscribers(&self, kind: Kind, name: &[u8]) -> i64 {
        self.0.read()[kind as usize].get(name).map_or(0, |audience| audience.clients)
    }

    pub fn names(&self, kind: Kind) -> Vec<Vec<u8>> {
        let audiences = &self.0.read()[kind as usize];
        audiences.iter().filter(|(_, audience)| audience.clients > 0).map(|(name, _)| name.clone()).collect()
    }

    /// All who get a message on a channel or a shard channel.
    pub fn audience(&self, kind: Kind, channel: &[u8]) -> Audience {
        let audiences = self.0.read();
        let patterns = audiences[Kind::Pattern as usize].iter();
        let matching = patterns.filter(|(pattern, _)| kind == Kind::Channel && glob::matches(pattern, channel));
        let all = matching.map(|(_, audience)| audience).chain(audiences[kind as usize].get(channel));
        all.fold(Audience::default(), |sum, more| Audience {
            clients: sum.clients + more.clients,
            feeds: sum.feeds + more.feeds,
        })
    }
}

/// How many subscriptions of a kind the client has.
pub fn count(session: &Session, kind: Kind) -> usize {
    session.state.subscriptions.borrow().as_ref().map_or(0, |own| own.names[kind as usize].len())
}

/// Messages that come before the nodes have confirmed wait behind this reply.
pub async fn subscribe(call: Call<'_>, kind: Kind) -> Outcome {
    let (session, worker) = (call.session, call.worker());
    let (hub, refusal) = (&worker.local.pubsub, Rc::default());
    hub.used.set(true);
    hub.feed.sync(worker);
    let (mut replies, mut joined) = (Vec::new(), Vec::new());
    // A client that has already been taken off the worker would never be unsubscribed.
    for name in call.request.args().skip(1).filter(|_| worker.session(session.id).is_some()) {
        if join(session, kind, name, &refusal) {
            joined.push(name);
        }
        confirmation(session, kind, "subscribe", Some(name)).encode(call.protocol(), &mut replies);
    }
    let settled = hub.feed.settle(worker).await;
    if let Some(error) = refusal.take().or(settled.err()) {
        leave(session, kind, &joined);
        return Err(error);
    }
    Ok(Value::Raw(replies))
}

/// It waits for nothing: in RESP2, a message that came behind its reply would be taken for the next command's.
pub fn unsubscribe(call: Call, kind: Kind) -> Value {
    let session = call.session;
    let mut names: Vec<_> = call.request.args().skip(1).map(<[u8]>::to_vec).collect();
    if names.is_empty() {
        names = names_of(session, kind);
    }
    let mut replies = Vec::new();
    if names.is_empty() {
        confirmation(session, kind, "unsubscribe", None).encode(call.protocol(), &mut replies);
    }
    for name in &names {
        leave(session, kind, &[name]);
        confirmation(session, kind, "unsubscribe", Some(name)).encode(call.protocol(), &mut replies);
    }
    Value::Raw(replies)
}

pub fn leave_all(session: &Session) {
    for kind in Kind::ALL {
        leave(session, kind, &names_of(session, kind).iter().map(Vec::as_slice).collect::<Vec<_>>());
    }
}

fn names_of(session: &Session, kind: Kind) -> Vec<Vec<u8>> {
    session.state.subscriptions.borrow().iter().flat_map(|own| own.names[kind as usize].iter().cloned()).collect()
}

fn confirmation(session: &Session, kind: Kind, stem: &str, name: Option<&[u8]>) -> Value {
    let total = match kind {
        Kind::Shard => count(session, Kind::Shard),
        _ => count(session, Kind::Channel) + count(session, Kind::Pattern),
    };
    Value::Push(vec![kind.word(stem).into(), name.into(), total.into()])
}

/// Returns whether the subscription is new.
fn join(session: &Rc<Session>, kind: Kind, name: &[u8], refusal: &Rc<RefCell<Option<Value>>>) -> bool {
    {
        let mut own = session.state.subscriptions.borrow_mut();
        let own = own.get_or_insert_default();
        if !own.names[kind as usize].insert(name.to_vec()) {
            return false;
        }
        own.size += 3 * name.len() + OVERHEAD;
    }
    session.reconsider();
    let (worker, hub) = (&session.worker, &session.worker.local.pubsub);
    let first = {
        let mut listeners = hub.listeners.borrow_mut();
        let listeners = listeners[kind as usize].entry(name.to_vec()).or_default();
        listeners.insert(session.id, session.clone());
        listeners.len() == 1
    };
    worker.proxy.registries.subscriptions.add(kind, name, 1, first.into());
    if first {
        hub.feed.send(worker, &kind.command("subscribe", name), refusal.clone(), ());
    }
    true
}

fn leave(session: &Session, kind: Kind, names: &[&[u8]]) {
    let (worker, hub) = (&session.worker, &session.worker.local.pubsub);
    let mut subscriptions = session.state.subscriptions.borrow_mut();
    let Some(own) = &mut *subscriptions else { return };
    for &name in names.iter().filter(|&&name| own.names[kind as usize].remove(name)) {
        own.size -= 3 * name.len() + OVERHEAD;
        worker.proxy.registries.subscriptions.add(kind, name, -1, 0);
        let all = &mut hub.listeners.borrow_mut()[kind as usize];
        if all.get_mut(name).is_some_and(|listeners| listeners.remove(&session.id).is_some() && listeners.is_empty()) {
            all.remove(name);
            let leaving = Leaving { worker: worker.clone(), kind, name: name.to_vec() };
            hub.feed.send(worker, &kind.command("unsubscribe", name), Rc::default(), leaving);
        }
    }
    subscriptions.take_if(|own| own.size == 0);
    drop(subscriptions);
    session.reconsider();
}

/// The nodes count a worker's subscription until the last of them has dropped it, and so does the census.
struct Leaving {
    worker: Rc<Worker>,
    kind: Kind,
    name: Vec<u8>,
}

impl Drop for Leaving {
    fn drop(&mut self) {
        self.worker.proxy.registries.subscriptions.add(self.kind, &self.name, 0, -1);
    }
}

fn deliver(worker: &Rc<Worker>, node: &Rc<Links>, push: Frame) {
    let mut fields = push.items().map(|field| field.bytes().unwrap_or_default());
    let kind = match fields.next() {
        Some(b"message") => Kind::Channel,
        Some(b"pmessage") => Kind::Pattern,
        Some(b"smessage") => Kind::Shard,
        _ => return,
    };
    let name = fields.next().unwrap_or_default();
    let channel = if kind == Kind::Pattern { fields.next().unwrap_or_default() } else { name };
    let subject = notification::subject(channel, fields.next().unwrap_or_default()).filter(|_| kind != Kind::Shard);
    if let Some((db, key)) = subject {
        // Copying and cleaning raise events on nodes that do not own the key.
        let routes = worker.routes();
        if own_keys::contains(key) || !Rc::ptr_eq(&routes.nodes[routes.ring().locate(db, key)], node) {
            return;
        }
    }
    let mut as_array = None;
    for session in
        worker.local.pubsub.listeners.borrow()[kind as usize].get(name).into_iter().flat_map(BTreeMap::values)
    {
        if subject.is_none_or(|(_, key)| session.may_see(key)) {
            session.broadcast(match session.protocol.get() {
                Protocol::Resp3 => push.raw(),
                Protocol::Resp2 => as_array.get_or_insert_with(|| [b"*", &push.raw()[1..]].concat()),
            });
        }
    }
}
