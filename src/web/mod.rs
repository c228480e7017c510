//! HTTP.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::admin::Admin;

pub async fn serve(listener: TcpListener, admin: Arc<Admin>) {
    let routes = Router::new().route("/healthz", get("ok\n")).with_state(admin);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "the HTTP server has stopped");
    }
}
