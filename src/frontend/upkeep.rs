//! What a worker does by the clock, so that no request has to look at one.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::backend::{Feed, pace};
use crate::buffer;
use crate::exec::Settings;
use crate::session::{Client, Ending};

const TICK: Duration = Duration::from_millis(100);
/// Slower chores are done every so many ticks.
const SLOW_TICK: u32 = 5;
/// A client that has been quiet for this long gives back what its bursts made it take.
const QUIET: Duration = Duration::from_secs(1);

pub async fn run(worker: Rc<Worker>) {
    let executor = &worker.executor;
    loop {
        executor.feeds().for_each(Feed::probe);
        for links in executor.router.all_links() {
            links.tend();
            if executor.policy().settings.has_lease {
                links.warm(executor.policy().settings.database, true);
            }
        }
        buffer::trim_pool();
        executor.books.counters.take_rate(Instant::now());
        for _ in 0..SLOW_TICK {
            tokio::time::sleep(TICK).await;
            executor.books.clock.set(Instant::now());
            let (settings, now) = (&executor.policy().settings, executor.books.clock.now());
            executor.clients.for_each(|client| tend(client, now, settings));
            worker.memory.enforce(&executor.clients, &executor.router.all_links(), settings.limits.memory);
            executor.books.slowlog.renew();
            executor.tracker.evict();
            let routes = executor.router.routes();
            executor.hot.tick(&routes);
            worker.bustle.is_shielding.set(routes.nodes.iter().any(|node| node.lanes.are_shielding()));
            worker.bustle.move_to(now);
            pace::set_clients(worker.bustle.clients());
            executor.feeds().for_each(Feed::sync);
        }
    }
}

fn tend(client: &Client, now: u64, settings: &Settings) {
    let has_lasted = |since: u64, limit| Duration::from_micros(now.saturating_sub(since)) > limit;
    if client.stuck_since.get().is_some_and(|since| has_lasted(since, settings.timeout)) {
        client.shed("limits.input_buffer");
    }
    let is_anonymous = client.session.borrow().account.is_none();
    client.anonymous_since.update(|since| is_anonymous.then_some(since.unwrap_or(now)));
    if client.anonymous_since.get().is_some_and(|since| has_lasted(since, settings.limits.login_timeout)) {
        client.shed("limits.login_timeout");
    }
    let is_quiet = has_lasted(client.active_at.get(), QUIET);
    // A stopping proxy waits for a new client's first command, but not for long.
    if is_quiet && client.draining.get() && client.last_command.get().is_none() {
        client.end(Ending::AfterReplies);
    }
    let mut outbox = client.outbox.borrow_mut();
    if !outbox.is_empty() {
        // A slow node must not keep back the replies that came before its own.
        outbox.hurry();
        client.wake();
    } else if is_quiet {
        outbox.shrink();
    }
}
