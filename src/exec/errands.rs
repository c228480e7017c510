//! Plain commands that take several steps on a node, which a drain must wait out as it does a link's queue.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::Notify;

/// One worker's, for one node.
#[derive(Default)]
pub struct Errands {
    begun: Cell<u64>,
    running: RefCell<BTreeSet<u64>>,
    ended: Notify,
}

/// It runs for as long as this lives.
pub struct Errand(Rc<Errands>, u64);

impl Errands {
    pub fn begin(self: &Rc<Self>) -> Errand {
        self.begun.update(|count| count + 1);
        self.running.borrow_mut().insert(self.begun.get());
        Errand(self.clone(), self.begun.get())
    }

    /// Resolves when those that are running now have ended.
    pub fn earlier(self: &Rc<Self>) -> impl Future<Output = ()> + use<> {
        let (errands, last) = (self.clone(), self.begun.get());
        async move {
            while errands.running.borrow().first().is_some_and(|first| *first <= last) {
                errands.ended.notified().await;
            }
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        self.0.running.borrow_mut().remove(&self.1);
        self.0.ended.notify_waiters();
    }
}
