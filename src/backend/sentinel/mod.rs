//! Nodes whose primary is whichever server Sentinel names.

mod follow;
mod opinion;

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

pub(super) use self::follow::follow;
use self::opinion::Opinion;
use super::{Control, ControlError, Handshake};
use crate::net::{Dialer, NodeAddress, SentinelAddress};

/// How long the other Sentinels are waited for once one has answered. A cut-over asks while clients are held, so a
/// Sentinel that hangs must cost less than a hold's budget.
const STRAGGLERS: Duration = Duration::from_millis(100);

impl Control {
    /// Connects to a node that has no monitor to say where it is. Behind Sentinel, it asks every one for the primary.
    pub async fn connect(
        dialer: &Dialer,
        address: &NodeAddress,
        handshake: &Handshake,
        timeout: Duration,
    ) -> Result<Self, ControlError> {
        match address {
            NodeAddress::Direct(endpoint) => Self::connect_to(dialer, endpoint, handshake, timeout).await,
            NodeAddress::Sentinel(watched) => {
                let Opinion { primary, .. } = survey(dialer, watched, timeout).await.map_err(ControlError::Refused)?;
                Self::connect_to_primary(dialer, &primary, handshake, timeout).await
            }
        }
    }
}

/// The best opinion that the Sentinels have now, or why there is none.
async fn survey(dialer: &Dialer, watched: &SentinelAddress, timeout: Duration) -> Result<Opinion, String> {
    let ask = |sentinel| async move {
        let asked = async {
            let mut control = Control::connect_to(dialer, sentinel, &Handshake::default(), timeout).await?;
            Opinion::ask(&mut control, watched).await
        };
        asked.await.map_err(|error| format!("Sentinel {sentinel}: {error}"))
    };
    let mut answers = FuturesUnordered::from_iter(watched.sentinels.iter().map(ask));
    let (mut opinions, mut failures) = (Vec::new(), Vec::new());
    while opinions.is_empty()
        && let Some(answer) = answers.next().await
    {
        opinions.extend(answer.map_err(|failure| failures.push(failure)));
    }
    let deadline = Instant::now() + STRAGGLERS;
    while let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await {
        opinions.extend(answer);
    }
    failures.sort();
    let best = opinion::best(&opinions).cloned();
    best.ok_or_else(|| format!("no Sentinel names the primary of {}; {}", watched.master, failures.join("; ")))
}
