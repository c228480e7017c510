use super::{race, second_proxy};
use crate::support::wait::eventually_some;
use crate::support::{Client, Fleet};

#[test]
fn an_unguarded_update_under_the_lock_is_never_lost() {
    let fleet = Fleet::start(3);
    let other = second_proxy(&fleet);
    fleet.client().ok("MSET count 0 fence 0");
    race(&[&fleet.proxy, &other], 8, |client| {
        for _ in 0..15 {
            let lock = client.call("LOCK.ACQUIRE lock 600000 WAIT 25000");
            let (count, last_fence) = (client.call("GET count").int(), client.call("GET fence").int());
            assert!(lock[1].int() > last_fence);
            client.ok(format!("MSET count {} fence {}", count + 1, lock[1].int()));
            assert_eq!(client.call(["LOCK.RELEASE", "lock", &lock[0].text()]), 1);
        }
    });
    assert_eq!(fleet.client().call("GET count"), "120");
}

#[test]
fn a_holder_whose_lock_expired_cannot_touch_the_next_holders() {
    let fleet = Fleet::start(3);
    let (mut late, mut next) = (fleet.client(), fleet.client());
    let stale = late.call("LOCK.ACQUIRE k 20")[0].text();
    let token = next.call("LOCK.ACQUIRE k 600000 WAIT 25000")[0].text();
    assert_eq!(late.call(["LOCK.EXTEND", "k", &stale, "1"]), 0);
    assert_eq!(late.call(["LOCK.RELEASE", "k", &stale]), 0);
    assert!(late.call(["LOCK.ACQUIRE", "k", "1", "TOKEN", &stale]).is_null());
    assert_eq!(late.call("GET k"), token);

    assert_eq!(next.call(["LOCK.EXTEND", "k", &token, "900000"]), 1);
    assert!(next.call("PTTL k").int() > 600_000);
    assert_eq!(next.call(["LOCK.RELEASE", "k", &token]), 1);
}

#[test]
fn fences_rise_across_expiry_a_flush_and_a_restart() {
    let mut fleet = Fleet::start(1);
    let mut client = fleet.client();
    let take = |client: &mut Client| {
        eventually_some("the lock is free", || {
            let reply = client.call("LOCK.ACQUIRE k 5");
            (!reply.is_null() && reply.error().is_none()).then(|| reply[1].int())
        })
    };
    let mut fences = vec![take(&mut client), take(&mut client)];
    client.ok("FLUSHALL");
    fences.push(take(&mut client));
    fleet.nodes[0].restart();
    fences.push(take(&mut client));
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[test]
fn the_fence_counter_is_not_among_the_keys() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    client.call("LOCK.ACQUIRE k 600000");
    assert_eq!(client.call("KEYS *").texts(), ["k"]);
    assert_eq!(client.call("DBSIZE"), 1);
}
