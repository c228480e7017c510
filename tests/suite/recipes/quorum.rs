//! Locks with `QUORUM`. The protocol is simulated beside its code; these tests are about real nodes and proxies.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

use super::{race, second_proxy};
use crate::resize::rig::{UNHURRIED, change};
use crate::support::wait::MOMENT;
use crate::support::{Client, Fleet, Redis, eventually};

/// A command that waited out a node's timeout would fail its test.
const PATIENT: &str = "timeout: 10m";

fn acquire(client: &mut Client, token: &str) -> Option<i64> {
    let reply = client.call(format!("LOCK.ACQUIRE lock 600000 TOKEN {token} QUORUM"));
    (!reply.is_null()).then(|| reply[1].int())
}

/// Waits until all of these nodes vote in one term, which is later than `after`, and returns it.
fn agreed_term(nodes: &[Redis], after: i64) -> i64 {
    let term = |node: &Redis| Some(node.client().call("HGET __ringway:quorum term")).filter(|it| !it.is_null());
    let mut terms = Vec::new();
    eventually("the nodes have agreed", || {
        terms = nodes.iter().map(|node| term(node).map_or(0, |it| it.int())).collect();
        terms.iter().all(|&term| term == terms[0] && term > after)
    });
    terms[0]
}

#[test]
fn the_replies_are_those_of_the_one_node_lock() {
    let fleet = Fleet::start(3);
    for (mut client, option) in [(fleet.client(), ""), (fleet.client(), " QUORUM"), (fleet.client().resp3(), " quorum")]
    {
        let mut call = |command: &str| client.call(format!("{command}{option}"));
        assert_eq!([call("LOCK.EXTEND k t 1000"), call("LOCK.RELEASE k t")], [0, 0]);
        let lock = call("LOCK.ACQUIRE k 600000");
        let token = lock[0].text();
        assert!(
            token.len() == 32 && call("LOCK.ACQUIRE k 1000").is_null() && call("LOCK.ACQUIRE k 1 WAIT 5").is_null()
        );
        assert_eq!([call("LOCK.EXTEND k other 1"), call("LOCK.RELEASE k other")], [0, 0]);
        assert!(call(&format!("LOCK.ACQUIRE k 600000 TOKEN {token}"))[1].int() > lock[1].int());
        assert_eq!(call(&format!("LOCK.EXTEND k {token} 20")), 1);
        assert_eq!(call("LOCK.ACQUIRE k 600000 WAIT 25000 TOKEN next")[0], "next");
        assert_eq!(call(&format!("LOCK.EXTEND k {token} 1000")), 0);
        assert_eq!([call("LOCK.RELEASE k next"), call("LOCK.RELEASE k next")], [1, 0]);
    }
    assert_eq!(fleet.client().counter("lock_acquired"), 9);
}

#[test]
fn it_is_apart_from_keys_from_the_one_node_lock_and_from_other_databases() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    acquire(&mut client, "first").unwrap();
    assert!(client.call("DBSIZE") == 0 && client.call("KEYS *").items().is_empty());
    assert_eq!(client.call("LOCK.ACQUIRE lock 600000 TOKEN second")[0], "second");
    client.ok("SELECT 3");
    acquire(&mut client, "third").unwrap();
    assert_eq!(client.call("LOCK.ACQUIRE k 1000 QUORUM TOKEN QUORUM")[0], "QUORUM");
    assert_eq!(client.call("LOCK.RELEASE k QUORUM"), 0);
}

#[test]
fn it_is_refused_with_too_few_nodes_and_in_a_transaction() {
    let fleet = Fleet::start(2);
    let mut client = fleet.client();
    for command in ["LOCK.ACQUIRE k 1000 QUORUM", "LOCK.EXTEND k t 1000 QUORUM", "LOCK.RELEASE k t QUORUM"] {
        assert!(client.fails(command, "ERR").contains("at least 3 nodes"));
        client.ok("MULTI");
        assert!(client.fails(command, "ERR").contains("MULTI"));
        client.fails("EXEC", "EXECABORT");
    }
    client.fails("LOCK.RELEASE k t QUORUM QUORUM", "ERR syntax error");
}

#[test]
fn it_works_while_any_minority_is_frozen_or_dead() {
    let mut fleet = Fleet::with(5, PATIENT);
    let (mut client, mut fence) = (fleet.client(), 0);
    let mut cycle = |client: &mut Client| {
        let next = acquire(client, "holder").unwrap();
        assert!(next > std::mem::replace(&mut fence, next) && acquire(client, "rival").is_none());
        assert_eq!(client.call("LOCK.EXTEND lock holder 600000 QUORUM"), 1);
        assert_eq!(client.call("LOCK.RELEASE lock holder QUORUM"), 1);
    };
    // The first of these is also the fleet's first quorum lock.
    for minority in [[0, 1], [2, 3], [4, 0]] {
        minority.iter().for_each(|&node| fleet.nodes[node].freeze());
        cycle(&mut client);
        minority.iter().for_each(|&node| fleet.nodes[node].thaw());
        agreed_term(&fleet.nodes, 0);
    }
    fleet.take_down(1);
    fleet.take_down(2);
    cycle(&mut client);
    fleet.take_down(3);
    assert!(client.fails("LOCK.ACQUIRE lock 1000 QUORUM", "NODEDOWN").contains("majority"));
}

#[test]
fn a_lock_outlives_an_empty_restart_of_each_node_in_turn() {
    let mut fleet = Fleet::start(3);
    let mut client = fleet.client();
    let fence = acquire(&mut client, "holder").unwrap();
    for node in 0..3 {
        let term = agreed_term(&fleet.nodes, 0);
        fleet.nodes[node].restart();
        agreed_term(&fleet.nodes, term);
    }
    fleet.take_down(0);
    assert_eq!(acquire(&mut client, "rival"), None);
    assert_eq!(client.call("LOCK.RELEASE lock holder QUORUM"), 1);
    assert!(acquire(&mut client, "rival").unwrap() > fence);
}

