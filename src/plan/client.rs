//! CLIENT, which is about the proxy's own clients and never about its links.

use super::Plan;
use super::rules::surplus_arguments;
use crate::command::{Client, Command};
use crate::error::{Result, Usage};
use crate::resp::Value;
use crate::session::{Blockage, ReplyMode, TrackingOptions};

const MAX_LABEL_LEN: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Id,
    Info,
    List(Vec<Filter>),
    /// The old form, with only an address, has another reply.
    Kill {
        filters: Vec<Filter>,
        by_address: bool,
    },
    Unblock {
        id: u64,
        how: Blockage,
    },
    GetName,
    SetName(Box<str>),
    SetLibrary(Box<str>),
    SetLibraryVersion(Box<str>),
    NoEvict(bool),
    Reply(ReplyMode),
    /// Redis finds a bad switch or answer, which is `None` here, only after other mistakes.
    Tracking {
        switch: Option<bool>,
        options: TrackingOptions,
    },
    Caching(Option<bool>),
    GetRedir,
    TrackingInfo,
}

/// One condition of `CLIENT LIST` or `CLIENT KILL`.
#[derive(Debug, PartialEq, Eq)]
pub enum Filter {
    Ids(Vec<u64>),
    NotMe,
    Peer(Vec<u8>),
    Local(Vec<u8>),
    User(Vec<u8>),
    Name(Vec<u8>),
    /// Whether it is subscribed. `None` is a kind of client that a proxy never has.
    Type(Option<bool>),
    OlderThan(u64),
}

pub(super) fn plan(command: Command, which: Client) -> Result<Plan> {
    let on_or_off = || switch(command, "ON", "OFF").ok_or(Usage::Syntax);
    Ok(Plan::Client(match which {
        Client::Id => Request::Id,
        Client::Info => Request::Info,
        Client::List => Request::List(filters(command, false)?),
        Client::Kill if command.request.len() == 3 => {
            Request::Kill { filters: vec![Filter::Peer(command.arg(2).to_vec())], by_address: true }
        }
        Client::Kill => Request::Kill { filters: filters(command, true)?, by_address: false },
        Client::Unblock => unblock(command)?,
        Client::Getname => Request::GetName,
        Client::Setname => Request::SetName(client_name(command.arg(2))?),
        Client::Setinfo => set_info(command)?,
        Client::NoEvict => Request::NoEvict(on_or_off()?),
        Client::Reply if command.request.is(2, "SKIP") => Request::Reply(ReplyMode::Skip),
        Client::Reply => Request::Reply(if on_or_off()? { ReplyMode::On } else { ReplyMode::Off }),
        Client::Tracking => Request::Tracking { switch: on_or_off().ok(), options: tracking_options(command)? },
        Client::Caching => Request::Caching(switch(command, "YES", "NO")),
        Client::Getredir => Request::GetRedir,
        Client::Trackinginfo => Request::TrackingInfo,
        // A shared link cannot do this for one client. It only bears on which keys a node evicts first.
        Client::NoTouch => return Ok(on_or_off().map(|_| Plan::Reply(Value::OK))?),
        Client::Capa => return Ok(Plan::Reply(Value::OK)),
    }))
}

pub(super) fn client_name(name: &[u8]) -> Result<Box<str>, Usage> {
    label(name, "Client names".into())
}

fn label(text: &[u8], what: Box<str>) -> Result<Box<str>, Usage> {
    match str::from_utf8(text) {
        _ if text.len() > MAX_LABEL_LEN => Err(Usage::LabelTooLong { label: what, max: MAX_LABEL_LEN }),
        Ok(text) if text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(text.into()),
        _ => Err(Usage::LabelCharacters(what)),
    }
}

fn switch(command: Command, yes: &str, no: &str) -> Option<bool> {
    let is_yes = command.request.is(2, yes);
    (is_yes || command.request.is(2, no)).then_some(is_yes)
}

