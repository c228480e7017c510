//! Beginning a new term, in which every node that answers votes again.
//!
//! A lock that is held is on a majority of its voters. So as long as fewer nodes than that are *lost* (silent, gone from
//! the ring, or no longer the process that voted), the others know of it. They are sealed before they are read, so
//! nothing more is decided in the old term. Any proxy may start this again at any point.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::voters::{LockName, Voters, eval, majority, process, within};
use crate::own_keys;
use crate::recipes::script::RECOVER;
use crate::resp::{Frame, Reply, write};

const LOCKS_PER_WRITE: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// No node has ever kept a quorum lock, and none is wanted.
    Unused,
    /// All that answer were voting already.
    Needless {
        silent: usize,
    },
    Done {
        silent: usize,
        locks: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecoveryError {
    #[error("too few nodes answer that remember the locks")]
    TooManyLost,
    #[error("a node failed, or another proxy came between")]
    Interrupted,
}

/// What a node says of its term.
struct Standing {
    node: usize,
    /// Above `term` while a recovery is under way. Zero for none, like `term`.
    sealed: i64,
    term: i64,
    ring: Vec<u8>,
    /// The nodes of that ring.
    members: Vec<String>,
    remembers: bool,
}

struct Lock {
    ballot: i64,
    left_ms: i64,
    holder: Vec<u8>,
}

/// A node that takes longer than `patience` to answer counts as silent.
pub async fn recover(voters: &impl Voters, is_wanted: bool, patience: Duration) -> Result<Recovery, RecoveryError> {
    let topology = voters.topology();
    let asked = join_all((0..topology.nodes().len()).map(|node| within(voters, patience, Standing::ask(voters, node))));
    let standings: Vec<_> = asked.await.into_iter().flatten().flatten().collect();
    let (ring, silent) = (topology.layout().digest.as_bytes(), topology.nodes().len() - standings.len());
    let newest = standings.iter().map(|it| it.sealed).max().unwrap_or_default();
    if newest == 0 && !is_wanted {
        return Ok(Recovery::Unused);
    }
    if newest > 0 && standings.iter().all(|it| it.term == newest && it.ring == ring && it.remembers) {
        return Ok(Recovery::Needless { silent });
    }
    let names = Vec::from_iter(topology.nodes().iter().map(|node| node.name.clone()));
    if silent > 0 && !is_enough(&standings, &names) {
        return Err(RecoveryError::TooManyLost);
    }

    let term = NewTerm { voters, number: voters.now().max(newest.saturating_add(1)).to_string(), patience };
    let seal = async |it: &Standing| {
        term.step(it.node, "seal", &[it.sealed.to_string().as_bytes(), it.term.to_string().as_bytes()]).await
    };
    try_join_all(standings.iter().map(seal)).await?;
    let (mut locks, mut floor) = (BTreeMap::<LockName, Lock>::new(), 0);
    for (found, promised) in try_join_all(standings.iter().map(|it| term.read(it.node))).await? {
        floor = floor.max(promised);
        for (name, lock) in found {
            if locks.get(&name).is_none_or(|known| known.rank() < lock.rank()) {
                locks.insert(name, lock);
            }
        }
    }
    let mut shares = vec![Vec::new(); names.len()];
    for (name, lock) in locks.iter().filter(|(_, lock)| lock.ballot > 0) {
        name.voters(topology).into_iter().for_each(|node| shares[node].push((name, lock)));
    }
    // Every node has its locks before any votes, so a recovery that breaks off leaves none of them on too few.
    try_join_all(standings.iter().map(|it| term.write(it.node, &shares[it.node]))).await?;
    let (members, floor) = (serde_json::Value::from(names).to_string(), floor.to_string());
    let begin = async |it: &Standing| {
        let process = process(voters, it.node);
        term.step(it.node, "begin", &[ring, process.as_bytes(), members.as_bytes(), floor.as_bytes()]).await
    };
    try_join_all(standings.iter().map(begin)).await?;
    Ok(Recovery::Done {
        silent,
        locks: locks.values().filter(|lock| lock.left_ms > 0 && !lock.holder.is_empty()).count(),
    })
}

/// Whether the nodes that answer know of every lock that can still be known of.
fn is_enough(standings: &[Standing], names: &[String]) -> bool {
    let rings: BTreeSet<_> = standings.iter().filter(|it| it.term > 0).map(|it| &it.members[..]).collect();
    let can_spare_the_silent = |members: &[String]| {
        let answering = || standings.iter().filter(|it| members.contains(&names[it.node]));
        let lost = members.len().saturating_sub(answering().filter(|it| it.remembers).count());
        // Once a majority has forgotten, as in a new fleet or after a flush, there is no promise left to keep.
        lost < majority(members.len()) || answering().filter(|it| !it.remembers).count() >= majority(members.len())
    };
    if rings.is_empty() { can_spare_the_silent(names) } else { rings.into_iter().all(can_spare_the_silent) }
}

impl Standing {
    async fn ask(voters: &impl Voters, node: usize) -> Option<Self> {
        let mut request = Vec::new();
        write::request(&mut request, ["HMGET", own_keys::QUORUM, "sealed", "term", "ring", "members", "process"]);
        let reply = voters.call(node, request).await.ok()?;
        let number = |index| reply.frame().item(index).and_then(|it| it.int()).unwrap_or_default();
        let bytes = |index| reply.frame().item(index).and_then(|it| it.bytes()).unwrap_or_default();
        let (members, remembers) = (serde_json::from_slice(bytes(3)), bytes(4) == process(voters, node).as_bytes());
        Some(Self {
            node,
            sealed: number(0),
            term: number(1),
            ring: bytes(2).into(),
            members: members.unwrap_or_default(),
            remembers,
        })
    }
}

impl Lock {
    fn read(entry: Frame) -> Option<(LockName, Self)> {
        let (name, holder) = (entry.item(0)?.bytes()?, entry.item(3)?.bytes()?);
        Some((
            LockName(name.into()),
            Self { ballot: entry.item(1)?.int()?, left_ms: entry.item(2)?.int()?, holder: holder.into() },
        ))
    }

    /// As among votes: the last write, by its soonest expiry.
    fn rank(&self) -> (i64, bool, i64) {
        (self.ballot, self.holder.is_empty(), -self.left_ms)
    }
}

struct NewTerm<'a, V> {
    voters: &'a V,
    number: String,
    patience: Duration,
}

