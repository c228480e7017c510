//! CLIENT TRACKING. A worker hears of every changed key from every node, and tells those of its clients that care.
//!
//! A key is noted when its read is sent, and an invalidation queues behind the replies still owed. So one that
//! overtakes the read's reply on its way from the node still reaches the client after it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::{NOT_AN_INTEGER, SYNTAX};
use crate::command::{Client, Flags, Serve, Transaction};
use crate::own_keys;
use crate::proxy::action::Outcome;
use crate::proxy::call::Call;
use crate::proxy::feed::{Feed, Listener};
use crate::proxy::routes::Links;
use crate::proxy::session::{Ending, Session};
use crate::proxy::worker::Worker;
use crate::resp::{Frame, OwnedRequest, Protocol, Reply, Value};

const MAX_PREFIXES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 256 * 1024;

#[derive(Clone, Default)]
pub struct Options {
    pub redirect: Option<u64>,
    pub broadcast: bool,
    prefixes: Vec<Vec<u8>>,
    opt_in: bool,
    opt_out: bool,
    /// Only reported. A node does not say who changed a key, and a write that is sent may yet change nothing.
    no_loop: bool,
    /// `CLIENT CACHING` has reversed the default for the next command.
    exception: bool,
    redirect_broken: bool,
}

pub struct Table {
    pub feed: Feed,
    /// Clients that are waiting for the feed count too.
    starting: Cell<usize>,
    clients: RefCell<BTreeMap<u64, Rc<Session>>>,
    /// Who has read each key. As on Redis, databases are not told apart.
    readers: RefCell<HashMap<Box<[u8]>, Vec<u64>>>,
    /// The size of `readers`, in entries of an ordinary size.
    weight: Cell<usize>,
}

static LISTENER: Listener = Listener {
    feed: |worker| &worker.local.tracking.feed,
    wanted: |worker| worker.local.tracking.starting.get() > 0 || !worker.local.tracking.clients.borrow().is_empty(),
    opening: |_| vec![OwnedRequest::new(["CLIENT", "TRACKING", "ON", "BCAST"])],
    push: hear,
    gap: invalidate_all,
};

impl Default for Table {
    fn default() -> Self {
        let feed = Feed::new(&LISTENER);
        Self {
            feed,
            starting: Cell::new(0),
            clients: RefCell::default(),
            readers: RefCell::default(),
            weight: Cell::new(0),
        }
    }
}

fn weight(key: &[u8], readers: usize) -> usize {
    key.len() / 64 + readers
}

/// `CLIENT TRACKING ON|OFF [REDIRECT id] [PREFIX prefix]... [BCAST] [OPTIN] [OPTOUT] [NOLOOP]`
pub async fn configure(call: Call<'_>) -> Outcome {
    let (session, worker) = (call.session, call.worker());
    let mut options = parse(call)?;
    if let Some(id) = options.redirect
        && !worker.proxy.on_workers(move |worker| worker.session(id).is_some()).await.contains(&true)
    {
        return Err(Value::error("ERR The client ID you want redirect to does not exist"));
    }
    if call.request.is(2, "OFF") {
        stop(session);
        return Ok(Value::OK);
    }
    if !call.request.is(2, "ON") {
        return Err(Value::error(SYNTAX));
    }
    reconcile(&mut options, session.state.tracking.borrow().as_deref()).map_err(Value::error)?;
    let table = &worker.local.tracking;
    table.starting.update(|count| count + 1);
    let settled = table.feed.settle(worker).await;
    table.starting.update(|count| count - 1);
    settled?;
    if worker.session(session.id).is_some() {
        table.clients.borrow_mut().insert(session.id, session.clone());
        session.state.tracking.replace(Some(Box::new(options)));
        session.reconsider();
    }
    Ok(Value::OK)
}

fn parse(call: Call) -> Outcome<Options> {
    let (mut options, mut index) = (Options::default(), 3);
    while let Some(word) = call.request.get(index) {
        match (word.to_ascii_uppercase().as_slice(), call.request.get(index + 1)) {
            (b"BCAST", _) => options.broadcast = true,
            (b"OPTIN", _) => options.opt_in = true,
            (b"OPTOUT", _) => options.opt_out = true,
            (b"NOLOOP", _) => options.no_loop = true,
            (b"REDIRECT", Some(_)) if options.redirect.is_some() => {
                return Err(Value::error("ERR A client can only redirect to a single other client"));
            }
            (b"REDIRECT", Some(_)) => {
                index += 1;
                options.redirect = Some(call.request.int(index).ok_or_else(|| Value::error(NOT_AN_INTEGER))? as u64);
            }
            (b"PREFIX", Some(prefix)) => {
                index += 1;
                options.prefixes.push(prefix.to_vec());
            }
            _ => return Err(Value::error(SYNTAX)),
        }
        index += 1;
    }
    Ok(options)
}

