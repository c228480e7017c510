//! What a client has set.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::account::Account;
use crate::command::{Command, OwnedCommand};
use crate::resp::Protocol;

/// What a queued command costs besides its bytes, here and on the node: for itself and for each argument.
const COMMAND_OVERHEAD: usize = 64;
const ARGUMENT_OVERHEAD: usize = 16;

/// The modes that few clients use are boxed, so that the others stay small.
#[derive(Default)]
pub struct Session {
    pub db: u32,
    pub protocol: Protocol,
    /// `None` until the client has logged in.
    pub account: Option<Rc<Account>>,
    pub labels: Labels,
    pub replies: ReplyMode,
    /// From `MULTI` to `EXEC`.
    pub queue: Option<Box<Queue>>,
    pub watched: Option<Box<Watched>>,
    pub subscriptions: Option<Box<Subscriptions>>,
    pub tracking: Option<Box<TrackingOptions>>,
    pub is_monitoring: bool,
    /// Whether `READONLY` or `READWRITE` came last, if either has.
    pub readonly: Option<bool>,
}

/// What a client has said about itself.
#[derive(Default)]
pub struct Labels {
    pub name: Box<str>,
    pub library: Box<str>,
    pub library_version: Box<str>,
    pub no_evict: bool,
}

/// As `CLIENT REPLY` sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    /// Off for the next command.
    Skip,
}

#[derive(Default)]
pub struct Queue {
    pub commands: Vec<OwnedCommand>,
    /// From `EXEC` on: for a script that touches other keys than it declares, a command that declares those, by index.
    pub stand_ins: BTreeMap<usize, OwnedCommand>,
    pub size: usize,
    /// What a queued `SELECT` has chosen for the commands behind it.
    pub db: Option<u32>,
    /// A command was refused, so none may run.
    pub is_aborted: bool,
}

#[derive(Default)]
pub struct Watched {
    /// Each key with its database.
    pub keys: Vec<(u32, Vec<u8>)>,
    pub size: usize,
}

/// How many a client has of each kind, and the memory that they take. `pubsub` has their names.
#[derive(Default)]
pub struct Subscriptions {
    pub counts: [usize; 3],
    pub size: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrackingOptions {
    pub redirect: Option<u64>,
    pub broadcast: bool,
    pub prefixes: Vec<Vec<u8>>,
    pub opt_in: bool,
    pub opt_out: bool,
    pub no_loop: bool,
    /// `CLIENT CACHING` has reversed the default for the next command.
    pub exception: bool,
    /// The reads of the script that it is running count.
    pub caches_script: bool,
    pub redirect_broken: bool,
}

impl TrackingOptions {
    /// Whether the keys that its next command reads are to be noted.
    pub fn caches_next(&self) -> bool {
        !self.broadcast && self.opt_in == self.exception
    }
}

impl Session {
    /// Whether its commands need none of the checks that users and modes call for.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.account.as_ref().is_some_and(|account| account.is_unrestricted())
            && self.queue.is_none()
            && self.replies == ReplyMode::On
            && !self.hears_of_others()
            && !self.wants_replicas()
    }

    /// Whether it has asked to read from replicas, or its user has for it.
    #[inline]
    pub fn wants_replicas(&self) -> bool {
        self.readonly.unwrap_or_else(|| self.has_replica_reads())
    }

    /// `anyone_may` is the configuration's `replica_reads`. Only a primary can watch or track what is read.
    pub fn may_read_replicas(&self, anyone_may: bool) -> bool {
        (anyone_may || self.has_replica_reads()) && self.watched.is_none() && self.tracking.is_none()
    }

    #[inline]
    fn has_replica_reads(&self) -> bool {
        self.account.as_ref().is_some_and(|account| account.replica_reads)
    }

    /// The database of its next command.
    #[inline]
    pub fn next_db(&self) -> u32 {
        self.queue.as_ref().and_then(|queue| queue.db).unwrap_or(self.db)
    }

    /// Whether it is sent news of what other clients do.
    pub fn hears_of_others(&self) -> bool {
        self.is_subscribed() || self.tracking.is_some() || self.is_monitoring
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.is_some()
    }

    /// The command itself or, if it is `EXEC`, those that it would run.
    pub fn expand<'a>(&'a self, command: Command<'a>) -> impl Iterator<Item = Command<'a>> + Clone {
        let is_exec = command.is_exec();
        let queued = self.queue.iter().filter(move |_| is_exec).flat_map(|queue| queue.touching());
        (!is_exec).then_some(command).into_iter().chain(queued)
    }

    /// Each with its database.
    pub fn watched_keys(&self) -> impl Iterator<Item = (u32, &[u8])> + Clone {
        self.watched.iter().flat_map(|watched| &watched.keys).map(|(db, key)| (*db, key.as_slice()))
    }

    /// The keys of the command or, if it is `EXEC`, those that it would use or check. Each with its database.
    pub fn keys_of<'a>(&'a self, command: Command<'a>) -> impl Iterator<Item = (u32, &'a [u8])> + Clone {
        let watched = self.watched_keys().take(if command.is_exec() { usize::MAX } else { 0 });
        self.expand(command).flat_map(|command| command.keys().map(move |key| (command.db, key))).chain(watched)
    }

    /// Whether `CLIENT REPLY` drops the reply to the command that is starting.
    pub fn take_muted(&mut self) -> bool {
        let muted = self.replies != ReplyMode::On;
        if self.replies == ReplyMode::Skip {
            self.replies = ReplyMode::On;
        }
        muted
    }

    /// The memory that its queued commands, watched keys and subscriptions take.
    pub fn size(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.size)
            + self.watched.as_ref().map_or(0, |watched| watched.size)
            + self.subscriptions.as_ref().map_or(0, |subscriptions| subscriptions.size)
    }
}

impl Queue {
    /// The commands, with stand-ins in the place of their scripts.
    pub fn touching(&self) -> impl Iterator<Item = Command<'_>> + Clone {
        self.commands.iter().enumerate().map(|(index, command)| self.stand_ins.get(&index).unwrap_or(command).view())
    }

    pub fn size_with(&self, command: Command) -> usize {
        self.size + command.request.bytes().len() + COMMAND_OVERHEAD + command.request.len() * ARGUMENT_OVERHEAD
    }

    pub fn push(&mut self, command: Command) {
        if !self.is_aborted {
            self.size = self.size_with(command);
            self.commands.push(command.to_owned());
        }
    }

    pub fn abort(&mut self) {
        *self = Self { is_aborted: true, ..Self::default() };
    }
}

impl Watched {
    pub fn add(&mut self, command: Command) {
        self.size += command.request.bytes().len() + command.keys().len() * size_of::<(u32, Vec<u8>)>();
        self.keys.extend(command.keys().map(|key| (command.db, key.to_vec())));
    }
}
