//! The pub/sub commands.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::nodes::Nodes;
use super::round::{Round, copies};
use super::routes::Routes;
use super::work::Work;
use crate::command::Command;
use crate::error::{Error, Result};
use crate::glob;
use crate::plan::pubsub::Request;
use crate::pubsub::{Census, Hub, notification};
use crate::resp::Value;
use crate::session::SubscriptionKind as Kind;

/// How long the workers of every proxy get to subscribe on a node that has come back, before it carries messages.
const SETTLING: Duration = Duration::from_secs(1);

pub fn start(request: Request, command: Command, nodes: Nodes, hub: &Rc<Hub>, census: &Arc<Census>) -> Result<Work> {
    let (client, hub) = (nodes.client.clone(), hub.clone());
    let account = client.session.borrow().account.clone();
    let is_visible = move |channel: &[u8]| account.as_ref().is_some_and(|account| account.reaches_channel(channel));
    Ok(match request {
        Request::Subscribe(kind) => {
            let census = census.clone();
            Work::steps(command, async move |command| {
                let confirmations = hub.subscribe(&client, kind, &names(command)).await;
                census.exchange().await;
                confirmations
            })
        }
        Request::Unsubscribe(kind) => {
            Work::in_order(&nodes.client, command, move |command| Ok(hub.unsubscribe(&client, kind, &names(command))))?
        }
        Request::Publish(kind, node) => {
            let subject = notification::subject(command.arg(1), command.arg(2));
            let node = node.or(subject.map(|(db, key)| nodes.routes.ring().locate(db, key)));
            on_node(command, kind, node.unwrap_or_else(|| settled_node(&nodes.routes)), &nodes, census)?.into()
        }
        Request::Channels(kind) => count(command, census, move |command, census| {
            let is_wanted = |name: &[u8]| command.request.get(2).is_none_or(|pattern| glob::matches(pattern, name));
            Value::array(census.names(kind).into_iter().filter(|name| is_visible(name) && is_wanted(name)))
        }),
        Request::Numsub(kind) => count(command, census, move |command, census| {
            let count = |name| if is_visible(name) { census.subscribers(kind, name) } else { 0 };
            Value::array(command.request.args().skip(2).flat_map(|name| [Value::from(name), count(name).into()]))
        }),
        Request::Numpat => count(command, census, |_, census| census.names(Kind::Pattern).len().into()),
    })
}

/// The node counts each subscribed lane once. The client is told of the proxies' clients in their place.
pub fn on_node(command: Command, kind: Kind, node: usize, nodes: &Nodes, census: &Arc<Census>) -> Result<Round> {
    let subject = notification::subject(command.arg(1), command.arg(2)).filter(|_| kind != Kind::Shard);
    // Subscribers would take it for news of that key.
    if subject
        .is_some_and(|(_, key)| nodes.client.session.borrow().account.as_ref().is_some_and(|it| !it.reaches_key(key)))
    {
        return Err(Error::KeyDenied);
    }
    let (census, channel) = (census.clone(), command.arg(1).to_vec());
    let before = census.audience(kind, &channel);
    Ok(Round::checked(&nodes.routes, copies(command.request, [node]), false, move |replies, _| {
        Ok(census.receivers(kind, &channel, before, replies[0].int().unwrap_or_default()).into())
    }))
}

/// Answers from the census, once the other proxies have been heard.
fn count(command: Command, census: &Arc<Census>, answer: impl FnOnce(Command, &Census) -> Value + 'static) -> Work {
    if !census.is_shared() {
        return answer(command, census).into();
    }
    let census = census.clone();
    Work::steps(command, async move |command| {
        census.exchange().await;
        Ok(answer(command, &census))
    })
}

fn names(command: Command<'_>) -> Vec<&[u8]> {
    command.request.args().skip(1).collect()
}

/// One node for all channels keeps the order of messages across them.
fn settled_node(routes: &Routes) -> usize {
    routes.nodes.iter().position(|node| node.upstream.has_been_up_for(SETTLING)).unwrap_or_else(|| routes.any_node())
}
