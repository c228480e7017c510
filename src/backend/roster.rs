//! The nodes that one worker serves by, and those that a change is about to add.

use std::cell::RefCell;
use std::sync::Arc;

use super::fleet::Placement;
use super::upstream::Upstream;

pub struct Roster {
    serving: RefCell<Arc<Placement>>,
    /// That of a change which has not cut over.
    prepared: RefCell<Option<Arc<Placement>>>,
}

impl Roster {
    pub fn new(serving: Arc<Placement>) -> Self {
        Self { serving: serving.into(), prepared: RefCell::default() }
    }

    pub fn set(&self, serving: Arc<Placement>, prepared: Option<Arc<Placement>>) {
        self.serving.replace(serving);
        self.prepared.replace(prepared);
    }

    pub fn serving(&self) -> Arc<Placement> {
        self.serving.borrow().clone()
    }

    pub fn serves(&self, node: &Arc<Upstream>) -> bool {
        self.serving.borrow().upstreams.iter().any(|serving| Arc::ptr_eq(serving, node))
    }

    /// Each node that serves now or is about to.
    pub fn nodes(&self) -> Vec<Arc<Upstream>> {
        let (mut nodes, prepared) = (self.serving.borrow().upstreams.clone(), self.prepared.borrow());
        nodes.extend(prepared.iter().flat_map(|next| &next.upstreams).filter(|node| !self.serves(node)).cloned());
        nodes
    }

    pub fn owner(&self, db: u32, key: &[u8]) -> Arc<Upstream> {
        owner(&self.serving.borrow(), db, key)
    }

    /// The key's owner once the prepared change has cut over.
    pub fn next_owner(&self, db: u32, key: &[u8]) -> Option<Arc<Upstream>> {
        self.prepared.borrow().as_ref().map(|next| owner(next, db, key))
    }
}

fn owner(placement: &Placement, db: u32, key: &[u8]) -> Arc<Upstream> {
    placement.upstreams[placement.topology.ring().locate(db, key)].clone()
}
