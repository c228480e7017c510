//! One worker's tracking clients, and the feed that tells it what has changed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use super::accesses::Accesses;
use super::prefixes::Prefixes;
use super::readers::Readers;
use super::window::{Seen, Stage, Window, Witness};
use super::{delivery, options};
use crate::backend::{Feed, Listener, Roster, Upstream};
use crate::command::{Command, Flags, Serve, Transaction};
use crate::error::{Result, Usage};
use crate::mailbox::Mailboxes;
use crate::own_keys;
use crate::resp::{Frame, OwnedRequest, Value};
use crate::session::{Client, Clients, Ending, TrackingOptions};
use crate::topology::Topology;

/// One flush is announced by every node, and to the clients once: when all have spoken, or after this.
const FLUSH_WAIT: Duration = Duration::from_millis(20);
/// With more keys, finding those that a change moves would lengthen its hold.
const MAX_SORTED_KEYS: usize = 10_000;

pub struct Tracker {
    pub feed: Rc<Feed>,
    /// `limits.tracked_keys`
    pub max_keys: Cell<usize>,
    me: Weak<Self>,
    roster: Rc<Roster>,
    witness: Rc<Witness>,
    workers: Arc<Mailboxes<Clients>>,
    /// Clients that are waiting for the feed count too.
    starting: Cell<usize>,
    clients: RefCell<HashMap<u64, Rc<Client>>>,
    prefixes: RefCell<Prefixes>,
    readers: RefCell<Readers>,
    /// How many nodes have announced a flush that the clients have not been told of.
    flushed: Cell<usize>,
}

impl Tracker {
    /// `weight` is the size of all workers' tables.
    pub fn new(roster: Rc<Roster>, workers: Arc<Mailboxes<Clients>>, weight: Arc<AtomicUsize>) -> Rc<Self> {
        Rc::new_cyclic(|me: &Weak<Self>| Self {
            feed: Feed::new(roster.clone(), me.clone()),
            max_keys: Cell::new(usize::MAX),
            me: me.clone(),
            witness: Witness::new(roster.clone()),
            roster,
            workers,
            starting: Cell::new(0),
            clients: RefCell::default(),
            prefixes: RefCell::default(),
            readers: Readers::new(weight).into(),
            flushed: Cell::new(0),
        })
    }

    pub fn witness(&self) -> &Feed {
        &self.witness.feed
    }

    pub fn key_count(&self) -> usize {
        self.readers.borrow().len()
    }

    /// `CLIENT TRACKING`, whose switch is `None` if it is neither `ON` nor `OFF`.
    pub async fn configure(&self, client: &Rc<Client>, switch: Option<bool>, options: TrackingOptions) -> Result {
        if let Some(id) = options.redirect
            && !self.workers.on_each(move |clients| clients.get(id).is_some()).await.contains(&true)
        {
            return Err(Usage::RedirectTarget.into());
        }
        if !switch.ok_or(Usage::Syntax)? {
            self.stop(client);
            return Ok(Value::OK);
        }
        let options = options::reconcile(options, client.session.borrow().tracking.as_deref())?;
        self.starting.update(|count| count + 1);
        let settled = self.feed.settle().await;
        self.starting.update(|count| count - 1);
        settled?;
        if client.ending() != Ending::Now {
            self.clients.borrow_mut().insert(client.id, client.clone());
            options.prefixes.iter().for_each(|prefix| self.prefixes.borrow_mut().add(prefix, client.id));
            client.session.borrow_mut().tracking = Some(Box::new(options));
        }
        Ok(Value::OK)
    }

    pub fn stop(&self, client: &Client) {
        let Some(options) = client.session.borrow_mut().tracking.take() else { return };
        options.prefixes.iter().for_each(|prefix| self.prefixes.borrow_mut().remove(prefix, client.id));
        self.clients.borrow_mut().remove(&client.id);
        if self.clients.borrow().is_empty() {
            self.readers.borrow_mut().clear();
            self.witness.is_used.set(!self.witness.windows().is_empty());
        }
    }

    /// Whether the client would be told if the key changed now.
    pub fn follows(&self, client: &Client, key: &[u8]) -> bool {
        match client.session.borrow().tracking.as_deref() {
            Some(options) if options.broadcast => options.prefixes.iter().any(|prefix| key.starts_with(prefix)),
            Some(_) => self.readers.borrow().has(key, client.id),
            None => false,
        }
    }

