//! A worker's side of a resize: holding its clients, and switching to the next topology.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::backend::{Feed, Placement};
use crate::exec::{Executor, Holder};

/// How long a cut-over waits for the events that the nodes sent before it.
const EVENT_WAIT: Duration = Duration::from_millis(50);
/// How long commands in flight get to finish before their links are dropped for having an old name.
const RENAME_WAIT: Duration = Duration::from_secs(1);

/// Closes the gate at once. The future resolves when nothing is in flight, or when the gate has opened again.
pub fn hold(executor: &Executor, holder: Holder) -> impl Future<Output = ()> + use<> {
    let gate = executor.books.gate.clone();
    gate.set_held(holder, true);
    executor.hub.set_held(true);
    async move { gate.until(|| gate.is_idle() || !gate.is_held()).await }
}

pub fn let_go(executor: &Executor, holder: Holder) {
    executor.books.gate.set_held(holder, false);
    executor.hub.set_held(executor.books.gate.is_held());
    wake_held(executor);
}

pub fn wake_held(executor: &Executor) {
    executor.clients.for_each(|client| {
        if client.held.take() {
            client.wake();
        }
    });
}

pub fn serve_by(executor: &Executor, placement: Arc<Placement>) {
    executor.router.switch(placement, None);
    executor.feeds().for_each(Feed::sync);
}

pub async fn release(executor: Rc<Executor>, next: Option<Arc<Placement>>) {
    if let Some(next) = next {
        // A keyspace event is passed on only from the key's owner, so each must be judged by the ring it was sent
        // under. A node that does not answer in time has at worst an event dropped.
        let _ = timeout(EVENT_WAIT, executor.hub.hear_out()).await;
        executor.tracker.forget_moved(&next.topology);
        serve_by(&executor, next);
        executor.books.gate.set_brake(None);
        executor.books.gate.set_paused(None);
        executor.hot.cut_over();
    }
    executor.books.gate.set_undecided(None);
    let_go(&executor, Holder::Cutover);
}

pub async fn drop_links(executor: Rc<Executor>) {
    const CAUSE: &str = "the proxy has a new lease";
    // What has not finished by then fails as it would on any lost link.
    let _ = timeout(RENAME_WAIT, hold(&executor, Holder::Renaming)).await;
    executor.router.all_links().iter().for_each(|links| links.close(CAUSE));
    executor.feeds().for_each(Feed::reconnect);
    executor.watches.break_all(CAUSE);
    let_go(&executor, Holder::Renaming);
}
