mod counting;
mod rotation;
mod under_pressure;

use std::time::{Duration, Instant};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn listed(items: &[Item]) -> Vec<(&str, u64)> {
    items.iter().map(|item| (str::from_utf8(&item.key).unwrap(), item.count)).collect()
}

fn passed<const G: usize>(ring: &Tracker<u64, G>, calls: usize, limit: u64, now: Instant) -> usize {
    (0..calls).filter(|_| !ring.touch_and_clamp("key", limit, now).limited).count()
}
