//! EXEC. Each node gets its share of the queue as one transaction, in one piece, and the replies are merged.

use futures_util::future::join_all;

use super::nodes::Nodes;
use super::round::{Round, all_succeeded, answers};
use super::waiter::{Answer, Finish, exchange};
use super::watch::WatchLink;
use super::work::Work;
use crate::error::{Error, Limit, Result};
use crate::plan::{Part, Plan};
use crate::resp::requests::{EXEC, MULTI};
use crate::resp::{Frame, Reply, Value};
use crate::session::Watched;

/// Where one queued command's reply comes from.
enum Piece {
    Ready(Result),
    /// The next reply of this share.
    Next(usize),
    Merged(Vec<usize>, Finish),
    /// The proxy answers it itself, once the nodes have committed.
    Afterwards(Plan),
}

/// A transaction cut up by node. Each share's `skip` counts its MULTI and its commands.
#[derive(Default)]
pub struct Cut {
    shares: Vec<Part>,
    pieces: Vec<Piece>,
}

/// A queued command's reply, or the plan that is still to be carried out for it.
pub type Outstanding = Result<Value, Plan>;

impl Cut {
    pub fn add(&mut self, work: Result<Work>, request: &[u8]) {
        let piece = match work {
            Ok(Work::Done(value)) => Piece::Ready(Ok(value)),
            Ok(Work::Forward(node)) => Piece::Next(self.append(node, request)),
            Ok(Work::Round(Round { parts, finish })) => {
                Piece::Merged(parts.iter().map(|part| self.append(part.node, &part.requests)).collect(), finish)
            }
            Ok(Work::Steps(_) | Work::Block(_)) => Piece::Ready(Err(crate::error::Usage::NotInMulti.into())),
            Err(error) => Piece::Ready(Err(error)),
        };
        self.pieces.push(piece);
    }

    pub fn add_afterwards(&mut self, plan: Plan) {
        self.pieces.push(Piece::Afterwards(plan));
    }

    pub fn has_afterwards(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Afterwards(_)))
    }

    /// Scripts grow by their bodies, and a node hangs up on a transaction that is too large for it.
    pub fn check_size(&self, queued: usize, max_request: usize, max_transaction: usize) -> Result<()> {
        let sizes = || self.shares.iter().map(|share| share.requests.len() + EXEC.len());
        let limit = if sizes().any(|size| size.max(queued) >= max_request) {
            Limit::NodeRequest
        } else if sizes().sum::<usize>() > max_transaction.saturating_add(queued) {
            Limit::TransactionWithScripts
        } else {
            return Ok(());
        };
        Err(Error::Aborted(Box::new(limit.into())))
    }

    /// For a transaction with no watch and nothing to do afterwards.
    pub fn into_round(mut self, nodes: &Nodes) -> Round {
        let (shares, routes, writes) = (self.close(), nodes.routes.clone(), nodes.writes);
        let places: Vec<_> = shares.iter().map(|share| share.node).collect();
        Round::new(shares, move |answers| {
            let replies = all_succeeded(&routes, &places, answers, writes)?;
            Ok(match replies[..] {
                [whole] if self.pieces.iter().all(|piece| matches!(piece, Piece::Next(_))) => whole.into(),
                _ => Value::array(self.assemble(&replies).into_iter().flatten()),
            })
        })
    }

    /// `None` if a watched key has changed. The node with those keys commits first, and the others only if it did.
    pub async fn commit(
        mut self,
        nodes: &Nodes,
        watch: Option<(WatchLink, Box<Watched>)>,
    ) -> Result<Option<Vec<Outstanding>>> {
        let shares = self.close();
        let links = shares.iter().map(|share| nodes.link(share.node, nodes.db)).collect::<Result<Vec<_>, _>>();
        let mut guarded = None;
        if let Some((mut watch, watched)) = watch {
            let Some(node) = watch.node(&watched, &nodes.routes).filter(|_| links.is_ok()) else {
                watch.end(false);
                return Ok(links.map(|_| None)?);
            };
            let empty = Part { node, requests: [MULTI, EXEC].concat(), skip: 1 };
            let share = shares.iter().find(|share| share.node == node).unwrap_or(&empty);
            let reply = watch.link(nodes.protocol, nodes.db).exchange(&share.requests, share.skip).await;
            let reply = reply.and_then(|reply| Error::of_reply(reply.frame()).map_or(Ok(reply), Err));
            watch.end(reply.is_ok());
            if reply.as_ref().is_ok_and(|reply| reply.frame().is_null()) {
                return Ok(None);
            }
            guarded = Some((node, reply?));
        }
        let send = async |(share, link): (&Part, _)| match &guarded {
            Some((node, reply)) if *node == share.node => Ok::<Reply, _>(reply.clone()),
            _ => exchange(std::rc::Rc::as_ref(&link), &share.requests, share.skip).await,
        };
        let replies = join_all(shares.iter().zip(links?).map(send)).await;
        let places: Vec<_> = shares.iter().map(|share| share.node).collect();
        Ok(Some(self.assemble(&all_succeeded(&nodes.routes, &places, &answers(&replies), nodes.writes)?)))
    }

    fn append(&mut self, node: usize, request: &[u8]) -> usize {
        let index = self.shares.iter().position(|share| share.node == node).unwrap_or_else(|| {
            self.shares.push(Part { node, requests: MULTI.to_vec(), skip: 1 });
            self.shares.len() - 1
        });
        self.shares[index].requests.extend_from_slice(request);
        self.shares[index].skip += 1;
        index
    }

    fn close(&mut self) -> Vec<Part> {
        self.shares.iter_mut().for_each(|share| share.requests.extend_from_slice(EXEC));
        std::mem::take(&mut self.shares)
    }

    fn assemble(self, replies: &[Frame]) -> Vec<Outstanding> {
        let (mut shares, too_short): (Vec<_>, _) =
            (replies.iter().map(Frame::items).collect(), Error::OddReply("EXEC"));
        let mut next = |share: usize| -> Answer { shares[share].next().ok_or(&too_short) };
        let value = |piece| {
            let result = match piece {
                Piece::Ready(result) => result,
                Piece::Next(share) => next(share).map(Value::from).map_err(Error::clone),
                Piece::Merged(shares, finish) => finish(&shares.into_iter().map(&mut next).collect::<Vec<_>>()),
                Piece::Afterwards(plan) => return Err(plan),
            };
            Ok(result.unwrap_or_else(Value::from))
        };
        self.pieces.into_iter().map(value).collect()
    }
}
