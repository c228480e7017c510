//! The `PROXY` command.

mod audit;
mod backup;
mod error;
mod fleet;
pub mod hot;
mod reload;
mod resize;
mod transactions;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use self::error::AdminError;
use crate::command::subcommands::{self, Action};
use crate::frontend::{self, AdminCall, Proxy};
use crate::migrate::Resizer;
use crate::resp::Value;
use crate::topology::Membership;

pub use reload::Reload;

pub struct Admin {
    pub proxy: Arc<Proxy>,
    pub membership: Arc<Membership>,
    pub resizer: Resizer,
    reload: Reload,
}

impl Admin {
    /// Its background tasks go into `services`.
    pub async fn start(
        proxy: Arc<Proxy>,
        membership: Arc<Membership>,
        resizer: Resizer,
        reload: Reload,
        services: &mut JoinSet<()>,
    ) -> Arc<Self> {
        let admin = Arc::new(Self { proxy, membership, resizer, reload });
        admin.proxy.set_admin(Arc::downgrade(&admin) as _);
        hot::start(&admin, services).await;
        let upgraded = admin.clone();
        services.spawn(async move { upgraded.resizer.repair_after_upgrade().await });
        admin
    }

    async fn answer(&self, call: &AdminCall) -> Result<Value, AdminError> {
        const MAX_QUOTED: usize = 64;
        let request = call.request.view();
        let name = &request.arg(1)[..request.arg(1).len().min(MAX_QUOTED)];
        let unknown = || AdminError::Unknown(String::from_utf8_lossy(name).to_ascii_uppercase());
        let subcommand = subcommands::find(name).ok_or_else(unknown)?;
        if subcommand.admin && !call.is_admin {
            return Err(AdminError::NotAdmin(subcommand));
        }
        Ok(match (subcommand.action, request.len() - 2) {
            (Action::Help, _) => Value::array(subcommands::help().map(Value::status)),
            (Action::Nodes, 0) => fleet::nodes(&self.proxy, false).await,
            (Action::Nodes, 1) if request.is(2, "SURVEY") => fleet::nodes(&self.proxy, true).await,
            (Action::Locate, 1) => fleet::locate(&self.proxy, call.db, request.arg(2)),
            (Action::Stats, 0) => fleet::stats(&self.proxy).await,
            (Action::Audit, 0) => audit::report(&self.proxy).await,
            (Action::Transactions, 0) => transactions::list(&self.proxy),
            (Action::Resolve, 2) => transactions::resolve(&self.proxy, subcommand, request).await?,
            (Action::Reload, 0) => self.reload().await.map(|()| Value::OK)?,
            (Action::HotKeys, 1) if request.is(2, "STATS") => hot::stats(self).await,
            (Action::HotKeys, _) => hot::hot_keys(self, subcommand, request).await?,
            (Action::Clamp, 2 | 3) => hot::clamps::clamp(self, request).await?,
            (Action::Unclamp, 1 | 2) => hot::clamps::unclamp(self, request).await?,
            (Action::Clamps, 0) => hot::clamps::list(self, call.is_confined),
            (Action::Status, 0) if call.is_confined => resize::status(self.resizer.status().without_key_names()),
            (Action::Status, 0) => resize::status(self.resizer.status()),
            (Action::Peers, 0) => resize::peers(self.membership.peers(), &self.proxy),
            (Action::Abort, 0) => self.resizer.abort().await.map(|()| Value::OK)?,
            (Action::Backup | Action::Restore, _) if call.is_confined => return Err(AdminError::Confined(subcommand)),
            (Action::Backup, _) => backup::backup(&self.resizer, &self.proxy.placement(), subcommand, request).await?,
            (Action::Restore, _) => backup::restore(&self.resizer, subcommand, request).await?,
            (Action::Repair, 0) => self.resizer.repair().await.map(|()| Value::OK)?,
            (Action::Repair, 1) if request.is(2, "DRYRUN") => resize::findings(self.resizer.survey().await?),
            (Action::Status | Action::Peers | Action::Abort | Action::Repair, _) => {
                return Err(AdminError::Syntax(subcommand));
            }
            _ if subcommand.changes_ring => resize::change(&self.resizer, &self.proxy, subcommand, request).await?,
            _ => return Err(AdminError::Arity(subcommand)),
        })
    }
}

impl frontend::Admin for Admin {
    fn run(self: Arc<Self>, call: AdminCall) -> BoxFuture<'static, Value> {
        async move { self.answer(&call).await.unwrap_or_else(Value::from) }.boxed()
    }
}
