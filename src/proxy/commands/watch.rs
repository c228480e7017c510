//! WATCH, which needs a link of its own from the first watched key to the end of the transaction.

use std::rc::Rc;

use super::placing::{self, Spread};
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::{Call, request, success};
use crate::proxy::routes::Loan;
use crate::proxy::session::Session;
use crate::proxy::waiter::{Link, Waiter, exchange};
use crate::resp::{Protocol, Value};

pub struct Watch {
    loan: Loan,
    /// Each key with its database.
    pub keys: Vec<(u32, Vec<u8>)>,
    pub size: usize,
    /// Of the topology under which the first key was watched.
    epoch: u64,
    /// What the link has been set to.
    mode: (Protocol, u32),
}

pub fn serve(call: Call) -> Outcome<Action> {
    if call.session.state.in_transaction() {
        return Err(Value::error("ERR WATCH inside MULTI is not allowed"));
    }
    Ok(call.in_steps(async |call| {
        let sent = send(call)?;
        success(sent.await).map(Value::from)
    }))
}

fn send(call: Call) -> Outcome<impl Future<Output = crate::resp::Reply> + use<>> {
    let mut watching = call.session.state.watch.borrow_mut();
    let earlier = watching.as_ref().and_then(|watch| watch.keys.first());
    let earlier = earlier.map(|(db, key)| call.routes.ring().token(*db, key));
    let spread = Spread::of(call, earlier.into_iter().chain(call.keys().map(|key| call.token(key))));
    let node = placing::judge(call, spread, false)?;
    let node = node.ok_or_else(|| placing::cross_slot(call, "a transaction can be guarded on only one"))?;
    let watch = match &mut *watching {
        Some(watch) => watch,
        None => watching.insert(Box::new(Watch {
            loan: call.routes.nodes[node].borrow_link(call.worker(), call.protocol(), call.db())?,
            keys: Vec::new(),
            size: 0,
            epoch: call.routes.topology.epoch(),
            mode: (call.protocol(), call.db()),
        })),
    };
    if watch.size + call.request.bytes().len() > call.worker().settings().config.limits.transaction_size {
        return Err(Value::error("ERR the watched keys are larger than limits.transaction_size"));
    }
    watch.size += call.request.bytes().len() + call.keys().len() * size_of::<(u32, Vec<u8>)>();
    watch.keys.extend(call.keys().map(|key| (call.db(), key.to_vec())));
    Ok(exchange(call.worker(), watch.link(call), call.request.bytes(), 0))
}

impl Watch {
    /// The node that guards the keys, unless the guard has been lost: with the link, or because they have moved.
    pub fn node(&self, call: Call) -> Option<usize> {
        let node = call.routes.index_of(&self.loan.node)?;
        // After two changes a key may have been away and back.
        let stayed = call.routes.topology.epoch() <= self.epoch + 1
            && self.keys.iter().all(|(db, key)| call.routes.ring().locate(*db, key) == node);
        (stayed && !self.loan.link.is_closed()).then_some(node)
    }

    /// The link, brought up to date with any SELECT or HELLO of the client's.
    pub fn link(&mut self, call: Call) -> &Rc<Link> {
        let (protocol, db) = std::mem::replace(&mut self.mode, (call.protocol(), call.db()));
        let set = |command: &[u8], number: i64| {
            let link = self.loan.link.clone();
            let check = move |reply: crate::resp::Frame| {
                if reply.error().is_some() {
                    link.close("it could not follow its client");
                }
            };
            self.loan.link.send(
                &request(&[command, number.to_string().as_bytes()]),
                0,
                Waiter::then(call.worker(), check),
            );
        };
        if protocol != call.protocol() {
            set(b"HELLO", call.protocol().number());
        }
        if db != call.db() {
            set(b"SELECT", call.db().into());
        }
        &self.loan.link
    }

    /// Gives the link back, with no watch on it.
    pub fn end(self, executed: bool) {
        if !executed {
            self.loan.link.send(b"*1\r\n$7\r\nUNWATCH\r\n", 0, Waiter::Nobody);
        }
        if self.loan.link.serves(self.mode.0, self.mode.1) {
            self.loan.give_back();
        }
    }
}

pub fn unwatch(session: &Session) {
    if let Some(watch) = session.state.watch.take() {
        watch.end(false);
    }
}

/// Closes the session's watching link, so that its transaction fails as on a conflict.
pub fn sever(session: &Session, cause: &str) {
    session.state.watch.borrow().iter().for_each(|watch| watch.loan.link.close(cause));
}