/// Checks new options against each other and against those in force, whose prefixes they keep.
fn reconcile(new: &mut Options, old: Option<&Options>) -> Result<(), String> {
    const SWITCH: &str = "before disabling tracking for this client, and then re-enabling it with a different mode.";
    if !new.broadcast && !new.prefixes.is_empty() {
        return Err("ERR PREFIX option requires BCAST mode to be enabled".into());
    }
    if old.is_some_and(|old| old.broadcast != new.broadcast) {
        return Err(format!("ERR You can't switch BCAST mode on/off {SWITCH}"));
    }
    if new.broadcast && (new.opt_in || new.opt_out) {
        return Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into());
    }
    if new.opt_in && new.opt_out {
        return Err("ERR You can't specify both OPTIN mode and OPTOUT mode".into());
    }
    if old.is_some_and(|old| (old.opt_in && new.opt_out) || (old.opt_out && new.opt_in)) {
        return Err(format!("ERR You can't switch OPTIN/OPTOUT mode {SWITCH}"));
    }
    let mut prefixes = old.map(|old| old.prefixes.clone()).unwrap_or_default();
    let bytes: usize = prefixes.iter().chain(&new.prefixes).map(Vec::len).sum();
    if prefixes.len() + new.prefixes.len() > MAX_PREFIXES || bytes > MAX_PREFIX_BYTES {
        return Err(format!(
            "ERR a client can track at most {MAX_PREFIXES} prefixes, of {MAX_PREFIX_BYTES} bytes in all"
        ));
    }
    let kept = prefixes.len();
    for prefix in new.prefixes.drain(..) {
        if let Some(index) = prefixes.iter().position(|other| other.starts_with(&prefix) || prefix.starts_with(other)) {
            let (this, other) = (String::from_utf8_lossy(&prefix), String::from_utf8_lossy(&prefixes[index]));
            let clash = match index < kept {
                true => format!("'{this}' overlaps with an existing prefix '{other}'"),
                false => format!("'{other}' overlaps with another provided prefix '{this}'"),
            };
            return Err(format!("ERR Prefix {clash}. Prefixes for a single client must not overlap."));
        }
        prefixes.push(prefix);
    }
    if new.broadcast && prefixes.is_empty() {
        prefixes.push(Vec::new());
    }
    prefixes.sort();
    new.prefixes = prefixes;
    Ok(())
}

pub fn stop(session: &Session) {
    let table = &session.worker.local.tracking;
    if session.state.tracking.take().is_some() {
        table.clients.borrow_mut().remove(&session.id);
        if table.clients.borrow().is_empty() {
            table.readers.take();
            table.weight.take();
        }
        session.reconsider();
    }
}

pub fn caching(call: Call) -> Outcome {
    let mut options = call.session.state.tracking.borrow_mut();
    let Some(options) = options.as_mut() else {
        return Err(Value::error(
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
        ));
    };
    let (answer, mode, allowed) = match call.arg(2).to_ascii_uppercase().as_slice() {
        b"YES" => ("YES", "OPTIN", options.opt_in),
        b"NO" => ("NO", "OPTOUT", options.opt_out),
        _ => return Err(Value::error(SYNTAX)),
    };
    if !allowed {
        return Err(Value::error(format!(
            "ERR CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode."
        )));
    }
    options.exception = true;
    Ok(Value::OK)
}

/// The id that invalidations go to: 0 for the client itself, -1 with tracking off.
pub fn redirection(session: &Session) -> i64 {
    session.state.tracking.borrow().as_ref().map_or(-1, |options| options.redirect.unwrap_or(0) as i64)
}

pub fn describe(session: &Session) -> Value {
    let options = session.state.tracking.borrow().as_deref().cloned();
    let (on, options) = (options.is_some(), options.unwrap_or_default());
    let flags = [
        (if on { "on" } else { "off" }, true),
        ("bcast", options.broadcast),
        ("optin", options.opt_in),
        ("caching-yes", options.opt_in && options.exception),
        ("optout", options.opt_out),
        ("caching-no", options.opt_out && options.exception),
        ("noloop", options.no_loop),
        ("broken_redirect", options.redirect_broken),
    ];
    Value::map([
        ("flags", Value::Set(flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| flag.into()).collect())),
        ("redirect", redirection(session).into()),
        ("prefixes", Value::array(options.prefixes)),
    ])
}

