//! CLIENT, which is about the proxy's own clients and never about its links.

use std::sync::Arc;

use super::blocking::Blockage;
use super::server::surplus_arguments;
use super::subscriptions::{self, Kind};
use super::{NOT_AN_INTEGER, SYNTAX, tracking};
use crate::command::Client;
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::Call;
use crate::proxy::session::{Ending, Session};
use crate::resp::Value;

const LONGEST_LABEL: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Replies {
    #[default]
    On,
    Off,
    /// Off for the next command.
    Skip,
}

/// What a client has said about itself.
#[derive(Default)]
pub struct Labels {
    pub name: Box<str>,
    library: Box<str>,
    library_version: Box<str>,
    no_evict: bool,
}

impl Labels {
    pub fn reset(&mut self) {
        (self.name, self.no_evict) = Default::default();
    }
}

pub fn serve(call: Call, command: Client) -> Outcome<Action> {
    let session = call.session;
    let labels = || session.state.labels.borrow_mut();
    let value = match command {
        Client::Id => session.id.into(),
        Client::Info => Value::Text(describe(session).into()),
        Client::List => return Ok(call.in_steps(list)),
        Client::Kill => return Ok(call.in_steps(kill)),
        Client::Unblock => return Ok(call.in_steps(unblock)),
        Client::Tracking => return Ok(call.in_steps(tracking::configure)),
        Client::Caching => tracking::caching(call)?,
        Client::Getredir => tracking::redirection(session).into(),
        Client::Trackinginfo => tracking::describe(session),
        Client::Getname => Some(&*labels().name).filter(|name| !name.is_empty()).into(),
        Client::Setname => {
            labels().name = valid_name(call.arg(2))?;
            Value::OK
        }
        Client::Setinfo => set_info(call, &mut labels())?,
        Client::Reply => set_replies(call)?,
        Client::NoEvict => {
            labels().no_evict = switch(call)?;
            Value::OK
        }
        // A shared link cannot do this for one client. It only bears on which keys a node evicts first.
        Client::NoTouch => switch(call).map(|_| Value::OK)?,
        Client::Capa => Value::OK,
    };
    Ok(value.into())
}

pub fn valid_name(name: &[u8]) -> Outcome<Box<str>> {
    label(name, "Client names")
}

fn label(text: &[u8], what: &str) -> Outcome<Box<str>> {
    match str::from_utf8(text) {
        _ if text.len() > LONGEST_LABEL => {
            Err(Value::error(format!("ERR {what} cannot be longer than {LONGEST_LABEL} bytes.")))
        }
        Ok(text) if text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(text.into()),
        _ => Err(Value::error(format!("ERR {what} cannot contain spaces, newlines or special characters."))),
    }
}

fn set_info(call: Call, labels: &mut Labels) -> Outcome {
    let attribute = String::from_utf8_lossy(call.arg(2));
    let field = match attribute.to_ascii_lowercase().as_str() {
        "lib-name" => &mut labels.library,
        "lib-ver" => &mut labels.library_version,
        _ => return Err(Value::error(format!("ERR Unrecognized option '{attribute}'"))),
    };
    *field = label(call.arg(3), &attribute)?;
    Ok(Value::OK)
}

fn switch(call: Call) -> Outcome<bool> {
    let on = call.request.is(2, "ON");
    if on || call.request.is(2, "OFF") { Ok(on) } else { Err(Value::error(SYNTAX)) }
}

fn set_replies(call: Call) -> Outcome {
    let replies = &call.session.state.replies;
    replies.set(match replies.get() {
        Replies::Off if call.request.is(2, "SKIP") => Replies::Off,
        _ if call.request.is(2, "SKIP") => Replies::Skip,
        _ if switch(call)? => Replies::On,
        _ => Replies::Off,
    });
    call.session.reconsider();
    Ok(Value::OK)
}

fn seconds_since(session: &Session, micros: u64) -> u64 {
    (session.worker.proxy.uptime().as_micros() as u64).saturating_sub(micros) / 1_000_000
}

