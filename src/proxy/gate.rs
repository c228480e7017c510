//! Where a resize stops a worker's commands: the hold, the fence and the brake.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::call::Call;
use crate::command::{Flags, Serve};
use crate::resp::Value;
use crate::topology::Topology;

/// Who holds the gate. It opens when none does.
#[derive(Clone, Copy)]
pub enum Holder {
    Cutover = 1,
    Renaming = 2,
}

#[derive(Default)]
pub struct Gate {
    holders: Cell<u8>,
    /// The topology of a cut-over whose outcome is not known.
    fence: RefCell<Option<Arc<Topology>>>,
    brake: RefCell<Option<(Arc<Topology>, Duration)>>,
    /// Any of the three is on.
    guarded: Cell<bool>,
    /// Commands in flight, each routed by the present topology.
    busy: Cell<usize>,
    changed: Notify,
    /// Somebody waits for `busy` to reach zero.
    watched: Cell<bool>,
}

/// Counts as a command in flight while it lives.
pub struct Pass<'a>(&'a Gate);

impl Gate {
    #[inline]
    pub fn is_guarded(&self) -> bool {
        self.guarded.get()
    }

    pub fn is_held(&self) -> bool {
        self.holders.get() != 0
    }

    pub fn is_idle(&self) -> bool {
        self.watched.set(self.busy.get() != 0);
        !self.watched.get()
    }

    #[inline]
    pub fn begin(&self) {
        self.busy.set(self.busy.get() + 1);
    }

    #[inline]
    pub fn end(&self) {
        self.busy.set(self.busy.get() - 1);
        if self.watched.get() && self.busy.get() == 0 {
            self.notify();
        }
    }

    /// Waits out a hold. The caller must read the routes afterwards.
    pub async fn pass(&self) -> Pass<'_> {
        self.until(|| !self.is_held()).await;
        self.begin();
        Pass(self)
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.changed.notified().await;
        }
    }

    pub fn notify(&self) {
        self.guarded.set(self.is_held() || self.fence.borrow().is_some() || self.brake.borrow().is_some());
        self.changed.notify_waiters();
    }

    pub fn set_held(&self, holder: Holder, held: bool) {
        let others = self.holders.get() & !(holder as u8);
        self.holders.set(if held { others | holder as u8 } else { others });
        self.notify();
    }

    pub fn set_fence(&self, next: Option<Arc<Topology>>) {
        self.fence.replace(next);
        self.notify();
    }

    pub fn set_brake(&self, brake: Option<(Arc<Topology>, Duration)>) {
        self.brake.replace(brake);
        self.notify();
    }

    pub fn is_fenced(&self) -> bool {
        self.fence.borrow().is_some()
    }

    /// Refuses a command that may touch keys whose owner is in doubt.
    pub fn check_fence(&self, call: Call) -> Result<(), Value> {
        let fence = self.fence.borrow();
        let Some(next) = fence.as_deref() else { return Ok(()) };
        let unnamed_keys = |call: Call| match call.spec.serve {
            Serve::Keyspace(_) | Serve::Sort | Serve::Copy | Serve::MoveDb => true,
            Serve::Eval | Serve::Evalsha | Serve::Fcall => call.keys().len() == 0,
            _ => false,
        };
        if call.any_command(|call| unnamed_keys(call) || moves(call, next)) {
            return Err(Value::error(
                "NODEDOWN the key is moving to another node, and the outcome of the cut-over is not known yet; \
                 the command did not run",
            ));
        }
        Ok(())
    }

    /// How long the client should wait after this command, so that a copy can catch up.
    pub fn braking(&self, call: Call) -> Option<Duration> {
        let brake = self.brake.borrow();
        let (next, delay) = brake.as_ref()?;
        call.any_command(|call| call.spec.flags.has(Flags::WRITE) && moves(call, next)).then_some(*delay)
    }
}

fn moves(call: Call, next: &Topology) -> bool {
    call.keys().any(|key| {
        let (now, then) = (call.routes.topology.owner(call.db(), key), next.owner(call.db(), key));
        now.name != then.name || now.address != then.address
    })
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}
