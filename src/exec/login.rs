//! Logging in, and the other commands that change which links a client uses.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::acl::Denials;
use super::counters::{Counters, Event};
use super::settings::Policy;
use crate::backend::Clock;
use crate::command::Command;
use crate::error::{Error, Result, Usage};
use crate::plan::connection::Login;
use crate::resp::{Protocol, Value};
use crate::session::{Client, DEFAULT_USER, Ending, FailedLogins};

pub struct Logins {
    pub policy: Rc<Policy>,
    pub failures: Arc<FailedLogins>,
    pub counters: Rc<Counters>,
    pub denials: Arc<Denials>,
    pub clock: Rc<Clock>,
}

impl Logins {
    /// The answer to a failure is held back if its address keeps failing.
    pub async fn auth(&self, client: &Client, command: Command<'_>, login: Login) -> Result {
        if login.user.is_none() && self.policy.accounts.anonymous().is_some() {
            return Err(Usage::NoPasswordSet.into());
        }
        let name = login.user.map_or(DEFAULT_USER.as_bytes(), |index| command.arg(index));
        let Some(account) = self.policy.accounts.log_in(name, command.arg(login.password), client.is_local()) else {
            self.counters.count(Event::AuthFailure);
            self.denials.note_login(client, name, self.clock.now());
            let delay = self.failures.record(client.address(), Instant::now());
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            return Err(Error::WrongPassword);
        };
        client.session.borrow_mut().account = Some(account);
        Ok(Value::OK)
    }

    pub fn hello(&self, client: &Client, protocol: Option<Protocol>, name: Option<Box<str>>) -> Result {
        let (mut session, facts) = (client.session.borrow_mut(), &self.policy.knowledge.facts);
        session.account.as_ref().ok_or(Error::HelloWithoutLogin)?;
        session.protocol = protocol.unwrap_or(session.protocol);
        if let Some(name) = name {
            session.labels.name = name;
        }
        Ok(Value::map([
            ("server", facts.server.as_str().into()),
            ("version", facts.version.as_str().into()),
            ("proto", session.protocol.number().into()),
            ("id", client.id.into()),
            ("mode", "standalone".into()),
            ("role", "master".into()),
            ("modules", Value::Array(Vec::new())),
        ]))
    }
}

pub fn reset(client: &Client, policy: &Policy) -> Value {
    let mut session = client.session.borrow_mut();
    (session.db, session.protocol) = (policy.settings.database, Protocol::default());
    (session.account, session.readonly) = (policy.accounts.anonymous(), None);
    (session.labels.name, session.labels.no_evict) = Default::default();
    Value::status("RESET")
}

/// After a reload, a client has its user's new rights, or loses its connection if the user is gone.
pub fn review(client: &Client, policy: &Policy) {
    let (accounts, is_local) = (&policy.accounts, client.is_local());
    // RESET would make it the default user.
    if accounts.anonymous().is_some_and(|anonymous| !accounts.is_open(&anonymous, is_local)) {
        client.end(Ending::AfterReplies);
    }
    let mut session = client.session.borrow_mut();
    let Some(old) = session.account.take() else { return };
    let new = accounts.named(old.name.as_bytes()).filter(|new| accounts.is_open(new, is_local));
    if new.is_none() {
        client.end(Ending::AfterReplies);
    }
    // A client that never gave a password has not earned a user who now has one.
    session.account = new.filter(|new| old.has_password() || !new.has_password());
    // What these clients wait for was allowed by the old rights, and is not checked again.
    let waits = session.hears_of_others() || client.is_blocked();
    if waits && session.account.as_ref().is_none_or(|new| new.is_narrower_than(&old)) {
        client.end(Ending::Now);
    }
}
