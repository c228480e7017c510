//! A node as the whole process sees it: how to reach it, whether it is up, and what it has said of itself.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::{Control, ControlError, Facts, Handshake, LinkError, incarnation, sentinel};
use crate::net::{Dialer, Endpoint, Moment, NodeAddress, Stream};
use crate::resp::Protocol;

const MAX_ABANDONED: usize = 256;

/// What every connection to a node is made with.
pub struct Connector {
    pub dialer: Dialer,
    pub timeout: Duration,
    identity: ArcSwap<Identity>,
}

#[derive(Default)]
struct Identity {
    name: String,
    valid_until: Option<Moment>,
}

impl Connector {
    pub fn new(dialer: Dialer, timeout: Duration) -> Self {
        Self { dialer, timeout, identity: ArcSwap::default() }
    }

    /// Names new connections. After `valid_until`, no new link is used.
    pub fn set_identity(&self, name: String, valid_until: Option<Moment>) {
        self.identity.store(Arc::new(Identity { name, valid_until }));
    }

    pub fn name(&self) -> String {
        self.identity.load().name.clone()
    }

    fn vouches_for(&self, name: &str) -> bool {
        let identity = self.identity.load();
        identity.name == name && identity.valid_until.is_none_or(Moment::is_ahead)
    }
}

#[derive(Clone, Default)]
struct Status {
    /// Why the node is down, if it is.
    down: Option<Arc<str>>,
    /// When it last came back.
    recovered: Option<Instant>,
    /// Behind Sentinel, where the primary is or why nobody knows. `None` until the Sentinels have been asked.
    primary: Option<Result<Endpoint, Arc<str>>>,
    /// Counts the times that the node's primary has stopped being so.
    generation: u64,
}

pub struct Upstream {
    name: Arc<str>,
    address: NodeAddress,
    pub(super) connector: Arc<Connector>,
    status: watch::Sender<Status>,
    pub(super) facts: ArcSwapOption<Facts>,
    pub(super) suspected: Notify,
    incarnation: AtomicU64,
    /// Connections given up with requests in flight, by their id and address on the node.
    abandoned: Mutex<Vec<(i64, SocketAddr)>>,
}

pub(super) struct Connected {
    pub stream: Stream,
    pub id: i64,
    pub generation: u64,
}

