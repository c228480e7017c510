//! The record and the proxies that follow it, as this process last saw them in the store.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Document, LeaseId, Peer, Record, Revision, Snapshot, Store, StoreError, Stored};

const WATCH_RETRY: Duration = Duration::from_millis(500);

/// A [`Snapshot`], decoded.
#[derive(Debug)]
pub struct View {
    revision: Revision,
    record_revision: Revision,
    pub record: Arc<Record>,
    pub clamps: Stored,
    /// The elected proxy comes first.
    pub peers: Vec<(LeaseId, Peer)>,
}

impl View {
    pub fn elected(&self) -> Option<LeaseId> {
        self.peers.first().map(|(lease, _)| *lease)
    }

    pub fn has_peer(&self, lease: LeaseId) -> bool {
        self.peers.iter().any(|(held, _)| *held == lease)
    }

    /// The proxies that have yet to carry out the record's step.
    pub fn laggards(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().map(|(_, peer)| peer).filter(|peer| peer.step < self.record.step)
    }

    fn decode(snapshot: Snapshot, store: &dyn Store, earlier: Option<&View>) -> Result<Self, StoreError> {
        let record = match earlier {
            _ if snapshot.record.revision == 0 => {
                return Err(StoreError::Unavailable(format!("the state in {store} has been deleted")));
            }
            Some(view) if view.record_revision == snapshot.record.revision => view.record.clone(),
            _ => Arc::new(Record::decode(&snapshot.record.content, &store.to_string())?),
        };
        // A note that cannot be read acknowledges nothing, which is the safe reading.
        let peers = snapshot.members.iter().map(|it| (it.lease, serde_json::from_slice(&it.note).unwrap_or_default()));
        Ok(Self {
            revision: snapshot.revision,
            record_revision: snapshot.record.revision,
            record,
            peers: peers.collect(),
            clamps: snapshot.clamps,
        })
    }
}

/// A store, and a view of it that never goes back in time.
pub struct State {
    store: Arc<dyn Store>,
    view: watch::Sender<Arc<View>>,
    failure: Mutex<Option<String>>,
}

impl State {
    /// `None` if the store has no record yet.
    pub async fn load(store: Arc<dyn Store>) -> Result<Option<Self>, StoreError> {
        let snapshot = store.read().await?;
        if snapshot.record.revision == 0 {
            return Ok(None);
        }
        let view = View::decode(snapshot, &*store, None)?;
        Ok(Some(Self { store, view: watch::Sender::new(Arc::new(view)), failure: Mutex::default() }))
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    /// Waits for a view that meets `condition`, which may be the present one.
    pub async fn until(&self, mut condition: impl FnMut(&View) -> bool) -> Arc<View> {
        let mut views = self.subscribe();
        let met = views.wait_for(|view| condition(view)).await;
        met.expect("the sender is part of self").clone()
    }

    /// A view that is no older than this call.
    pub async fn refresh(&self) -> Result<Arc<View>, StoreError> {
        self.absorb(self.store.read().await?)
    }

    /// Why the view cannot be kept current at present.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// Keeps the view current. It never returns.
    pub async fn follow(&self) {
        loop {
            let seen = self.view().revision;
            // A store that has come back may have no news for a long time.
            let is_failing = self.failure.lock().is_some();
            let snapshot = if is_failing { self.store.read() } else { self.store.changed(seen) };
            match snapshot.await.and_then(|snapshot| self.absorb(snapshot)) {
                Ok(_) => *self.failure.lock() = None,
                Err(error) => {
                    if self.failure.lock().replace(error.to_string()).is_none() {
                        tracing::warn!("cannot follow the stored topology: {error}");
                    }
                    tokio::time::sleep(WATCH_RETRY).await;
                }
            }
        }
    }

    /// Stores what `edit` makes of the record, starting over whenever someone else wrote first, and returns it.
    /// Returns `None` if `edit` declines, or if `lease` is given and has lapsed.
    pub async fn update(
        &self,
        lease: Option<LeaseId>,
        mut edit: impl FnMut(&Record) -> Option<Record>,
    ) -> Result<Option<Record>, StoreError> {
        let mut view = self.view();
        loop {
            let edited = edit(&view.record).filter(|_| lease.is_none_or(|lease| view.has_peer(lease)));
            let Some(record) = edited else { return Ok(None) };
            let swapped = self.store.swap(Document::Record, view.record_revision, record.encode(), lease).await?;
            match self.refresh().await {
                _ if swapped => return Ok(Some(record)),
                fresh => view = fresh?,
            }
        }
    }

    /// Replaces the clamp rules with what `edit` makes of them, starting over whenever someone else wrote first.
    /// They are empty until first written.
    pub async fn update_clamps(&self, mut edit: impl FnMut(&[u8]) -> Vec<u8>) -> Result<(), StoreError> {
        let mut view = self.view();
        loop {
            let Stored { revision, content } = &view.clamps;
            let swapped = self.store.swap(Document::Clamps, *revision, edit(content), None).await?;
            match self.refresh().await {
                _ if swapped => return Ok(()),
                fresh => view = fresh?,
            }
        }
    }

    fn absorb(&self, snapshot: Snapshot) -> Result<Arc<View>, StoreError> {
        let view = Arc::new(View::decode(snapshot, &*self.store, Some(&self.view()))?);
        self.view.send_if_modified(|current| {
            let newer = view.revision > current.revision;
            if newer {
                *current = view;
            }
            newer
        });
        Ok(self.view())
    }
}
