//! The data path that a running proxy has.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::data_path::DataPath;
use crate::frontend::Proxy;
use crate::net::Moment;
use crate::topology::{PausedKeys, Topology};

impl DataPath for Proxy {
    fn prepare(&self, next: Arc<Topology>) -> BoxFuture<'_, ()> {
        Box::pin(self.prepare(next))
    }

    fn forget_prepared(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.forget_prepared())
    }

    fn brake(&self, brake: Option<(Arc<Topology>, Duration)>) -> BoxFuture<'_, ()> {
        Box::pin(self.brake(brake))
    }

    fn pause_writes(&self, paused: Option<Arc<PausedKeys>>) -> BoxFuture<'_, ()> {
        Box::pin(self.pause_writes(paused))
    }

    fn hold(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.hold())
    }

    fn leave_undecided(&self, next: Arc<Topology>) -> BoxFuture<'_, ()> {
        Box::pin(self.leave_undecided(next))
    }

    fn release(&self, topology: Arc<Topology>) -> BoxFuture<'_, ()> {
        Box::pin(self.release(topology))
    }

    fn set_link_name(&self, name: String, valid_until: Option<Moment>) -> BoxFuture<'_, ()> {
        Box::pin(self.set_link_name(name, valid_until))
    }
}