    /// Notes the keys that a client's command is about to read.
    pub fn note(&self, client: &Client, command: Command, accesses: &Accesses) {
        let mut session = client.session.borrow_mut();
        let Some(options) = &mut session.tracking else { return };
        options.caches_script = options.caches_next();
        options.exception &= matches!(command.spec.serve, Serve::Transaction(Transaction::Multi) | Serve::Client(_));
        let read = accesses.keys.iter().filter(|(_, access)| access.is_read);
        self.add_reader(client, read.map(|(key, _)| key.as_slice()));
    }

    /// Notes what a client's script reads in the proxy.
    pub fn note_read(&self, client: &Client, command: Command) {
        let is_wanted = client.session.borrow().tracking.as_ref().is_some_and(|options| options.caches_script);
        if is_wanted && command.spec.flags.has(Flags::READ) {
            self.add_reader(client, command.keys());
        }
    }

    /// A window for the keys of a command on which the node must be the judge, if there are any.
    pub fn window(&self, client: &Client, accesses: &Accesses) -> Option<Rc<Window>> {
        let session = client.session.borrow();
        let (is_broadcast, no_loop) = session.tracking.as_ref().map_or((false, false), |it| (it.broadcast, it.no_loop));
        let keys = BTreeMap::from_iter(accesses.keys.iter().filter_map(|(key, &access)| {
            let was_tracked = (access.is_written || accesses.switches_tracking) && self.follows(client, key);
            let is_unclear = access.is_read && (access.is_written || accesses.switches_tracking);
            (is_unclear || (no_loop && was_tracked && access.is_written))
                .then(|| (key.clone(), Seen { access, was_tracked, ..Seen::default() }))
        }));
        if keys.is_empty() {
            return None;
        }
        let (keys, stage, is_witnessed) = (keys.into(), Stage::Opening.into(), true.into());
        let window = Rc::new(Window { client: client.id, is_broadcast, no_loop, keys, stage, is_witnessed });
        self.witness.windows.borrow_mut().push(Rc::downgrade(&window));
        self.witness.is_used.set(true);
        Some(window)
    }

    /// For when both feeds have been heard out after the command.
    pub fn close(&self, client: &Client, window: Rc<Window>) {
        let Some(by_key) = client.session.borrow().tracking.as_ref().map(|options| !options.broadcast) else { return };
        let mut told = Vec::new();
        for (key, Seen { access, was_tracked, has_changed, must_be_told }) in window.keys.take() {
            if (must_be_told || (has_changed && !window.is_witnessed.get())) && (was_tracked || access.is_read) {
                told.push(key.clone());
            }
            if by_key && if has_changed { access.ends_in_read } else { access.is_read } {
                self.add_reader(client, [key.as_slice()].into_iter());
            }
        }
        for keys in told.chunks(if by_key { 1 } else { usize::MAX }) {
            delivery::invalidate(&self.workers, client, Value::array(keys.iter().map(Vec::as_slice)));
        }
    }

    /// Tells the clients of a flush now, if a node has announced one.
    pub fn end_flush(&self) {
        if self.flushed.get() > 0 {
            self.gap();
        }
    }

    /// For when another ring takes over, or may have. A key's value may not have come along, and its last change may
    /// still be on its way from a node that is no longer believed.
    pub fn forget_moved(&self, next: &Topology) {
        let now = self.roster.serving().topology.clone();
        if self.key_count() > MAX_SORTED_KEYS {
            return self.gap();
        }
        let databases =
            || [u32::MAX].iter().chain(&now.settings().whole_databases).chain(&next.settings().whole_databases);
        let moves = |key: &&[u8]| databases().any(|&db| now.moves(next, db, key));
        let moved = Vec::from_iter(self.readers.borrow().keys().filter(moves).map(<[u8]>::to_vec));
        moved.iter().for_each(|key| self.tell_readers(key, &[]));
        self.spoil_windows();
        for client in self.clients.borrow().values() {
            if client.session.borrow().tracking.as_ref().is_some_and(|options| options.broadcast) {
                delivery::invalidate(&self.workers, client, Value::Null);
            }
        }
    }