/// A line of `CLIENT LIST`. Libraries expect every field, so those that mean nothing here are 0.
fn describe(session: &Session) -> String {
    let (state, labels) = (&session.state, session.state.labels.borrow());
    let broadcast = state.tracking.borrow().as_ref().is_some_and(|options| options.broadcast);
    let flags = [
        ('O', state.is_monitoring()),
        ('P', state.is_subscribed()),
        ('x', state.in_transaction()),
        ('b', state.is_blocked()),
        ('t', state.is_tracking()),
        ('B', broadcast),
        ('e', labels.no_evict),
    ];
    let flags: String = flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| flag).collect();
    let [sub, psub, ssub] = [Kind::Channel, Kind::Pattern, Kind::Shard].map(|kind| subscriptions::count(session, kind));
    let (multi, multi_size) =
        state.transaction.borrow().as_ref().map_or((-1, 0), |queue| (queue.commands.len() as i64, queue.size));
    format!(
        "id={} addr={} laddr={} fd=0 name={} age={} idle={} flags={} db={} sub={sub} psub={psub} ssub={ssub} multi={multi} \
         watch={} qbuf={} qbuf-free=0 argv-mem=0 multi-mem={multi_size} rbs=0 rbp=0 obl=0 oll=0 omem={} tot-mem={} events=r \
         cmd={} user={} redir={} resp={} lib-name={} lib-ver={}\n",
        session.id,
        session.peer,
        session.local,
        labels.name,
        seconds_since(session, session.connected_at),
        seconds_since(session, session.active_at.get()),
        if flags.is_empty() { "N" } else { &flags },
        session.db.get(),
        state.watch.borrow().as_ref().map_or(0, |watch| watch.keys.len()),
        session.unread.get(),
        session.outbox.borrow().size(),
        session.buffered(),
        session.last_command.get().map_or("NULL", |spec| spec.name),
        session.account().map_or_else(|| "default".into(), |account| account.name.clone()),
        tracking::redirection(session),
        session.protocol.get().number(),
        labels.library,
        labels.library_version,
    )
}

/// One condition of `CLIENT LIST` or `CLIENT KILL`.
enum Filter {
    Ids(Vec<u64>),
    NotId(u64),
    Peer(Vec<u8>),
    Local(Vec<u8>),
    User(Vec<u8>),
    Name(Vec<u8>),
    /// Whether it is subscribed. `None` is a kind of client that a proxy never has.
    Type(Option<bool>),
    OlderThan(u64),
}

impl Filter {
    fn parse(call: Call, skip_me: bool) -> Outcome<Arc<[Self]>> {
        let (request, mut skip_me) = (call.request, skip_me);
        let (mut filters, mut index) = (Vec::new(), 2);
        while index < request.len() {
            let value = request.get(index + 1).ok_or_else(|| Value::error(SYNTAX))?;
            let (word, mut used) = (request.arg(index).to_ascii_uppercase(), 2);
            filters.extend(match (word.as_slice(), value.to_ascii_lowercase().as_slice()) {
                (b"ID", _) => {
                    let ids: Vec<_> = (index + 1..).map_while(|index| request.int(index)).collect();
                    if request.is(1, "KILL") && (ids.is_empty() || ids.iter().any(|&id| id < 1)) {
                        return Err(Value::error("ERR client-id should be greater than 0"));
                    }
                    if ids.is_empty() {
                        return Err(Value::error("ERR Invalid client ID"));
                    }
                    used = 1 + ids.len();
                    Some(Self::Ids(ids.into_iter().map(|id| id as u64).collect()))
                }
                (b"ADDR", _) => Some(Self::Peer(value.to_vec())),
                (b"LADDR", _) => Some(Self::Local(value.to_vec())),
                (b"USER", _) if call.worker().settings().accounts.named(value).is_none() => {
                    return Err(Value::error([b"ERR No such user '", value, b"'"].concat()));
                }
                (b"USER", _) => Some(Self::User(value.to_vec())),
                (b"NAME", _) => Some(Self::Name(value.to_vec())),
                (b"MAXAGE", _) => Some(Self::OlderThan(
                    request.int(index + 1).ok_or_else(|| Value::error(NOT_AN_INTEGER))?.max(0) as u64,
                )),
                (b"TYPE", b"normal") => Some(Self::Type(Some(false))),
                (b"TYPE", b"pubsub") => Some(Self::Type(Some(true))),
                (b"TYPE", b"master" | b"primary" | b"replica" | b"slave") => Some(Self::Type(None)),
                (b"TYPE", _) => return Err(Value::error([b"ERR Unknown client type '", value, b"'"].concat())),
                (b"SKIPME", answer @ (b"yes" | b"no")) => {
                    skip_me = answer == b"yes";
                    None
                }
                _ => return Err(Value::error(SYNTAX)),
            });
            index += used;
        }
        filters.extend(skip_me.then_some(Self::NotId(call.session.id)));
        Ok(filters.into())
    }

