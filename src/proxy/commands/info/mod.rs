//! INFO: the nodes' reports merged into one, with the proxy's own figures where clients should see those.

mod report;

use futures_util::future::join_all;

use super::keyspace::count_own_keys;
use crate::proxy::action::Outcome;
use crate::proxy::call::Call;
use crate::proxy::stats::{Event, Stats};
use crate::resp::Value;
use report::Report;

pub async fn serve(call: Call<'_>) -> Outcome {
    let reports = join_all(call.routes.live().map(|node| read(call, node))).await;
    let mut report = Report::merge(reports.iter().flatten());
    let wanted = call.request.len() == 1
        || (1..call.request.len())
            .any(|index| ["proxy", "default", "all", "everything"].iter().any(|it| call.request.is(index, it)));
    // A node's refusal is the answer. A node that is down is left out, since INFO is how one finds that out.
    let failures = || reports.iter().filter_map(|report| report.as_ref().err());
    if let Some(error) =
        failures().next().filter(|error| failures().count() == reports.len() && !(wanted && error.is_error("NODEDOWN")))
    {
        return Err(error.clone());
    }
    let stats = call.worker().proxy.stats().await;
    speak_for_the_nodes(call, &stats, &mut report);
    if wanted {
        report.add_section("Proxy", own_section(call, &stats));
    }
    Ok(Value::Text(report.to_string().into()))
}

async fn read(call: Call<'_>, node: usize) -> Outcome<Report> {
    let reply = call.send(node, call.db(), call.request.bytes(), 0).await?;
    let mut report = Report::parse(&String::from_utf8_lossy(reply.frame().bytes().unwrap_or_default()));
    for db in report.databases() {
        // A database whose link cannot be had is reported as the node counts it.
        let own = call.send(node, db, &count_own_keys(), 0).await.ok().and_then(|own| own.frame().int());
        report.hide_keys(db, own.unwrap_or_default());
    }
    Ok(report)
}

fn speak_for_the_nodes(call: Call, stats: &Stats, report: &mut Report) {
    let (proxy, settings) = (&call.worker().proxy, call.worker().settings());
    let uptime = proxy.uptime().as_secs();
    let port = call.session.local.rsplit_once(':').and_then(|(_, port)| port.parse::<u64>().ok());
    report.replace("run_id", &proxy.run_id);
    for (field, value) in [
        ("process_id", std::process::id().into()),
        ("tcp_port", port.unwrap_or_default()),
        ("uptime_in_seconds", uptime),
        ("uptime_in_days", uptime / 86_400),
        ("connected_clients", stats.clients() as u64),
        ("maxclients", settings.config.limits.clients as u64),
        ("blocked_clients", stats.blocked_clients as u64),
        ("tracking_clients", stats.tracking_clients as u64),
        ("pubsub_clients", stats.subscribed_clients as u64),
        ("total_connections_received", stats.accepted),
        ("rejected_connections", stats.count(Event::ClientRefused)),
        ("total_commands_processed", stats.commands.values().map(|tally| tally.requests()).sum()),
        ("total_error_replies", stats.errors.values().sum::<u64>() + stats.count(Event::Rejected)),
        ("total_net_input_bytes", stats.count(Event::BytesIn)),
        ("total_net_output_bytes", stats.count(Event::BytesOut)),
    ] {
        report.replace(field, &value.to_string());
    }
    let census = &proxy.registries.subscriptions;
    for (field, kind) in
        ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"].into_iter().zip(super::subscriptions::Kind::ALL)
    {
        report.replace(field, &census.names(kind).len().to_string());
    }
}

fn own_section(call: Call, stats: &Stats) -> Vec<(String, String)> {
    let (proxy, routes) = (&call.worker().proxy, call.routes);
    let counts = [
        ("epoch", routes.topology.epoch()),
        ("workers", proxy.workers.len() as u64),
        ("nodes", routes.nodes.len() as u64),
        ("nodes_down", routes.nodes.iter().filter(|node| !node.upstream.is_up()).count() as u64),
        ("links", stats.links as u64),
        ("dedicated_links", stats.dedicated_links as u64),
        ("buffered_bytes", stats.buffered_bytes as u64),
        ("clients_shed", stats.count(Event::ClientShed)),
        ("protocol_errors", stats.count(Event::ProtocolError)),
        ("split_commands", stats.count(Event::Split)),
        ("moves_replayed", stats.count(Event::Replayed)),
        ("remembered_scripts", proxy.registries.scripts.len() as u64),
    ];
    let errors = ["THROTTLED", "CROSSSLOT", "NODEDOWN", "UNCERTAIN"]
        .map(|code| (format!("errors_{}", code.to_lowercase()), stats.errors.get(code).copied().unwrap_or_default()));
    let counts =
        counts.into_iter().chain(stats.outcomes.clone()).map(|(field, count)| (field.to_owned(), count)).chain(errors);
    let nodes = routes.nodes.iter().enumerate().map(|(index, node)| {
        let (name, status) = (node.upstream.name(), if node.upstream.is_up() { "up" } else { "down" });
        let requests = stats.nodes.get(&**name).map_or(0, |tally| tally.requests());
        (format!("node{index}"), format!("name={},status={status},requests={requests}", name.escape_default()))
    });
    let version = ("ringway_version".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    [version].into_iter().chain(counts.map(|(field, count)| (field, count.to_string()))).chain(nodes).collect()
}
