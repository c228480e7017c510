//! A request with all that is needed to serve it, and the ways in which a command talks to nodes.

use std::rc::Rc;

use super::action::{Action, Outcome};
use super::routes::Routes;
use super::session::Session;
use super::waiter::{Link, exchange};
use super::worker::Worker;
use crate::backend::{ABORTED_BECAUSE, LinkError};
use crate::command::{Serve, Spec, Transaction};
use crate::resp::{Protocol, Reply, Request, Value, write};

pub const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
pub const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub session: &'a Rc<Session>,
    pub routes: &'a Rc<Routes>,
    pub spec: &'static Spec,
    pub request: Request<'a>,
    /// It was queued by `MULTI`, so it may neither block nor take steps with keys.
    pub queued: bool,
    /// No other command of its client is in flight or waiting behind it.
    pub alone: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn worker(&self) -> &'a Rc<Worker> {
        &self.session.worker
    }

    #[inline]
    pub fn db(&self) -> u32 {
        self.session.db.get()
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.session.protocol.get()
    }

    #[inline]
    pub fn arg(&self, index: usize) -> &'a [u8] {
        self.request.arg(index)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let request = self.request;
        self.spec.keys(request).map(move |index| request.arg(index))
    }

    /// The node of a key in the client's database.
    #[inline]
    pub fn locate(&self, key: &[u8]) -> usize {
        self.routes.ring().locate(self.db(), key)
    }

    pub fn token(&self, key: &'a [u8]) -> &'a [u8] {
        self.routes.ring().token(self.db(), key)
    }

    /// Whether `test` holds for this command or, if it is `EXEC`, for one that it would run.
    pub fn any_command(&self, mut test: impl FnMut(Call) -> bool) -> bool {
        if self.spec.serve != Serve::Transaction(Transaction::Exec) {
            return test(*self);
        }
        self.session.state.any_queued(|spec, request| test(Call { spec, request, queued: true, ..*self }))
    }

    /// The client's shared link to a node.
    #[inline]
    pub fn link(&self, node: usize) -> Result<Rc<Link>, LinkError> {
        self.link_in(node, self.db())
    }

    #[inline]
    pub fn link_in(&self, node: usize, db: u32) -> Result<Rc<Link>, LinkError> {
        self.session.link(&self.routes.nodes[node], self.spec, db)
    }

    /// Sends one command to a node at once. An error reply is an `Err`.
    pub fn ask(&self, node: usize, args: &[&[u8]]) -> impl Future<Output = Outcome<Reply>> + use<> {
        self.send(node, self.db(), &request(args), 0)
    }

    /// The same for commands that run as one transaction. It fails if any of them does.
    pub fn ask_atomically(&self, node: usize, commands: &[Vec<u8>]) -> impl Future<Output = Outcome<Reply>> + use<> {
        let asked = self.send(node, self.db(), &transaction(commands), commands.len() + 1);
        async {
            let replies = asked.await?;
            let failed = replies.frame().items().find(|reply| reply.error().is_some()).map(Value::from);
            failed.map_or(Ok(replies), Err)
        }
    }

    /// The same for requests in wire form, which get `skip` replies before the one that counts.
    pub fn send(
        &self,
        node: usize,
        db: u32,
        requests: &[u8],
        skip: usize,
    ) -> impl Future<Output = Outcome<Reply>> + use<> {
        let sent = self.link_in(node, db).map(|link| exchange(self.worker(), &link, requests, skip));
        async { success(sent?.await) }
    }

    /// Serves the command in several steps. They start when the client's earlier commands are done, its later ones
    /// wait for them, and they run to their end even if the client leaves.
    pub fn in_steps(&self, steps: impl AsyncFnOnce(Call) -> Outcome + 'static) -> Action {
        Action::Steps(Box::pin(self.own(steps)))
    }

    /// The same for a command that may wait for long. It must route anew, under a pass of the gate, for each attempt.
    pub fn blocking(&self, steps: impl AsyncFnOnce(Call) -> Outcome + 'static) -> Action {
        Action::Block(Box::pin(self.own(steps)))
    }

    /// Runs `effect` once the client's earlier commands are done.
    pub fn in_order(&self, effect: impl FnOnce(Call) -> Outcome + 'static) -> Outcome<Action> {
        match self.session.in_flight() {
            0 => effect(*self).map(Action::Reply),
            _ => Ok(self.in_steps(async |call| effect(call))),
        }
    }

    fn own<F: AsyncFnOnce(Call) -> Outcome>(&self, steps: F) -> impl Future<Output = Outcome> + use<F> {
        let (session, routes, request) = (self.session.clone(), self.routes.clone(), self.request.to_owned());
        let (spec, queued) = (self.spec, self.queued);
        async move {
            steps(Call { session: &session, routes: &routes, spec, request: request.view(), queued, alone: false })
                .await
        }
    }
}

pub fn request(args: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write::request(&mut bytes, args);
    bytes
}

/// The commands between `MULTI` and `EXEC`. They get `commands.len() + 1` replies before `EXEC`'s.
pub fn transaction(commands: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = MULTI.to_vec();
    commands.iter().for_each(|command| bytes.extend_from_slice(command));
    bytes.extend_from_slice(EXEC);
    bytes
}

/// Makes an error reply an `Err`. A transaction that the proxy made on its own gives the error that aborted it.
pub fn success(reply: Reply) -> Outcome<Reply> {
    match reply.frame().error() {
        Some(text) => Err(Value::error(text.strip_prefix(ABORTED_BECAUSE).unwrap_or(text))),
        None => Ok(reply),
    }
}
