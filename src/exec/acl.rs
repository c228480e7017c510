//! The ACL commands that only read, answered for the proxy's users.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;

use super::client_list::describe;
use super::settings::Policy;
use crate::command::{Acl, Command};
use crate::error::{Error, Result, Usage};
use crate::net::unix_time;
use crate::resp::{OwnedRequest, Value};
use crate::session::{self, Account, Client, DEFAULT_USER, Session};

/// As in Redis: the entries that are kept, and for how long a like refusal adds to one.
const MAX_ENTRIES: usize = 128;
const GROUPING: Duration = Duration::from_secs(60);
const MAX_NAME_LEN: usize = 256;

/// The whole process's `ACL LOG`, the newest first, and the number of entries that it has ever had.
#[derive(Default)]
pub struct Denials(Mutex<(VecDeque<Denial>, u64)>);

struct Denial {
    /// The reason, the context, the object and the user.
    what: [Vec<u8>; 4],
    count: u64,
    id: u64,
    client: String,
    created: Duration,
    updated: Duration,
}

impl Denials {
    pub fn note(&self, client: &Client, command: Command, error: &Error, now: u64) {
        let Some(account) = client.session.borrow().account.clone() else { return };
        let (reason, object) = match error {
            Error::CommandDenied { command, .. } => ("command", Some(command.as_bytes())),
            Error::KeyDenied => ("key", command.keys().find(|key| !account.reaches_key(key))),
            Error::ChannelDenied => ("channel", command.request.args().skip(1).find(|it| !account.reaches_channel(it))),
            _ => return,
        };
        self.add(client, reason, object.unwrap_or_default(), account.name.as_bytes(), now);
    }

    pub fn note_login(&self, client: &Client, user: &[u8], now: u64) {
        self.add(client, "auth", b"AUTH", user, now);
    }

    fn add(&self, client: &Client, reason: &str, object: &[u8], user: &[u8], now: u64) {
        let context = if client.session.borrow().queue.is_some() { "multi" } else { "toplevel" };
        let what =
            [reason.as_bytes(), context.as_bytes(), object, user].map(|it| it[..it.len().min(MAX_NAME_LEN)].to_vec());
        let (client, time) = (describe(client, now).trim_end().to_owned(), unix_time());
        let (entries, total) = &mut *self.0.lock();
        let like = entries.iter().position(|it| it.what == what && time.saturating_sub(it.updated) < GROUPING);
        let (count, id, created) = match like.and_then(|index| entries.remove(index)) {
            Some(earlier) => (earlier.count + 1, earlier.id, earlier.created),
            None => (1, std::mem::replace(total, *total + 1), time),
        };
        entries.push_front(Denial { what, count, id, client, created, updated: time });
        entries.truncate(MAX_ENTRIES);
    }

    fn show(&self, command: Command) -> Result {
        let entries = &mut self.0.lock().0;
        let count = match command.request.len() {
            2 => 10,
            3 if command.request.is(2, "RESET") => {
                entries.clear();
                return Ok(Value::OK);
            }
            3 => command.request.int(2).ok_or(Usage::NotAnInteger)?.max(0) as usize,
            _ => return Err(Usage::Arity(command.spec.name).into()),
        };
        Ok(Value::array(entries.iter().take(count).map(|entry| {
            let [reason, context, object, user] = entry.what.clone().map(Value::from);
            Value::map([
                ("count", entry.count.into()),
                ("reason", reason),
                ("context", context),
                ("object", object),
                ("username", user),
                ("age-seconds", (unix_time().saturating_sub(entry.updated).as_millis() as f64 / 1000.0).into()),
                ("client-info", entry.client.as_str().into()),
                ("entry-id", entry.id.into()),
                ("timestamp-created", (entry.created.as_millis() as u64).into()),
                ("timestamp-last-updated", (entry.updated.as_millis() as u64).into()),
            ])
        })))
    }
}

pub fn answer(question: Acl, command: Command, client: &Client, policy: &Policy, denials: &Denials) -> Result {
    let mut accounts = Vec::from_iter(policy.accounts.all());
    accounts.sort_by_key(|account| &account.name);
    Ok(match question {
        Acl::Whoami => client.session.borrow().account.as_ref().map_or(DEFAULT_USER, |it| &it.name).into(),
        Acl::Users => Value::array(accounts.iter().map(|account| account.name.as_str())),
        Acl::List => Value::array(accounts.iter().map(|account| {
            let [commands, keys, channels] = account.rules();
            let channels = if account.has_all_channels() { channels } else { format!("resetchannels {channels}") };
            let words = [&format!("user {}", account.name), &flags(account).join(" "), &keys, &channels, &commands];
            words.map(|word| word.trim()).join(" ")
        })),
        Acl::Getuser => Value::from(policy.accounts.named(command.arg(2)).map(|account| {
            let [commands, keys, channels] = account.rules().map(Value::from);
            Value::map([
                ("flags", Value::Set(flags(&account).iter().map(|&flag| flag.into()).collect())),
                ("passwords", Value::Array(Vec::new())),
                ("commands", commands),
                ("keys", keys),
                ("channels", channels),
                ("selectors", Value::Array(Vec::new())),
            ])
        })),
        Acl::Dryrun => dry_run(command, policy)?,
        Acl::Log => denials.show(command)?,
    })
}

fn flags(account: &Account) -> &'static [&'static str] {
    if account.has_password() { &["on"] } else { &["on", "nopass"] }
}

fn dry_run(command: Command, policy: &Policy) -> Result {
    let missing = |what, index| Usage::NotFound(what, Usage::quoted(command.arg(index)));
    let account = policy.accounts.named(command.arg(2)).ok_or_else(|| missing("User", 2))?;
    let (request, table) = (OwnedRequest::new(command.request.args().skip(3)), &policy.knowledge.table);
    table.named(&Usage::quoted(command.arg(3))).ok_or_else(|| missing("Command", 3))?;
    let spec = table.find(request.view()).map_err(|rejection| rejection.error(request.view()))?;
    let session = Session { account: Some(account), ..Session::default() };
    let verdict = session::authorize(&session, Command { spec, request: request.view(), db: command.db });
    Ok(verdict.map_or_else(|refusal| refusal.to_string().into(), |()| Value::OK))
}
