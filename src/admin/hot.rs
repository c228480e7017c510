//! The `PROXY` subcommands about hot keys.

use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

use super::Admin;
use crate::hot::Order;
use crate::resp::{Request, Value};

pub const HELP: &[&str] = &["HOTKEYS [<count>]", "    List the hottest keys."];

/// Called once, before clients are accepted.
pub async fn start(_admin: &Arc<Admin>, _services: &mut JoinSet<()>) {}

/// Runs `PROXY subcommand ...`. `None` if the subcommand is not one of these.
pub async fn run(admin: &Admin, request: Request<'_>) -> Option<Value> {
    request.is(1, "HOTKEYS").then_some(())?;
    admin.proxy.flush_taps().await;
    let rows = admin.proxy.hot.tracker.report(request.int(2).unwrap_or(10) as usize, Order::default(), Instant::now());
    Some(Value::array(
        rows.into_iter().map(|row| Value::map([("key", row.key.into()), ("per_second", row.per_second.into())])),
    ))
}
