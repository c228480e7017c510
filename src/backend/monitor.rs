//! Health checks. Only a node's monitor calls it up or down, or lets a new process serve; links merely ask it to look.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::incarnation::Incarnation;
use super::replicas::Replicas;
use super::{Control, ControlError, Evidence, Handshake, Unfit, Upstream, Usage, replica_probe, sentinel};
use crate::error::NotReady;
use crate::net::NodeAddress;

const PING_EVERY: Duration = Duration::from_secs(1);
/// While replicas are read, which is safe only for a while after each sample of the primary's offset.
const SAMPLE_EVERY: Duration = Duration::from_millis(200);
const FACTS_EVERY: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const MAX_RETRY: Duration = Duration::from_millis(500);

/// The rest of the process, as a monitor sees it.
pub trait Observer {
    /// The node's status, its facts or its primary have changed.
    fn changed(&self);
    /// The name of a node other than `node` that this process serves.
    fn twin(&self, node: &str, incarnation: u64) -> Option<String>;
}

/// Why a node is down.
#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error("it {0}")]
    Unfit(#[from] Unfit),
    #[error("it is busy with a script, so it cannot be checked")]
    Busy,
}

/// Watches the node until the task is dropped.
pub async fn monitor(upstream: Arc<Upstream>, replicas: Arc<Replicas>, observer: impl Observer) {
    let monitor = Monitor { upstream: &upstream, replicas: &replicas, observer: &observer };
    let follow_sentinels = async {
        if let NodeAddress::Sentinel(watched) = upstream.address() {
            sentinel::follow(&upstream, watched, &|| observer.changed()).await;
        }
    };
    tokio::join!(follow_sentinels, monitor.run(), replica_probe::probe_all(&upstream, &replicas));
}

struct Monitor<'a, O> {
    upstream: &'a Upstream,
    replicas: &'a Replicas,
    observer: &'a O,
}

