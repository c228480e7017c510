//! The hot-key report, the shield, clamps and the cache.

mod cache;
mod clamps;
mod report;
pub mod shield;

use crate::support::wait::eventually_some;
use crate::support::{Client, Reply};

/// The key's row in the report, once `ready` holds for it.
#[track_caller]
fn row(client: &mut Client, key: &str, ready: impl Fn(&Reply) -> bool) -> Reply {
    eventually_some(&format!("the report shows {key}"), || {
        let report = client.call("PROXY HOTKEYS 1000");
        report.items().iter().find(|row| row.field("key").bytes() == key.as_bytes() && ready(row)).cloned()
    })
}

#[track_caller]
fn stat(client: &mut Client, name: &str) -> i64 {
    client.call("PROXY HOTKEYS STATS").field(name).int()
}

#[track_caller]
fn repeat(client: &mut Client, command: &str, times: usize) -> Vec<Reply> {
    client.pipeline(std::iter::repeat_n(command, times))
}
