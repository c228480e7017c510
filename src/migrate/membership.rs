//! Keeping this proxy's lease and its note alive, and joining again after the lease has lapsed.

use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};

use super::context::Context;
use crate::net::Moment;
use crate::topology::{Lease, LeaseId, Peer, State, StoreError};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// For a lease that needs no renewing, how often the note is checked all the same.
const IDLE_TERM: Duration = Duration::from_secs(3600);

/// A lease, as far as this process can vouch for it.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub lease: LeaseId,
    term: Option<Duration>,
    pub valid_until: Option<Moment>,
}

impl Seat {
    /// Becomes a member. The state's view is then no older than that moment, so any later hold waits for this proxy.
    pub async fn take(state: &State, note: &Peer) -> Result<Self, StoreError> {
        let asked = Moment::now();
        let Lease { id, term } = state.store().grant().await?;
        state.store().announce(id, encode(note)).await?;
        state.refresh().await?;
        Ok(Self { lease: id, term, valid_until: None }.renewed(asked))
    }

    pub fn holds(&self, lease: LeaseId) -> bool {
        self.lease == lease && self.valid_until.is_none_or(Moment::is_ahead)
    }

    /// The store counts from some time after `asked`. A tenth is given away in case its clock runs faster.
    fn renewed(self, asked: Moment) -> Self {
        Self { valid_until: self.term.map(|term| asked + term.mul_f32(0.9)), ..self }
    }
}

/// Never returns.
pub async fn run(context: &Context) {
    loop {
        let seat = *context.seat.borrow();
        tokio::select! {
            () = renew(context, seat) => {}
            () = announce(context, seat.lease) => {}
            _ = context.state.until(|view| !view.has_peer(seat.lease)) => {}
        }
        tracing::warn!("this proxy's lease has lapsed: it opens no links until it has caught up with the topology");
        adopt(context, Seat { valid_until: Some(Moment::now()), ..seat }).await;
        rejoin(context).await;
        tracing::info!("this proxy has a new lease");
    }
}

pub async fn adopt(context: &Context, seat: Seat) {
    context.seat.send_replace(seat);
    context.data_path.set_link_name(context.link_name(seat.lease), seat.valid_until).await;
}

/// Returns once the store says that the lease has lapsed.
async fn renew(context: &Context, seat: Seat) {
    let interval = seat.term.unwrap_or(IDLE_TERM) / 4;
    // The lease may be well into its term, after a slow start or a long catching up.
    let mut due = Instant::now();
    loop {
        sleep_until(due.into()).await;
        let asked = Moment::now();
        match context.state.store().renew(seat.lease).await {
            Ok(false) => return,
            Ok(true) => {
                adopt(context, seat.renewed(asked)).await;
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
async fn announce(context: &Context, lease: LeaseId) {
    let mut notes = context.note.subscribe();
    loop {
        let note = notes.borrow_and_update().clone();
        if let Err(error) = context.state.store().announce(lease, encode(&note)).await {
            tracing::debug!("cannot announce this proxy: {error}");
            sleep(RETRY_PAUSE).await;
            continue;
        }
        // An announcement that timed out may still land, after a later one.
        let overwritten = async {
            sleep(RETRY_PAUSE).await;
            context.state.until(|view| view.peers.iter().any(|(of, it)| *of == lease && it.step < note.step)).await
        };
        tokio::select! {
            _ = notes.changed() => {}
            _ = overwritten => {}
        }
    }
}

async fn rejoin(context: &Context) {
    let seat = loop {
        let note = context.note.borrow().clone();
        match Seat::take(&context.state, &note).await {
            Ok(seat) => break seat,
            Err(error) => tracing::debug!("cannot get a new lease: {error}"),
        }
        sleep(RETRY_PAUSE).await;
    };
    // Changes may have passed this proxy by, or be past waiting for it. It gets links only once it has caught up.
    let step = context.state.view().record.step;
    let _ = context.obeyed.subscribe().wait_for(|obeyed| *obeyed >= step).await;
    adopt(context, seat).await;
}

fn encode(note: &Peer) -> Vec<u8> {
    serde_json::to_vec(note).expect("a note's maps are keyed by strings")
}
