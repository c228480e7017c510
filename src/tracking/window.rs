//! Letting the node judge what a client must be told of its own command's keys.
//!
//! The command goes on a link of its own, which tracks as the client does and redirects to the witness, a second feed.
//! While the window is open, the usual news of those keys is withheld from the client, and the witness's counts instead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::accesses::Access;
use crate::backend::{Feed, Listener, Roster, Upstream};
use crate::resp::requests::request;
use crate::resp::{Frame, OwnedRequest};

pub struct Window {
    pub(super) client: u64,
    pub(super) is_broadcast: bool,
    pub(super) no_loop: bool,
    pub(super) keys: RefCell<BTreeMap<Vec<u8>, Seen>>,
    pub(super) stage: Cell<Stage>,
    /// The witness is sure to have heard whatever the node had to tell.
    pub is_witnessed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Opening,
    Open,
    /// The command's own changes have all been heard of.
    Closing,
}

#[derive(Default)]
pub(super) struct Seen {
    pub access: Access,
    pub was_tracked: bool,
    pub has_changed: bool,
    pub must_be_told: bool,
}

/// One worker's.
pub(super) struct Witness {
    pub feed: Rc<Feed>,
    pub windows: RefCell<Vec<Weak<Window>>>,
    pub is_used: Cell<bool>,
}

impl Window {
    /// Each with its database.
    pub fn keys(&self) -> Vec<(u32, Vec<u8>)> {
        self.keys.borrow().iter().map(|(key, seen)| (seen.access.db, key.clone())).collect()
    }

    /// The two requests that make a link track these of its keys, for the witness's connection with this id.
    pub fn arming(&self, keys: &[&[u8]], witness: i64) -> [Vec<u8>; 2] {
        let (id, seen) = (witness.to_string(), self.keys.borrow());
        let mut tracking: Vec<&[u8]> = vec![b"CLIENT", b"TRACKING", b"ON", b"REDIRECT", id.as_bytes()];
        tracking.extend(self.no_loop.then_some(&b"NOLOOP"[..]));
        let tracked = keys.iter().copied().filter(|key| seen.get(*key).is_some_and(|seen| seen.was_tracked));
        let reading = Vec::from_iter([&b"EXISTS"[..]].into_iter().chain(tracked.filter(|_| !self.is_broadcast)));
        if self.is_broadcast {
            let common = keys
                .iter()
                .copied()
                .reduce(|one, other| &one[..one.iter().zip(other).take_while(|(one, other)| one == other).count()]);
            tracking.extend([&b"BCAST"[..], b"PREFIX", common.unwrap_or_default()]);
        }
        [request(&tracking), request(if reading.len() > 1 { &reading } else { &[b"PING"] })]
    }

    /// For when the links are armed, and all that the nodes said before that has been heard.
    pub fn open(&self) {
        self.stage.set(Stage::Open);
    }

    pub fn start_closing(&self) {
        self.stage.set(Stage::Closing);
    }

    pub fn has_changes(&self) -> bool {
        self.keys.borrow().values().any(|seen| seen.has_changed)
    }

    /// Returns whether the news of a change is withheld.
    pub(super) fn withholds(&self, key: &[u8]) -> bool {
        let mut keys = self.keys.borrow_mut();
        let Some(seen) = keys.get_mut(key) else { return false };
        match self.stage.get() {
            Stage::Opening => seen.was_tracked &= self.is_broadcast,
            Stage::Open => seen.has_changed = true,
            Stage::Closing => (seen.has_changed, seen.must_be_told) = (true, true),
        }
        self.stage.get() != Stage::Opening
    }
}

impl Witness {
    pub fn new(roster: Rc<Roster>) -> Rc<Self> {
        let (windows, is_used) = Default::default();
        Rc::new_cyclic(|me: &Weak<Self>| Self { feed: Feed::new(roster, me.clone()), windows, is_used })
    }

    pub fn windows(&self) -> Vec<Rc<Window>> {
        self.windows.borrow_mut().retain(|window| window.strong_count() > 0);
        self.windows.borrow().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Listener for Witness {
    fn is_wanted(&self) -> bool {
        self.is_used.get()
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        Vec::new()
    }

    fn push(&self, _: &Arc<Upstream>, push: Frame) {
        for window in self.windows() {
            let mut keys = window.keys.borrow_mut();
            for key in push.item(1).iter().flat_map(Frame::items).filter_map(|key| key.bytes()) {
                keys.get_mut(key).into_iter().for_each(|seen| seen.must_be_told = true);
            }
        }
    }
}
