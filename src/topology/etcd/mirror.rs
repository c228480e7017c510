//! A copy of the keys under the prefix, and the watch that keeps it current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Shared;
use super::gateway::{Failure, Gateway};
use super::messages::{Entry, Event, EventKind, Range, Streamed, Watched, encode};
use crate::topology::{Document, LeaseId, Member, Revision, Snapshot, StoreError, Stored};

/// A watch on a member that froze looks just like one with nothing to report, so silence is checked by a read.
const SILENCE: Duration = Duration::from_secs(1);

const REWATCH_PAUSE: Duration = Duration::from_millis(100);

/// The latest snapshot, or why there is none.
pub type News = Result<Snapshot, String>;

/// The names of the keys, which are a storage format.
pub struct Keys {
    prefix: String,
}

pub struct Mirror {
    pub revision: Revision,
    pub raft_term: u64,
    entries: BTreeMap<Arc<[u8]>, Entry>,
}

impl Keys {
    pub fn new(prefix: String) -> Self {
        Self { prefix }
    }

    pub fn identity(&self) -> String {
        format!("{}/identity", self.prefix)
    }

    pub fn document(&self, document: Document) -> String {
        match document {
            Document::Record => format!("{}/record", self.prefix),
            Document::Clamps => format!("{}/clamps", self.prefix),
        }
    }

    pub fn member(&self, lease: LeaseId) -> String {
        format!("{}/proxies/{lease:016x}", self.prefix)
    }

    /// All of them: `0` is the byte after `/`.
    pub fn range(&self) -> Value {
        json!({"key": encode(format!("{}/", self.prefix)), "range_end": encode(format!("{}0", self.prefix))})
    }
}

impl Mirror {
    pub fn of(Range { header, kvs }: Range) -> Self {
        let entries = kvs.into_iter().map(|entry| (entry.key.clone(), entry)).collect();
        Self { revision: header.revision, raft_term: header.raft_term, entries }
    }

    pub fn identity(&self, keys: &Keys) -> Option<u64> {
        let entry = self.entries.get(keys.identity().as_bytes())?;
        u64::from_str_radix(str::from_utf8(&entry.value).ok()?, 16).ok()
    }

    pub fn snapshot(&self, keys: &Keys) -> Snapshot {
        let stored = |document| {
            let entry = self.entries.get(keys.document(document).as_bytes());
            entry.map(|it| Stored { revision: it.mod_revision, content: it.value.clone() }).unwrap_or_default()
        };
        let mut members =
            Vec::from_iter(self.entries.values().filter(|it| *it.key == *keys.member(it.lease).as_bytes()));
        members.sort_by_key(|entry| entry.create_revision);
        Snapshot {
            revision: self.revision,
            record: stored(Document::Record),
            clamps: stored(Document::Clamps),
            members: members.iter().map(|entry| Member { lease: entry.lease, note: entry.value.clone() }).collect(),
        }
    }

    fn apply(&mut self, Event { kind, kv: entry }: Event) {
        self.revision = entry.mod_revision;
        match kind {
            EventKind::Put => self.entries.insert(entry.key.clone(), entry),
            EventKind::Delete => self.entries.remove(&entry.key),
        };
    }
}

/// Never returns. However a watch ends, by compaction too, the next one starts from a fresh read.
pub(super) async fn follow(shared: Arc<Shared>, news: watch::Sender<News>) {
    loop {
        match shared.read().await {
            Ok(mirror) => {
                news.send_modify(|news| *news = Ok(mirror.snapshot(&shared.keys)));
                if let Some(member) = shared.cluster.favourite() {
                    let cause = watch(&shared, member, mirror, &news).await;
                    tracing::debug!(%cause, "watching etcd afresh");
                }
            }
            Err(error) => news.send_modify(|news| *news = Err(error.to_string())),
        }
        sleep(REWATCH_PAUSE).await;
    }
}

/// Returns why the watch is of no more use.
async fn watch(shared: &Shared, member: &Gateway, mirror: Mirror, news: &watch::Sender<News>) -> String {
    let mut request = json!({"create_request": shared.keys.range()});
    request["create_request"]["start_revision"] = (mirror.revision + 1).into();
    let mirror = watch::Sender::new(mirror);
    let events = async {
        let mut messages = member.stream("watch", &request).await?;
        loop {
            let Watched { canceled, events } = messages.next::<Streamed<_>>().await?.result;
            if canceled {
                return Ok::<_, Failure>("etcd cancelled the watch");
            }
            mirror.send_modify(|mirror| events.into_iter().for_each(|event| mirror.apply(event)));
            news.send_modify(|news| *news = Ok(mirror.borrow().snapshot(&shared.keys)));
        }
    };
    let checks = async {
        let mut updates = mirror.subscribe();
        loop {
            let check = async {
                sleep(SILENCE).await;
                shared.read().await
            };
            let fresh = tokio::select! {
                biased;
                _ = updates.changed() => continue,
                fresh = check => fresh?,
            };
            if fresh.entries != mirror.borrow().entries {
                return Ok::<_, StoreError>("the watch fell behind");
            }
            if !shared.cluster.favourite().is_some_and(|favourite| std::ptr::eq(favourite, member)) {
                return Ok("another member answers sooner");
            }
        }
    };
    tokio::select! {
        ended = events => ended.map_or_else(|failure| failure.to_string(), String::from),
        ended = checks => ended.map_or_else(|error| error.to_string(), String::from),
    }
}
