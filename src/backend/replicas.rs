//! A node's replicas: how far behind each is, and which may serve reads.
//!
//! The primary's replication offset is sampled with the time at which it was asked for. A replica that has reached a
//! sample has every write that was acknowledged before that time, whatever the servers' clocks say.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Info, Upstream};
use crate::net::{Endpoint, Host};

/// A read from a replica sees every write that was acknowledged longer ago than this.
pub const MAX_STALENESS: Duration = Duration::from_secs(1);
const MAX_SAMPLES: usize = 1024;
const MAX_REPLICAS: usize = 64;
/// Replicas whose round trip is within twice the quickest one's, and this much, share the reads.
const AS_QUICK: Duration = Duration::from_millis(1);

/// One node's.
#[derive(Default)]
pub struct Replicas {
    state: Mutex<State>,
    /// Each with the time from which it would be too stale.
    readable: ArcSwap<Vec<(Arc<Upstream>, Instant)>>,
    /// There is a new sample.
    pub(super) sampled: Notify,
}

#[derive(Default)]
struct State {
    /// Names the history that the offsets count in.
    replication_id: String,
    /// The oldest is first.
    samples: VecDeque<(Instant, u64)>,
    /// When the node last took over keys.
    cut_over: Option<Instant>,
    replicas: Vec<Replica>,
}

struct Replica {
    upstream: Arc<Upstream>,
    /// As the primary last heard, which it does once a second.
    acknowledged: u64,
    is_online: bool,
    /// From the replica itself, which is asked only if it may be read.
    probe: Option<Probe>,
}

#[derive(Clone, Copy)]
struct Probe {
    offset: u64,
    round_trip: Duration,
}

pub struct ReplicaStatus {
    pub address: String,
    /// It has finished its first synchronisation.
    pub is_online: bool,
    /// The age of the oldest write that it is known to lack.
    pub lag: Duration,
    pub lag_bytes: u64,
    pub serves_reads: bool,
}

impl Replicas {
    /// The replica for a client's next read, if one is in sync. A client keeps to one while nothing changes.
    pub fn for_reads(&self, client: u64) -> Option<Arc<Upstream>> {
        let readable = self.readable.load();
        let (replica, until) = readable.get(client.checked_rem(readable.len() as u64)? as usize)?;
        // A cut-over does not wait for a proxy without a lease, and kills its links on the primaries only.
        (Instant::now() < *until && replica.may_open_links()).then(|| replica.clone())
    }

    pub fn statuses(&self) -> Vec<ReplicaStatus> {
        let (state, readable, now) = (self.state.lock(), self.readable.load(), Instant::now());
        let status = |replica: &Replica| {
            let lacked = state.samples.iter().find(|(_, offset)| *offset > replica.offset());
            ReplicaStatus {
                address: replica.upstream.address().to_string(),
                is_online: replica.is_online,
                lag: lacked.map_or(Duration::ZERO, |(since, _)| now - *since),
                lag_bytes: state.samples.back().map_or(0, |(_, offset)| offset.saturating_sub(replica.offset())),
                serves_reads: readable.iter().any(|(it, until)| Arc::ptr_eq(it, &replica.upstream) && now < *until),
            }
        };
        state.replicas.iter().map(status).collect()
    }

    pub(super) fn upstreams(&self) -> Vec<Arc<Upstream>> {
        self.state.lock().replicas.iter().map(|replica| replica.upstream.clone()).collect()
    }

    /// From now on, no replica is read until it has all that the primary has now.
    pub(super) fn require_catch_up(&self) {
        self.update(|state| state.cut_over = Some(Instant::now()));
    }

    /// For a node whose primary is away, or is another server now.
    pub(super) fn forget(&self) {
        self.update(|state| *state = State { cut_over: state.cut_over, ..State::default() });
        self.sampled.notify_waiters();
    }

