//! One worker's lanes to one node.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};

use super::lane::Lane;
use super::queue::Outbound;
use crate::command::Spec;
use crate::exec::shared_links::SharedLinks;
use crate::hotkeys::{Evidence, Suspect};
use crate::resp::Protocol;
use crate::session::Client;
use crate::txn::Marks;

/// A reply is slow if it takes this much longer than two round trips.
const SLOW: Duration = Duration::from_millis(1);

pub struct Lanes {
    links: Rc<SharedLinks>,
    marks: Marks,
    lanes: RefCell<Vec<Rc<Lane>>>,
    /// A bit for each lane's key.
    filter: Cell<u64>,
}

impl Lanes {
    pub fn new(links: Rc<SharedLinks>, marks: Marks) -> Self {
        Self { links, marks, lanes: RefCell::default(), filter: Cell::new(0) }
    }

    /// A `false` is certain.
    #[inline(always)]
    pub fn may_want(&self, client: &Client, check: u32) -> bool {
        self.filter.get() & bit(check) != 0 || client.shielded.get() > 0
    }

    /// The lane in which a plain command can join its client's run.
    #[inline(always)]
    pub fn with_run_for(
        &self,
        client: &Client,
        spec: &Spec,
        mode: (Protocol, u32),
        key: &[u8],
    ) -> Option<Ref<'_, Lane>> {
        let fits = |lane: &&Rc<Lane>| lane.has_run_for(client, spec, mode, key);
        Ref::filter_map(self.lanes.borrow(), |lanes| lanes.iter().find(fits).map(|lane| &**lane)).ok()
    }

    /// Gives a client's command to the lane that wants it, or else to `send`.
    #[inline]
    pub fn pass(&self, outbound: Outbound, send: impl FnOnce(Outbound)) {
        match outbound.waiter.pending() {
            Some(pending) if self.may_want(&pending.client, pending.admitted.check()) => self.take(outbound),
            _ => send(outbound),
        }
    }

    #[inline(never)]
    fn take(&self, outbound: Outbound) {
        let lanes = self.lanes.borrow();
        let lane = outbound.waiter.pending().and_then(|pending| {
            let (client, check) = (&pending.client, pending.admitted.check());
            let ahead = lanes.iter().find(|lane| client.shielded.get() > 0 && lane.holds(client.id));
            let lane = ahead.or_else(|| lanes.iter().find(|lane| lane.suspect.check == check))?;
            Some((lane, lane.suspect.check == check, ahead.is_some()))
        });
        match lane {
            Some((lane, is_own, is_behind)) => lane.take(outbound, is_own, is_behind),
            None => outbound.send(&self.links),
        }
    }

    /// Resolves when the commands that wait now, and whose keys may be marked, have been sent.
    pub fn barrier(&self) -> Option<LocalBoxFuture<'static, ()>> {
        let barriers = Vec::from_iter(self.lanes.borrow().iter().filter_map(Lane::barrier));
        (!barriers.is_empty()).then(|| Box::pin(async { drop(join_all(barriers).await) }) as _)
    }

    pub fn are_shielding(&self) -> bool {
        self.lanes.borrow().iter().any(|lane| lane.suspect.is_shielded())
    }

    /// The keys that have recurred among slow replies since the last call.
    pub fn accuse(&self, is_on: bool) -> Vec<u32> {
        let slow_after = 2 * self.links.upstream.round_trip() + SLOW;
        self.links.slow_keys().take(is_on.then_some(slow_after.as_micros() as u64))
    }

    /// What each lane has seen since the last call.
    pub fn testify(&self) -> Vec<(Arc<Suspect>, Evidence)> {
        self.lanes.borrow().iter().map(|lane| (lane.suspect.clone(), lane.testify())).collect()
    }

    /// Keeps a lane for each of these, and any other until it is empty.
    pub fn follow<'a>(&self, suspects: impl Iterator<Item = &'a Arc<Suspect>> + Clone) {
        let mut lanes = self.lanes.borrow_mut();
        lanes.retain(|lane| !lane.is_empty() || suspects.clone().any(|suspect| Arc::ptr_eq(suspect, &lane.suspect)));
        for suspect in suspects {
            if !lanes.iter().any(|lane| lane.suspect.check == suspect.check) {
                lanes.push(Lane::new(suspect.clone(), self.links.clone(), self.marks.clone()));
            }
        }
        self.filter.set(lanes.iter().fold(0, |filter, lane| filter | bit(lane.suspect.check)));
    }
}

#[inline(always)]
fn bit(check: u32) -> u64 {
    1 << (check % u64::BITS)
}
