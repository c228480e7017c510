//! The pushes that a client's own command causes, in their place among its replies.
//!
//! They come on other links than the reply. So after a command that may cause some, the client's next one waits until
//! those links have been heard out.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::monitor::Monitors;
use super::routes::{Router, Routes};
use super::shared_links::Reservation;
use super::waiter::{Waiter, exchange};
use crate::backend::{Facts, Feed, SideLink, Upstream, success};
use crate::blocking::Lines;
use crate::command::{self, Command, Keyspace, Recipe, Serve};
use crate::plan::scripts::is_call;
use crate::pubsub::{Hub, notification};
use crate::resp::Protocol;
use crate::resp::requests::request;
use crate::session::{Client, Ending, Pause};
use crate::tracking::{Accesses, Tracker, Window};

/// So many of a client's writes are remembered before it is made to wait for them.
const MAX_WRITTEN: usize = 4096;
/// How long a window stays open for a command that blocks.
const BLOCKED_WINDOW: Duration = Duration::from_millis(100);

pub struct OwnNews {
    pub tracker: Rc<Tracker>,
    pub hub: Rc<Hub>,
    pub monitors: Rc<Monitors>,
    pub router: Rc<Router>,
    pub lines: Arc<Lines>,
    /// By the client's id.
    pub states: RefCell<HashMap<u64, State>>,
}

#[derive(Default)]
pub struct State {
    /// The hashes of the keys of its unanswered writes. The news of those must not cancel a later read.
    written: HashSet<u64>,
    /// In BCAST mode: the nodes to hear out at the end of the burst.
    owed: Vec<Arc<Upstream>>,
    /// It has waited for what its next command needs.
    is_prepared: bool,
    window: Option<Opened>,
}

/// A window with the links that it is open on.
struct Opened {
    window: Rc<Window>,
    nodes: Vec<Arc<Upstream>>,
    armed: Vec<Armed>,
}

struct Armed {
    reservation: Reservation,
    /// Its connection on the node. Another would not be tracking.
    id: Option<i64>,
    witness: Rc<SideLink>,
}

/// What is left to do once a command has been dispatched.
#[derive(Default)]
pub struct Sequel {
    pub accesses: Accesses,
    invalidating: Vec<Arc<Upstream>>,
    echo: Option<(Rc<Feed>, Vec<Arc<Upstream>>)>,
    window: Option<Opened>,
    has_gap: bool,
    is_monitored: bool,
    stirs_waiters: bool,
}

impl OwnNews {
    /// A `false` is certain.
    pub fn may_concern(&self, client: &Client, command: Command) -> bool {
        let session = client.session.borrow();
        let is_special = |command: Command| {
            (command.spec.serve == Serve::Client(command::Client::Tracking)) || stirs_waiters(command)
        };
        (session.queue.is_none() || command.is_exec())
            && (session.hears_of_others() || self.monitors.any() || session.expand(command).any(is_special))
    }

    /// Breaks if the command must be offered again later. `script` is as for [`Accesses::of`], and `ends_burst` says
    /// that no other request is at hand.
    pub fn prepare(
        self: &Rc<Self>,
        client: &Rc<Client>,
        (command, script): (Command, Option<(bool, bool)>),
        (routes, facts): (&Routes, &Facts),
        ends_burst: bool,
    ) -> ControlFlow<(), Sequel> {
        let session = client.session.borrow();
        let (accesses, commands) = (Accesses::of(&session, command, script), session.expand(command));
        let mut sequel = Sequel {
            is_monitored: self.monitors.any() && commands.clone().any(is_call),
            stirs_waiters: commands.clone().any(stirs_waiters),
            ..Sequel::default()
        };
        if session.tracking.is_some() || (accesses.switches_tracking && command.is_exec()) {
            (sequel.invalidating, sequel.window) = self.track(client, &accesses, routes, ends_burst)?;
        }
        if session.protocol == Protocol::Resp3
            && let Some(feed) = self.hub.echo_of(client, commands.clone())
        {
            let is_keyed = commands.clone().all(|command| command.keys().len() > 0 && !is_call(command));
            let keys = accesses.keys.iter().map(|(key, access)| (access.db, key.as_slice()));
            sequel.echo = Some((feed, if is_keyed { nodes_of(routes, keys) } else { all_nodes(routes) }));
            sequel.has_gap = facts.version_numbers() < vec![7, 2] && notification::precedes_reply(command.spec.name);
        }
        // Redis 8 tells a client of its own flush ahead of the reply.
        sequel.has_gap |= command.spec.serve == Serve::Keyspace(Keyspace::Flush)
            && session.tracking.is_some()
            && (facts.server == "redis" && facts.version_numbers() >= vec![8]);
        sequel.has_gap &= !may_block(command);
        if sequel.has_gap {
            client.outbox.borrow_mut().open_gap();
        }
        ControlFlow::Continue(Sequel { accesses, ..sequel })
    }

