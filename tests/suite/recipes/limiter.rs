use std::thread;
use std::time::Duration;

use super::{ints, race, second_proxy};
use crate::support::{Fleet, Proxy, eventually};

/// The `remaining` of each hit that passed, when 16 clients each try 25 times.
fn remaining_after_race(proxies: &[&Proxy], command: &str, passed: i64, remaining_at: usize) -> Vec<i64> {
    let replies = race(proxies, 16, |client| (0..25).map(|_| client.call(command)).collect::<Vec<_>>()).concat();
    let mut remaining: Vec<_> =
        replies.iter().filter(|reply| reply[0] == passed).map(|reply| reply[remaining_at].int()).collect();
    remaining.sort();
    remaining
}

#[test]
fn racing_clients_get_exactly_the_limit_through_one_proxy_or_two() {
    let fleet = Fleet::start(3);
    let other = second_proxy(&fleet);
    let each_once: Vec<i64> = (0..100).collect();
    for proxies in [&[&fleet.proxy][..], &[&fleet.proxy, &other]] {
        assert_eq!(remaining_after_race(proxies, "LIMIT.HIT log 100 3600000", 1, 1), each_once);
        assert_eq!(remaining_after_race(proxies, "LIMIT.HIT strict 100 3600000 PENALIZE", 1, 1), each_once);
        assert_eq!(remaining_after_race(proxies, "CL.THROTTLE cell 99 1 3600", 0, 2), each_once);
        assert_eq!(fleet.client().call("ZCARD strict"), 100);
        assert_eq!(fleet.client().call("DEL log strict cell"), 3);
    }
}

#[test]
fn a_hit_passes_once_retry_after_has_gone_by() {
    let fleet = Fleet::start(1);
    let mut client = fleet.client();
    for cost in [1, 2, 3, 1, 2] {
        let hit = format!("LIMIT.HIT k 3 120 COST {cost}");
        let [_, _, retry_after, reset_after] =
            std::iter::repeat_with(|| ints(&client.call(&hit))).find(|reply| reply[0] == 0).unwrap();
        assert!((1..=reset_after).contains(&retry_after) && reset_after <= 120, "{retry_after}, {reset_after}");
        // The promise under test is about time itself, and a sleep can only be longer than asked.
        thread::sleep(Duration::from_millis(retry_after as u64));
        assert_eq!(client.call(&hit)[0], 1);
    }
}

#[test]
fn hits_in_one_transaction_count_separately() {
    let fleet = Fleet::start(1);
    let commands = [vec!["MULTI"], vec!["LIMIT.HIT k 300 3600000"; 301], vec!["EXEC"]].concat();
    let replies = fleet.client().pipeline(commands).pop().unwrap();
    assert!(replies.items().iter().map(|reply| reply[0].int()).eq([1; 300].into_iter().chain([0])), "{replies:?}");
    assert_eq!(fleet.client().call("ZCARD k"), 300);
}

#[test]
fn the_state_lies_under_the_key_as_given_and_expires() {
    let fleet = Fleet::start(3);
    let (mut client, key) = (fleet.client(), fleet.key_on(2));
    client.ok("SELECT 4");
    assert_eq!(ints(&client.call(format!("LIMIT.HIT {key} 5 60000 COST 2"))), [1, 3, 0, 60_000]);
    assert_eq!(ints::<4>(&client.call(format!("LIMIT.PEEK {key} 5 60000")))[..3], [1, 3, 0]);
    assert_eq!(fleet.nodes[2].keys(4), [key]);

    assert_eq!(ints(&client.call("CL.THROTTLE cell 15 30 60 1")), [0, 16, 15, -1, 2]);
    client.call("LIMIT.HIT brief-log 5 20");
    client.call("CL.THROTTLE brief-cell 5 50 1");
    eventually("both keys have expired", || client.call("EXISTS brief-log brief-cell") == 0);
}
