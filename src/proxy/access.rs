//! Users: who a client is, and what it may do.

use std::net::SocketAddr;
use std::rc::Rc;

use super::action::Outcome;
use super::call::Call;
use super::session::{Ending, Session};
use super::stats::Event;
use crate::command::Flags;
use crate::config::User;
use crate::glob::Glob;
use crate::net::Secret;
use crate::own_keys;
use crate::resp::Value;

pub const DEFAULT_USER: &str = "default";

pub struct Account {
    pub name: String,
    pub admin: bool,
    password: Option<Secret>,
    read_only: bool,
    /// Empty for a user who reaches every key.
    keys: Vec<Glob>,
}

impl Account {
    /// Whether nothing but commands for admins needs checking.
    pub fn is_unrestricted(&self) -> bool {
        !self.read_only && !self.is_confined()
    }

    pub fn is_confined(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn reaches(&self, key: &[u8]) -> bool {
        !self.is_confined() || (!own_keys::contains(key) && self.keys.iter().any(|glob| glob.matches(key)))
    }

    /// Whether it may lack a right that `old` had.
    fn is_narrower_than(&self, old: &Self) -> bool {
        (old.admin && !self.admin)
            || (self.read_only && !old.read_only)
            || (self.is_confined() && !old.keys.iter().all(|glob| self.keys.contains(glob)))
            || (self.is_confined() && !old.is_confined())
    }

    /// Protected mode keeps a user with no password for the clients on this machine.
    fn is_closed_to(&self, session: &Session) -> bool {
        self.password.is_none() && session.worker.settings().config.protected_mode && is_remote(&session.peer)
    }
}

pub struct Accounts(Vec<Rc<Account>>);

impl Accounts {
    /// With no users configured, everybody is the default user, and an admin.
    pub fn new(users: &[User]) -> Self {
        let account = |user: &User| Account {
            name: user.name.clone(),
            admin: user.admin,
            password: user.password.clone(),
            read_only: user.read_only,
            keys: user.keys.iter().map(|glob| Glob::new(glob.as_bytes())).collect(),
        };
        let everybody =
            Account { name: DEFAULT_USER.into(), admin: true, password: None, read_only: false, keys: vec![] };
        Self(users.iter().map(account).chain(users.is_empty().then_some(everybody)).map(Rc::new).collect())
    }

    /// Who a client is before it authenticates, if anybody.
    pub fn anonymous(&self) -> Option<Rc<Account>> {
        self.named(DEFAULT_USER.as_bytes()).filter(|account| account.password.is_none())
    }

    pub fn named(&self, name: &[u8]) -> Option<Rc<Account>> {
        self.0.iter().find(|account| account.name.as_bytes() == name).cloned()
    }
}

/// A client on a Unix socket has a path in place of an IP address.
fn is_remote(peer: &str) -> bool {
    peer.parse().is_ok_and(|peer: SocketAddr| !peer.ip().to_canonical().is_loopback())
}

pub fn authenticate(session: &Session, name: &[u8], password: &[u8]) -> Outcome<()> {
    let account = session.worker.settings().accounts.named(name).filter(|account| !account.is_closed_to(session));
    let Some(account) =
        account.filter(|account| account.password.as_ref().is_none_or(|secret| secret.matches(password)))
    else {
        session.worker.counters.count(Event::AuthFailure);
        return Err(Value::error("WRONGPASS invalid username-password pair or user is disabled."));
    };
    session.account.replace(Some(account));
    session.reconsider();
    Ok(())
}

pub fn check(call: Call) -> Outcome<()> {
    if call.spec.flags.has(Flags::NO_AUTH) {
        return Ok(());
    }
    let account = call.session.account().ok_or_else(|| Value::error("NOAUTH Authentication required."))?;
    // EXEC is judged by its queue, since a reload may have come after the commands did.
    let mut refusal = None;
    call.any_command(|call| {
        refusal = objection(&account, call);
        refusal.is_some()
    });
    refusal.map_or(Ok(()), Err)
}

fn objection(account: &Account, call: Call) -> Option<Value> {
    let flags = call.spec.flags;
    let why = if flags.has(Flags::ADMIN) && !account.admin {
        "it takes a user with `admin: true`"
    } else if flags.has(Flags::WRITE) && account.read_only {
        "the user is read-only"
    } else if flags.has(Flags::DENY_CONFINED) && account.is_confined() {
        "the user is confined to some keys, and it can reach others"
    } else if !account.is_confined() || call.keys().all(|key| account.reaches(key)) {
        return None;
    } else {
        return Some(Value::error("NOPERM No permissions to access a key"));
    };
    let (user, command) = (&account.name, call.spec.name);
    Some(Value::error(format!("NOPERM User {user} has no permissions to run the '{command}' command: {why}")))
}

/// After a reload, a client has its user's new rights, or loses its connection if the user is gone.
pub fn review(session: &Session) {
    let accounts = &session.worker.settings().accounts;
    // RESET would make it the default user.
    if accounts.anonymous().is_some_and(|anonymous| anonymous.is_closed_to(session)) {
        session.end(Ending::AfterReplies);
    }
    let Some(old) = session.account() else { return };
    let new = accounts.named(old.name.as_bytes()).filter(|new| !new.is_closed_to(session));
    if new.is_none() {
        session.end(Ending::AfterReplies);
    }
    // A client that never gave a password has not earned a user who now has one.
    let new = new.filter(|new| old.password.is_some() || new.password.is_none());
    // What these clients wait for was allowed by the old rights, and is not checked again.
    let waits = session.state.watches_others() || session.state.is_blocked();
    if waits && new.as_ref().is_none_or(|new| new.is_narrower_than(&old)) {
        session.end(Ending::Now);
    }
    session.account.replace(new);
    session.reconsider();
}
