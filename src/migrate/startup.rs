//! Deciding which topology a proxy starts with, and refusing one that would not find the nodes' data.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::fencing;
use super::marker::Marker;
use super::membership::Seat;
use super::sweep::{PAGE, Sweep};
use super::vitals::Vitals;
use super::wire::{Dial, Fault, Wire, quote};
use crate::net::Dialer;
use crate::net::Moment;
use crate::own_keys;
use crate::ring;
use crate::topology::{Document, Layout, Node, Peer, Record, State, Store, StoreError, Topology};

/// A node that hangs must not keep the others from being served for long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Startup {
    pub store: Arc<dyn Store>,
    /// With `ring`, the configured topology. It counts only while the store has none.
    pub nodes: Vec<Node>,
    pub ring: ring::Settings,
    pub allow_misplaced: bool,
    pub dialer: Dialer,
    /// For a node's reply.
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum StartupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Ring(#[from] ring::Error),
    #[error(
        "the state in {location} is lost or out of date: node {node} was last part of epoch {epoch}, with the nodes \
         {nodes}, and serving by another ring would miss keys. Restore that state; or remove the old one and list \
         those nodes in the configuration, with the ring settings that `GET {key}` shows on the node. If the node \
         belongs to a new fleet now, `DEL {key}` there",
        key = own_keys::TOPOLOGY
    )]
    LostState { location: String, node: String, epoch: u64, nodes: String },
    #[error(
        "node {node} holds misplaced keys, which this ring would not find there, such as {key} in database {db}. If \
         another client sharded them, use its node names and ring settings (for a plain MD5 ring, hash_tag: \"\" and \
         no groups). If one node has all the data, start with that node alone and PROXY ADD the others. To serve \
         without those keys, pass --allow-misplaced"
    )]
    Misplaced { node: String, db: u32, key: String },
}

/// A member of the fleet that is not following the record yet. Hand it to [`super::Resizer::start`] without delay.
pub struct Opened {
    pub(super) state: State,
    pub(super) topology: Arc<Topology>,
    pub(super) seat: Seat,
    pub(super) dialer: Dialer,
    pub(super) timeout: Duration,
}

impl Opened {
    pub fn topology(&self) -> Arc<Topology> {
        self.topology.clone()
    }

    /// The first arguments for [`super::DataPath::set_link_name`].
    pub fn link_name(&self) -> (String, Option<Moment>) {
        (fencing::link_name(self.state.store().identity(), self.seat.lease), self.seat.valid_until)
    }
}

/// What [`check`] found.
pub struct Checkup {
    pub topology: Topology,
    /// For each of the topology's nodes, a few words on it, or what is wrong with it.
    pub nodes: Vec<Result<String, String>>,
    /// Worth knowing, but no obstacle to a start.
    pub warnings: Vec<String>,
}

/// Loads the stored topology, or stores the configured one, and joins the fleet. Nodes that are down are not checked.
pub async fn open(startup: Startup) -> Result<Opened, StartupError> {
    let state = loop {
        let stored = State::load(startup.store.clone()).await?;
        let checkup = examine(&startup, stored.as_ref(), stored.is_none()).await?;
        checkup.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if let Some(state) = stored {
            break state;
        }
        // If another proxy is first, its topology is the one to check.
        let first = Record::new(checkup.topology.layout().clone()).encode();
        if startup.store.swap(Document::Record, 0, first, None).await?
            && let Some(state) = State::load(startup.store.clone()).await?
        {
            break state;
        }
    };
    let seat = Seat::take(&state, &Peer::default()).await?;
    let topology = Arc::new(state.view().record.topology.build()?);
    Ok(Opened { state, topology, seat, dialer: startup.dialer, timeout: startup.timeout })
}

/// Makes the checks of a first start, and writes nothing.
pub async fn check(startup: Startup) -> Result<Checkup, StartupError> {
    let stored = State::load(startup.store.clone()).await?;
    // While a change runs, keys lie on two nodes by design.
    let settled = stored.as_ref().is_none_or(|state| state.view().record.change.is_none());
    examine(&startup, stored.as_ref(), settled).await
}

