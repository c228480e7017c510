//! Finishing or dropping a transaction that its owner could not. Any proxy may do it, the owner included.
//!
//! An attempt is itself a transaction, on the right to the record. Its marks are in force only when every other proxy
//! has let go of that right or been cut off from the nodes, and this proxy's own broken links are dead. So what it then
//! reads cannot change under it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use super::cases::Verdict;
use super::claim::Claim;
use super::cluster::Cluster;
use super::marks::Marks;
use super::part::{Part, Wire, accepted};
use super::record::{self, Header, NOTE, PART, PROGRAM, Record};
use super::target::{NodeId, Target};
use super::transaction::Transaction;
use crate::error::{Error, LinkError, Result};
use crate::resp::requests::PING;

/// What a program that was cut short needs to go on.
pub struct Resumption<'a> {
    pub program: &'a [u8],
    /// Where the last step that was applied left it.
    pub progress: u64,
    /// By their names. Those of a step that was never applied may be among them.
    pub notes: BTreeMap<&'a str, &'a [u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settled {
    /// What was missing of it has been applied.
    Finished,
    Dropped,
    /// There was nothing left to do.
    Gone,
    /// Another attempt is needed. With the node that it waits for and why, if that is news.
    NotYet(Option<(Arc<str>, Arc<str>)>),
}

/// A node that keeps an attempt from its end, and how.
type Obstacle = (NodeId, Error);

/// Makes one attempt to settle a case.
pub async fn recover<C: Cluster>(
    cluster: &C,
    marks: &Marks,
    id: u64,
    resume: impl AsyncFnOnce(&Transaction<C>, Resumption) -> Result<()>,
) -> Settled {
    let Some((nodes, verdict)) = marks.lock().cases.get(&id).map(|case| (case.nodes.clone(), case.verdict)) else {
        return Settled::Gone;
    };
    // A node that has left the ring has lost its share with its data.
    let nodes = Vec::from_iter(nodes.into_iter().filter(|&node| cluster.name(node).is_some()));
    let (mut reachable, mut away) = (Vec::new(), None);
    for (&node, reached) in nodes.iter().zip(join_all(nodes.iter().map(|&node| reach(cluster, marks, node))).await) {
        match reached {
            Ok(()) => reachable.push(node),
            Err(error) => away = away.or(Some((node, error))),
        }
    }
    let attempt = Attempt { cluster, marks, id, reachable: &reachable, away, verdict };
    let outcome = attempt.run(resume).await;
    let table = &mut *marks.lock();
    match outcome {
        Ok(settled) => {
            table.cases.remove(&id).into_iter().for_each(|case| table.remove(case.entry));
            settled
        }
        Err((node, error)) => {
            let (name, cause) = (cluster.name(node).unwrap_or_default(), Arc::<str>::from(error.to_string()));
            Settled::NotYet(table.set_doubt(id, name.clone(), cause.clone()).then_some((name, cause)))
        }
    }
}

async fn reach(cluster: &impl Cluster, marks: &Marks, node: NodeId) -> Result<()> {
    cluster.check_up(node)?;
    marks
        .joined(node)
        .await
        .map_err(|cause| LinkError::NotSent { node: cluster.name(node).unwrap_or_default(), cause })?;
    accepted(cluster.send(node, 0, &Wire { requests: PING.to_vec(), skip: 0 }).await)?;
    cluster.drain(node).await
}

struct Attempt<'a, C> {
    cluster: &'a C,
    marks: &'a Marks,
    id: u64,
    reachable: &'a [NodeId],
    away: Option<Obstacle>,
    verdict: Option<Verdict>,
}