    /// Gives up keys while there are too many.
    pub fn evict(&self) {
        while let excess @ 1.. = self.excess() {
            // Several at once, since each search for victims starts at the table's first bucket.
            let count = excess.min(self.key_count() / 16 + 1).max(self.key_count() / 1024);
            let victims = Vec::from_iter(self.readers.borrow().keys().take(count).map(<[u8]>::to_vec));
            victims.iter().for_each(|key| self.tell_readers(key, &[]));
        }
    }

    fn excess(&self) -> usize {
        self.readers.borrow().excess(self.max_keys.get(), self.workers.workers())
    }

    fn add_reader<'a>(&self, client: &Client, keys: impl Iterator<Item = &'a [u8]>) {
        keys.for_each(|key| self.readers.borrow_mut().add(key, client.id));
        if let Some(tracker) = self.me.upgrade().filter(|_| self.excess() > 0) {
            // Once this command has its place among the replies, in case its own key is evicted.
            tokio::task::spawn_local(async move { tracker.evict() });
        }
    }

    fn tell_readers(&self, key: &[u8], except: &[u64]) {
        let (readers, clients) = (self.readers.borrow_mut().take(key), self.clients.borrow());
        for client in readers.iter().filter(|id| !except.contains(id)).filter_map(|id| clients.get(id)) {
            if client.session.borrow().tracking.as_ref().is_some_and(|options| !options.broadcast) {
                delivery::invalidate(&self.workers, client, Value::array([key]));
            }
        }
    }

    fn spoil_windows(&self) {
        for window in self.witness.windows().iter().filter(|window| window.stage.get() != Stage::Opening) {
            window.is_witnessed.set(false);
            window.keys.borrow_mut().values_mut().for_each(|seen| seen.has_changed = true);
        }
    }

    /// Copying and cleaning change keys on nodes that do not own them. A push does not name the database.
    fn may_own(&self, node: &Arc<Upstream>, key: &[u8]) -> bool {
        let serving = self.roster.serving();
        let mut databases = [u32::MAX].iter().chain(&serving.topology.settings().whole_databases);
        databases.any(|&db| Arc::ptr_eq(&self.roster.owner(db, key), node))
    }

    fn note_flush(&self) {
        self.flushed.update(|count| count + 1);
        if self.flushed.get() >= self.roster.serving().upstreams.len() {
            self.end_flush();
        } else if let Some(tracker) = self.me.upgrade().filter(|_| self.flushed.get() == 1) {
            tokio::task::spawn_local(async move {
                tokio::time::sleep(FLUSH_WAIT).await;
                tracker.end_flush();
            });
        }
    }
}

impl Listener for Tracker {
    fn is_wanted(&self) -> bool {
        self.starting.get() > 0 || !self.clients.borrow().is_empty() || !self.witness.windows().is_empty()
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        vec![OwnedRequest::new(["CLIENT", "TRACKING", "ON", "BCAST"])]
    }

    fn push(&self, node: &Arc<Upstream>, push: Frame) {
        let Some(keys) = push.item(1).filter(|keys| !keys.is_null()) else {
            return if self.roster.serves(node) {
                self.note_flush()
            };
        };
        let (windows, prefixes, mut by_prefix) =
            (self.witness.windows(), self.prefixes.borrow(), BTreeMap::<_, Vec<_>>::new());
        for key in keys.items().filter_map(|key| key.bytes()) {
            let matters =
                self.readers.borrow().has_any(key) || prefixes.of(key).next().is_some() || !windows.is_empty();
            if matters && !own_keys::contains(key) && self.may_own(node, key) {
                let except = Vec::from_iter(windows.iter().filter(|it| it.withholds(key)).map(|it| it.client));
                self.tell_readers(key, &except);
                prefixes.of(key).for_each(|prefix| by_prefix.entry(prefix).or_default().push((key, except.clone())));
            }
        }
        let clients = self.clients.borrow();
        for (prefix, keys) in by_prefix {
            for client in prefixes.listeners(prefix).filter_map(|id| clients.get(&id)) {
                let told = keys.iter().filter(|(_, except)| !except.contains(&client.id));
                let told = Vec::from_iter(told.map(|(key, _)| Value::from(*key)));
                if !told.is_empty() {
                    delivery::invalidate(&self.workers, client, Value::Array(told));
                }
            }
        }
    }

    fn gap(&self) {
        self.flushed.set(0);
        self.readers.borrow_mut().clear();
        self.spoil_windows();
        self.clients.borrow().values().for_each(|client| delivery::invalidate(&self.workers, client, Value::Null));
    }
}
