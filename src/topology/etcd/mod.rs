//! The store of several proxies. It speaks to etcd's JSON gateway, so that the build needs no protobuf compiler.
//!
//! | Key under the prefix | Holds |
//! |---|---|
//! | `identity` | a random number that tells this store from every other |
//! | `record`, `clamps` | the documents |
//! | `proxies/LEASE` | a member's note, which etcd deletes when the lease ends |

mod cluster;
mod gateway;
mod messages;
mod mirror;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use self::cluster::{Answer, Cluster};
use self::gateway::Failure;
use self::messages::{Granted, Range, Streamed, Transaction, encode};
use self::mirror::{Keys, Mirror};
use super::{Access, Document, Lease, LeaseId, Pending, Revision, Snapshot, Store, StoreError};
use crate::net::{ClientTlsSettings, DialSettings, Dialer, Endpoint};

/// How many later writes of a document are searched for one whose answer was lost.
const MAX_OVERWRITES: usize = 16;

pub struct EtcdSettings {
    /// Members of one cluster, with their credentials.
    pub members: Vec<Endpoint>,
    /// Starts with a slash and does not end with one.
    pub prefix: String,
    /// etcd counts in whole seconds, and raises a lease that is short beside its election timeout.
    pub lease: Duration,
    pub tls: ClientTlsSettings,
}

pub struct EtcdStore {
    shared: Arc<Shared>,
    lease: Duration,
    news: watch::Receiver<mirror::News>,
    watcher: AbortHandle,
}

struct Shared {
    cluster: Cluster,
    keys: Keys,
    location: String,
    /// `None` if the store has none yet and this process only inspects it.
    identity: Option<u64>,
    highest_revision: AtomicU64,
    /// Once set, nothing that this process knows of revisions and leases can be trusted again.
    replaced: AtomicBool,
}

impl EtcdStore {
    /// Its connections live on the current runtime, whichever one its methods are called from. Of the kinds of
    /// `access`, only [`Access::Inspect`] makes a difference.
    pub async fn open(settings: EtcdSettings, access: Access) -> Result<Self, StoreError> {
        let EtcdSettings { members, prefix, lease, tls } = settings;
        let scheme = if members.iter().any(|member| member.tls) { "etcds" } else { "etcd" };
        let hosts = Vec::from_iter(members.iter().map(|member| member.host.to_string())).join(",");
        let location = format!("{scheme}://{hosts}{prefix}");
        let dialer = Dialer::new(&DialSettings { tls, ..DialSettings::default() })
            .map_err(|error| StoreError::Unavailable(format!("cannot use {location}: {error}")))?;
        let mut shared = Shared {
            cluster: Cluster::new(members, &dialer),
            keys: Keys::new(prefix),
            location,
            identity: None,
            highest_revision: AtomicU64::new(0),
            replaced: AtomicBool::new(false),
        };
        if access != Access::Inspect {
            shared.claim_identity().await?;
        }
        let mirror = shared.read().await?;
        shared.identity = mirror.identity(&shared.keys);
        let shared = Arc::new(shared);
        let (publisher, news) = watch::channel(Ok(mirror.snapshot(&shared.keys)));
        let watcher = tokio::spawn(mirror::follow(shared.clone(), publisher)).abort_handle();
        Ok(Self { shared, lease, news, watcher })
    }
}

impl Store for EtcdStore {
    fn identity(&self) -> u64 {
        self.shared.identity.unwrap_or_default()
    }

