//! WATCH, which needs a link of its own on each node, from the first watched key to the end of the transaction.

use std::cell::RefCell;
use std::collections::HashMap;

use futures_util::future::try_join_all;

use super::nodes::Nodes;
use super::routes::Routes;
use crate::backend::{Loan, SideLink, success};
use crate::command::Command;
use crate::error::{Error, Result};
use crate::plan::Shares;
use crate::resp::requests::{EXEC, MULTI, UNWATCH, request, select};
use crate::resp::{Protocol, Reply, Value};
use crate::session::{Client, Ending, Watched};
use crate::txn::Wire;

/// One worker's watching links, by their clients' ids.
#[derive(Default)]
pub struct Watches(RefCell<HashMap<u64, Vec<WatchLink>>>);

/// All that one client watches.
pub struct Guard {
    pub watched: Box<Watched>,
    links: Vec<WatchLink>,
}

struct WatchLink {
    /// `None` only while it is dropped.
    loan: Option<Loan>,
    /// Of the topology under which its first key was watched.
    epoch: u64,
    /// What the link has been set to.
    mode: (Protocol, u32),
    keys: Vec<usize>,
    is_used_up: bool,
}

impl Watches {
    pub async fn watch(&self, command: Command<'_>, nodes: &Nodes) -> Result {
        let (client, routes) = (&nodes.client, &nodes.routes);
        // A client that is gone would never give the links back.
        if client.ending() == Ending::Now {
            return Ok(Value::OK);
        }
        let mut replies = Vec::new();
        {
            let (mut all, mut session) = (self.0.borrow_mut(), client.session.borrow_mut());
            let (links, parts) =
                (all.entry(client.id).or_default(), Shares::of(command, &routes.topology).parts(command, b"WATCH", 1));
            for part in &parts {
                if links.iter().all(|link| link.node(routes) != Some(part.node)) {
                    let (loan, mode) =
                        (routes.nodes[part.node].pool.lend(nodes.protocol, nodes.db)?, (nodes.protocol, nodes.db));
                    links.push(WatchLink {
                        loan: Some(loan),
                        epoch: routes.topology.epoch(),
                        mode,
                        keys: Vec::new(),
                        is_used_up: false,
                    });
                }
            }
            let watched = session.watched.get_or_insert_default();
            for (key, index) in command.keys().zip(watched.keys.len()..) {
                let node = Some(nodes.locate(key));
                links.iter_mut().filter(|link| link.node(routes) == node).for_each(|link| link.keys.push(index));
            }
            watched.add(command);
            for part in &parts {
                let link = links.iter_mut().find(|link| link.node(routes) == Some(part.node));
                replies.extend(link.and_then(|link| link.set_to(nodes)).map(|link| link.exchange(&part.requests, 0)));
            }
        }
        try_join_all(replies.into_iter().map(async |reply| success(reply.await))).await.map(|_| Value::OK)
    }

    pub fn take(&self, client: &Client) -> Option<Guard> {
        let links = self.0.borrow_mut().remove(&client.id)?;
        Some(Guard { watched: client.session.borrow_mut().watched.take()?, links })
    }

    /// Closes every watching link, so that its transaction fails as on a conflict.
    pub fn break_all(&self, cause: &str) {
        self.0.borrow().values().flatten().flat_map(|watch| &watch.loan).for_each(|loan| loan.link.close(cause));
    }
}

impl Guard {
    /// The nodes that guard the keys, unless a guard has been lost: with its link, or because its keys have moved.
    pub fn nodes(&self, routes: &Routes) -> Option<Vec<usize>> {
        let node = |link: &WatchLink| {
            let stayed = |node| {
                link.keys
                    .iter()
                    .map(|&index| &self.watched.keys[index])
                    .all(|(db, key)| routes.ring().locate(*db, key) == node)
            };
            // After two changes a key may have been away and back.
            let is_whole = routes.topology.epoch() <= link.epoch + 1
                && link.loan.as_ref().is_some_and(|loan| !loan.link.is_closed());
            link.node(routes).filter(|&node| is_whole && !link.is_used_up && stayed(node))
        };
        self.links.iter().filter(|link| !link.keys.is_empty()).map(node).collect()
    }

    /// Whether no watched key has changed. Asking uses the watches up, so the answer is `true` only once.
    pub async fn is_unbroken(&mut self, nodes: &Nodes) -> Result<bool> {
        if self.nodes(&nodes.routes).is_none() {
            return Ok(false);
        }
        let empty = Wire { requests: [MULTI, EXEC].concat(), skip: 1 };
        let checks = futures_util::future::join_all(self.links.iter_mut().map(|link| link.exec(nodes, &empty))).await;
        // A watch that was lost with its link counts as broken.
        Ok(checks.iter().all(|check| check.as_ref().is_ok_and(|reply| !reply.frame().is_null())))
    }

    /// Runs a transaction on the only watching link.
    pub async fn exec(mut self, nodes: &Nodes, transaction: &Wire) -> Result<Reply> {
        match self.links.iter_mut().find(|link| !link.keys.is_empty()) {
            Some(link) => link.exec(nodes, transaction).await,
            None => Err(Error::OddReply("WATCH")),
        }
    }
}

impl WatchLink {
    fn node(&self, routes: &Routes) -> Option<usize> {
        routes.index_of(self.loan.as_ref()?.upstream())
    }

    async fn exec(&mut self, nodes: &Nodes, transaction: &Wire) -> Result<Reply> {
        self.is_used_up = true;
        let reply = self.set_to(nodes).ok_or(Error::Stopped)?.exchange(&transaction.requests, transaction.skip).await;
        let reply = reply.and_then(|reply| Error::of_reply(reply.frame()).map_or(Ok(reply), Err));
        if reply.is_err() {
            self.loan.iter().for_each(|loan| loan.link.send(UNWATCH, 0, None));
        }
        reply
    }

    /// The link, brought up to date with any SELECT or HELLO of the client's.
    fn set_to(&mut self, nodes: &Nodes) -> Option<&SideLink> {
        let (link, (protocol, db)) =
            (&self.loan.as_ref()?.link, std::mem::replace(&mut self.mode, (nodes.protocol, nodes.db)));
        let hello =
            (protocol != nodes.protocol).then(|| request(&[b"HELLO", nodes.protocol.number().to_string().as_bytes()]));
        for change in hello.into_iter().chain((db != nodes.db).then(|| select(nodes.db))) {
            let closing = link.clone();
            link.send(
                &change,
                0,
                Some(Box::new(move |reply| {
                    if !reply.is_ok_and(|reply| reply.error().is_none()) {
                        closing.close("it could not follow its client");
                    }
                })),
            );
        }
        Some(link)
    }
}

impl Drop for WatchLink {
    /// Gives the link back, with no watch on it.
    fn drop(&mut self) {
        let Some(loan) = self.loan.take().filter(|loan| loan.link.serves(self.mode.0, self.mode.1)) else { return };
        if !self.is_used_up {
            loan.link.send(UNWATCH, 0, None);
        }
        loan.give_back();
    }
}
