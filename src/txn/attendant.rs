//! The task behind a node's peer link: it joins the node, carries messages, and cuts off proxies that fall silent.
//!
//! Who must answer is read from the names in the node's `CLIENT LIST`, so it survives a flush, an eviction and the loss
//! of a subscription alone.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::marks::Marks;
use super::message::Message;
use super::part::accepted;
use super::presence::{Granted, Presence};
use super::queue::Queue;
use super::record::{self, Header};
use super::target::{NodeId, ProxyId};
use crate::error::{Error, Result};
use crate::own_keys;
use crate::resp::Reply;
use crate::resp::requests::{PING, request};

/// How the names of a proxy's links end: those that carry clients' commands, and the one that this task has.
pub const DATA_LINK: &str = "-data";
pub const PEER_LINK: &str = "-peer";

const BEAT_EVERY: Duration = Duration::from_millis(100);
/// A proxy that is alone and has no cache only has to keep its link alive.
const IDLE_BEATS: u32 = 5;
/// Records that nobody deleted are looked for every so many beats.
const SWEEP_BEATS: u32 = 50;
/// Where proxies cannot hear each other, a record that outlasts this is taken for abandoned.
const DEAF_GRACE: Duration = Duration::from_secs(1);

/// A subscribed connection to a node. The payloads of its messages go to [`Marks::hear`].
pub trait PeerLink {
    /// Sends at once.
    fn send(&self, request: &[u8]) -> LocalBoxFuture<'static, Result<Reply>>;

    /// Drops keys from the cache, or with `None` all, and resolves when nothing that any worker let in before the call
    /// can still run on the node.
    async fn drain(&self, written: Option<Vec<Vec<u8>>>) -> Result<()>;

    async fn sleep(&self, time: Duration);

    /// Whether the proxy has a cache, which may be used only for a short while after a beat is answered.
    fn needs_beats(&self) -> bool;

    async fn beat(&self, request: &[u8]) -> Result<Reply>;

    fn warn(&self, problem: &str);
}

struct Attendant<'a, L> {
    link: &'a L,
    marks: &'a Marks,
    node: NodeId,
    me: ProxyId,
    link_number: u64,
}

/// Runs until the link is of no more use. `link_name` is that of the proxy's links, without their endings.
pub async fn attend(link: &impl PeerLink, marks: &Marks, name: &Arc<str>, link_name: &str) -> Error {
    let (node, me) = (NodeId::named(name), ProxyId::named(link_name));
    let link_number = {
        let mut table = marks.lock();
        let presence = table.nodes.entry(node).or_default();
        (presence.me, presence.links) = (me, presence.links + 1);
        presence.links
    };
    let attendant = Attendant { link, marks, node, me, link_number };
    let mut leaving = Leaving { marks, name, cause: None };
    let Err(error) = attendant.run().await;
    leaving.cause = Some(error.to_string().into());
    error
}

/// Takes the proxy off the node however the task ends.
struct Leaving<'a> {
    marks: &'a Marks,
    name: &'a Arc<str>,
    cause: Option<Arc<str>>,
}

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let (table, node) = (&mut *self.marks.lock(), NodeId::named(self.name));
        let presence = table.nodes.entry(node).or_default();
        if !presence.is_joined && self.cause.is_some() {
            presence.failures = (presence.failures.0 + 1, self.cause.take());
        }
        presence.leave(node, self.name, &mut table.queue);
    }
}