    fn read(&self) -> Pending<'_, Snapshot> {
        Box::pin(async { Ok(self.shared.read().await?.snapshot(&self.shared.keys)) })
    }

    fn changed(&self, seen: Revision) -> Pending<'_, Snapshot> {
        Box::pin(async move {
            let mut news = self.news.clone();
            let news = news.wait_for(|news| !news.as_ref().is_ok_and(|snapshot| snapshot.revision <= seen)).await;
            news.map_err(|_| self.shared.unavailable("its watch has ended"))?.clone().map_err(StoreError::Unavailable)
        })
    }

    fn swap(
        &self,
        document: Document,
        expected: Revision,
        content: Vec<u8>,
        lease: Option<LeaseId>,
    ) -> Pending<'_, bool> {
        Box::pin(async move {
            let key = encode(self.shared.keys.document(document));
            let unchanged = json!({"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": expected});
            let is_member = lease.map(|lease| {
                let key = encode(self.shared.keys.member(lease));
                json!({"key": key, "target": "CREATE", "result": "GREATER", "create_revision": 0})
            });
            let request = json!({
                "compare": Vec::from_iter([unchanged].into_iter().chain(is_member)),
                "success": [{"request_put": {"key": key, "value": encode(&content)}}],
            });
            match self.shared.call::<Transaction>("kv/txn", request).await? {
                Answer { reply: Transaction { succeeded: false }, repeated: true } => {
                    self.shared.was_written(&key, expected, &content).await
                }
                Answer { reply, .. } => Ok(reply.succeeded),
            }
        })
    }

    fn grant(&self) -> Pending<'_, Lease> {
        Box::pin(async {
            // etcd picks the id: were it ours, a request that arrived late could bring a lapsed lease back to life.
            let request = json!({"TTL": self.lease.as_millis().div_ceil(1000) as u64});
            let Granted { id, ttl, .. } = self.shared.call("lease/grant", request).await?.reply;
            Ok(Lease { id, term: Some(Duration::from_secs(ttl)) })
        })
    }

    fn renew(&self, lease: LeaseId) -> Pending<'_, bool> {
        Box::pin(async move {
            let request = json!({"ID": lease.to_string()});
            let renewed = self.shared.call::<Streamed<Granted>>("lease/keepalive", request).await?.reply.result;
            // A renewal does not go through Raft, so a leader that has been deposed unawares still confirms one.
            let confirmed = self.shared.read().await?;
            if renewed.header.raft_term < confirmed.raft_term {
                return Err(self.shared.unavailable("its leader changed during the renewal"));
            }
            Ok(renewed.ttl > 0)
        })
    }

    fn announce(&self, lease: LeaseId, note: Vec<u8>) -> Pending<'_, ()> {
        Box::pin(async move {
            let key = encode(self.shared.keys.member(lease));
            let request = json!({"key": key, "value": encode(note), "lease": lease.to_string()});
            self.shared.call::<IgnoredAny>("kv/put", request).await.map(drop)
        })
    }

    fn revoke(&self, lease: LeaseId) -> Pending<'_, ()> {
        Box::pin(async move {
            match self.shared.cluster.call::<IgnoredAny>("lease/revoke", &json!({"ID": lease.to_string()})).await {
                Ok(_) | Err(Failure::NotFound(_)) => Ok(()),
                Err(failure) => Err(self.shared.unavailable(failure)),
            }
        })
    }
}

impl fmt::Display for EtcdStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.location.fmt(f)
    }
}

impl Drop for EtcdStore {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

impl Shared {
    async fn claim_identity(&self) -> Result<(), StoreError> {
        let key = encode(self.keys.identity());
        let request = json!({
            "compare": [{"key": key, "target": "CREATE", "result": "EQUAL", "create_revision": 0}],
            "success": [{"request_put": {"key": key, "value": encode(format!("{:016x}", fastrand::u64(..)))}}],
        });
        self.call::<IgnoredAny>("kv/txn", request).await.map(drop)
    }

    /// Everything under the prefix, by a linearizable read.
    async fn read(&self) -> Result<Mirror, StoreError> {
        let floor = self.highest_revision.load(SeqCst);
        let mirror = Mirror::of(self.call("kv/range", self.keys.range()).await?.reply);
        if mirror.revision < floor || self.identity.is_some_and(|known| mirror.identity(&self.keys) != Some(known)) {
            self.replaced.store(true, SeqCst);
        }
        self.highest_revision.fetch_max(mirror.revision, SeqCst);
        self.check_continuity().map(|()| mirror)
    }

    /// Whether the write that followed revision `expected` of `key` stored `content`. A transaction that was sent
    /// twice fails the second time if it succeeded the first.
    async fn was_written(&self, key: &str, expected: Revision, content: &[u8]) -> Result<bool, StoreError> {
        // To etcd, revision zero is the present.
        let (mut revision, mut written) = (0, false);
        for _ in 0..MAX_OVERWRITES {
            let found: Range = self.call("kv/range", json!({"key": key, "revision": revision})).await?.reply;
            match found.kvs.first().filter(|entry| entry.mod_revision > expected) {
                Some(entry) => (revision, written) = (entry.mod_revision - 1, *entry.value == *content),
                None => return Ok(written),
            }
        }
        Err(self.unavailable("the answer to a write was lost"))
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, request: Value) -> Result<Answer<T>, StoreError> {
        self.check_continuity()?;
        self.cluster.call(method, &request).await.map_err(|failure| self.unavailable(failure))
    }

    fn check_continuity(&self) -> Result<(), StoreError> {
        if self.replaced.load(SeqCst) {
            return Err(self.unavailable("it was emptied or restored from a backup; restart this proxy"));
        }
        Ok(())
    }

    fn unavailable(&self, cause: impl fmt::Display) -> StoreError {
        StoreError::Unavailable(format!("cannot use {}: {cause}", self.location))
    }
}
