//! A feed: one link from a worker to every node, kept open for the pushes that it brings.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_util::future::join_all;

use super::callback::{Callback, Callbacks, SideLink};
use super::link::{Link, Purpose};
use super::roster::Roster;
use super::upstream::Upstream;
use crate::error::{Error, Result};
use crate::resp::requests::PING;
use crate::resp::{Frame, OwnedRequest, Protocol};

/// What a feed is for.
pub trait Listener {
    /// Whether the links should be open.
    fn is_wanted(&self) -> bool;
    /// The commands that each new link starts with.
    fn opening(&self) -> Vec<OwnedRequest>;
    fn push(&self, node: &Arc<Upstream>, push: Frame);
    /// A link has been lost, or has started to listen to a node that serves.
    fn gap(&self) {}
    /// A node is heard again that went on running while it was not. What it pushed meanwhile is lost.
    fn missed(&self) {}
}

/// The first error that a node gave. A lost link is no refusal: it is opened again.
pub type Refusal = Rc<RefCell<Option<Error>>>;

pub struct Feed {
    me: Weak<Self>,
    roster: Rc<Roster>,
    listener: Weak<dyn Listener>,
    lines: RefCell<Vec<Rc<Line>>>,
    /// The nodes that should be heard and are not, each with the process that it was then.
    unheard: RefCell<Vec<(Arc<Upstream>, u64)>>,
}

struct Line {
    node: Arc<Upstream>,
    link: Rc<SideLink>,
    /// The node's process, once the opening commands have all succeeded.
    heard: Cell<Option<u64>>,
    refusal: Refusal,
}

impl Feed {
    pub fn new(roster: Rc<Roster>, listener: Weak<dyn Listener>) -> Rc<Self> {
        let (lines, unheard) = Default::default();
        Rc::new_cyclic(|me| Self { me: me.clone(), roster, listener, lines, unheard })
    }

    /// Whether pushes from `node` are being heard.
    pub fn hears(&self, node: &Arc<Upstream>) -> bool {
        self.line(node).is_some_and(|line| line.heard.get().is_some() && !line.link.is_closed())
    }

    /// Opens the links that are missing and closes those that are not wanted.
    pub fn sync(&self) {
        let Some(listener) = self.listener.upgrade() else { return };
        let nodes = if listener.is_wanted() { self.roster.nodes() } else { Vec::new() };
        let is_wanted = |node: &Arc<Upstream>| nodes.iter().any(|wanted| Arc::ptr_eq(wanted, node));
        self.unheard.borrow_mut().retain(|(node, _)| is_wanted(node));
        let is_stale = |line: &mut Rc<Line>| line.link.is_closed() || !is_wanted(&line.node);
        let dropped: Vec<_> = self.lines.borrow_mut().extract_if(.., is_stale).collect();
        for line in dropped {
            line.link.close("nobody listens");
            if let Some(process) = line.heard.get().filter(|_| is_wanted(&line.node)) {
                self.note_unheard(&line.node, process);
                listener.gap();
            }
        }
        for node in nodes.iter().filter(|node| self.line(node).is_none()) {
            if node.is_up() { self.open(node, &*listener) } else { self.note_unheard(node, node.incarnation()) }
        }
    }

    /// Pings the quiet links. Nothing else would show that a node has vanished without closing them.
    pub fn probe(&self) {
        for line in self.lines.borrow().iter().filter(|line| line.link.backlog() == 0) {
            line.link.send(PING, 0, None);
        }
    }

    /// Starts every link afresh, as is needed when the opening commands have changed.
    pub fn reconnect(&self) {
        self.lines.borrow().iter().for_each(|line| line.link.close("it is being replaced"));
    }

    /// Sends a command on every link. `kept` is dropped when all have answered.
    pub fn send(&self, request: &OwnedRequest, refusal: &Refusal, kept: impl Sized + 'static) {
        let shared = Rc::new((refusal.clone(), kept));
        for line in self.lines.borrow().iter() {
            let shared = shared.clone();
            line.link.send(request.view().bytes(), 0, Some(Box::new(move |reply| note(reply, &shared.0))));
        }
    }

