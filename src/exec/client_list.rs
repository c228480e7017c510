//! Describing the proxy's clients, and picking some of them on all workers.

use std::sync::Arc;

use crate::error::{Result, Usage};
use crate::mailbox::Mailboxes;
use crate::plan::client::Filter;
use crate::resp::Value;
use crate::session::{Accounts, Blockage, Client, Clients, Ending};
use crate::tracking;

/// The clients that pass some filters, as seen by the client `me` at the time `now`.
pub struct Selection {
    workers: Arc<Mailboxes<Clients>>,
    filters: Arc<[Filter]>,
    me: u64,
    now: u64,
}

impl Selection {
    pub fn new(
        workers: &Arc<Mailboxes<Clients>>,
        filters: Vec<Filter>,
        accounts: &Accounts,
        me: u64,
        now: u64,
    ) -> Result<Self> {
        for filter in &filters {
            if let Filter::User(name) = filter {
                accounts.named(name).ok_or_else(|| Usage::NoSuchUser(Usage::quoted(name)))?;
            }
        }
        Ok(Self { workers: workers.clone(), filters: filters.into(), me, now })
    }

    pub async fn list(self) -> Result {
        let now = self.now;
        let mut lines = self.each(move |client| (client.id, describe(client, now))).await;
        lines.sort();
        Ok(Value::Text(lines.into_iter().flat_map(|(_, line)| line.into_bytes()).collect()))
    }

    pub async fn kill(self, by_address: bool) -> Result {
        let me = self.me;
        let killed =
            self.each(move |client| client.end(if client.id == me { Ending::AfterReplies } else { Ending::Now }));
        match killed.await.len() {
            0 if by_address => Err(Usage::NoSuchClient.into()),
            _ if by_address => Ok(Value::OK),
            count => Ok(count.into()),
        }
    }

    pub async fn unblock(self, how: Blockage) -> Result {
        let unblock = move |client: &Client| {
            let is_waiting = client.blockage.get() == Blockage::Waiting;
            if is_waiting {
                client.blockage.set(how);
                client.notify();
            }
            is_waiting
        };
        Ok(self.each(unblock).await.contains(&true).into())
    }

    async fn each<T: Send + 'static>(self, act: impl Fn(&Client) -> T + Clone + Send + 'static) -> Vec<T> {
        let Self { workers, filters, me, now } = self;
        let by_worker = workers.on_each(move |clients| {
            let mut results = Vec::new();
            clients.for_each(|client| {
                if client.ending() != Ending::Now && filters.iter().all(|filter| passes(filter, client, me, now)) {
                    results.push(act(client));
                }
            });
            results
        });
        by_worker.await.into_iter().flatten().collect()
    }
}

fn passes(filter: &Filter, client: &Client, me: u64, now: u64) -> bool {
    let session = client.session.borrow();
    match filter {
        Filter::Ids(ids) => ids.contains(&client.id),
        Filter::NotMe => client.id != me,
        Filter::Peer(address) => client.peer.as_bytes() == address,
        Filter::Local(address) => client.local.as_bytes() == address,
        Filter::User(name) => session.account.as_ref().is_some_and(|account| account.name.as_bytes() == name),
        Filter::Name(name) => session.labels.name.as_bytes() == name,
        Filter::Type(subscribed) => *subscribed == Some(session.is_subscribed()),
        Filter::OlderThan(seconds) => seconds_between(client.connected_at, now) >= *seconds,
    }
}

fn seconds_between(then: u64, now: u64) -> u64 {
    now.saturating_sub(then) / 1_000_000
}

/// A line of `CLIENT LIST`. Libraries expect every field, so those that mean nothing here are 0.
pub fn describe(client: &Client, now: u64) -> String {
    let session = client.session.borrow();
    let flags = [
        ('O', session.is_monitoring),
        ('P', session.is_subscribed()),
        ('x', session.queue.is_some()),
        ('b', client.is_blocked()),
        ('t', session.tracking.is_some()),
        ('B', session.tracking.as_ref().is_some_and(|options| options.broadcast)),
        ('e', session.labels.no_evict),
    ];
    let flags: String = flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| flag).collect();
    let [sub, psub, ssub] = session.subscriptions.as_ref().map_or([0; 3], |own| own.counts);
    let (multi, multi_size) = session.queue.as_ref().map_or((-1, 0), |queue| (queue.commands.len() as i64, queue.size));
    format!(
        "id={} addr={} laddr={} fd=0 name={} age={} idle={} flags={} db={} sub={sub} psub={psub} ssub={ssub} multi={multi} \
         watch={} qbuf={} qbuf-free=0 argv-mem=0 multi-mem={multi_size} rbs=0 rbp=0 obl=0 oll=0 omem={} tot-mem={} events=r \
         cmd={} user={} redir={} resp={} lib-name={} lib-ver={}\n",
        client.id,
        client.peer,
        client.local,
        session.labels.name,
        seconds_between(client.connected_at, now),
        seconds_between(client.active_at.get(), now),
        if flags.is_empty() { "N" } else { &flags },
        session.db,
        session.watched.as_ref().map_or(0, |watched| watched.keys.len()),
        client.unread.get(),
        client.outbox.borrow().size(),
        client.buffered(),
        client.last_command.get().map_or("NULL", |spec| spec.name),
        session.account.as_ref().map_or("default", |account| &account.name),
        tracking::options::redirection(session.tracking.as_deref()),
        session.protocol.number(),
        session.labels.library,
        session.labels.library_version,
    )
}
