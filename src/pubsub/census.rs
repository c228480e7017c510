//! How many clients of this process listen to each channel and pattern.

use std::collections::HashMap;

use parking_lot::RwLock;

use crate::glob;
use crate::session::SubscriptionKind as Kind;

#[derive(Default)]
pub struct Census(RwLock<[HashMap<Vec<u8>, Audience>; 3]>);

#[derive(Clone, Copy, Default)]
pub struct Audience {
    pub clients: i64,
    /// The lanes' subscriptions, which a node counts in the clients' stead.
    pub lanes: i64,
}

impl Census {
    pub(super) fn add(&self, kind: Kind, name: &[u8], clients: i64, lanes: i64) {
        let audiences = &mut self.0.write()[kind as usize];
        let audience = audiences.entry(name.to_vec()).or_default();
        audience.clients += clients;
        audience.lanes += lanes;
        if audience.clients == 0 && audience.lanes == 0 {
            audiences.remove(name);
        }
    }

    pub fn subscribers(&self, kind: Kind, name: &[u8]) -> i64 {
        self.0.read()[kind as usize].get(name).map_or(0, |audience| audience.clients)
    }

    pub fn names(&self, kind: Kind) -> Vec<Vec<u8>> {
        let audiences = &self.0.read()[kind as usize];
        audiences.iter().filter(|(_, audience)| audience.clients > 0).map(|(name, _)| name.clone()).collect()
    }

    /// All who get a message on a channel or a shard channel.
    pub fn audience(&self, kind: Kind, channel: &[u8]) -> Audience {
        let audiences = self.0.read();
        let patterns = audiences[Kind::Pattern as usize].iter();
        let matching = patterns.filter(|(pattern, _)| kind == Kind::Channel && glob::matches(pattern, channel));
        let all = matching.map(|(_, audience)| audience).chain(audiences[kind as usize].get(channel));
        all.fold(Audience::default(), |sum, more| Audience {
            clients: sum.clients + more.clients,
            lanes: sum.lanes + more.lanes,
        })
    }

    /// The reply to a `PUBLISH` that a node says `heard` subscriptions got, given its audience before it was sent.
    pub fn receivers(&self, kind: Kind, channel: &[u8], before: Audience, heard: i64) -> i64 {
        let lanes = before.lanes.max(self.audience(kind, channel).lanes);
        // With none, any subscriptions of this proxy are still being renewed on that node.
        if heard == 0 { 0 } else { before.clients + (heard - lanes).max(0) }
    }
}
