//! Users, and what each may reach.

use std::rc::Rc;

use crate::glob::Glob;
use crate::net::Secret;

pub const DEFAULT_USER: &str = "default";

/// A user as it is configured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// With none, any password logs in, as with Redis's `nopass`.
    pub password: Option<Secret>,
    pub admin: bool,
    pub read_only: bool,
    /// Its reads go to replicas, unless it sends `READWRITE`.
    pub replica_reads: bool,
    /// The globs of the keys that the user may touch. Empty means every key.
    pub keys: Vec<String>,
    /// The globs of the channels that the user may use. `None` means every channel.
    pub channels: Option<Vec<String>>,
}

/// A user, ready for checking commands against.
pub struct Account {
    pub name: String,
    pub admin: bool,
    pub read_only: bool,
    pub replica_reads: bool,
    password: Option<Secret>,
    /// `None` for all.
    keys: Option<Vec<Glob>>,
    channels: Option<Vec<Glob>>,
}

impl Account {
    /// Whether nothing but commands for admins needs checking.
    pub fn is_unrestricted(&self) -> bool {
        !self.read_only && !self.is_confined() && self.channels.is_none()
    }

    /// Whether it may touch only some keys.
    pub fn is_confined(&self) -> bool {
        self.keys.is_some()
    }

    pub fn has_all_channels(&self) -> bool {
        self.channels.is_none()
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    pub fn reaches_key(&self, key: &[u8]) -> bool {
        self.keys.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(key)))
    }

    pub fn reaches_channel(&self, channel: &[u8]) -> bool {
        self.channels.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(channel)))
    }

    /// As on Redis, a pattern must be one of the user's globs to the letter, unless one of those is `*`.
    pub fn reaches_pattern(&self, pattern: &[u8]) -> bool {
        self.channels.as_ref().is_none_or(|globs| globs.iter().any(|glob| [pattern, b"*"].contains(&glob.as_bytes())))
    }

    /// Its commands, keys and channels, in the notation of Redis's ACLs.
    pub fn rules(&self) -> [String; 3] {
        let list = |mark: char, globs: &Option<Vec<Glob>>| {
            let rule = |glob: &Glob| format!("{mark}{}", String::from_utf8_lossy(glob.as_bytes()));
            globs.as_ref().map_or_else(|| format!("{mark}*"), |globs| Vec::from_iter(globs.iter().map(rule)).join(" "))
        };
        let commands =
            ["+@all", if self.admin { "" } else { " -@admin" }, if self.read_only { " -@write" } else { "" }];
        [commands.concat(), list('~', &self.keys), list('&', &self.channels)]
    }

    /// Whether it may lack a right that `old` had.
    pub fn is_narrower_than(&self, old: &Self) -> bool {
        let narrowed = |new: &Option<Vec<Glob>>, old: &Option<Vec<Glob>>| {
            new.as_ref().is_some_and(|new| old.as_ref().is_none_or(|old| !old.iter().all(|glob| new.contains(glob))))
        };
        (old.admin && !self.admin)
            || (self.read_only && !old.read_only)
            || narrowed(&self.keys, &old.keys)
            || narrowed(&self.channels, &old.channels)
    }
}

pub struct Accounts {
    all: Vec<Rc<Account>>,
    /// Users with no password are kept for the clients on this machine.
    protected_mode: bool,
}

impl Accounts {
    /// With no users configured, everybody is the default user, and an admin.
    pub fn new(users: &[User], protected_mode: bool) -> Self {
        let globs = |globs: &Vec<String>| globs.iter().map(|glob| Glob::new(glob.as_bytes())).collect();
        let account = |user: &User| Account {
            name: user.name.clone(),
            admin: user.admin,
            read_only: user.read_only,
            replica_reads: user.replica_reads,
            password: user.password.clone(),
            keys: (!user.keys.is_empty()).then(|| globs(&user.keys)),
            channels: user.channels.as_ref().map(globs),
        };
        let everybody = users.is_empty().then(|| User { name: DEFAULT_USER.into(), admin: true, ..User::default() });
        Self { all: users.iter().chain(&everybody).map(account).map(Rc::new).collect(), protected_mode }
    }

    pub fn all(&self) -> impl Iterator<Item = &Account> {
        self.all.iter().map(|account| &**account)
    }

    /// Who a client is before it logs in, if anybody.
    pub fn anonymous(&self) -> Option<Rc<Account>> {
        self.named(DEFAULT_USER.as_bytes()).filter(|account| !account.has_password())
    }

    pub fn named(&self, name: &[u8]) -> Option<Rc<Account>> {
        self.all.iter().find(|account| account.name.as_bytes() == name).cloned()
    }

    /// Whether a client may be this user, given where it connects from.
    pub fn is_open(&self, account: &Account, is_local: bool) -> bool {
        is_local || !self.protected_mode || account.has_password()
    }

    pub fn log_in(&self, name: &[u8], password: &[u8], is_local: bool) -> Option<Rc<Account>> {
        let account = self.named(name).filter(|account| self.is_open(account, is_local))?;
        account.password.as_ref().is_none_or(|secret| secret.matches(password)).then_some(account)
    }
}
