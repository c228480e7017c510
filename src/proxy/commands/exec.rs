//! EXEC. Each node gets its share of the queue as one transaction, in one piece, and the replies are merged.

use futures_util::future::join_all;

use super::placing::{self, Spread};
use super::transaction::Queue;
use super::watch::{self, Watch};
use crate::backend::ABORTED_BECAUSE;
use crate::command::{Flags, PubSub, Serve, Spec};
use crate::proxy::action::{Action, Merge, Outcome, Part, Plan, failure};
use crate::proxy::audit;
use crate::proxy::call::{Call, EXEC, MULTI};
use crate::proxy::routes::Routes;
use crate::proxy::stats::Event;
use crate::proxy::waiter::exchange;
use crate::resp::{Frame, Reply, Value};

/// Where one queued command's reply comes from.
enum Piece {
    Ready(Value),
    /// The next reply of this share.
    Next(usize),
    Merged(Vec<usize>, Merge),
    /// The proxy answers it itself, once the nodes have committed.
    Afterwards,
}

/// A transaction cut up by node. Each share's `skip` counts its MULTI and its commands.
#[derive(Default)]
struct Cut {
    shares: Vec<Part>,
    pieces: Vec<Piece>,
}

pub fn serve(call: Call) -> Outcome<Action> {
    let session = call.session;
    let queue = session.state.transaction.take().unwrap_or_default();
    session.reconsider();
    let cut = if queue.spoilt {
        Err(Value::error("EXECABORT Transaction discarded because of previous errors."))
    } else {
        Cut::of(call, &queue)
    };
    let Cut { shares, pieces } = cut.inspect_err(|_| watch::unwatch(session))?;
    let writes = queue.commands.iter().any(|(spec, _)| spec.flags.has(Flags::WRITE));
    let nodes: Vec<_> = shares.iter().map(|share| share.node).collect();
    if writes {
        nodes.iter().for_each(|&node| session.wrote_to.set(session.wrote_to.get() | call.routes.nodes[node].bit));
    }
    // A message must not overtake the client's earlier writes, which may be on other nodes.
    let must_wait = session.in_flight() > 0 && queue.commands.iter().any(|(spec, _)| publishes(spec));
    if !must_wait && !session.state.is_watching() && !pieces.iter().any(|piece| matches!(piece, Piece::Afterwards)) {
        let routes = call.routes.clone();
        let merge = move |replies: &[Frame]| match replies {
            [whole] if pieces.iter().all(|piece| matches!(piece, Piece::Next(_))) => (*whole).into(),
            _ => assemble(&routes, &nodes, pieces, replies, writes).map_or_else(|error| error, Value::array),
        };
        return Ok(Plan::lenient(shares, merge).into());
    }
    let watch = session.state.watch.take();
    Ok(call.in_steps(async move |call| {
        let replies = commit(call, &shares, watch).await?;
        let replies: Vec<_> = replies.iter().map(Reply::frame).collect();
        let mut values = Vec::new();
        for (value, (spec, request)) in
            assemble(call.routes, &nodes, pieces, &replies, writes)?.into_iter().zip(&queue.commands)
        {
            let call = Call { spec, request: request.view(), queued: true, ..call };
            values.push(match value {
                Some(value) => value,
                None => super::serve(call).unwrap_or_else(Action::Reply).run(call).await.unwrap_or_else(|error| error),
            });
        }
        Ok(Value::Array(values))
    }))
}

fn publishes(spec: &Spec) -> bool {
    matches!(spec.serve, Serve::PubSub(PubSub::Publish | PubSub::Spublish))
}

impl Cut {
    fn of(call: Call, queue: &Queue) -> Outcome<Self> {
        let calls = || {
            queue.commands.iter().map(|(spec, request)| Call {
                spec,
                request: request.view(),
                queued: true,
                alone: false,
                ..call
            })
        };
        let watch = call.session.state.watch.borrow();
        let watched = watch.iter().flat_map(|watch| &watch.keys).map(|(_, key)| key.as_slice());
        let keys: Vec<_> = calls().flat_map(|call| call.keys()).chain(watched).collect();
        let spread = Spread::of(call, keys.iter().map(|key| call.routes.ring().token(call.db(), key)));
        if !matches!(spread, Spread::Token(_)) {
            audit::record(call.worker(), "multi", call.db(), keys.iter().copied(), spread == Spread::Nodes);
            call.worker().counters.add(Event::Split, usize::from(spread == Spread::Nodes));
        }
        let (mut cut, settings) = (Self::default(), call.worker().settings());
        let too_large =
            |limit: &str| Err(Value::error([ABORTED_BECAUSE, b"it is larger than ", limit.as_bytes()].concat()));
        for call in calls() {
            let piece = cut.add(call, spread.node())?;
            cut.pieces.push(piece);
            // Scripts grow by their bodies, and a node hangs up on a transaction that is too large for it.
            let sizes = || cut.shares.iter().map(|share| share.requests.len() + EXEC.len());
            if sizes().any(|size| size.max(queue.size) >= settings.knowledge.facts.request_limit) {
                return too_large("a node's client-query-buffer-limit");
            }
            if sizes().sum::<usize>() > settings.config.limits.transaction_size.saturating_add(queue.size) {
                return too_large("limits.transaction_size, with its scripts' bodies");
            }
        }
        cut.shares.iter_mut().for_each(|share| share.requests.extend_from_slice(EXEC));
        Ok(cut)
    }

