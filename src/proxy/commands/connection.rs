//! Commands about the client's own connection.

use super::{client, database, leave_modes, wrong_arity};
use crate::command::Connection;
use crate::proxy::access::{self, DEFAULT_USER};
use crate::proxy::action::{Action, Outcome};
use crate::proxy::call::Call;
use crate::proxy::session::Ending;
use crate::resp::{Protocol, Value};

pub fn serve(call: Call, command: Connection) -> Outcome<Action> {
    match command {
        Connection::Ping => ping(call).map(Action::Reply),
        Connection::Echo => Ok(Value::from(call.arg(1)).into()),
        Connection::Auth => call.in_order(auth),
        // These change the client's links, and what was sent on the old ones must not be overtaken.
        Connection::Hello => call.in_order(hello),
        Connection::Reset => {
            // At once, so that no push can come behind the reply.
            leave_modes(call.session);
            call.in_order(reset)
        }
        Connection::Select => call.in_order(|call| {
            call.session.db.set(database(call, 1)?);
            Ok(Value::OK)
        }),
        Connection::Quit => {
            call.session.end(Ending::AfterReplies);
            Ok(Value::OK.into())
        }
        Connection::Readonly => Err(Value::error(super::server::NO_CLUSTER)),
    }
}

fn ping(call: Call) -> Outcome {
    match call.request.len() {
        3.. => Err(wrong_arity(call)),
        _ if call.protocol() == Protocol::Resp2 && call.session.state.is_subscribed() => {
            Ok(Value::array([b"pong", call.arg(1)]))
        }
        2 => Ok(call.arg(1).into()),
        _ => Ok(Value::status("PONG")),
    }
}

fn auth(call: Call) -> Outcome {
    match call.request.len() {
        2 if call.worker().settings().accounts.anonymous().is_some() => Err(Value::error(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        2 => access::authenticate(call.session, DEFAULT_USER.as_bytes(), call.arg(1)),
        3 => access::authenticate(call.session, call.arg(1), call.arg(2)),
        _ => Err(Value::error(super::SYNTAX)),
    }
    .map(|()| Value::OK)
}

/// `HELLO [version [AUTH user password] [SETNAME name]]`
fn hello(call: Call) -> Outcome {
    let (session, request) = (call.session, call.request);
    let protocol = match request.int(1) {
        _ if request.len() == 1 => call.protocol(),
        Some(2) => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        Some(_) => return Err(Value::error("NOPROTO unsupported protocol version")),
        None => return Err(Value::error("ERR Protocol version is not an integer or out of range")),
    };
    let (mut index, mut credentials, mut name) = (2, None, None);
    while index < request.len() {
        if request.is(index, "AUTH") && index + 2 < request.len() {
            credentials = Some((call.arg(index + 1), call.arg(index + 2)));
            index += 3;
        } else if request.is(index, "SETNAME") && index + 1 < request.len() {
            name = Some(client::valid_name(call.arg(index + 1))?);
            index += 2;
        } else {
            return Err(Value::error([b"ERR Syntax error in HELLO option '", call.arg(index), b"'"].concat()));
        }
    }
    if let Some((user, password)) = credentials {
        access::authenticate(session, user, password)?;
    }
    if session.account().is_none() {
        return Err(Value::error(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> <pass> \
             option can be used to authenticate the client and select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        session.state.labels.borrow_mut().name = name;
    }
    session.protocol.set(protocol);
    let facts = &call.worker().settings().knowledge.facts;
    Ok(Value::map([
        ("server", facts.server.as_str().into()),
        ("version", facts.version.as_str().into()),
        ("proto", protocol.number().into()),
        ("id", session.id.into()),
        ("mode", "standalone".into()),
        ("role", "master".into()),
        ("modules", Value::Array(Vec::new())),
    ]))
}

fn reset(call: Call) -> Outcome {
    let (session, settings) = (call.session, call.worker().settings());
    session.db.set(settings.config.database);
    session.protocol.take();
    session.account.replace(settings.accounts.anonymous());
    session.state.labels.borrow_mut().reset();
    session.reconsider();
    Ok(Value::status("RESET"))
}
