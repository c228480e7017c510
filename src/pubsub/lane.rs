//! Some of a worker's subscribers, with the feed that brings their messages.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use super::census::Census;
use super::expiries::{Expiries, Key};
use super::notification;
use crate::backend::{Feed, Listener, Refusal, Roster, Upstream};
use crate::own_keys;
use crate::resp::requests::{request, select};
use crate::resp::{Frame, OwnedRequest, Protocol};
use crate::session::Client;
use crate::session::SubscriptionKind as Kind;

/// By the client's id.
type Subscribers = BTreeMap<u64, Rc<Client>>;

pub struct Lane {
    pub feed: Rc<Feed>,
    /// Its links stay open when it has no subscriber.
    pub is_kept: Cell<bool>,
    /// A resize is holding the clients, and may be about to cut over.
    pub is_held: Cell<bool>,
    /// The clients that have been told that they are subscribed.
    pub confirmed: RefCell<Subscribers>,
    roster: Rc<Roster>,
    census: Arc<Census>,
    subscribers: RefCell<[HashMap<Vec<u8>, Subscribers>; 3]>,
    expiries: Rc<RefCell<Expiries>>,
}

impl Lane {
    pub fn new(roster: Rc<Roster>, census: Arc<Census>) -> Rc<Self> {
        Rc::new_cyclic(|me: &Weak<Self>| Self {
            feed: Feed::new(roster.clone(), me.clone()),
            is_kept: Cell::new(false),
            is_held: Cell::new(false),
            confirmed: RefCell::default(),
            roster,
            census,
            subscribers: RefCell::default(),
            expiries: Rc::default(),
        })
    }

    /// How many subscriptions it has on each node.
    pub fn load(&self) -> usize {
        self.subscribers.borrow().iter().map(HashMap::len).sum()
    }

    pub fn carries(&self, kind: Kind, name: &[u8]) -> bool {
        self.subscribers.borrow()[kind as usize].contains_key(name)
    }

    pub fn join(&self, client: &Rc<Client>, kind: Kind, name: &[u8], refusal: &Refusal) {
        let is_first = !self.carries(kind, name);
        let mut all = self.subscribers.borrow_mut();
        all[kind as usize].entry(name.to_vec()).or_default().insert(client.id, client.clone());
        drop(all);
        self.census.add(kind, name, 1, is_first.into());
        if is_first {
            self.feed.send(&kind.command("subscribe", name), refusal, ());
        }
    }

    pub fn leave(&self, client: u64, kind: Kind, name: &[u8]) {
        self.census.add(kind, name, -1, 0);
        let all = &mut self.subscribers.borrow_mut()[kind as usize];
        if all.get_mut(name).is_some_and(|others| others.remove(&client).is_some() && others.is_empty()) {
            all.remove(name);
            let leaving = Leaving { census: self.census.clone(), kind, name: name.to_vec() };
            self.feed.send(&kind.command("unsubscribe", name), &Refusal::default(), leaving);
        }
    }

    /// Whether a node's keyspace event is for the clients. Copying and cleaning raise events on nodes that do not own
    /// the key.
    fn passes(&self, node: &Arc<Upstream>, (db, key): (u32, &[u8]), is_expiry: bool, message: &[u8]) -> bool {
        let owner = self.roster.owner(db, key);
        let is_owner = Arc::ptr_eq(&owner, node);
        if !is_expiry {
            return is_owner;
        }
        let next_owner = self.roster.next_owner(db, key).filter(|next| !Arc::ptr_eq(next, &owner));
        let (key, now) = ((db, key.to_vec()), Instant::now());
        match next_owner {
            Some(_) if is_owner && self.is_held.get() => {
                self.expiries.borrow_mut().original_expired_in_hold(&key, message, now);
                true
            }
            Some(next) if Arc::ptr_eq(&next, node) => {
                self.expire_original(&owner, key, message);
                false
            }
            None if is_owner => !self.expiries.borrow_mut().is_repeat(message, now),
            _ => is_owner || self.expiries.borrow().is_awaited(&key),
        }
    }

    /// Reads the key on the feed's own link, where the event that this may cause comes before the reply.
    fn expire_original(&self, owner: &Arc<Upstream>, key: Key, message: &[u8]) {
        let Some(link) = self.feed.link(owner) else { return };
        let (read, expiries) = ([select(key.0), request(&[b"EXISTS", &key.1])].concat(), self.expiries.clone());
        self.expiries.borrow_mut().copy_expired(key.clone(), message);
        link.send(&read, 1, Some(Box::new(move |_| expiries.borrow_mut().checked(&key))));
    }
}

impl Listener for Lane {
    fn is_wanted(&self) -> bool {
        self.is_kept.get() || self.load() > 0
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        let all = self.subscribers.borrow();
        let of_kind = |kind: Kind| all[kind as usize].keys().map(move |name| kind.command("subscribe", name));
        Kind::ALL.into_iter().flat_map(of_kind).collect()
    }

    fn push(&self, node: &Arc<Upstream>, push: Frame) {
        let mut fields = push.items().map(|field| field.bytes().unwrap_or_default());
        let kind = match fields.next() {
            Some(b"message") => Kind::Channel,
            Some(b"pmessage") => Kind::Pattern,
            Some(b"smessage") => Kind::Shard,
            _ => return,
        };
        let name = fields.next().unwrap_or_default();
        let channel = if kind == Kind::Pattern { fields.next().unwrap_or_default() } else { name };
        let payload = fields.next().unwrap_or_default();
        let subject = notification::subject(channel, payload).filter(|_| kind != Kind::Shard);
        let is_hidden = |subject: (u32, &[u8])| {
            own_keys::contains(subject.1)
                || !self.passes(node, subject, notification::is_expiry(channel, payload), push.raw())
        };
        if own_keys::contains(channel) || subject.is_some_and(is_hidden) {
            return;
        }
        let mut as_array = None;
        for client in self.subscribers.borrow()[kind as usize].get(name).into_iter().flat_map(BTreeMap::values) {
            let session = client.session.borrow();
            if subject.is_none_or(|(_, key)| session.account.as_ref().is_some_and(|user| user.reaches_key(key))) {
                client.announce(match session.protocol {
                    Protocol::Resp3 => push.raw(),
                    Protocol::Resp2 => as_array.get_or_insert_with(|| [b"*", &push.raw()[1..]].concat()),
                });
            }
        }
    }

    /// On Redis, losing the connection is the only way to miss a message, so that is how a subscriber learns of it.
    fn missed(&self) {
        self.confirmed.borrow().values().for_each(|client| client.shed("a lost link, and may have missed a message"));
    }
}

/// The nodes count a lane's subscription until the last of them has dropped it, and so does the census.
struct Leaving {
    census: Arc<Census>,
    kind: Kind,
    name: Vec<u8>,
}

impl Drop for Leaving {
    fn drop(&mut self) {
        self.census.add(self.kind, &self.name, 0, -1);
    }
}
