//! Deciding which topology a proxy starts with, and refusing one that would not find the nodes' data.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use crate::backend::{
    Control, ControlError, Evidence, Expectation, Handshake, Incarnation, SampledKey, Survey, Unfit, tuning,
};
use crate::net::Dialer;
use crate::net::Moment;
use crate::own_keys;
use crate::ring;
use crate::topology::{Document, Layout, Membership, Node, Record, State, Store, StoreError, Topology, View};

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
        "node {node} holds misplaced keys, which this ring would not find there, such as {key}. If \
         another client sharded them, use its node names and ring settings (for a plain MD5 ring, hash_tag: \"\" and \
         no groups). If one node has all the data, start with that node alone and PROXY ADD the others. Or pass \
         --allow-misplaced to serve without those keys, until PROXY REPAIR has moved them to their owners"
    )]
    Misplaced { node: String, key: SampledKey },
    #[error("node {node} {unfit}")]
    Unfit { node: String, unfit: Unfit },
}

/// A member of the fleet that is not following the record yet. Hand it to [`super::Resizer::start`] without delay.
pub struct Opened {
    pub(super) membership: Arc<Membership>,
    pub(super) topology: Arc<Topology>,
    pub(super) dialer: Dialer,
    pub(super) timeout: Duration,
}

impl Opened {
    pub fn topology(&self) -> Arc<Topology> {
        self.topology.clone()
    }

    pub fn membership(&self) -> Arc<Membership> {
        self.membership.clone()
    }

    pub fn views(&self) -> watch::Receiver<Arc<View>> {
        self.membership.state().subscribe()
    }

    /// The first arguments for [`super::data_path::DataPath::set_link_name`].
    pub fn link_name(&self) -> (String, Option<Moment>) {
        let lease = self.membership.lease();
        (self.membership.link_name(lease.id), lease.valid_until)
    }
}

/// Why a node would not be served.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot be reached: {0}")]
    Unreachable(ControlError),
    #[error(transparent)]
    Unfit(Unfit),
}

/// What [`check`] found.
pub struct Checkup {
    pub topology: Topology,
    /// Whether the topology is the configured one, because the store has none.
    pub is_first_start: bool,
    /// For each of the topology's nodes, a few words on it, or what is wrong with it.
    pub nodes: Vec<Result<String, NodeError>>,
    /// How the configuration differs from the stored topology.
    pub difference: Option<String>,
    /// About the nodes, but no obstacle to serving them.
    pub warnings: Vec<String>,
}

