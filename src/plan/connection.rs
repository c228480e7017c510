//! Commands about the client's own connection.

use super::Plan;
use super::client::client_name;
use super::rules::Rules;
use crate::command::{Command, Connection};
use crate::error::{Error, Result, Usage};
use crate::resp::{Protocol, Value};
use crate::session::Session;

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    Auth(Login),
    Hello { protocol: Option<Protocol>, login: Option<Login>, name: Option<Box<str>> },
    Select(u32),
    Readonly(bool),
    Reset,
    Quit,
}

/// The indexes of the arguments, so that no plan holds a password. With no user, it is the default one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Login {
    pub user: Option<usize>,
    pub password: usize,
}

pub(super) fn plan(command: Command, which: Connection, session: &Session, rules: &Rules) -> Result<Plan> {
    Ok(Plan::Connection(match which {
        Connection::Ping => return Ok(Plan::Reply(ping(command, session)?)),
        Connection::Echo => return Ok(Plan::Reply(command.arg(1).into())),
        Connection::Asking => return Err(Usage::NoCluster.into()),
        Connection::Readonly => Change::Readonly(true),
        Connection::Readwrite => Change::Readonly(false),
        Connection::Auth => Change::Auth(match command.request.len() {
            2 => Login { user: None, password: 1 },
            3 => Login { user: Some(1), password: 2 },
            _ => return Err(Usage::Syntax.into()),
        }),
        Connection::Hello => hello(command)?,
        Connection::Select => Change::Select(rules.database(command, 1)?),
        Connection::Reset => Change::Reset,
        Connection::Quit => Change::Quit,
    }))
}

fn ping(command: Command, session: &Session) -> Result<Value, Usage> {
    match command.request.len() {
        3.. => Err(Usage::Arity(command.spec.name)),
        _ if session.protocol == Protocol::Resp2 && session.is_subscribed() => {
            Ok(Value::array([b"pong", command.arg(1)]))
        }
        2 => Ok(command.arg(1).into()),
        _ => Ok(Value::status("PONG")),
    }
}

/// `HELLO [version [AUTH user password] [SETNAME name]]`
fn hello(command: Command) -> Result<Change> {
    let request = command.request;
    let protocol = match request.int(1) {
        _ if request.len() == 1 => None,
        Some(2) => Some(Protocol::Resp2),
        Some(3) => Some(Protocol::Resp3),
        Some(_) => return Err(Error::UnsupportedProtocol),
        None => return Err(Usage::ProtocolVersion.into()),
    };
    let (mut index, mut login, mut name) = (2, None, None);
    while index < request.len() {
        if request.is(index, "AUTH") && index + 2 < request.len() {
            login = Some(Login { user: Some(index + 1), password: index + 2 });
            index += 3;
        } else if request.is(index, "SETNAME") && index + 1 < request.len() {
            name = Some(client_name(command.arg(index + 1))?);
            index += 2;
        } else {
            return Err(Usage::HelloOption(Usage::quoted(command.arg(index))).into());
        }
    }
    Ok(Change::Hello { protocol, login, name })
}
