//! WATCH, which needs a link of its own from the first watched key to the end of the transaction.

use std::cell::RefCell;
use std::collections::HashMap;

use super::nodes::Nodes;
use super::routes::Routes;
use crate::backend::{Loan, SideLink, success};
use crate::command::Command;
use crate::error::Result;
use crate::resp::requests::{UNWATCH, request, select};
use crate::resp::{Protocol, Value};
use crate::session::{Client, Ending, Watched};

/// One worker's watching links, by their clients' ids.
#[derive(Default)]
pub struct Watches(RefCell<HashMap<u64, WatchLink>>);

pub struct WatchLink {
    loan: Loan,
    /// Of the topology under which the first key was watched.
    epoch: u64,
    /// What the link has been set to.
    mode: (Protocol, u32),
}

impl Watches {
    pub async fn watch(&self, command: Command<'_>, node: usize, nodes: &Nodes) -> Result {
        let client = &nodes.client;
        // A client that is gone would never give the link back.
        if client.ending() == Ending::Now {
            return Ok(Value::OK);
        }
        let known = self.0.borrow_mut().remove(&client.id);
        let mut watch = match known {
            Some(watch) => watch,
            None => WatchLink {
                loan: nodes.routes.nodes[node].pool.lend(nodes.protocol, nodes.db)?,
                epoch: nodes.routes.topology.epoch(),
                mode: (nodes.protocol, nodes.db),
            },
        };
        client.session.borrow_mut().watched.get_or_insert_default().add(command);
        let reply = watch.link(nodes.protocol, nodes.db).exchange(command.request.bytes(), 0);
        self.0.borrow_mut().insert(client.id, watch);
        success(reply.await).map(Value::from)
    }

    pub fn take(&self, client: &Client) -> Option<(WatchLink, Box<Watched>)> {
        let watched = client.session.borrow_mut().watched.take()?;
        Some((self.0.borrow_mut().remove(&client.id)?, watched))
    }

    pub fn unwatch(&self, client: &Client) {
        if let Some((watch, _)) = self.take(client) {
            watch.end(false);
        }
    }

    /// Closes every watching link, so that its transaction fails as on a conflict.
    pub fn break_all(&self, cause: &str) {
        self.0.borrow().values().for_each(|watch| watch.loan.link.close(cause));
    }
}

impl WatchLink {
    /// The node that guards the keys, unless the guard has been lost: with the link, or because they have moved.
    pub fn node(&self, watched: &Watched, routes: &Routes) -> Option<usize> {
        let node = routes.index_of(self.loan.upstream())?;
        // After two changes a key may have been away and back.
        let stayed = routes.topology.epoch() <= self.epoch + 1
            && watched.keys.iter().all(|(db, key)| routes.ring().locate(*db, key) == node);
        (stayed && !self.loan.link.is_closed()).then_some(node)
    }

    /// The link, brought up to date with any SELECT or HELLO of the client's.
    pub fn link(&mut self, protocol: Protocol, db: u32) -> &SideLink {
        let before = std::mem::replace(&mut self.mode, (protocol, db));
        let hello = (before.0 != protocol).then(|| request(&[b"HELLO", protocol.number().to_string().as_bytes()]));
        for change in hello.into_iter().chain((before.1 != db).then(|| select(db))) {
            let link = self.loan.link.clone();
            self.loan.link.send(
                &change,
                0,
                Some(Box::new(move |reply| {
                    if !reply.is_ok_and(|reply| reply.error().is_none()) {
                        link.close("it could not follow its client");
                    }
                })),
            );
        }
        &self.loan.link
    }

    /// Gives the link back, with no watch on it.
    pub fn end(self, executed: bool) {
        if !executed {
            self.loan.link.send(UNWATCH, 0, None);
        }
        if self.loan.link.serves(self.mode.0, self.mode.1) {
            self.loan.give_back();
        }
    }
}
