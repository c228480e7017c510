//! Where a worker's commands are stopped: by a resize's hold, its brake or a cut-over whose outcome is not known, and
//! by `CLIENT PAUSE`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::command::{Command, Flags, Serve, Server};
use crate::error::{Error, Result};
use crate::plan::server::Stop;
use crate::ring::Ring;
use crate::topology::{PausedKeys, Topology};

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
    undecided: RefCell<Option<Arc<Topology>>>,
    brake: RefCell<Option<(Arc<Topology>, Duration)>>,
    /// Keys whose writers wait, so that a copy of them can finish.
    paused: RefCell<Option<Arc<PausedKeys>>>,
    /// Until when `CLIENT PAUSE` holds, and whether for all commands.
    stop: Cell<Option<(Instant, bool)>>,
    /// Any of these is on.
    guarded: Cell<bool>,
    /// Commands in flight, each routed by the present topology.
    busy: Cell<usize>,
    changed: Notify,
    /// Somebody waits for `busy` to reach zero.
    awaited: Cell<bool>,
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
        self.awaited.set(self.busy.get() != 0);
        !self.awaited.get()
    }

    #[inline]
    pub fn begin(&self, commands: usize) {
        self.busy.set(self.busy.get() + commands);
    }

    #[inline]
    pub fn end(&self) {
        self.busy.set(self.busy.get() - 1);
        if self.awaited.get() && self.busy.get() == 0 {
            self.notify();
        }
    }

    /// Waits out a hold. The caller must read the routes afterwards.
    pub async fn pass(&self) -> Pass<'_> {
        self.until(|| !self.is_held()).await;
        self.begin(1);
        Pass(self)
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.changed.notified().await;
        }
    }

    pub fn notify(&self) {
        self.guarded.set(
            self.is_held()
                || self.is_undecided()
                || self.brake.borrow().is_some()
                || self.paused.borrow().is_some()
                || self.stop.get().is_some(),
        );
        self.changed.notify_waiters();
    }

    pub fn set_held(&self, holder: Holder, held: bool) {
        let others = self.holders.get() & !(holder as u8);
        self.holders.set(if held { others | holder as u8 } else { others });
        self.notify();
    }

    pub fn set_undecided(&self, next: Option<Arc<Topology>>) {
        self.undecided.replace(next);
        self.notify();
    }

    pub fn set_brake(&self, brake: Option<(Arc<Topology>, Duration)>) {
        self.brake.replace(brake);
        self.notify();
    }

    pub fn set_paused(&self, paused: Option<Arc<PausedKeys>>) {
        self.paused.replace(paused);
        self.notify();
    }

    /// As on Redis, a second pause can only make the first longer and stricter.
    pub fn set_stop(self: &Rc<Self>, stop: Option<Stop>) {
        let until = |stop: Stop| Some((Instant::now().checked_add(stop.duration)?, stop.is_for_all));
        let (old, new) = (self.stop.get(), stop.and_then(until));
        self.stop.set(new.map(|new| old.map_or(new, |old| (old.0.max(new.0), old.1 || new.1))));
        self.notify();
        if self.stop.get().is_some() && old.is_none() {
            let gate = self.clone();
            tokio::task::spawn_local(async move {
                while let Some((end, _)) = gate.stop.get() {
                    if tokio::time::timeout_at(end.into(), gate.stop_lifted()).await.is_err()
                        && gate.stop.get().is_some_and(|(latest, _)| latest <= end)
                    {
                        gate.set_stop(None);
                    }
                }
            });
        }
    }

    /// Whether `CLIENT PAUSE` keeps one of the commands waiting. An operator can always look, and end it.
    pub fn stops<'a>(&self, mut commands: impl Iterator<Item = Command<'a>>) -> bool {
        let Some((_, is_for_all)) = self.stop.get() else { return false };
        commands.any(|Command { spec, .. }| match spec.serve {
            Serve::Proxy | Serve::Server(Server::Unpause) => false,
            _ => is_for_all || spec.flags.has(Flags::WRITE) || spec.flags.has(Flags::WAKES) || spec.name == "pfcount",
        })
    }

    pub async fn stop_lifted(&self) {
        self.until(|| self.stop.get().is_none()).await;
    }

    /// Whether one of the commands may write a key that is paused.
    pub fn pauses<'a>(&self, mut commands: impl Iterator<Item = Command<'a>>, ring: &Ring) -> bool {
        let paused = self.paused.borrow();
        let Some(paused) = paused.as_deref() else { return false };
        commands.any(|command| {
            let is_script = matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall);
            let is_paused = |key| paused.has_key(key) || (is_script && paused.has_token(ring.token(command.db, key)));
            // A script that declares no keys may touch any.
            command.spec.flags.has(Flags::WRITE)
                && (command.keys().any(is_paused) || (is_script && command.keys().len() == 0))
        })
    }

    pub fn is_undecided(&self) -> bool {
        self.undecided.borrow().is_some()
    }

    /// Refuses commands that may touch keys whose owner is not known.
    pub fn check_owners<'a>(&self, mut commands: impl Iterator<Item = Command<'a>>, now: &Topology) -> Result<()> {
        let undecided = self.undecided.borrow();
        let Some(next) = undecided.as_deref() else { return Ok(()) };
        let has_unnamed_keys = |command: Command| match command.spec.serve {
            Serve::Keyspace(_) | Serve::NodeWide | Serve::Sort | Serve::Copy | Serve::MoveDb => true,
            Serve::Eval | Serve::Evalsha | Serve::Fcall => command.keys().len() == 0,
            _ => false,
        };
        let is_affected = commands.any(|command| has_unnamed_keys(command) || moves(command, now, next));
        if is_affected { Err(Error::CutOverUndecided) } else { Ok(()) }
    }

    /// How long the client should wait after these commands, so that a copy can catch up.
    pub fn braking<'a>(&self, mut commands: impl Iterator<Item = Command<'a>>, now: &Topology) -> Option<Duration> {
        let brake = self.brake.borrow();
        let (next, delay) = brake.as_ref()?;
        commands.any(|command| command.spec.flags.has(Flags::WRITE) && moves(command, now, next)).then_some(*delay)
    }
}

fn moves(command: Command, now: &Topology, next: &Topology) -> bool {
    command.keys().any(|key| now.moves(next, command.db, key))
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}
