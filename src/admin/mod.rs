//! The `PROXY` command.

mod fleet;
pub mod hot;
mod reload;
mod resize;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use crate::migrate::Resizer;
use crate::proxy::{self, AdminCall, Proxy};
use crate::resp::Value;

pub use reload::Reload;

/// The subcommands that any user may run. The others change the proxy or show other clients' traffic.
const OPEN_TO_ALL: [&str; 6] = ["HELP", "NODES", "LOCATE", "STATUS", "PEERS", "CLAMPS"];

pub struct Admin {
    pub proxy: Arc<Proxy>,
    pub resizer: Resizer,
    reload: Reload,
}

impl Admin {
    /// Its background tasks go into `services`.
    pub async fn start(proxy: Arc<Proxy>, resizer: Resizer, reload: Reload, services: &mut JoinSet<()>) -> Arc<Self> {
        let admin = Arc::new(Self { proxy, resizer, reload });
        admin.proxy.set_admin(Arc::downgrade(&admin) as _);
        hot::start(&admin, services).await;
        admin
    }

    async fn answer(&self, call: &AdminCall) -> Value {
        let request = call.request.view();
        let name = String::from_utf8_lossy(&request.arg(1)[..request.arg(1).len().min(64)]).to_ascii_uppercase();
        let is_known = help().any(|line| line.split(' ').next() == Some(&name) && !name.is_empty());
        if is_known && !call.is_admin && !OPEN_TO_ALL.contains(&name.as_str()) {
            return Value::error(format!("NOPERM PROXY {name} takes a user with `admin: true`"));
        }
        match (name.as_str(), request.len()) {
            _ if !is_known => Value::error(format!("ERR unknown subcommand '{name}'. Try PROXY HELP.")),
            ("HELP", _) => Value::array(
                ["PROXY <subcommand> [<arg> ...]. Subcommands are:"].into_iter().chain(help()).map(Value::status),
            ),
            ("NODES", 2) => fleet::nodes(&self.proxy).await,
            ("LOCATE", 3) => fleet::locate(&self.proxy, call.db, request.arg(2)),
            ("AUDIT", 2) => fleet::audit(&self.proxy).await,
            ("RELOAD", 2) => {
                self.reload().await.map_or_else(|error| Value::error(format!("ERR {error}")), |()| Value::OK)
            }
            _ => match (hot::run(self, request).await, resize::run(&self.resizer, request).await) {
                (Some(reply), _) | (_, Some(reply)) => reply,
                _ => Value::error(format!("ERR wrong number of arguments for 'proxy|{}' command", name.to_lowercase())),
            },
        }
    }
}

/// Each subcommand's form, and then, indented, what it does. A subcommand exists only if it is listed here.
fn help() -> impl Iterator<Item = &'static str> {
    const OWN: &[&str] = &[
        "RELOAD",
        "    Read the configuration file again. A bad one changes nothing.",
        "HELP",
        "    Print this help.",
    ];
    [fleet::HELP, hot::HELP, resize::HELP, OWN].into_iter().flatten().copied()
}

impl proxy::Admin for Admin {
    fn run(self: Arc<Self>, call: AdminCall) -> BoxFuture<'static, Value> {
        async move { self.answer(&call).await }.boxed()
    }
}
