//! The state that all workers have in common. Each worker's parts are handed their own pieces of it when it starts.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::acl::Denials;
use super::admin::AdminLine;
use super::audit::Audit;
use super::gate::Gate;
use super::hot::Heard;
use super::info::Reporter;
use super::monitor::MonitorLines;
use super::peers::Peers;
use super::routes::Router;
use super::scripts::Turns;
use super::settings::Settings;
use super::slowlog::Slowlog;
use super::sponsor::Fellowship;
use super::stats::Meter;
use crate::backend::Allowance;
use crate::blocking::Lines;
use crate::hotkeys::HotKeys;
use crate::mailbox::Mailboxes;
use crate::pubsub::Census;
use crate::recipes::quorum::Keeper;
use crate::script::{Catalogue, Engine, Limits};
use crate::session::{Clients, FailedLogins};
use crate::txn::Marks;

#[derive(Clone)]
pub struct Shared {
    pub started: Instant,
    pub hot_keys: Arc<HotKeys>,
    pub meter: Arc<Meter>,
    pub audit: Arc<Audit>,
    pub admin: Arc<AdminLine>,
    pub failed_logins: Arc<FailedLogins>,
    pub keeper: Arc<Keeper>,
    pub(super) clients: Arc<Mailboxes<Clients>>,
    pub(super) reporter: Arc<Reporter>,
    pub(super) census: Arc<Census>,
    pub scripts: Arc<Catalogue>,
    /// Release 0.1 may have left keys on the wrong nodes, and they have not been moved yet.
    pub is_unrepaired: Arc<AtomicBool>,
    pub(super) engine: Arc<Engine>,
    pub(super) turns: Arc<Turns>,
    pub(super) allowance: Arc<Allowance>,
    pub(super) heard: Arc<Heard>,
    pub(super) slowlog: Arc<Slowlog>,
    pub(super) monitor_lines: Arc<MonitorLines>,
    pub(super) fellowship: Fellowship,
    pub(super) routers: Arc<Mailboxes<Router>>,
    pub(super) lines: Arc<Lines>,
    pub(super) gates: Arc<Mailboxes<Gate>>,
    pub(super) denials: Arc<Denials>,
    /// The size of the tables of tracked keys.
    pub(super) tracked: Arc<AtomicUsize>,
    /// Held during a `CONFIG SET`.
    pub(super) configuring: Arc<tokio::sync::Mutex<()>>,
}

impl Shared {
    /// `PROXY` commands will run on the caller's runtime.
    pub fn new(settings: &Settings) -> Self {
        let (started, workers) = (Instant::now(), settings.workers);
        let (allowance, census, scripts): (Arc<Allowance>, Arc<Census>, Arc<Catalogue>) = Default::default();
        let meter = Arc::new(Meter::new(workers, allowance.clone()));
        let run_id = format!("{:032x}{:08x}", fastrand::u128(..), fastrand::u32(..));
        let reporter = Reporter {
            started,
            run_id,
            meter: meter.clone(),
            census: census.clone(),
            scripts: scripts.clone(),
            at_reset: Default::default(),
        };
        Self {
            started,
            hot_keys: HotKeys::new(&settings.hotkeys, started),
            meter,
            audit: Arc::new(Audit::new(workers)),
            admin: Arc::new(AdminLine { admin: OnceLock::new(), main: tokio::runtime::Handle::current() }),
            failed_logins: Arc::default(),
            keeper: Arc::default(),
            clients: Arc::new(Mailboxes::new(workers)),
            reporter: Arc::new(reporter),
            census,
            scripts,
            is_unrepaired: Arc::default(),
            engine: Arc::new(Engine::new(Limits::default())),
            turns: Arc::default(),
            allowance,
            heard: Arc::default(),
            slowlog: Arc::default(),
            monitor_lines: Arc::default(),
            fellowship: Fellowship { marks: Marks::new(fastrand::u64(..)), leases: Arc::default() },
            routers: Arc::new(Mailboxes::new(workers)),
            lines: Arc::default(),
            gates: Arc::new(Mailboxes::new(workers)),
            denials: Arc::default(),
            tracked: Arc::default(),
            configuring: Arc::default(),
        }
    }

    pub fn needs_repair(&self) -> bool {
        self.is_unrepaired.load(Relaxed)
    }

    pub fn marks(&self) -> &Marks {
        &self.fellowship.marks
    }

    pub fn peers(&self) -> Peers {
        let (Fellowship { marks, leases }, hot_keys) = (self.fellowship.clone(), self.hot_keys.clone());
        Peers { marks, workers: self.routers.clone(), hot_keys, leases, started: self.started }
    }
}