    /// Takes in the `INFO replication` that `primary`, which is at `endpoint`, was asked for at `asked`.
    pub(super) fn sample(&self, primary: &Upstream, endpoint: &Endpoint, info: &Info, asked: Instant) {
        self.update(|state| {
            let id = info.get("master_replid").unwrap_or_default();
            if state.replication_id != id {
                *state = State { replication_id: id.into(), cut_over: state.cut_over, ..State::default() };
            }
            let mut known = std::mem::take(&mut state.replicas);
            let is_replica = |name: &str| name.strip_prefix("slave").is_some_and(|it| it.parse::<u32>().is_ok());
            for (_, line) in info.fields().filter(|(name, _)| is_replica(name)).take(MAX_REPLICAS) {
                // A backup tool that asks for the data has no port.
                let (Some(ip), Some(port @ 1..)) = (Info::entry(line, "ip"), Info::entry(line, "port")) else {
                    continue;
                };
                let fresh = primary.replica_at(Endpoint { host: Host::Tcp(ip, port), ..endpoint.clone() });
                let old = known.extract_if(.., |it| it.upstream.address() == fresh.address()).next();
                let (upstream, probe) = old.map_or_else(|| (Arc::new(fresh), None), |it| (it.upstream, it.probe));
                let is_online = Info::entry::<String>(line, "state").as_deref() == Some("online");
                let acknowledged = Info::entry(line, "offset").unwrap_or_default();
                state.replicas.push(Replica { upstream, acknowledged, is_online, probe });
            }
            state.samples.push_back((asked, info.number("master_repl_offset").unwrap_or_default()));
            let slowest = state.replicas.iter().map(Replica::offset).min().unwrap_or(u64::MAX);
            while state.samples.get(1).is_some_and(|(_, offset)| *offset <= slowest) {
                state.samples.pop_front();
            }
            if state.samples.len() > MAX_SAMPLES {
                state.samples.remove(2);
            }
        });
        self.sampled.notify_waiters();
    }

    /// Takes in a replica's own `INFO replication` and how long that took, or `None` if it did not answer.
    pub(super) fn probed(&self, replica: &Arc<Upstream>, answer: Option<(&Info, Duration)>) {
        self.update(|State { replicas, replication_id, .. }| {
            let Some(replica) = replicas.iter_mut().find(|it| Arc::ptr_eq(&it.upstream, replica)) else { return };
            let follows = |info: &Info| {
                info.get("master_link_status") == Some("up") && info.get("master_replid") == Some(replication_id)
            };
            replica.probe = answer.filter(|(info, _)| follows(info)).and_then(|(info, took)| {
                // A slow answer may be the proxy's own doing, so it counts for little.
                let usual = replica.probe.map_or(took, |probe| probe.round_trip);
                let round_trip = took.min(usual + (took.saturating_sub(usual) / 8).min(usual));
                Some(Probe { offset: info.number("slave_repl_offset")?, round_trip })
            });
        });
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let in_sync = Vec::from_iter(state.replicas.iter().filter_map(|replica| {
            let Probe { offset, round_trip } = replica.probe?;
            let (reached, _) = state.samples.iter().rfind(|(_, sampled)| *sampled <= offset)?;
            let is_in_sync = Some(*reached) > state.cut_over && reached.elapsed() < MAX_STALENESS;
            is_in_sync.then(|| (round_trip, (replica.upstream.clone(), *reached + MAX_STALENESS)))
        }));
        let quickest = in_sync.iter().map(|(round_trip, _)| *round_trip).min().unwrap_or_default();
        let quick = in_sync.into_iter().filter(|(round_trip, _)| *round_trip <= 2 * quickest + AS_QUICK);
        self.readable.store(Arc::new(quick.map(|(_, replica)| replica).collect()));
    }
}

impl Replica {
    fn offset(&self) -> u64 {
        self.probe.map_or(self.acknowledged, |probe| probe.offset)
    }
}
