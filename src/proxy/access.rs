//! Users: who a client is, and what it may do.

use std::rc::Rc;

use super::action::Outcome;
use super::call::Call;
use super::session::{Ending, Session};
use super::stats::Event;
use crate::command::Flags;
use crate::config::User;
use crate::glob::Glob;
use crate::net::Secret;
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
        !self.is_confined() || (!key.starts_with(super::OWN_PREFIX) && self.keys.iter().any(|glob| glob.matches(key)))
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

    fn named(&self, name: &[u8]) -> Option<Rc<Account>> {
        self.0.iter().find(|account| account.name.as_bytes() == name).cloned()
    }
}

pub fn authenticate(session: &Session, name: &[u8], password: &[u8]) -> Outcome<()> {
    let account = session.worker.settings().accounts.named(name);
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
    let flags = call.spec.flags;
    if flags.has(Flags::NO_AUTH) {
        return Ok(());
    }
    let account = call.session.account().ok_or_else(|| Value::error("NOAUTH Authentication required."))?;
    let why = if flags.has(Flags::ADMIN) && !account.admin {
        "it takes a user with `admin: true`"
    } else if flags.has(Flags::WRITE) && account.read_only {
        "the user is read-only"
    } else if flags.has(Flags::DENY_CONFINED) && account.is_confined() {
        "the user is confined to some keys, and it can reach others"
    } else if call.keys().all(|key| account.reaches(key)) {
        return Ok(());
    } else {
        return Err(Value::error("NOPERM No permissions to access a key"));
    };
    let (user, command) = (&account.name, call.spec.name);
    Err(Value::error(format!("NOPERM User {user} has no permissions to run the '{command}' command: {why}")))
}

/// After a reload, a client has its user's new rights, or loses its connection if the user is gone.
pub fn review(session: &Session) {
    let accounts = &session.worker.settings().accounts;
    let Some(old) = session.account() else { return };
    match accounts.named(old.name.as_bytes()) {
        Some(new) => {
            let lost_sight = (old.admin && !new.admin) || new.is_confined();
            if lost_sight && session.state.watches_others() {
                session.end(Ending::Now);
            }
            // A client that never gave a password has not earned a user who now has one.
            let earned = old.password.is_some() || new.password.is_none();
            session.account.replace(earned.then_some(new));
            if !earned && !session.state.is_plain() {
                session.end(Ending::Now);
            }
            session.reconsider();
        }
        None => session.end(Ending::AfterReplies),
    }
}