impl Upstream {
    /// The node counts as up until its monitor finds otherwise.
    pub fn new(name: &str, address: NodeAddress, connector: Arc<Connector>) -> Self {
        Self {
            name: name.into(),
            address,
            connector,
            status: watch::Sender::default(),
            facts: ArcSwapOption::empty(),
            suspected: Notify::new(),
            incarnation: AtomicU64::new(0),
            abandoned: Mutex::default(),
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn address(&self) -> &NodeAddress {
        &self.address
    }

    /// `None` until the node has been reached once.
    pub fn facts(&self) -> Option<Arc<Facts>> {
        self.facts.load_full()
    }

    /// Stands for the server process behind the node, and is the same in every proxy. It has changed before any link
    /// to a new process carries a command. Zero until the node has been reached once.
    pub fn incarnation(&self) -> u64 {
        self.incarnation.load(Ordering::Acquire)
    }

    pub(super) async fn recognise(&self, control: &mut Control) -> Result<(), ControlError> {
        if let Some(incarnation) = incarnation::identify(control).await? {
            self.incarnation.store(incarnation, Ordering::Release);
        }
        Ok(())
    }

    /// Why the node is down, if it is.
    pub fn down(&self) -> Option<Arc<str>> {
        self.status.borrow().down.clone()
    }

    pub fn is_up(&self) -> bool {
        self.status.borrow().down.is_none()
    }

    /// Whether the node is up and did not come back within the last `period`.
    pub fn has_been_up_for(&self, period: Duration) -> bool {
        let status = self.status.borrow();
        status.down.is_none() && status.recovered.is_none_or(|since| since.elapsed() >= period)
    }

    pub fn not_sent(&self, cause: Arc<str>) -> LinkError {
        LinkError::NotSent { node: self.name.clone(), cause }
    }

    /// Has the monitor look at the node now.
    pub fn suspect(&self) {
        self.suspected.notify_one();
    }

    pub(super) fn timeout(&self) -> Duration {
        self.connector.timeout
    }

    /// Returns whether this is news.
    pub(super) fn set_down(&self, down: Option<Arc<str>>) -> bool {
        let mut changed = false;
        self.status.send_modify(|status| {
            changed = status.down.is_some() != down.is_some();
            if changed && down.is_none() {
                status.recovered = Some(Instant::now());
            }
            status.down = down;
        });
        changed
    }

    /// Behind Sentinel, the server that is the primary now, if one is known.
    pub fn primary(&self) -> Option<Endpoint> {
        self.status.borrow().primary.clone()?.ok()
    }

    /// For as long as no primary is known.
    pub(super) fn set_primary(&self, primary: Result<Endpoint, Arc<str>>) {
        self.status.send_modify(|status| status.primary = Some(primary));
    }

    /// Closes every link to the server that was the primary until now. New ones go to `primary`.
    pub(super) fn supersede(&self, primary: Endpoint) {
        self.status.send_modify(|status| {
            (status.primary, status.recovered) = (Some(Ok(primary)), Some(Instant::now()));
            status.generation += 1;
        });
    }

    /// Closes every link to a primary that has become a replica, though Sentinel names no other yet.
    pub(super) fn depose(&self) {
        self.status.send_modify(|status| status.generation += 1);
    }

    /// Resolves once a connection that was opened in `generation` leads to a former primary.
    pub async fn superseded(&self, generation: u64) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.status.subscribe().wait_for(|status| status.generation != generation).await;
    }

    pub fn generation(&self) -> u64 {
        self.status.borrow().generation
    }

    pub(super) fn abandon(&self, id: i64, local: Option<SocketAddr>) {
        let mut abandoned = self.abandoned.lock();
        if abandoned.len() == MAX_ABANDONED {
            abandoned.remove(0);
        }
        abandoned.extend(local.map(|local| (id, local)));
    }

    /// Whoever keeps the connection must read [`Self::generation`] first, and drop it once [`Self::superseded`].
    pub async fn connect(&self, handshake: &Handshake) -> Result<Control, ControlError> {
        let dialer = &self.connector.dialer;
        if let NodeAddress::Direct(endpoint) = &self.address {
            return Control::connect_to(dialer, endpoint, handshake, self.timeout()).await;
        }
        let mut status = self.status.subscribe();
        let primary = loop {
            if let Some(primary) = status.borrow_and_update().primary.clone() {
                break primary.map_err(|cause| ControlError::Refused(cause.to_string()))?;
            }
            let limit = self.timeout();
            let _ = timeout(limit, status.changed()).await.map_err(|_| ControlError::Timeout(limit))?;
        };
        sentinel::connect_to_primary(dialer, &primary, handshake, self.timeout()).await
    }

    /// A connection for clients' commands. It gives up as soon as the node is known to be down.
    pub(super) async fn connect_link(&self, protocol: Protocol, db: u32) -> Result<Connected, Arc<str>> {
        let handshake = Handshake { protocol, db, name: self.connector.name() };
        let mut status = self.status.subscribe();
        let (control, generation) = loop {
            let generation = self.generation();
            let connect = async {
                let mut control = self.connect(&handshake).await?;
                self.recognise(&mut control).await?;
                self.kill_abandoned(&mut control).await?;
                Ok::<_, ControlError>(control)
            };
            let connected = tokio::select! {
                biased;
                Ok(status) = status.wait_for(|status| status.down.is_some() || status.generation != generation) => {
                    match &status.down {
                        Some(cause) => return Err(cause.clone()),
                        None => continue,
                    }
                }
                connected = connect => connected,
            };
            break (connected.inspect_err(|_| self.suspect()).map_err(|error| error.to_string())?, generation);
        };
        if !self.connector.vouches_for(&handshake.name) {
            return Err("this proxy has lost its lease, so it opens no new links".into());
        }
        Ok(Connected { id: control.id(), stream: control.into_stream(), generation })
    }

    /// A node that was slow may still hold requests that timed out. They must not run after their successors.
    async fn kill_abandoned(&self, control: &mut Control) -> Result<(), ControlError> {
        let abandoned = self.abandoned.lock().clone();
        for (id, local) in &abandoned {
            // The address keeps this from hitting a stranger who got the same id after a restart.
            control.queue(["CLIENT", "KILL", "ID", &id.to_string(), "ADDR", &local.to_string()]);
        }
        control.flush().await?;
        for _ in &abandoned {
            control.read().await?;
        }
        self.abandoned.lock().retain(|entry| !abandoned.contains(entry));
        Ok(())
    }
}
