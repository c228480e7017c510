//! The order in which the process's blocked clients are served.
//!
//! A node keeps that order for the clients that are blocked on it. A client that cannot be there stands in a line here:
//! one whose keys are on several nodes, one that has been recalled, and whoever came after one of those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default)]
pub struct Lines(Mutex<State>);

#[derive(Default)]
struct State {
    arrivals: u64,
    /// By the hash of a key's name, which is all that an invalidation tells, and then by what is waited for there.
    lines: HashMap<u64, BTreeMap<u64, Line>>,
    waiters: HashMap<u64, Waiter>,
}

/// Waiters by their arrival.
#[derive(Default)]
struct Line {
    here: BTreeSet<u64>,
    elsewhere: BTreeSet<u64>,
}

#[derive(Default)]
struct Waiter {
    /// One of its keys may have something for it.
    has_news: bool,
    /// An earlier waiter has left the node, so it must leave too.
    is_recalled: bool,
    signal: Arc<Notify>,
}

/// One client's place, from its arrival until it is dropped.
pub struct Place {
    lines: Arc<Lines>,
    arrival: u64,
    keys: Vec<u64>,
    class: u64,
    signal: Arc<Notify>,
}

impl Lines {
    /// Waiters compete if they have a key and a `class` in common. With none, it competes with nobody.
    pub fn arrive<'a>(self: &Arc<Self>, keys: impl Iterator<Item = &'a [u8]>, class: Option<&[u8]>) -> Place {
        let (keys, state) = (Vec::from_iter(keys.map(xxh3_64)), &mut *self.0.lock());
        state.arrivals += 1;
        let (arrival, class) = (state.arrivals, class.map_or(state.arrivals, xxh3_64));
        let signal = state.waiters.entry(arrival).or_default().signal.clone();
        keys.iter().for_each(|&key| _ = state.line(key, class).elsewhere.insert(arrival));
        Place { lines: self.clone(), arrival, keys, class, signal }
    }

    /// Tells the first in each line for the key, or with `None` for any key.
    pub fn changed(&self, key: Option<&[u8]>) {
        let State { lines, waiters, .. } = &mut *self.0.lock();
        let (one, all) = (key.and_then(|key| lines.get(&xxh3_64(key))), key.is_none().then(|| lines.values()));
        for line in one.into_iter().chain(all.into_iter().flatten()).flat_map(BTreeMap::values) {
            signal(waiters, line.here.first(), |waiter| waiter.has_news = true);
        }
    }
}

impl State {
    fn line(&mut self, key: u64, class: u64) -> &mut Line {
        self.lines.entry(key).or_default().entry(class).or_default()
    }
}

impl Place {
    /// For each of its keys, whether nobody stands here ahead of it.
    pub fn firsts(&self) -> Vec<bool> {
        let mut state = self.lines.0.lock();
        self.keys
            .iter()
            .map(|&key| state.line(key, self.class).here.first().is_none_or(|first| *first >= self.arrival))
            .collect()
    }

    /// Waits here from now on. Later waiters that are on the node are recalled, or they would be served first.
    pub fn stand_in_line(&self) {
        let State { lines, waiters, .. } = &mut *self.lines.0.lock();
        waiters.entry(self.arrival).or_default().is_recalled = false;
        for key in &self.keys {
            let line = lines.entry(*key).or_default().entry(self.class).or_default();
            if line.elsewhere.remove(&self.arrival) {
                line.here.insert(self.arrival);
                line.elsewhere
                    .range(self.arrival..)
                    .for_each(|later| signal(waiters, Some(later), |it| it.is_recalled = true));
            }
        }
    }

    /// It is blocked on its node, so the next may follow.
    pub fn leave_line(&self) {
        let State { lines, waiters, .. } = &mut *self.lines.0.lock();
        for key in &self.keys {
            let line = lines.entry(*key).or_default().entry(self.class).or_default();
            if line.here.remove(&self.arrival) {
                line.elsewhere.insert(self.arrival);
                signal(waiters, line.here.first(), |_| {});
            }
        }
    }

    /// Has it look again at once.
    pub fn signal_self(&self) {
        self.signal.notify_one();
    }

    pub fn take_news(&self) -> bool {
        std::mem::take(&mut self.lines.0.lock().waiters.entry(self.arrival).or_default().has_news)
    }

    /// Resolves when it has news, or has moved up.
    pub async fn signalled(&self) {
        self.signal.notified().await;
    }

    pub async fn recalled(&self) {
        while !self.lines.0.lock().waiters.entry(self.arrival).or_default().is_recalled {
            self.signalled().await;
        }
    }
}

impl Drop for Place {
    /// What it was woken for may be enough for the next as well.
    fn drop(&mut self) {
        let State { lines, waiters, .. } = &mut *self.lines.0.lock();
        waiters.remove(&self.arrival);
        for key in &self.keys {
            let Some(classes) = lines.get_mut(key) else { continue };
            if let Some(line) = classes.get_mut(&self.class) {
                line.here.remove(&self.arrival);
                line.elsewhere.remove(&self.arrival);
                signal(waiters, line.here.first().filter(|first| **first > self.arrival), |waiter| {
                    waiter.has_news = true
                });
                if line.here.is_empty() && line.elsewhere.is_empty() {
                    classes.remove(&self.class);
                }
            }
            if classes.is_empty() {
                lines.remove(key);
            }
        }
    }
}

fn signal(waiters: &mut HashMap<u64, Waiter>, arrival: Option<&u64>, change: impl FnOnce(&mut Waiter)) {
    if let Some(waiter) = arrival.and_then(|arrival| waiters.get_mut(arrival)) {
        change(waiter);
        waiter.signal.notify_one();
    }
}
