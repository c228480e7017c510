use std::collections::HashSet;
use std::time::Duration;

use super::{MINUTE, Node, call};
use crate::command::Recipe;
use crate::own_keys::FENCE;
use crate::recipes::{RecipeResult, result_of};
use crate::resp::Frame;

fn fence(node: &mut Node, line: &str) -> i64 {
    node.run(line).frame().item(1).and_then(|fence| fence.int()).expect("the lock is free")
}

#[test]
fn only_the_holder_can_take_again_extend_or_release() {
    let mut node = Node::start();
    let first = fence(&mut node, "LOCK.ACQUIRE k 60000 TOKEN mine");
    assert_eq!(node.run("GET k").frame().text(), Some("mine"));
    assert!(node.run("LOCK.ACQUIRE k 900000 TOKEN other").frame().is_null());
    assert_eq!(node.int("LOCK.EXTEND k other 900000"), 0);
    assert_eq!(node.int("LOCK.RELEASE k other"), 0);
    assert!((1..=60_000).contains(&node.int("PTTL k")));

    assert_eq!(fence(&mut node, "LOCK.ACQUIRE k 200000 TOKEN mine"), first + 1);
    assert!((60_001..=200_000).contains(&node.int("PTTL k")));
    assert_eq!(node.int("LOCK.EXTEND k mine 900000"), 1);
    assert!(node.int("PTTL k") > 200_000);
    assert_eq!(node.int("LOCK.RELEASE k mine"), 1);
    assert_eq!((node.int("LOCK.RELEASE k mine"), node.int("LOCK.EXTEND k mine 1000")), (0, 0));
}

#[test]
fn fences_rise_by_one_while_the_clock_stands_still_or_steps_back() {
    let mut node = Node::start();
    let first = node.now;
    for step in 0..20 {
        assert_eq!(fence(&mut node, "LOCK.ACQUIRE k 60000 TOKEN t"), first + step);
        node.now -= step % 2 * MINUTE;
    }
    assert_eq!(node.int(&format!("GET {FENCE}")), first + 19);
}

#[test]
fn the_clock_stands_in_for_a_counter_that_is_gone_or_spoilt() {
    let mut node = Node::start();
    for damage in ["FLUSHALL".into(), format!("SET {FENCE} junk"), format!("ZUNIONSTORE {FENCE} 1 set")] {
        node.run("SADD set a");
        node.run(&damage);
        node.now += 1;
        assert_eq!(fence(&mut node, "LOCK.ACQUIRE k 60000 TOKEN t"), node.now);
    }
}

#[test]
fn all_databases_share_one_counter_and_the_link_keeps_its_own() {
    let mut node = Node::start();
    let first = fence(&mut node, "LOCK.ACQUIRE k 60000 TOKEN zero");
    node.run("SELECT 3");
    assert_eq!(fence(&mut node, "LOCK.ACQUIRE k 60000 TOKEN three"), first + 1);
    assert_eq!(node.run("GET k").frame().text(), Some("three"));
    assert_eq!(node.int("DBSIZE"), 1);
}

#[test]
fn a_lock_that_is_held_is_nil_in_both_protocols() {
    let mut node = Node::start();
    node.run("SET k theirs");
    assert_eq!(node.run("LOCK.ACQUIRE k 1000").frame().raw(), b"$-1\r\n");
    node.run("HELLO 3");
    assert_eq!(node.run("LOCK.ACQUIRE k 1000").frame().raw(), b"_\r\n");
}

#[test]
fn every_bit_of_a_token_varies() {
    let mut node = Node::start();
    let mut token =
        |key| node.run(&format!("LOCK.ACQUIRE {key} 1000")).frame().item(0).unwrap().text().unwrap().to_owned();
    let tokens: HashSet<u128> = (0..64).map(|key| u128::from_str_radix(&token(key), 16).unwrap()).collect();
    assert_eq!(tokens.len(), 64);
    assert_eq!(tokens.iter().fold((0, u128::MAX), |(any, all), token| (any | token, all & token)), (u128::MAX, 0));
}

#[test]
fn a_call_runs_by_digest_once_it_has_run_by_body_and_can_be_given_back() {
    let mut node = Node::start();
    let acquire = call("LOCK.ACQUIRE k 60000 WAIT 250").unwrap();
    assert_eq!(acquire.wait, Some(Duration::from_millis(250)));
    let (mut by_body, mut by_sha, mut release) = (Vec::new(), Vec::new(), Vec::new());
    acquire.write(&mut by_body, false);
    acquire.write(&mut by_sha, true);
    acquire.write_release(&mut release);

    assert!(node.server.exchange(&by_sha).frame().is_error("NOSCRIPT"));
    let (first, second) = (node.server.exchange(&by_body), node.server.exchange(&by_sha));
    assert_eq!(first.frame().item(0).unwrap(), second.frame().item(0).unwrap());
    assert_eq!(node.server.exchange(&release).frame().int(), Some(1));
    assert_eq!(node.int("EXISTS k"), 0);
}

#[test]
fn every_reply_is_counted_under_its_outcome() {
    let cases: [(Recipe, &[u8]); 11] = [
        (Recipe::LimitHit, b"*2\r\n:1\r\n:0\r\n"),
        (Recipe::LimitHit, b"*2\r\n:0\r\n:1\r\n"),
        (Recipe::LimitPeek, b"*2\r\n:1\r\n:0\r\n"),
        (Recipe::Throttle, b"*2\r\n:0\r\n:1\r\n"),
        (Recipe::Throttle, b"*2\r\n:1\r\n:1\r\n"),
        (Recipe::LockAcquire, b"*2\r\n$1\r\nt\r\n:7\r\n"),
        (Recipe::LockAcquire, b"_\r\n"),
        (Recipe::LockExtend, b":1\r\n"),
        (Recipe::LockRelease, b":1\r\n"),
        (Recipe::LockRelease, b":0\r\n"),
        (Recipe::LockAcquire, b"-WRONGTYPE\r\n"),
    ];
    let outcomes = cases.map(|(recipe, reply)| result_of(recipe, Frame::new(reply)));
    assert_eq!(outcomes, RecipeResult::ALL);
    assert!(outcomes.iter().enumerate().all(|(index, &result)| result as usize == index));
}
