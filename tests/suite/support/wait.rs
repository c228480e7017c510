//! Waiting on conditions.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything is waited for. Only a failing test waits this long, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// How long to listen for something that must not arrive. A busy machine can only make such a check pass.
pub const MOMENT: Duration = Duration::from_millis(80);

/// Waits until `condition` holds. `what` completes "gave up waiting until ...".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

/// Waits until `attempt` gives a value.
#[track_caller]
pub fn eventually_some<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, attempt) {
        Some(value) => value,
        None => panic!("gave up waiting until {what}"),
    }
}

/// Repeats `attempt`, ever less often, until it gives a value or `limit` has passed.
pub fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = attempt() {
            return Some(value);
        }
        if Instant::now() >= deadline {
            return None;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}
