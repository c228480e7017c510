//! What a worker does by the clock, so that no request has to look at one.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::feed::Feed;
use super::hot;
use super::session::{Ending, Session};
use super::worker::Worker;
use crate::backend::reply_wait;
use crate::buffer;
use crate::config::StateLocation;

const TICK: Duration = Duration::from_millis(100);
/// Slower chores are done every so many ticks.
const SLOW_TICK: u32 = 5;
/// A client that has been quiet for this many microseconds gives back what its bursts made it take.
const QUIET: u64 = 1_000_000;
/// A worker is busy when so many clients have sent something within so many microseconds.
const BUSY_CLIENTS: usize = 8;
const ACTIVE: u64 = 20_000;

pub async fn run(worker: Rc<Worker>) {
    loop {
        tend_links(&worker);
        buffer::trim_pool();
        for _ in 0..SLOW_TICK {
            tokio::time::sleep(TICK).await;
            worker.set_time(Instant::now());
            tend_sessions(&worker);
            worker.slow_allowance.set(worker.settings().config.slowlog.entries);
            hot::tick(&worker);
            worker.feeds().iter().for_each(|feed| feed.sync(&worker));
        }
    }
}

fn tend_links(worker: &Rc<Worker>) {
    let config = worker.settings().config.clone();
    worker.feeds().into_iter().for_each(Feed::probe);
    for node in worker.nodes() {
        node.trim();
        if node.upstream.facts().is_some_and(|facts| facts.idle_limit.is_some()) {
            node.keep_alive();
        }
        // Without etcd, the lease lapses and no new link may be opened.
        if matches!(config.state, StateLocation::Etcd(_)) {
            node.warm(worker, config.database, true);
        }
    }
}

fn tend_sessions(worker: &Worker) {
    let (config, now) = (worker.settings().config.clone(), worker.now());
    let (mut holders, mut active) = (Vec::new(), 0);
    for session in worker.sessions.borrow().values() {
        tend_session(session, now, config.timeout);
        active += usize::from(now.saturating_sub(session.active_at.get()) < ACTIVE);
        if let size @ 1.. = session.buffered() {
            holders.push((size, session.clone()));
        }
    }
    reply_wait::set_busy(active >= BUSY_CLIENTS);
    holders.sort_unstable_by_key(|(size, _)| *size);
    let (mailbox, workers) = (worker.mailbox(), &worker.proxy.workers);
    mailbox.buffered.store(holders.iter().map(|(size, _)| size).sum(), Relaxed);
    loop {
        mailbox.largest_client.store(holders.last().map_or(0, |(size, _)| *size), Relaxed);
        let over = workers.iter().map(|worker| worker.buffered.load(Relaxed)).sum::<usize>() > config.limits.memory;
        let is_worst = |size| workers.iter().all(|worker| worker.largest_client.load(Relaxed) <= size);
        let Some((size, session)) = holders.pop_if(|(size, _)| over && is_worst(*size)) else { break };
        session.shed("limits.memory, of which it has the largest share");
        mailbox.buffered.fetch_sub(size, Relaxed);
    }
}

fn tend_session(session: &Session, now: u64, patience: Duration) {
    if session.stuck_since.get().is_some_and(|since| Duration::from_micros(now.saturating_sub(since)) > patience) {
        session.shed("limits.input_buffer");
    }
    let quiet = now.saturating_sub(session.active_at.get()) > QUIET;
    // A stopping proxy waits for a new client's first command, but not for long.
    if quiet && session.worker.draining.get() && session.last_command.get().is_none() {
        session.end(Ending::AfterReplies);
    }
    let mut outbox = session.outbox.borrow_mut();
    if outbox.is_empty() {
        if quiet {
            outbox.shrink();
        }
    } else {
        // A slow node must not keep back the replies that came before its own.
        outbox.hurry();
        session.wake();
    }
}
