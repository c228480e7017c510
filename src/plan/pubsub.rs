//! The pub/sub commands.

use super::Plan;
use super::rules::{Rules, surplus_arguments};
use crate::command::{Command, PubSub};
use crate::error::Result;
use crate::session::SubscriptionKind as Kind;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Subscribe(Kind),
    Unsubscribe(Kind),
    /// With the node of a shard channel.
    Publish(Kind, Option<usize>),
    Channels(Kind),
    Numsub(Kind),
    Numpat,
}

pub(super) fn plan(command: Command, which: PubSub, rules: &Rules) -> Result<Plan> {
    Ok(Plan::PubSub(match which {
        PubSub::Subscribe => Request::Subscribe(Kind::Channel),
        PubSub::Psubscribe => Request::Subscribe(Kind::Pattern),
        PubSub::Ssubscribe => Request::Subscribe(Kind::Shard),
        PubSub::Unsubscribe => Request::Unsubscribe(Kind::Channel),
        PubSub::Punsubscribe => Request::Unsubscribe(Kind::Pattern),
        PubSub::Sunsubscribe => Request::Unsubscribe(Kind::Shard),
        PubSub::Publish => Request::Publish(Kind::Channel, None),
        // Channels know no databases.
        PubSub::Spublish => Request::Publish(Kind::Shard, Some(rules.ring().locate(u32::MAX, command.arg(1)))),
        PubSub::Channels | PubSub::Shardchannels if command.request.len() > 3 => {
            return Err(surplus_arguments(command).into());
        }
        PubSub::Channels => Request::Channels(Kind::Channel),
        PubSub::Shardchannels => Request::Channels(Kind::Shard),
        PubSub::Numsub => Request::Numsub(Kind::Channel),
        PubSub::Shardnumsub => Request::Numsub(Kind::Shard),
        PubSub::Numpat => Request::Numpat,
    }))
}