impl<C: Cluster> Attempt<'_, C> {
    async fn run(
        self,
        resume: impl AsyncFnOnce(&Transaction<C>, Resumption) -> Result<()>,
    ) -> Result<Settled, Obstacle> {
        let claim =
            Claim::new(self.marks, 0, self.reachable.iter().map(|&node| Target::record(node, self.id)).collect());
        let blame = |error: Error| (self.culprit(&error), error);
        let mut transaction = Transaction::begin(self.cluster, &claim, Vec::new()).await.map_err(blame)?;
        claim.acquire(|_| Some(Vec::new())).await.map_err(blame)?;
        transaction.seal().await.map_err(blame)?;
        let mut records = Vec::new();
        for &node in self.reachable {
            records.push((node, self.read(&transaction, node).await.map_err(blame)?));
        }
        let headers = || records.iter().filter_map(|(_, record)| record.header.as_ref());
        let latest = headers().max_by_key(|header| header.step).cloned().unwrap_or_default();
        let (step, progress) = (latest.step, latest.progress);
        let fields = records.iter().flat_map(|(node, record)| {
            record
                .others
                .iter()
                .filter(|(name, _)| *name != PART)
                .map(|(name, value)| (*node, record::field(self.id, name), value.clone()))
        });
        let targets = headers().flat_map(|header| header.targets.clone()).collect();
        transaction.take_over(self.id, Header { targets, ..latest }, fields.collect());

        let current =
            || records.iter().filter(|(_, record)| record.header.as_ref().is_some_and(|header| header.step == step));
        // Records are deleted only when all parts are applied or none ever will be.
        let is_whole = headers().count() == records.len();
        let is_applied = current().any(|(_, record)| record.is_applied()) || self.verdict == Some(Verdict::Commit);
        let is_resumed = progress.is_some() && is_whole && step > 0 && (is_applied || step > 1);
        if self.verdict == Some(Verdict::Abort) {
            self.forget(&transaction).await?;
            return Ok(Settled::Dropped);
        }
        let mut settled = Settled::Gone;
        if is_applied {
            let mut obstacle = None;
            for (node, part) in current().filter_map(|(node, record)| Some((*node, record.others.get(PART)?))) {
                let part = Part::decode(node, part).ok_or((node, Error::OddReply("HGET")))?;
                claim.check_fresh().map_err(|error| (node, error))?;
                match transaction.send_part(&part, Some(&transaction.done()), true).await {
                    Ok(_) => settled = Settled::Finished,
                    Err(error) => obstacle = obstacle.or(Some((node, error))),
                }
            }
            obstacle.map_or(Ok(()), Err)?;
        } else if !is_resumed && step > 0 && (!is_whole || self.away.is_none()) {
            self.forget(&transaction).await?;
            settled = Settled::Dropped;
        }
        if let Some(away) = self.away.clone() {
            let is_decided = is_applied || !is_whole;
            let table = &mut *self.marks.lock();
            if let Some(case) =
                table.cases.get_mut(&self.id).filter(|_| is_decided && (!is_resumed || self.verdict.is_some()))
            {
                case.is_resolved = self.verdict.is_some();
                let entry = case.entry;
                table.release(entry, |node| self.reachable.contains(&node));
            }
            return Err(away);
        }
        if let Some([before, after]) = progress.filter(|_| is_resumed && self.verdict.is_none()) {
            let all = || records.iter().flat_map(|(_, record)| &record.others);
            let program = all().find(|(name, _)| *name == PROGRAM).map_or(&[][..], |(_, program)| program);
            let notes = all().filter_map(|(name, note)| Some((name.strip_prefix(NOTE)?, note.as_slice()))).collect();
            let resumed =
                resume(&transaction, Resumption { program, progress: if is_applied { after } else { before }, notes })
                    .await;
            if transaction.has_failed() || resumed.is_err() {
                return Err(blame(resumed.err().unwrap_or(Error::MustLetGo)));
            }
            settled = Settled::Finished;
        }
        if settled != Settled::Dropped && step > 0 {
            self.forget(&transaction).await?;
        }
        Ok(settled)
    }

    async fn read(&self, transaction: &Transaction<'_, C>, node: NodeId) -> Result<Record> {
        let names = accepted(transaction.read(node, 0, record::command(b"HKEYS", [])).await)?;
        let is_its = |name: &&[u8]| record::parse_field(name).is_some_and(|(id, _)| id == self.id);
        let names = Vec::from_iter(names.frame().items().filter_map(|name| name.bytes()).filter(is_its));
        let mut record = Record::default();
        if !names.is_empty() {
            let values = accepted(transaction.read(node, 0, record::command(b"HMGET", names.iter().copied())).await)?;
            for (name, value) in names.iter().zip(values.frame().items()) {
                match record::parse_field(name).zip(value.bytes()) {
                    Some(((_, ""), value)) => record.header = Header::decode(value),
                    Some(((_, suffix), value)) => drop(record.others.insert(suffix.into(), value.into())),
                    None => {}
                }
            }
        }
        Ok(record)
    }

    async fn forget(&self, transaction: &Transaction<'_, C>) -> Result<(), Obstacle> {
        for &node in self.reachable {
            accepted(transaction.read(node, 0, transaction.forget(node)).await).map_err(|error| (node, error))?;
        }
        Ok(())
    }

    /// The node that an error names, or else any of the transaction's.
    fn culprit(&self, error: &Error) -> NodeId {
        match (error, &self.away) {
            (
                Error::Link(
                    LinkError::NotSent { node, .. }
                    | LinkError::NotReady { node, .. }
                    | LinkError::MaybeRan { node, .. },
                )
                | Error::InDoubt { node },
                _,
            ) => NodeId::named(node),
            (_, Some((node, _))) => *node,
            _ => self.reachable.first().copied().unwrap_or(NodeId(0)),
        }
    }
}
