//! What the tasks of one proxy share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::membership::Seat;
use super::wire::Dial;
use super::{DataPath, Settings, fencing};
use crate::net::Dialer;
use crate::topology::{LeaseId, Peer, State};

pub struct Context {
    pub state: State,
    pub data_path: Arc<dyn DataPath>,
    pub dialer: Dialer,
    /// For a node's reply.
    pub timeout: Duration,
    pub settings: watch::Sender<Settings>,
    /// The lease that links are named after.
    pub seat: watch::Sender<Seat>,
    /// What the other proxies are to be told.
    pub note: watch::Sender<Peer>,
    /// The latest step that the data path has been made safe for. Unlike the note's, it includes a hold that has not
    /// drained.
    pub obeyed: watch::Sender<u64>,
}

impl Context {
    pub fn settings(&self) -> Settings {
        self.settings.borrow().clone()
    }

    pub fn lease(&self) -> LeaseId {
        self.seat.borrow().lease
    }

    pub fn link_name(&self, lease: LeaseId) -> String {
        fencing::link_name(self.state.store().identity(), lease)
    }

    /// Opens links under `lease`, with `suffix` after their names, for as long as it is good.
    pub fn dial(&self, lease: LeaseId, suffix: &str) -> Dial {
        Dial {
            dialer: self.dialer.clone(),
            timeout: self.timeout,
            link_name: self.link_name(lease) + suffix,
            lease: Some((lease, self.seat.subscribe())),
        }
    }
}
