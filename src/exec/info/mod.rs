//! INFO: the nodes' reports merged into one, with the proxy's own figures where clients should see those.

mod commands;
mod merge;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::counters::Event;
use super::nodes::Nodes;
use super::round::{Round, copies};
use super::routes::Routes;
use super::stats::{Meter, Stats};
use crate::backend::{Info, InfoSection};
use crate::command::Command;
use crate::error::{Error, LinkError, Result};
use crate::plan::{Audience, Merge, View};
use crate::pubsub::Census;
use crate::resp::Value;
use crate::script::Catalogue;
use crate::session::SubscriptionKind;

/// What the proxy says of itself.
pub struct Reporter {
    pub started: Instant,
    pub run_id: String,
    pub meter: Arc<Meter>,
    pub census: Arc<Census>,
    pub scripts: Arc<Catalogue>,
    /// The figures at the last `CONFIG RESETSTAT`. The metrics go on counting.
    pub at_reset: Mutex<Stats>,
}

impl Reporter {
    pub async fn info(&self, command: Command<'_>, nodes: &Nodes, max_clients: usize) -> Result {
        let live = nodes.routes.resolve(Audience::Live);
        let reports = join_all(live.into_iter().map(|node| read(command.request.bytes(), nodes, node))).await;
        let names_ours =
            |index| ["proxy", "default", "all", "everything"].iter().any(|it| command.request.is(index, it));
        let wants_ours = command.request.len() == 1 || (1..command.request.len()).any(names_ours);
        // A node's refusal is the answer. A node that is down is left out, since INFO is how one finds that out.
        if let Some(Err(error)) = reports.first().filter(|_| reports.iter().all(Result::is_err))
            && !(wants_ours && matches!(error, Error::Link(LinkError::NotSent { .. } | LinkError::NotReady { .. })))
        {
            return Err(error.clone());
        }
        let (mut info, stats) = (merge::merge(reports.iter().flatten()), self.stats().await);
        commands::replace_sections(&mut info, &stats);
        self.speak_for_the_nodes(&mut info, &stats, &nodes.client.local, max_clients);
        if wants_ours {
            info.sections.push(InfoSection { title: "Proxy".into(), fields: self.own_fields(&nodes.routes, &stats) });
        }
        Ok(Value::Text(info.to_string().into()))
    }

    pub async fn histogram(&self, command: Command<'_>) -> Result {
        Ok(commands::histogram(command, &self.stats().await))
    }

    pub async fn reset(&self, command: Command<'_>, nodes: &Nodes) -> Result {
        let parts = copies(command.request, 0..nodes.routes.nodes.len());
        let reply = Round::merged(&nodes.routes, parts, true, Merge::Ok).run(nodes).await?;
        let stats = self.meter.read().await;
        *self.at_reset.lock() = stats;
        Ok(reply)
    }

    async fn stats(&self) -> Stats {
        let mut stats = self.meter.read().await;
        stats.subtract(&self.at_reset.lock());
        stats
    }

    fn speak_for_the_nodes(&self, info: &mut Info, stats: &Stats, address: &str, max_clients: usize) {
        let uptime = self.started.elapsed().as_secs();
        let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u64>().ok());
        let [channels, patterns, shards] = SubscriptionKind::ALL.map(|kind| self.census.names(kind).len() as u64);
        merge::replace(info, "run_id", &self.run_id);
        for (field, value) in [
            ("process_id", std::process::id().into()),
            ("tcp_port", port.unwrap_or_default()),
            ("uptime_in_seconds", uptime),
            ("uptime_in_days", uptime / 86_400),
            ("connected_clients", stats.clients() as u64),
            ("maxclients", max_clients as u64),
            ("blocked_clients", stats.blocked_clients as u64),
            ("tracking_clients", stats.tracking_clients as u64),
            ("tracking_total_keys", stats.tracked_keys as u64),
            ("instantaneous_ops_per_sec", stats.commands_per_second),
            ("pubsub_clients", stats.subscribed_clients as u64),
            ("total_connections_received", stats.accepted),
            ("rejected_connections", stats.count(Event::ClientRefused)),
            ("total_commands_processed", stats.commands.values().map(|tally| tally.requests()).sum()),
            ("total_error_replies", stats.errors.values().sum::<u64>() + stats.count(Event::Rejected)),
            ("total_net_input_bytes", stats.count(Event::BytesIn)),
            ("total_net_output_bytes", stats.count(Event::BytesOut)),
            ("pubsub_channels", channels),
            ("pubsub_patterns", patterns),
            ("pubsubshard_channels", shards),
        ] {
            merge::replace(info, field, &value.to_string());
        }
    }

    fn own_fields(&self, routes: &Routes, stats: &Stats) -> Vec<(String, String)> {
        let counts = [
            ("epoch", routes.topology.epoch()),
            ("workers", stats.clients_by_worker.len() as u64),
            ("nodes", routes.nodes.len() as u64),
            ("nodes_down", routes.nodes.iter().filter(|node| !node.upstream.is_up()).count() as u64),
            ("links", stats.links as u64),
            ("dedicated_links", stats.dedicated_links as u64),
            ("buffered_bytes", stats.buffered_bytes as u64),
            ("clients_shed", stats.count(Event::ClientShed)),
            ("protocol_errors", stats.count(Event::ProtocolError)),
            ("split_commands", stats.count(Event::Split)),
            ("transactions", stats.count(Event::Transaction)),
            ("transactions_recovered", stats.count(Event::Recovered)),
            ("moves_replayed", stats.count(Event::Replayed)),
            ("remembered_scripts", self.scripts.script_count() as u64),
        ];
        let errors = ["THROTTLED", "CROSSSLOT", "NODEDOWN", "UNCERTAIN"].map(|code| {
            (format!("errors_{}", code.to_lowercase()), stats.errors.get(code).copied().unwrap_or_default())
        });
        let counts = counts
            .into_iter()
            .chain(stats.outcomes.clone())
            .map(|(field, count)| (field.to_owned(), count))
            .chain(errors);
        let nodes = routes.nodes.iter().enumerate().map(|(index, node)| {
            let (name, status) = (node.upstream.name(), if node.upstream.is_up() { "up" } else { "down" });
            let requests = stats.nodes.get(&**name).map_or(0, |tally| tally.requests());
            (format!("node{index}"), format!("name={},status={status},requests={requests}", name.escape_default()))
        });
        let version = ("ringway_version".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        [version].into_iter().chain(counts.map(|(field, count)| (field, count.to_string()))).chain(nodes).collect()
    }
}

/// One node's answer to a request for `INFO`, without the proxy's own keys.
pub async fn read(request: &[u8], nodes: &Nodes, node: usize) -> Result<Info> {
    let reply = nodes.send(node, nodes.db, request, 0).await?;
    let mut info = Info::parse(reply.frame().bytes().unwrap_or_default());
    for (db, _) in info.databases().collect::<Vec<_>>() {
        // A database whose link cannot be had is reported as the node counts it.
        let own = nodes.send(node, db, &View::count_own_keys(), 0).await.ok().and_then(|own| own.frame().int());
        merge::hide_keys(&mut info, db, own.unwrap_or_default());
    }
    Ok(info)
}
