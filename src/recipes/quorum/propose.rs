//! One command on a quorum lock: read it from a majority under a new ballot, and write what follows to a majority.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::voters::{LockName, MIN_VOTERS, Voters, eval, majority, process, within};
use crate::recipes::script::VOTE;
use crate::resp::Frame;

/// How long the rest are waited for when a majority has answered, but not alike.
const STRAGGLERS: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(32);
/// A release is remembered for as long as the lock would have lasted, in case a node missed it, but no longer than this.
const MAX_RELEASE_MS: i64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Proposal {
    pub operation: Operation,
    pub token: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Acquire { ttl_ms: i64 },
    Extend { ttl_ms: i64 },
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The ballot of an acquisition is its fence.
    Done { ballot: i64 },
    /// Another token holds the lock or, unless it was to be acquired, none does.
    Refused,
}

#[derive(Debug, PartialEq, Eq)]
pub enum QuorumError<E> {
    TooFewNodes(usize),
    /// With the failure of one of the nodes, unless time ran out.
    NoMajority {
        may_have_run: bool,
        cause: Option<E>,
    },
}

/// Gives up after `limit`, and at once if too many nodes fail.
pub async fn propose<V: Voters>(
    voters: &V,
    (db, key): (u32, &[u8]),
    proposal: &Proposal,
    limit: Duration,
) -> Result<Decision, QuorumError<V::Error>> {
    let (lock, nodes) = (LockName::new(db, key), voters.topology().nodes().len());
    let members = lock.voters(voters.topology());
    if members.len() < MIN_VOTERS {
        return Err(QuorumError::TooFewNodes(members.len()));
    }
    let mut proposer = Proposer {
        voters,
        proposal,
        lock,
        members,
        majority: majority(nodes),
        ballot: 0,
        insists: false,
        wrote: false,
    };
    let decided = within(voters, limit, proposer.run()).await;
    decided
        .map_or(Err(None), |it| it.map_err(Some))
        .map_err(|cause| QuorumError::NoMajority { may_have_run: proposer.wrote, cause })
}

struct Proposer<'a, V> {
    voters: &'a V,
    proposal: &'a Proposal,
    lock: LockName,
    members: Vec<usize>,
    majority: usize,
    /// The highest that has been used or seen.
    ballot: i64,
    /// Asks for a promise even from a node that takes the lock to be another's, because that is known to be outdated.
    insists: bool,
    /// Some node may have accepted the proposal.
    wrote: bool,
}

#[derive(Debug)]
struct Vote {
    agrees: bool,
    term: i64,
    promise: i64,
    /// Of the last write that the node accepted, like the next two.
    ballot: i64,
    left_ms: i64,
    holder: Vec<u8>,
}

