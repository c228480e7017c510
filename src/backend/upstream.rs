//! A node as the whole process sees it: how to reach it, whether it is up, and what it has said of itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::sync::{Mutex, Notify, Semaphore, watch};
use tokio::time::timeout;

use super::abandoned::{Abandoned, KillError, LinkId};
use super::incarnation::Incarnation;
use super::{Connector, Control, ControlError, Facts, Handshake, Info, Unfit};
use crate::error::{LinkError, NotReady};
use crate::net::{Endpoint, NodeAddress, Stream};
use crate::resp::{Protocol, Reply};

/// Connections that a node has yet to accept. Its queue for those may hold as few as 128, and one that finds it full is
/// not tried again for a second.
const MAX_DIALING: usize = 64;

/// Why no link could be opened.
#[derive(Debug, thiserror::Error)]
enum ConnectError {
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error(transparent)]
    Kill(#[from] KillError),
    #[error("it {0}")]
    Unfit(Unfit),
    #[error("{0}")]
    Down(Arc<str>),
    #[error("the server at its address has not passed the checks yet")]
    Unchecked,
    #[error("this proxy has lost its lease, so it opens no new links")]
    NoLease,
}

/// How far the process behind the node is trusted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Trust {
    #[default]
    Unchecked,
    /// It passed the checks.
    Admitted,
    /// It passed them, but there may be another now. New links wait until the monitor has looked.
    Doubted,
}

#[derive(Clone, Default)]
struct Status {
    /// Why the node is down, if it is.
    down: Option<Arc<str>>,
    /// When it last came back.
    recovered: Option<Instant>,
    /// Behind Sentinel, where the primary is or why nobody knows. `None` until the Sentinels have been asked.
    primary: Option<Result<Endpoint, Arc<str>>>,
    /// Counts the times that a server has stopped being the node.
    generation: u64,
    trust: Trust,
    /// Why it takes no link, if clients know an error code for that.
    not_ready: Option<NotReady>,
    /// Of the last process that was admitted.
    incarnation: u64,
}

pub struct Upstream {
    name: Arc<str>,
    address: NodeAddress,
    pub(super) connector: Arc<Connector>,
    status: watch::Sender<Status>,
    pub(super) facts: ArcSwapOption<Facts>,
    pub(super) suspected: Notify,
    /// Has the monitor look even while it rests between two attempts to connect.
    pub(super) awaited: Notify,
    pub(super) usage: ArcSwapOption<Usage>,
    /// The quickest that its monitor has seen on its present connection, in microseconds.
    pub(super) round_trip: AtomicU64,
    abandoned: Abandoned,
    /// Held by whoever connects only to kill those.
    clearing: Mutex<()>,
    dialing: Semaphore,
    /// It stands for one of the node's replicas, which is only read.
    is_replica: bool,
}

/// How full a node is, as of the last second.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub used_memory: u64,
    /// Zero for no limit.
    pub max_memory: u64,
}

impl Usage {
    pub(super) fn of(memory: &Info) -> Self {
        let number = |name| memory.number(name).unwrap_or_default();
        Self { used_memory: number("used_memory"), max_memory: number("maxmemory") }
    }
}

