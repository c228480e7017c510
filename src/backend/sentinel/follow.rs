//! Keeping up with the Sentinels, so that links need not ask them and go on working without them.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::opinion::{self, Opinion};
use crate::backend::{Control, ControlError, Handshake, Upstream};
use crate::net::{Endpoint, SentinelAddress};
use crate::resp::Protocol;

/// In case an event was missed, or the Sentinel's ACL allows no subscription.
const POLL: Duration = Duration::from_millis(500);

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// The Sentinel that leads a failover sends the first as soon as there is a new primary, and the second only once all
/// replicas follow it. The others send the second when they hear of it.
const EVENTS: [&str; 2] = ["+promoted-slave", "+switch-master"];

/// What each Sentinel said when last asked, or why it said nothing. `None` until it has been tried.
type Answers = Vec<Option<Result<Opinion, String>>>;

/// Tells `upstream` where its primary is. Never returns.
pub async fn follow(upstream: &Upstream, watched: &SentinelAddress, changed: &impl Fn()) {
    let answers = &watch::Sender::new(vec![None; watched.sentinels.len()]);
    let listeners = watched.sentinels.iter().enumerate().map(|(index, sentinel)| async move {
        let report = |answer: Result<Opinion, String>| {
            let answer = Some(answer);
            answers.send_if_modified(|all: &mut Answers| std::mem::replace(&mut all[index], answer) != all[index]);
        };
        loop {
            let Err(error) = listen(upstream, watched, sentinel, |opinion| report(Ok(opinion))).await;
            report(Err(format!("Sentinel {sentinel}: {error}")));
            sleep(RECONNECT_PAUSE).await;
        }
    });
    tokio::join!(join_all(listeners), decide(upstream, watched, answers.subscribe(), changed));
}

/// An event is only a cue to ask, since it carries no epoch.
async fn listen(
    upstream: &Upstream,
    watched: &SentinelAddress,
    sentinel: &Endpoint,
    report: impl Fn(Opinion),
) -> Result<Infallible, ControlError> {
    let handshake = Handshake { protocol: Protocol::Resp3, ..Handshake::default() };
    let mut control = Control::connect_to(&upstream.connector.dialer, sentinel, &handshake, upstream.timeout()).await?;
    // A subscription is confirmed by pushes and refused by a reply, so the PING marks where either ends.
    control.queue(["SUBSCRIBE"].into_iter().chain(EVENTS));
    control.queue(["PING"]);
    control.flush().await?;
    control.read().await?;
    if control.take_pushes().is_empty() {
        control.read().await?;
    }
    loop {
        report(Opinion::ask(&mut control, watched).await?);
        if control.take_pushes().is_empty()
            && let Ok(event) = timeout(POLL, control.listen()).await
        {
            event?;
        }
    }
}

async fn decide(
    upstream: &Upstream,
    watched: &SentinelAddress,
    mut answers: watch::Receiver<Answers>,
    changed: &impl Fn(),
) {
    // The quickest Sentinel may be one that missed a failover.
    let all_tried = |all: &Answers| all.iter().all(Option::is_some);
    let _ = answers.wait_for(|all| all_tried(all) || all.iter().flatten().any(Result::is_ok)).await;
    let _ = timeout(super::STRAGGLERS, answers.wait_for(all_tried)).await;

    let (node, mut believed, mut was_alone) = (upstream.name(), None::<Opinion>, false);
    loop {
        let (mut opinions, mut failures) = (Vec::new(), Vec::new());
        for answer in answers.borrow_and_update().iter().flatten().cloned() {
            opinions.extend(answer.map_err(|failure| failures.push(failure)));
        }
        if let Some(next) = opinion::revise(believed.as_ref(), &opinions, watched.sentinels.len()) {
            match believed.replace(next.clone()) {
                None => upstream.set_primary(Ok(next.primary.clone())),
                Some(old) if old.primary != next.primary => {
                    upstream.supersede(next.primary.clone());
                    tracing::warn!(%node, from = %old.primary, to = %next.primary, "node has failed over");
                    changed();
                }
                Some(_) => {}
            }
        }
        let (alone, cause) = (opinions.is_empty(), failures.join("; "));
        match believed {
            None => upstream.set_primary(Err(format!("no Sentinel names its primary; {cause}").into())),
            Some(_) if alone && !was_alone => {
                tracing::warn!(%node, %cause, "no Sentinel answers, so a failover would go unnoticed");
            }
            Some(_) if was_alone && !alone => tracing::info!(%node, "a Sentinel answers again"),
            Some(_) => {}
        }
        was_alone = alone;
        if answers.changed().await.is_err() {
            return;
        }
    }
}