impl<V: Voters> Proposer<'_, V> {
    async fn run(&mut self) -> Result<Decision, V::Error> {
        let mut pause = Duration::ZERO;
        loop {
            if let Some(decision) = self.attempt().await? {
                return Ok(decision);
            }
            // Rivals overtake each other's ballots until one of them waits for longer.
            if !pause.is_zero() {
                self.voters.sleep(pause.mul_f64(fastrand::f64())).await;
            }
            pause = (pause * 2).clamp(Duration::from_millis(1), MAX_PAUSE);
        }
    }

    /// `None` if it is to be tried again.
    async fn attempt(&mut self) -> Result<Option<Decision>, V::Error> {
        let Proposal { operation, token } = self.proposal;
        let ballot = self.voters.now().max(self.ballot.saturating_add(1));
        let is_foreign = |vote: &Vote| !vote.holder.is_empty() && vote.holder != *token;
        let (majority, insists) = (self.majority, std::mem::take(&mut self.insists));

        // One node that names a holder may have missed the release, so the others are given a moment to outvote it.
        let is_clear = |votes: &[Vote]| {
            !latest(votes.iter()).is_some_and(is_foreign)
                || votes.iter().filter(|it| is_foreign(it)).count() >= majority
        };
        let votes = self.poll(ballot, token, &["prepare", if insists { "1" } else { "0" }], is_clear).await?;
        let promises = || votes.iter().filter(|vote| vote.agrees);
        let Some(state) = latest(promises()).filter(|_| promises().count() >= majority) else {
            if latest(votes.iter()).is_some_and(is_foreign) {
                return Ok(Some(self.refusal(ballot)));
            }
            self.insists = votes.iter().any(is_foreign);
            return Ok(None);
        };

        let (holder, ttl_ms) = match *operation {
            _ if is_foreign(state) => return Ok(Some(self.refusal(ballot))),
            Operation::Acquire { ttl_ms } => (&token[..], ttl_ms),
            // A release that only one node has accepted would show at some times and not at others.
            Operation::Release if self.wrote || !state.holder.is_empty() => {
                (&[][..], state.left_ms.min(MAX_RELEASE_MS))
            }
            Operation::Extend { ttl_ms } if !state.holder.is_empty() => (&token[..], ttl_ms),
            Operation::Extend { .. } | Operation::Release => return Ok(Some(Decision::Refused)),
        };
        self.wrote = true;
        let (term, ttl_ms) = (state.term.to_string(), ttl_ms.to_string());
        let votes = self.poll(ballot, holder, &["accept", &term, &ttl_ms], |_| false).await?;
        Ok((votes.iter().filter(|vote| vote.agrees).count() >= majority).then_some(Decision::Done { ballot }))
    }

    /// For a lock that another token holds, as it may at once after this one's release was only partly written.
    fn refusal(&self, ballot: i64) -> Decision {
        if self.wrote && self.proposal.operation == Operation::Release {
            Decision::Done { ballot }
        } else {
            Decision::Refused
        }
    }

    /// Asks every member. Returns a majority of votes, all of one term, as soon as a majority agrees or `is_clear`
    /// accepts them; or none, if a recovery must come first.
    async fn poll(
        &mut self,
        ballot: i64,
        token: &[u8],
        step: &[&str],
        is_clear: impl Fn(&[Vote]) -> bool,
    ) -> Result<Vec<Vote>, V::Error> {
        let (voters, number) = (self.voters, ballot.to_string());
        let ask = |&node: &usize| {
            let asked = process(voters, node);
            let head = [
                voters.topology().layout().digest.as_bytes(),
                asked.as_bytes(),
                &self.lock.0,
                number.as_bytes(),
                token,
            ];
            let reply = voters.call(node, eval(&VOTE, head.into_iter().chain(step.iter().map(|word| word.as_bytes()))));
            // A request that waited for its link may have reached a process with the old one's data, and not all of it.
            async move { Ok(Vote::read(reply.await?.frame()).filter(|_| process(voters, node) == asked)) }
        };
        let mut replies: FuturesUnordered<_> = self.members.iter().map(ask).collect();
        let (mut votes, mut answered, mut failed) = (Vec::<Vote>::new(), 0, 0);
        self.ballot = ballot;
        loop {
            let next = replies.next();
            let next =
                if answered < self.majority { next.await } else { within(voters, STRAGGLERS, next).await.flatten() };
            match next {
                None => break,
                Some(Err(error)) if self.members.len() - failed == self.majority => return Err(error),
                Some(Err(_)) => failed += 1,
                Some(Ok(vote)) => {
                    answered += 1;
                    votes.extend(vote.inspect(|vote| self.ballot = self.ballot.max(vote.promise)));
                    let term = votes.iter().map(|vote| vote.term).max();
                    votes.retain(|vote| Some(vote.term) == term);
                }
            }
            let agreed = votes.iter().filter(|vote| vote.agrees).count();
            if agreed >= self.majority || (votes.len() >= self.majority && is_clear(&votes)) {
                break;
            }
        }
        if votes.len() < answered {
            voters.request_recovery();
        }
        Ok(if votes.len() < self.majority { Vec::new() } else { votes })
    }
}

/// The last write. It reached each node after its holder began to count the time, so the soonest expiry will do.
fn latest<'a>(votes: impl Iterator<Item = &'a Vote>) -> Option<&'a Vote> {
    votes.max_by_key(|vote| (vote.ballot, vote.holder.is_empty(), -vote.left_ms))
}

impl Vote {
    /// `None` from a node that does not vote at present.
    fn read(reply: Frame) -> Option<Self> {
        let mut items = reply.items();
        let mut number = || items.next()?.int();
        let (agrees, term, promise, ballot, left_ms) = (number()? == 1, number()?, number()?, number()?, number()?);
        Some(Self { agrees, term, promise, ballot, left_ms, holder: items.next()?.bytes()?.into() })
    }
}
