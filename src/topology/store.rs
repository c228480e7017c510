//! What a place that keeps the state must do. A store deals in bytes, revisions and leases, and knows no topology.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

/// Rises with every write to a store. Zero is the revision of a document that does not exist.
pub type Revision = u64;

/// Never given out twice by one store.
pub type LeaseId = u64;

pub type Pending<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// `Display` gives the store's location, without secrets. Any call may be dropped halfway, and all but
/// [`Store::changed`] end within a few seconds.
pub trait Store: fmt::Display + Send + Sync {
    /// The same number for all the proxies that share this store, and for no others. It goes into their links' names.
    fn identity(&self) -> u64;

    /// Whether links with this identity are of a proxy that uses this store, or has left it to this one.
    fn recognises(&self, identity: u64) -> bool {
        identity == self.identity()
    }

    /// A snapshot that reflects every write that was acknowledged, to anyone, before the call.
    fn read(&self) -> Pending<'_, Snapshot>;

    /// Waits for a snapshot that is newer than `seen`. Snapshots in between may be skipped.
    fn changed(&self, seen: Revision) -> Pending<'_, Snapshot>;

    /// Replaces a document if it is still at `expected`, and if the holder of `lease`, when one is given, is still a
    /// member. Says whether it did. After an error the write may or may not have happened.
    fn swap(
        &self,
        document: Document,
        expected: Revision,
        content: Vec<u8>,
        lease: Option<LeaseId>,
    ) -> Pending<'_, bool>;

    fn grant(&self) -> Pending<'_, Lease>;

    /// Gives the lease its full term again, counted from no earlier than the call. False if it has lapsed.
    fn renew(&self, lease: LeaseId) -> Pending<'_, bool>;

    /// Makes the holder of `lease` a member until the lease ends, or replaces its note. Fails if it has lapsed.
    fn announce(&self, lease: LeaseId, note: Vec<u8>) -> Pending<'_, ()>;

    fn revoke(&self, lease: LeaseId) -> Pending<'_, ()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Document {
    /// The topology and the change in progress.
    Record,
    /// The clamp rules that were set at run time.
    Clamps,
}

/// All that a store held at one instant.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub revision: Revision,
    pub record: Stored,
    pub clamps: Stored,
    /// In the order of their first announcement. The oldest member is the elected one, so it stays elected for as
    /// long as its lease lasts.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default)]
pub struct Stored {
    /// When it was last written; zero if never.
    pub revision: Revision,
    pub content: Arc<[u8]>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub lease: LeaseId,
    pub note: Arc<[u8]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub id: LeaseId,
    /// How long it lasts without renewal. `None` means as long as the process.
    pub term: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Trying again later may work. The text names the store.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0} is in use by another ringway; stop that one, or give this one a state of its own")]
    Locked(String),
    #[error(
        "the state in {location} is damaged ({cause}); restore it from a backup, or remove it and list the fleet's \
         current nodes and ring settings in the configuration"
    )]
    Damaged { location: String, cause: String },
    #[error("the state in {location} has format {format}, which only a newer ringway can read; upgrade this one")]
    Newer { location: String, format: u64 },
}
