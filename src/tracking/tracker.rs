//! One worker's tracking clients, and the feed that tells it what has changed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::readers::Readers;
use super::{delivery, options};
use crate::backend::{Feed, Listener, Roster, Upstream};
use crate::command::{self, Command, Flags, Serve, Transaction};
use crate::error::{Result, Usage};
use crate::mailbox::Mailboxes;
use crate::own_keys;
use crate::resp::{Frame, OwnedRequest, Value};
use crate::session::{Client, Clients, Ending, TrackingOptions};

pub struct Tracker {
    pub feed: Rc<Feed>,
    /// `limits.tracked_keys`, of which each worker gets an equal share.
    pub max_keys: Cell<usize>,
    workers: Arc<Mailboxes<Clients>>,
    /// Clients that are waiting for the feed count too.
    starting: Cell<usize>,
    clients: RefCell<BTreeMap<u64, Rc<Client>>>,
    /// Those of them in BCAST mode, which alone need a look at every push.
    by_prefix: RefCell<BTreeMap<u64, Rc<Client>>>,
    readers: RefCell<Readers>,
}

impl Tracker {
    pub fn new(roster: Rc<Roster>, workers: Arc<Mailboxes<Clients>>) -> Rc<Self> {
        Rc::new_cyclic(|me: &Weak<Self>| Self {
            feed: Feed::new(roster, me.clone()),
            max_keys: Cell::new(usize::MAX),
            workers,
            starting: Cell::new(0),
            clients: RefCell::default(),
            by_prefix: RefCell::default(),
            readers: RefCell::default(),
        })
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
            self.by_prefix.borrow_mut().extend(options.broadcast.then(|| (client.id, client.clone())));
            client.session.borrow_mut().tracking = Some(Box::new(options));
        }
        Ok(Value::OK)
    }

    pub fn stop(&self, client: &Client) {
        if client.session.borrow_mut().tracking.take().is_some() {
            self.clients.borrow_mut().remove(&client.id);
            self.by_prefix.borrow_mut().remove(&client.id);
            if self.clients.borrow().is_empty() {
                self.readers.take();
            }
        }
    }

    /// Notes the keys that a client is about to read, if it tracks them.
    pub fn note(self: &Rc<Self>, client: &Client, command: Command) {
        let (mut is_wanted, opt_in) = match &mut client.session.borrow_mut().tracking {
            Some(options) if !options.broadcast => {
                let is_wanted = options.opt_in == options.exception;
                options.exception &= matches!(
                    command.spec.serve,
                    Serve::Transaction(Transaction::Multi) | Serve::Client(command::Client::Trackinginfo)
                );
                (is_wanted, options.opt_in)
            }
            _ => return,
        };
        let mut readers = self.readers.borrow_mut();
        for command in client.session.borrow().expand(command) {
            // Inside MULTI it holds for all the commands behind it.
            if command.spec.serve == Serve::Client(command::Client::Caching) && opt_in {
                is_wanted = true;
            }
            read_keys(command).filter(|_| is_wanted).for_each(|key| readers.add(key, client.id));
        }
        if readers.weight() > self.share() {
            let tracker = self.clone();
            // Once this command has its place among the replies, in case its own key is evicted.
            tokio::task::spawn_local(async move { tracker.evict() });
        }
    }

    /// Notes what a client's script reads in the proxy.
    pub fn note_read(&self, client: &Client, command: Command) {
        if client.session.borrow().tracking.as_ref().is_some_and(|options| !options.broadcast) {
            read_keys(command).for_each(|key| self.readers.borrow_mut().add(key, client.id));
        }
    }

    /// Ends a transaction that had tracking commands in it. They took effect only after its reads, so if one of them
    /// turned tracking on, what was read behind it must not be kept.
    pub fn end_transaction<'a>(&self, client: &Client, commands: impl Iterator<Item = Command<'a>>) {
        match &mut client.session.borrow_mut().tracking {
            Some(options) => options.exception = false,
            None => return,
        }
        let behind = commands.skip_while(|command| command.spec.serve != Serve::Client(command::Client::Tracking));
        behind.flat_map(read_keys).for_each(|key| delivery::invalidate(&self.workers, client, Value::array([key])));
    }

    fn share(&self) -> usize {
        self.max_keys.get().div_ceil(self.workers.workers())
    }

    fn evict(&self) {
        while self.readers.borrow().weight() > self.share() {
            let victims = self.readers.borrow().some_keys(self.share() / 16 + 1);
            victims.iter().for_each(|key| self.tell_readers(key));
        }
    }

    fn tell_readers(&self, key: &[u8]) {
        let (readers, clients) = (self.readers.borrow_mut().take(key), self.clients.borrow());
        for client in readers.iter().filter_map(|id| clients.get(id)) {
            delivery::invalidate(&self.workers, client, Value::array([key]));
        }
    }
}

impl Listener for Tracker {
    fn is_wanted(&self) -> bool {
        self.starting.get() > 0 || !self.clients.borrow().is_empty()
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        vec![OwnedRequest::new(["CLIENT", "TRACKING", "ON", "BCAST"])]
    }

    fn push(&self, _: &Arc<Upstream>, push: Frame) {
        let Some(keys) = push.item(1).filter(|keys| !keys.is_null()) else { return self.gap() };
        let keys: Vec<_> = keys.items().filter_map(|key| key.bytes()).filter(|key| !own_keys::contains(key)).collect();
        keys.iter().for_each(|key| self.tell_readers(key));
        for client in self.by_prefix.borrow().values() {
            for prefix in client.session.borrow().tracking.iter().flat_map(|options| &options.prefixes) {
                let matching: Vec<_> =
                    keys.iter().filter(|key| key.starts_with(prefix)).map(|&key| key.into()).collect();
                if !matching.is_empty() {
                    delivery::invalidate(&self.workers, client, Value::Array(matching));
                }
            }
        }
    }

    fn gap(&self) {
        self.readers.take();
        self.clients.borrow().values().for_each(|client| delivery::invalidate(&self.workers, client, Value::Null));
    }
}

/// A script may read any of its keys.
fn read_keys(command: Command<'_>) -> impl Iterator<Item = &[u8]> {
    let is_script = matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall);
    command.keys().filter(move |_| is_script || command.spec.flags.has(Flags::READ))
}