/// Loads the stored topology, or stores the configured one, and joins the fleet.
///
/// It refuses only what no node could mend by coming back. Each node's monitor then makes the same checks, and keeps
/// a node that fails them down.
pub async fn open(startup: Startup) -> Result<Opened, StartupError> {
    let state = loop {
        let stored = State::load(startup.store.clone()).await?;
        let checkup = examine(&startup, stored.as_ref()).await?;
        checkup.difference.iter().for_each(|difference| tracing::warn!("{difference}"));
        checkup.refusal().map_or(Ok(()), Err)?;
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
    let membership = Arc::new(Membership::join(state).await?);
    let topology = Arc::new(membership.state().view().record.topology.build()?);
    Ok(Opened { membership, topology, dialer: startup.dialer, timeout: startup.timeout })
}

/// Makes the checks of a start, and writes nothing.
pub async fn check(startup: Startup) -> Result<Checkup, StartupError> {
    examine(&startup, State::load(startup.store.clone()).await?.as_ref()).await
}

impl Checkup {
    /// A topology with the wrong kind of server is not stored, and one with no other kind is not served.
    fn refusal(&self) -> Option<StartupError> {
        let wrong = self.topology.nodes().iter().zip(&self.nodes).filter_map(|(node, verdict)| match verdict {
            Err(NodeError::Unfit(unfit @ (Unfit::Cluster | Unfit::Twin(_)))) => {
                Some(StartupError::Unfit { node: node.name.clone(), unfit: unfit.clone() })
            }
            _ => None,
        });
        let wrong: Vec<_> = wrong.collect();
        let refuses = self.is_first_start || wrong.len() == self.nodes.len();
        wrong.into_iter().next().filter(|_| refuses)
    }
}

async fn examine(startup: &Startup, stored: Option<&State>) -> Result<Checkup, StartupError> {
    let configured = Topology::new(1, startup.nodes.clone(), startup.ring.clone()).map(|it| it.layout().clone());
    let (mut record, difference) = match stored.map(|state| Record::clone(&state.view().record)) {
        Some(record) => {
            let difference = configured.ok().and_then(|it| difference(&record.topology, &it, &*startup.store));
            (record, difference)
        }
        None => (Record::new(configured?), None),
    };
    let probes = loop {
        let probes = join_all(record.topology.nodes.iter().map(|node| Probe::take(startup, node))).await;
        // Another proxy may have begun or committed a change since the record was read.
        let Some(state) = stored else { break probes };
        let earlier = std::mem::replace(&mut record, Record::clone(&state.refresh().await?.record));
        if earlier.topology == record.topology {
            break probes;
        }
    };
    let nodes = record.topology.nodes.clone();
    let found = || nodes.iter().zip(&probes).filter_map(|(node, probe)| Some((&node.name, probe.as_ref().ok()?)));

    let rings = found().filter_map(|(node, probe)| Some((node, probe.evidence.last_ring.as_ref()?)));
    if let Some((node, last)) = rings.max_by_key(|(_, last)| last.epoch) {
        if stored.is_none() {
            record.topology.epoch = last.epoch;
        }
        if last.contradicts(&record.topology) {
            let nodes = Vec::from_iter(last.weights.iter().map(|(name, weight)| format!("{name} (weight {weight})")));
            let (location, node) = (startup.store.to_string(), node.clone());
            return Err(StartupError::LostState { location, node, epoch: last.epoch, nodes: nodes.join(", ") });
        }
    }
    let expected = Expectation::new(&record, startup.allow_misplaced)?;
    // Nothing shows yet that this is the ring that placed the keys, so a single stray counts against it.
    if stored.is_none()
        && !startup.allow_misplaced
        && let Some((node, strays)) = found().find_map(|(node, it)| Some((node, it.evidence.strays(node, &expected)?)))
    {
        return Err(StartupError::Misplaced { node: node.clone(), key: strays.example });
    }

    let processes = Vec::from_iter(found().map(|(node, probe)| (node.clone(), probe.process)));
    let mut warnings = tuning::differences(found().map(|(node, probe)| (node.as_str(), &probe.survey.settings)));
    let verdict = |(Node { name, .. }, probe): (&Node, Result<Probe, ControlError>)| {
        let Probe { evidence, survey, process, version } = probe.map_err(NodeError::Unreachable)?;
        let remarks = evidence.judge(name, &expected).map_err(NodeError::Unfit)?;
        let mut earlier = processes.iter().take_while(|(other, _)| other != name);
        if let Some((twin, _)) = earlier.find(|(_, it)| *it == process && matches!(it, Incarnation::Known(_))) {
            return Err(NodeError::Unfit(Unfit::Twin(twin.clone())));
        }
        warnings.extend(remarks.iter().map(|warning| format!("node {name} {warning}")));
        Ok(survey.keys.map_or(version.clone(), |keys| format!("{version}, {keys} keys")))
    };
    let verdicts = record.topology.nodes.iter().zip(probes).map(verdict).collect();
    let topology = record.topology.build()?;
    Ok(Checkup { topology, is_first_start: stored.is_none(), nodes: verdicts, difference, warnings })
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
    evidence: Evidence,
    survey: Survey,
    process: Incarnation,
    /// Such as `redis 7.0.15`.
    version: String,
}

impl Probe {
    async fn take(startup: &Startup, node: &Node) -> Result<Self, ControlError> {
        let handshake = Handshake { name: "ringway-check".into(), ..Handshake::default() };
        let timeout = startup.timeout.min(PROBE_TIMEOUT);
        let mut control = Control::connect(&startup.dialer, &node.address, &handshake, timeout).await?;
        let hello = control.call(["HELLO"]).await?;
        let field = |name| hello.frame().field(name).and_then(|value| value.text()).unwrap_or_default();
        let version = format!("{} {}", field("server"), field("version"));
        let process = Incarnation::ask(&mut control).await?;
        let survey = Survey::take(&mut control).await?;
        Ok(Self { evidence: Evidence::gather(&mut control).await?, survey, process, version })
    }
}
