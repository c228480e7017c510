//! One worker's subscriptions.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use super::census::Census;
use super::lane::Lane;
use crate::backend::{Feed, Refusal, Roster};
use crate::command::{Command, Flags, PubSub, Serve};
use crate::error::Result;
use crate::glob;
use crate::resp::Value;
use crate::session::SubscriptionKind as Kind;
use crate::session::{Client, Ending};

/// A node drops a subscribed connection that has too much waiting for it, 32 MB by default. On one Redis that is one
/// client's share, so clients with different channels are spread over several connections. All of a client's
/// subscriptions are in one lane, which keeps the order of its messages.
const LANES: usize = 16;
/// What a subscription costs besides the three copies of its name.
const OVERHEAD: usize = 256;

pub struct Hub {
    roster: Rc<Roster>,
    lanes: [Rc<Lane>; LANES],
    /// By the client's id.
    members: RefCell<HashMap<u64, Member>>,
}

struct Member {
    lane: Rc<Lane>,
    names: [BTreeSet<Vec<u8>>; 3],
}

impl Hub {
    /// With `keep_ready`, one lane's links are open from the start, for a time when no new link may be opened.
    pub fn new(roster: Rc<Roster>, census: &Arc<Census>, keep_ready: bool) -> Self {
        let lanes: [_; LANES] = std::array::from_fn(|_| Lane::new(roster.clone(), census.clone()));
        lanes[0].is_kept.set(keep_ready);
        Self { roster, lanes, members: RefCell::default() }
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.lanes.iter().map(|lane| &*lane.feed)
    }

    pub fn set_held(&self, held: bool) {
        self.lanes.iter().for_each(|lane| lane.is_held.set(held));
    }

    /// Waits for the messages that the nodes have sent so far.
    pub async fn hear_out(&self) {
        join_all(self.feeds().map(Feed::settle)).await;
    }

    /// Returns the confirmations. Messages that come before the nodes have confirmed wait behind this reply.
    pub async fn subscribe(&self, client: &Rc<Client>, kind: Kind, names: &[&[u8]]) -> Result {
        // A client that is gone would never be unsubscribed.
        let Some(first) = names.first().filter(|_| client.ending() != Ending::Now) else { return Ok(Value::Null) };
        let known = self.members.borrow().get(&client.id).map(|member| member.lane.clone());
        let (lane, refusal) = (known.unwrap_or_else(|| self.choose_lane(kind, first)), Refusal::default());
        self.lanes[0].is_kept.update(|kept| kept || Rc::ptr_eq(&lane, &self.lanes[0]));
        let (mut replies, mut joined) = (Vec::new(), Vec::new());
        for &name in names {
            if self.add(client, &lane, kind, name) {
                lane.join(client, kind, name, &refusal);
                joined.push(name);
            }
            replies.extend(confirmation(client, kind, "subscribe", Some(name)));
        }
        let settled = lane.feed.settle().await;
        if let Some(error) = refusal.take().or(settled.err()) {
            joined.iter().for_each(|name| self.remove(client, kind, name));
            return Err(error);
        }
        if self.members.borrow().contains_key(&client.id) {
            lane.confirmed.borrow_mut().insert(client.id, client.clone());
        }
        Ok(Value::Raw(replies))
    }

    /// With no names it ends all of the kind. It waits for nothing: in RESP2, a message that came behind its reply
    /// would be taken for the next command's.
    pub fn unsubscribe(&self, client: &Client, kind: Kind, names: &[&[u8]]) -> Value {
        let all = if names.is_empty() { self.names(client, kind) } else { Vec::new() };
        let mut replies = Vec::new();
        for name in names.iter().copied().chain(all.iter().map(Vec::as_slice)) {
            self.remove(client, kind, name);
            replies.extend(confirmation(client, kind, "unsubscribe", Some(name)));
        }
        Value::Raw(if replies.is_empty() { confirmation(client, kind, "unsubscribe", None) } else { replies })
    }

