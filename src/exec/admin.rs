//! Handing `PROXY ...` to the main thread.

use std::sync::{Arc, OnceLock, Weak};

use futures_util::future::BoxFuture;

use crate::command::Command;
use crate::error::{Error, Result};
use crate::resp::{OwnedRequest, Value};
use crate::session::Account;

/// Answers `PROXY ...`, on the main runtime.
pub trait Admin: Send + Sync {
    fn run(self: Arc<Self>, call: AdminCall) -> BoxFuture<'static, Value>;
}

pub struct AdminCall {
    pub request: OwnedRequest,
    /// The client's database.
    pub db: u32,
    pub is_admin: bool,
    /// Its user may touch only some keys, and must not learn the names of others.
    pub is_confined: bool,
}

pub struct AdminLine {
    pub admin: OnceLock<Weak<dyn Admin>>,
    pub main: tokio::runtime::Handle,
}

impl AdminLine {
    pub async fn ask(&self, command: Command<'_>, account: Option<&Account>) -> Result {
        let admin = self.admin.get().and_then(Weak::upgrade).ok_or(Error::NotRunning)?;
        let call = AdminCall {
            request: command.request.to_owned(),
            db: command.db,
            is_admin: account.is_some_and(|account| account.admin),
            is_confined: account.is_none_or(Account::is_confined),
        };
        self.main.spawn(admin.run(call)).await.map_err(|_| Error::NotRunning)
    }
}
