//! Slowing down an address that keeps failing to log in.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Typing mistakes, and a pool of connections with an old password, are answered at once up to here.
const FREE_FAILURES: u32 = 10;
const FIRST_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(2);
/// An address that has not failed for so long starts afresh.
const MEMORY: Duration = Duration::from_secs(60);
const MAX_ADDRESSES: usize = 4096;
/// While the table is full, it is searched for old entries no more often than this.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct FailedLogins(Mutex<Failures>);

#[derive(Default)]
struct Failures {
    /// For each address, its recent failures and the time of the last. `None` stands for the Unix socket, and for the
    /// addresses that there is no room for.
    known: HashMap<Option<IpAddr>, (u32, Instant)>,
    next_sweep: Option<Instant>,
}

impl FailedLogins {
    /// Counts a failure, and returns how long its answer is to be held back. A correct login is never delayed.
    pub fn record(&self, address: Option<IpAddr>, now: Instant) -> Duration {
        let (Failures { known, next_sweep }, address) = (&mut *self.0.lock(), address.map(network));
        let is_recent = |last: Instant| now.saturating_duration_since(last) < MEMORY;
        if known.len() >= MAX_ADDRESSES && next_sweep.is_none_or(|due| due <= now) {
            *next_sweep = Some(now + SWEEP_EVERY);
            known.retain(|_, (_, last)| is_recent(*last));
        }
        let address = address.filter(|_| known.len() < MAX_ADDRESSES || known.contains_key(&address));
        let (failures, last) = known.entry(address).or_insert((0, now));
        (*failures, *last) = (if is_recent(*last) { failures.saturating_add(1) } else { 1 }, now);
        let doublings = failures.checked_sub(FREE_FAILURES + 1);
        doublings.map_or(Duration::ZERO, |count| (FIRST_DELAY * (1 << count.min(16))).min(MAX_DELAY))
    }
}

/// One IPv6 host has a whole /64 to choose from.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_keeps_failing_is_slowed_and_only_for_a_while() {
        let (logins, now) = (FailedLogins::default(), Instant::now());
        let fail = |address: &str, now| logins.record(address.parse().ok(), now);
        let delays: Vec<_> = (0..100).map(|host| fail(&format!("2001:db8::{host}"), now)).collect();
        assert_eq!(delays[9..12], [Duration::ZERO, FIRST_DELAY, FIRST_DELAY * 2]);
        assert_eq!(delays[99], MAX_DELAY);
        assert_eq!(fail("192.0.2.1", now), Duration::ZERO);
        assert_eq!(fail("2001:db8::1", now + MEMORY), Duration::ZERO);
    }
}
