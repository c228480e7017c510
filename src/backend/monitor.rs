//! Health checks. Only a node's monitor calls it up or down; links merely ask it to look.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::{Control, ControlError, Handshake, Upstream, sentinel};
use crate::net::NodeAddress;

const PING_EVERY: Duration = Duration::from_secs(1);
const FACTS_EVERY: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

/// Watches the node until the task is dropped. `changed` is called when its status, its facts or its primary change.
pub async fn monitor(upstream: Arc<Upstream>, changed: impl Fn()) {
    match upstream.address() {
        NodeAddress::Direct(_) => check_health(&upstream, &changed).await,
        NodeAddress::Sentinel(watched) => {
            tokio::join!(sentinel::follow(&upstream, watched, &changed), check_health(&upstream, &changed));
        }
    }
}

/// Never returns.
async fn check_health(upstream: &Upstream, changed: &impl Fn()) {
    let mut retry = FIRST_RETRY;
    loop {
        let handshake = Handshake { name: upstream.connector.name(), ..Handshake::default() };
        let generation = upstream.generation();
        let watched = async {
            let mut control = upstream.connect(&handshake).await?;
            upstream.recognise(&mut control).await?;
            let ended = watch(upstream, &mut control, &handshake.name, changed).await;
            retry = FIRST_RETRY;
            // A connection that was merely closed proves nothing: the next attempt will tell.
            ended.or_else(|error| if matches!(error, ControlError::Io(_)) { Ok(()) } else { Err(error) })
        };
        let outcome = tokio::select! {
            biased;
            () = upstream.superseded(generation) => continue,
            outcome = watched => outcome,
        };
        if let Err(error) = outcome {
            if upstream.set_down(Some(error.to_string().into())) {
                tracing::warn!(node = %upstream.name(), address = %upstream.address(), cause = %error, "node is down");
                changed();
            }
            retry = (retry * 2).min(LONGEST_RETRY);
        }
        tokio::select! {
            () = sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)) => {}
            () = upstream.superseded(generation) => {}
        }
    }
}

/// Pings over one connection until that fails or the proxy's links get another name.
async fn watch(
    upstream: &Upstream,
    control: &mut Control,
    name: &str,
    changed: &impl Fn(),
) -> Result<(), ControlError> {
    let mut facts_due = Instant::now();
    while upstream.connector.name() == name {
        let mut news = false;
        if Instant::now() >= facts_due {
            let known = upstream.facts();
            let facts = known.clone().unwrap_or_default().reread(control).await?;
            news = known.as_deref() != Some(&facts);
            upstream.facts.store(Some(Arc::new(facts)));
            facts_due = Instant::now() + FACTS_EVERY;
        }
        // A node that answers LOADING or BUSY is up: its clients should hear that from the node itself.
        control.ask(["PING"]).await?;
        if matches!(upstream.address(), NodeAddress::Sentinel(_)) && is_replica(control).await? {
            upstream.depose();
            return Err(ControlError::Refused("its primary has become a replica".into()));
        }
        if upstream.set_down(None) {
            tracing::info!(node = %upstream.name(), address = %upstream.address(), "node is up");
            news = true;
        }
        if news {
            changed();
        }
        tokio::select! {
            // A link that was lost may have met a limit that is new.
            () = upstream.suspected.notified() => facts_due = Instant::now(),
            () = sleep(PING_EVERY) => {}
            unasked = control.listen() => return unasked.map(drop),
        }
    }
    Ok(())
}

/// `HELLO` is the one way to ask that no ACL can forbid.
async fn is_replica(control: &mut Control) -> Result<bool, ControlError> {
    let hello = control.ask(["HELLO"]).await?;
    Ok(hello.is_some_and(|hello| hello.frame().field("role").and_then(|role| role.text()) == Some("replica")))
}