fn set_info(command: Command) -> Result<Request, Usage> {
    let attribute = Usage::quoted(command.arg(2));
    let set = match attribute.to_ascii_lowercase().as_str() {
        "lib-name" => Request::SetLibrary,
        "lib-ver" => Request::SetLibraryVersion,
        _ => return Err(Usage::UnknownOption(attribute)),
    };
    label(command.arg(3), attribute).map(set)
}

fn unblock(command: Command) -> Result<Request, Usage> {
    let how = match command.request.len() {
        3 => Blockage::TimedOut,
        4 if command.request.is(3, "TIMEOUT") => Blockage::TimedOut,
        4 if command.request.is(3, "ERROR") => Blockage::Failed,
        4 => return Err(Usage::UnblockReason),
        _ => return Err(surplus_arguments(command)),
    };
    Ok(Request::Unblock { id: command.request.int(2).ok_or(Usage::NotAnInteger)? as u64, how })
}

fn filters(command: Command, mut skip_me: bool) -> Result<Vec<Filter>, Usage> {
    let (request, mut filters, mut index) = (command.request, Vec::new(), 2);
    while index < request.len() {
        let value = request.get(index + 1).ok_or(Usage::Syntax)?;
        let (word, mut used) = (request.arg(index).to_ascii_uppercase(), 2);
        filters.extend(match (word.as_slice(), value.to_ascii_lowercase().as_slice()) {
            (b"ID", _) => {
                let ids: Vec<_> = (index + 1..).map_while(|index| request.int(index)).collect();
                if request.is(1, "KILL") && (ids.is_empty() || ids.iter().any(|&id| id < 1)) {
                    return Err(Usage::ClientIdNotPositive);
                }
                if ids.is_empty() {
                    return Err(Usage::ClientId);
                }
                used = 1 + ids.len();
                Some(Filter::Ids(ids.into_iter().map(|id| id as u64).collect()))
            }
            (b"ADDR", _) => Some(Filter::Peer(value.to_vec())),
            (b"LADDR", _) => Some(Filter::Local(value.to_vec())),
            (b"USER", _) => Some(Filter::User(value.to_vec())),
            (b"NAME", _) => Some(Filter::Name(value.to_vec())),
            (b"MAXAGE", _) => Some(Filter::OlderThan(request.int(index + 1).ok_or(Usage::NotAnInteger)?.max(0) as u64)),
            (b"TYPE", b"normal") => Some(Filter::Type(Some(false))),
            (b"TYPE", b"pubsub") => Some(Filter::Type(Some(true))),
            (b"TYPE", b"master" | b"primary" | b"replica" | b"slave") => Some(Filter::Type(None)),
            (b"TYPE", _) => return Err(Usage::ClientType(Usage::quoted(value))),
            (b"SKIPME", answer @ (b"yes" | b"no")) => {
                skip_me = answer == b"yes";
                None
            }
            _ => return Err(Usage::Syntax),
        });
        index += used;
    }
    filters.extend(skip_me.then_some(Filter::NotMe));
    Ok(filters)
}

/// `CLIENT TRACKING ON|OFF [REDIRECT id] [PREFIX prefix]... [BCAST] [OPTIN] [OPTOUT] [NOLOOP]`
fn tracking_options(command: Command) -> Result<TrackingOptions, Usage> {
    let (request, mut options, mut index) = (command.request, TrackingOptions::default(), 3);
    while let Some(word) = request.get(index) {
        match (word.to_ascii_uppercase().as_slice(), request.get(index + 1)) {
            (b"BCAST", _) => options.broadcast = true,
            (b"OPTIN", _) => options.opt_in = true,
            (b"OPTOUT", _) => options.opt_out = true,
            (b"NOLOOP", _) => options.no_loop = true,
            (b"REDIRECT", Some(_)) if options.redirect.is_some() => return Err(Usage::SeveralRedirects),
            (b"REDIRECT", Some(_)) => {
                index += 1;
                options.redirect = Some(request.int(index).ok_or(Usage::NotAnInteger)? as u64);
            }
            (b"PREFIX", Some(prefix)) => {
                index += 1;
                options.prefixes.push(prefix.to_vec());
            }
            _ => return Err(Usage::Syntax),
        }
        index += 1;
    }
    Ok(options)
}
