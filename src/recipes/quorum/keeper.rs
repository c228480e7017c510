//! Running a recovery as soon as there may be cause for one, so that the next node can be lost too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;

use super::recover::{Recovery, RecoveryError, recover};
use super::voters::Voters;
use crate::backend::{Control, Fleet, Placement};
use crate::resp::Reply;
use crate::topology::Topology;

/// For a node's answer, at first. Locks may be waiting, so a frozen node is not waited out.
const PATIENCE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
/// Between two recoveries, on average.
const REST: Duration = Duration::from_millis(20);

/// One for the process.
#[derive(Default)]
pub struct Keeper {
    wanted: Notify,
}

impl Keeper {
    pub fn request_recovery(&self) {
        self.wanted.notify_one();
    }

    /// Never returns.
    pub async fn run(&self, fleet: &Fleet) {
        let (mut news, mut is_wanted, mut patience, mut was_stuck) = (fleet.news(), false, PATIENCE, false);
        loop {
            let placement = fleet.placement();
            let result = recover(&Connections::to(&placement), is_wanted, patience).await;
            match result {
                Ok(Recovery::Done { locks, .. }) => tracing::info!(locks, "the nodes have agreed on the quorum locks"),
                Err(cause @ RecoveryError::TooManyLost) if !was_stuck => {
                    tracing::warn!(%cause, "some nodes cannot vote on quorum locks yet");
                }
                _ => {}
            }
            was_stuck = result == Err(RecoveryError::TooManyLost);
            patience = if result.is_ok() { PATIENCE } else { (patience * 2).min(fleet.connector.timeout) };
            // A node that is down makes news when it is back, and one that is slow does not.
            let down = placement.upstreams.iter().filter(|node| !node.is_up()).count();
            let is_settled = match result {
                Ok(Recovery::Unused) => true,
                Ok(Recovery::Needless { silent } | Recovery::Done { silent, .. }) => silent <= down,
                Err(_) => false,
            };
            sleep(REST.mul_f64(2.0 * fastrand::f64())).await;
            is_wanted = tokio::select! {
                biased;
                () = self.wanted.notified() => true,
                () = std::future::ready(()), if result == Err(RecoveryError::Interrupted) => is_wanted,
                _ = news.changed() => false,
                () = sleep(RETRY), if !is_settled => false,
            };
        }
    }
}

/// One connection to each node, never opened again: all of a recovery's steps must reach the same process.
struct Connections<'a> {
    placement: &'a Placement,
    nodes: Vec<(Mutex<Option<Control>>, AtomicU64)>,
}

impl<'a> Connections<'a> {
    fn to(placement: &'a Placement) -> Self {
        Self { placement, nodes: placement.upstreams.iter().map(|_| Default::default()).collect() }
    }
}

impl Voters for Connections<'_> {
    type Error = ();

    fn topology(&self) -> &Topology {
        &self.placement.topology
    }

    fn incarnation(&self, node: usize) -> u64 {
        self.nodes[node].1.load(Relaxed)
    }

    /// A recovery asks a node that has failed nothing more.
    async fn call(&self, node: usize, request: Vec<u8>) -> Result<Reply, ()> {
        let (upstream, (control, incarnation)) = (&self.placement.upstreams[node], &self.nodes[node]);
        let control = &mut *control.lock().await;
        let control = match control {
            Some(control) => control,
            None => {
                let (connected, process) = upstream.connect_admitted().await.map_err(drop)?;
                incarnation.store(process, Relaxed);
                control.insert(connected)
            }
        };
        let reply = control.send(&request).await.map_err(drop)?;
        let Some(error) = reply.frame().error() else { return Ok(reply) };
        tracing::debug!(node = %upstream.name(), error = %error.escape_ascii(), "no part in the quorum locks");
        Err(())
    }

    fn request_recovery(&self) {}
}