    pub fn follow(self: &Rc<Self>, client: &Rc<Client>, sequel: Sequel) {
        let Sequel { invalidating, echo, window, has_gap, is_monitored, stirs_waiters, .. } = sequel;
        if invalidating.is_empty() && echo.is_none() && window.is_none() && !(has_gap || is_monitored || stirs_waiters)
        {
            return;
        }
        let (this, client, pause) = (self.clone(), client.clone(), Pause::new(client));
        tokio::task::spawn_local(async move {
            let mut window = window;
            // What is withheld from a client that waits must reach it meanwhile.
            while window.is_some() && timeout(BLOCKED_WINDOW, client.answered()).await.is_err() {
                if let Some(opened) = window.take_if(|_| client.is_blocked()) {
                    this.tracker.feed.hear_out(&opened.nodes).await;
                    this.close(&client, opened).await;
                }
            }
            client.answered().await;
            if stirs_waiters {
                this.lines.changed(None);
            }
            let messages = join_all(echo.iter().map(|(feed, nodes)| feed.hear_out(nodes)));
            let calls = join_all(is_monitored.then(|| this.monitors.hear_out()));
            tokio::join!(this.tracker.feed.hear_out(&invalidating), messages, calls);
            this.tracker.end_flush();
            if let Some(opened) = window {
                this.close(&client, opened).await;
            }
            client.outbox.borrow_mut().close_gap();
            drop(pause);
        });
    }

    pub fn forget(&self, client: &Client) {
        self.states.borrow_mut().remove(&client.id);
    }

    /// Returns the nodes whose invalidations must come before the client's next reply, and the command's window.
    fn track(
        self: &Rc<Self>,
        client: &Rc<Client>,
        accesses: &Accesses,
        routes: &Routes,
        ends_burst: bool,
    ) -> ControlFlow<(), (Vec<Arc<Upstream>>, Option<Opened>)> {
        let mut states = self.states.borrow_mut();
        let state = states.entry(client.id).or_default();
        if client.in_flight() == 0 {
            state.written.clear();
        }
        let keys = || accesses.keys.iter().map(|(key, access)| (access, key.as_slice()));
        if !std::mem::take(&mut state.is_prepared) {
            let window = self.tracker.window(client, accesses);
            let unsettled = keys().filter(|(access, key)| access.is_read && state.written.contains(&xxh3_64(key)));
            let unsettled = nodes_of(routes, unsettled.map(|(access, key)| (access.db, key)));
            if window.is_some() || !unsettled.is_empty() || state.written.len() > MAX_WRITTEN {
                tokio::task::spawn_local(self.clone().get_ready(client.clone(), Pause::new(client), unsettled, window));
                return ControlFlow::Break(());
            }
        }
        let written = || keys().filter(|(access, _)| access.is_written);
        let followed = written().filter(|(_, key)| self.tracker.follows(client, key));
        let mut nodes = if accesses.writes_any {
            all_nodes(routes)
        } else {
            nodes_of(routes, followed.map(|(access, key)| (access.db, key)))
        };
        let window = state.window.take();
        if client.session.borrow().tracking.as_ref().is_some_and(|options| options.broadcast) && !accesses.writes_any {
            // Redis sends these after all the replies of a burst.
            merge(&mut state.owed, std::mem::take(&mut nodes));
            if ends_burst {
                nodes = std::mem::take(&mut state.owed);
            }
        } else {
            state.written.extend(written().map(|(_, key)| xxh3_64(key)));
        }
        merge(&mut nodes, window.iter().flat_map(|opened| opened.nodes.clone()));
        ControlFlow::Continue((nodes, window))
    }

