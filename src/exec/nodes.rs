//! The nodes as one command reaches them: by one topology, and on its client's links.

use std::rc::Rc;

use super::routes::Routes;
use super::shield::Outbound;
use super::waiter::{SharedLink, Waiter, exchange};
use crate::backend::success;
use crate::command::{Command, Flags};
use crate::error::{LinkError, Result};
use crate::plan::Part;
use crate::resp::requests::request;
use crate::resp::{Protocol, Reply};
use crate::session::Client;

#[derive(Clone)]
pub struct Nodes {
    pub routes: Rc<Routes>,
    pub client: Rc<Client>,
    pub protocol: Protocol,
    pub db: u32,
    /// The nodes that it uses count as written to, for `WAIT`.
    pub writes: bool,
}

impl Nodes {
    pub fn new(routes: Rc<Routes>, client: &Rc<Client>, command: Command) -> Self {
        let (protocol, writes) = (client.session.borrow().protocol, command.spec.flags.has(Flags::WRITE));
        Self { routes, client: client.clone(), protocol, db: command.db, writes }
    }

    /// For work that is no client's.
    pub fn of_proxy(routes: Rc<Routes>) -> Self {
        Self { routes, client: Rc::default(), protocol: Protocol::Resp2, db: 0, writes: false }
    }

    pub fn locate(&self, key: &[u8]) -> usize {
        self.routes.ring().locate(self.db, key)
    }

    #[inline]
    pub fn link(&self, node: usize, db: u32) -> Result<Rc<SharedLink>, LinkError> {
        self.link_in(self.protocol, node, db)
    }

    #[inline]
    pub fn link_in(&self, protocol: Protocol, node: usize, db: u32) -> Result<Rc<SharedLink>, LinkError> {
        let links = &self.routes.nodes[node];
        if self.writes {
            links.note_write(&self.client);
        }
        links.shared.link(self.client.id, protocol, db)
    }

    /// Sends a part of the client's command on the link that it has been given for that.
    pub fn send_part(&self, link: &SharedLink, part: &Part, waiter: Waiter) {
        let (requests, skip, protocol, db) = (&part.requests[..], part.skip, self.protocol, self.db);
        let send = |outbound: Outbound| link.send(requests, skip, outbound.waiter);
        self.routes.nodes[part.node].lanes.pass(Outbound { waiter, requests, skip, protocol, db }, send);
    }

    /// Sends one command to a node at once. An error reply is an `Err`.
    pub fn ask(&self, node: usize, args: &[&[u8]]) -> impl Future<Output = Result<Reply>> + use<> {
        self.send(node, self.db, &request(args), 0)
    }

    /// The same for requests in wire form, which get `skip` replies before the one that counts.
    pub fn send(
        &self,
        node: usize,
        db: u32,
        requests: &[u8],
        skip: usize,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        let sent = self.link(node, db).map(|link| exchange(&link, requests, skip));
        async { success(sent?.await) }
    }
}
