//! Links that were given up with requests in flight. A node that was slow may still hold those requests, and they must
//! not run after their successors.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::incarnation::Incarnation;
use super::{Control, ControlError};

const POLL: Duration = Duration::from_millis(5);

/// How a node knows a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId {
    /// Its `CLIENT ID`, which the next process gives to somebody else.
    pub client: i64,
    pub(super) incarnation: u64,
    pub(super) local: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum KillError {
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error("it may still run commands that timed out, and forbids ending their link; grant its user +client|kill")]
    Forbidden,
    #[error("it is busy with a script, and may still run commands that timed out")]
    Busy,
}

/// No link opens while there are any, so there are never more than were open at one time.
#[derive(Default)]
pub struct Abandoned {
    links: Mutex<Vec<LinkId>>,
    any: AtomicBool,
    /// One of them had commands of clients that may send more.
    has_successors: AtomicBool,
}

impl Abandoned {
    pub fn add(&self, link: LinkId, has_successors: bool) {
        let mut links = self.links.lock();
        links.push(link);
        self.any.store(true, Ordering::Release);
        self.has_successors.fetch_or(has_successors, Ordering::Release);
    }

    #[inline]
    pub fn has_successors(&self) -> bool {
        self.has_successors.load(Ordering::Acquire)
    }

    pub fn any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    /// Returns once all of them are dead. `process` is the one behind `control`.
    pub async fn kill(&self, control: &mut Control, process: Incarnation, limit: Duration) -> Result<(), KillError> {
        let deadline = Instant::now() + limit;
        while self.any() {
            let links = self.links.lock().clone();
            match process {
                Incarnation::Known(incarnation) => {
                    let own = links.iter().filter(|link| link.incarnation == incarnation);
                    kill_by_id(control, own.map(|link| link.client.to_string()).collect(), deadline).await?;
                }
                Incarnation::Hidden => kill_by_address(control, &links).await?,
                Incarnation::Busy => return Err(KillError::Busy),
            }
            let mut left = self.links.lock();
            left.retain(|link| !links.contains(link));
            self.any.store(!left.is_empty(), Ordering::Release);
            self.has_successors.fetch_and(!left.is_empty(), Ordering::Release);
        }
        Ok(())
    }
}

async fn kill_by_id(control: &mut Control, ids: Vec<String>, deadline: Instant) -> Result<(), KillError> {
    ids.iter().for_each(|id| control.queue(["CLIENT", "KILL", "ID", id]));
    control.flush().await?;
    let mut spared = Vec::new();
    for id in &ids {
        if control.read().await?.frame().error().is_some() {
            spared.push(id);
        }
    }
    // The proxy has closed its end, so the node drops such a link once it has read all that was sent. The one way to
    // see that without an admin's rights is that a client which is gone cannot be named as a redirect.
    for id in spared {
        loop {
            let reply = control.exchange(["CLIENT", "TRACKING", "OFF", "REDIRECT", id]).await?;
            match reply.frame() {
                reply if reply.is_error("BUSY") => return Err(KillError::Busy),
                // A user with neither right is warned at the start, and must not lose the node for good.
                reply if reply.error().is_some() => break,
                _ if Instant::now() >= deadline => return Err(KillError::Forbidden),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }
    Ok(())
}

/// For a server that may have restarted unnoticed: the address keeps this from hitting a stranger with the same id.
async fn kill_by_address(control: &mut Control, links: &[LinkId]) -> Result<(), ControlError> {
    for (id, local) in links.iter().filter_map(|link| Some((link.client, link.local?))) {
        control.exchange(["CLIENT", "KILL", "ID", &id.to_string(), "ADDR", &local.to_string()]).await?;
    }
    Ok(())
}
