//! Clients that contend for one lock while nodes freeze, forget, die, join and leave. `RINGWAY_SEEDS` runs more seeds.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::pin::pin;

use futures_util::future::{join, join_all, select};

use super::{MS, NODES, PATIENCE, World, ring};
use crate::command::tests::Server;
use crate::recipes::quorum::recover::recover;
use crate::recipes::quorum::voters::majority;
use crate::recipes::quorum::{Decision, Operation};

const TTL_MS: i64 = 1500;

struct Contest {
    world: World,
    /// The holder, until when it may believe that, and its fence.
    grant: RefCell<(Vec<u8>, i64, i64)>,
    grants: Cell<u32>,
}

impl Deref for Contest {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Contest {
    /// Checks both invariants whenever a client comes to believe that it holds the lock.
    fn believe(&self, token: &[u8], asked: i64, fence: i64) {
        let (now, until) = (self.now.get(), asked + TTL_MS * MS);
        let (holder, held_until, last_fence) = self.grant.replace((token.into(), until, fence));
        assert!(now < until, "a command takes less than the time to live");
        assert!(holder == token || held_until <= now, "two holders");
        assert!(holder == token || fence > last_fence, "the fence fell");
    }

    /// Never returns.
    async fn client(&self) {
        let skew = fastrand::i64(-5000 * MS..5000 * MS);
        loop {
            self.sleep(fastrand::i64(0..200 * MS)).await;
            let (token, asked) = (fastrand::u64(..).to_string().into_bytes(), self.now.get());
            let acquired = self.attempt(skew, &token, Operation::Acquire { ttl_ms: TTL_MS }).await;
            let Some(Decision::Done { ballot: fence }) = acquired else { continue };
            self.believe(&token, asked, fence);
            self.grants.update(|grants| grants + 1);
            while fastrand::u8(..3) > 0 {
                self.sleep(fastrand::i64(0..900 * MS)).await;
                let asked = self.now.get();
                match self.attempt(skew, &token, Operation::Extend { ttl_ms: TTL_MS }).await {
                    Some(Decision::Done { .. }) => self.believe(&token, asked, fence),
                    Some(Decision::Refused) => {
                        let (holder, until, _) = &*self.grant.borrow();
                        assert!(*holder != token || *until <= self.now.get(), "the lock was lost before its time");
                    }
                    None => {}
                }
            }
            if self.grant.borrow().0 == token {
                self.grant.borrow_mut().1 = 0;
            }
            self.attempt(skew, &token, Operation::Release).await;
        }
    }

    /// A proxy's keeper, which is slow to notice, and now and then dies in the middle. Never returns.
    async fn keeper(&self) {
        loop {
            self.sleep(fastrand::i64(0..300 * MS)).await;
            if self.wants_recovery.take() {
                let view = self.view(fastrand::i64(-5000 * MS..5000 * MS), true);
                let lifetime = if fastrand::u8(..4) == 0 { fastrand::i64(0..60 * MS) } else { 10_000 * MS };
                select(pin!(recover(&view, true, PATIENCE)), pin!(self.sleep(lifetime))).await;
            }
        }
    }

    /// One node's trouble, from which it comes back.
    async fn afflict(&self, node: usize) {
        let (kind, length) = (fastrand::u8(..5), fastrand::i64(0..1000 * MS) >> fastrand::u8(..8));
        self.tell(node, "DEL saved");
        self.tell(node, "COPY __ringway:quorum saved");
        self.sleep(fastrand::i64(0..700 * MS)).await;
        match kind {
            0 => self.machines.borrow_mut()[node].frozen_until = self.now.get() + 2 * length,
            1 => drop(self.tell(node, "FLUSHDB")),
            _ => self.machines.borrow_mut()[node].is_dead = true,
        }
        self.sleep(length).await;
        if kind >= 2 {
            // It is empty, or has what it saved a while ago, like a replica that was behind.
            self.tell(node, "DEL __ringway:quorum");
            if kind > 2 {
                self.tell(node, "COPY saved __ringway:quorum");
            }
            let machine = &mut self.machines.borrow_mut()[node];
            (machine.is_dead, machine.incarnation) = (false, machine.incarnation + 1);
        }
        self.sleep(fastrand::i64(0..500 * MS)).await;
    }

    /// Each round loses a minority, and may add or remove a node meanwhile.
    async fn faults(&self) {
        for _ in 0..8 {
            self.heal().await;
            let mut members = Vec::from_iter(self.topology.borrow().nodes().iter().map(|it| it.name.parse().unwrap()));
            fastrand::shuffle(&mut members);
            let (mut next, size) = (members.clone(), members.len());
            let mut minority = (size.min(5) - 1) / 2;
            match fastrand::u8(..4) {
                0 => next.extend((0..NODES).find(|node| !members.contains(node))),
                1 if size > 3 => (next, minority) = (members[..size - 1].to_vec(), ((size - 1).min(5) - 1) / 2),
                _ => {}
            }
            // A node that leaves takes its votes along, so it is one of those that may be lost for good.
            minority = minority.min(majority(size) - 1 - usize::from(next.len() < size));
            let resize = async {
                self.sleep(fastrand::i64(0..1000 * MS)).await;
                self.topology.replace(ring(next.into_iter()));
            };
            join(resize, join_all(members[..minority].iter().map(|&node| self.afflict(node)))).await;
        }
    }
}

#[test]
fn there_are_never_two_holders_and_fences_only_rise() {
    let mut server = Server::start();
    for seed in 0..std::env::var("RINGWAY_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let world = World::new(server, 3 + seed as usize % 4, seed);
        let contest = Contest { world, grant: RefCell::default(), grants: Cell::new(0) };
        contest.run(async {
            let proxies = join(join_all([(); 3].map(|()| contest.client())), join(contest.keeper(), contest.keeper()));
            select(pin!(contest.faults()), pin!(proxies)).await;
        });
        assert!(contest.grants.get() > 1, "the lock changed hands");
        server = contest.world.server.into_inner();
    }
}