/// Notes the keys that a tracking client is about to read.
pub fn note(call: Call) {
    let (id, worker) = (call.session.id, call.worker());
    let wanted = match call.session.state.tracking.borrow_mut().as_mut() {
        Some(options) if !options.broadcast => {
            let wanted = if options.opt_in { options.exception } else { !options.exception };
            options.exception &=
                matches!(call.spec.serve, Serve::Transaction(Transaction::Multi) | Serve::Client(Client::Trackinginfo));
            wanted
        }
        _ => return,
    };
    let table = &worker.local.tracking;
    call.any_command(|call| {
        let scripted = matches!(call.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall);
        let mut readers = table.readers.borrow_mut();
        for index in call.spec.keys(call.request) {
            let key = call.arg(index);
            if wanted && (scripted || call.spec.flags.has(Flags::READ)) {
                let readers = readers.entry(key.into()).or_default();
                if !readers.contains(&id) {
                    table.weight.update(|total| total + if readers.is_empty() { weight(key, 1) } else { 1 });
                    readers.push(id);
                }
            }
        }
        false
    });
    let limit = worker.settings().config.limits.tracked_keys.div_ceil(worker.proxy.workers.len());
    if table.weight.get() > limit {
        let worker = worker.clone();
        // Once this command has its place among the replies, in case its own key is evicted.
        tokio::task::spawn_local(async move { evict(&worker, limit) });
    }
}

fn evict(worker: &Rc<Worker>, limit: usize) {
    let table = &worker.local.tracking;
    while table.weight.get() > limit {
        let victims: Vec<_> = table.readers.borrow().keys().take(limit / 16 + 1).cloned().collect();
        if victims.is_empty() {
            return table.weight.set(0);
        }
        victims.iter().for_each(|key| tell_readers(worker, key));
    }
}

fn hear(worker: &Rc<Worker>, _: &Rc<Links>, push: Frame) {
    let Some(keys) = push.item(1).filter(|keys| !keys.is_null()) else { return invalidate_all(worker) };
    let keys: Vec<_> = keys.items().filter_map(|key| key.bytes()).filter(|key| !own_keys::contains(key)).collect();
    keys.iter().for_each(|key| tell_readers(worker, key));
    for session in worker.local.tracking.clients.borrow().values() {
        let options = session.state.tracking.borrow();
        for prefix in options.iter().flat_map(|options| &options.prefixes) {
            let matching: Vec<_> =
                keys.iter().filter(|key| key.starts_with(prefix)).map(|&key| Value::from(key)).collect();
            if !matching.is_empty() {
                tell(session, Value::Array(matching));
            }
        }
    }
}

fn tell_readers(worker: &Worker, key: &[u8]) {
    let table = &worker.local.tracking;
    let Some(readers) = table.readers.borrow_mut().remove(key) else { return };
    table.weight.update(|total| total.saturating_sub(weight(key, readers.len())));
    let clients = table.clients.borrow();
    readers.iter().filter_map(|id| clients.get(id)).for_each(|session| tell(session, Value::array([key])));
}

fn invalidate_all(worker: &Rc<Worker>) {
    let table = &worker.local.tracking;
    table.readers.take();
    table.weight.take();
    table.clients.borrow().values().for_each(|session| tell(session, Value::Null));
}

fn tell(session: &Session, keys: Value) {
    let Some(target) = session.state.tracking.borrow().as_ref().and_then(|options| options.redirect) else {
        return deliver(session, keys, false);
    };
    let origin = session.id;
    let job = move |worker: &Rc<Worker>| match worker.session(target) {
        Some(session) => deliver(&session, keys, true),
        None => drop(worker.proxy.post(origin, Box::new(move |worker| report_broken(worker, origin, target)))),
    };
    // A client that would miss an invalidation must drop its cache, as it does when it loses its connection.
    if !session.worker.proxy.post(target, Box::new(job)) {
        session.end(Ending::Now);
    }
}

fn deliver(session: &Session, keys: Value, redirected: bool) {
    let push = match session.protocol.get() {
        Protocol::Resp3 => vec!["invalidate".into(), keys],
        Protocol::Resp2 if redirected && session.state.is_subscribed() => {
            vec!["message".into(), "__redis__:invalidate".into(), keys]
        }
        Protocol::Resp2 => return,
    };
    session.broadcast(Reply::of(&Value::Push(push), session.protocol.get()).frame().raw());
}

fn report_broken(worker: &Worker, origin: u64, target: u64) {
    let Some(session) = worker.session(origin) else { return };
    session.state.tracking.borrow_mut().iter_mut().for_each(|options| options.redirect_broken = true);
    if session.protocol.get() == Protocol::Resp3 {
        let push = Value::Push(vec!["tracking-redir-broken".into(), target.into()]);
        session.broadcast(Reply::of(&push, Protocol::Resp3).frame().raw());
    }
}
