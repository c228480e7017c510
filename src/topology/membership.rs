//! This proxy's place among those that share a state: its lease, and the note that tells the others about it.

use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::{Lease, LeaseId, Peer, State, StoreError};
use crate::net::Moment;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// For a lease that needs no renewing, how often the note is checked all the same.
const IDLE_TERM: Duration = Duration::from_secs(3600);

pub struct Membership {
    state: State,
    lease: watch::Sender<HeldLease>,
    note: watch::Sender<Peer>,
    /// The latest step of the record that this proxy has been made safe for. Unlike the note's, it includes a hold that
    /// has not drained.
    obeyed: watch::Sender<u64>,
}

/// A lease, as far as this process can vouch for it.
#[derive(Clone, Copy, Debug)]
pub struct HeldLease {
    pub id: LeaseId,
    term: Option<Duration>,
    pub valid_until: Option<Moment>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PeerStatus {
    /// What its links are called on the nodes.
    pub link_name: String,
    pub is_elected: bool,
    pub is_self: bool,
    #[serde(flatten)]
    pub peer: Peer,
}

impl Membership {
    /// The state's view is afterwards no older than the moment of joining, so any later hold waits for this proxy.
    pub async fn join(state: State) -> Result<Self, StoreError> {
        let lease = watch::Sender::new(HeldLease::take(&state, &Peer::default()).await?);
        Ok(Self { state, lease, note: Default::default(), obeyed: Default::default() })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn lease(&self) -> HeldLease {
        *self.lease.borrow()
    }

    pub fn watch_lease(&self) -> watch::Receiver<HeldLease> {
        self.lease.subscribe()
    }

    /// What the holder of `lease` calls its links on the nodes.
    pub fn link_name(&self, lease: LeaseId) -> String {
        format!("ringway-{:016x}-{lease:016x}", self.state.store().identity())
    }

    /// The proxies that share this state, the elected one first.
    pub fn peers(&self) -> Vec<PeerStatus> {
        let (view, own) = (self.state.view(), self.lease().id);
        let peers = view.peers.iter().map(|(lease, peer)| PeerStatus {
            link_name: self.link_name(*lease),
            is_elected: view.elected() == Some(*lease),
            is_self: *lease == own,
            peer: if *lease == own { self.note() } else { peer.clone() },
        });
        peers.collect()
    }

    pub fn note(&self) -> Peer {
        self.note.borrow().clone()
    }

    /// Changes what the other proxies are told. Each new note is a write to the store.
    pub fn edit_note(&self, edit: impl FnOnce(&mut Peer)) {
        self.note.send_if_modified(|note| {
            let before = note.clone();
            edit(note);
            *note != before
        });
    }

    pub fn set_obeyed(&self, step: u64) {
        self.obeyed.send_replace(step);
    }

    /// Keeps the lease and the note alive, and joins again after the lease has lapsed. `on_lease` is told of each new
    /// lease and each new term. Never returns.
    pub async fn run<F: Future<Output = ()>>(&self, on_lease: impl Fn(HeldLease) -> F) {
        let adopt = |lease| {
            self.lease.send_replace(lease);
            on_lease(lease)
        };
        loop {
            let lease = self.lease();
            tokio::select! {
                () = self.renew(lease, &adopt) => {}
                () = self.announce(lease.id) => {}
                _ = self.state.until(|view| !view.has_peer(lease.id)) => {}
            }
            tracing::warn!("this proxy's lease has lapsed: it opens no links until it has caught up with the topology");
            adopt(HeldLease { valid_until: Some(Moment::now()), ..lease }).await;
            adopt(self.rejoin().await).await;
            tracing::info!("this proxy has a new lease");
        }
    }

    pub async fn leave(&self) -> Result<(), StoreError> {
        self.state.store().revoke(self.lease().id).await
    }

    /// Returns once the store says that the lease has lapsed.
    async fn renew<F: Future<Output = ()>>(&self, lease: HeldLease, adopt: impl Fn(HeldLease) -> F) {
        let interval = lease.term.unwrap_or(IDLE_TERM) / 4;
        // The lease may be well into its term, after a slow start or a long catching up.
        let mut due = Instant::now();
        loop {
            sleep_until(due.into()).await;
            let asked = Moment::now();
            match self.state.store().renew(lease.id).await {
                Ok(false) => return,
                Ok(true) => {
                    adopt(lease.renewed(asked)).await;
                    due = asked.steady + interval;
                }
                Err(error) => {
                    tracing::debug!("cannot renew the lease: {error}");
                    due = Instant::now() + RETRY_PAUSE;
                }
            }
        }
    }

    /// Keeps the stored note the same as this proxy's. Never returns.
    async fn announce(&self, lease: LeaseId) {
        let mut notes = self.note.subscribe();
        loop {
            let note = notes.borrow_and_update().clone();
            if let Err(error) = self.state.store().announce(lease, encode(&note)).await {
                tracing::debug!("cannot announce this proxy: {error}");
                sleep(RETRY_PAUSE).await;
                continue;
            }
            // An announcement that timed out may still land, after a later one.
            let overwritten = async {
                sleep(RETRY_PAUSE).await;
                self.state.until(|view| view.peers.iter().any(|(of, it)| *of == lease && it.step < note.step)).await
            };
            tokio::select! {
                _ = notes.changed() => {}
                _ = overwritten => {}
            }
        }
    }

    async fn rejoin(&self) -> HeldLease {
        let lease = loop {
            match HeldLease::take(&self.state, &self.note()).await {
                Ok(lease) => break lease,
                Err(error) => tracing::debug!("cannot get a new lease: {error}"),
            }
            sleep(RETRY_PAUSE).await;
        };
        // Changes may have passed this proxy by, or be past waiting for it. It gets links only once it has caught up.
        let step = self.state.view().record.step;
        let _ = self.obeyed.subscribe().wait_for(|obeyed| *obeyed >= step).await;
        lease
    }
}

impl HeldLease {
    /// Whether this is `lease`, and it has surely not lapsed.
    pub fn is_good_for(&self, lease: LeaseId) -> bool {
        self.id == lease && self.valid_until.is_none_or(Moment::is_ahead)
    }

    async fn take(state: &State, note: &Peer) -> Result<Self, StoreError> {
        let asked = Moment::now();
        let Lease { id, term } = state.store().grant().await?;
        state.store().announce(id, encode(note)).await?;
        state.refresh().await?;
        Ok(Self { id, term, valid_until: None }.renewed(asked))
    }

    /// The store counts from some time after `asked`. A tenth is given away in case its clock runs faster.
    fn renewed(self, asked: Moment) -> Self {
        Self { valid_until: self.term.map(|term| asked + term.mul_f32(0.9)), ..self }
    }
}

fn encode(note: &Peer) -> Vec<u8> {
    serde_json::to_vec(note).expect("a note's maps are keyed by strings")
}
