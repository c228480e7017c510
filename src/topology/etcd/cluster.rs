//! Getting an answer from whichever member of etcd can give one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::gateway::{Failure, Gateway};
use crate::net::{Dialer, Endpoint};

/// Long enough to sit out an election.
const DEADLINE: Duration = Duration::from_secs(4);

/// When a member has been silent for this long the next is asked as well. A timeout this short would fail a cluster
/// that is merely slow, and a longer one would let a frozen member cost a proxy its lease.
const HEDGE: Duration = Duration::from_millis(400);

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Cluster {
    members: Vec<Gateway>,
    /// The member that answered last.
    favourite: AtomicUsize,
}

pub struct Answer<T> {
    pub reply: T,
    /// Whether another copy of the request may have been carried out too.
    pub repeated: bool,
}

impl Cluster {
    pub fn new(members: Vec<Endpoint>, dialer: &Dialer) -> Self {
        let members = members.into_iter().map(|endpoint| Gateway::new(endpoint, dialer.clone())).collect();
        Self { members, favourite: AtomicUsize::new(0) }
    }

    pub fn favourite(&self) -> Option<&Gateway> {
        self.members.get(self.favourite.load(Relaxed))
    }

    /// `request` must be safe to carry out more than once.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, request: &Value) -> Result<Answer<T>, Failure> {
        let mut turns = self.members.iter().enumerate().cycle().skip(self.favourite.load(Relaxed));
        let mut attempts = FuturesUnordered::new();
        let (mut next_attempt, deadline) = (Instant::now(), Instant::now() + DEADLINE);
        let (mut unreachable, mut unsettled) = (0, None);
        while Instant::now() < deadline {
            if Instant::now() >= next_attempt
                && let Some((index, member)) = turns.next()
            {
                if !attempts.is_empty() {
                    member.hang_up();
                }
                attempts.push(async move { (index, member.call(method, request).await) });
                next_attempt = Instant::now() + HEDGE;
            }
            let (index, outcome) = tokio::select! {
                biased;
                Some(ended) = attempts.next() => ended,
                () = sleep_until(next_attempt.min(deadline)) => continue,
            };
            match outcome {
                Ok(reply) => {
                    self.favourite.store(index, Relaxed);
                    return Ok(Answer { reply, repeated: unsettled.is_some() || !attempts.is_empty() });
                }
                Err(failure @ Failure::Unreachable(_)) => {
                    unreachable += 1;
                    if unreachable < self.members.len() {
                        next_attempt = Instant::now();
                    } else if attempts.is_empty() {
                        return Err(failure);
                    }
                }
                Err(failure @ Failure::Unsettled(_)) => {
                    (unreachable, unsettled) = (0, Some(failure));
                    next_attempt = Instant::now() + RETRY_PAUSE;
                }
                Err(failure) => return Err(failure),
            }
        }
        Err(unsettled.unwrap_or_else(|| Failure::Unsettled(format!("no answer within {DEADLINE:?}"))))
    }
}
