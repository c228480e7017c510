//! Commands about the server as a whole.

use super::{info, monitor, replication, slowlog};
use crate::command::{Server, Spec, describe};
use crate::proxy::AdminCall;
use crate::proxy::action::{Action, Outcome, Plan};
use crate::proxy::call::Call;
use crate::resp::{Frame, OwnedRequest, Value};

pub const NO_CLUSTER: &str = "ERR This instance has cluster support disabled";

pub fn serve(call: Call, command: Server) -> Outcome<Action> {
    let from_any = || Plan::copies(call, [call.routes.any_node()]);
    let from_all = || Plan::copies(call, 0..call.routes.nodes.len());
    Ok(match command {
        Server::Info => call.in_steps(info::serve),
        Server::Command => commands(call),
        Server::ConfigGet => Plan::new(call, from_any(), |replies| without_secrets(replies[0])).into(),
        Server::Cluster => return Err(Value::error(NO_CLUSTER)),
        Server::Wait | Server::Waitaof => return replication::serve(call),
        Server::Monitor => return call.in_order(|call| Ok(monitor::start(call.session))),
        Server::SlowlogGet => return call.in_order(slowlog::get),
        Server::SlowlogLen => return call.in_order(slowlog::len),
        Server::SlowlogReset => return call.in_order(slowlog::reset),
        Server::Role => Value::Array(vec!["master".into(), 0.into(), Value::Array(Vec::new())]).into(),
        Server::AclWhoami => Value::from(call.session.account().map(|account| account.name.clone())).into(),
        Server::Lastsave => {
            Plan::new(call, from_all(), |replies| replies.iter().filter_map(Frame::int).min().into()).into()
        }
        Server::Save => Plan::checked(call, from_all(), true, |replies| replies[0].into()).into(),
    })
}

/// `PROXY ...` is not in flight as a hold counts it: `STATUS` and `ABORT` are needed most during one.
pub fn proxy(call: Call) -> Action {
    call.blocking(async |call| {
        let proxy = &call.worker().proxy;
        let unavailable = || Value::error("ERR the proxy is starting or stopping");
        let admin = proxy.admin.get().and_then(std::sync::Weak::upgrade).ok_or_else(unavailable)?;
        let is_admin = call.session.account().is_some_and(|account| account.admin);
        let is_confined = call.session.account().is_none_or(|account| account.is_confined());
        let asked = AdminCall { request: call.request.to_owned(), db: call.db(), is_admin, is_confined };
        proxy.main.spawn(admin.run(asked)).await.map_err(|_| unavailable())
    })
}

/// Redis's error for a subcommand that has more arguments than its arity can rule out.
pub fn surplus_arguments(call: Call) -> Value {
    let (command, subcommand) = (String::from_utf8_lossy(call.arg(0)), String::from_utf8_lossy(call.arg(1)));
    let command = command.to_uppercase();
    Value::error(format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {command} HELP."))
}

fn without_secrets(settings: Frame) -> Value {
    let is_secret = |name: &str| name == "requirepass" || name.ends_with("auth") || name.ends_with("-pass");
    let entry = |(name, value): (Frame, Frame)| match name.text() {
        Some(text) if is_secret(&text.to_ascii_lowercase()) => (name.into(), "".into()),
        _ => (name.into(), value.into()),
    };
    Value::Map(settings.pairs().map(entry).collect())
}

/// A node's account of its commands, with the proxy's own added.
fn commands(call: Call) -> Action {
    let own = |name: &[u8]| describe::own_specs().find(|spec| name.eq_ignore_ascii_case(spec.name.as_bytes()));
    let named: Vec<Option<&Spec>> = call.request.args().skip(2).map(own).collect();
    let subcommand = call.spec.name.strip_prefix("command|").unwrap_or("info");
    if let ("getkeys" | "getkeysandflags", Some(Some(spec))) = (subcommand, named.first()) {
        return keys_of(spec, &OwnedRequest::new(call.request.args().skip(2)), subcommand != "getkeys").into();
    }
    let added: Vec<_> =
        if named.is_empty() { describe::own_specs().collect() } else { named.iter().copied().flatten().collect() };
    let merge = move |replies: &[Frame]| {
        let (reply, added) = (replies[0], added.into_iter());
        let listed = reply.items().map(Value::from);
        match subcommand {
            "count" => (reply.int().unwrap_or_default() + added.len() as i64).into(),
            "list" if named.is_empty() => Value::array(listed.chain(added.map(|spec| spec.name.into()))),
            "info" if named.is_empty() => Value::array(listed.chain(added.map(describe::own_info))),
            "info" => Value::array(listed.zip(named).map(|(theirs, own)| own.map_or(theirs, describe::own_info))),
            "docs" => {
                let theirs = reply.pairs().map(|(name, docs)| (name.into(), docs.into()));
                Value::Map(theirs.chain(added.map(|spec| (spec.name.into(), describe::own_docs(spec)))).collect())
            }
            _ => reply.into(),
        }
    };
    Plan::new(call, Plan::copies(call, [call.routes.any_node()]), merge).into()
}

fn keys_of(spec: &Spec, request: &OwnedRequest, with_flags: bool) -> Value {
    let request = request.view();
    let key = |index| {
        let flags = if spec.writes_key(request, index) { ["RW", "update"] } else { ["RO", "access"] };
        let key = Value::from(request.arg(index));
        if with_flags { Value::Array(vec![key, Value::Set(flags.map(Value::status).into())]) } else { key }
    };
    match spec.keys(request) {
        keys if keys.len() == 0 => Value::error("ERR The command has no key arguments"),
        keys => Value::array(keys.map(key)),
    }
}