    /// The link to one node, for commands whose replies must keep their order with its pushes.
    pub fn link(&self, node: &Arc<Upstream>) -> Option<Rc<SideLink>> {
        self.line(node).map(|line| line.link.clone())
    }

    /// Waits until every node that is up has run what was sent to it and has been heard out.
    pub async fn settle(&self) -> Result<()> {
        self.sync();
        let lines: Vec<_> = self.lines.borrow().iter().filter(|line| line.node.is_up()).cloned().collect();
        join_all(lines.iter().map(|line| line.link.exchange(PING, 0))).await;
        lines.iter().find_map(|line| line.refusal.borrow().clone()).map_or(Ok(()), Err)
    }

    /// Waits for what these nodes have pushed so far.
    pub async fn hear_out(&self, nodes: &[Arc<Upstream>]) {
        let links = nodes.iter().filter(|node| node.is_up()).filter_map(|node| self.link(node));
        join_all(Vec::from_iter(links.map(|link| link.exchange(PING, 0)))).await;
    }

    fn line(&self, node: &Arc<Upstream>) -> Option<Rc<Line>> {
        self.lines.borrow().iter().find(|line| Arc::ptr_eq(&line.node, node)).cloned()
    }

    fn note_unheard(&self, node: &Arc<Upstream>, process: u64) {
        let mut unheard = self.unheard.borrow_mut();
        if self.roster.serves(node) && !unheard.iter().any(|(known, _)| Arc::ptr_eq(known, node)) {
            unheard.push((node.clone(), process));
        }
    }

    fn open(&self, node: &Arc<Upstream>, listener: &dyn Listener) {
        let (hearer, speaker, feed) = (self.listener.clone(), node.clone(), self.me.clone());
        let callbacks = Callbacks {
            sponsor: None,
            on_push: Some(Box::new(move |push| hearer.upgrade().iter().for_each(|it| it.push(&speaker, push)))),
            on_close: Some(Box::new(move || feed.upgrade().iter().for_each(|feed| feed.mend()))),
        };
        let link = Link::open(node.clone(), Purpose::Feed, Protocol::Resp3, 0, callbacks);
        let line = Rc::new(Line { node: node.clone(), link, heard: Cell::new(None), refusal: Refusal::default() });
        self.lines.borrow_mut().push(line.clone());
        for request in listener.opening() {
            let refusal = line.refusal.clone();
            line.link.send(request.view().bytes(), 0, Some(Box::new(move |reply| note(reply, &refusal))));
        }
        let (opened, feed) = (line.clone(), self.me.clone());
        let start: Callback = Box::new(move |_| feed.upgrade().iter().for_each(|feed| feed.start_hearing(&opened)));
        line.link.send(PING, 0, Some(start));
    }

    fn start_hearing(&self, line: &Line) {
        let refusal = line.refusal.borrow().clone();
        if refusal.as_ref().is_some_and(|error| error.node_said("BUSY") || error.node_said("LOADING")) {
            line.link.close("the node is not ready");
        }
        let Some(listener) = self.listener.upgrade().filter(|_| !line.link.is_closed() && refusal.is_none()) else {
            return;
        };
        line.heard.set(Some(line.node.incarnation()));
        let before = self.unheard.borrow_mut().extract_if(.., |(node, _)| Arc::ptr_eq(node, &line.node)).next();
        if before.is_some_and(|(_, process)| process == line.node.incarnation()) {
            listener.missed();
        }
        if self.roster.serves(&line.node) {
            listener.gap();
        }
    }

    /// Replaces a working link as soon as it is lost. One that never worked waits for the next [`Self::sync`].
    fn mend(&self) {
        if self.lines.borrow().iter().any(|line| line.heard.get().is_some() && line.link.is_closed()) {
            self.sync();
        }
    }
}

fn note(reply: Result<Frame, &Error>, refusal: &Refusal) {
    if let Some(error) = reply.ok().and_then(Error::of_reply) {
        refusal.borrow_mut().get_or_insert(error);
    }
}