    /// The feed on which a subscriber may hear of its own command, if it may.
    pub fn echo_of<'a>(&self, client: &Client, mut commands: impl Iterator<Item = Command<'a>>) -> Option<Rc<Feed>> {
        let members = self.members.borrow();
        let Member { lane, names } = members.get(&client.id)?;
        let patterns = &names[Kind::Pattern as usize];
        let hears_events = || {
            let may_match = |pattern: &Vec<u8>| pattern.first().is_some_and(|first| b"_*?[\\".contains(first));
            names[Kind::Channel as usize].range(b"__".to_vec()..b"_`".to_vec()).next().is_some()
                || patterns.iter().any(may_match)
        };
        let may_hear = commands.any(|command| match command.spec.serve {
            Serve::PubSub(PubSub::Publish) => {
                names[Kind::Channel as usize].contains(command.arg(1))
                    || patterns.iter().any(|pattern| glob::matches(pattern, command.arg(1)))
            }
            Serve::PubSub(PubSub::Spublish) => names[Kind::Shard as usize].contains(command.arg(1)),
            Serve::Eval | Serve::Evalsha | Serve::Fcall => true,
            _ => command.spec.flags.has(Flags::WRITE) && hears_events(),
        });
        may_hear.then(|| lane.feed.clone())
    }

    pub fn leave_all(&self, client: &Client) {
        for kind in Kind::ALL {
            self.names(client, kind).iter().for_each(|name| self.remove(client, kind, name));
        }
    }

    /// A lane that has the channel already needs no second copy of its messages.
    fn choose_lane(&self, kind: Kind, name: &[u8]) -> Rc<Lane> {
        let may_open = self.roster.serving().upstreams.iter().all(|node| node.may_open_links());
        let lanes = &self.lanes[..if may_open { LANES } else { 1 }];
        let best = lanes.iter().min_by_key(|lane| (!lane.carries(kind, name), lane.load()));
        best.unwrap_or(&self.lanes[0]).clone()
    }

    fn names(&self, client: &Client, kind: Kind) -> Vec<Vec<u8>> {
        self.members.borrow().get(&client.id).into_iter().flat_map(|own| own.names[kind as usize].clone()).collect()
    }

    /// Returns whether the subscription is new.
    fn add(&self, client: &Client, lane: &Rc<Lane>, kind: Kind, name: &[u8]) -> bool {
        let mut members = self.members.borrow_mut();
        let member = members.entry(client.id).or_insert_with(|| Member { lane: lane.clone(), names: <_>::default() });
        let is_new = member.names[kind as usize].insert(name.to_vec());
        if is_new {
            let mut session = client.session.borrow_mut();
            let own = session.subscriptions.get_or_insert_default();
            own.counts[kind as usize] += 1;
            own.size += size(name);
        }
        is_new
    }

    fn remove(&self, client: &Client, kind: Kind, name: &[u8]) {
        let (mut members, mut session) = (self.members.borrow_mut(), client.session.borrow_mut());
        let (Some(member), Some(own)) = (members.get_mut(&client.id), &mut session.subscriptions) else { return };
        if !member.names[kind as usize].remove(name) {
            return;
        }
        member.lane.leave(client.id, kind, name);
        own.counts[kind as usize] -= 1;
        own.size -= size(name);
        if own.size == 0 {
            member.lane.confirmed.borrow_mut().remove(&client.id);
            members.remove(&client.id);
            session.subscriptions = None;
        }
    }
}

fn size(name: &[u8]) -> usize {
    3 * name.len() + OVERHEAD
}

fn confirmation(client: &Client, kind: Kind, stem: &str, name: Option<&[u8]>) -> Vec<u8> {
    let [channels, patterns, shards] = client.session.borrow().subscriptions.as_ref().map_or([0; 3], |own| own.counts);
    let total = if kind == Kind::Shard { shards } else { channels + patterns };
    client.encode(&Value::Push(vec![kind.word(stem).into(), name.into(), total.into()]))
}