    async fn get_ready(
        self: Rc<Self>,
        client: Rc<Client>,
        pause: Pause,
        mut unsettled: Vec<Arc<Upstream>>,
        window: Option<Rc<Window>>,
    ) {
        client.answered().await;
        let window = match window {
            Some(window) => Some(self.arm(&client, window).await),
            None => None,
        };
        merge(&mut unsettled, window.iter().flat_map(|opened| opened.nodes.clone()));
        self.tracker.feed.hear_out(&unsettled).await;
        window.iter().for_each(|opened| opened.window.open());
        if client.ending() != Ending::Now {
            let mut states = self.states.borrow_mut();
            let state = states.entry(client.id).or_default();
            (state.is_prepared, state.window) = (true, window);
        }
        drop(pause);
    }

    async fn arm(&self, client: &Client, window: Rc<Window>) -> Opened {
        let (routes, keys, mut by_link) = (self.router.routes(), window.keys(), BTreeMap::<_, Vec<_>>::new());
        for (db, key) in &keys {
            by_link.entry((routes.ring().locate(*db, key), *db)).or_default().push(key.as_slice());
        }
        let nodes = nodes_of(&routes, keys.iter().map(|(db, key)| (*db, key.as_slice())));
        for feed in [&*self.tracker.feed, self.tracker.witness()] {
            if !nodes.iter().all(|node| feed.hears(node)) {
                feed.sync();
                feed.hear_out(&nodes).await;
            }
        }
        let protocol = client.session.borrow().protocol;
        let arm = async |(&(node, db), keys): (&(usize, u32), &Vec<&[u8]>)| {
            let links = &routes.nodes[node];
            let witness = self.tracker.witness().link(&links.upstream)?;
            let requests = window.arming(keys, witness.id()?);
            let mut armed = Armed { reservation: links.shared.reserve(client.id, protocol, db)?, id: None, witness };
            let replies = join_all(requests.map(|request| exchange(&armed.reservation.link, &request, 0))).await;
            armed.id = armed.reservation.link.id();
            replies.into_iter().all(|reply| success(reply).is_ok()).then_some(armed)
        };
        let armed = join_all(by_link.iter().map(arm)).await;
        window.is_witnessed.update(|is_witnessed| is_witnessed && armed.iter().all(Option::is_some));
        Opened { window, nodes, armed: armed.into_iter().flatten().collect() }
    }

    async fn close(&self, client: &Client, Opened { window, nodes, armed }: Opened) {
        window.start_closing();
        if window.has_changes() {
            self.tracker.witness().hear_out(&nodes).await;
        }
        let has_held = |armed: &Armed| armed.reservation.link.id() == armed.id && !armed.witness.is_closed();
        window.is_witnessed.update(|is_witnessed| is_witnessed && armed.iter().all(has_held));
        self.tracker.close(client, window);
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        self.reservation.link.send(&request(&[b"CLIENT", b"TRACKING", b"OFF"]), 0, Waiter::Nobody);
    }
}

/// It can end a wait, and the nodes' invalidations do not tell of it.
fn stirs_waiters(command: Command) -> bool {
    command.spec.serve == Serve::Keyspace(Keyspace::Swapdb) || command.spec.name == "xgroup|destroy"
}

fn may_block(command: Command) -> bool {
    matches!(command.spec.serve, Serve::Block(_) | Serve::Xread | Serve::Recipe(Recipe::LockAcquire))
}

fn all_nodes(routes: &Routes) -> Vec<Arc<Upstream>> {
    routes.nodes.iter().map(|node| node.upstream.clone()).collect()
}

fn nodes_of<'a>(routes: &Routes, keys: impl Iterator<Item = (u32, &'a [u8])>) -> Vec<Arc<Upstream>> {
    let mut nodes = Vec::new();
    merge(&mut nodes, keys.map(|(db, key)| routes.nodes[routes.ring().locate(db, key)].upstream.clone()));
    nodes
}

fn merge(nodes: &mut Vec<Arc<Upstream>>, more: impl IntoIterator<Item = Arc<Upstream>>) {
    for node in more {
        if !nodes.iter().any(|known| Arc::ptr_eq(known, &node)) {
            nodes.push(node);
        }
    }
}