async fn examine(startup: &Startup, stored: Option<&State>, sample: bool) -> Result<Checkup, StartupError> {
    let configured = |epoch| Topology::new(epoch, startup.nodes.clone(), startup.ring.clone());
    let mut topology = stored.map_or_else(|| configured(1), |state| state.view().record.topology.build())?;
    let mut warnings = Vec::new();
    if let (Some(_), Ok(configured)) = (stored, configured(topology.epoch())) {
        warnings.extend(difference(topology.layout(), configured.layout(), &*startup.store));
    }

    let timeout = startup.timeout.min(PROBE_TIMEOUT);
    let dial = Dial { dialer: startup.dialer.clone(), timeout, link_name: "ringway-check".into(), lease: None };
    let probes = join_all(topology.nodes().iter().map(|node| Probe::take(&dial, &topology, node, sample))).await;
    let found = || topology.nodes().iter().zip(&probes).filter_map(|(node, probe)| Some((node, probe.as_ref().ok()?)));

    let newest = found().filter_map(|(node, probe)| Some((node, probe.marker.as_ref()?))).max_by_key(|it| it.1.epoch);
    let mut epoch = topology.epoch();
    if let Some((node, marker)) = newest {
        // Another proxy may have committed a change since the record was read.
        let known = match stored {
            Some(state) => state.refresh().await?.record.topology.clone(),
            None => Layout { epoch: marker.epoch, ..topology.layout().clone() },
        };
        if marker.epoch > known.epoch || (marker.epoch == known.epoch && marker.digest != known.digest) {
            let nodes = Vec::from_iter(marker.weights.iter().map(|(name, weight)| format!("{name} (weight {weight})")));
            let (location, node) = (startup.store.to_string(), node.name.clone());
            return Err(StartupError::LostState { location, node, epoch: marker.epoch, nodes: nodes.join(", ") });
        }
        epoch = known.epoch;
    }
    if let Some((node, (db, key))) = found().find_map(|(node, probe)| Some((node, probe.misplaced.as_ref()?))) {
        let (node, db, key) = (node.name.clone(), *db, quote(key));
        if !startup.allow_misplaced {
            return Err(StartupError::Misplaced { node, db, key });
        }
        warnings
            .push(format!("node {node} holds misplaced keys, which are not served, such as {key} in database {db}"));
    }

    let verdict = |(node, probe): (&Node, &Result<Probe, Fault>)| {
        let Probe { vitals, .. } = probe.as_ref().map_err(Fault::to_string)?;
        let (name, run_id) = (&node.name, &vitals.history.run_id);
        let twin = found().find(|(other, it)| other.name != *name && it.vitals.history.run_id == *run_id);
        match twin {
            Some((twin, _)) if !run_id.is_empty() => Err(format!("node {name} is the same server as {}", twin.name)),
            _ if vitals.is_cluster => Err(format!("node {name} is in cluster mode; a node is a standalone server")),
            _ if !vitals.is_primary => Err(format!("node {name} is a replica; a node must be a primary")),
            _ => Ok(format!("{}, {} keys", vitals.version, vitals.databases.values().sum::<u64>())),
        }
    };
    let nodes = topology.nodes().iter().zip(&probes).map(verdict).collect();
    if stored.is_none() && epoch != topology.epoch() {
        topology = configured(epoch)?;
    }
    Ok(Checkup { topology, nodes, warnings })
}

fn difference(stored: &Layout, configured: &Layout, store: &dyn Store) -> Option<String> {
    let what = match (stored.nodes != configured.nodes, stored.ring != configured.ring) {
        (false, false) => return None,
        (true, false) => "nodes",
        (false, true) => "ring settings",
        (true, true) => "nodes and ring settings",
    };
    let names = Vec::from_iter(stored.nodes.iter().map(|node| node.name.as_str())).join(", ");
    Some(format!(
        "the configured {what} differ from the state in {store}, which wins: epoch {}, with the nodes {names}",
        stored.epoch
    ))
}

struct Probe {
    vitals: Vitals,
    marker: Option<Marker>,
    misplaced: Option<(u32, Vec<u8>)>,
}

impl Probe {
    async fn take(dial: &Dial, topology: &Topology, node: &Node, sample: bool) -> Result<Self, Fault> {
        let mut wire = dial.open(node).await?;
        let vitals = Vitals::read(&mut wire).await?;
        // A node may forbid these and still serve clients well. It is a change that needs them, and checks for them.
        let marker = unless_forbidden(Marker::read(&mut wire).await)?;
        let sample = sample && topology.nodes().len() > 1;
        let misplaced = if sample { unless_forbidden(misplaced(&mut wire, topology, &vitals).await)? } else { None };
        Ok(Self { vitals, marker, misplaced })
    }
}

fn unless_forbidden<T>(found: Result<Option<T>, Fault>) -> Result<Option<T>, Fault> {
    if let Err(Fault::Fatal(_)) = found { Ok(None) } else { found }
}

/// A wrong ring misplaces a good part of the keys, so a page of each database is sample enough.
async fn misplaced(wire: &mut Wire, topology: &Topology, vitals: &Vitals) -> Result<Option<(u32, Vec<u8>)>, Fault> {
    for &db in vitals.databases.keys() {
        let keys = Sweep::over([db].into_iter()).next(wire, PAGE).await?.into_iter().flat_map(|page| page.keys);
        let mut foreign = keys.filter(|key| !own_keys::contains(key) && topology.owner(db, key).name != wire.name());
        if let Some(key) = foreign.next() {
            return Ok(Some((db, key)));
        }
    }
    Ok(None)
}
