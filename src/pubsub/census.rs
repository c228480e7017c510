//! How many clients listen to each channel and pattern, on this proxy and on the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{Notify, watch};

use crate::glob;
use crate::session::SubscriptionKind as Kind;

/// How long a command waits for the other proxies' counts, or for them to be told of its own.
const MAX_WAIT: Duration = Duration::from_secs(1);

type Tables = [HashMap<Vec<u8>, Audience>; 3];

/// One name's audience on one proxy.
pub type Count = (Kind, Vec<u8>, Audience);

#[derive(Default)]
pub struct Census {
    state: RwLock<State>,
    /// There are changes to tell, or somebody waits for an exchange.
    pub news: Notify,
    /// How many exchanges with the other proxies have been asked for, and up to which of those all are done.
    pub exchanges: watch::Sender<(u64, u64)>,
}

#[derive(Default)]
struct State {
    own: Tables,
    /// By their processes' numbers.
    others: HashMap<u64, Tables>,
    /// The names whose counts the others have yet to be told. `None` while there are no others.
    untold: Option<HashSet<(usize, Vec<u8>)>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Audience {
    pub clients: i64,
    /// The lanes' subscriptions, which a node counts in the clients' stead.
    pub lanes: i64,
}

impl State {
    fn all(&self, kind: Kind) -> impl Iterator<Item = &HashMap<Vec<u8>, Audience>> {
        self.others.values().chain([&self.own]).map(move |tables| &tables[kind as usize])
    }
}

impl Census {
    pub(super) fn add(&self, kind: Kind, name: &[u8], clients: i64, lanes: i64) {
        let state = &mut *self.state.write();
        let before = state.own[kind as usize].get(name).copied().unwrap_or_default();
        set(
            &mut state.own,
            (kind, name.into(), Audience { clients: before.clients + clients, lanes: before.lanes + lanes }),
        );
        if let Some(untold) = &mut state.untold {
            untold.insert((kind as usize, name.into()));
            self.news.notify_one();
        }
    }

    pub fn subscribers(&self, kind: Kind, name: &[u8]) -> i64 {
        self.state.read().all(kind).filter_map(|table| table.get(name)).map(|audience| audience.clients).sum()
    }

    pub fn names(&self, kind: Kind) -> BTreeSet<Vec<u8>> {
        self.state.read().all(kind).flatten().filter(|(_, it)| it.clients > 0).map(|(name, _)| name.clone()).collect()
    }

    /// All who get a message on a channel or a shard channel.
    pub fn audience(&self, kind: Kind, channel: &[u8]) -> Audience {
        let state = self.state.read();
        let matching = state
            .all(Kind::Pattern)
            .flatten()
            .filter(|(pattern, _)| kind == Kind::Channel && glob::matches(pattern, channel));
        let all = matching.map(|(_, audience)| audience).chain(state.all(kind).filter_map(|table| table.get(channel)));
        all.fold(Audience::default(), |sum, more| Audience {
            clients: sum.clients + more.clients,
            lanes: sum.lanes + more.lanes,
        })
    }

    /// The reply to a `PUBLISH` that a node says `heard` subscriptions got, given its audience before it was sent.
    pub fn receivers(&self, kind: Kind, channel: &[u8], before: Audience, heard: i64) -> i64 {
        let lanes = before.lanes.max(self.audience(kind, channel).lanes);
        // With none, any subscriptions are still being renewed on that node.
        if heard == 0 { 0 } else { before.clients + (heard - lanes).max(0) }
    }
}

/// What passes between proxies.
impl Census {
    pub fn is_shared(&self) -> bool {
        self.state.read().untold.is_some()
    }

    pub fn set_shared(&self, is_shared: bool) {
        let untold = &mut self.state.write().untold;
        *untold = is_shared.then(|| untold.take().unwrap_or_default());
    }

    /// Resolves when the other proxies have been sent this one's counts as they are now, and theirs have been heard.
    pub async fn exchange(&self) {
        if self.is_shared() {
            let (mut exchanges, mut asked) = (self.exchanges.subscribe(), 0);
            self.exchanges.send_modify(|(count, _)| (*count, asked) = (*count + 1, *count + 1));
            self.news.notify_one();
            // Counts that are a moment old are better than no reply.
            let _ = tokio::time::timeout(MAX_WAIT, exchanges.wait_for(|(_, done)| *done >= asked)).await;
        }
    }

    /// The counts that have changed since the last call, or with `all` every one.
    pub fn take_untold(&self, all: bool) -> Vec<Count> {
        let State { own, untold, .. } = &mut *self.state.write();
        let mut names = untold.as_mut().map(std::mem::take).unwrap_or_default();
        for (kind, table) in own.iter().enumerate().filter(|_| all) {
            names.extend(table.keys().map(|name| (kind, name.clone())));
        }
        names
            .into_iter()
            .map(|(kind, name)| (own[kind].get(&name).copied().unwrap_or_default(), kind, name))
            .map(|(audience, kind, name)| (Kind::ALL[kind], name, audience))
            .collect()
    }

    pub fn hear(&self, process: u64, counts: Vec<Count>) {
        let mut state = self.state.write();
        let tables = state.others.entry(process).or_default();
        counts.into_iter().for_each(|count| set(tables, count));
    }

    pub fn forget(&self, process: u64) {
        self.state.write().others.remove(&process);
    }
}

fn set(tables: &mut Tables, (kind, name, audience): Count) {
    match audience == Audience::default() {
        true => tables[kind as usize].remove(&name),
        false => tables[kind as usize].insert(name, audience),
    };
}
