//! `/metrics`. Every label comes from a bounded set: the command table, the topology, or the ten hottest keys.

mod sheet;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

use super::Site;
use super::keys::{self, Key};
use super::login::{self, Refusal};
use super::process::Usage;
use crate::admin::Admin;
use crate::admin::hot::Reach;
use crate::backend::ReplicaStatus;
use crate::frontend::{Event, Proxy, Stats};
use crate::hotkeys::{HotKeys, Order};
use crate::limits::Limits;
use crate::migrate::Status;
use sheet::Sheet;

const NAMED_KEYS: usize = 10;

/// Anybody gets the figures, and only those who may see the dashboard get the names of keys.
pub async fn serve(
    State(site): State<Arc<Site>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Response {
    let Admin { proxy, resizer, membership, .. } = &*site.admin;
    let named = match login::admit(&site.admin, peer.ip(), &headers).await {
        Ok(()) => keys::report(&site.admin, Order::Rate, Reach::ThisProxy).await,
        Err(refusal @ Refusal::BadLogin) => return refusal.into_response(),
        Err(_) => Vec::new(),
    };
    let (mut sheet, stats) = (Sheet::default(), proxy.stats().await);
    process(&mut sheet, proxy, &stats);
    commands(&mut sheet, &stats);
    sheet.gauge("ringway_transactions_in_doubt", "Transactions that wait for a node.").set(proxy.in_doubt().len());
    nodes(&mut sheet, proxy, &stats);
    connections(&mut sheet, &site.admin.config().limits, &stats);
    hot_keys(&mut sheet, proxy.hot_keys(), &named);
    resize(&mut sheet, &resizer.status(), membership.state().view().peers.len());
    match sheet.into_text() {
        Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn process(sheet: &mut Sheet, proxy: &Proxy, stats: &Stats) {
    sheet.gauge("ringway_build_info", "Always 1.").by("version", [(env!("CARGO_PKG_VERSION"), true)]);
    sheet.gauge("ringway_uptime_seconds", "Time since the proxy started.").set(proxy.uptime().as_secs());
    sheet.gauge("ringway_workers", "Threads that serve clients.").set(stats.clients_by_worker.len());
    if let Some(usage) = Usage::read() {
        sheet.counter("process_cpu_seconds", "User and system CPU time.").set(usage.cpu_seconds);
        sheet.gauge("process_resident_memory_bytes", "Resident memory.").set(usage.resident_bytes);
    }
}

fn commands(sheet: &mut Sheet, stats: &Stats) {
    let commands = || stats.commands.iter();
    sheet
        .counter("ringway_commands", "Commands answered.")
        .by("command", commands().map(|(name, tally)| (name, tally.requests())));
    sheet
        .counter("ringway_command_errors", "Commands answered with an error.")
        .by("command", commands().map(|(name, tally)| (name, tally.errors)));
    sheet
        .histogram("ringway_command_duration_seconds", "Time from a command to its reply, less any that it blocks for.")
        .by("command", commands());
    sheet.counter("ringway_errors", "Error replies, by their first word.").by("code", stats.errors.clone());
    sheet.counter("ringway_scripts", "Calls of scripts and functions.").by("way", stats.scripts.clone());
    sheet.counter("ringway_recipe_outcomes", "Limiter and lock commands.").by("outcome", stats.outcomes.clone());
    for (name, help, event) in [
        ("ringway_rejected_commands", "Unknown commands, and wrong numbers of arguments.", Event::Rejected),
        ("ringway_split_commands", "Commands and transactions that ran on several nodes.", Event::Split),
        ("ringway_transactions", "Work that ran on several nodes as one atomic step.", Event::Transaction),
        ("ringway_recovered_transactions", "Unfinished transactions that were finished or dropped.", Event::Recovered),
        ("ringway_replayed_moves", "Moves between nodes that were finished from the journal.", Event::Replayed),
    ] {
        sheet.counter(name, help).set(stats.count(event));
    }
}

fn nodes(sheet: &mut Sheet, proxy: &Proxy, stats: &Stats) {
    let (placement, tallies) = (proxy.placement(), || stats.nodes.iter());
    let names = || placement.topology.nodes().iter().map(|node| &node.name);
    sheet
        .gauge("ringway_node_up", "Whether the node can be reached.")
        .by("node", names().zip(placement.upstreams.iter().map(|upstream| upstream.is_up())));
    sheet
        .gauge("ringway_node_share_ratio", "The node's share of the ring.")
        .by("node", names().zip(placement.topology.ring().shares()));
    let usages = || names().zip(&placement.upstreams).filter_map(|(name, upstream)| Some((name, upstream.usage()?)));
    sheet
        .gauge("ringway_node_memory_bytes", "The node's used_memory.")
        .by("node", usages().map(|(name, usage)| (name, usage.used_memory)));
    sheet
        .gauge("ringway_node_memory_limit_bytes", "The node's maxmemory, or 0 for none.")
        .by("node", usages().map(|(name, usage)| (name, usage.max_memory)));
    let replicas = || names().zip(placement.replicas.iter().map(|replicas| replicas.statuses()));
    sheet
        .gauge("ringway_node_replicas", "The node's replicas that are online.")
        .by("node", replicas().map(|(name, all)| (name, all.iter().filter(|replica| replica.is_online).count())));
    let mut for_each_replica = |name, help, figure: fn(&ReplicaStatus) -> f64| {
        let family = sheet.gauge(name, help);
        for (node, all) in replicas() {
            all.iter().for_each(|it| family.with(&[("node", node), ("replica", &it.address)], figure(it)));
        }
    };
    for_each_replica("ringway_replica_lag_seconds", "The age of the oldest write that it lacks.", |it| {
        it.lag.as_secs_f64()
    });
    for_each_replica("ringway_replica_lag_bytes", "The replication stream that it lacks.", |it| it.lag_bytes as f64);
    for_each_replica("ringway_replica_serving", "Whether it is given reads.", |it| it.serves_reads.into());
    sheet
        .counter("ringway_node_requests", "Requests that the node answered.")
        .by("node", tallies().map(|(name, tally)| (name, tally.requests())));
    sheet
        .counter("ringway_node_errors", "Requests that the node answered with an error.")
        .by("node", tallies().map(|(name, tally)| (name, tally.errors)));
    sheet.histogram("ringway_node_duration_seconds", "Time that the node took to answer.").by("node", tallies());
}

fn connections(sheet: &mut Sheet, limits: &Limits, stats: &Stats) {
    for (name, help, level) in [
        ("ringway_clients", "Connected clients.", stats.clients()),
        ("ringway_clients_limit", "The value of limits.clients.", limits.clients),
        ("ringway_blocked_clients", "Clients in a blocking command.", stats.blocked_clients),
        ("ringway_subscribed_clients", "Clients with a subscription.", stats.subscribed_clients),
        ("ringway_tracking_clients", "Clients with CLIENT TRACKING on.", stats.tracking_clients),
        ("ringway_links", "Shared and idle connections to nodes.", stats.links),
        ("ringway_dedicated_links", "Connections to nodes that are lent to one client.", stats.dedicated_links),
        ("ringway_dedicated_links_limit", "The value of limits.dedicated_links.", limits.dedicated_links),
        ("ringway_buffered_bytes", "Requests and replies held in buffers.", stats.buffered_bytes),
        ("ringway_buffered_limit_bytes", "The value of limits.memory.", limits.memory),
    ] {
        sheet.gauge(name, help).set(level);
    }
    sheet.counter("ringway_accepted_clients", "Connections accepted.").set(stats.accepted);
    for (name, help, event) in [
        ("ringway_refused_clients", "Clients refused by limits.clients or protected mode.", Event::ClientRefused),
        ("ringway_shed_clients", "Clients closed for passing a limit on buffers.", Event::ClientShed),
        ("ringway_protocol_errors", "Clients closed for a malformed request.", Event::ProtocolError),
        ("ringway_auth_failures", "Wrong names or passwords from clients.", Event::AuthFailure),
        ("ringway_received_bytes", "Bytes read from clients.", Event::BytesIn),
        ("ringway_sent_bytes", "Bytes written to clients.", Event::BytesOut),
    ] {
        sheet.counter(name, help).set(stats.count(event));
    }
}

fn hot_keys(sheet: &mut Sheet, hot: &HotKeys, named: &[Key]) {
    let family = sheet.gauge("ringway_hot_key_rate", "Commands a second, for up to ten keys over hotkeys.threshold.");
    for key in named.iter().filter(|key| key.hot).take(NAMED_KEYS) {
        family.with(&[("key", &key.name), ("db", &key.db.to_string()), ("node", &key.node)], key.per_second);
    }
    let family = sheet.gauge("ringway_shielded_key", "1 for each of up to ten keys that are under the shield.");
    for key in named.iter().filter(|key| key.under_shield).take(NAMED_KEYS) {
        family.with(&[("key", &key.name), ("db", &key.db.to_string()), ("node", &key.node)], true);
    }

    let stats = hot.stats(Instant::now());
    for (name, help, level) in [
        ("ringway_hot_keys", "Keys that have passed hotkeys.threshold and not cooled.", stats.hot_keys),
        ("ringway_shielded_keys", "Keys that are under the shield.", stats.shielded_keys),
        ("ringway_counted_keys", "Keys in the tracker's active generation.", stats.active.nodes),
        ("ringway_clamps", "Clamp rules in force.", hot.clamps().len()),
        ("ringway_clamp_keys", "Keys that clamps are counting.", stats.clamp_keys),
        ("ringway_cache_entries", "Replies in the hot-key cache.", stats.cache.entries),
        ("ringway_cache_bytes", "Size of the hot-key cache.", stats.cache.bytes),
    ] {
        sheet.gauge(name, help).set(level);
    }
    for (name, help, count) in [
        ("ringway_throttled", "Commands and transactions refused by a clamp.", stats.throttled),
        (
            "ringway_clamp_overflows",
            "Commands that passed uncounted, beyond hotkeys.clamp_keys.",
            stats.clamp_overflows,
        ),
        ("ringway_shielded_commands", "Commands that waited in the shield.", stats.shielded),
        ("ringway_shared_reads", "Reads that joined another in the shield.", stats.shared),
        ("ringway_cache_hits", "Reads answered from the hot-key cache.", stats.cache.hits),
        ("ringway_cache_fills", "Requests made to fill the hot-key cache.", stats.cache.fills),
    ] {
        sheet.counter(name, help).set(count);
    }
}

fn resize(sheet: &mut Sheet, status: &Status, proxies: usize) {
    let progress = &status.progress;
    sheet.gauge("ringway_proxies", "Proxies that share this one's state.").set(proxies);
    sheet
        .gauge("ringway_resize_state", "1 for the state that PROXY STATUS reports.")
        .by("state", ["idle", "copying", "cutover", "cleaning"].map(|state| (state, state == status.state)));
    sheet
        .gauge("ringway_resize_undone", "Whether the latest change was given up.")
        .set(status.outcome == Some("undone"));
    sheet
        .gauge("ringway_resize_incomplete", "Whether the latest change was committed with an error.")
        .set(status.outcome == Some("committed") && status.error.is_some());
    sheet.gauge("ringway_store_up", "Whether the state's store can be reached.").set(status.store_error.is_none());
    for (name, help, level) in [
        ("ringway_epoch", "The version of the topology.", status.epoch),
        ("ringway_resize_expected_keys", "Keys that the latest change expects to move.", progress.keys_total),
        ("ringway_resize_copied_keys", "Keys that the latest change has copied.", progress.keys_copied),
        ("ringway_resize_copied_bytes", "Bytes that the latest change has copied.", progress.bytes_copied),
        ("ringway_resize_cleaned_keys", "Keys that the latest change has deleted afterwards.", progress.keys_cleaned),
    ] {
        sheet.gauge(name, help).set(level);
    }
    for (name, help, micros) in [
        ("ringway_resize_elapsed_seconds", "Time that the latest change has taken.", status.elapsed_ms as f64 * 1e3),
        ("ringway_resize_brake_seconds", "Delay on each write to a moving key.", status.brake_ms as f64 * 1e3),
        ("ringway_resize_hold_seconds", "Time that clients waited in the latest cutover.", progress.hold_us as f64),
    ] {
        sheet.gauge(name, help).set(micros / 1e6);
    }
}