impl<O: Observer> Monitor<'_, O> {
    /// Never returns.
    async fn run(&self) {
        let (upstream, mut retry, mut last_unfit) = (self.upstream, FIRST_RETRY, None);
        loop {
            let generation = upstream.generation();
            let outcome = tokio::select! {
                biased;
                () = upstream.superseded(generation) => continue,
                outcome = self.visit(&mut retry) => outcome,
            };
            if let Err(trouble) = outcome {
                let unfit = if let Trouble::Unfit(unfit) = &trouble { Some(unfit.clone()) } else { None };
                let is_loading =
                    matches!(&trouble, Trouble::Control(ControlError::Refused(said)) if said.starts_with("LOADING"));
                upstream.set_not_ready(is_loading.then_some(NotReady::Loading));
                let is_new_reason = unfit.is_some() && unfit != last_unfit;
                if upstream.set_down(Some(trouble.to_string().into())) || is_new_reason {
                    tracing::warn!(node = %upstream.name(), address = %upstream.address(), cause = %trouble, "node is down");
                    self.observer.changed();
                }
                self.replicas.forget();
                if unfit.is_some() {
                    upstream.dismiss();
                }
                (retry, last_unfit) = ((retry * 2).min(MAX_RETRY), unfit);
            }
            tokio::select! {
                () = sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)) => {}
                () = upstream.superseded(generation) => {}
                () = upstream.awaited.notified() => {}
            }
        }
    }

    /// Connects, which resolves a host name anew, and watches for as long as the connection lasts.
    async fn visit(&self, retry: &mut Duration) -> Result<(), Trouble> {
        let upstream = self.upstream;
        let handshake = Handshake { name: upstream.connector.name(), ..Handshake::default() };
        let mut control = upstream.connect(&handshake).await?;
        Unfit::from_hello(&control).map_or(Ok(()), Err)?;
        let process = Incarnation::ask(&mut control).await?;
        match (process, upstream.admitted()) {
            // Clients should hear BUSY from the node itself, and SCRIPT KILL must reach it.
            (Incarnation::Busy, Some(_)) => {
                if self.call_up() {
                    self.observer.changed();
                }
                *retry = MAX_RETRY;
                return Ok(());
            }
            (Incarnation::Known(now), Some(admitted)) if now == admitted => upstream.admit(now),
            (Incarnation::Known(_), Some(_)) => {
                upstream.dismiss();
                return Ok(());
            }
            _ => self.examine(&mut control, process).await?,
        }
        let ended = self.keep_pinging(&mut control, &handshake.name).await;
        *retry = FIRST_RETRY;
        if process == Incarnation::Hidden {
            // Only this connection showed that it was still the same process.
            upstream.doubt();
        }
        // A connection that was merely closed proves nothing: the next attempt will tell.
        ended.or_else(
            |trouble| if matches!(trouble, Trouble::Control(ControlError::Io(_))) { Ok(()) } else { Err(trouble) },
        )
    }

    /// Lets the process serve if it passes the checks.
    async fn examine(&self, control: &mut Control, process: Incarnation) -> Result<(), Trouble> {
        let (upstream, node) = (self.upstream, self.upstream.name());
        let incarnation = match process {
            Incarnation::Known(incarnation) => incarnation,
            Incarnation::Hidden => upstream.incarnation().wrapping_add(1),
            Incarnation::Busy => return Err(Trouble::Busy),
        };
        let evidence = Evidence::gather(control).await?;
        if let Some(expected) = upstream.connector.expectation(node, upstream.address()) {
            let warnings = evidence.judge(node, &expected)?;
            if let Some(twin) = self.observer.twin(node, incarnation).filter(|_| process != Incarnation::Hidden) {
                return Err(Unfit::Twin(twin).into());
            }
            warnings.iter().for_each(|warning| tracing::warn!("node {node} {warning}"));
        }
        if evidence.keys == Some(0) && ![0, incarnation].contains(&upstream.incarnation()) {
            tracing::warn!("node {node} has come back empty, and is served: any keys that it had are gone");
        }
        self.replicas.forget();
        upstream.admit(incarnation);
        self.observer.changed();
        Ok(())
    }

    /// Pings over one connection until that fails, a link meets another process, or the links get another name.
    async fn keep_pinging(&self, control: &mut Control, name: &str) -> Result<(), Trouble> {
        let (upstream, mut facts_due, mut quickest) = (self.upstream, Instant::now(), Duration::MAX);
        while upstream.connector.name() == name {
            if upstream.is_doubted() {
                match (Incarnation::ask(control).await?, upstream.admitted()) {
                    // One connection never leads to two processes: its user's rights, and so its number, have changed.
                    (Incarnation::Known(now), Some(admitted)) if now != admitted => upstream.admit(now),
                    _ => return Ok(()),
                }
            }
            let mut news = false;
            if Instant::now() >= facts_due {
                let known = upstream.facts();
                let facts = known.clone().unwrap_or_default().reread(control).await?;
                news = known.as_deref() != Some(&facts);
                upstream.facts.store(Some(Arc::new(facts)));
                facts_due = Instant::now() + FACTS_EVERY;
            }
            // A node that answers LOADING or BUSY is up: its clients should hear that from the node itself.
            let asked = Instant::now();
            control.ask(["PING"]).await?;
            quickest = quickest.min(asked.elapsed());
            upstream.round_trip.store(quickest.as_micros() as u64, Relaxed);
            let hello = control.ask(["HELLO"]).await?;
            if hello.is_some_and(|hello| hello.frame().field("role").and_then(|role| role.text()) == Some("replica")) {
                return Err(Unfit::Replica.into());
            }
            if self.call_up() || news {
                self.observer.changed();
            }
            let pause = self.take_readings(control).await?;
            tokio::select! {
                // A link that was lost may have met a limit that is new.
                () = upstream.suspected.notified() => facts_due = Instant::now(),
                () = upstream.awaited.notified() => {}
                () = sleep(pause) => {}
                unasked = control.listen() => return Ok(unasked.map(drop)?),
            }
        }
        Ok(())
    }

    /// Reads the node's memory and its replicas. Returns how soon to look again.
    async fn take_readings(&self, control: &mut Control) -> Result<Duration, ControlError> {
        let (upstream, asked) = (self.upstream, Instant::now());
        let (Some(replication), Some(memory)) = (control.info("replication").await?, control.info("memory").await?)
        else {
            return Ok(PING_EVERY);
        };
        upstream.usage.store(Some(Usage::of(&memory).into()));
        let endpoint = match upstream.address() {
            NodeAddress::Direct(endpoint) => Some(endpoint.clone()),
            NodeAddress::Sentinel(_) => upstream.primary(),
        };
        endpoint.iter().for_each(|endpoint| self.replicas.sample(upstream, endpoint, &replication, asked));
        let is_read = upstream.connector.reads_replicas() && replication.number("connected_slaves") > Some(0);
        Ok(if is_read { SAMPLE_EVERY } else { PING_EVERY })
    }

    /// Returns whether this is news.
    fn call_up(&self) -> bool {
        let news = self.upstream.set_down(None);
        if news {
            self.upstream.set_not_ready(None);
            tracing::info!(node = %self.upstream.name(), address = %self.upstream.address(), "node is up");
        }
        news
    }
}
