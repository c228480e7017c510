//! Asking a node's replicas how far they have got. This is to a replica what the monitor is to a primary.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::incarnation::Incarnation;
use super::replicas::{MAX_STALENESS, Replicas};
use super::{ControlError, Handshake, Upstream};

/// The reads that wait for a replica which is silent for this long go to the primary.
const MAX_SILENCE: Duration = Duration::from_millis(500);

/// Probes the node's replicas while reads from them are allowed. Never returns.
pub async fn probe_all(node: &Upstream, replicas: &Arc<Replicas>) {
    let mut probing: Vec<(Arc<Upstream>, DropGuard)> = Vec::new();
    loop {
        let sampled = replicas.sampled.notified();
        let mut wanted = if node.connector.reads_replicas() { replicas.upstreams() } else { Vec::new() };
        probing.retain(|(probed, _)| wanted.extract_if(.., |it| Arc::ptr_eq(it, probed)).count() > 0);
        for replica in wanted {
            let stop = CancellationToken::new();
            probing.push((replica.clone(), stop.clone().drop_guard()));
            tokio::spawn(probe(replica, replicas.clone(), stop));
        }
        sampled.await;
    }
}

async fn probe(replica: Arc<Upstream>, replicas: Arc<Replicas>, stop: CancellationToken) {
    let give_up = |cause: String| {
        replicas.probed(&replica, None);
        let is_news = replica.set_down(Some(cause.into()));
        replica.dismiss();
        is_news
    };
    stop.run_until_cancelled(async {
        loop {
            let Err(cause) = keep_asking(&replica, &replicas).await;
            if give_up(cause.to_string()) {
                tracing::warn!(node = %replica.name(), replica = %replica.address(), %cause, "a replica cannot be read");
            }
            sleep(MAX_SILENCE).await;
        }
    })
    .await;
    give_up("it is no longer read as a replica".into());
}

async fn keep_asking(replica: &Arc<Upstream>, replicas: &Replicas) -> Result<Infallible, ControlError> {
    let name = replica.connector.name();
    let mut control = replica.connect(&Handshake { name: name.clone(), ..Handshake::default() }).await?;
    let Incarnation::Known(incarnation) = Incarnation::ask(&mut control).await? else {
        return Err(ControlError::Refused("it does not answer INFO".into()));
    };
    control.set_timeout(MAX_SILENCE);
    replica.admit(incarnation);
    replica.set_down(None);
    // A link that met another process has raised the doubt.
    while !replica.is_doubted() && replica.connector.name() == name {
        let (sampled, asked) = (pin!(replicas.sampled.notified()), Instant::now());
        let info = control.info("replication").await?;
        replicas.probed(replica, info.as_ref().map(|info| (info, asked.elapsed())));
        tokio::select! {
            _ = timeout(MAX_STALENESS, sampled) => {}
            () = replica.awaited.notified() => {}
            unasked = control.listen() => drop(unasked?),
        }
    }
    Err(ControlError::Refused("its links must be opened again".into()))
}