    fn passes(&self, session: &Session) -> bool {
        match self {
            Self::Ids(ids) => ids.contains(&session.id),
            Self::NotId(id) => session.id != *id,
            Self::Peer(address) => session.peer.as_bytes() == address,
            Self::Local(address) => session.local.as_bytes() == address,
            Self::User(name) => session.account().is_some_and(|account| account.name.as_bytes() == name),
            Self::Name(name) => session.state.labels.borrow().name.as_bytes() == name,
            Self::Type(subscribed) => *subscribed == Some(session.state.is_subscribed()),
            Self::OlderThan(seconds) => seconds_since(session, session.connected_at) >= *seconds,
        }
    }
}

/// Calls `act` on each client of any worker that passes the filters.
async fn select<T: Send + 'static>(
    call: Call<'_>,
    filters: Arc<[Filter]>,
    act: impl Fn(&Session) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let by_worker = call.worker().proxy.on_workers(move |worker| {
        let chosen = |session: &&std::rc::Rc<Session>| {
            session.ending() != Ending::Now && filters.iter().all(|filter| filter.passes(session))
        };
        worker.sessions().iter().filter(chosen).map(|session| act(session)).collect::<Vec<_>>()
    });
    by_worker.await.into_iter().flatten().collect()
}

async fn list(call: Call<'_>) -> Outcome {
    let mut lines = select(call, Filter::parse(call, false)?, |session| (session.id, describe(session))).await;
    lines.sort();
    Ok(Value::Text(lines.into_iter().flat_map(|(_, line)| line.into_bytes()).collect()))
}

async fn kill(call: Call<'_>) -> Outcome {
    let (by_address, me) = (call.request.len() == 3, call.session.id);
    let filters = if by_address { [Filter::Peer(call.arg(2).to_vec())].into() } else { Filter::parse(call, true)? };
    let killed = select(call, filters, move |session| {
        session.end(if session.id == me { Ending::AfterReplies } else { Ending::Now })
    });
    match killed.await.len() {
        0 if by_address => Err(Value::error("ERR No such client")),
        _ if by_address => Ok(Value::OK),
        count => Ok(count.into()),
    }
}

async fn unblock(call: Call<'_>) -> Outcome {
    let how = match call.request.len() {
        3 => Blockage::TimedOut,
        4 if call.request.is(3, "TIMEOUT") => Blockage::TimedOut,
        4 if call.request.is(3, "ERROR") => Blockage::Failed,
        4 => return Err(Value::error("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        _ => return Err(surplus_arguments(call)),
    };
    let id = call.request.int(2).ok_or_else(|| Value::error(NOT_AN_INTEGER))? as u64;
    let unblock = move |session: &Session| {
        let waiting = session.state.blockage.get() == Blockage::Waiting;
        if waiting {
            session.state.blockage.set(how);
            session.notify();
        }
        waiting
    };
    Ok(select(call, [Filter::Ids(vec![id])].into(), unblock).await.contains(&true).into())
}