pub(super) struct Connected {
    pub stream: Stream,
    pub id: LinkId,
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
            awaited: Notify::new(),
            usage: ArcSwapOption::empty(),
            round_trip: AtomicU64::new(0),
            abandoned: Abandoned::default(),
            clearing: Mutex::default(),
            dialing: Semaphore::new(MAX_DIALING),
            is_replica: false,
        }
    }

    pub(super) fn replica_at(&self, endpoint: Endpoint) -> Self {
        Self { is_replica: true, ..Self::new(&self.name, NodeAddress::Direct(endpoint), self.connector.clone()) }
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

    /// `None` while the node is down, or if it forbids `INFO`.
    pub fn usage(&self) -> Option<Usage> {
        self.usage.load().as_deref().copied().filter(|_| self.is_up())
    }

    /// How long a reply takes when nothing queues.
    pub fn round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip.load(Relaxed))
    }

    /// Stands for the server process behind the node, and is the same in every proxy. It has changed before any link
    /// to a new process carries a command. Zero until the node has been reached once.
    pub fn incarnation(&self) -> u64 {
        self.status.borrow().incarnation
    }

    /// The incarnation that has passed the checks, unless it has been dismissed since.
    pub(super) fn admitted(&self) -> Option<u64> {
        let status = self.status.borrow();
        (status.trust != Trust::Unchecked).then_some(status.incarnation)
    }

    pub(super) fn admit(&self, incarnation: u64) {
        self.status.send_modify(|status| (status.trust, status.incarnation) = (Trust::Admitted, incarnation));
    }

    pub(super) fn doubt(&self) {
        self.status.send_if_modified(|status| {
            let was_admitted = status.trust == Trust::Admitted;
            if was_admitted {
                status.trust = Trust::Doubted;
            }
            was_admitted
        });
        self.awaited.notify_one();
    }

    pub(super) fn is_doubted(&self) -> bool {
        self.status.borrow().trust == Trust::Doubted
    }

    /// Closes every link to the process that was admitted. The next, or the same again, must pass the checks.
    pub(super) fn dismiss(&self) {
        self.status.send_if_modified(|status| {
            let was_admitted = std::mem::take(&mut status.trust) != Trust::Unchecked;
            status.generation += u64::from(was_admitted);
            was_admitted
        });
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

    /// False while this proxy's lease has lapsed.
    pub fn may_open_links(&self) -> bool {
        self.connector.has_lease()
    }

    pub fn not_sent(&self, cause: Arc<str>) -> LinkError {
        let node = self.name.clone();
        match self.status.borrow().not_ready {
            Some(state) => LinkError::NotReady { node, state },
            None => LinkError::NotSent { node, cause },
        }
    }

    pub(super) fn set_not_ready(&self, state: Option<NotReady>) {
        self.status.send_if_modified(|status| std::mem::replace(&mut status.not_ready, state) != state);
    }

    /// Has the monitor look at the node now.
    pub fn suspect(&self) {
        self.suspected.notify_one();
    }

    /// Has the monitor try a node that is down now, because it may have been mended.
    pub fn retry(&self) {
        self.awaited.notify_one();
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
            (status.trust, status.generation) = (Trust::Unchecked, status.generation + 1);
        });
    }

    /// Resolves once a connection that was opened in `generation` leads to a server that is no longer the node.
    pub async fn superseded(&self, generation: u64) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.status.subscribe().wait_for(|status| status.generation != generation).await;
    }

    pub fn generation(&self) -> u64 {
        self.status.borrow().generation
    }

    pub(super) fn abandon(&self, link: LinkId, has_successors: bool) {
        if !self.is_replica {
            self.abandoned.add(link, has_successors);
        }
    }

    /// Whether a client's next command could be overtaken by an earlier one that was given up.
    #[inline]
    pub(super) fn may_run_late(&self) -> bool {
        self.abandoned.has_successors()
    }

    /// Returns once it cannot. A link that is open must wait for that as a new one does.
    pub(super) async fn clear_the_way(&self) -> Result<(), Arc<str>> {
        let cleared = timeout(self.timeout(), async {
            let _alone = self.clearing.lock().await;
            if self.may_run_late() { self.kill_abandoned().await } else { Ok(()) }
        });
        let cleared = cleared.await.unwrap_or_else(|_| Err("it may still run commands that timed out".into()));
        cleared.or_else(|cause| if self.may_run_late() { Err(cause) } else { Ok(()) })
    }

    /// Whether the node may still run requests of a link that was given up.
    pub fn has_abandoned(&self) -> bool {
        self.abandoned.any()
    }

    /// Returns once the node can run no request of a link that was given up.
    pub async fn kill_abandoned(&self) -> Result<(), Arc<str>> {
        if self.has_abandoned() {
            self.connect_link(Protocol::Resp2, 0, "").await?;
        }
        Ok(())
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
        Control::connect_to_primary(dialer, &primary, handshake, self.timeout()).await
    }

    /// Runs one request on a connection of its own, which a node that is busy with a script takes too.
    pub async fn interrupt(&self, request: &[u8]) -> Result<Reply, LinkError> {
        let (node, cause) = (self.name.clone(), |error: ControlError| error.to_string().into());
        let handshake = Handshake { name: self.connector.name(), ..Handshake::default() };
        let mut control = self.connect(&handshake).await.map_err(|error| self.not_sent(cause(error)))?;
        control.send(request).await.map_err(|error| LinkError::MaybeRan { node, cause: cause(error) })
    }

    /// A connection for clients' commands: to a process that has passed the checks, and on which the abandoned links
    /// are dead. It gives up as soon as the node is known to be down.
    pub(super) async fn connect_link(
        &self,
        protocol: Protocol,
        db: u32,
        name_ending: &str,
    ) -> Result<Connected, Arc<str>> {
        let name = self.connector.name();
        let handshake = Handshake { protocol, db, name: format!("{name}{name_ending}") };
        let (control, Status { generation, incarnation, .. }) =
            self.connect_checked(&handshake, &name).await.map_err(|error| error.to_string())?;
        let (client, stream) = (control.id(), control.into_stream());
        Ok(Connected { id: LinkId { client, incarnation, local: stream.local_addr() }, stream, generation })
    }

    /// The same for work that is not a client's, with the incarnation that it leads to.
    pub async fn connect_admitted(&self) -> Result<(Control, u64), Arc<str>> {
        let handshake = Handshake { name: self.connector.name(), ..Handshake::default() };
        let (control, status) =
            self.connect_checked(&handshake, &handshake.name).await.map_err(|error| error.to_string())?;
        Ok((control, status.incarnation))
    }

    /// With the status under which the connection was made.
    async fn connect_checked(&self, handshake: &Handshake, name: &str) -> Result<(Control, Status), ConnectError> {
        let (mut status, began) = (self.status.subscribe(), Instant::now());
        while let Some(left) = self.timeout().checked_sub(began.elapsed()) {
            let decided = status.wait_for(|status| status.down.is_some() || status.trust == Trust::Admitted);
            let admitted @ Status { generation, incarnation, .. } = match timeout(left, decided).await {
                Ok(Ok(status)) => status.clone(),
                _ => break,
            };
            if let Some(cause) = admitted.down {
                return Err(ConnectError::Down(cause));
            }
            let connected = tokio::select! {
                biased;
                _ = status.wait_for(|status| status.down.is_some() || status.generation != generation) => continue,
                connected = self.connect_to(incarnation, handshake) => connected.inspect_err(|_| self.suspect())?,
            };
            let Some(control) = connected else {
                self.doubt();
                continue;
            };
            if !self.connector.vouches_for(name) {
                return Err(ConnectError::NoLease);
            }
            return Ok((control, admitted));
        }
        Err(self.down().map_or(ConnectError::Unchecked, ConnectError::Down))
    }

    /// `None` if the address leads to another process than `incarnation`.
    async fn connect_to(&self, incarnation: u64, handshake: &Handshake) -> Result<Option<Control>, ConnectError> {
        // If the line does not move, each finds out why for itself.
        let place = timeout(self.timeout(), self.dialing.acquire()).await;
        let mut control = self.connect(handshake).await?;
        drop(place);
        if let Some(unfit) = Unfit::from_hello(&control).filter(|_| !self.is_replica) {
            return Err(ConnectError::Unfit(unfit));
        }
        let process = Incarnation::ask(&mut control).await?;
        if matches!(process, Incarnation::Known(other) if other != incarnation) {
            return Ok(None);
        }
        let killed = self.abandoned.kill(&mut control, process, self.timeout()).await;
        self.set_not_ready(matches!(killed, Err(KillError::Busy)).then_some(NotReady::Busy));
        Ok(killed.map(|()| Some(control))?)
    }
}
