//! A topology with a worker's links to its nodes, and switching from one to the next.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::node_links::NodeLinks;
use super::pending::Books;
use super::sponsor::Fellowship;
use crate::backend::{Allowance, Placement, Roster, Upstream};
use crate::plan::{Audience, PerNode};
use crate::ring::Ring;
use crate::topology::Topology;
use crate::txn::NodeId;

pub struct Routes {
    pub topology: Arc<Topology>,
    /// In the ring's order.
    pub nodes: Vec<Rc<NodeLinks>>,
}

impl Routes {
    #[inline]
    pub fn ring(&self) -> &Ring {
        self.topology.ring()
    }

    pub fn index_of(&self, node: &Arc<Upstream>) -> Option<usize> {
        self.nodes.iter().position(|links| Arc::ptr_eq(&links.upstream, node))
    }

    pub fn name(&self, node: usize) -> Arc<str> {
        self.nodes[node].upstream.name().clone()
    }

    /// A node for work that any of them can do: the first that is up.
    pub fn any_node(&self) -> usize {
        self.nodes.iter().position(|node| node.upstream.is_up()).unwrap_or_default()
    }

    /// Never empty: if no node is up, it is the first, to give the reason.
    pub fn resolve(&self, audience: Audience) -> PerNode<usize> {
        let first = self.any_node();
        match audience {
            Audience::Any => [first].into_iter().collect(),
            Audience::Live => {
                (first..self.nodes.len()).filter(|&node| node == first || self.nodes[node].upstream.is_up()).collect()
            }
            Audience::Nodes(nodes) => nodes.collect(),
        }
    }
}

/// Keeps a worker's routes in step with its roster.
pub struct Router {
    pub roster: Rc<Roster>,
    routes: RefCell<Rc<Routes>>,
    /// For each node of the roster.
    links: RefCell<Vec<Rc<NodeLinks>>>,
    books: Rc<Books>,
    allowance: Arc<Allowance>,
    fellowship: Fellowship,
}

impl Router {
    pub fn new(roster: Rc<Roster>, books: Rc<Books>, allowance: Arc<Allowance>, fellowship: Fellowship) -> Self {
        let serving = roster.serving();
        let routes = Rc::new(Routes { topology: serving.topology.clone(), nodes: Vec::new() }).into();
        let router = Self { roster, routes, links: RefCell::default(), books, allowance, fellowship };
        router.switch(serving, None);
        router
    }

    #[inline]
    pub fn routes(&self) -> Rc<Routes> {
        self.routes.borrow().clone()
    }

    /// The links to each node that serves now or is about to.
    pub fn all_links(&self) -> Vec<Rc<NodeLinks>> {
        self.links.borrow().clone()
    }

    /// Looks at the links to a node that serves.
    pub fn with_links<T>(&self, node: NodeId, look: impl FnOnce(&NodeLinks) -> T) -> Option<T> {
        self.routes.borrow().nodes.iter().find(|links| links.id == node).map(|links| look(links))
    }

    /// Nodes that stay keep their links, and those of the others are closed.
    pub fn switch(&self, serving: Arc<Placement>, prepared: Option<Arc<Placement>>) {
        self.roster.set(serving.clone(), prepared);
        let mut old = self.links.take();
        let links_of = |node: Arc<Upstream>| {
            let kept = old.extract_if(.., |links| Arc::ptr_eq(&links.upstream, &node)).next();
            kept.unwrap_or_else(|| NodeLinks::new(node, self.books.clone(), self.allowance.clone(), &self.fellowship))
        };
        let links: Vec<_> = self.roster.nodes().into_iter().map(links_of).collect();
        let nodes = links[..serving.upstreams.len()].to_vec();
        self.routes.replace(Rc::new(Routes { topology: serving.topology.clone(), nodes }));
        self.links.replace(links);
        for gone in old {
            gone.pool.retire();
            gone.close("it has left the ring");
        }
    }
}