#[test]
fn an_empty_node_and_one_that_missed_the_grant_do_not_grant_it_again() {
    let mut fleet = Fleet::with(3, "timeout: 500ms");
    let mut client = fleet.client();
    acquire(&mut client, "holder").unwrap();
    agreed_term(&fleet.nodes, 0);
    eventually("the third node has missed it", || fleet.nodes[2].client().call("HDEL __ringway:quorum 0:lock") == 1);
    fleet.nodes[0].freeze();
    fleet.nodes[1].restart();
    eventually("the empty node is back", || client.call("GET in1").is_null());
    client.fails("LOCK.ACQUIRE lock 600000 QUORUM", "NODEDOWN");
    fleet.nodes[0].thaw();
    eventually("the lock is known to be held", || client.call("LOCK.ACQUIRE lock 600000 QUORUM").is_null());
}

#[test]
fn a_lock_outlives_one_nodes_flush_and_a_resize_that_copies_nothing_but_not_the_fleets_flush() {
    let mut fleet = Fleet::with(3, UNHURRIED);
    let mut client = fleet.client();
    let (fence, term) = (acquire(&mut client, "holder").unwrap(), agreed_term(&fleet.nodes, 0));
    fleet.nodes[0].client().ok("FLUSHALL");
    assert_eq!(acquire(&mut client, "rival"), None);
    let spare = fleet.spare();
    change(&mut client, &format!("PROXY ADD {} NAME n{spare} NOCOPY", fleet.nodes[spare].address()));
    agreed_term(&fleet.nodes, term);
    assert_eq!(acquire(&mut client, "rival"), None);
    client.ok("FLUSHALL");
    assert!(acquire(&mut client, "rival").unwrap() > fence);
}

#[test]
fn a_full_node_lets_go_of_its_locks() {
    let fleet = Fleet::start(3);
    let mut client = fleet.client();
    acquire(&mut client, "holder").unwrap();
    fleet.nodes.iter().for_each(|node| node.client().ok("CONFIG SET maxmemory 1"));
    assert!(client.fails("LOCK.ACQUIRE another 1000 QUORUM", "").contains("OOM"));
    assert_eq!(client.call("LOCK.RELEASE lock holder QUORUM"), 1);
}

#[test]
fn a_waiter_that_disconnects_does_not_get_the_lock() {
    let fleet = Fleet::start(3);
    let (mut holder, mut waiter) = (fleet.client(), fleet.client());
    acquire(&mut holder, "holder").unwrap();
    waiter.send("LOCK.ACQUIRE lock 600000 WAIT 600000 QUORUM");
    assert!(waiter.is_silent_for(MOMENT));
    drop(waiter);
    assert_eq!(holder.call("LOCK.RELEASE lock holder QUORUM"), 1);
    assert_eq!(holder.call("LOCK.ACQUIRE lock 1000 TOKEN next WAIT 25000 QUORUM")[0], "next");
}

/// What the holders of a lock share.
#[derive(Default)]
struct Guarded {
    is_held: AtomicBool,
    fences: Mutex<Vec<i64>>,
}

impl Guarded {
    fn hold_once(&self, client: &mut Client) {
        let token = client.local_address();
        let lock = client.call(format!("LOCK.ACQUIRE lock 600000 TOKEN {token} WAIT 25000 QUORUM"));
        assert!(!self.is_held.swap(true, SeqCst), "two holders");
        self.fences.lock().push(lock[1].int());
        assert_eq!(client.call(format!("LOCK.EXTEND lock {token} 600000 QUORUM")), 1);
        self.is_held.store(false, SeqCst);
        assert_eq!(client.call(format!("LOCK.RELEASE lock {token} QUORUM")), 1);
    }

    fn wait_for_grants(&self) {
        let before = self.fences.lock().len();
        eventually("the lock has changed hands", || self.fences.lock().len() > before + 3);
    }
}

#[test]
fn two_proxies_never_have_two_holders() {
    let (fleet, guarded) = (Fleet::start(3), Guarded::default());
    race(&[&fleet.proxy, &second_proxy(&fleet)], 8, |client| (0..10).for_each(|_| guarded.hold_once(client)));
    assert!(guarded.fences.lock().is_sorted_by(|a, b| a < b));
}

#[test]
fn under_kills_empty_restarts_and_resizes_there_is_one_holder_and_fences_rise() {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (mut fleet, guarded, done) = (Fleet::with(3, UNHURRIED), &Guarded::default(), &AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = Stop(done);
        for mut client in [(); 4].map(|()| fleet.client()) {
            scope.spawn(move || {
                while !done.load(SeqCst) {
                    guarded.hold_once(&mut client);
                }
            });
        }
        guarded.wait_for_grants();
        let mut term = agreed_term(&fleet.nodes, 0);
        for victim in 0..3 {
            fleet.take_down(victim);
            guarded.wait_for_grants();
            fleet.nodes[victim].restart();
            term = agreed_term(&fleet.nodes, term);
            let (spare, mut admin) = (fleet.spare(), fleet.client());
            change(&mut admin, &format!("PROXY ADD {} NAME n{spare}", fleet.nodes[spare].address()));
            term = agreed_term(&fleet.nodes, term);
        }
        for leaver in 0..3 {
            change(&mut fleet.client(), &format!("PROXY REMOVE n{leaver}"));
            term = agreed_term(&fleet.nodes[leaver + 1..], term);
            guarded.wait_for_grants();
        }
    });
    assert!(guarded.fences.lock().is_sorted_by(|a, b| a < b));
}
