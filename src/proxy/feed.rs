//! A feed: one link from a worker to every node, kept open for the pushes that it brings.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;

use super::call::PING;
use super::routes::Links;
use super::waiter::{Courier, Link, Waiter, exchange};
use super::worker::Worker;
use crate::backend::Purpose;
use crate::resp::{Frame, OwnedRequest, Protocol, Value};

/// What a feed is for.
pub struct Listener {
    /// Where a worker keeps the feed.
    pub feed: fn(&Worker) -> &Feed,
    /// Whether the links should be open.
    pub wanted: fn(&Worker) -> bool,
    /// The commands that each new link starts with.
    pub opening: fn(&Worker) -> Vec<OwnedRequest>,
    pub push: fn(&Rc<Worker>, &Rc<Links>, Frame),
    /// Pushes may have been missed. Called when a link is lost, and when one starts to listen to a node that serves.
    pub gap: fn(&Rc<Worker>),
}

pub struct Feed {
    listener: &'static Listener,
    lines: RefCell<Vec<Rc<Line>>>,
}

struct Line {
    node: Rc<Links>,
    link: Rc<Link>,
    /// The opening commands have all succeeded.
    live: Cell<bool>,
    refusal: RefCell<Option<Value>>,
}

impl Feed {
    pub fn new(listener: &'static Listener) -> Self {
        Self { listener, lines: RefCell::default() }
    }

    /// Whether pushes from `node` are being heard.
    pub fn hears(&self, node: &Rc<Links>) -> bool {
        self.lines.borrow().iter().any(|line| Rc::ptr_eq(&line.node, node) && line.live.get() && !line.link.is_closed())
    }

    /// Opens the links that are missing and closes those that are not wanted.
    pub fn sync(&self, worker: &Rc<Worker>) {
        let nodes = if (self.listener.wanted)(worker) { worker.nodes() } else { Vec::new() };
        let is_wanted = |line: &Line| nodes.iter().any(|node| Rc::ptr_eq(node, &line.node));
        let dropped: Vec<_> =
            self.lines.borrow_mut().extract_if(.., |line| line.link.is_closed() || !is_wanted(line)).collect();
        dropped.iter().for_each(|line| line.link.close("nobody listens"));
        if dropped.iter().any(|line| line.live.get() && is_wanted(line)) {
            (self.listener.gap)(worker);
        }
        for node in nodes.iter().filter(|node| node.upstream.is_up()) {
            if !self.lines.borrow().iter().any(|line| Rc::ptr_eq(&line.node, node)) {
                self.open(worker, node);
            }
        }
    }

    /// Replaces a working link as soon as it is lost. One that never worked waits for the next [`Self::sync`].
    pub(super) fn mend(&self, worker: &Rc<Worker>) {
        if self.lines.borrow().iter().any(|line| line.live.get() && line.link.is_closed()) {
            self.sync(worker);
        }
    }

    /// Pings the quiet links. Nothing else would show that a node has vanished without closing them.
    pub fn probe(&self) {
        for line in self.lines.borrow().iter().filter(|line| line.link.backlog() == 0) {
            line.link.send(PING, 0, Waiter::Nobody);
        }
    }

    /// Starts every link afresh, as is needed when the opening commands have changed.
    pub fn reconnect(&self) {
        self.lines.borrow().iter().for_each(|line| line.link.close("it is being replaced"));
    }

    /// Sends a command on every link. A refusal goes to `refused`, and `kept` is dropped when all have answered.
    pub fn send(
        &self,
        worker: &Worker,
        request: &OwnedRequest,
        refused: Rc<RefCell<Option<Value>>>,
        kept: impl Sized + 'static,
    ) {
        let shared = Rc::new((refused, kept));
        for line in self.lines.borrow().iter() {
            let shared = shared.clone();
            line.link.send(request.view().bytes(), 0, Waiter::then(worker, move |reply| note(reply, &shared.0)));
        }
    }

    /// Waits until every node that is up has run what was sent to it and has been heard out.
    pub async fn settle(&self, worker: &Rc<Worker>) -> Result<(), Value> {
        self.sync(worker);
        let lines: Vec<_> = self.lines.borrow().iter().filter(|line| line.node.upstream.is_up()).cloned().collect();
        join_all(lines.iter().map(|line| exchange(worker, &line.link, PING, 0))).await;
        lines.iter().find_map(|line| line.refusal.borrow().clone()).map_or(Ok(()), Err)
    }

    fn open(&self, worker: &Rc<Worker>, node: &Rc<Links>) {
        let courier = Courier::for_feed(worker, node, self.listener);
        let Ok(link) = node.open(courier, Purpose::Feed, Protocol::Resp3, 0) else { return };
        let line = Rc::new(Line { node: node.clone(), link, live: Cell::new(false), refusal: RefCell::default() });
        self.lines.borrow_mut().push(line.clone());
        for request in (self.listener.opening)(worker) {
            let noted = line.clone();
            line.link.send(request.view().bytes(), 0, Waiter::then(worker, move |reply| note(reply, &noted.refusal)));
        }
        let (opened, listener, told) = (line.clone(), self.listener, worker.clone());
        let start = move |_: Frame| {
            if opened.refusal.borrow().as_ref().is_some_and(is_passing) {
                opened.link.close("the node is not ready");
            }
            opened.live.set(!opened.link.is_closed() && opened.refusal.borrow().is_none());
            if opened.live.get() && told.routes().index_of(&opened.node).is_some() {
                (listener.gap)(&told);
            }
        };
        line.link.send(PING, 0, Waiter::then(worker, start));
    }
}

/// Keeps the first error that is the node's own answer. A lost link is no refusal: it is opened again.
fn note(reply: Frame, refusal: &RefCell<Option<Value>>) {
    if reply.error().is_some() && !reply.is_error("NODEDOWN") && !reply.is_error("UNCERTAIN") {
        refusal.borrow_mut().get_or_insert_with(|| reply.into());
    }
}

fn is_passing(refusal: &Value) -> bool {
    refusal.is_error("BUSY") || refusal.is_error("LOADING")
}