    /// `home` is the node of all the transaction's keys, if they have one.
    fn add(&mut self, call: Call, home: Option<usize>) -> Outcome<Piece> {
        let local = matches!(
            call.spec.serve,
            Serve::Connection(_)
                | Serve::Client(_)
                | Serve::Transaction(_)
                | Serve::PubSub(_)
                | Serve::Server(_)
                | Serve::Proxy
        );
        // A subscriber must find the transaction's writes, so a message goes out with them or after all of them.
        let action = match home.filter(|_| publishes(call.spec)) {
            Some(node) => Ok(super::pubsub::publish_on(call, node).into()),
            None if local => return Ok(Piece::Afterwards),
            None => super::serve(call),
        };
        Ok(match action {
            Err(error) if error.is_error("CROSSSLOT") => return Err(error),
            Err(value) | Ok(Action::Reply(value)) => Piece::Ready(value),
            Ok(Action::Forward(node)) => Piece::Next(self.append(node, call.request.bytes())),
            Ok(Action::Scatter(Plan { parts, merge })) => {
                Piece::Merged(parts.iter().map(|part| self.append(part.node, &part.requests)).collect(), merge)
            }
            Ok(Action::Steps(_) | Action::Block(_)) => {
                return Err(placing::cross_slot(call, "inside MULTI it cannot be split"));
            }
        })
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
}

/// The reply to each share. The node with the watched keys commits first, and the others only if it did.
async fn commit(call: Call<'_>, shares: &[Part], watch: Option<Box<Watch>>) -> Outcome<Vec<Reply>> {
    let links = shares.iter().map(|share| call.link(share.node)).collect::<Result<Vec<_>, _>>();
    let mut guarded = None;
    if let Some(mut watch) = watch {
        let Some(node) = watch.node(call).filter(|_| links.is_ok()) else {
            watch.end(false);
            return Err(links.err().map_or(Value::NullArray, Value::from));
        };
        let empty = Part { node, requests: [MULTI, EXEC].concat(), skip: 1 };
        let share = shares.iter().find(|share| share.node == node).unwrap_or(&empty);
        let reply = exchange(call.worker(), watch.link(call), &share.requests, share.skip).await;
        watch.end(reply.frame().error().is_none());
        if reply.frame().is_null() || reply.frame().error().is_some() {
            return Err(reply.into());
        }
        guarded = Some((node, reply));
    }
    let send = async |(share, link): (&Part, _)| match &guarded {
        Some((node, reply)) if *node == share.node => reply.clone(),
        _ => exchange(call.worker(), std::rc::Rc::as_ref(&link), &share.requests, share.skip).await,
    };
    Ok(join_all(shares.iter().zip(links?).map(send)).await)
}

/// Each command's reply, or `None` for one that is still to be run.
fn assemble(
    routes: &Routes,
    nodes: &[usize],
    pieces: Vec<Piece>,
    replies: &[Frame],
    writes: bool,
) -> Outcome<Vec<Option<Value>>> {
    if let Some(error) = failure(routes, nodes, replies, writes) {
        return Err(error);
    }
    let mut shares: Vec<_> = replies.iter().map(Frame::items).collect();
    let mut next =
        |share: usize| shares[share].next().unwrap_or(Frame::new(b"-ERR a node's reply to EXEC is too short\r\n"));
    let value = |piece| match piece {
        Piece::Ready(value) => Some(value),
        Piece::Next(share) => Some(next(share).into()),
        Piece::Merged(shares, merge) => Some(merge(&shares.into_iter().map(&mut next).collect::<Vec<_>>())),
        Piece::Afterwards => None,
    };
    Ok(pieces.into_iter().map(value).collect())
}
