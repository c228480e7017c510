//! Having the nodes say when a key that somebody waits for in the proxy has changed.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::line::Lines;
use crate::backend::{Feed, Listener, Roster, Upstream};
use crate::resp::requests::{request, select};
use crate::resp::{Frame, OwnedRequest};

/// One worker's.
pub struct Alarms {
    pub feed: Rc<Feed>,
    pub lines: Arc<Lines>,
    is_used: Cell<bool>,
}

impl Alarms {
    pub fn new(roster: Rc<Roster>, lines: Arc<Lines>) -> Rc<Self> {
        Rc::new_cyclic(|me: &Weak<Self>| Self { feed: Feed::new(roster, me.clone()), lines, is_used: Cell::new(false) })
    }

    /// Asks to be told of the next change to each key, and returns whether any exists now. `None` if the node will not
    /// tell.
    pub async fn set(&self, node: &Arc<Upstream>, db: u32, keys: &[&[u8]]) -> Option<bool> {
        self.is_used.set(true);
        self.feed.sync();
        let reading = [select(db), request(&[&[&b"EXISTS"[..]], keys].concat())].concat();
        let existing = self.feed.link(node)?.exchange(&reading, 1).await.ok()?.frame().int()?;
        self.feed.hears(node).then_some(existing > 0)
    }
}

impl Listener for Alarms {
    fn is_wanted(&self) -> bool {
        self.is_used.get()
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        vec![OwnedRequest::new(["CLIENT", "TRACKING", "ON"])]
    }

    fn push(&self, _: &Arc<Upstream>, push: Frame) {
        match push.item(1).filter(|keys| !keys.is_null()) {
            Some(keys) => keys.items().for_each(|key| self.lines.changed(key.bytes())),
            None => self.lines.changed(None),
        }
    }

    fn gap(&self) {
        self.lines.changed(None);
    }
}
