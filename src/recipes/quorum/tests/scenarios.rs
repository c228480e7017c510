//! The rules that random faults seldom put to the test.

use super::{LIMIT, MS, PATIENCE, World, ring};
use crate::command::tests::Server;
use crate::recipes::quorum::recover::{RecoveryError, recover};
use crate::recipes::quorum::voters::{eval, process};
use crate::recipes::quorum::{Decision, Operation, Proposal, Voters, propose};
use crate::recipes::script::VOTE;

const ACQUIRE: Operation = Operation::Acquire { ttl_ms: 600_000 };
const EXTEND: Operation = Operation::Extend { ttl_ms: 600_000 };

fn scenario(nodes: usize, steps: impl AsyncFnOnce(&World)) {
    let world = World::new(Server::start(), nodes, 1);
    world.run(async {
        world.heal().await;
        steps(&world).await;
    });
}

impl World {
    /// Cuts these nodes off once what is on its way has arrived, and no others.
    async fn cut_off(&self, nodes: &[usize]) {
        self.sleep(300 * MS).await;
        self.machines.borrow_mut().iter_mut().enumerate().for_each(|(node, it)| it.is_dead = nodes.contains(&node));
    }

    async fn done(&self, token: &[u8], operation: Operation) -> i64 {
        match self.attempt(0, token, operation).await {
            Some(Decision::Done { ballot }) => ballot,
            other => panic!("{operation:?}: {other:?}"),
        }
    }
}

#[test]
fn a_node_that_comes_back_with_older_data_votes_only_once_it_has_caught_up() {
    scenario(3, async |world| {
        world.tell(1, "COPY __ringway:quorum saved");
        world.cut_off(&[2]).await;
        world.done(b"first", ACQUIRE).await;
        world.cut_off(&[0]).await;
        world.tell(1, "RENAME saved __ringway:quorum");
        world.machines.borrow_mut()[1].incarnation += 1;
        assert_eq!(world.attempt(0, b"second", ACQUIRE).await, None);
        assert_eq!(recover(&world.view(0, true), true, PATIENCE).await, Err(RecoveryError::TooManyLost));

        world.cut_off(&[]).await;
        world.heal().await;
        world.cut_off(&[0]).await;
        assert_eq!(world.attempt(0, b"second", ACQUIRE).await, Some(Decision::Refused));
        world.done(b"first", EXTEND).await;
    });
}

#[test]
fn a_node_that_missed_a_release_does_not_keep_the_lock_taken() {
    scenario(3, async |world| {
        let fence = world.done(b"first", ACQUIRE).await;
        world.cut_off(&[2]).await;
        world.done(b"first", Operation::Release).await;
        world.cut_off(&[0]).await;
        assert_eq!(world.attempt(0, b"first", EXTEND).await, Some(Decision::Refused));
        assert!(world.done(b"second", ACQUIRE).await > fence);
    });
}

#[test]
fn nothing_is_decided_after_a_seal_or_on_a_new_ring_until_a_recovery_has_ended() {
    scenario(6, async |world| {
        (0..3).for_each(|node| drop(world.tell(node, "HINCRBY __ringway:quorum sealed 1")));
        world.cut_off(&[3]).await;
        assert_eq!(world.attempt(0, b"token", ACQUIRE).await, None);
        world.cut_off(&[]).await;
        world.heal().await;
        world.done(b"token", ACQUIRE).await;

        world.topology.replace(ring(0..5));
        assert_eq!(world.attempt(0, b"token", EXTEND).await, None);
        world.heal().await;
        world.done(b"token", EXTEND).await;
    });
}

#[test]
fn a_write_that_was_prepared_in_an_earlier_term_is_refused() {
    scenario(3, async |world| {
        let (view, term) = (world.view(0, false), world.tell(0, "HGET __ringway:quorum term").frame().int().unwrap());
        for (term, agrees) in [(term - 1, 0), (term, 1)] {
            let (ring, process, term) = (&view.topology().layout().digest, process(&view, 0), term.to_string());
            let arguments = [ring, &process, "0:lock", "7", "token", "accept", &term, "1000"].map(str::as_bytes);
            let vote = view.call(0, eval(&VOTE, arguments)).await.unwrap();
            assert_eq!(vote.frame().item(0).unwrap().int(), Some(agrees));
        }
    });
}

#[test]
fn locks_that_are_over_are_forgotten_and_their_fences_are_not() {
    scenario(3, async |world| {
        let take = async |skew, key: String| {
            let proposal = Proposal { operation: Operation::Acquire { ttl_ms: 1000 }, token: b"token".into() };
            match propose(&world.view(skew, false), (0, key.as_bytes()), &proposal, LIMIT).await {
                Ok(Decision::Done { ballot }) => ballot,
                other => panic!("{other:?}"),
            }
        };
        let mut fence = 0;
        for number in 0..20 {
            fence = take(0, format!("old:{number}")).await;
        }
        world.sleep(62_000 * MS).await;
        for _ in 0..60 {
            take(0, "busy".into()).await;
        }
        let fields = |node| world.tell(node, "HKEYS __ringway:quorum");
        assert!((0..3).all(|node| fields(node).frame().items().all(|it| !it.text().unwrap().contains("old:"))));
        assert!(take(-3_600_000 * MS, "old:19".into()).await > fence, "from a proxy whose clock is an hour behind");
    });
}