impl<V: Voters> NewTerm<'_, V> {
    async fn step(&self, node: usize, step: &str, arguments: &[&[u8]]) -> Result<Reply, RecoveryError> {
        let request =
            eval(&RECOVER, [self.number.as_bytes(), step.as_bytes()].into_iter().chain(arguments.iter().copied()));
        let reply = within(self.voters, self.patience, self.voters.call(node, request)).await;
        reply.and_then(Result::ok).filter(|reply| !reply.frame().is_null()).ok_or(RecoveryError::Interrupted)
    }

    /// A node's locks, and the highest promise that it has made.
    async fn read(&self, node: usize) -> Result<(Vec<(LockName, Lock)>, i64), RecoveryError> {
        let (mut locks, mut floor, mut cursor) = (Vec::new(), 0, b"0".to_vec());
        loop {
            let page = self.step(node, "read", &[&cursor]).await?;
            let part = |index| page.frame().item(index).ok_or(RecoveryError::Interrupted);
            cursor = part(0)?.bytes().ok_or(RecoveryError::Interrupted)?.into();
            floor = floor.max(part(1)?.int().unwrap_or_default());
            locks.extend(part(2)?.items().filter_map(Lock::read));
            if cursor == b"0" {
                return Ok((locks, floor));
            }
        }
    }

    async fn write(&self, node: usize, locks: &[(&LockName, &Lock)]) -> Result<(), RecoveryError> {
        for batch in locks.chunks(LOCKS_PER_WRITE) {
            let numbers = Vec::from_iter(batch.iter().map(|(_, it)| (it.ballot.to_string(), it.left_ms.to_string())));
            let mut arguments = Vec::new();
            for ((name, lock), (ballot, left_ms)) in batch.iter().zip(&numbers) {
                arguments.extend([&name.0[..], ballot.as_bytes(), left_ms.as_bytes(), &lock.holder]);
            }
            self.step(node, "write", &arguments).await?;
        }
        Ok(())
    }
}
