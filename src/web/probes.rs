//! `/readyz`. It needs no login, so it names no node.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;

use super::Site;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Demand {
    /// All of them by default. A load balancer asks for fewer, since every proxy loses a node at the same time.
    min_nodes: Option<usize>,
}

pub async fn readiness(State(site): State<Arc<Site>>, Query(demand): Query<Demand>) -> (StatusCode, String) {
    let proxy = &site.admin.proxy;
    if proxy.draining.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "not ready: draining\n".to_owned());
    }
    let upstreams = &proxy.placement().upstreams;
    let (up, all) = (upstreams.iter().filter(|upstream| upstream.is_up()).count(), upstreams.len());
    let (status, verdict) = match up >= demand.min_nodes.unwrap_or(all) {
        true => (StatusCode::OK, "ready"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready"),
    };
    (status, format!("{verdict}: {up} of {all} nodes are up\n"))
}
