//! HTTP: the dashboard and its JSON, the metrics, and the probes. Nothing here changes the proxy.

mod assets;
mod connections;
mod history;
mod keys;
mod login;
mod metrics;
mod overview;
mod probes;
mod process;
mod ring;
mod scripts;

use std::sync::Arc;

use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::admin::Admin;
use history::History;

/// The page loads only its own files, and no string can become markup in it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// What the handlers share.
struct Site {
    admin: Arc<Admin>,
    history: Mutex<History>,
    drawing: ring::Drawing,
}

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, admin: Arc<Admin>) {
    let site = Arc::new(Site { admin, history: Mutex::default(), drawing: ring::Drawing::default() });
    let routes = assets::routes()
        .route("/api/overview", get(overview::serve))
        .route("/api/ring", get(ring::serve))
        .route_layer(from_fn_with_state(site.clone(), login::require))
        .route("/metrics", get(metrics::serve))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(probes::readiness))
        .layer(map_response(harden))
        .with_state(site.clone());
    tokio::join!(
        connections::serve(listener, routes, &site.admin.proxy, site.admin.config().reuse_port),
        history::record(&site)
    );
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
