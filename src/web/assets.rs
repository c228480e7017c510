//! The dashboard's files, which are part of the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 18] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/attention.js", SCRIPT, include_str!("assets/attention.js")),
    ("/colours.js", SCRIPT, include_str!("assets/colours.js")),
    ("/copy.js", SCRIPT, include_str!("assets/copy.js")),
    ("/preferences.js", SCRIPT, include_str!("assets/preferences.js")),
    ("/chart.js", SCRIPT, include_str!("assets/chart.js")),
    ("/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/format.js", SCRIPT, include_str!("assets/format.js")),
    ("/keys.js", SCRIPT, include_str!("assets/keys.js")),
    ("/nodes.js", SCRIPT, include_str!("assets/nodes.js")),
    ("/scripts.js", SCRIPT, include_str!("assets/scripts.js")),
    ("/tiles.js", SCRIPT, include_str!("assets/tiles.js")),
    ("/resize.js", SCRIPT, include_str!("assets/resize.js")),
    ("/ring.js", SCRIPT, include_str!("assets/ring.js")),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES
        .into_iter()
        .fold(Router::new(), |routes, (path, kind, body)| routes.route(path, get(([(CONTENT_TYPE, kind)], body))))
}