impl<L: PeerLink> Attendant<'_, L> {
    async fn run(&self) -> Result<std::convert::Infallible> {
        let subscribed = [None, Some(self.me)].map(|to| self.link.send(&request(&[b"SUBSCRIBE", &channel(to)])));
        let mut can_hear = true;
        for subscription in subscribed {
            can_hear &= unless_forbidden(subscription.await)?.is_some();
        }
        let listed = self.list().await?;
        if can_hear {
            self.with(|presence, queue| {
                presence.greet(self.node, listed.iter().flatten().map(|link| link.proxy), queue)
            });
        } else if listed.iter().flatten().any(|link| link.proxy != self.me) {
            self.link.warn(
                "another proxy uses it, and transactions are not isolated between them; give its user `&__ringway:*`",
            );
        }
        tokio::select! {
            biased;
            ended = self.carry_messages() => ended,
            ended = self.keep_beating(can_hear) => ended,
            ended = self.join(can_hear, listed.is_some()) => ended,
        }
    }

    async fn join(&self, can_hear: bool, has_list: bool) -> Result<std::convert::Infallible> {
        // Without the list, the subscribers are all that can be counted.
        let others = if can_hear && !has_list { self.subscribers(None).await? - 1 } else { 0 };
        for waited in 0.. {
            let (is_synced, synced) = self.with(|presence, _| (presence.is_synced(), presence.synced_peers()));
            if is_synced && (synced as i64 >= others || waited > 500) {
                break;
            }
            self.link.sleep(Duration::from_millis(1)).await;
        }
        self.sweep(can_hear).await?;
        self.link.beat(PING).await?;
        self.with(|presence, _| {
            (presence.term, presence.is_joined) = (presence.term + 1, true);
            presence.wake_watchers();
        });
        loop {
            self.link.sleep(BEAT_EVERY * SWEEP_BEATS).await;
            // A node that is busy with a script is swept next time.
            if let Err(error @ Error::Link(_)) = self.sweep(can_hear).await {
                return Err(error);
            }
        }
    }

    async fn carry_messages(&self) -> Result<std::convert::Infallible> {
        let mut chores = FuturesUnordered::<LocalBoxFuture<Result<()>>>::new();
        poll_fn(|cx| {
            let (messages, granted, ping) = self.with(|presence, queue| {
                presence.attendant = Some(cx.waker().clone());
                let [wanted, sent, _] = &mut presence.pings;
                let ping = (std::mem::replace(sent, *wanted) != *wanted).then_some(*wanted);
                (std::mem::take(&mut presence.outbox), presence.grant(queue, cx.waker()), ping)
            });
            for (to, message) in messages {
                let published = self.link.send(&self.publish(to, &message));
                chores.push(Box::pin(async { accepted(published.await).map(drop) }));
            }
            chores.extend(granted.into_iter().map(|granted| Box::pin(self.acknowledge(granted)) as _));
            chores.extend(ping.map(|number| Box::pin(self.ping(number)) as _));
            while let Poll::Ready(Some(done)) = chores.poll_next_unpin(cx) {
                done?;
            }
            Poll::Pending
        })
        .await
    }

    async fn acknowledge(&self, Granted { mark, written }: Granted) -> Result<()> {
        self.link.drain(written).await?;
        self.with(|presence, _| presence.acknowledge(mark));
        Ok(())
    }

    async fn ping(&self, number: u64) -> Result<()> {
        self.link.send(PING).await?;
        self.with(|presence, _| {
            presence.pings[2] = presence.pings[2].max(number);
            presence.wake_watchers();
        });
        Ok(())
    }

    async fn keep_beating(&self, can_hear: bool) -> Result<std::convert::Infallible> {
        let (mut beats, mut examinations) = (0_u32, FuturesUnordered::new());
        loop {
            let is_due = self.link.needs_beats() || beats.is_multiple_of(IDLE_BEATS);
            let beat = async {
                self.link.sleep(BEAT_EVERY).await;
                if can_hear && self.with(|presence, _| presence.has_peers()) {
                    return self
                        .link
                        .beat(&self.publish(None, &Message::Beat))
                        .await
                        .map(|reply| reply.frame().int().is_some());
                }
                if is_due {
                    self.link.beat(PING).await?;
                }
                Ok(false)
            };
            let mut beat = std::pin::pin!(beat);
            let was_published = loop {
                tokio::select! {
                    biased;
                    Some(examined) = examinations.next() => examined?,
                    published = &mut beat => break published?,
                }
            };
            if was_published {
                let silent = self.with(|presence, queue| presence.count_beat(self.node, queue));
                examinations.extend(silent.into_iter().map(|(peer, cut_off)| self.examine(peer, cut_off)));
            }
            beats = beats.wrapping_add(1);
        }
    }

    /// Forgets a silent peer if it has no link left, and takes up the records that it has left.
    async fn examine(&self, peer: ProxyId, cut_off: bool) -> Result<()> {
        let is_gone = match self.list().await? {
            Some(links) if links.iter().all(|link| link.proxy != peer) => true,
            Some(_) => cut_off && self.cut_off(peer).await?,
            None => self.subscribers(Some(peer)).await? == 0,
        };
        let records = if is_gone { self.records().await? } else { Vec::new() };
        let table = &mut *self.marks.lock();
        if table.nodes.entry(self.node).or_default().examined(self.node, peer, is_gone, &mut table.queue) {
            table.found(self.node, records);
        }
        Ok(())
    }

    /// Kills a proxy's peer link, and then all the links that it has. Returns whether the node allowed that.
    async fn cut_off(&self, peer: ProxyId) -> Result<bool> {
        for only_peer_link in [true, false] {
            let links = self.list().await?.unwrap_or_default().into_iter();
            let doomed = links.filter(|link| link.proxy == peer && (link.is_peer_link || !only_peer_link));
            let kills = Vec::from_iter(
                doomed.map(|link| self.link.send(&request(&[b"CLIENT", b"KILL", b"ID", link.id.as_bytes()]))),
            );
            for kill in kills {
                if unless_forbidden(kill.await)?.is_none() {
                    return Ok(false);
                }
            }
        }
        self.link.warn("another proxy had stopped answering in the middle of a transaction, so its links were closed");
        Ok(true)
    }

    async fn sweep(&self, can_hear: bool) -> Result<()> {
        let mut records = self.records().await?;
        if !can_hear && records.iter().any(|(_, header)| header.owner != self.me) {
            self.link.sleep(DEAF_GRACE).await;
            let lasting = self.records().await?;
            records.retain(|(id, header)| lasting.iter().any(|(other, now)| other == id && now.step == header.step));
            for (_, header) in records.iter().filter(|(_, header)| header.owner != self.me) {
                self.cut_off(header.owner).await?;
            }
        }
        self.marks.lock().found(self.node, records);
        Ok(())
    }

    async fn records(&self) -> Result<Vec<(u64, Header)>> {
        // A user who may not read the records may not write them either.
        let names = unless_forbidden(self.link.send(&record::command(b"HKEYS", [])).await)?.unwrap_or_default();
        let names = names.frame().items().filter_map(|name| name.bytes());
        let headers = Vec::from_iter(
            names.filter_map(|name| Some((record::parse_field(name).filter(|it| it.1.is_empty())?.0, name))),
        );
        if headers.is_empty() {
            return Ok(Vec::new());
        }
        let values = accepted(self.link.send(&record::command(b"HMGET", headers.iter().map(|(_, name)| *name))).await)?;
        let decoded = headers
            .iter()
            .zip(values.frame().items())
            .filter_map(|((id, _), value)| Some((*id, Header::decode(value.bytes()?)?)));
        Ok(decoded.collect())
    }

    /// The links of all proxies, or `None` if the node will not list them.
    async fn list(&self) -> Result<Option<Vec<Listed>>> {
        let list = unless_forbidden(self.link.send(&request(&[b"CLIENT", b"LIST"])).await)?;
        Ok(list.map(|list| {
            String::from_utf8_lossy(list.frame().bytes().unwrap_or_default())
                .lines()
                .filter_map(Listed::parse)
                .collect()
        }))
    }

    async fn subscribers(&self, of: Option<ProxyId>) -> Result<i64> {
        let counts = unless_forbidden(self.link.send(&request(&[b"PUBSUB", b"NUMSUB", &channel(of)])).await)?;
        Ok(counts.and_then(|counts| counts.frame().item(1)?.int()).unwrap_or_default())
    }

    fn publish(&self, to: Option<ProxyId>, message: &Message) -> Vec<u8> {
        request(&[b"PUBLISH", &channel(to), &message.encode(self.me, self.link_number)])
    }

    fn with<T>(&self, act: impl FnOnce(&mut Presence, &mut Queue) -> T) -> T {
        let table = &mut *self.marks.lock();
        act(table.nodes.entry(self.node).or_default(), &mut table.queue)
    }
}

/// A line of `CLIENT LIST`.
struct Listed {
    id: String,
    proxy: ProxyId,
    is_peer_link: bool,
}

impl Listed {
    fn parse(line: &str) -> Option<Self> {
        let field = |name: &str| line.split(' ').find_map(|field| field.strip_prefix(name));
        let name = field("name=").filter(|name| name.starts_with("ringway-"))?;
        let proxy = ProxyId::named(name.strip_suffix(PEER_LINK).or(name.strip_suffix(DATA_LINK))?);
        Some(Self { id: field("id=")?.into(), proxy, is_peer_link: name.ends_with(PEER_LINK) })
    }
}

/// The channel of all proxies, or of one.
fn channel(to: Option<ProxyId>) -> Vec<u8> {
    let name = to.map_or_else(|| "peers".into(), |proxy| format!("peer:{:016x}", proxy.0));
    [own_keys::PREFIX, name.as_bytes()].concat()
}

/// `None` if the node's user lacks the right, or the node lacks the command.
fn unless_forbidden(reply: Result<Reply>) -> Result<Option<Reply>> {
    match accepted(reply) {
        Err(error) if error.node_said("NOPERM") || error.node_said("ERR unknown") => Ok(None),
        reply => reply.map(Some),
    }
}
