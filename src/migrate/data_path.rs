//! What a resize needs from the part of the process that serves clients.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::net::Moment;
use crate::topology::{PausedKeys, Topology};

/// Each method reaches every worker of this process, and its future resolves once all of them have complied.
///
/// Calls come one at a time, except for [`Self::set_link_name`], which may come during another. Only the future of
/// [`Self::hold`] is ever dropped early while the process goes on serving.
pub trait DataPath: Send + Sync {
    /// Gets ready to serve by `next`: opens links to its new nodes, loads the remembered scripts there, and
    /// subscribes and tracks there. A node that cannot be reached is left for later.
    fn prepare(&self, next: Arc<Topology>) -> BoxFuture<'_, ()>;

    /// Drops what [`Self::prepare`] set up for a change that will not happen.
    fn forget_prepared(&self) -> BoxFuture<'_, ()>;

    /// Delays each write to a key that the given topology puts on another node, or stops doing so.
    fn brake(&self, brake: Option<(Arc<Topology>, Duration)>) -> BoxFuture<'_, ()>;

    /// Makes each command that may write one of these keys wait until they change. Commands in flight need not finish
    /// first: a write that slips through only has its key copied once more.
    fn pause_writes(&self, paused: Option<Arc<PausedKeys>>) -> BoxFuture<'_, ()>;

    /// Holds new commands and recalls blocked ones, and resolves once nothing is in flight. Whether it resolves or is
    /// dropped, [`Self::leave_undecided`] or [`Self::release`] follows.
    fn hold(&self) -> BoxFuture<'_, ()>;

    /// Serves again by the present topology, except that tokens which `next` moves fail fast. Either
    /// [`Self::release`] or another hold follows.
    fn leave_undecided(&self, next: Arc<Topology>) -> BoxFuture<'_, ()>;

    /// Serves everything by `topology`: the present one after a cancelled hold, or the one last prepared.
    fn release(&self, topology: Arc<Topology>) -> BoxFuture<'_, ()>;

    /// Links are to be named `name`, and those with another name dropped. A new link may be used only if, once it is
    /// named, `valid_until` has not passed. Each renewal of a lease repeats the name with a later time.
    fn set_link_name(&self, name: String, valid_until: Option<Moment>) -> BoxFuture<'_, ()>;
}
