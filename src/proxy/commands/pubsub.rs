//! The pub/sub commands.

use std::time::Duration;

use super::notification;
use super::server::surplus_arguments;
use super::subscriptions::{self, Kind};
use crate::command::{PubSub, Serve};
use crate::glob;
use crate::proxy::action::{Action, Outcome, Plan};
use crate::proxy::call::Call;
use crate::proxy::session::Session;
use crate::resp::Value;

/// How long the workers of every proxy get to subscribe on a node that has come back, before it carries messages.
const SETTLING: Duration = Duration::from_secs(1);

pub fn serve(call: Call, command: PubSub) -> Outcome<Action> {
    let subscribe = |kind| call.in_steps(async move |call| subscriptions::subscribe(call, kind).await);
    let unsubscribe = |kind| call.in_order(move |call| Ok(subscriptions::unsubscribe(call, kind)));
    let census = &call.worker().proxy.registries.subscriptions;
    let channels = |kind| match call.request.len() {
        2 | 3 => {
            let wanted = |name: &Vec<u8>| call.request.get(2).is_none_or(|pattern| glob::matches(pattern, name));
            Ok(Value::array(census.names(kind).into_iter().filter(wanted)))
        }
        _ => Err(surplus_arguments(call)),
    };
    let counts = |kind| {
        Value::array(
            call.request.args().skip(2).flat_map(|name| [Value::from(name), census.subscribers(kind, name).into()]),
        )
    };
    Ok(match command {
        PubSub::Subscribe => subscribe(Kind::Channel),
        PubSub::Psubscribe => subscribe(Kind::Pattern),
        PubSub::Ssubscribe => subscribe(Kind::Shard),
        PubSub::Unsubscribe => unsubscribe(Kind::Channel)?,
        PubSub::Punsubscribe => unsubscribe(Kind::Pattern)?,
        PubSub::Sunsubscribe => unsubscribe(Kind::Shard)?,
        PubSub::Publish | PubSub::Spublish => publish(call, command),
        PubSub::Channels => channels(Kind::Channel)?.into(),
        PubSub::Shardchannels => channels(Kind::Shard)?.into(),
        PubSub::Numsub => counts(Kind::Channel).into(),
        PubSub::Shardnumsub => counts(Kind::Shard).into(),
        PubSub::Numpat => Value::from(census.names(Kind::Pattern).len()).into(),
    })
}

fn publish(call: Call, command: PubSub) -> Action {
    let routes = call.routes;
    let node = match notification::subject(call.arg(1), call.arg(2)) {
        // Channels know no databases.
        _ if command == PubSub::Spublish => routes.ring().locate(u32::MAX, call.arg(1)),
        Some((db, key)) => routes.ring().locate(db, key),
        // One node for all channels keeps the order of messages across them.
        None => routes
            .nodes
            .iter()
            .position(|node| node.upstream.has_been_up_for(SETTLING))
            .unwrap_or_else(|| routes.any_node()),
    };
    // Whoever gets the message must find what the client wrote before it, on any node.
    if call.session.in_flight() > call.session.state.publishing.get() {
        return call.in_steps(async move |call| publish_on(call, node).run(call).await);
    }
    let (Plan { parts, merge }, in_flight) = (publish_on(call, node), InFlight::new(call.session.clone()));
    Plan::lenient(parts, move |replies| (merge(replies), in_flight).0).into()
}

/// The node counts each subscribed worker once. The client is told of this proxy's clients in their place.
pub fn publish_on(call: Call, node: usize) -> Plan {
    let kind = if call.spec.serve == Serve::PubSub(PubSub::Spublish) { Kind::Shard } else { Kind::Channel };
    let (worker, channel) = (call.worker().clone(), call.arg(1).to_vec());
    let before = worker.proxy.registries.subscriptions.audience(kind, &channel);
    Plan::checked(call, Plan::copies(call, [node]), false, move |replies| {
        let feeds = before.feeds.max(worker.proxy.registries.subscriptions.audience(kind, &channel).feeds);
        match replies[0].int().unwrap_or_default() {
            // Any subscriptions of this proxy are still being renewed on that node.
            0 => 0.into(),
            heard => (before.clients + (heard - feeds).max(0)).into(),
        }
    })
}

/// Counts a PUBLISH among its session's commands in flight, however it ends.
struct InFlight(std::rc::Rc<Session>);

impl InFlight {
    fn new(session: std::rc::Rc<Session>) -> Self {
        session.state.publishing.update(|count| count + 1);
        Self(session)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.state.publishing.update(|count| count - 1);
    }
}
